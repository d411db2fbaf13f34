//! Takes back the metadata files of a refused commit. If such a file stayed, a recovery could
//! mistake it for a commit that the database has lost. So it is deleted, or else marked with an
//! empty `.refused` file beside it.

use std::sync::Arc;
use std::time::Duration;

use nunatak_storage::{Draft, Exclusive, Location, Storage};
use tokio::sync::Semaphore;

use crate::lineage::REFUSED_ENDING;
use crate::{ErrorKind, Result};

/// The pause before each of the tries that [`withdraw_later`] makes.
const WAITS_SECONDS: [u64; 6] = [1, 4, 15, 60, 240, 900];
/// Limits the tasks of [`withdraw_later`], and so the memory that a storage outage can take.
static WAITING: Semaphore = Semaphore::const_new(10_000);

/// Deletes the files. If that fails, as it does where the server may not delete, it marks them as
/// refused.
pub(super) async fn withdraw(storage: &Storage, drafts: &[Draft]) -> Result<()> {
    match storage.discard(drafts).await {
        Ok(()) => Ok(()),
        Err(error) => {
            tracing::warn!(%error, "cannot delete the metadata file of a refused commit");
            mark_refused(storage, drafts).await
        }
    }
}

/// Marks the files as refused. This is safe even if a pointer names them after all, because the
/// history of a pointer counts whether or not its files are marked.
pub(super) async fn mark_refused(storage: &Storage, drafts: &[Draft]) -> Result<()> {
    for draft in drafts {
        let mark = Location::parse(&format!("{}{REFUSED_ENDING}", draft.path()))?;
        let outcome = storage
            .create_exclusively(&mark, Default::default())
            .await?;
        if let Exclusive::Unknown(cause) = outcome {
            return Err(ErrorKind::Unavailable.with(cause));
        }
    }
    Ok(())
}

/// Starts a task that keeps trying, for twenty minutes, to mark those of the files that exist. It
/// does nothing if too many such tasks are waiting already.
pub(super) fn withdraw_later(storage: Arc<Storage>, drafts: Vec<Draft>) {
    let Ok(permit) = WAITING.try_acquire() else {
        return;
    };
    tokio::spawn(async move {
        let _permit = permit;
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
