//! Background jobs: rows that any replica can take under a lease.

use std::time::Duration;

use nunatak_catalog::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::db::{DbResult, Sql, Transaction, params, to_json};
use super::{Maintained, Purge, Store, claims, millis};
use crate::JobKind;

/// Stored as JSON, so its fields are a file format.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Task {
    /// Deletes the files of a dropped table.
    Purge(Purge),
    /// Carries out the import that has the job's id.
    Import,
    /// Carries out the maintenance that has the job's id.
    Maintain(Maintained),
    /// Carries out the recovery that has the job's id.
    Recover,
}

/// A job that this process has taken.
#[derive(Debug)]
pub struct Job {
    pub id: Uuid,
    /// 1 the first time that it is taken.
    pub attempt: i64,
    pub task: Task,
}

impl Task {
    /// The `kind`, as it is stored, of the tasks that are part of one kind of background work.
    fn tag_for(kind: JobKind) -> Option<&'static str> {
        match kind {
            JobKind::Purge => Some("purge"),
            JobKind::Import => Some("import"),
            JobKind::Maintenance => Some("maintain"),
            JobKind::Policy | JobKind::Webhook | JobKind::Cleanup => None,
        }
    }
}

/// `$1` is a JSON array of the tags of tasks.
const LONGEST_DUE: Sql = Sql {
    postgres: "SELECT id, attempt FROM jobs WHERE due_ms <= (SELECT now_ms FROM clock)
               AND jsonb_exists($1::jsonb, task::json ->> 'kind') ORDER BY due_ms LIMIT 1",
    sqlite: "SELECT id, attempt FROM jobs WHERE due_ms <= (SELECT now_ms FROM clock)
             AND task ->> 'kind' IN (SELECT value FROM json_each($1)) ORDER BY due_ms LIMIT 1",
};

pub(super) async fn insert(tx: &mut Transaction, id: Uuid, task: &Task) -> DbResult<()> {
    let sql = "INSERT INTO jobs (id, task, due_ms, attempt) VALUES ($1, $2, (SELECT now_ms FROM clock), 0)";
    tx.execute(sql, params![id, &to_json(task)?])
        .await
        .map(drop)
}

/// Returns false if a worker has already taken the job.
pub(super) async fn reschedule(tx: &mut Transaction, id: Uuid, due_ms: i64) -> DbResult<bool> {
    tx.execute(
        "UPDATE jobs SET due_ms = $2 WHERE id = $1 AND attempt = 0",
        params![id, due_ms],
    )
    .await
}

/// Returns false if a worker has already taken the job.
pub(super) async fn call_off(tx: &mut Transaction, id: Uuid) -> DbResult<bool> {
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
    /// Completes when this process adds a job. Other replicas' jobs are found by asking.
    pub async fn job_added(&self) {
        self.shared.job_added.notified().await;
    }

    /// Takes the job of one of these kinds that has been due the longest. Every process takes recoveries, since they are
    /// run while all other work is switched off.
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
            let (id, attempt): (Uuid, i64) = (due.get("id")?, due.get("attempt")?);
            let mut tx = self.db().begin().await?;
            let sql = "UPDATE jobs SET attempt = attempt + 1, due_ms = (SELECT now_ms FROM clock) + $3
                       WHERE id = $1 AND attempt = $2 AND due_ms <= (SELECT now_ms FROM clock) RETURNING task";
            if let Some(row) = tx
                .fetch_optional(sql, params![id, attempt, millis(lease)])
                .await?
            {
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

    /// Keeps others off the job for `delay`: to renew the lease, or to retry later after an error.
    /// Returns false if another worker has taken the job meanwhile.
    pub async fn defer_job(&self, job: &Job, delay: Duration, error: Option<&str>) -> Result<bool> {
        let mut tx = self.db().begin().await?;
        let sql = "UPDATE jobs SET due_ms = (SELECT now_ms FROM clock) + $3, last_error = $4
                   WHERE id = $1 AND attempt = $2";
        let held = tx
            .execute(sql, params![job.id, job.attempt, millis(delay), error])
            .await?;
        tx.commit().await?;
        Ok(held)
    }

    pub async fn finish_job(&self, job: &Job) -> Result<()> {
        let mut tx = self.db().begin().await?;
        if tx
            .execute(
                "DELETE FROM jobs WHERE id = $1 AND attempt = $2",
                params![job.id, job.attempt],
            )
            .await?
        {
            claims::release(&mut tx, job.id).await?;
        }
        tx.commit().await
    }
}
