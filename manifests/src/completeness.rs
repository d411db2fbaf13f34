//! Decides whether a manifest list is whole.
//!
//! An Avro file that was cut off between two blocks is still valid, and the files that it no longer
//! lists would look like orphans. The sign of this is a list that is *short*: it has fewer files
//! than the totals in its snapshot's summary.
//!
//! That sign is no proof. The totals are running sums, some writers get them wrong, and every later
//! snapshot inherits the error. DuckDB, for one, does not subtract a deletion vector that it
//! replaces. So a short list is judged by other evidence:
//!
//! 1. **Its parent's list.** A whole list has the parent's files, plus those that its commit added,
//!    less those that it removed. If the parent's list is short too, it is judged in its turn,
//!    because a commit on top of a cut-off list lacks the same files.
//! 2. **Its last block**, if the parent's list is not at hand. See [`Ending`].

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures_util::future::join_all;
use nunatak_catalog::memory::Allowance;
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use nunatak_storage::TableReader;

use crate::avro::{self, Ending};
use crate::manifest_list::{ListedManifest, ManifestList};
use crate::plan::Manifests;
use crate::reachable::is_about_the_file;

/// The table property in which an owner lists the snapshots whose lists are to be taken as whole.
const VOUCHED_FOR: &str = "nunatak.whole-manifest-lists";
/// How many of a snapshot's ancestors have their lists read at a time.
const LISTS_AT_ONCE: usize = 8;

const TOTALS: [&str; 2] = ["total-data-files", "total-delete-files"];
const ADDED: [&str; 2] = ["added-data-files", "added-delete-files"];
const REMOVED: [&str; 2] = ["deleted-data-files", "removed-delete-files"];

/// A snapshot's manifest list, and what the snapshot's summary says of the files in it.
#[derive(Clone)]
pub(crate) struct Promise {
    pub path: String,
    pub snapshot_id: i64,
    has_parent: bool,
    files: Option<i64>,
    added: Option<i64>,
    removed: Option<i64>,
}

/// What a manifest list itself says of its files.
struct Tally {
    /// `None` if the list leaves out its counts, as format version 1 may.
    files: Option<i64>,
    /// The entries that the list's own snapshot has marked as added, and as deleted.
    added: i64,
    removed: i64,
    ending: Ending,
}

/// How many files a snapshot's parent has, by its list and by its summary.
#[derive(Clone, Copy)]
struct Inherited {
    files: i64,
    promised: Option<i64>,
}

#[derive(PartialEq, Eq)]
enum Verdict {
    Whole,
    Incomplete,
    Unknown,
}

fn is_vouched_for(snapshot_id: i64, table: &TableMetadata) -> bool {
    let ids = table.properties().get(VOUCHED_FOR);
    ids.is_some_and(|ids| {
        ids.split(',')
            .any(|id| id.trim().parse() == Ok(snapshot_id))
    })
}

impl Promise {
    /// Fails if the snapshot has no manifest list.
    pub fn of(snapshot: &Snapshot) -> Result<Self> {
        let snapshot_id = snapshot.snapshot_id;
        let Some(path) = snapshot.manifest_list.clone() else {
            return Err(ErrorKind::Unsupported.with(format!(
                "Snapshot {snapshot_id} has no manifest list, which the server needs. If it is the \
                 current snapshot, commit a new one with an engine, as Spark's rewrite_manifests \
                 does. Then expire snapshot {snapshot_id}"
            )));
        };
        let number = |key: &str| snapshot.summary.as_ref()?.get(key)?.parse::<i64>().ok();
        let sum = |keys: [&str; 2]| {
            keys.into_iter()
                .filter_map(number)
                .reduce(i64::saturating_add)
        };
        Ok(Self {
            path,
            snapshot_id,
            has_parent: snapshot.parent_snapshot_id.is_some(),
            files: sum(TOTALS),
            added: sum(ADDED),
            removed: sum(REMOVED),
        })
    }

    /// Whether a promise is made from this key of a summary.
    pub fn needs(key: &str) -> bool {
        [TOTALS, ADDED, REMOVED].as_flattened().contains(&key)
    }

    /// Whether a list with this many files is short.
    pub fn is_more_than(&self, found: Option<i64>) -> bool {
        found
            .zip(self.files)
            .is_some_and(|(found, promised)| found < promised)
    }

    /// Checks a list for a reader, which deletes nothing and has to be quick. Either kind of evidence
    /// is enough for that, and no list but the parent's is read.
    pub async fn check_for_reading(
        &self,
        list: &ManifestList,
        ending: Ending,
        table: &TableMetadata,
        reader: &TableReader,
        allowance: &Allowance,
    ) -> Result<()> {
        if ending == Ending::Final
            || !self.is_more_than(list.live_files())
            || is_vouched_for(self.snapshot_id, table)
        {
            return Ok(());
        }
        let mut tally = Tally::new(ending);
        for listed in &list.0 {
            tally.count(listed, self.snapshot_id);
        }
        let parent = table.lineage(self.snapshot_id).skip(1).take(1);
        let parent = Ancestors::new(Some(parent), reader, allowance)
            .next()
            .await?;
        match self.judge(&tally, parent.as_ref()) {
            Verdict::Whole => Ok(()),
            Verdict::Incomplete | Verdict::Unknown => Err(self.broken(&tally)),
        }
    }

    fn judge(&self, tally: &Tally, parent: Option<&(Self, Tally)>) -> Verdict {
        if !self.is_more_than(tally.files) {
            return Verdict::Whole;
        }
        let parent = parent.and_then(|(promise, tally)| {
            Some(Inherited {
                files: tally.files?,
                promised: promise.files,
            })
        });
        let nothing = Inherited {
            files: 0,
            promised: Some(0),
        };
        // PyIceberg's expiry clears the parent id of the oldest snapshot that stays, so the summary
        // has to agree that there was nothing to inherit.
        let is_first = !self.has_parent && self.files <= self.added;
        let Some(parent) = parent.or(is_first.then_some(nothing)) else {
            return match tally.ending {
                Ending::Final => Verdict::Whole,
                Ending::Open => Verdict::Unknown,
            };
        };
        // The list may have lost the very manifests that its commit added, so the summary counts
        // too. If that does not say what was added, it was at least what the totals grew by.
        let growth = || Some(self.files?.saturating_sub(parent.promised?));
        let added = tally.added.max(self.added.or_else(growth).unwrap_or(0));
        let removed = tally.removed.max(self.removed.unwrap_or(0));
        let expected = parent.files.saturating_add(added).saturating_sub(removed);
        if tally.files < Some(expected) {
            Verdict::Incomplete
        } else {
            Verdict::Whole
        }
    }

    fn broken(&self, tally: &Tally) -> Error {
        ErrorKind::BadRequest.with(format!(
            "{} lists {} files, and its snapshot's summary says {}. It may have been cut off, so \
             restore it from a backup. If it is whole, add {} to the table property {VOUCHED_FOR}",
            self.path,
            tally.files.unwrap_or(0),
            self.files.unwrap_or(0),
            self.snapshot_id
        ))
    }
}

impl Tally {
    fn new(ending: Ending) -> Self {
        Self {
            files: Some(0),
            added: 0,
            removed: 0,
            ending,
        }
    }

    fn count(&mut self, listed: &ListedManifest, snapshot_id: i64) {
        let files = self.files.zip(listed.live_files);
        self.files = files.map(|(so_far, more)| so_far.saturating_add(more));
        if listed.added_by == Some(snapshot_id)
            && let Some([added, _, deleted]) = listed.counts
        {
            self.added += i64::from(added.files);
            self.removed += i64::from(deleted.files);
        }
    }

    /// Reads a snapshot's list from storage, one record at a time.
    async fn read(promise: &Promise, reader: &TableReader, allowance: &Allowance) -> Result<Self> {
        let snapshot_id = promise.snapshot_id;
        avro::read(reader, &promise.path, allowance, move |bytes, allowance| {
            let mut tally = Self::new(Ending::Open);
            let ending = avro::for_each_record(bytes, allowance, |record| {
                tally.count(&ListedManifest::parse(record)?, snapshot_id);
                Ok(())
            })?;
            Ok(Self { ending, ..tally })
        })
        .await
    }
}

/// Judges the short lists of one table for a job that deletes or rewrites files. It remembers the
/// snapshots that have passed, because all of a long history can be short.
#[derive(Default)]
pub(crate) struct ShortLists {
    passed: Mutex<HashSet<i64>>,
}

impl ShortLists {
    fn passed(&self) -> MutexGuard<'_, HashSet<i64>> {
        self.passed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks the list of the table's current snapshot before a commit builds on it. The new
    /// snapshot gets true totals, so it would hide that files are missing.
    pub async fn check_current(
        &self,
        table: &TableMetadata,
        list: &ManifestList,
        manifests: &Manifests,
    ) -> Result<()> {
        let Some(snapshot) = table.current_snapshot() else {
            return Ok(());
        };
        let promise = &Promise::of(&snapshot)?;
        if !promise.is_more_than(list.live_files()) {
            return Ok(());
        }
        let reader = &*manifests.reader;
        let check =
            |allowance| async move { self.check(promise, Some(table), reader, &allowance).await };
        manifests.share().run(check).await
    }

    /// Fails unless there is evidence that a short list is whole. Without the `table`, its
    /// ancestors give none.
    pub async fn check(
        &self,
        short: &Promise,
        table: Option<&TableMetadata>,
        reader: &TableReader,
        allowance: &Allowance,
    ) -> Result<()> {
        let is_settled = |id: i64| {
            self.passed().contains(&id) || table.is_some_and(|table| is_vouched_for(id, table))
        };
        if is_settled(short.snapshot_id) {
            return Ok(());
        }
        let ancestors = table.map(|table| table.lineage(short.snapshot_id).skip(1));
        let mut ancestors = Ancestors::new(ancestors, reader, allowance);
        let mut passed = Vec::new();
        let mut next = Some((short.clone(), Tally::read(short, reader, allowance).await?));
        while let Some((promise, tally)) = next
            && promise.is_more_than(tally.files)
            && !is_settled(promise.snapshot_id)
        {
            next = ancestors.next().await?;
            if promise.judge(&tally, next.as_ref()) != Verdict::Whole {
                return Err(promise.broken(&tally));
            }
            passed.push(promise.snapshot_id);
        }
        self.passed().extend(passed);
        Ok(())
    }
}

/// The lists of a snapshot's ancestors, from its parent on.
struct Ancestors<'a, I> {
    snapshots: Option<I>,
    /// The next one is at the end.
    read_ahead: Vec<(Promise, Result<Tally>)>,
    reader: &'a TableReader,
    allowance: &'a Allowance,
}

impl<'a, I: Iterator<Item = Snapshot>> Ancestors<'a, I> {
    fn new(snapshots: Option<I>, reader: &'a TableReader, allowance: &'a Allowance) -> Self {
        Self {
            snapshots,
            read_ahead: Vec::new(),
            reader,
            allowance,
        }
    }

    /// Returns `None` if the next ancestor has expired, or has no list that can be read.
    async fn next(&mut self) -> Result<Option<(Promise, Tally)>> {
        if self.read_ahead.is_empty() {
            let mut promises = Vec::new();
            while promises.len() < LISTS_AT_ONCE
                && let Some(snapshot) = self.snapshots.as_mut().and_then(I::next)
            {
                match Promise::of(&snapshot) {
                    Ok(promise) => promises.push(promise),
                    Err(_) => self.snapshots = None,
                }
            }
            let reads: Vec<_> = promises
                .iter()
                .map(|promise| Tally::read(promise, self.reader, self.allowance))
                .collect();
            let tallies = join_all(reads).await;
            self.read_ahead = promises.into_iter().zip(tallies).rev().collect();
        }
        match self.read_ahead.pop() {
            Some((promise, Ok(tally))) => Ok(Some((promise, tally))),
            Some((_, Err(error))) if !is_about_the_file(error.kind) => Err(error),
            _ => Ok(None),
        }
    }
}
