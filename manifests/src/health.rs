//! What state a table is in, and which maintenance would do it good.

use std::sync::Arc;

use nunatak_api_spec::management::{Advice, MaintenanceOperation, TableHealth};
use nunatak_catalog::{Document, Result, now_ms};
use nunatak_metadata::table::Retention;

use crate::compact::Selector;
use crate::plan::{for_each_file, in_turn};
use crate::{Group, Limits, Manifests, Merges};

/// Fewer small files in a partition, or small manifests, cost too little to be worth a word.
const WORTH_A_WORD: usize = 5;

/// The caller fills in the size of the metadata file.
pub async fn health(table: Arc<Document>, manifests: Manifests) -> Result<TableHealth> {
    in_turn(async move || {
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
                min_input_files: WORTH_A_WORD,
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
                add(
                    &mut health.delete_files,
                    listed
                        .live_files
                        .filter(|_| listed.holds_deletes)
                        .unwrap_or(0),
                );
            }
        }

        let selection = selector.finish()?;
        let files = selection
            .groups
            .iter()
            .map(Group::files)
            .chain(selection.obstacles.0.into_values())
            .sum::<u64>();
        let merges = Some(Merges::select(table, &manifests).await?.count())
            .filter(|count| *count >= WORTH_A_WORD as u64);
        let expired = table
            .expiry(Retention::default(), now_ms())
            .map_or(0, |expiry| expiry.snapshots.len() as u64);
        let findings = [
            (
                MaintenanceOperation::Compact,
                files,
                "data file(s) are worth compacting",
            ),
            (
                MaintenanceOperation::RewriteManifests,
                merges.unwrap_or(0),
                "manifests are small",
            ),
            (
                MaintenanceOperation::ExpireSnapshots,
                expired,
                "snapshot(s) are past their retention",
            ),
        ];
        let found = findings.into_iter().filter(|(_, count, _)| *count > 0);
        health.advice = found
            .map(|(operation, count, what)| Advice {
                operation,
                reason: format!("{count} {what}"),
            })
            .collect();
        Ok(health)
    })
    .await
}
