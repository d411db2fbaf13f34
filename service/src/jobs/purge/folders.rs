//! Empties folders that were one table's alone.

use std::collections::HashSet;

use nunatak_catalog::Result;
use nunatak_catalog::custody::Custody;
use nunatak_storage::Location;

use crate::jobs::Lease;

const BATCH: usize = 1000;

/// Leaves the purge's marker, and stops if that goes. Returns how many files it deleted.
///
/// The job holds the claim on the folders, so no live table is in them. Renewing the lease between
/// listing and deleting proves that this was still so when the files were listed: a worker that stalls
/// for long cannot delete what a later table wrote.
pub(super) async fn empty(
    custody: &Custody,
    marker: Option<Location>,
    lease: &Lease<'_>,
) -> Result<usize> {
    let mut deleted = 0;
    for folder in custody.folders() {
        // An object store lists a folder's marker, `a/`, as the file `a`, and deleting that leaves it there.
        let mut undeletable: HashSet<_> = marker.iter().cloned().collect();
        let mut previous = HashSet::new();
        loop {
            let files = custody
                .next_files_to_purge(folder, BATCH, &undeletable)
                .await?;
            if files.is_empty() {
                break;
            }
            lease.renew().await?;
            if let Some(marker) = &marker
                && custody.storage().stamp(marker).await?.is_none()
            {
                return Ok(deleted);
            }
            custody.delete(&files).await?;
            let files: HashSet<Location> = files.into_iter().collect();
            deleted += files.difference(&previous).count();
            undeletable.extend(files.intersection(&previous).cloned());
            previous = files;
        }
    }
    Ok(deleted)
}
