//! Removes old snapshots from a table, and then deletes the files that no remaining snapshot uses.
//!
//! After the commit, the table no longer names the expired snapshots' manifest lists. So the job
//! stores them first, as its [`Intent`], and an attempt that follows a crash can finish the
//! deletion.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_catalog::Result;
use nunatak_catalog::custody::{Custody, Deed};
use nunatak_manifests::Reachable;
use nunatak_metadata::table::{Expiry, Retention, TableMetadata};
use nunatak_store::Intent;
use serde_json::json;

use super::Journal;
use super::table::{Table, commit_request};
use crate::jobs::is_outage;

/// How often the table is loaded again while files are being deleted. Someone may undo the expiry
/// by registering an earlier version, or turn off `gc.enabled`.
const RELOAD_AFTER: Duration = Duration::from_secs(2);

/// Expires the table's snapshots. `intent` is what earlier attempts have set out to delete.
pub(super) async fn run(
    table: &Table<'_>,
    journal: &mut Journal<'_>,
    mut intent: Intent,
) -> Result<()> {
    let (mut custody, before) = table.take_custody(Deed::ExpireSnapshots, journal).await?;
    let request = journal.job.request.clone();
    let metadata = before.document().table()?;
    let retention = Retention {
        max_snapshot_age_ms: request
            .older_than_ms
            .map(|age| age.try_into().unwrap_or(i64::MAX)),
        min_snapshots_to_keep: request.retain_last.map(i64::from),
    };
    // A policy covers many tables, and must not shorten the retention that one of them has set for
    // itself.
    let retention = if journal.job.policy.is_some() {
        metadata.at_least_own(retention)?
    } else {
        retention
    };
    let expiry = metadata.expiry(retention, table.store.now_ms().await?)?;
    let leaving: HashSet<i64> = expiry.snapshot_ids().into_iter().collect();
    if leaving.is_empty() && expiry.refs.is_empty() && intent.manifest_lists.is_empty() {
        return Ok(());
    }
    // The remaining snapshots are read before the commit. If one of them is damaged, the job fails
    // here, and the table keeps the old snapshots that it may then need.
    let mut reachable = Reachable::new(&before.reader);
    before
        .add_to(
            &mut reachable,
            |snapshot| leaving.contains(&snapshot.snapshot_id),
            journal,
        )
        .await?;
    extend_intent(&mut intent, metadata, &expiry, &leaving);

    if !request.dry_run {
        journal.save(Some(&intent)).await?;
        // Our own commit loop checks the guard again. A REST upstream cannot, so the guard is
        // checked here too, as shortly before the commit as possible.
        let latest = table.reload(&mut custody).await?;
        expiry.guard().check(latest.document().table()?)?;
        // The deletions can take long, and this copy of the metadata is not needed for them.
        drop(latest);
        let removal = removal_request(metadata, &expiry)?;
        table.commit(&custody, "expire-snapshots", &removal).await?;
        journal.job.changes.expired_snapshots = leaving.len() as u64;
        // Only the table itself shows what has really been removed, by this attempt or an earlier
        // one.
        let after = table
            .add_latest(&mut custody, &mut reachable, journal)
            .await?;
        let after = after.document().table()?;
        intent.refs.retain(|name| !after.has_ref(name));
    }
    intent.manifest_lists.retain(|list| !reachable.holds(list));
    journal.job.changes.expired_snapshots = intent.manifest_lists.len() as u64;
    journal.job.changes.removed_refs = intent.refs.clone();

    let mut last_reload = Instant::now();
    for (done, list) in intent.manifest_lists.iter().enumerate() {
        journal
            .report_progress(format!(
                "Cleaning up after expired snapshots: {done} of {}",
                intent.manifest_lists.len()
            ))
            .await?;
        if !request.dry_run && last_reload.elapsed() > RELOAD_AFTER {
            table
                .add_latest(&mut custody, &mut reachable, journal)
                .await?;
            last_reload = Instant::now();
        }
        match reachable.release(list).await {
            Ok(released) => {
                // A file goes only after all the files that it leads to, so that another attempt
                // can still find what is left.
                delete_own(&custody, journal, &released.content).await?;
                delete_own(&custody, journal, &released.manifests).await?;
                delete_own(&custody, journal, released.list.as_slice()).await?;
            }
            Err(error) if is_outage(&error) => return Err(error),
            Err(error) => journal.note(format!("Kept the files of an expired snapshot. {error}")),
        }
    }
    let statistics: Vec<_> = intent
        .statistics_files
        .iter()
        .filter_map(|file| reachable.claim(file))
        .collect();
    delete_own(&custody, journal, &statistics).await
}

/// Adds the files and refs of this expiry to those that earlier attempts have set out to remove.
fn extend_intent(
    intent: &mut Intent,
    table: &TableMetadata,
    expiry: &Expiry,
    leaving: &HashSet<i64>,
) {
    let manifest_lists = expiry
        .snapshots
        .iter()
        .filter_map(|snapshot| snapshot.manifest_list.clone());
    intent.manifest_lists.extend(manifest_lists);
    let statistics_files = table.statistics_files_of(|id| leaving.contains(&id));
    intent
        .statistics_files
        .extend(statistics_files.map(str::to_owned));
    let still_used: HashSet<_> = table
        .statistics_files_of(|id| !leaving.contains(&id))
        .collect();
    intent
        .statistics_files
        .retain(|file| !still_used.contains(file.as_str()));
    intent
        .refs
        .extend(expiry.refs.iter().map(|(name, _)| name.clone()));
    for list in [
        &mut intent.manifest_lists,
        &mut intent.statistics_files,
        &mut intent.refs,
    ] {
        list.sort();
        list.dedup();
    }
}

/// Builds the commit that removes the expired refs and snapshots, provided that none of those refs
/// has moved.
fn removal_request(table: &TableMetadata, expiry: &Expiry) -> Result<CommitTableRequest> {
    let unmoved = expiry.refs.iter().map(
        |(name, id)| json!({"type": "assert-ref-snapshot-id", "ref": name, "snapshot-id": id}),
    );
    let refs = expiry
        .refs
        .iter()
        .map(|(name, _)| json!({"action": "remove-snapshot-ref", "ref-name": name}));
    // Each snapshot gets an update of its own, because older servers accept only one in each.
    let snapshots = expiry
        .snapshot_ids()
        .into_iter()
        .map(|id| json!({"action": "remove-snapshots", "snapshot-ids": [id]}));
    let mut request = commit_request(table, unmoved, refs.chain(snapshots))?;
    request.requirements.push(expiry.guard());
    Ok(request)
}

/// Deletes those of `files` that are in the table's current folders, and notes the others. The
/// check is needed because a manifest can name any file at all.
async fn delete_own(custody: &Custody, journal: &mut Journal<'_>, files: &[String]) -> Result<()> {
    let mut own = Vec::new();
    for file in files {
        match custody.locate(file) {
            Some(real) => own.push(real),
            None => journal.note(format!("Kept {file}, which is outside the table's folders")),
        }
    }
    journal.delete(custody, &own).await
}
