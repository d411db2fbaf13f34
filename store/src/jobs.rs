//! Stores background jobs, which any replica can take under a lease.
//!
//! A job can be taken once its `due_ms` has passed. Taking it moves `due_ms` to the end of the
//! lease and raises `attempt`. A worker's later changes to the row require its own `attempt`, so
//! they do nothing once another worker has taken over.

use std::time::Duration;

use nunatak_catalog::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::db::{DbResult, Sql, Transaction, params, to_json};
use crate::{JobKind, Maintained, Purge, Store, claims, millis};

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
}

/// A job that this process has taken.
#[derive(Debug)]
pub struct Job {
    pub id: Uuid,
    /// How many times the job has been taken, including this time.
    pub attempt: i64,
    pub task: Task,
}

impl Task {
    /// Returns the `kind` tag in the JSON of the tasks that belong to one kind of background work,
    /// or `None` if that work has no rows in `jobs`.
    fn tag_for(kind: JobKind) -> Option<&'static str> {
        match kind {
            JobKind::Purge => Some("purge"),
            JobKind::Import => Some("import"),
            JobKind::Maintenance => Some("maintain"),
            JobKind::Policy | JobKind::Webhook | JobKind::Cleanup => None,
        }
    }
}

/// Finds the job that has been due the longest. `$1` is a JSON array of the task tags to consider.
const LONGEST_DUE: Sql = Sql {
    postgres: "SELECT id, attempt
               FROM jobs
               WHERE due_ms <= (SELECT now_ms FROM clock)
                 AND jsonb_exists($1::jsonb, task::json ->> 'kind')
               ORDER BY due_ms LIMIT 1",
    sqlite: "SELECT id, attempt
             FROM jobs
             WHERE due_ms <= (SELECT now_ms FROM clock)
               AND task ->> 'kind' IN (SELECT value FROM json_each($1))
             ORDER BY due_ms LIMIT 1",
};

/// Adds a job that is due at once.
pub(crate) async fn insert(tx: &mut Transaction, id: Uuid, task: &Task) -> DbResult<()> {
    let sql = "INSERT INTO jobs (id, task, due_ms, attempt)
               VALUES ($1, $2, (SELECT now_ms FROM clock), 0)";
    tx.execute(sql, params![id, &to_json(task)?]).await?;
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

    /// Takes the job of one of these kinds that has been due the longest. Every process takes
    /// recoveries, because they are run while all other work is switched off.
    pub async fn take_job(&self, kinds: &[JobKind], lease: Duration) -> Result<Option<Job>> {
        let tags: Vec<_> = kinds
            .iter()
            .copied()
            .filter_map(Task::tag_for)
            .chain(["recover"])
            .collect();
        let tags = to_json(&tags)?;
        while let Some(due) = self
            .db()
            .fetch_optional(LONGEST_DUE, params![&tags])
            .await?
        {
            let id: Uuid = due.get("id")?;
            let attempt: i64 = due.get("attempt")?;
            let mut tx = self.db().begin().await?;
            let sql = "UPDATE jobs
                       SET attempt = attempt + 1, due_ms = (SELECT now_ms FROM clock) + $3
                       WHERE id = $1 AND attempt = $2 AND due_ms <= (SELECT now_ms FROM clock)
                       RETURNING task";
            let taken = tx
                .fetch_optional(sql, params![id, attempt, millis(lease)])
                .await?;
            if let Some(row) = taken {
                tx.commit().await?;
                return Ok(Some(Job {
                    id,
                    attempt: attempt + 1,
                    task: row.json("task")?,
                }));
            }
        }
        Ok(None)
    }

    /// Keeps other workers off the job for `delay`, either to renew the lease or to retry later
    /// after an error. Returns false if another worker has taken the job meanwhile.
    pub async fn defer_job(&self, job: &Job, delay: Duration, error: Option<&str>) -> Result<bool> {
        let mut tx = self.db().begin().await?;
        let sql = "UPDATE jobs
                   SET due_ms = (SELECT now_ms FROM clock) + $3, last_error = $4
                   WHERE id = $1 AND attempt = $2";
        let held = tx
            .execute(sql, params![job.id, job.attempt, millis(delay), error])
            .await?;
        tx.commit().await?;
        Ok(held)
    }

    /// Deletes the job and frees its claims, unless another worker has taken it meanwhile.
    pub async fn finish_job(&self, job: &Job) -> Result<()> {
        let mut tx = self.db().begin().await?;
        let sql = "DELETE FROM jobs WHERE id = $1 AND attempt = $2";
        if tx.execute(sql, params![job.id, job.attempt]).await? {
            claims::release(&mut tx, job.id).await?;
        }
        tx.commit().await
    }
}
