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
use crate::{Group, Limits, Manifests, Merges};

/// With fewer small files in a partition, or fewer small manifests, no advice is given, because
/// they cost readers too little.
const ADVICE_THRESHOLD: usize = 5;
/// What a file takes in the maps and lists that hold it.
const BOOKKEEPING_BYTES: usize = 100;
/// About what an expired snapshot takes without its summary.
const SNAPSHOT_BYTES: usize = 600;

/// Reports on the current snapshot. The size of the metadata file is left at 0 for the caller to
/// fill in.
pub async fn health(table: Arc<Document>, manifests: Manifests) -> Result<TableHealth> {
    run_queued(async move || {
        let report = async |allowance| report(table.table()?, &manifests, allowance).await;
        manifests.share().run(report).await
    })
    .await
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
        selector.consider(file.clone(), deletes.clone());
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

async fn report(
    table: &TableMetadata,
    manifests: &Manifests,
    allowance: Allowance,
) -> Result<TableHealth> {
    let mut health = TableHealth {
        snapshots: table.snapshot_count() as u64,
        ..TableHealth::default()
    };
    let add = |total: &mut u64, more: i64| *total = total.saturating_add(more.unsigned_abs());
    let mut selector = Selector::new(
        table,
        Limits {
            target_bytes: None,
            min_input_files: ADVICE_THRESHOLD,
            max_bytes: u64::MAX,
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

    let selection = selector.finish();
    let selected_files: u64 = selection.groups.iter().map(Group::files).sum();
    let skipped_files: u64 = selection.obstacles.0.values().sum();
    let small_manifests = Merges::select(table, manifests).await?.count();
    let _snapshots = allowance.charge(table.snapshot_count() * SNAPSHOT_BYTES)?;
    let expired = table
        .expiry_without_summaries(Retention::default(), now_ms())
        .map_or(0, |expiry| expiry.snapshots.len() as u64);

    let mut advise = |operation, reason| health.advice.push(Advice { operation, reason });
    // Files that the built-in compaction skips count too, because Spark can compact them.
    let files = selected_files + skipped_files;
    if files > 0 {
        advise(
            MaintenanceOperation::Compact,
            format!("{files} data file(s) are worth compacting"),
        );
    }
    if small_manifests >= ADVICE_THRESHOLD as u64 {
        advise(
            MaintenanceOperation::RewriteManifests,
            format!("{small_manifests} manifests are small"),
        );
    }
    if expired > 0 {
        advise(
            MaintenanceOperation::ExpireSnapshots,
            format!("{expired} snapshot(s) are past their retention"),
        );
    }
    Ok(health)
}
