//! Compacts data files and merges manifests. Both jobs commit snapshots with the same rows, in
//! fewer files.
//!
//! A [`Rewriter`] writes the new files and remembers them. Those that end up in no snapshot are
//! deleted again, but never while the outcome of a commit is unknown.
//!
//! A compaction commits its finished groups from time to time, so that it keeps them whatever
//! becomes of the others. A repeat selects files anew, and so finds only what is left.

mod commit;
mod left;

use std::sync::Arc;
use std::time::Duration;

use nunatak_catalog::Result;
use nunatak_catalog::custody::{Custody, Deed};
use nunatak_manifests::{
    Compacted, Compaction, Group, Limits, Merges, Obstacles, Passes, Progress, Rewriter, Workspace,
};
use tokio::time::{Instant, timeout_at};

use super::table::{Table, Version};
use super::{Journal, hand_off};
use crate::compaction::options_of;
use crate::jobs::Worker;
use commit::{Change, clean_up, commit, own_snapshots, recover_totals};
use left::Left;

/// Finished groups are committed after a quarter of the time that the job has taken so far, within
/// these limits. So a quick job makes one snapshot, and a long one few.
const SHORTEST_COMMIT_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_COMMIT_INTERVAL: Duration = Duration::from_secs(300);
/// They are committed sooner if they replace this much data.
const COMMIT_BYTES: u64 = 4 << 30;

/// Makes the custody check, and picks up the totals of earlier attempts.
async fn begin(table: &Table<'_>, journal: &mut Journal<'_>) -> Result<(Custody, Version)> {
    let (custody, version) = table.take_custody(Deed::Rewrite, journal).await?;
    if table.is_retry {
        recover_totals(&version, journal).await?;
    }
    Ok((custody, version))
}

fn workspace_for(worker: &Worker, table: &Table<'_>) -> Workspace {
    let id = table.catalog_record().id.to_string();
    worker.workspace.for_catalog(&id)
}

/// Merges the table's small manifests into larger ones.
pub(super) async fn merge_manifests(
    worker: &Worker,
    table: &Table<'_>,
    journal: &mut Journal<'_>,
) -> Result<()> {
    let (mut custody, version) = begin(table, journal).await?;
    let document = Arc::clone(version.document());
    let workspace = workspace_for(worker, table);
    let merges = Merges::select_within(&workspace, document, version.manifests.clone()).await?;
    if journal.job.request.dry_run {
        journal.job.changes.rewritten.manifests = merges.count();
    } else if merges.count() > 0 {
        let rewriter = Rewriter::in_workspace(version.manifests, &custody, &workspace);
        commit(
            table,
            &mut custody,
            journal,
            &rewriter,
            Change::Merge(merges),
        )
        .await?;
    }
    Ok(())
}

/// Packs the table's small data files into larger ones. The files that the server cannot compact
/// itself are counted as `Obstacles`, and handed to Spark if there is one.
pub(super) async fn compact(
    worker: &Worker,
    table: &Table<'_>,
    journal: &mut Journal<'_>,
) -> Result<()> {
    let (custody, version) = begin(table, journal).await?;
    let request = &journal.job.request;
    let done_before = journal.job.changes.rewritten.bytes;
    let limits = Limits {
        target_bytes: request.target_file_size_bytes,
        min_input_files: request.min_input_files.map_or(2, |count| count as usize),
        max_bytes: worker
            .setup
            .compaction_limit_bytes
            .saturating_sub(done_before),
    };
    let workspace = workspace_for(worker, table);
    let mut job = CompactionJob {
        table,
        workspace: &workspace,
        custody,
        started: Instant::now(),
        obstacles: Obstacles::default(),
        left: Left::default(),
    };
    let outcome = job
        .run(version, limits, worker.spark.is_some(), journal)
        .await;
    job.left.report(journal);
    outcome?;
    hand_off::compaction(
        worker,
        table,
        &mut job.custody,
        journal,
        job.obstacles,
        limits,
    )
    .await
}

/// One attempt at the part of a compaction that the server does itself.
struct CompactionJob<'a> {
    table: &'a Table<'a>,
    workspace: &'a Workspace,
    custody: Custody,
    started: Instant,
    obstacles: Obstacles,
    left: Left,
}

/// The groups that are finished, and wait for a commit.
#[derive(Default)]
struct Finished {
    groups: Vec<Compacted>,
    input_bytes: u64,
    memory: usize,
}

/// When the finished groups are to be committed.
struct Due {
    at: Instant,
    memory: usize,
}

impl Finished {
    fn add(&mut self, groups: Vec<Compacted>) {
        for group in groups {
            self.input_bytes = self.input_bytes.saturating_add(group.input_bytes());
            self.memory += group.size_in_memory();
            self.groups.push(group);
        }
    }

    /// Collects groups until a commit is due. Returns whether any are left to come.
    async fn collect(&mut self, compaction: &mut Compaction, due: Option<Due>) -> Result<bool> {
        loop {
            let next = match &due {
                Some(due) if !self.groups.is_empty() => {
                    if self.input_bytes >= COMMIT_BYTES || self.memory >= due.memory {
                        return Ok(true);
                    }
                    let Ok(next) = timeout_at(due.at, compaction.next()).await else {
                        return Ok(true);
                    };
                    next
                }
                _ => compaction.next().await,
            };
            let Some(groups) = next else {
                return Ok(false);
            };
            self.add(groups?);
        }
    }
}

fn describe(done: Progress, total: Progress) -> String {
    format!(
        "Rewriting files: {} of {}, and rows: {} of {}",
        done.files, total.files, done.rows, total.rows
    )
}

impl CompactionJob<'_> {
    fn add_obstacles(&mut self, Obstacles(more): &Obstacles) {
        for (reason, files) in more {
            self.obstacles.add(reason, *files);
        }
    }

    async fn run(
        &mut self,
        mut version: Version,
        limits: Limits,
        has_spark: bool,
        journal: &mut Journal<'_>,
    ) -> Result<()> {
        let mut passes = Passes::new(self.workspace, limits);
        passes.options = options_of(&journal.job.compaction)?;
        loop {
            if passes.options.all {
                passes.options.own_snapshots = own_snapshots(&version, journal).await?;
            }
            let select = passes.next(Arc::clone(version.document()), version.manifests.clone());
            let selection = journal
                .run_cancellable("Choosing files".into(), select)
                .await?;
            self.add_obstacles(&selection.obstacles);
            // If Spark is needed for any file, it gets them all, because it goes through the whole
            // table anyway.
            if has_spark && !self.obstacles.0.is_empty() {
                break;
            }
            self.left.for_later = passes.left_for_later();
            let groups = selection.groups;
            if journal.job.request.dry_run {
                let totals = &mut journal.job.changes.rewritten;
                totals.data_files += groups.iter().map(Group::files).sum::<u64>();
                totals.bytes += groups.iter().map(Group::bytes).sum::<u64>();
                totals.new_data_files += groups.iter().map(Group::new_files).sum::<u64>();
            } else {
                let writer = Rewriter::in_workspace(
                    version.manifests.clone(),
                    &self.custody,
                    self.workspace,
                );
                let outcome = self
                    .rewrite(&writer, &version, groups, passes.output_bytes(), journal)
                    .await;
                clean_up(&writer, None).await;
                outcome?;
            }
            if passes.is_done() {
                break;
            }
            version = self.table.reload(&mut self.custody).await?;
        }
        self.drop_dangling(&version, passes.dangling_deletes(), journal)
            .await
    }

    /// Drops the `count` delete files that apply to nothing, as far as the commits of the groups have
    /// not. One commit takes only as many as fit in its memory.
    async fn drop_dangling(
        &mut self,
        version: &Version,
        mut count: u64,
        journal: &mut Journal<'_>,
    ) -> Result<()> {
        if journal.job.request.dry_run {
            journal.job.changes.rewritten.delete_files += count;
            return Ok(());
        }
        while count > 0 {
            let before = journal.job.changes.rewritten.delete_files;
            let manifests = version.manifests.clone();
            let rewriter = Rewriter::in_workspace(manifests, &self.custody, self.workspace);
            let change = Change::Compaction(Arc::new([]));
            commit(self.table, &mut self.custody, journal, &rewriter, change).await?;
            count = match journal.job.changes.rewritten.delete_files - before {
                0 => 0,
                dropped => count.saturating_sub(dropped),
            };
        }
        Ok(())
    }

    /// Rewrites and commits the groups of one pass. If a group fails, those that have finished are
    /// still committed. `writer` is left with the files that no commit has taken.
    async fn rewrite(
        &mut self,
        writer: &Arc<Rewriter>,
        version: &Version,
        groups: Vec<Group>,
        output_bytes: usize,
        journal: &mut Journal<'_>,
    ) -> Result<()> {
        // The first commit after an upgrade to format version 3 gives ids to all the old rows. Any
        // group that was read before it would then be given up, so all go into that commit.
        let metadata = version.document().table()?;
        let lacks_row_ids = metadata.format_version() > 2
            && metadata
                .current_snapshot()
                .is_some_and(|snapshot| snapshot.first_row_id.is_none());
        let mut compaction = Compaction::new(writer, version.document(), groups);
        let total = compaction.total();
        let progress = compaction.watch();
        loop {
            let interval = (self.started.elapsed() / 4)
                .clamp(SHORTEST_COMMIT_INTERVAL, LONGEST_COMMIT_INTERVAL);
            let due = Due {
                at: Instant::now() + interval,
                memory: output_bytes,
            };
            let mut finished = Finished::default();
            let collect = async {
                let due = Some(due).filter(|_| !lacks_row_ids);
                Ok(finished.collect(&mut compaction, due).await)
            };
            let describe = || describe(progress(), total);
            match journal.run_reporting(describe, collect).await? {
                Ok(has_more) => {
                    self.commit(writer, finished.groups, journal).await?;
                    if !has_more {
                        return Ok(());
                    }
                }
                Err(error) => {
                    finished.add(compaction.stop().await);
                    if let Err(error) = self.commit(writer, finished.groups, journal).await {
                        tracing::warn!(%error, "cannot commit the finished groups");
                    }
                    return Err(error);
                }
            }
        }
    }

    async fn commit(
        &mut self,
        writer: &Rewriter,
        groups: Vec<Compacted>,
        journal: &mut Journal<'_>,
    ) -> Result<()> {
        for group in &groups {
            self.add_obstacles(&group.obstacles);
            for file in &group.unreadable {
                self.left.add_unreadable(file);
            }
        }
        if groups.iter().all(|group| group.input_bytes() == 0) {
            return Ok(());
        }
        let rewriter = writer.successor(self.workspace);
        rewriter.adopt(writer, &groups);
        let change = Change::Compaction(groups.into());
        self.left.given_up +=
            commit(self.table, &mut self.custody, journal, &rewriter, change).await?;
        Ok(())
    }
}
