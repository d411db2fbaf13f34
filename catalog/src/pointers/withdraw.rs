//! Takes back the metadata files of a refused commit. One that stayed would look like a commit to a recovery.

use std::sync::Arc;
use std::time::Duration;

use nunatak_storage::{Draft, Exclusive, Location, Storage};
use tokio::sync::Semaphore;

use crate::lineage::REFUSED_ENDING;
use crate::{ErrorKind, Result};

const WAITS_SECONDS: [u64; 6] = [1, 4, 15, 60, 240, 900];
/// Bounds the memory that an outage of storage can take.
static WAITING: Semaphore = Semaphore::const_new(10_000);

/// Deletes the files. Where the server may not delete, it marks them.
pub(super) async fn withdraw(storage: &Storage, drafts: &[Draft]) -> Result<()> {
    match storage.discard(drafts).await {
        Ok(()) => Ok(()),
        Err(error) => {
            tracing::warn!(%error, "cannot delete the metadata file of a refused commit");
            mark_refused(storage, drafts).await
        }
    }
}

/// Safe even if a pointer names the files after all, since a pointer outweighs a mark.
pub(super) async fn mark_refused(storage: &Storage, drafts: &[Draft]) -> Result<()> {
    for draft in drafts {
        let mark = Location::parse(&format!("{}{REFUSED_ENDING}", draft.path()))?;
        if let Exclusive::Unknown(cause) = storage
            .create_exclusively(&mark, Default::default())
            .await?
        {
            return Err(ErrorKind::Unavailable.with(cause));
        }
    }
    Ok(())
}

/// Keeps trying for twenty minutes to mark those of the files that exist.
pub(super) fn withdraw_later(storage: Arc<Storage>, drafts: Vec<Draft>) {
    let Ok(place) = WAITING.try_acquire() else {
        return;
    };
    tokio::spawn(async move {
        let _place = place;
        for seconds in WAITS_SECONDS {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            if mark_written(&storage, &drafts).await.is_ok() {
                return;
            }
        }
    });
}

async fn mark_written(storage: &Storage, drafts: &[Draft]) -> Result<()> {
    for draft in drafts {
        if storage.stamp(draft.file()).await?.is_some() {
            mark_refused(storage, std::slice::from_ref(draft)).await?;
        }
    }
    Ok(())
}
