//! Deletes the files that a dropped table's metadata leads to, where others may use its folders.
//!
//! A file goes only after all that it leads to, so a repeated job finds the way again.

use std::collections::HashSet;

use nunatak_catalog::custody::Custody;
use nunatak_catalog::lineage::MetadataFile;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_federation::{Remains, Sweep};
use nunatak_storage::Location;

use crate::jobs::Lease;

const BATCH: usize = 1000;

struct Purge<'a> {
    custody: &'a Custody,
    deleted: usize,
}

/// Returns how many files it deleted.
pub(super) async fn delete(
    custody: &Custody,
    last: &MetadataFile,
    remains: &Remains,
    lease: &Lease<'_>,
) -> Result<usize> {
    // A worker that has stalled since the check must not go on.
    lease.renew().await?;
    let storage = custody.storage();
    let table = last.document.table()?;
    let mut purge = Purge {
        custody,
        deleted: 0,
    };
    let mut seen = HashSet::new();
    for snapshot in table.snapshots() {
        let mut manifests = snapshot.manifests.unwrap_or_default();
        if let Some(list) = snapshot
            .manifest_list
            .as_deref()
            .and_then(|list| custody.locate(list))
        {
            manifests.extend(
                unless_lost(nunatak_manifests::manifests_in(storage, &list).await)?
                    .unwrap_or_default(),
            );
        }
        for manifest in manifests
            .into_iter()
            .filter(|manifest| seen.insert(manifest.clone()))
        {
            let Some(file) = custody.locate(&manifest) else {
                continue;
            };
            purge
                .delete(
                    unless_lost(nunatak_manifests::files_in(storage, &file).await)?
                        .unwrap_or_default(),
                )
                .await?;
            purge.delete([manifest]).await?;
        }
        purge.delete(snapshot.manifest_list).await?;
    }
    purge
        .delete(
            table
                .statistics_files()
                .map(str::to_owned)
                .chain(remains.earlier_metadata_files.clone())
                .collect::<Vec<_>>(),
        )
        .await?;
    if let Some(Sweep { marker, folders }) = remains
        .sweep
        .as_ref()
        .filter(|_| custody.sharer().is_none())
    {
        for folder in folders
            .iter()
            .filter_map(|folder| custody.locate(folder))
            .collect::<Vec<_>>()
        {
            unless_lost(purge.sweep(&folder, &Location::parse(marker)?).await)?;
        }
    }
    // To a Hadoop catalog, a folder that held only the marker would be a namespace.
    purge
        .delete(remains.sweep.as_ref().map(|sweep| sweep.marker.clone()))
        .await?;
    purge.delete([remains.metadata_file.clone()]).await?;
    Ok(purge.deleted)
}

/// A file that is gone or unreadable leads nowhere, and trying again would not change that.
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

impl Purge<'_> {
    async fn delete(&mut self, files: impl IntoIterator<Item = String>) -> Result<()> {
        let files: Vec<_> = files
            .into_iter()
            .filter_map(|file| self.custody.locate(&file))
            .collect();
        self.deleted += files.len();
        self.custody.delete(&files).await
    }

    async fn sweep(&mut self, folder: &Location, drop_marker: &Location) -> Result<()> {
        let mut previous = Vec::new();
        loop {
            let files = self
                .custody
                .storage()
                .files_older_than(drop_marker, folder, BATCH)
                .await?;
            // A folder's marker is listed like a file, and cannot be deleted like one.
            if files == previous {
                return Ok(());
            }
            self.custody.delete(&files).await?;
            self.deleted += files.len();
            previous = files;
        }
    }
}
