//! Removes old snapshots from a table, and then deletes the files that no remaining snapshot uses.
//!
//! After the commit, the table no longer names the expired snapshots' manifest lists. So the job
//! stores them first, as its [`Intent`], and an attempt that follows a crash can finish the
//! deletion.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join;
use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_catalog::Result;
use nunatak_catalog::custody::{Custody, Deed};
use nunatak_catalog::memory::{Allowance, Share};
use nunatak_manifests::{Reachable, Unneeded};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::{
    Expiry, KeptForWriter, MAX_STREAMING_AGE_PROPERTY, Retention, TableMetadata,
};
use nunatak_store::Intent;
use nunatak_text::display;
use serde_json::json;
use tokio::sync::mpsc;

use super::Journal;
use super::needed::{self, REPORT_EVERY};
use super::table::{Table, Version, commit_request};
use crate::jobs::Worker;
use nunatak_catalog::cpu;

/// How often the table is loaded again while files are being deleted. Someone may undo the expiry
/// by registering an earlier version, or turn off `gc.enabled`.
const RELOAD_AFTER: Duration = Duration::from_secs(2);
/// More snapshots than this are removed in several commits, the oldest first. That bounds the
/// memory of each, and the size of the request that a REST upstream gets.
const SNAPSHOTS_IN_COMMIT: usize = 5000;
/// About what an expired snapshot takes in the [`Expiry`], in the [`Intent`] and in its JSON.
const SNAPSHOT_BYTES: usize = 1000;
/// About what the update that removes a snapshot takes while its commit is being built.
const UPDATE_BYTES: usize = 1000;
/// How many streaming writers the job's notes name.
const WRITERS_IN_NOTES: usize = 5;

/// Expires the table's snapshots. `intent` is what earlier attempts have set out to delete.
pub(super) async fn run(
    worker: &Worker,
    table: &Table<'_>,
    journal: &mut Journal<'_>,
    mut intent: Intent,
) -> Result<()> {
    let mut share = Share::for_long_job(&worker.memory, "Expiring the table's snapshots");
    loop {
        let outcome = expire(table, journal, &mut intent, share.allowance()).await;
        if outcome.is_ok() || !share.has_run_out() {
            return outcome;
        }
        needed::start_over(&mut share, journal).await?;
    }
}

async fn expire(
    table: &Table<'_>,
    journal: &mut Journal<'_>,
    intent: &mut Intent,
    allowance: &Allowance,
) -> Result<()> {
    let (mut custody, before) = table.take_custody(Deed::ExpireSnapshots, journal).await?;
    let earlier_lists = intent.manifest_lists.len();
    let snapshots = before.document().table()?.snapshot_count();
    let mut memory = allowance.charge((earlier_lists + snapshots) * SNAPSHOT_BYTES)?;
    let (expiry, for_writers) = choose(table, journal, &before).await?;
    note_writers(for_writers, journal);
    memory.shrink_to((earlier_lists + expiry.snapshots.len()) * SNAPSHOT_BYTES);
    let leaving: HashSet<i64> = expiry.snapshot_ids().into_iter().collect();
    if leaving.is_empty() && expiry.refs.is_empty() && intent.manifest_lists.is_empty() {
        return Ok(());
    }
    // The remaining snapshots are read before the commit. If one of them is damaged, the job fails
    // here, and the table keeps the old snapshots that it may then need.
    let reader = Arc::clone(&before.reader);
    let reachable = Reachable::within(&reader, allowance.clone());
    let staying = reachable.add_snapshots(before.document(), leaving.clone());
    needed::read_snapshots(&reachable, journal, staying).await?;
    extend_intent(intent, before.document().table()?, &expiry, &leaving);
    let is_listless = |snapshot: &&Snapshot| snapshot.manifest_list.is_none();
    let listless = expiry.snapshots.iter().filter(is_listless).count();
    // The deletions can take long, and this copy of the metadata is not needed for them.
    drop(before);

    if !journal.job.request.dry_run {
        let _updates = allowance.charge(leaving.len().min(SNAPSHOTS_IN_COMMIT) * UPDATE_BYTES)?;
        journal.job.progress = format!("Removing {} snapshot(s)", leaving.len());
        journal.save(Some(intent)).await?;
        remove(table, &mut custody, journal, expiry).await?;
        // Only the table itself shows what has really been removed, by this attempt or an earlier
        // one.
        let after = needed::add_latest(table, &mut custody, &reachable, journal).await?;
        let after = after.document().table()?;
        intent.refs.retain(|name| !after.has_ref(name));
    }
    intent.manifest_lists = reachable
        .without_needed(intent.manifest_lists.clone())
        .await?;
    journal.job.changes.expired_snapshots = (intent.manifest_lists.len() + listless) as u64;
    journal.job.changes.removed_refs = intent.refs.clone();
    if listless > 0 {
        let note = format!(
            "Kept the files of {listless} expired snapshot(s) with no manifest list. Run \
             remove-orphans to delete them"
        );
        journal.skip(note, None);
    }

    let mut clean_up = CleanUp {
        table,
        custody,
        reachable: &reachable,
        journal,
        last_reload: Instant::now(),
        outside: None,
    };
    clean_up.run(intent).await
}

/// Works out which snapshots and refs are to go, and which stay for streaming writers.
async fn choose(
    table: &Table<'_>,
    journal: &Journal<'_>,
    version: &Version,
) -> Result<(Expiry, Vec<KeptForWriter>)> {
    let request = &journal.job.request;
    let retention = Retention {
        max_snapshot_age_ms: request
            .older_than_ms
            .map(|age| age.try_into().unwrap_or(i64::MAX)),
        min_snapshots_to_keep: request.retain_last.map(i64::from),
    };
    let document = Arc::clone(version.document());
    // A policy covers many tables, and must not shorten the retention that one of them has set for
    // itself.
    let retention = if journal.job.policy.is_some() {
        document.table()?.at_least_own(retention)?
    } else {
        retention
    };
    let now_ms = table.store.now_ms().await?;
    cpu::spawn(move || Ok(document.table()?.explained_expiry(retention, now_ms)?)).await
}

/// Says why the job keeps more snapshots than it was asked to. That is the table's own rule, and so
/// does not count as skipped work.
fn note_writers(mut for_writers: Vec<KeptForWriter>, journal: &mut Journal<'_>) {
    // The oldest come first, because they hold back the most.
    for_writers.sort_by_key(|kept| kept.until_ms);
    for kept in for_writers.iter().take(WRITERS_IN_NOTES) {
        journal.note(format!(
            "Kept snapshot {} and all later ones on {}: it is the last commit of {}, which reads it \
             when it restarts. It can expire from {} UTC. The table property \
             {MAX_STREAMING_AGE_PROPERTY} sets that age",
            kept.snapshot_id,
            kept.branch,
            kept.writer,
            display::time(kept.until_ms),
        ));
    }
    if for_writers.len() > WRITERS_IN_NOTES {
        let more = for_writers.len() - WRITERS_IN_NOTES;
        journal.note(format!(
            "Also kept the last snapshots of {more} more streaming writer(s)"
        ));
    }
}

/// Commits the removal of the expired refs and snapshots.
async fn remove(
    table: &Table<'_>,
    custody: &mut Custody,
    journal: &mut Journal<'_>,
    Expiry {
        mut refs,
        snapshots,
    }: Expiry,
) -> Result<()> {
    let mut snapshots = snapshots.into_iter();
    let mut removed = 0;
    while snapshots.len() > 0 || !refs.is_empty() {
        let part = Expiry {
            refs: std::mem::take(&mut refs),
            snapshots: snapshots.by_ref().take(SNAPSHOTS_IN_COMMIT).collect(),
        };
        if removed > 0 {
            journal.save(None).await?;
        }
        removed += part.snapshots.len() as u64;
        // Our own commit loop checks the guard again. A REST upstream cannot, so the guard is
        // checked here too, as shortly before the commit as possible.
        let latest = table.reload(custody).await?;
        let removal = cpu::spawn(move || {
            let latest = latest.document().table()?;
            part.guard().check(latest)?;
            removal_request(latest, &part)
        });
        let removal = removal.await?;
        let turn = table.take_turn("expire-snapshots", Vec::new()).await?;
        turn.commit(custody, &removal).await?;
        journal.job.changes.expired_snapshots = removed;
    }
    Ok(())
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

/// Deletes the files that only the expired snapshots needed.
struct CleanUp<'a, 'j> {
    table: &'a Table<'a>,
    custody: Custody,
    reachable: &'a Reachable<'a>,
    journal: &'a mut Journal<'j>,
    last_reload: Instant,
    /// The first file that has been kept for lying outside the table's folders, and their number.
    outside: Option<(String, u64)>,
}

impl CleanUp<'_, '_> {
    async fn run(&mut self, intent: &Intent) -> Result<()> {
        let lists = &intent.manifest_lists;
        let (batches, received) = mpsc::channel(1);
        let release = self.reachable.release_expired(lists, batches);
        let (released, deleted) = join(release, self.delete_in_order(received, lists.len())).await;
        deleted.and(released)?;
        self.delete(intent.statistics_files.clone()).await?;
        if let Some((file, count)) = &self.outside {
            let mut note = format!("Kept {file}, which is outside the table's folders");
            if *count > 1 {
                note += &format!(", and {} more such file(s)", count - 1);
            }
            self.journal.skip(note, Some(*count));
        }
        Ok(())
    }

    /// Deletes one batch after another, while later ones are being found. A file thus goes only
    /// after all the files that it leads to, and another attempt can still find what is left.
    async fn delete_in_order(
        &mut self,
        mut batches: mpsc::Receiver<Unneeded>,
        lists: usize,
    ) -> Result<()> {
        let mut done = 0;
        loop {
            let progress = format!(
                "Cleaning up after expired snapshots: {done} of {lists}, with {} file(s) read and {} deleted",
                self.reachable.files_read(),
                self.journal.job.changes.deleted_files
            );
            self.journal.report_progress(progress).await?;
            match tokio::time::timeout(REPORT_EVERY, batches.recv()).await {
                Ok(Some(Unneeded::Content(files) | Unneeded::Manifests(files))) => {
                    self.delete(files).await?
                }
                Ok(Some(Unneeded::Lists(files))) => {
                    done += files.len();
                    self.delete(files).await?;
                }
                Ok(Some(Unneeded::Unreadable(error))) => {
                    let note = format!("Kept the files of an expired snapshot. {error}");
                    self.journal.skip(note, None);
                }
                Ok(None) => return Ok(()),
                Err(_) => {}
            }
        }
    }

    /// Deletes those of `files` that are still not needed and are in the table's current folders.
    /// The latter check is needed because a manifest can name any file at all.
    async fn delete(&mut self, files: Vec<String>) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        if !self.journal.job.request.dry_run && self.last_reload.elapsed() > RELOAD_AFTER {
            needed::add_latest(self.table, &mut self.custody, self.reachable, self.journal).await?;
            self.last_reload = Instant::now();
        }
        let mut own = Vec::new();
        for file in self.reachable.without_needed(files).await? {
            match self.custody.locate(&file) {
                Some(real) => own.push(real),
                None => self.outside.get_or_insert((file, 0)).1 += 1,
            }
        }
        self.journal.delete(&self.custody, &own).await
    }
}
