//! Reads the state of the background work that all replicas share, for the metrics.
//!
//! It comes from the database and not from a process's memory, so it outlasts a restart, and is
//! right even if no process takes the work.

use std::collections::BTreeMap;

use nunatak_catalog::Result;
use nunatak_pool::Usage;

use crate::db::{DbResult, Transaction, params};
use crate::{Queue, Store};

/// How a job has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Succeeded,
    Failed,
    /// The job was cancelled, or had nothing left to work on.
    CalledOff,
}

#[derive(Debug, Default)]
pub struct QueueStatus {
    /// The jobs that are due and have no worker.
    pub waiting: i64,
    /// For how long the first of those has been due.
    pub longest_wait_ms: i64,
    /// The jobs that have had a failed attempt, and have not ended yet.
    pub retrying: i64,
    /// Milliseconds since 1970, or 0 if no job has succeeded yet.
    pub last_success_ms: i64,
    pub last_failure_ms: i64,
}

#[derive(Debug, Default)]
pub struct Status {
    pub queues: BTreeMap<Queue, QueueStatus>,
    /// The tables whose last inspection found something to mend.
    pub unhealthy_tables: i64,
    /// The events after the cursor of the webhook that is furthest behind.
    pub webhook_backlog: i64,
    /// The webhooks whose last delivery has failed.
    pub failing_webhooks: i64,
}

/// Notes that a job of this queue has ended just now.
pub(crate) async fn note_verdict(
    tx: &mut Transaction,
    queue: &str,
    verdict: Verdict,
) -> DbResult<()> {
    let sql = match verdict {
        Verdict::Succeeded => {
            "INSERT INTO job_outcomes (queue, succeeded_ms, failed_ms)
             VALUES ($1, (SELECT now_ms FROM clock), 0)
             ON CONFLICT (queue) DO UPDATE SET succeeded_ms = excluded.succeeded_ms"
        }
        Verdict::Failed => {
            "INSERT INTO job_outcomes (queue, succeeded_ms, failed_ms)
             VALUES ($1, 0, (SELECT now_ms FROM clock))
             ON CONFLICT (queue) DO UPDATE SET failed_ms = excluded.failed_ms"
        }
        Verdict::CalledOff => return Ok(()),
    };
    tx.execute(sql, params![queue]).await?;
    Ok(())
}

impl Store {
    /// Counts this process's connections to the database.
    pub fn connections(&self) -> Usage {
        self.db().usage()
    }

    pub async fn status(&self) -> Result<Status> {
        // Without a webhook, nothing numbers the events, and counting them could take long.
        let sql = "SELECT
                     (SELECT count(*) FROM table_health WHERE severity > 0) AS unhealthy,
                     count(*) FILTER (WHERE failures > 0) AS failing,
                     CASE WHEN count(*) = 0 THEN 0 ELSE
                       COALESCE((SELECT last_number FROM event_state), 0) - MIN(delivered)
                       + (SELECT count(*) FROM audit WHERE arrival IS NOT NULL)
                     END AS backlog
                   FROM webhooks";
        let mut status = Status {
            queues: self.queue_statuses().await?,
            ..Status::default()
        };
        if let Some(row) = self.db().fetch_optional(sql, params![]).await? {
            status.unhealthy_tables = row.get("unhealthy")?;
            status.failing_webhooks = row.get("failing")?;
            status.webhook_backlog = row.get("backlog")?;
        }
        Ok(status)
    }

    async fn queue_statuses(&self) -> Result<BTreeMap<Queue, QueueStatus>> {
        let of_jobs = "SELECT queue,
                         count(*) FILTER (WHERE due_ms <= now_ms) AS waiting,
                         MAX(now_ms - due_ms) AS longest_wait_ms,
                         count(*) FILTER (WHERE failures > 0) AS retrying
                       FROM jobs, clock
                       WHERE queue IS NOT NULL
                       GROUP BY queue";
        let mut queues = BTreeMap::from(Queue::ALL.map(|queue| (queue, QueueStatus::default())));
        for row in self.db().fetch(of_jobs, params![]).await? {
            if let Some(queue) = Queue::named(row.get("queue")?) {
                let status = queues.entry(queue).or_default();
                status.waiting = row.get("waiting")?;
                status.longest_wait_ms = row.get::<i64>("longest_wait_ms")?.max(0);
                status.retrying = row.get("retrying")?;
            }
        }
        let of_outcomes = "SELECT * FROM job_outcomes";
        for row in self.db().fetch(of_outcomes, params![]).await? {
            if let Some(queue) = Queue::named(row.get("queue")?) {
                let status = queues.entry(queue).or_default();
                status.last_success_ms = row.get("succeeded_ms")?;
                status.last_failure_ms = row.get("failed_ms")?;
            }
        }
        Ok(queues)
    }
}
