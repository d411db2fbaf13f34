//! Stores background jobs, which any replica can take under a lease.
//!
//! A job can be taken once its `due_ms` has passed. Taking it moves `due_ms` to the end of the
//! lease and raises `attempt`. A worker's later changes to the row require its own `attempt`, so
//! they do nothing once another worker has taken over.
//!
//! Taking a job also sets `open_attempt`, and recording the attempt's outcome clears it. So if the
//! next worker finds it set, the process of the last attempt has most likely crashed.

use std::time::Duration;

use nunatak_catalog::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::db::{DbResult, Transaction, params, to_json};
use crate::records::storable;
use crate::{Clean, Lane, Maintained, Purge, Store, Verdict, claims, millis, monitoring};

/// What a job is to do. It is stored as JSON, so its fields are a file format.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Task {
    /// Deletes the files of a dropped table.
    Purge(Purge),
    /// Runs the import that has the job's id.
    Import,
    /// Runs the maintenance that has the job's id.
    Maintain(Maintained),
    /// Runs the recovery that has the job's id.
    Recover,
    /// Refreshes or deletes the cleaned table that has the job's id.
    Clean(Clean),
}

/// A job that is due, as a worker sees it before taking it.
#[derive(Debug)]
pub struct DueJob {
    pub id: Uuid,
    attempt: i64,
    /// How many attempts in a row have ended with no outcome.
    pub crashes: i64,
    /// Whether the last attempt has no outcome, so that its worker may only have lost touch.
    pub has_lapsed: bool,
}

/// A job that this process has taken.
#[derive(Debug)]
pub struct Job {
    pub id: Uuid,
    /// How many times the job has been taken, including this time.
    pub attempt: i64,
    /// How many earlier attempts have ended in an error.
    pub failures: i64,
    /// How many attempts in a row, just before this one, have ended with no outcome.
    pub crashes: i64,
    pub task: Task,
}

/// What is stored about an attempt that has not ended its job.
#[derive(Debug)]
pub struct Setback {
    pub error: String,
    /// How long the job waits before its next attempt.
    pub delay: Duration,
    /// The job's new count of failures.
    pub failures: i64,
    /// The job's new count of crashes.
    pub crashes: i64,
}

/// The error for a worker that has lost its job.
pub fn taken_over() -> Error {
    ErrorKind::CommitFailed.with("Another worker has taken over the job")
}

/// Adds a job that is due at once.
pub(crate) async fn insert(
    tx: &mut Transaction,
    id: Uuid,
    lane: Lane,
    task: &Task,
) -> DbResult<()> {
    let sql = "INSERT INTO jobs (id, task, queue, catalog_id, due_ms, created_ms, attempt)
               SELECT $1, $2, $3, $4, now_ms, now_ms, 0 FROM clock";
    tx.execute(
        sql,
        params![id, &to_json(task)?, lane.queue.as_str(), lane.catalog],
    )
    .await?;
    Ok(())
}

/// Changes when a job is due. Returns false if a worker has already taken the job.
pub(crate) async fn reschedule(tx: &mut Transaction, id: Uuid, due_ms: i64) -> DbResult<bool> {
    tx.execute(
        "UPDATE jobs SET due_ms = $2 WHERE id = $1 AND attempt = 0",
        params![id, due_ms],
    )
    .await
}

/// Deletes a waiting job and frees its claims. Returns false if a worker has already taken the job.
pub(crate) async fn call_off(tx: &mut Transaction, id: Uuid) -> DbResult<bool> {
    let was_waiting = tx
        .execute(
            "DELETE FROM jobs WHERE id = $1 AND attempt = 0",
            params![id],
        )
        .await?;
    if was_waiting {
        claims::release(tx, id).await?;
    }
    Ok(was_waiting)
}

impl Store {
    /// Completes when this process adds a job. Jobs that other replicas add are found only by
    /// polling.
    pub async fn job_added(&self) {
        self.shared.job_added.notified().await;
    }

    /// Returns up to `limit` of a lane's jobs, starting with the one that has been due the longest.
    pub async fn due_jobs(&self, lane: Lane, limit: i64) -> Result<Vec<DueJob>> {
        let sql = "SELECT id, attempt, open_attempt, crashes
                   FROM jobs
                   WHERE queue = $1 AND catalog_id = $2 AND due_ms <= (SELECT now_ms FROM clock)
                   ORDER BY due_ms LIMIT $3";
        let values = params![lane.queue.as_str(), lane.catalog, limit];
        let mut jobs = Vec::new();
        for row in self.db().fetch(sql, values).await? {
            let attempt = row.get("attempt")?;
            let has_lapsed = attempt > 0 && row.get::<i64>("open_attempt")? == attempt;
            jobs.push(DueJob {
                id: row.get("id")?,
                attempt,
                crashes: row.get::<i64>("crashes")? + i64::from(has_lapsed),
                has_lapsed,
            });
        }
        Ok(jobs)
    }

    /// Takes a job under a lease. Returns `None` if another worker was quicker.
    pub async fn take_job(&self, due: &DueJob, lease: Duration) -> Result<Option<Job>> {
        let mut tx = self.db().begin().await?;
        let sql = "UPDATE jobs
                   SET attempt = attempt + 1, open_attempt = attempt + 1, worker = $4, crashes = $5,
                     is_stalled = FALSE, due_ms = (SELECT now_ms FROM clock) + $3
                   WHERE id = $1 AND attempt = $2 AND due_ms <= (SELECT now_ms FROM clock)
                   RETURNING task, failures";
        let values = params![
            due.id,
            due.attempt,
            millis(lease),
            self.shared.worker,
            due.crashes
        ];
        let Some(row) = tx.fetch_optional(sql, values).await? else {
            return Ok(None);
        };
        tx.commit().await?;
        Ok(Some(Job {
            id: due.id,
            attempt: due.attempt + 1,
            failures: row.get("failures")?,
            crashes: due.crashes,
            task: row.json("task")?,
        }))
    }

    /// Begins a transaction that changes a job's record. Fails if another worker has taken the job,
    /// and keeps any from taking it until the transaction ends.
    pub(crate) async fn begin_for(&self, job: &Job) -> Result<Transaction> {
        let mut tx = self.db().begin().await?;
        let sql = "UPDATE jobs SET attempt = attempt WHERE id = $1 AND attempt = $2";
        if !tx.execute(sql, params![job.id, job.attempt]).await? {
            return Err(taken_over());
        }
        Ok(tx)
    }

    /// Forgets the job's crashes, because this attempt has done a part of the work for good.
    pub async fn note_progress(&self, job: &Job) -> Result<()> {
        let mut tx = self.begin_for(job).await?;
        tx.execute("UPDATE jobs SET crashes = 0 WHERE id = $1", params![job.id])
            .await?;
        tx.commit().await
    }

    /// Keeps other workers off the job for another `lease`, and notes whether the job is waiting
    /// for silent storage. Returns false if another worker has taken the job meanwhile.
    pub async fn renew_job(&self, job: &Job, lease: Duration, is_stalled: bool) -> Result<bool> {
        let mut tx = self.db().begin().await?;
        let sql = "UPDATE jobs
                   SET due_ms = (SELECT now_ms FROM clock) + $3, is_stalled = $4, last_error = NULL
                   WHERE id = $1 AND attempt = $2";
        let is_held = tx
            .execute(sql, params![job.id, job.attempt, millis(lease), is_stalled])
            .await?;
        tx.commit().await?;
        if is_stalled {
            self.shared.slot_freed.notify_waiters();
        }
        Ok(is_held)
    }

    /// Ends an attempt, and leaves the job to be retried.
    ///
    /// If another worker has taken the job meanwhile, that worker has counted this attempt as a
    /// crash. This call shows that it was none, so the count is corrected.
    pub async fn retry_job(&self, job: &Job, setback: &Setback) -> Result<()> {
        let mut tx = self.db().begin().await?;
        let sql = "UPDATE jobs
                   SET due_ms = (SELECT now_ms FROM clock) + $3, last_error = $4, open_attempt = 0,
                     failures = $5, crashes = $6
                   WHERE id = $1 AND attempt = $2";
        let error = storable(&setback.error);
        let values = params![
            job.id,
            job.attempt,
            millis(setback.delay),
            &error,
            setback.failures,
            setback.crashes
        ];
        if !tx.execute(sql, values).await? {
            let sql = "UPDATE jobs SET crashes = crashes - 1 WHERE id = $1 AND crashes > 0";
            tx.execute(sql, params![job.id]).await?;
        }
        tx.commit().await?;
        self.shared.slot_freed.notify_waiters();
        Ok(())
    }

    /// Deletes the job and frees its claims, unless another worker has taken it meanwhile.
    pub async fn finish_job(&self, job: &Job, verdict: Verdict) -> Result<()> {
        let mut tx = self.db().begin().await?;
        let sql = "DELETE FROM jobs WHERE id = $1 AND attempt = $2 RETURNING queue";
        if let Some(row) = tx.fetch_optional(sql, params![job.id, job.attempt]).await? {
            claims::release(&mut tx, job.id).await?;
            monitoring::note_verdict(&mut tx, row.get("queue")?, verdict).await?;
        }
        tx.commit().await?;
        self.shared.slot_freed.notify_waiters();
        Ok(())
    }

    /// Records that this process is stopping its jobs on purpose, so that none of them counts as
    /// having crashed it. Their leases run out as usual, which gives calls in flight time to end.
    pub async fn interrupt_jobs(&self) -> Result<()> {
        let mut tx = self.db().begin().await?;
        let sql = "UPDATE jobs SET open_attempt = 0 WHERE worker = $1 AND open_attempt <> 0";
        tx.execute(sql, params![self.shared.worker]).await?;
        tx.commit().await
    }
}
