//! Makes one attempt at a job, and records how it ended.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_store::{Job, Setback, Task, Verdict};

use super::{Lease, Worker, clean, import, maintenance, purge, recover};

/// A job fails once this many attempts in a row have ended in a crash or a panic.
pub(super) const MAX_CRASHES: i64 = 3;
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(3600);

/// How an attempt ended.
enum Outcome {
    Returned(Result<Verdict>),
    Panicked,
}

/// Fails if the job has crashed too often to be run again. Every task asks this before it does any
/// work, and ends its job with the error.
pub(super) fn check_not_crashing(job: &Job) -> Result<()> {
    if job.crashes < MAX_CRASHES {
        return Ok(());
    }
    Err(ErrorKind::Internal.with(format!(
        "The server crashed in each of {MAX_CRASHES} attempts at this job, most likely for lack of \
         memory; give it more, or see its log for a panic"
    )))
}

impl Worker {
    /// Makes one attempt at a job, and then either deletes the job or schedules its retry.
    pub(super) async fn attempt(&self, job: &Job) -> Result<()> {
        let lease = Lease::new(&self.store, job);
        // If the lease is lost, the task is dropped wherever it is.
        let work = async {
            tokio::select! {
                outcome = Box::pin(self.perform(&lease)) => outcome,
                lost = lease.keep() => lost.map(|()| Verdict::CalledOff),
            }
        };
        match verdict_of(job, outcome_of(work).await) {
            Ok(verdict) => {
                let finished = lease.persist(|| self.store.finish_job(job, verdict)).await;
                count_attempt(match verdict {
                    Verdict::Succeeded | Verdict::CalledOff => "finished",
                    Verdict::Failed => "failed",
                });
                finished
            }
            Err(setback) => {
                tracing::warn!(
                    job = %job.id,
                    attempt = job.attempt,
                    delay = ?setback.delay,
                    error = %setback.error,
                    "a job failed and will be retried"
                );
                count_attempt("failed");
                lease.persist(|| self.store.retry_job(job, &setback)).await
            }
        }
    }

    async fn perform(&self, lease: &Lease<'_>) -> Result<Verdict> {
        if let Err(error) = check_not_crashing(lease.job) {
            tracing::error!(job = %lease.job.id, %error, "a job is given up");
        }
        match &lease.job.task {
            Task::Clean(task) => clean::run(self, task, lease).await,
            Task::Import => import::run(self, lease).await,
            Task::Maintain(table) => maintenance::run(self, table, lease).await,
            Task::Recover => recover::run(self, lease).await,
            Task::Purge(purge) => purge::run(self, purge, lease).await,
        }
    }
}

fn count_attempt(outcome: &'static str) {
    metrics::counter!("nunatak_jobs_total", "outcome" => outcome).increment(1);
}

async fn outcome_of(work: impl Future<Output = Result<Verdict>>) -> Outcome {
    // Nothing that the work has touched is used again, so a panic cannot expose a broken value.
    let caught = AssertUnwindSafe(work).catch_unwind().await;
    caught.map_or(Outcome::Panicked, Outcome::Returned)
}

/// Returns how the attempt has ended the job or, if it has not, what to store about the attempt.
fn verdict_of(job: &Job, outcome: Outcome) -> Result<Verdict, Setback> {
    let (error, failures, crashes) = match outcome {
        Outcome::Returned(Ok(verdict)) => return Ok(verdict),
        // An ordinary error ends a run of crashes, unless the job is only being given up.
        Outcome::Returned(Err(error)) if job.crashes < MAX_CRASHES => {
            (error.message, job.failures + 1, 0)
        }
        Outcome::Returned(Err(error)) => (error.message, job.failures + 1, job.crashes),
        Outcome::Panicked => {
            let error = "The job panicked; see the server's log".to_owned();
            (error, job.failures, job.crashes + 1)
        }
    };
    let doublings = u32::try_from(failures + crashes).unwrap_or(u32::MAX);
    Err(Setback {
        error,
        delay: Duration::from_secs(2u64.saturating_pow(doublings)).min(LONGEST_RETRY_DELAY),
        failures,
        crashes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(failures: i64, crashes: i64) -> Job {
        Job {
            id: uuid::Uuid::nil(),
            attempt: failures + crashes + 1,
            failures,
            crashes,
            task: Task::Import,
        }
    }

    #[tokio::test]
    async fn a_panic_counts_as_a_crash_and_an_error_does_not() {
        let panicked = outcome_of(async { panic!("on purpose") }).await;
        let setback = verdict_of(&job(4, 2), panicked).unwrap_err();
        assert_eq!((setback.failures, setback.crashes), (4, 3));
        assert!(check_not_crashing(&job(4, 2)).is_ok());
        assert!(check_not_crashing(&job(4, 3)).is_err());

        for (crashes, after) in [(2, 0), (3, 3)] {
            let failed = outcome_of(async { Err(ErrorKind::Unavailable.with("down")) }).await;
            let setback = verdict_of(&job(4, crashes), failed).unwrap_err();
            assert_eq!((setback.failures, setback.crashes), (5, after));
        }
    }
}
