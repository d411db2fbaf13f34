//! Commits one snapshot of a rewrite, and keeps the job's totals.
//!
//! The snapshot is first made while other writers go on. If the branch has moved by the time that the
//! job has its turn, the snapshot is made again, and writers wait for that. It is quick, because all
//! but their latest manifests are cached, and most of the new ones can be used again.
//!
//! Each snapshot's summary holds the job's id and its totals with that snapshot. A job that stops
//! between a commit and the next save of its record finds its totals there.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use nunatak_api_spec::management::Rewritten;
use nunatak_catalog::custody::Custody;
use nunatak_catalog::{Document, ErrorKind, Result, cpu};
use nunatak_manifests::{Compacted, Merges, Proposal, Rewriter};
use nunatak_metadata::Properties;
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use serde_json::json;

use crate::jobs::is_outage;
use crate::jobs::maintenance::Journal;
use crate::jobs::maintenance::table::{Table, Version, move_main};

/// The longest that writers are held back for a new proposal. They wait 30 seconds at most.
const LONGEST_TURN: Duration = Duration::from_secs(20);
/// How often one snapshot is tried, if writers that pass no queue of ours keep committing first.
const COMMIT_ATTEMPTS: usize = 50;
/// The limit of the random pause after a commit has lost to another writer's.
const LONGEST_PAUSE_MS: u64 = 100;
/// How many outages one commit outlasts. Each is followed by a pause, and by a wait for the
/// database. They are few because a job whose storage is down should give up its worker.
const OUTAGES: u32 = 4;
const PAUSE_AFTER_OUTAGE: Duration = Duration::from_millis(250);
const COMMITTING: &str = "Committing";
/// The keys in a snapshot's summary.
const JOB_ID: &str = "nunatak.job-id";
const JOB_TOTALS: &str = "nunatak.job-totals";

/// What a job wants to commit.
pub(super) enum Change {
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
pub(super) async fn clean_up(rewriter: &Rewriter, committed: Option<&Proposal>) {
    if let Err(error) = rewriter.clean_up(committed).await {
        tracing::warn!(%error, "cannot delete the files that a maintenance job wrote in vain");
    }
}

fn sum(a: &Rewritten, b: &Rewritten) -> Rewritten {
    Rewritten {
        data_files: a.data_files + b.data_files,
        bytes: a.bytes.saturating_add(b.bytes),
        new_data_files: a.new_data_files + b.new_data_files,
        delete_files: a.delete_files + b.delete_files,
        manifests: a.manifests + b.manifests,
        new_manifests: a.new_manifests + b.new_manifests,
    }
}

/// Runs a search through a table's snapshots, which may be very many, off the async workers.
async fn search<T: Send + 'static>(
    document: &Arc<Document>,
    find: impl FnOnce(&TableMetadata) -> Option<T> + Send + 'static,
) -> Result<Option<T>> {
    let document = Arc::clone(document);
    cpu::spawn(move || Ok(find(document.table()?))).await
}

/// Returns a snapshot's summary if the job with this id has committed the snapshot.
fn summary_by<'a>(job: &str, snapshot: &'a Snapshot) -> Option<&'a Properties> {
    let summary = snapshot.summary.as_ref()?;
    (summary.get(JOB_ID)? == job).then_some(summary)
}

/// Returns the ids of the snapshots that the job has committed, in any attempt.
pub(super) async fn own_snapshots(
    version: &Version,
    journal: &Journal<'_>,
) -> Result<HashSet<i64>> {
    let id = journal.job.id.clone();
    let is_own = move |snapshot: &Snapshot| summary_by(&id, snapshot).is_some();
    let found = search(version.document(), |table| {
        let own = table.snapshots().filter(is_own);
        Some(own.map(|snapshot| snapshot.snapshot_id).collect())
    });
    Ok(found.await?.unwrap_or_default())
}

/// Brings the job's totals up to the last snapshot that an earlier attempt has committed.
pub(super) async fn recover_totals(version: &Version, journal: &mut Journal<'_>) -> Result<()> {
    let id = journal.job.id.clone();
    let totals_in = move |snapshot: Snapshot| {
        serde_json::from_str::<Rewritten>(summary_by(&id, &snapshot)?.get(JOB_TOTALS)?).ok()
    };
    // Every snapshot replaces a manifest, so that count tells which totals are the later ones.
    let committed = search(version.document(), |table| {
        let totals = table.snapshots().filter_map(totals_in);
        totals.max_by_key(|totals| totals.manifests)
    });
    let totals = &mut journal.job.changes.rewritten;
    if let Some(committed) = committed.await?
        && committed.manifests > totals.manifests
    {
        *totals = committed;
    }
    Ok(())
}

/// The attempts to commit one snapshot.
struct Commit<'a> {
    table: &'a Table<'a>,
    rewriter: &'a Arc<Rewriter>,
    change: Change,
    /// The proposals whose snapshot the table may have, or may yet get. Their files must stay.
    sent: Vec<Sent>,
    attempts: usize,
    given_up: u64,
}

struct Sent {
    proposal: Proposal,
    /// Whether the catalog has answered that another writer came first. Such a commit may have
    /// taken effect all the same, but only before the answer.
    is_refused: bool,
}

/// How an attempt to commit has ended.
enum Outcome {
    Committed(Box<Proposal>),
    NothingToChange,
    Overtaken,
}

impl Commit<'_> {
    /// Returns the proposal that the table has accepted, whatever the catalog has answered.
    async fn find_committed(&mut self, latest: &Arc<Document>) -> Result<Option<Proposal>> {
        if self.sent.is_empty() {
            return Ok(None);
        }
        let id = self.rewriter.snapshot_id;
        let Some(snapshot) = search(latest, move |table| table.lineage(id).next()).await? else {
            self.sent.retain(|sent| !sent.is_refused);
            return Ok(None);
        };
        let is_it = |sent: &Sent| sent.proposal.snapshot.manifest_list == snapshot.manifest_list;
        let index = self.sent.iter().position(is_it).ok_or_else(|| {
            ErrorKind::Internal.with("The table has the job's snapshot with another manifest list")
        })?;
        Ok(Some(self.sent.swap_remove(index).proposal))
    }

    async fn propose(
        &mut self,
        version: &Version,
        journal: &mut Journal<'_>,
    ) -> Result<Option<Proposal>> {
        let latest = Arc::clone(version.document());
        let propose = self.change.propose(self.rewriter, latest);
        let (proposal, given_up) = journal.run_cancellable(COMMITTING.into(), propose).await?;
        self.given_up = given_up;
        Ok(proposal)
    }

    /// Returns the table as it is in the job's turn, and a proposal on top of that. `draft` serves if
    /// nothing has been committed since `seen`, which it was made on.
    async fn catch_up(
        &mut self,
        seen: Version,
        draft: Proposal,
        custody: &mut Custody,
        journal: &mut Journal<'_>,
    ) -> Result<ControlFlow<Outcome, (Version, Proposal)>> {
        let version = self.table.load().await?;
        if version.metadata.path == seen.metadata.path {
            return Ok(ControlFlow::Continue((version, draft)));
        }
        drop(seen);
        if let Some(proposal) = self.find_committed(version.document()).await? {
            return Ok(ControlFlow::Break(Outcome::Committed(proposal.into())));
        }
        self.table.renew(custody, &version).await?;
        Ok(match self.propose(&version, journal).await? {
            Some(proposal) => ControlFlow::Continue((version, proposal)),
            None => ControlFlow::Break(Outcome::NothingToChange),
        })
    }

    async fn attempt(
        &mut self,
        custody: &mut Custody,
        journal: &mut Journal<'_>,
    ) -> Result<Outcome> {
        let table = self.table;
        let seen = table.load().await?;
        if let Some(proposal) = self.find_committed(seen.document()).await? {
            return Ok(Outcome::Committed(proposal.into()));
        }
        table.renew(custody, &seen).await?;
        if self.attempts == COMMIT_ATTEMPTS {
            return Err(ErrorKind::CommitFailed.with(format!(
                "{} is read-only, or other writers keep getting in first",
                table.name
            )));
        }
        self.attempts += 1;
        let memory = self.rewriter.keep_memory(Arc::clone(seen.document()));
        let memory = journal.run_cancellable(COMMITTING.into(), memory).await?;
        let Some(draft) = self.propose(&seen, journal).await? else {
            return Ok(Outcome::NothingToChange);
        };

        let operation = journal.job.request.operation.as_str();
        let turn = table.take_turn(operation, vec![self.rewriter.snapshot_id]);
        let turn = journal.run_cancellable(COMMITTING.into(), turn).await?;
        let catch_up = self.catch_up(seen, draft, custody, journal);
        let Ok(caught_up) = tokio::time::timeout(LONGEST_TURN, catch_up).await else {
            return Ok(Outcome::Overtaken);
        };
        drop(memory);
        let (version, mut proposal) = match caught_up? {
            ControlFlow::Continue(to_commit) => to_commit,
            ControlFlow::Break(outcome) => return Ok(outcome),
        };
        let totals = sum(&journal.job.changes.rewritten, &proposal.rewritten);
        proposal.snapshot.summary.get_or_insert_default().extend([
            (JOB_ID.into(), journal.job.id.clone()),
            (JOB_TOTALS.into(), json!(totals).to_string()),
        ]);
        let add = json!({"action": "add-snapshot", "snapshot": proposal.snapshot});
        let request = move_main(
            version.document().table()?,
            [add],
            self.rewriter.snapshot_id,
        )?;
        journal.save(None).await?;
        let Err(error) = turn.commit(custody, &request).await else {
            return Ok(Outcome::Committed(proposal.into()));
        };
        let is_refused = error.kind == ErrorKind::CommitFailed;
        self.sent.push(Sent {
            proposal,
            is_refused,
        });
        if is_refused {
            Ok(Outcome::Overtaken)
        } else {
            Err(error)
        }
    }

    /// Returns the proposal that was committed, or `None` if nothing was left to change.
    async fn run(
        &mut self,
        custody: &mut Custody,
        journal: &mut Journal<'_>,
    ) -> Result<Option<Box<Proposal>>> {
        let mut outages = 0;
        loop {
            match self.attempt(custody, journal).await {
                Ok(Outcome::Committed(proposal)) => return Ok(Some(proposal)),
                Ok(Outcome::NothingToChange) => return Ok(None),
                Ok(Outcome::Overtaken) => {
                    let pause = Duration::from_millis(fastrand::u64(..LONGEST_PAUSE_MS));
                    tokio::time::sleep(pause).await;
                }
                Err(error) if is_outage(&error) && outages < OUTAGES => {
                    tokio::time::sleep(PAUSE_AFTER_OUTAGE * (1 << outages)).await;
                    outages += 1;
                    journal.save(None).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

/// Proposes the change on top of whatever writers have committed meanwhile, until a commit
/// succeeds, and adds it to the job's totals. Returns how many data files a compaction has given
/// up, because writers changed them.
///
/// The rewriter's files that end up in no snapshot are deleted, unless that is in doubt.
pub(super) async fn commit(
    table: &Table<'_>,
    custody: &mut Custody,
    journal: &mut Journal<'_>,
    rewriter: &Arc<Rewriter>,
    change: Change,
) -> Result<u64> {
    let mut commit = Commit {
        table,
        rewriter,
        change,
        sent: Vec::new(),
        attempts: 0,
        given_up: 0,
    };
    let outcome = commit.run(custody, journal).await;
    if let Ok(Some(committed)) = &outcome {
        let totals = &mut journal.job.changes.rewritten;
        *totals = sum(totals, &committed.rewritten);
        // The other proposals have the same snapshot id, so none of them can follow this one.
        clean_up(rewriter, Some(committed)).await;
    } else if commit.sent.is_empty() {
        clean_up(rewriter, None).await;
    }
    outcome.map(|_| commit.given_up)
}
