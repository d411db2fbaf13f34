//! Sorts jobs into queues by their kind, and each queue into lanes by catalog.

use nunatak_api_spec::management::{MaintenanceJob, MaintenanceOperation};
use nunatak_catalog::Result;
use uuid::Uuid;

use crate::db::params;
use crate::{JobKind, Store, Task};

/// Jobs that compete for the same slots. No job waits for one of another queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Queue {
    Purge,
    Recovery,
    Import,
    /// The maintenance that reads only metadata: everything except compaction.
    Housekeeping,
    Compaction,
    /// The work on cleaned tables, which readers may be waiting for.
    Cleaning,
}

/// One catalog's jobs in one queue. They are taken in the order in which they fell due.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lane {
    pub queue: Queue,
    pub catalog: Uuid,
}

impl Queue {
    pub const ALL: [Self; 6] = [
        Self::Purge,
        Self::Recovery,
        Self::Import,
        Self::Housekeeping,
        Self::Compaction,
        Self::Cleaning,
    ];

    pub fn of(operation: MaintenanceOperation) -> Self {
        if operation == MaintenanceOperation::Compact {
            Self::Compaction
        } else {
            Self::Housekeeping
        }
    }

    /// The queue's name in the database and in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Purge => "purge",
            Self::Recovery => "recovery",
            Self::Import => "import",
            Self::Housekeeping => "housekeeping",
            Self::Compaction => "compaction",
            Self::Cleaning => "cleaning",
        }
    }

    /// Returns `None` for a queue that a later version has added, which is left to that version.
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|queue| queue.as_str() == name)
    }

    /// Whether a process that does these kinds of work takes this queue's jobs. Every process takes
    /// recoveries, because they are run while all other work is switched off.
    pub fn is_among(self, kinds: &[JobKind]) -> bool {
        match self {
            Self::Purge => kinds.contains(&JobKind::Purge),
            Self::Recovery => true,
            Self::Import => kinds.contains(&JobKind::Import),
            Self::Housekeeping | Self::Compaction | Self::Cleaning => {
                kinds.contains(&JobKind::Maintenance)
            }
        }
    }
}

impl Store {
    /// Returns each lane that has jobs which are due, with their number.
    pub async fn due_lanes(&self) -> Result<Vec<(Lane, u64)>> {
        let sql = "SELECT queue, catalog_id, count(*) AS jobs
                   FROM jobs
                   WHERE due_ms <= (SELECT now_ms FROM clock)
                   GROUP BY queue, catalog_id";
        let mut lanes = Vec::new();
        for row in self.db().fetch(sql, params![]).await? {
            let Some(name) = row.get::<Option<&str>>("queue")? else {
                self.assign_lanes().await?;
                continue;
            };
            if let Some(queue) = Queue::named(name) {
                let catalog = row.get("catalog_id")?;
                lanes.push((
                    Lane { queue, catalog },
                    row.get::<i64>("jobs")?.unsigned_abs(),
                ));
            }
        }
        Ok(lanes)
    }

    /// Gives a lane to some of the due jobs that were stored under schema 10 or earlier.
    async fn assign_lanes(&self) -> Result<()> {
        let sql = "SELECT j.id, j.task, m.job, COALESCE(i.catalog_id, r.catalog_id) AS catalog_id
                   FROM jobs AS j
                   LEFT JOIN maintenance AS m ON m.id = j.id
                   LEFT JOIN imports AS i ON i.id = j.id
                   LEFT JOIN recoveries AS r ON r.id = j.id
                   WHERE j.queue IS NULL AND j.due_ms <= (SELECT now_ms FROM clock)
                   LIMIT 100";
        for row in self.db().fetch(sql, params![]).await? {
            // A job whose record has gone only has to be taken to end, which any lane can do.
            let recorded_catalog = row.get::<Option<Uuid>>("catalog_id")?.unwrap_or_default();
            let (queue, catalog) = match row.json("task") {
                Ok(Task::Purge(purge)) => (Queue::Purge, purge.catalog),
                Ok(Task::Import) => (Queue::Import, recorded_catalog),
                Ok(Task::Recover) => (Queue::Recovery, recorded_catalog),
                Ok(Task::Maintain(table)) => {
                    let record: Option<MaintenanceJob> = row.optional_json("job").ok().flatten();
                    let queue =
                        record.map_or(Queue::Housekeeping, |job| Queue::of(job.request.operation));
                    (queue, table.catalog)
                }
                // One row that cannot be read must not keep the other jobs from being taken.
                Ok(Task::Clean(_)) | Err(_) => continue,
            };
            let mut tx = self.db().begin().await?;
            let sql = "UPDATE jobs SET queue = $2, catalog_id = $3 WHERE id = $1";
            tx.execute(
                sql,
                params![row.get::<Uuid>("id")?, queue.as_str(), catalog],
            )
            .await?;
            tx.commit().await?;
            self.shared.job_added.notify_one();
        }
        Ok(())
    }
}
