//! Picks a page's data files.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use nunatak_catalog::{Error, ErrorKind, Result};
use serde_json::value::RawValue;

use super::Cursor;
use super::scan::{File, READS_AT_ONCE, Scan};
use crate::manifest_list::Listed;

const MAX_FILES: usize = 2000;
const MAX_BYTES: usize = 8 << 20;
// These end a page that finds little, long before a client would stop waiting for it.
const MAX_LISTS_READ: usize = 1000;
const MAX_MANIFESTS_READ: usize = 1000;
const MAX_FILES_EXAMINED: usize = 250_000;

#[derive(Default)]
pub(super) struct Picked {
    pub tasks: Vec<Task>,
    pub next: Option<Cursor>,
    /// Every delete file that a task refers to, and perhaps others.
    pub deletes: Vec<File>,
}

pub(super) struct Task {
    pub at: Cursor,
    pub file: File,
    pub residual: Box<RawValue>,
    /// Places in [`Picked::deletes`].
    pub deletes: Vec<usize>,
}

/// The data manifests that may hold a match, each with where to start in it.
fn candidates<'a>(
    scan: &'a Scan<'_>,
    from: Cursor,
) -> impl Stream<Item = Result<(Cursor, Arc<Listed>)>> + 'a {
    let snapshots = scan
        .snapshots
        .iter()
        .enumerate()
        .skip(from.list)
        .take(MAX_LISTS_READ);
    let in_list = move |(list, snapshot)| async move {
        let manifests = scan.manifests.list(snapshot).await?;
        let is_wanted = |listed: &Listed| {
            let is_in_range = scan.pinned.after_snapshot_id.is_none()
                || listed.added_by == Some(snapshot.snapshot_id);
            !listed.holds_deletes && is_in_range && scan.admits_manifest(listed)
        };
        let remaining =
            manifests
                .0
                .iter()
                .enumerate()
                .skip(if list == from.list { from.manifest } else { 0 });
        let wanted = remaining
            .filter(|(_, listed)| is_wanted(listed))
            .map(|(manifest, listed)| {
                let file = if (list, manifest) == (from.list, from.manifest) {
                    from.file
                } else {
                    0
                };
                Ok((
                    Cursor {
                        list,
                        manifest,
                        file,
                    },
                    Arc::clone(listed),
                ))
            });
        Ok::<_, Error>(stream::iter(
            wanted.take(MAX_MANIFESTS_READ + 1).collect::<Vec<_>>(),
        ))
    };
    stream::iter(snapshots)
        .map(in_list)
        .buffered(READS_AT_ONCE)
        .try_flatten()
}

pub(super) async fn pick(scan: &Scan<'_>, from: Cursor) -> Result<Picked> {
    let appends: Option<HashSet<i64>> = scan.pinned.after_snapshot_id.map(|_| {
        scan.snapshots
            .iter()
            .map(|snapshot| snapshot.snapshot_id)
            .collect()
    });
    let read = |(start, listed)| async move { Ok((start, scan.read(&listed).await?, listed)) };
    let mut manifests = pin!(
        candidates(scan, from)
            .map_ok(read)
            .try_buffered(READS_AT_ONCE)
    );
    let mut picked = Picked::default();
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
        (manifests_read, examined) = (
            manifests_read + 1,
            examined + manifest.0.len() * scan.filter.cost(),
        );
        let spec = scan.spec(&listed)?;
        for (file, entry) in manifest.0.iter().enumerate().skip(start.file) {
            let is_in_range = appends.as_ref().is_none_or(|appends| {
                entry.is_added
                    && entry
                        .added_by(&listed)
                        .is_some_and(|id| appends.contains(&id))
            });
            if !is_in_range || !scan.admits(spec, entry) {
                continue;
            }
            let at = Cursor { file, ..start };
            if picked.tasks.len() == MAX_FILES || bytes >= MAX_BYTES {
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
            let file = File {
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
    let unread = from.list.saturating_add(MAX_LISTS_READ);
    Ok(Picked {
        next: (unread < scan.snapshots.len()).then_some(Cursor {
            list: unread,
            ..Cursor::default()
        }),
        ..picked
    })
}
