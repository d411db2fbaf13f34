//! Compacts data files and merges manifests. Both jobs commit a snapshot with the same rows, in
//! fewer files.
//!
//! A [`Rewriter`] writes the new files and remembers them. Those that end up in no snapshot are
//! deleted again, but never while the outcome of a commit is unknown.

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

/// How often one attempt at the job tries to commit, if other writers keep committing first.
const COMMIT_ATTEMPTS: usize = 50;
/// The limit of the random pause after a commit has lost to another writer's.
const LONGEST_PAUSE_MS: u64 = 100;

/// Merges the table's small manifests into larger ones.
pub(super) async fn merge_manifests(table: &Table<'_>, journal: &mut Journal<'_>) -> Result<()> {
    let (mut custody, version) = table.take_custody(Deed::Rewrite, journal).await?;
    let merges = Merges::select(version.document().table()?, &version.manifests).await?;
    if journal.job.request.dry_run || merges.count() == 0 {
        journal.job.changes.rewritten.manifests = merges.count();
        return Ok(());
    }
    let rewriter = Rewriter::in_custody(version.manifests, &custody);
    let change = Change::Merge(merges);
    commit(table, &mut custody, journal, &rewriter, change).await
}

/// Packs the table's small data files into larger ones. The files that the server cannot compact
/// itself are counted as `Obstacles`, and handed to Spark if there is one.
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
    } = journal
        .run_cancellable("Choosing files".into(), select)
        .await?;
    // If Spark is needed for any file, it gets them all, because it goes through the whole table
    // anyway.
    let is_all_for_spark = worker.spark.is_some() && !obstacles.0.is_empty();
    let groups = if is_all_for_spark { Vec::new() } else { groups };
    if request.dry_run || groups.is_empty() {
        journal.job.changes.rewritten = Rewritten {
            data_files: groups.iter().map(Group::files).sum(),
            bytes: groups.iter().map(Group::bytes).sum(),
            new_data_files: groups.len() as u64,
            ..Rewritten::default()
        };
    } else {
        let rewriter = Rewriter::in_custody(version.manifests.clone(), &custody);
        match write_groups(&rewriter, &version, groups, &mut obstacles, journal).await {
            Ok(compacted) => {
                let change = Change::Compaction(compacted.into());
                commit(table, &mut custody, journal, &rewriter, change).await?;
            }
            Err(error) => {
                clean_up(&rewriter, None).await;
                return Err(error);
            }
        }
    }
    hand_off::compaction(worker, table, &mut custody, journal, obstacles, limits).await
}

/// Rewrites each group of files into one new file. Obstacles that show only when a file is read are
/// added to `obstacles`.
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
            .run_cancellable(progress, rewriter.compact(version.document(), group))
            .await?;
        for (reason, files) in &group.obstacles.0 {
            obstacles.add(reason, *files);
        }
        compacted.push(group);
    }
    Ok(compacted)
}

/// What a job wants to commit.
enum Change {
    Merge(Merges),
    Compaction(Arc<[Compacted]>),
}

impl Change {
    /// Writes the manifests of a snapshot that makes this change on top of `latest`. There is no
    /// proposal if nothing is left to change.
    ///
    /// Also returns how many data files a compaction has given up, because writers changed them.
    async fn propose(
        &self,
        rewriter: &Arc<Rewriter>,
        latest: Arc<Document>,
    ) -> Result<(Option<Proposal>, u64)> {
        match self {
            Self::Merge(merges) => {
                let proposal = rewriter.propose_merges(latest, merges.clone()).await?;
                Ok((proposal, 0))
            }
            Self::Compaction(groups) => {
                rewriter
                    .propose_compaction(latest, Arc::clone(groups))
                    .await
            }
        }
    }
}

/// Deletes the new files that the `committed` snapshot does not name. A failure is only logged,
/// because a file that is left over is an orphan at worst.
async fn clean_up(rewriter: &Rewriter, committed: Option<&Proposal>) {
    if let Err(error) = rewriter.clean_up(committed).await {
        tracing::warn!(%error, "cannot delete the files that a maintenance job wrote in vain");
    }
}

/// Proposes the change on top of whatever writers have committed meanwhile, until a commit
/// succeeds.
async fn commit(
    table: &Table<'_>,
    custody: &mut Custody,
    journal: &mut Journal<'_>,
    rewriter: &Arc<Rewriter>,
    change: Change,
) -> Result<()> {
    let mut given_up = 0;
    // This is the last proposal that was sent to the catalog. While it is set, the table may have
    // its snapshot, whatever the catalog has answered, so its files must stay.
    let mut sent: Option<Proposal> = None;
    let attempts = async {
        // The extra round at the end only finds out whether the last commit took effect.
        for attempt in 0..=COMMIT_ATTEMPTS {
            let version = table.load().await?;
            let latest = Arc::clone(version.document());
            // A commit that was reported as failed may have taken effect all the same.
            let is_committed = latest
                .table()?
                .lineage(rewriter.snapshot_id)
                .next()
                .is_some();
            if is_committed {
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
            let propose = change.propose(rewriter, Arc::clone(&latest));
            let (proposal, files_given_up) = journal
                .run_cancellable("Committing".into(), propose)
                .await?;
            given_up = files_given_up;
            let Some(proposal) = proposal else {
                return Ok(());
            };
            let request = request_for(&latest, &proposal)?;
            journal.save(None).await?;
            sent = Some(proposal);
            let operation = journal.job.request.operation.as_str();
            match table.commit(custody, operation, &request).await {
                Err(error) if error.kind == ErrorKind::CommitFailed => {
                    let pause = Duration::from_millis(fastrand::u64(..LONGEST_PAUSE_MS));
                    tokio::time::sleep(pause).await;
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
            "Gave up {given_up} file(s), since some of them gained deletes or were removed \
             meanwhile"
        ));
    }
    Ok(())
}

/// Builds the commit that adds the proposed snapshot to the main branch, provided that the branch
/// has not moved.
fn request_for(latest: &Document, proposal: &Proposal) -> Result<CommitTableRequest> {
    let table = latest.table()?;
    let snapshot = &proposal.snapshot;
    let unmoved = json!({
        "type": "assert-ref-snapshot-id",
        "ref": MAIN_BRANCH,
        "snapshot-id": snapshot.parent_snapshot_id,
    });
    let add_snapshot = json!({"action": "add-snapshot", "snapshot": snapshot});
    // Setting a branch replaces its retention settings too, so the update starts as a copy of the
    // branch.
    let mut advance = json!(table.main_branch());
    advance["action"] = json!("set-snapshot-ref");
    advance["ref-name"] = json!(MAIN_BRANCH);
    advance["snapshot-id"] = json!(snapshot.snapshot_id);
    commit_request(table, [unmoved], [add_snapshot, advance])
}
