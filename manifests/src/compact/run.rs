//! Rewrites many groups at a time, as far as the memory allows.
//!
//! How much memory a group needs shows only while it is read. So it starts with a guess, and starts
//! again with more if that runs out. If the most that there is runs out too, the file at which it
//! did is tried alone. If that fails, the file is left and the others go on without it. Otherwise
//! the group's halves are rewritten apart.

use std::sync::{Arc, Mutex};
use std::vec;

use nunatak_catalog::{Document, Error, ErrorKind, Result};
use tokio::task::JoinSet;

use super::attempt::{Attempt, Faults, OBSTACLE};
use super::group::is_worthwhile;
use super::memory::GROUPS_AT_ONCE;
use super::progress::{Progress, Tally, lock};
use super::{Compacted, Group, rewrite};
use crate::Rewriter;

const FEWEST_FILES_TO_MERGE: usize = 2;
const FEWEST_FILES_TO_HALVE: usize = 2 * FEWEST_FILES_TO_MERGE;

/// What the groups of one job share.
pub(super) struct Shared {
    rewriter: Arc<Rewriter>,
    table: Arc<Document>,
    turnstile: tokio::sync::Mutex<()>,
    progress: Arc<Mutex<Progress>>,
}

/// The rewriting of a selection's groups. They go on in tasks of their own while the caller commits
/// the finished ones, and stop when this is dropped.
pub struct Compaction {
    shared: Arc<Shared>,
    waiting: vec::IntoIter<Group>,
    running: JoinSet<Result<Vec<Compacted>>>,
    total: Progress,
}

fn size_of(group: &Group) -> Progress {
    Progress {
        files: group.files(),
        rows: group.rows(),
    }
}

/// Returns the result for a group that stays as it is, for the reason in `error`.
fn given_up(table: &Document, group: &Group, error: &Error) -> Result<Compacted> {
    let mut part = Compacted::new(table.table()?);
    part.obstacles.add(&error.message, group.files());
    Ok(part)
}

/// Makes a try, and repeats it for each file that turns out to be at fault when some of its rows or
/// deletes are already in use.
async fn compact_what_is_readable(attempt: &Arc<Attempt>, start: Progress) -> Result<Compacted> {
    loop {
        attempt.tally.move_to(start);
        let faulty = attempt.faults.files();
        match rewrite::compact(attempt).await {
            Err(error)
                if error.kind == ErrorKind::BadRequest && attempt.faults.files() > faulty => {}
            Err(error) if error.kind == OBSTACLE => {
                return given_up(&attempt.table, &attempt.group, &error);
            }
            Err(error) => return Err(error),
            Ok(mut part) => {
                // A copy of the one file that is left would be made again by every job.
                let has_left_some = part.inputs.len() < attempt.group.inputs.len();
                if has_left_some && !is_worthwhile(&part.inputs, FEWEST_FILES_TO_MERGE) {
                    part.inputs.clear();
                    part.outputs.clear();
                }
                return Ok(part);
            }
        }
    }
}

impl Compaction {
    /// `table` is the version of the table in which the groups were selected.
    pub fn new(rewriter: &Arc<Rewriter>, table: &Arc<Document>, groups: Vec<Group>) -> Self {
        let mut total = Progress::default();
        for group in &groups {
            total.add(size_of(group));
        }
        Self {
            shared: Arc::new(Shared::new(rewriter, table)),
            waiting: groups.into_iter(),
            running: JoinSet::new(),
            total,
        }
    }

    /// Returns the progress at which all groups are done.
    pub fn total(&self) -> Progress {
        self.total
    }

    /// Returns a function that tells the progress, also while [`Self::next`] is being awaited.
    pub fn watch(&self) -> impl Fn() -> Progress + Send + Sync + use<> {
        let progress = Arc::clone(&self.shared.progress);
        move || *lock(&progress)
    }

    /// Waits for any group to finish, and returns its parts, of which there is usually one. Returns
    /// `None` once all have finished. Nothing is lost if this future is dropped.
    pub async fn next(&mut self) -> Option<Result<Vec<Compacted>>> {
        while self.running.len() < GROUPS_AT_ONCE
            && let Some(group) = self.waiting.next()
        {
            let shared = Arc::clone(&self.shared);
            self.running
                .spawn(async move { shared.compact_what_fits(group).await });
        }
        let lost = |_| Err(ErrorKind::Internal.with("Rewriting the table's files failed"));
        Some(self.running.join_next().await?.unwrap_or_else(lost))
    }

    /// Stops the groups that have not finished, and returns those that have.
    pub async fn stop(mut self) -> Vec<Compacted> {
        self.running.abort_all();
        let mut finished = Vec::new();
        while let Some(outcome) = self.running.join_next().await {
            if let Ok(Ok(parts)) = outcome {
                finished.extend(parts);
            }
        }
        finished
    }
}

impl Shared {
    pub fn new(rewriter: &Arc<Rewriter>, table: &Arc<Document>) -> Self {
        Self {
            rewriter: Arc::clone(rewriter),
            table: Arc::clone(table),
            turnstile: tokio::sync::Mutex::default(),
            progress: Arc::default(),
        }
    }

    pub fn tally(&self) -> Arc<Tally> {
        Tally::new(Arc::clone(&self.progress))
    }

    /// Rewrites a group, with as much memory as that takes. Fails with
    /// `ErrorKind::TooLarge` if there is not that much. `start` is where `tally` stands before it.
    pub async fn compact(
        &self,
        group: &Group,
        tally: &Arc<Tally>,
        start: Progress,
    ) -> Result<Compacted> {
        let demand = group.demand();
        let group = Arc::new(group.with_inputs(group.inputs.clone()));
        let faults = Arc::<Faults>::default();
        let workspace = &self.rewriter.workspace;
        let mut failed = None;
        loop {
            let allowance = workspace.for_a_group(&self.turnstile, &demand, failed);
            let attempt = Arc::new(Attempt {
                rewriter: Arc::clone(&self.rewriter),
                table: Arc::clone(&self.table),
                group: Arc::clone(&group),
                allowance: Arc::new(allowance.await?),
                tally: Arc::clone(tally),
                faults: Arc::clone(&faults),
            });
            match compact_what_is_readable(&attempt, start).await {
                Err(error) if error.kind == ErrorKind::TooLarge && !attempt.allowance.is_last => {
                    failed = Some(attempt.allowance.bytes());
                }
                outcome => return outcome,
            }
        }
    }

    /// Whether one of a group's files is too large by itself. The file that this may write goes
    /// into no snapshot, so the rewriter's clean-up deletes it.
    async fn fails_alone(&self, group: &Group, index: usize) -> Result<bool> {
        let Some(input) = group.inputs.get(index) else {
            return Ok(false);
        };
        if group.inputs.len() == 1 {
            return Ok(true);
        }
        let alone = group.with_inputs(vec![input.clone()]);
        let uncounted = Tally::new(Arc::default());
        match self.compact(&alone, &uncounted, Progress::default()).await {
            Ok(_) => Ok(false),
            Err(error) if error.kind == ErrorKind::TooLarge => Ok(true),
            Err(error) => Err(error),
        }
    }

    async fn compact_what_fits(&self, group: Group) -> Result<Vec<Compacted>> {
        let tally = self.tally();
        let mut done = Progress::default();
        let mut parts = Vec::new();
        let mut pending = vec![group];
        while let Some(mut group) = pending.pop() {
            match self.compact(&group, &tally, done).await {
                Ok(part) => parts.push(part),
                Err(error) if error.kind != ErrorKind::TooLarge => return Err(error),
                Err(error) => {
                    let reached = tally.position().files.saturating_sub(done.files) as usize;
                    if self.fails_alone(&group, reached).await? {
                        // The unread files come first, so that the others are not read again for
                        // each further file that is too large.
                        group.inputs.rotate_left(reached);
                        let rest = group.inputs.split_off(1);
                        let rest = group.with_inputs(rest);
                        if is_worthwhile(&rest.inputs, FEWEST_FILES_TO_MERGE) {
                            pending.push(rest);
                        } else {
                            done.add(size_of(&rest));
                        }
                    } else if group.inputs.len() >= FEWEST_FILES_TO_HALVE {
                        let half = group.inputs.split_off(group.inputs.len() / 2);
                        pending.push(group.with_inputs(half));
                        pending.push(group);
                        continue;
                    }
                    parts.push(given_up(&self.table, &group, &error)?);
                }
            }
            done.add(size_of(&group));
            tally.move_to(done);
        }
        Ok(parts)
    }
}
