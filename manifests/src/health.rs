//! Counts a table's files and manifests, and says which maintenance would help.

use std::sync::Arc;

use nunatak_api_spec::management::{Advice, MaintenanceOperation, TableHealth};
use nunatak_catalog::{Document, Result, now_ms};
use nunatak_metadata::table::Retention;

use crate::compact::Selector;
use crate::plan::{for_each_file, run_queued};
use crate::{Group, Limits, Manifests, Merges};

/// With fewer small files in a partition, or fewer small manifests, no advice is given, because
/// they cost readers too little.
const ADVICE_THRESHOLD: usize = 5;

/// Reports on the current snapshot. The size of the metadata file is left at 0 for the caller to
/// fill in.
pub async fn health(table: Arc<Document>, manifests: Manifests) -> Result<TableHealth> {
    run_queued(async move || {
        let table = table.table()?;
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
        );
        for_each_file(table, &manifests, |file, deletes| {
            health.data_files += 1;
            health.small_files += u64::from(selector.is_small(&file.entry));
            add(&mut health.data_bytes, file.entry.size);
            add(&mut health.records, file.entry.records);
            selector.consider(file, deletes);
        })
        .await?;
        if let Some(snapshot) = table.current_snapshot() {
            for listed in &manifests.list(&snapshot).await?.0 {
                health.manifests += 1;
                add(&mut health.manifest_bytes, listed.length);
                if listed.holds_deletes {
                    add(&mut health.delete_files, listed.live_files.unwrap_or(0));
                }
            }
        }

        let selection = selector.finish()?;
        let selected_files: u64 = selection.groups.iter().map(Group::files).sum();
        let skipped_files: u64 = selection.obstacles.0.values().sum();
        let small_manifests = Merges::select(table, &manifests).await?.count();
        let expired = table
            .expiry(Retention::default(), now_ms())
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
    })
    .await
}
