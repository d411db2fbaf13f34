//! The jobs that commit a snapshot with the same rows, in fewer data files or fewer manifests.

use std::sync::Arc;
use std::time::Duration;

use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_api_spec::management::Rewritten;
use nunatak_catalog::custody::{Custody, Deed, Denial};
use nunatak_catalog::{Document, ErrorKind, Result};
use nunatak_manifests::{
    Compacted, Group, Limits, Merges, Obstacles, Proposal, Rewriter, Selection,
};
use nunatak_metadata::snapshot::MAIN_BRANCH;
use serde_json::json;

use super::table::{Table, Version, commit_request};
use super::{Journal, hand_off};
use crate::jobs::Worker;

const COMMIT_ATTEMPTS: usize = 50;
const LONGEST_PAUSE_MS: u64 = 100;

pub(super) async fn merge_manifests(table: &Table<'_>, journal: &mut Journal<'_>) -> Result<()> {
    let (mut custody, version) = table.take_custody(Deed::Rewrite, journal).await?;
    let merges = Merges::select(version.document().table()?, &version.manifests).await?;
    if journal.job.request.dry_run || merges.count() == 0 {
        journal.job.changes.rewritten.manifests = merges.count();
        return Ok(());
    }
    let rewriter = Rewriter::in_custody(version.manifests, &custody);
    commit(
        table,
        &mut custody,
        journal,
        &rewriter,
        Change::Merge(merges),
    )
    .await
}

pub(super) async fn compact(
    worker: &Worker,
    table: &Table<'_>,
    journal: &mut Journal<'_>,
) -> Result<()> {
    let (mut custody, version) = table.take_custody(Deed::Rewrite, journal).await?;
    let request = journal.job.request.clone();
    let limits = Limits {
        target_bytes: request.target_file_size_bytes,
        min_input_files: request.min_input_files.map_or(2, |count| count as usize),
        max_bytes: worker.compaction_limit_bytes,
    };
    let select = Selection::of(
        Arc::clone(version.document()),
        version.manifests.clone(),
        limits,
    );
    let Selection {
        groups,
        mut obstacles,
    } = journal.during("Choosing files".into(), select).await?;
    // Spark goes through the whole table anyway.
    let is_all_for_spark = worker.spark.is_some() && !obstacles.0.is_empty();
    let groups = if is_all_for_spark { Vec::new() } else { groups };
    if request.dry_run || groups.is_empty() {
        let [data_files, bytes] =
            [Group::files, Group::bytes].map(|count| groups.iter().map(count).sum());
        journal.job.changes.rewritten = Rewritten {
            data_files,
            bytes,
            new_data_files: groups.len() as u64,
            ..Rewritten::default()
        };
    } else {
        let rewriter = Rewriter::in_custody(version.manifests.clone(), &custody);
        match write_groups(&rewriter, &version, groups, &mut obstacles, journal).await {
            Ok(compacted) => {
                commit(
                    table,
                    &mut custody,
                    journal,
                    &rewriter,
                    Change::Compaction(compacted.into()),
                )
                .await?
            }
            Err(error) => {
                clean_up(&rewriter, None).await;
                return Err(error);
            }
        }
    }
    hand_off::compaction(worker, table, &mut custody, journal, obstacles, limits).await
}

async fn write_groups(
    rewriter: &Arc<Rewriter>,
    version: &Version,
    groups: Vec<Group>,
    obstacles: &mut Obstacles,
    journal: &mut Journal<'_>,
) -> Result<Vec<Compacted>> {
    let total = groups.iter().map(Group::files).sum::<u64>();
    let mut done = 0;
    let mut compacted = Vec::new();
    for group in groups {
        let progress = format!("Rewriting files: {done} of {total}");
        done += group.files();
        let group = journal
            .during(progress, rewriter.compact(version.document(), group))
            .await?;
        group
            .obstacles
            .0
            .iter()
            .for_each(|(reason, files)| obstacles.add(reason, *files));
        compacted.push(group);
    }
    Ok(compacted)
}

enum Change {
    Merge(Merges),
    Compaction(Arc<[Compacted]>),
}

/// What is left over is an orphan at worst, so this is no reason for a job to fail.
async fn clean_up(rewriter: &Rewriter, committed: Option<&Proposal>) {
    if let Err(error) = rewriter.clean_up(committed).await {
        tracing::warn!(%error, "cannot delete the files that a maintenance job wrote in vain");
    }
}

/// Proposes the change on top of whatever writers have committed meanwhile, until it gets in.
async fn commit(
    table: &Table<'_>,
    custody: &mut Custody,
    journal: &mut Journal<'_>,
    rewriter: &Arc<Rewriter>,
    change: Change,
) -> Result<()> {
    let mut given_up = 0;
    // While this is set, the table may have the snapshot, whatever its catalog has answered.
    let mut sent: Option<Proposal> = None;
    let attempts = async {
        for attempt in 0..=COMMIT_ATTEMPTS {
            let version = table.load().await?;
            let latest = Arc::clone(version.document());
            if latest
                .table()?
                .lineage(rewriter.snapshot_id)
                .next()
                .is_some()
            {
                return Ok(());
            }
            sent = None;
            table
                .custodian
                .renew(custody, &table.subject(&version))
                .await
                .map_err(Denial::into_error)?;
            if attempt == COMMIT_ATTEMPTS {
                break;
            }
            let propose = async {
                match &change {
                    Change::Merge(merges) => Ok((
                        rewriter
                            .propose_merges(Arc::clone(&latest), merges.clone())
                            .await?,
                        0,
                    )),
                    Change::Compaction(groups) => {
                        rewriter
                            .propose_compaction(Arc::clone(&latest), Arc::clone(groups))
                            .await
                    }
                }
            };
            let proposed = journal.during("Committing".into(), propose).await?;
            given_up = proposed.1;
            let Some(proposal) = proposed.0 else {
                return Ok(());
            };
            let request = request_for(&latest, &proposal)?;
            journal.save(None).await?;
            sent = Some(proposal);
            match table
                .commit(custody, journal.job.request.operation.as_str(), &request)
                .await
            {
                Err(error) if error.kind == ErrorKind::CommitFailed => {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(..LONGEST_PAUSE_MS)))
                        .await;
                }
                outcome => return outcome,
            }
        }
        Err(ErrorKind::CommitFailed.with(format!(
            "{} is read-only, or other writers keep getting in first",
            table.name
        )))
    };
    let outcome = attempts.await;
    if outcome.is_ok() || sent.is_none() {
        clean_up(rewriter, sent.as_ref()).await;
    }
    outcome?;
    journal.job.changes.rewritten = sent
        .map(|committed| committed.rewritten)
        .unwrap_or_default();
    if given_up > 0 {
        journal.note(format!(
            "Gave up {given_up} file(s), since some of them gained deletes or were removed meanwhile"
        ));
    }
    Ok(())
}

fn request_for(
    latest: &Document,
    Proposal { snapshot, .. }: &Proposal,
) -> Result<CommitTableRequest> {
    let table = latest.table()?;
    let unmoved = json!({"type": "assert-ref-snapshot-id", "ref": MAIN_BRANCH, "snapshot-id": snapshot.parent_snapshot_id});
    // Setting a branch replaces its retention too.
    let mut advance = json!(table.main_branch());
    for (key, value) in [
        ("action", json!("set-snapshot-ref")),
        ("ref-name", json!(MAIN_BRANCH)),
        ("snapshot-id", json!(snapshot.snapshot_id)),
    ] {
        advance[key] = value;
    }
    commit_request(
        table,
        [unmoved],
        [
            json!({"action": "add-snapshot", "snapshot": snapshot}),
            advance,
        ],
    )
}
