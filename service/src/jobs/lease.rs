//! A worker's hold on a job, and the way in which a job waits out an outage of the database.

use std::time::Duration;

use nunatak_catalog::{ErrorKind, Result};
use nunatak_store::{Job, Store};
use tokio::time::Instant;

use super::is_outage;

/// How long a job stays with its worker after the last renewal of the lease.
pub(super) const LEASE: Duration = Duration::from_secs(15);
/// How long a job waits for the database before it gives up its attempt.
const LONGEST_OUTAGE: Duration = Duration::from_mins(5);
const PAUSE: Duration = Duration::from_millis(500);

/// A worker's hold on a job.
pub(super) struct Lease<'a> {
    pub store: &'a Store,
    pub job: &'a Job,
}

impl Lease<'_> {
    /// Repeats a call to the database for as long as a short outage makes it fail. The call must be
    /// safe to repeat, because one that has failed may have taken effect.
    pub async fn persist<T, F>(&self, mut call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let started = Instant::now();
        loop {
            match call().await {
                Err(error) if is_outage(&error) && started.elapsed() < LONGEST_OUTAGE => {
                    tokio::time::sleep(PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Extends the lease, and returns only once the database has confirmed that. Fails if another
    /// worker has taken the job, or if the database stays down.
    pub async fn renew(&self) -> Result<()> {
        let extend = || self.store.defer_job(self.job, LEASE, None);
        if self.persist(extend).await? {
            Ok(())
        } else {
            Err(ErrorKind::CommitFailed.with("Another worker has taken over the job"))
        }
    }

    /// Renews the lease until that fails.
    pub async fn keep(&self) -> Result<()> {
        loop {
            tokio::time::sleep(LEASE / 3).await;
            self.renew().await?;
        }
    }
}
