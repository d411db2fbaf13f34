//! Runs background jobs. A job survives a crash as a row, and is taken again when its lease runs out,
//! so every job must be safe to repeat from the start.

mod deliver;
mod import;
mod job_catalog;
mod maintenance;
mod purge;
mod recover;
mod schedule;
pub(crate) mod spark;
mod sweep;

use std::sync::Arc;
use std::time::Duration;

pub use deliver::WebhookSender;
use nunatak_catalog::{Error, ErrorKind, Result};
pub use schedule::Scheduler;
pub use sweep::sweep;
use tokio::task::JoinSet;

use crate::catalogs::Backends;
use crate::jobs::spark::Spark;
use nunatak_store::JobKind;
use nunatak_store::{Job, Store, Task};

const LEASE: Duration = Duration::from_secs(15);
/// So that a long job holds up no other.
const JOBS_AT_ONCE: usize = 4;
const POLL: Duration = Duration::from_secs(1);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Worker {
    pub store: Store,
    pub backends: Arc<Backends>,
    /// It leaves jobs of other kinds to other processes.
    pub kinds: Vec<JobKind>,
    pub spark: Option<Spark>,
    /// The most data that one job compacts itself.
    pub compaction_limit_bytes: u64,
}

fn is_outage(error: &Error) -> bool {
    matches!(
        error.kind,
        ErrorKind::Unavailable | ErrorKind::CommitStateUnknown
    )
}

/// A worker's hold on a job.
struct Lease<'a> {
    store: &'a Store,
    job: &'a Job,
}

impl Lease<'_> {
    /// Fails if another worker has the job now.
    async fn renew(&self) -> Result<()> {
        if self.store.defer_job(self.job, LEASE, None).await? {
            Ok(())
        } else {
            Err(ErrorKind::CommitFailed.with("Another worker has taken over the job"))
        }
    }

    /// Renews the lease until that fails.
    async fn keep(&self) -> Result<()> {
        loop {
            tokio::time::sleep(LEASE / 3).await;
            self.renew().await?;
        }
    }
}

impl Worker {
    /// Works until its task is dropped.
    pub async fn run(self) {
        let mut running = JoinSet::new();
        loop {
            while running.try_join_next().is_some() {}
            if running.len() >= JOBS_AT_ONCE {
                running.join_next().await;
            }
            // The store has already logged any error, and the next round will try again.
            match self.store.take_job(&self.kinds, LEASE).await {
                Ok(Some(job)) => {
                    let worker = self.clone();
                    running.spawn(async move { drop(worker.attempt(&job).await) });
                }
                Ok(None) | Err(_) => drop(tokio::time::timeout(POLL, self.store.job_added()).await),
            }
        }
    }

    async fn attempt(&self, job: &Job) -> Result<()> {
        let lease = Lease {
            store: &self.store,
            job,
        };
        let outcome = tokio::select! {
            outcome = self.perform(&job.task, &lease) => outcome,
            lost = lease.keep() => lost,
        };
        metrics::counter!("nunatak_jobs_total", "outcome" => if outcome.is_ok() { "finished" } else { "failed" }).increment(1);
        let Err(error) = outcome else {
            return self.store.finish_job(job).await;
        };
        let doublings = u32::try_from(job.attempt).unwrap_or(u32::MAX);
        let delay = Duration::from_secs(2u64.saturating_pow(doublings)).min(LONGEST_RETRY_DELAY);
        tracing::warn!(job = %job.id, attempt = job.attempt, ?delay, %error, "a job failed and will be retried");
        self.store
            .defer_job(job, delay, Some(&error.message))
            .await
            .map(drop)
    }

    async fn perform(&self, task: &Task, lease: &Lease<'_>) -> Result<()> {
        match task {
            Task::Import => import::run(self, lease.job).await,
            Task::Maintain(table) => maintenance::run(self, table, lease).await,
            Task::Recover => recover::run(self, lease.job).await,
            Task::Purge(purge) => purge::run(self, purge, lease).await,
        }
    }
}

/// A job's last attempt ends it, whatever its outcome. So a later one starts only if that one's process has died.
fn check_attempts_left(job: &Job, attempts: i64) -> Result<()> {
    if job.attempt > attempts {
        return Err(ErrorKind::Internal.with("The server stopped each time that it tried this job"));
    }
    Ok(())
}
