//! Empties the folders that a dropped table had to itself.

use std::collections::HashSet;

use nunatak_catalog::Result;
use nunatak_catalog::custody::Custody;
use nunatak_catalog::memory::Allowance;
use nunatak_storage::Location;

use crate::jobs::Lease;

/// How many files are listed and deleted at a time. Storage deletes them in several calls at once.
const BATCH: usize = 4000;
/// What each file of a batch takes, with the copies that listing and deleting make of its path.
const FILE_BYTES: usize = 1000;

/// Deletes every file in the custody's folders except the purge's marker, and returns how many it
/// deleted. It stops if the marker disappears, since that means that the purge has been cancelled.
///
/// The job holds the claim on the folders, so no live table is in them. Renewing the lease between
/// listing and deleting proves that this was still so when the files were listed. So a worker that
/// has stalled for a long time cannot delete what a later table wrote.
pub(super) async fn empty(
    custody: &Custody,
    marker: Option<Location>,
    lease: &Lease<'_>,
    allowance: Allowance,
) -> Result<usize> {
    let _batch = allowance.charge(BATCH * FILE_BYTES)?;
    let mut deleted = 0;
    for folder in custody.folders() {
        // An object store lists the placeholder of a folder, `a/`, as the file `a`, and deleting
        // `a` leaves the placeholder there. So a file that is listed again after its deletion is
        // skipped from then on.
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
            // A crash counts against every job in the process. A purge that is getting on will end
            // whatever the cause was, so it need not be given up.
            if deleted == 0 && lease.job.crashes > 0 {
                lease
                    .persist(|| lease.store.note_progress(lease.job))
                    .await?;
            }
            let files: HashSet<Location> = files.into_iter().collect();
            deleted += files.difference(&previous).count();
            undeletable.extend(files.intersection(&previous).cloned());
            previous = files;
        }
    }
    Ok(deleted)
}
