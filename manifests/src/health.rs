//! Counts a table's files and manifests, and says which maintenance would help.

use std::collections::HashMap;
use std::sync::Arc;

use nunatak_api_spec::management::{Advice, MaintenanceOperation, TableHealth};
use nunatak_catalog::memory::{Allowance, Charge};
use nunatak_catalog::{Document, Result, now_ms};
use nunatak_metadata::table::{Retention, TableMetadata};

use crate::compact::Selector;
use crate::manifest::FileKey;
use crate::plan::{LiveFile, for_each_file, run_queued};
use crate::{Group, Limits, Manifests, Merges, Selection, thread};

/// No advice is given for less than the merging of this many files or manifests into one would
/// save, because they cost readers too little.
const ADVICE_THRESHOLD: u64 = 5;
/// What a file takes in the maps and lists that hold it.
const BOOKKEEPING_BYTES: usize = 100;
/// About what an expired snapshot takes without its summary.
const SNAPSHOT_BYTES: usize = 600;

/// The counts of a table's current snapshot, and the maintenance that it needs.
#[non_exhaustive]
pub struct Survey {
    /// It has no advice, and the size of the metadata file is left at 0.
    pub health: TableHealth,
    /// In the order in which they are best met.
    pub needs: Vec<Need>,
}

/// A job that would help a table, if it is allowed to run.
#[non_exhaustive]
pub struct Need {
    pub advice: Advice,
    /// About how many files, manifests or snapshots the job would save.
    pub gain: u64,
    /// Why the built-in compaction would skip all of this work, if it would. Each reason completes
    /// the sentence "They are skipped, since …".
    pub obstacles: Vec<String>,
}

impl Need {
    fn new(operation: MaintenanceOperation, reason: String, gain: u64) -> Self {
        Self {
            advice: Advice { operation, reason },
            gain,
            obstacles: Vec::new(),
        }
    }
}

impl Survey {
    /// Surveys a table for a request, in turn with the planning of scans. `max_bytes` is the most
    /// data that one compaction reads.
    pub async fn of(table: Arc<Document>, manifests: Manifests, max_bytes: u64) -> Result<Self> {
        run_queued(async move || Self::within_memory(&table, &manifests, max_bytes).await).await
    }

    /// Works like [`Self::of`], but takes no turn from the scans and has no time limit.
    pub async fn in_background(
        table: Arc<Document>,
        manifests: Manifests,
        max_bytes: u64,
    ) -> Result<Self> {
        thread::run(async move || Self::within_memory(&table, &manifests, max_bytes).await).await
    }

    async fn within_memory(
        table: &Document,
        manifests: &Manifests,
        max_bytes: u64,
    ) -> Result<Self> {
        let survey =
            async |allowance| survey(table.table()?, manifests, max_bytes, allowance).await;
        manifests.share().run(survey).await
    }
}

/// Reports on the current snapshot. The size of the metadata file is left at 0 for the caller to
/// fill in. The advice includes the compaction of files that only Spark can rewrite.
pub async fn health(table: Arc<Document>, manifests: Manifests) -> Result<TableHealth> {
    let Survey { health, needs } = Survey::of(table, manifests, u64::MAX).await?;
    Ok(TableHealth {
        advice: needs.into_iter().map(|need| need.advice).collect(),
        ..health
    })
}

/// Feeds a [`Selector`] outlines of the files, and pays for those that it keeps.
struct Candidates {
    /// One outline of each delete file that a kept data file has.
    deletes: HashMap<FileKey, LiveFile>,
    memory: Charge,
}

impl Candidates {
    fn offer(
        &mut self,
        selector: &mut Selector,
        file: &LiveFile,
        deletes: &[LiveFile],
    ) -> Result<()> {
        let outline = |file: &LiveFile| LiveFile {
            entry: Arc::new(file.entry.outline()),
            listed: Arc::clone(&file.listed),
        };
        let known = |delete: &LiveFile| self.deletes.get(&delete.entry.key()).cloned();
        let deletes: Vec<_> = deletes
            .iter()
            .map(|delete| known(delete).unwrap_or_else(|| outline(delete)))
            .collect();
        let file = outline(file);
        let in_use = selector.deletes_in_use();
        selector.consider(file.clone(), deletes.clone());
        self.memory
            .grow((selector.deletes_in_use() - in_use) * 2 * size_of::<FileKey>())?;
        let is_kept = Arc::strong_count(&file.entry) > 1;
        if !is_kept {
            return Ok(());
        }
        self.memory
            .grow(cost_of(&file) + size_of_val(&deletes[..]))?;
        for delete in deletes {
            let bytes = cost_of(&delete);
            if self.deletes.insert(delete.entry.key(), delete).is_none() {
                self.memory.grow(bytes)?;
            }
        }
        Ok(())
    }
}

fn cost_of(file: &LiveFile) -> usize {
    file.entry.size_in_memory() + BOOKKEEPING_BYTES
}

async fn survey(
    table: &TableMetadata,
    manifests: &Manifests,
    max_bytes: u64,
    allowance: Allowance,
) -> Result<Survey> {
    let mut health = TableHealth {
        snapshots: table.snapshot_count() as u64,
        ..TableHealth::default()
    };
    let add = |total: &mut u64, more: i64| *total = total.saturating_add(more.unsigned_abs());
    let mut selector = Selector::new(
        table,
        Limits {
            target_bytes: None,
            // This is what a job takes that is started without options.
            min_input_files: 2,
            max_bytes,
        },
    )?;
    let mut candidates = Candidates {
        deletes: HashMap::new(),
        memory: allowance.charge(0)?,
    };
    let mut offered = Ok(());
    for_each_file(table, manifests, |file, deletes| {
        health.data_files += 1;
        health.small_files += u64::from(selector.is_small(&file.entry));
        add(&mut health.data_bytes, file.entry.size);
        add(&mut health.records, file.entry.records);
        if offered.is_ok() {
            offered = candidates.offer(&mut selector, &file, &deletes);
        }
    })
    .await?;
    offered?;
    if let Some(snapshot) = table.current_snapshot() {
        for listed in &manifests.held_list(table, &snapshot, &allowance).await?.0 {
            health.manifests += 1;
            add(&mut health.manifest_bytes, listed.length);
            if listed.holds_deletes {
                add(&mut health.delete_files, listed.live_files.unwrap_or(0));
            }
        }
    }

    let applying_deletes = selector.deletes_in_use() as u64;
    let selection = selector.finish();
    let small_manifests = Merges::select(table, manifests).await?.count();
    let _snapshots = allowance.charge(table.snapshot_count() * SNAPSHOT_BYTES)?;
    let expired = table
        .expiry_without_summaries(Retention::default(), now_ms())
        .map_or(0, |expiry| expiry.snapshots.len() as u64);

    let mut needs = Vec::from_iter(compaction_need(selection, &health, applying_deletes));
    if small_manifests >= ADVICE_THRESHOLD {
        let reason = format!("{small_manifests} manifests are small");
        let operation = MaintenanceOperation::RewriteManifests;
        needs.push(Need::new(operation, reason, small_manifests));
    }
    if expired > 0 {
        let reason = format!("{expired} snapshot(s) are past their retention");
        let operation = MaintenanceOperation::ExpireSnapshots;
        needs.push(Need::new(operation, reason, expired));
    }
    Ok(Survey { health, needs })
}

/// Says whether a compaction is worth running. `applying_deletes` counts the delete files that
/// apply to a data file.
fn compaction_need(
    Selection { groups, obstacles }: Selection,
    health: &TableHealth,
    applying_deletes: u64,
) -> Option<Need> {
    let need = |reason, gain| Need::new(MaintenanceOperation::Compact, reason, gain);
    let worth_compacting = |files| format!("{files} data file(s) are worth compacting");
    let is_worthwhile = |files: u64, new_files: u64| {
        files > 0
            && (files.saturating_sub(new_files) >= ADVICE_THRESHOLD - 1 || applying_deletes > 0)
    };

    let selected: u64 = groups.iter().map(Group::files).sum();
    let skipped: u64 = obstacles.0.values().sum();
    let new_files = groups.iter().map(Group::new_files).sum();
    let gain = selected.saturating_sub(new_files) + skipped + health.delete_files;
    let idle_deletes = health.delete_files.saturating_sub(applying_deletes);
    if is_worthwhile(selected, new_files) {
        Some(need(worth_compacting(selected), gain))
    } else if is_worthwhile(skipped, 1) {
        Some(Need {
            obstacles: obstacles.0.into_keys().collect(),
            ..need(worth_compacting(skipped), gain)
        })
    } else if idle_deletes > 0 {
        let reason = format!("{idle_deletes} delete file(s) apply to nothing");
        Some(need(reason, idle_deletes))
    } else {
        None
    }
}
