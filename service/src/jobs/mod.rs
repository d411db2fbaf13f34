//! Background work, which no request waits for.
//!
//! # Jobs
//!
//! A *job* is a row in the database with a [`Task`] to do. There are four tasks, each with a module
//! of its own:
//!
//! - [`import`] adopts another catalog's tables.
//! - [`maintenance`] compacts one table, expires its snapshots or removes its orphan files.
//! - [`purge`] deletes the files of a dropped table.
//! - [`recover`] moves a catalog's pointers up to the metadata files that are in storage.
//!
//! A job was authorized when it was stored, so it does not pass the gate as a request does. It
//! reaches a catalog through a [`job_catalog::JobCatalog`], which records its changes in the audit
//! trail.
//!
//! # Leases and attempts
//!
//! Every server runs a [`Worker`]. The worker takes a job that is due under a *lease*: it raises
//! the row's attempt number, and moves its due time a little into the future, again and again while
//! it works. If the server dies, the job falls due and any worker takes it. An attempt that
//! succeeds deletes the row. One that fails leaves the job to be retried after a delay that doubles
//! each time. The worker never gives up on a job: a task that wants to end in failure stores the
//! error in its own record, and returns `Ok`.
//!
//! Two rules follow for the code of every task:
//!
//! - It must be safe to repeat from the start, because an attempt can stop at any `await`. That
//!   happens in a crash, and also when the lease cannot be renewed.
//! - It must renew the lease before it deletes a table's files. A worker that has stalled may have
//!   lost the job to another one, and the renewal is how it finds out.
//!
//! # Loops
//!
//! Three more kinds of work are endless loops, and have no row. The [`Scheduler`] starts the
//! maintenance jobs that policies ask for, the [`WebhookSender`] delivers events, and [`sweep()`]
//! deletes expired rows.

mod deliver;
mod import;
mod job_catalog;
mod lease;
mod maintenance;
mod purge;
mod recover;
mod schedule;
pub(crate) mod spark;
mod sweep;

use std::sync::Arc;
use std::time::Duration;

use nunatak_catalog::memory::Budget;
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_store::JobKind;
use nunatak_store::{Job, Store, Task};
use tokio::task::JoinSet;

use crate::catalogs::Backends;
use crate::jobs::spark::Spark;
use lease::{LEASE, Lease};

pub use deliver::WebhookSender;
pub use schedule::Scheduler;
pub use sweep::sweep;

/// A worker runs several jobs at once, so that one long job does not hold up the others.
const JOBS_AT_ONCE: usize = 4;
/// How often an idle worker looks for a job that is due.
const POLL: Duration = Duration::from_secs(1);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(3600);

/// Takes jobs from the database and runs them.
#[derive(Clone)]
pub struct Worker {
    pub store: Store,
    pub backends: Arc<Backends>,
    /// The kinds of job that this worker takes. It leaves the others to other processes.
    pub kinds: Vec<JobKind>,
    /// The Spark that gets the maintenance which the server cannot do, if one is configured.
    pub spark: Option<Spark>,
    /// The most data that one job compacts in this process.
    pub compaction_limit_bytes: u64,
    /// The memory that all the jobs of this process share.
    pub memory: Budget,
}

/// Whether the error comes from storage, the database or an upstream being down, so that a later
/// attempt may succeed.
fn is_outage(error: &Error) -> bool {
    matches!(
        error.kind,
        ErrorKind::Unavailable | ErrorKind::CommitStateUnknown
    )
}

impl Worker {
    /// Takes and runs jobs until this future is dropped.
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
                    running.spawn(async move {
                        // If the outcome cannot be stored, the lease runs out and the job is
                        // taken again.
                        let _ = worker.attempt(&job).await;
                    });
                }
                Ok(None) | Err(_) => {
                    // A new job and the timeout are equally good reasons to look again.
                    let _ = tokio::time::timeout(POLL, self.store.job_added()).await;
                }
            }
        }
    }

    /// Makes one attempt at a job, and then either deletes the job or schedules its retry.
    async fn attempt(&self, job: &Job) -> Result<()> {
        let lease = Lease {
            store: &self.store,
            job,
        };
        // If a renewal fails, the task is dropped wherever it is, because another worker may have
        // the job by then.
        let outcome = tokio::select! {
            outcome = self.perform(&job.task, &lease) => outcome,
            lost = lease.keep() => lost,
        };
        let label = if outcome.is_ok() {
            "finished"
        } else {
            "failed"
        };
        metrics::counter!("nunatak_jobs_total", "outcome" => label).increment(1);
        let Err(error) = outcome else {
            return lease.persist(|| self.store.finish_job(job)).await;
        };
        let doublings = u32::try_from(job.attempt).unwrap_or(u32::MAX);
        let delay = Duration::from_secs(2u64.saturating_pow(doublings)).min(LONGEST_RETRY_DELAY);
        tracing::warn!(
            job = %job.id,
            attempt = job.attempt,
            ?delay,
            %error,
            "a job failed and will be retried"
        );
        lease
            .persist(|| self.store.defer_job(job, delay, Some(&error.message)))
            .await?;
        Ok(())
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

/// Fails if the job has been taken more than `attempts` times.
///
/// A task with such a limit ends its job in the last attempt, whatever the outcome. So a further
/// attempt means that the last one was cut short, as it is when the job crashes the server.
fn check_attempts_left(job: &Job, attempts: i64) -> Result<()> {
    if job.attempt > attempts {
        return Err(ErrorKind::Internal.with("The server stopped each time that it tried this job"));
    }
    Ok(())
}
