//! Deletes the files that a dropped table's metadata leads to. This is how a table is purged if
//! others may use its folders.
//!
//! A file is deleted only after all the files that it leads to: data files before their manifest,
//! manifests before their list, and the last metadata file at the very end. So if the job is
//! interrupted, the next attempt can still find what is left.

use std::sync::Arc;

use futures_util::future::join;
use nunatak_catalog::custody::Custody;
use nunatak_catalog::lineage::MetadataFile;
use nunatak_catalog::memory::Allowance;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_federation::{Remains, Sweep};
use nunatak_manifests::{Reachable, Unneeded};
use nunatak_storage::{Location, TableReader};
use tokio::sync::mpsc;

use crate::jobs::Lease;
use nunatak_catalog::cpu;

/// How many files a sweep lists and deletes at a time.
const BATCH: usize = 1000;

/// Deletes files under a custody, and counts them.
struct Deleter<'a> {
    custody: &'a Custody,
    lease: &'a Lease<'a>,
    deleted: usize,
}

/// Deletes the files that `last`, the table's last metadata file, leads to, and those that
/// `remains` adds. Returns how many files it deleted.
pub(super) async fn delete(
    custody: &Custody,
    last: &MetadataFile,
    remains: &Remains,
    lease: &Lease<'_>,
    allowance: Allowance,
) -> Result<usize> {
    let table = last.document.table()?;
    let mut deleter = Deleter {
        custody,
        lease,
        deleted: 0,
    };
    deleter.delete_snapshots(last, &allowance).await?;
    let mut other_files: Vec<_> = table.statistics_files().map(str::to_owned).collect();
    other_files.extend(remains.earlier_metadata_files.clone());
    deleter.delete(other_files).await?;
    if let Some(Sweep { marker, folders }) = &remains.sweep
        && custody.sharer().is_none()
    {
        let folders: Vec<_> = folders
            .iter()
            .filter_map(|folder| custody.locate(folder))
            .collect();
        for folder in folders {
            unless_lost(deleter.sweep(&folder, &Location::parse(marker)?).await)?;
        }
    }
    // The sweep's marker goes before the last metadata file, because a Hadoop catalog would take a
    // folder that held only the marker for a namespace.
    let sweep_marker = remains.sweep.as_ref().map(|sweep| sweep.marker.clone());
    deleter.delete(sweep_marker).await?;
    deleter.delete([remains.metadata_file.clone()]).await?;
    Ok(deleter.deleted)
}

/// Turns the error of a file that is gone or unreadable into `None`. Such a file leads to no
/// others, and retrying the job would not change that.
pub(super) fn unless_lost<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        Err(error)
            if matches!(
                error.kind,
                ErrorKind::BadRequest | ErrorKind::InvalidMetadata
            ) =>
        {
            tracing::warn!(%error, "a purge leaves the files that an unreadable one names");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

impl Deleter<'_> {
    /// Deletes every list, manifest and file that the table's snapshots lead to.
    async fn delete_snapshots(&mut self, last: &MetadataFile, allowance: &Allowance) -> Result<()> {
        let document = Arc::clone(&last.document);
        let mut memory = allowance.charge(0)?;
        let named = cpu::spawn(move || {
            let mut lists = Vec::new();
            let mut manifests = Vec::new();
            for snapshot in document.table()?.snapshots() {
                // A snapshot of format version 1 may name its manifests itself, without a list.
                let own = snapshot.manifests.unwrap_or_default();
                for path in own.iter().chain(&snapshot.manifest_list) {
                    memory.grow(3 * size_of::<String>() + path.len())?;
                }
                manifests.extend(own);
                lists.extend(snapshot.manifest_list);
            }
            Ok((lists, manifests, memory))
        });
        let (lists, manifests, _memory) = named.await?;
        let storage = Arc::clone(self.custody.storage());
        let reader = TableReader::new(storage, self.custody.folders().to_vec(), Vec::new());
        let files = Reachable::within(&reader, allowance.clone());
        let (batches, received) = mpsc::channel(1);
        let release = files.release_dropped(&lists, &manifests, batches);
        let (released, deleted) = join(release, self.delete_in_order(received)).await;
        deleted.and(released)
    }

    async fn delete_in_order(&mut self, mut batches: mpsc::Receiver<Unneeded>) -> Result<()> {
        while let Some(batch) = batches.recv().await {
            match batch {
                Unneeded::Content(files) | Unneeded::Manifests(files) | Unneeded::Lists(files) => {
                    self.delete(files).await?
                }
                Unneeded::Unreadable(error) => {
                    tracing::warn!(%error, "a purge leaves the files that an unreadable one names");
                }
            }
        }
        Ok(())
    }

    /// Deletes those of `files` that the custody covers, and skips the others.
    async fn delete(&mut self, files: impl IntoIterator<Item = String>) -> Result<()> {
        let files: Vec<_> = files
            .into_iter()
            .filter_map(|file| self.custody.locate(&file))
            .collect();
        self.erase(&files).await
    }

    async fn erase(&mut self, files: &[Location]) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        // A worker that has stalled since the custody check, and lost the job, must not go on.
        self.lease.renew().await?;
        self.custody.delete(files).await?;
        self.deleted += files.len();
        Ok(())
    }

    /// Deletes every file below `folder` that is older than the file `drop_marker`.
    async fn sweep(&mut self, folder: &Location, drop_marker: &Location) -> Result<()> {
        let mut previous = Vec::new();
        loop {
            let files = self
                .custody
                .storage()
                .files_older_than(drop_marker, folder, BATCH)
                .await?;
            // An object store lists the placeholder of a folder like a file, but it cannot be
            // deleted like one. So the listing may never be empty, and the sweep ends when it stops
            // changing.
            if files == previous {
                return Ok(());
            }
            self.erase(&files).await?;
            previous = files;
        }
    }
}
