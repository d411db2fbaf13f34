//! Deletes the old files in a table's location that its metadata does not lead to.
//!
//! A new file that nothing refers to may belong to a commit in progress. So a file counts as an
//! orphan only if it is older than a *window* of time.

use std::collections::HashSet;

use nunatak_catalog::custody::{Deed, Denial};
use nunatak_catalog::{Document, ErrorKind, Kind, Result, is_metadata_file};
use nunatak_manifests::Reachable;
use nunatak_storage::{DatedFile, Location, Storage};

use super::Journal;
use super::table::{Table, Version};
use crate::jobs::is_outage;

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

/// Lists the table's location, and deletes the orphans in it.
pub(super) async fn run(table: &Table<'_>, journal: &mut Journal<'_>) -> Result<()> {
    let window = journal
        .job
        .request
        .older_than_ms
        .unwrap_or(DEFAULT_WINDOW_MS);
    let started_ms = table.store.now_ms().await?;
    let cutoff_for = |window_ms: u64| {
        started_ms
            .saturating_sub_unsigned(window_ms)
            .saturating_mul(1000)
    };
    let cutoff_us = cutoff_for(window);
    let metadata_cutoff_us = cutoff_for(window.max(SHORTEST_METADATA_WINDOW_MS));
    let version = table.load().await?;
    let subject = table.subject(&version);
    // The quick part of the custody check comes first, so that a table which it refuses is not read
    // in vain. The whole check is made below, in the same pass as the listing.
    table
        .custodian
        .screen(Deed::RemoveOrphans, &subject)
        .await
        .map_err(Denial::into_error)?;
    let mut reachable = Reachable::new(&version.reader);
    version.add_to(&mut reachable, |_| false, journal).await?;
    reachable.add_metadata(version.document().table()?, &version.metadata.path);
    for path in version.document().locations().skip(1) {
        journal.note(format!(
            "Looked only in the table's location: other tables may share the write path {path}"
        ));
    }

    // A policy may name any folders. One that the catalog cannot use holds none of this table's
    // files, and is ignored.
    let real = |folder: &String| {
        let folder = Location::parse(folder).ok()?;
        table.custodian.storage().resolve(&folder).ok()
    };
    let only_in: Option<Vec<_>> = journal
        .job
        .request
        .locations
        .as_ref()
        .map(|folders| folders.iter().filter_map(real).collect());
    let mut orphans = Vec::new();
    let mut consider = |DatedFile { file, modified_us }| {
        let cutoff_us = if is_metadata_file(file.name()) {
            metadata_cutoff_us
        } else {
            cutoff_us
        };
        let is_asked_for = only_in
            .as_ref()
            .is_none_or(|folders| folders.iter().any(|folder| folder.contains(&file)));
        if modified_us < cutoff_us
            && is_asked_for
            && orphans.len() < MAX_ORPHANS
            && !reachable.holds(file.as_str())
        {
            orphans.push(file);
        }
    };
    let check = async {
        table
            .custodian
            .check_listing(Deed::RemoveOrphans, &subject, &mut consider)
            .await
            .map_err(Denial::into_error)
    };
    let mut custody = journal
        .run_cancellable("Listing files".into(), check)
        .await?;
    if orphans.len() == MAX_ORPHANS {
        journal.note(format!(
            "One job deletes at most {MAX_ORPHANS} orphans; start another for any more"
        ));
    }
    // A stray commit may have been acknowledged, and then lost when the database was restored. Its
    // files are kept, so that its rows can still be saved.
    for stray in custody.stray_commits() {
        let needed = files_of_stray(custody.storage(), stray, &version).await?;
        orphans.retain(|file| !needed.holds(file.as_str()));
        journal.note(format!(
            "Kept the files of {stray}, a commit that is not in the table's history"
        ));
    }

    for (done, batch) in orphans.chunks(BATCH).enumerate() {
        // A commit since the listing may have added an old file to the table, as `add_files` does.
        table
            .add_latest(&mut custody, &mut reachable, journal)
            .await?;
        journal
            .report_progress(format!(
                "Deleting orphans: {} of {}",
                done * BATCH,
                orphans.len()
            ))
            .await?;
        let unreached: Vec<_> = batch
            .iter()
            .filter(|file| !reachable.holds(file.as_str()))
            .cloned()
            .collect();
        journal.delete(&custody, &unreached).await?;
    }
    Ok(())
}

/// Returns the files that a stray commit needs, as far as they can still be found. If the commit
/// failed, its writer may have deleted its manifests.
async fn files_of_stray<'a>(
    storage: &Storage,
    stray: &str,
    version: &'a Version,
) -> Result<Reachable<'a>> {
    let mut needed = Reachable::new(&version.reader);
    let document = match Document::read(storage, Kind::Table, stray).await {
        Err(error) if error.kind == ErrorKind::NotFound => return Ok(needed),
        read => read?,
    };
    let table = document.table()?;
    needed.add_metadata(table, stray);
    let known: HashSet<_> = version
        .document()
        .table()?
        .snapshots()
        .map(|snapshot| snapshot.snapshot_id)
        .collect();
    let newest = table
        .all_snapshots()?
        .into_iter()
        .max_by_key(|snapshot| snapshot.timestamp_ms);
    for snapshot in newest.into_iter().chain(table.current_snapshot()) {
        if !known.contains(&snapshot.snapshot_id)
            && let Err(error) = needed.add_snapshot(&snapshot).await
            && is_outage(&error)
        {
            return Err(error);
        }
    }
    Ok(needed)
}
