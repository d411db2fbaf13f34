//! Finds the files that a table still needs, and those that only its expired snapshots needed.
//!
//! The caller first adds to a [`Reachable`] all that stays: the metadata and each remaining
//! snapshot. It can then ask whether a file is needed, or have expired snapshots release the files
//! that nothing else leads to.
//!
//! Files are deleted on the strength of these answers. So this module reads storage and never the
//! cache, and in any doubt it says that a file is needed.

mod marks;
mod release;
mod walk;

use std::collections::HashSet;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use nunatak_catalog::memory::{Allowance, Held};
use nunatak_catalog::{Document, ErrorKind, Result};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use nunatak_storage::TableReader;

use crate::completeness::{Promise, ShortLists};
use crate::thread;
use marks::Marks;
pub use release::{Released, Unneeded};
use walk::{LISTS_IN_ROUND, Named, Walk};
pub(crate) use walk::{OVERLAPPED_READS, is_about_the_file};

/// The set of files that must not be deleted. It holds hashes, so that it stays small for a large
/// table.
pub struct Reachable<'a> {
    marks: Arc<Marks>,
    files_read: AtomicUsize,
    short_lists: ShortLists,
    /// `marks` has a copy of the reader, which threads can share.
    reader: PhantomData<&'a TableReader>,
}

/// What reading a needed list has shown.
struct AddedList {
    /// Those of its manifests that are still to be read.
    unseen: Held<Vec<Named>>,
    /// The id of its snapshot, if the list has fewer files than the snapshot's summary says.
    short_snapshot: Option<i64>,
}

/// How to treat a list or a manifest that cannot be read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Damage {
    Fails,
    /// What has been read counts as needed. The file does not count as visited, so a snapshot that
    /// has to be whole still finds the damage.
    IsPassedOver,
}

impl<'a> Reachable<'a> {
    pub fn new(reader: &'a TableReader) -> Self {
        Self::within(reader, Allowance::unlimited())
    }

    /// Makes a set that charges `allowance` for itself and for the files that it reads.
    pub fn within(reader: &'a TableReader, allowance: Allowance) -> Self {
        Self {
            marks: Arc::new(Marks::new(reader.clone(), allowance)),
            files_read: AtomicUsize::new(0),
            short_lists: ShortLists::default(),
            reader: PhantomData,
        }
    }

    /// How many lists and manifests have been read so far.
    pub fn files_read(&self) -> usize {
        self.files_read.load(Ordering::Relaxed)
    }

    /// Marks as needed the metadata file `file`, the earlier ones in its log, and its statistics
    /// files. Its snapshots have to be added separately.
    pub fn add_metadata(&mut self, table: &TableMetadata, file: &str) {
        mark_metadata(&self.marks, table, file);
    }

    /// Marks as needed a snapshot's list, its manifests and their live files. It reads only the
    /// manifests that it has not read before.
    ///
    /// After an error the set is incomplete, and nothing may be deleted by it.
    pub async fn add_snapshot(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.add_lists(&[Promise::of(snapshot)?], Damage::Fails, None)
            .await
    }

    /// Adds all of a table's snapshots except those that are `leaving`, as [`Self::add_snapshot`]
    /// would, but reads many files at a time.
    pub async fn add_snapshots(&self, table: &Arc<Document>, leaving: HashSet<i64>) -> Result<()> {
        let document = Arc::clone(table);
        let marks = Arc::clone(&self.marks);
        let unseen = thread::run(async move || {
            let table = document.table()?;
            let mut charge = marks.allowance.charge(0)?;
            let mut value = Vec::new();
            let mut parsed = 0;
            for snapshot in table.snapshots() {
                parsed += 1;
                if leaving.contains(&snapshot.snapshot_id) {
                    continue;
                }
                let list = Promise::of(&snapshot)?;
                if !marks.was_visited(&list.path) {
                    charge.grow(size_of::<Promise>() + walk::cost_of(&list.path))?;
                    value.push(list);
                }
            }
            if parsed < table.snapshot_count() {
                return Err(ErrorKind::InvalidMetadata.with("A snapshot is malformed"));
            }
            Ok(Held { value, charge })
        });
        let unseen = unseen.await?;
        self.add_lists(&unseen, Damage::Fails, Some(table.table()?))
            .await
    }

    /// Adds all that a version of the table needs: its metadata, which is stored at `file`, and
    /// every snapshot.
    pub async fn add_table(&self, table: &Arc<Document>, file: &str) -> Result<()> {
        self.add_snapshots(table, HashSet::new()).await?;
        self.add_document(table, file).await
    }

    /// Works like [`Self::add_metadata`], on a thread that may block.
    pub async fn add_document(&self, table: &Arc<Document>, file: &str) -> Result<()> {
        let table = Arc::clone(table);
        let file = file.to_owned();
        let marks = Arc::clone(&self.marks);
        thread::run(async move || {
            mark_metadata(&marks, table.table()?, &file);
            marks.pay()
        })
        .await
    }

    /// Marks as needed as much as can still be found of snapshots that were perhaps never
    /// committed. Their writers may have deleted some of their files.
    pub async fn add_remains(&self, snapshots: &[Snapshot]) -> Result<()> {
        let lists: Vec<_> = snapshots.iter().flat_map(Promise::of).collect();
        self.add_lists(&lists, Damage::IsPassedOver, None).await
    }

    /// Adds lists, which are in the order of their commits. The `table` has the evidence on those
    /// that may have been cut off.
    async fn add_lists(
        &self,
        lists: &[Promise],
        damage: Damage,
        table: Option<&TableMetadata>,
    ) -> Result<()> {
        let walk = &Walk::new(self);
        let Marks {
            reader, allowance, ..
        } = &*self.marks;
        for round in lists.chunks(LISTS_IN_ROUND) {
            let found = walk
                .overlapped(round.to_vec(), |list| self.add_list(walk, list, damage))
                .await?;
            let mut manifests = Vec::new();
            let mut charges = Vec::new();
            let mut short = HashSet::new();
            for added in found.into_iter().flatten() {
                manifests.extend(added.unseen.value);
                charges.push(added.unseen.charge);
                short.extend(added.short_snapshot);
            }
            // The newest comes first, because its check settles its ancestors too.
            for list in round.iter().rev() {
                if damage == Damage::Fails && short.contains(&list.snapshot_id) {
                    self.short_lists
                        .check(list, table, reader, allowance)
                        .await?;
                }
            }
            walk.overlapped(manifests, |named| add_manifest(walk, named, damage))
                .await?;
        }
        Ok(())
    }

    /// Marks a list and its manifests as needed. Returns `None` if the list is passed over.
    async fn add_list(
        &self,
        walk: &Walk<'_>,
        list: Promise,
        damage: Damage,
    ) -> Result<Option<AddedList>> {
        if !damage.should_read(&self.marks, &list.path) {
            return Ok(None);
        }
        let path = list.path.clone();
        let read = walk.read(&list.path, move |bytes, marks| {
            marks.mark_needed(&path);
            let is_unseen = |manifest: &str| damage.should_read(marks, manifest);
            let (mut unseen, files) = walk::manifests_in(bytes, marks, is_unseen)?;
            walk::retain(&mut unseen, |manifest| {
                marks.mark_needed(manifest);
                true
            });
            marks.pay()?;
            Ok((unseen, files))
        });
        let Some((unseen, files)) = damage.tolerate(read.await)? else {
            return Ok(None);
        };
        Ok(Some(AddedList {
            unseen,
            short_snapshot: list.is_more_than(files).then_some(list.snapshot_id),
        }))
    }

    /// Claims a file for deletion. Returns its path, unless it is needed or was claimed before.
    pub fn claim(&mut self, path: &str) -> Option<String> {
        self.marks.claim(path).then(|| path.to_owned())
    }

    /// Whether a file may be needed, or has been claimed.
    pub fn holds(&self, path: &str) -> bool {
        self.marks.is_needed(path) || self.marks.is_claimed(path)
    }

    /// Returns those of `files` that are certainly not needed. A file that was claimed becomes
    /// needed again if a snapshot that leads to it is added.
    pub async fn without_needed<F>(&self, mut files: Vec<F>) -> Result<Vec<F>>
    where
        F: ToString + Send + 'static,
    {
        let marks = Arc::clone(&self.marks);
        thread::run(async move || {
            files.retain(|file| !marks.is_needed(&file.to_string()));
            Ok(files)
        })
        .await
    }
}

impl Damage {
    fn should_read(self, marks: &Marks, path: &str) -> bool {
        match self {
            Self::Fails => marks.first_visit(path),
            Self::IsPassedOver => !marks.was_visited(path),
        }
    }

    fn tolerate<T>(self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if self == Self::IsPassedOver && is_about_the_file(error.kind) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

fn mark_metadata(marks: &Marks, table: &TableMetadata, file: &str) {
    for path in table.previous_files().chain(table.statistics_files()) {
        marks.mark_needed(path);
    }
    marks.mark_needed(file);
}

async fn add_manifest(walk: &Walk<'_>, manifest: Named, damage: Damage) -> Result<()> {
    let promised = manifest.live_files;
    let read = walk.read(&manifest.path, move |bytes, marks| {
        walk::for_each_path(bytes, promised, marks, |path, is_live| {
            if is_live {
                marks.mark_needed(path);
            }
            marks.pay()
        })
    });
    damage.tolerate(read.await)?;
    Ok(())
}
