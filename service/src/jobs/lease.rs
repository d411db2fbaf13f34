//! A worker's hold on a job, and the way in which a job waits out an outage of the database.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nunatak_catalog::Result;
use nunatak_storage::Storage;
use nunatak_store::{Job, Store, outlast_outage, taken_over};
use tokio::time::Instant;

/// How long a job stays with its worker after the last renewal of the lease.
pub(super) const LEASE: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(5);
/// A job has stalled once its storage has been silent for this long.
const STALLED_AFTER: Duration = Duration::from_secs(3);
const LOOK_FOR_STALL_EVERY: Duration = Duration::from_secs(1);

/// A worker's hold on a job.
pub(super) struct Lease<'a> {
    pub store: &'a Store,
    pub job: &'a Job,
    storage: OnceLock<Arc<Storage>>,
}

impl<'a> Lease<'a> {
    pub fn new(store: &'a Store, job: &'a Job) -> Self {
        Self {
            store,
            job,
            storage: OnceLock::new(),
        }
    }

    /// Repeats a call to the database for as long as a short outage makes it fail. The call must be
    /// safe to repeat, because one that has failed may have taken effect.
    ///
    /// Only a change needs this, since a job's handle on the store repeats its reads by itself.
    pub async fn persist<T, F>(&self, call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        outlast_outage(call).await
    }

    /// Has each renewal tell the schedulers whether this storage has gone silent, so that they can
    /// give the job's slot to another catalog.
    pub fn watch(&self, storage: &Arc<Storage>) {
        self.storage.get_or_init(|| Arc::clone(storage));
    }

    fn is_stalled(&self) -> bool {
        self.storage
            .get()
            .is_some_and(|storage| storage.silent_for() >= STALLED_AFTER)
    }

    /// Extends the lease, and returns only once the database has confirmed that. Fails if another
    /// worker has taken the job, or if the database stays down.
    pub async fn renew(&self) -> Result<()> {
        let extend = || self.store.renew_job(self.job, LEASE, self.is_stalled());
        if self.persist(extend).await? {
            Ok(())
        } else {
            Err(taken_over())
        }
    }

    /// Renews the lease until that fails.
    pub async fn keep(&self) -> Result<()> {
        let mut renewed = Instant::now();
        let mut was_stalled = false;
        loop {
            tokio::time::sleep(LOOK_FOR_STALL_EVERY).await;
            let is_stalled = self.is_stalled();
            if is_stalled != was_stalled || renewed.elapsed() >= RENEW_EVERY {
                self.renew().await?;
                renewed = Instant::now();
                was_stalled = is_stalled;
            }
        }
    }
}
