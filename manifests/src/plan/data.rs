//! The first step of planning a page: picks the data files that may match the filter.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use nunatak_catalog::memory::{Charge, Held};
use nunatak_catalog::{Error, ErrorKind, Result};
use serde_json::value::RawValue;

use super::Cursor;
use super::scan::{LiveFile, Scan};
use crate::manifest_list::{ListedManifest, ManifestList};

// A page is full at this many files, or once its entries and residuals take this much memory.
pub(super) const MAX_FILES: usize = 2000;
const MAX_BYTES: usize = 8 << 20;
// These limits end a page that finds few files, long before a client would stop waiting for it.
const MAX_LISTS_READ: usize = 1000;
const MAX_MANIFESTS_READ: usize = 1000;
const MAX_FILES_EXAMINED: usize = 250_000;
/// A file of a page is in memory as its entry, in the protocol's form, and as the reply's JSON.
pub(super) const COPIES: usize = 4;

/// A page while it is being planned.
pub(super) struct Picked {
    pub tasks: Vec<Task>,
    pub next: Option<Cursor>,
    /// Every delete file that a task refers to. It may hold others while deletes are being
    /// attached.
    pub deletes: Vec<LiveFile>,
    /// The charge for the tasks, and that for the delete files and the references to them.
    pub data_memory: Charge,
    pub deletes_memory: Charge,
}

/// One data file of a page.
pub(super) struct Task {
    /// The file's position, at which the next page starts if this one is cut short here.
    pub at: Cursor,
    pub file: LiveFile,
    /// The part of the filter that the client still has to apply to the file's rows.
    pub residual: Box<RawValue>,
    /// Indexes into [`Picked::deletes`].
    pub deletes: Vec<usize>,
}

/// Returns the data manifests that may hold a match, each with the position at which to start in
/// it.
fn candidates<'a>(
    scan: &'a Scan<'_>,
    from: Cursor,
    mut first_list: Option<Held<Arc<ManifestList>>>,
    concurrent_reads: usize,
) -> impl Stream<Item = Result<(Cursor, Arc<ListedManifest>)>> + 'a {
    let snapshots = scan
        .snapshots
        .iter()
        .enumerate()
        .skip(from.list)
        .take(MAX_LISTS_READ)
        .map(move |snapshot| (snapshot, first_list.take()));
    let in_list = move |((list, snapshot), known)| async move {
        let manifests = match known {
            Some(manifests) => manifests,
            None => scan.list(snapshot).await?,
        };
        let is_wanted = |listed: &ListedManifest| {
            let is_in_range =
                !scan.pinned.is_incremental() || listed.added_by == Some(snapshot.snapshot_id);
            !listed.holds_deletes && is_in_range && scan.may_match_manifest(listed)
        };
        let first_manifest = if list == from.list { from.manifest } else { 0 };
        let remaining = manifests.0.iter().enumerate().skip(first_manifest);
        let wanted: Vec<_> = remaining
            .filter(|(_, listed)| is_wanted(listed))
            .map(|(manifest, listed)| {
                let is_resumed = list == from.list && manifest == from.manifest;
                let file = if is_resumed { from.file } else { 0 };
                let start = Cursor {
                    list,
                    manifest,
                    file,
                };
                Ok((start, Arc::clone(listed)))
            })
            // The one beyond the limit tells where the next page starts.
            .take(MAX_MANIFESTS_READ + 1)
            .collect();
        // The rows are part of the list, so its charge has to last for as long as they do.
        let Held { charge, .. } = manifests;
        Ok::<_, Error>(stream::iter(wanted).inspect(move |_| {
            let _list = &charge;
        }))
    };
    stream::iter(snapshots)
        .map(in_list)
        .buffered(concurrent_reads)
        .try_flatten()
}

/// Picks data files from the position `from` on, until the page is full or the scan ends.
pub(super) async fn pick(scan: &Scan<'_>, from: Cursor, max_files: usize) -> Result<Picked> {
    // An incremental scan takes only the files that its own snapshots added.
    let appends: Option<HashSet<i64>> = if scan.pinned.is_incremental() {
        Some(
            scan.snapshots
                .iter()
                .map(|snapshot| snapshot.snapshot_id)
                .collect(),
        )
    } else {
        None
    };
    let first_list = match scan.snapshots.get(from.list) {
        Some(snapshot) => Some(scan.list(snapshot).await?),
        None => None,
    };
    let concurrent_reads = first_list
        .as_ref()
        .map_or(1, |list| scan.concurrent_reads(list));
    let read = |(start, listed)| async move { Ok((start, scan.read(&listed).await?, listed)) };
    let mut manifests = pin!(
        candidates(scan, from, first_list, concurrent_reads)
            .map_ok(read)
            .try_buffered(concurrent_reads)
    );
    let mut picked = Picked {
        tasks: Vec::new(),
        next: None,
        deletes: Vec::new(),
        data_memory: scan.allowance.charge(0)?,
        deletes_memory: scan.allowance.charge(0)?,
    };
    let mut bytes = 0;
    let mut manifests_read = 0;
    let mut examined = 0;

    while let Some((start, manifest, listed)) = manifests.try_next().await? {
        if manifests_read == MAX_MANIFESTS_READ || examined >= MAX_FILES_EXAMINED {
            return Ok(Picked {
                next: Some(start),
                ..picked
            });
        }
        manifests_read += 1;
        examined += manifest.0.len() * scan.filter.cost();
        let spec = scan.spec(&listed)?;
        for (file, entry) in manifest.0.iter().enumerate().skip(start.file) {
            let is_in_range = appends.as_ref().is_none_or(|appends| {
                entry.is_added
                    && entry
                        .added_by(&listed)
                        .is_some_and(|id| appends.contains(&id))
            });
            if !is_in_range || !scan.may_match(spec, entry) {
                continue;
            }
            let at = Cursor { file, ..start };
            if picked.tasks.len() == max_files || bytes >= MAX_BYTES {
                return Ok(Picked {
                    next: Some(at),
                    ..picked
                });
            }
            let residual = spec
                .projection
                .residual(&entry.partition)
                .map_err(|error| ErrorKind::Internal.with(error.to_string()))?;
            bytes += entry.size_in_memory() + residual.get().len();
            picked.data_memory.resize(COPIES * bytes)?;
            let file = LiveFile {
                entry: Arc::clone(entry),
                listed: Arc::clone(&listed),
            };
            picked.tasks.push(Task {
                at,
                file,
                residual,
                deletes: Vec::new(),
            });
        }
    }
    let first_unread = from.list.saturating_add(MAX_LISTS_READ);
    if first_unread < scan.snapshots.len() {
        picked.next = Some(Cursor {
            list: first_unread,
            ..Cursor::default()
        });
    }
    Ok(picked)
}
