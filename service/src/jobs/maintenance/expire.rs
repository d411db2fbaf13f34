//! Removes old snapshots from a table, and then deletes the files that nothing which stays can reach.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_catalog::Result;
use nunatak_catalog::custody::{Custody, Deed};
use nunatak_manifests::{Reachable, Released};
use nunatak_metadata::table::{Expiry, Retention, TableMetadata};
use serde_json::json;

use super::Journal;
use super::table::{Table, commit_request};
use crate::jobs::is_outage;
use nunatak_store::Intent;

/// Someone may undo the expiry by registering an earlier version, or turn off `gc.enabled`.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(2);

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
    // A policy speaks for many tables, and must not cut short what one of them asks for itself.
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
    // Before the commit, because a table whose remaining snapshots are damaged may need its old ones.
    let mut reachable = Reachable::new(&before.reader);
    before
        .add_to(
            &mut reachable,
            |snapshot| leaving.contains(&snapshot.snapshot_id),
            journal,
        )
        .await?;
    remember(&mut intent, metadata, &expiry, &leaving);

    if !request.dry_run {
        journal.save(Some(&intent)).await?;
        // Our own commit loop checks this again. A REST upstream cannot, so there the gap is kept short.
        expiry
            .guard()
            .check(table.reload(&mut custody).await?.document().table()?)?;
        table
            .commit(&custody, "expire-snapshots", &removal(metadata, &expiry)?)
            .await?;
        journal.job.changes.expired_snapshots = leaving.len() as u64;
        // Only the table itself says what has gone, also in an earlier attempt.
        let after = table
            .add_latest(&mut custody, &mut reachable, journal)
            .await?;
        let after = after.document().table()?;
        intent.refs.retain(|name| !after.has_ref(name));
    }
    intent.manifest_lists.retain(|list| !reachable.holds(list));
    journal.job.changes.expired_snapshots = intent.manifest_lists.len() as u64;
    journal.job.changes.removed_refs = intent.refs.clone();

    let mut looked = Instant::now();
    for (done, list) in intent.manifest_lists.iter().enumerate() {
        journal
            .tell(format!(
                "Cleaning up after expired snapshots: {done} of {}",
                intent.manifest_lists.len()
            ))
            .await?;
        if !request.dry_run && looked.elapsed() > LOOK_AGAIN_AFTER {
            table
                .add_latest(&mut custody, &mut reachable, journal)
                .await?;
            looked = Instant::now();
        }
        match reachable.release(list).await {
            Ok(Released {
                content,
                manifests,
                list,
            }) => {
                for files in [content, manifests, list.into_iter().collect()] {
                    delete_own(&custody, journal, &files).await?;
                }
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

/// Adds to what any earlier attempt has set out to do.
fn remember(intent: &mut Intent, table: &TableMetadata, expiry: &Expiry, leaving: &HashSet<i64>) {
    intent.manifest_lists.extend(
        expiry
            .snapshots
            .iter()
            .filter_map(|snapshot| snapshot.manifest_list.clone()),
    );
    intent.statistics_files.extend(
        table
            .statistics_files_of(|id| leaving.contains(&id))
            .map(str::to_owned),
    );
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

fn removal(table: &TableMetadata, expiry: &Expiry) -> Result<CommitTableRequest> {
    let unmoved = expiry.refs.iter().map(
        |(name, id)| json!({"type": "assert-ref-snapshot-id", "ref": name, "snapshot-id": id}),
    );
    let refs = expiry
        .refs
        .iter()
        .map(|(name, _)| json!({"action": "remove-snapshot-ref", "ref-name": name}));
    // Older servers take one snapshot in each update.
    let snapshots = expiry
        .snapshot_ids()
        .into_iter()
        .map(|id| json!({"action": "remove-snapshots", "snapshot-ids": [id]}));
    let mut request = commit_request(table, unmoved, refs.chain(snapshots))?;
    request.requirements.push(expiry.guard());
    Ok(request)
}

/// A manifest can name any file at all, so only those in the table's present folders go.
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
