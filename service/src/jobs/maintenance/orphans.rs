//! Deletes the old files in a table's location that its metadata does not lead to.
//!
//! A new file that nothing refers to may belong to a commit in progress. So a file counts as an
//! orphan only if it is older than a *window* of time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_catalog::custody::{Custody, Deed, Denial, Unreachable};
use nunatak_catalog::memory::{Allowance, Charge, Crowd, Share};
use nunatak_catalog::{Document, ErrorKind, Result, cpu, is_metadata_file};
use nunatak_manifests::Reachable;
use nunatak_storage::{DatedFile, Location};
use xxhash_rust::xxh3::xxh3_64;

use super::Journal;
use super::needed;
use super::table::{Table, Version};
use crate::jobs::Worker;

/// The window if the request names none. A writer may take this long from writing a file to
/// committing it.
pub const DEFAULT_WINDOW_MS: u64 = 3 * 86_400_000;
/// Metadata files get at least this window, whatever the request says. If a commit's new metadata
/// file were deleted just before the pointer moved to it, the table would no longer load.
const SHORTEST_METADATA_WINDOW_MS: u64 = 3_600_000;
/// The most orphans that one job collects and deletes.
const MAX_ORPHANS: usize = 1_000_000;
/// The table is loaded again before each batch of this many deletions.
const BATCH: usize = 10_000;

/// How many files are deleted between two reports of progress.
const REPORT_EVERY: usize = 1000;
/// How many stray commits are read at a time.
const OVERLAPPED_STRAYS: usize = 8;

/// Which of the listed files that nothing needs count as orphans.
struct Criteria {
    cutoff_us: i64,
    metadata_cutoff_us: i64,
    only_in: Option<Vec<Location>>,
}

/// The orphans that the custody check's listing has shown.
struct Found {
    first_batch: Vec<Location>,
    /// Only the hashes of any others are kept, and a second listing finds them again.
    others: Vec<u64>,
    memory: Charge,
}

/// Lists the table's location, and deletes the orphans in it.
pub(super) async fn run(
    worker: &Worker,
    table: &Table<'_>,
    journal: &mut Journal<'_>,
) -> Result<()> {
    let criteria = Criteria::new(table, journal).await?;
    let mut share = Share::for_long_job(&worker.memory, "Finding the table's orphans");
    loop {
        let outcome = remove(table, journal, &criteria, share.allowance()).await;
        if outcome.is_ok() || !share.has_run_out() {
            return outcome;
        }
        needed::start_over(&mut share, journal).await?;
    }
}

async fn remove(
    table: &Table<'_>,
    journal: &mut Journal<'_>,
    criteria: &Criteria,
    allowance: &Allowance,
) -> Result<()> {
    let version = table.load().await?;
    // The quick part of the custody check comes first, so that a table which it refuses is not read
    // in vain. The whole check is made below, in the same pass as the listing.
    table
        .custodian
        .screen(Deed::RemoveOrphans, &table.subject(&version))
        .await
        .map_err(Denial::into_error)?;
    let reader = Arc::clone(&version.reader);
    let reachable = Reachable::within(&reader, allowance.clone());
    needed::add_version(&version, &reachable, journal).await?;
    skip_outer_write_paths(version.document(), journal);

    let mut found = Found {
        first_batch: Vec::new(),
        others: Vec::new(),
        memory: allowance.charge(0)?,
    };
    let mut added = Ok(());
    let mut consider = |listed: DatedFile| {
        if added.is_ok() && criteria.fit(&listed) && !reachable.holds(listed.file.as_str()) {
            added = found.add(listed.file);
        }
    };
    let custody = check_and_list(table, &version, journal, &mut consider).await?;
    added?;
    if found.count() == MAX_ORPHANS {
        let note = format!("One job deletes at most {MAX_ORPHANS} orphans; start another for more");
        journal.skip(note, None);
    }
    if let Some(Unreachable { count, example, .. }) = custody.unreachable() {
        let note = format!(
            "Kept {count} file(s) that the server cannot reach, such as {example}. Their paths have \
             '//', a '.' or '..' segment or a control character, or are too long. If the table does \
             not use them, delete them with the store's own tools"
        );
        journal.skip(note, Some(*count));
    }
    keep_strays(table, &custody, &version, &reachable, journal).await?;
    drop(version);

    let mut remover = Remover {
        table,
        custody,
        reachable: &reachable,
        journal,
        done: 0,
        total: found.count(),
    };
    remover.delete(found.first_batch).await?;
    remover.delete_by_hash(found.others, criteria).await
}

/// Says which of the table's write paths the job does not search.
fn skip_outer_write_paths(document: &Document, journal: &mut Journal<'_>) {
    let is_inside = |path: &str| match (Location::parse(document.location()), Location::parse(path))
    {
        (Ok(location), Ok(path)) => location.contains(&path),
        _ => false,
    };
    for path in document.locations().skip(1).filter(|path| !is_inside(path)) {
        let note = format!(
            "Looked only in the table's location: other tables may share the write path {path}"
        );
        journal.skip(note, None);
    }
}

/// Makes the custody check, which passes each file that it lists to `visit`.
async fn check_and_list(
    table: &Table<'_>,
    version: &Version,
    journal: &mut Journal<'_>,
    visit: &mut (dyn FnMut(DatedFile) + Send),
) -> Result<Custody> {
    let listed = AtomicUsize::new(0);
    let mut count_and_visit = |file| {
        listed.fetch_add(1, Ordering::Relaxed);
        visit(file);
    };
    let subject = table.subject(version);
    let check = table
        .custodian
        .check_listing(Deed::RemoveOrphans, &subject, &mut count_and_visit);
    let progress = || format!("Listing files: {} so far", listed.load(Ordering::Relaxed));
    needed::with_progress(journal, progress, check)
        .await?
        .map_err(Denial::into_error)
}

/// Marks the files of the table's stray commits as needed, as far as they can still be found.
///
/// A stray commit may have been acknowledged, and then lost when the database was restored. Its
/// files are kept, so that its rows can still be saved.
async fn keep_strays(
    table: &Table<'_>,
    custody: &Custody,
    version: &Version,
    reachable: &Reachable<'_>,
    journal: &mut Journal<'_>,
) -> Result<()> {
    let snapshots_of = |stray: String| async move {
        let document = match Document::read_any(table.custodian.storage(), &stray).await {
            Err(error) if error.kind == ErrorKind::NotFound => return Ok(Vec::new()),
            read => Arc::new(read?),
        };
        reachable.add_document(&document, &stray).await?;
        let current = Arc::clone(version.document());
        cpu::spawn(move || {
            let stray = document.table()?;
            if stray.snapshots().count() < stray.snapshot_count() {
                return Err(
                    ErrorKind::InvalidMetadata.with("A snapshot of a stray commit is malformed")
                );
            }
            let newest = stray
                .snapshots()
                .max_by_key(|snapshot| snapshot.timestamp_ms);
            let mut heads: Vec<_> = newest.into_iter().chain(stray.current_snapshot()).collect();
            let current = current.table()?;
            heads.retain(|head| current.lineage(head.snapshot_id).next().is_none());
            heads.dedup_by_key(|head| head.snapshot_id);
            Ok(heads)
        })
        .await
    };
    let crowd = Crowd::default();
    let work = async {
        let strays = stream::iter(custody.stray_commits().to_vec())
            .map(|stray| crowd.run(move || snapshots_of(stray.clone())));
        let heads = strays
            .buffer_unordered(OVERLAPPED_STRAYS)
            .try_concat()
            .await?;
        reachable.add_remains(&heads).await
    };
    needed::read_snapshots(reachable, journal, work).await?;
    for stray in custody.stray_commits() {
        let note =
            format!("Kept the files of {stray}, a commit that is not in the table's history");
        journal.skip(note, None);
    }
    Ok(())
}

impl Criteria {
    async fn new(table: &Table<'_>, journal: &Journal<'_>) -> Result<Self> {
        let request = &journal.job.request;
        let window = request.older_than_ms.unwrap_or(DEFAULT_WINDOW_MS);
        let started_ms = table.store.now_ms().await?;
        let cutoff_for = |window_ms: u64| {
            started_ms
                .saturating_sub_unsigned(window_ms)
                .saturating_mul(1000)
        };
        // A policy may name any folders. One that the catalog cannot use holds none of this table's
        // files, and is ignored.
        let real = |folder: &String| {
            let folder = Location::parse(folder).ok()?;
            table.custodian.storage().resolve(&folder).ok()
        };
        let only_in = request.locations.as_ref();
        Ok(Self {
            cutoff_us: cutoff_for(window),
            metadata_cutoff_us: cutoff_for(window.max(SHORTEST_METADATA_WINDOW_MS)),
            only_in: only_in.map(|folders| folders.iter().filter_map(real).collect()),
        })
    }

    fn fit(&self, DatedFile { file, modified_us }: &DatedFile) -> bool {
        let cutoff_us = if is_metadata_file(file.name()) {
            self.metadata_cutoff_us
        } else {
            self.cutoff_us
        };
        let is_asked_for = self
            .only_in
            .as_ref()
            .is_none_or(|folders| folders.iter().any(|folder| folder.contains(file)));
        *modified_us < cutoff_us && is_asked_for
    }
}

impl Found {
    fn count(&self) -> usize {
        self.first_batch.len() + self.others.len()
    }

    fn add(&mut self, orphan: Location) -> Result<()> {
        if self.first_batch.len() < BATCH {
            // This also pays for the later batches, which take the first one's place.
            self.memory
                .grow(2 * (size_of::<Location>() + orphan.as_str().len()))?;
            self.first_batch.push(orphan);
        } else if self.count() < MAX_ORPHANS {
            // A list that has just grown is half empty, and a flag is added later.
            self.memory.grow(2 * size_of::<u64>() + size_of::<bool>())?;
            self.others.push(hash_of(&orphan));
        }
        Ok(())
    }
}

fn hash_of(file: &Location) -> u64 {
    xxh3_64(file.as_str().as_bytes())
}

/// Deletes orphans, batch by batch.
struct Remover<'a, 'j> {
    table: &'a Table<'a>,
    custody: Custody,
    reachable: &'a Reachable<'a>,
    journal: &'a mut Journal<'j>,
    done: usize,
    total: usize,
}

impl Remover<'_, '_> {
    async fn delete(&mut self, orphans: Vec<Location>) -> Result<()> {
        if orphans.is_empty() {
            return Ok(());
        }
        // A commit since the listing may have added an old file to the table, as `add_files` does.
        needed::add_latest(self.table, &mut self.custody, self.reachable, self.journal).await?;
        for files in self
            .reachable
            .without_needed(orphans)
            .await?
            .chunks(REPORT_EVERY)
        {
            self.report().await?;
            self.journal.delete(&self.custody, files).await?;
            self.done += files.len();
        }
        Ok(())
    }

    async fn report(&mut self) -> Result<()> {
        let progress = format!("Deleting orphans: {} of {}", self.done, self.total);
        self.journal.report_progress(progress).await
    }

    /// Lists the folders again, and deletes the files that have one of the hashes. A file that has
    /// appeared since the custody check is thus left alone, however old it seems.
    async fn delete_by_hash(&mut self, mut hashes: Vec<u64>, criteria: &Criteria) -> Result<()> {
        if hashes.is_empty() {
            return Ok(());
        }
        hashes.sort_unstable();
        // One folder may lie inside another, so a file can be listed twice.
        let mut is_taken = vec![false; hashes.len()];
        let storage = Arc::clone(self.custody.storage());
        let mut batch = Vec::new();
        for folder in self.custody.folders().to_vec() {
            let mut files = storage.dated_files(&folder)?;
            while let Some(listed) = files.try_next().await? {
                if let Ok(index) = hashes.binary_search(&hash_of(&listed.file))
                    && criteria.fit(&listed)
                    && !std::mem::replace(&mut is_taken[index], true)
                {
                    batch.push(listed.file);
                }
                if batch.len() == BATCH {
                    self.delete(std::mem::take(&mut batch)).await?;
                }
            }
        }
        self.delete(batch).await
    }
}
