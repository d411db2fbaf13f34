//! Stores each table's maintenance jobs: what was asked, how far the job has got, and how it ended.

use nunatak_api_spec::iceberg::TableIdentifier;
use nunatak_api_spec::management::{
    AuditEntry, CompactionOptions, MaintenanceJob, MaintenanceRecord, MaintenanceRequest,
    MaintenanceState,
};
use nunatak_catalog::{Error, ErrorKind, Kind, Page, PageRequest, Result, TableName, now_ms};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Job;
use crate::db::{DbResult, Row, Sql, Transaction, params, to_json};
use crate::{
    Attachment, JobFilter, Lane, Lesson, PolicyRun, Queue, Securable, Store, Task, hindrances,
    jobs, policy_runs, shadows,
};

/// How many jobs are kept for each table.
const KEPT: i64 = 100;

/// Keeps the table of the job `$1` from being dropped, and does not hold up its commits.
const LOCK_TABLE_OF_JOB: Sql = Sql {
    postgres: "SELECT 1 FROM tabulars
               WHERE id = (SELECT tabular_id FROM maintenance WHERE id = $1) FOR KEY SHARE",
    sqlite: "SELECT $1",
};

/// The table that a job is for. It is stored as JSON, so its fields are a file format.
#[derive(Debug, Serialize, Deserialize)]
pub struct Maintained {
    pub catalog: Uuid,
    pub table: TableIdentifier,
    /// The UUID tells the table from a later one of the same name.
    pub table_uuid: Option<String>,
    /// For a Delta table, the location tells it from a later one of the same name.
    pub delta_location: Option<String>,
}

impl Maintained {
    pub fn new(catalog: Uuid, name: &TableName) -> Self {
        Self {
            catalog,
            table: name.into(),
            table_uuid: None,
            delta_location: None,
        }
    }
}

/// Who has asked for a maintenance job.
pub enum Requester<'a> {
    /// The principal with this name has asked.
    Principal(&'a str),
    /// The scheduler has asked, because of a policy.
    Policy {
        attachment: &'a Attachment,
        run: PolicyRun,
        /// When the policy's previous run on this table started, or 0 if there was none.
        last_ms: i64,
        /// How many maintenance jobs may be running at once, across all replicas.
        limit: usize,
    },
}

/// A job that a policy asks for, and that the scheduler has found to have nothing to do.
pub struct IdleJob<'a> {
    pub table: Securable,
    pub request: MaintenanceRequest,
    pub attachment: &'a Attachment,
    pub run: PolicyRun,
    /// When the policy's previous run on this table started, or 0 if there was none.
    pub last_ms: i64,
}

/// The files from which a snapshot expiry finds everything that it is to delete. They are stored
/// before the expiry commits, because the table no longer names them afterwards. This is stored as
/// JSON, so its fields are a file format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Intent {
    pub manifest_lists: Vec<String>,
    pub statistics_files: Vec<String>,
    pub refs: Vec<String>,
}

/// What is stored together with the end of a job, unless the job has been cancelled.
#[derive(Default)]
pub struct Ending {
    pub lesson: Option<Lesson>,
    /// The audit record of the job's failure, which is also its event.
    pub record: Option<AuditEntry>,
}

/// The part of the store that starts, lists and cancels one table's maintenance jobs.
pub struct Maintenance<'a> {
    store: &'a Store,
    table: &'a Securable,
}

pub(crate) fn job_of(row: &Row) -> DbResult<MaintenanceRecord> {
    let mut job: MaintenanceRecord = row.json("job")?;
    // A cancellation only closes the row and leaves the JSON alone, so that it cannot undo what the
    // worker has just written.
    let is_cancelled = job.state == MaintenanceState::Running && !row.get::<bool>("is_open")?;
    if is_cancelled {
        job.state = MaintenanceState::Cancelled;
    }
    Ok(job)
}

fn new_job(id: Uuid, request: &MaintenanceRequest, principal: &str) -> MaintenanceJob {
    MaintenanceJob {
        id: id.to_string(),
        request: request.clone(),
        principal: principal.to_owned(),
        policy: None,
        create_timestamp: now_ms(),
        state: MaintenanceState::Running,
        progress: "Waiting for a worker".into(),
        error: None,
        changes: Default::default(),
    }
}

fn new_policy_job(
    id: Uuid,
    request: &MaintenanceRequest,
    attachment: &Attachment,
) -> MaintenanceJob {
    MaintenanceJob {
        policy: Some(format!(
            "{}.{}",
            attachment.namespace, attachment.policy.name
        )),
        ..new_job(id, request, &attachment.principal)
    }
}

/// Adds a job's record, and deletes the table's oldest ones. Returns false if the job is running
/// and the table already has such a job.
async fn insert(
    tx: &mut Transaction,
    id: Uuid,
    table: Uuid,
    job: &MaintenanceRecord,
) -> DbResult<bool> {
    let is_open = job.state == MaintenanceState::Running;
    let sql = "INSERT INTO maintenance VALUES ($1, $2, $3, $4, NULL) ON CONFLICT DO NOTHING";
    let inserted = tx
        .execute(sql, params![id, table, is_open, &to_json(job)?])
        .await?;
    let trim = "DELETE FROM maintenance
                WHERE tabular_id = $1 AND NOT is_open
                  AND id <= (SELECT id FROM maintenance WHERE tabular_id = $1
                             ORDER BY id DESC LIMIT 1 OFFSET $2)";
    tx.execute(trim, params![table, KEPT]).await?;
    Ok(inserted)
}

impl<'a> Maintenance<'a> {
    pub fn new(store: &'a Store, table: &'a Securable) -> Self {
        Self { store, table }
    }

    /// Stores a job for a worker to take. Fails if the table already has an open job, and with
    /// [`ErrorKind::TooManyRequests`] if there is no slot for a policy's job.
    pub async fn start(
        &self,
        task: Maintained,
        request: &MaintenanceRequest,
        compaction: CompactionOptions,
        requester: Requester<'_>,
    ) -> Result<MaintenanceRecord> {
        let id = Uuid::now_v7();
        let table = self.table.id();
        let name = &TableName::try_from(&task.table)?;
        let lane = Lane {
            queue: Queue::of(request.operation),
            catalog: task.catalog,
        };
        let job = match requester {
            Requester::Principal(principal) => new_job(id, request, principal),
            Requester::Policy { attachment, .. } => new_policy_job(id, request, attachment),
        };
        let mut job = MaintenanceRecord::from(job);
        job.compaction = compaction;
        let mut tx = self.store.begin().await?;
        if let Requester::Policy { limit, .. } = requester {
            policy_runs::lock(&mut tx).await?;
            if !policy_runs::has_vacancy(&mut tx, lane, limit).await? {
                return Err(
                    ErrorKind::TooManyRequests.with("Too many maintenance jobs are running")
                );
            }
        }
        shadows::ensure(&mut tx, self.table).await?;
        if let Requester::Policy { run, last_ms, .. } = &requester
            && !policy_runs::claim(&mut tx, table, request.operation, run, *last_ms).await?
        {
            return Err(Error::contended(name));
        }
        let inserted = insert(&mut tx, id, table, &job)
            .await
            .map_err(|error| error.reference_means(Error::no_such(Kind::Table, name)))?;
        if !inserted {
            return Err(ErrorKind::AlreadyExists
                .with(format!("Another maintenance job is running on {name}")));
        }
        jobs::insert(&mut tx, id, lane, &Task::Maintain(task)).await?;
        if job.policy.is_some() {
            let sql = "UPDATE jobs SET is_by_policy = TRUE WHERE id = $1";
            tx.execute(sql, params![id]).await?;
        }
        tx.commit().await?;
        self.store.shared.job_added.notify_one();
        Ok(job)
    }

    /// Returns a page of the table's jobs that match, newest first.
    pub async fn list(
        &self,
        filter: JobFilter,
        page: &PageRequest,
    ) -> Result<Page<MaintenanceRecord>> {
        self.store
            .jobs_of_table(self.table.id(), filter, page)
            .await
    }

    pub async fn find(&self, id: Uuid) -> Result<Option<MaintenanceRecord>> {
        let sql = "SELECT job, is_open FROM maintenance WHERE id = $1 AND tabular_id = $2";
        let values = params![id, self.table.id()];
        let row = self.store.db().fetch_optional(sql, values).await?;
        Ok(row.as_ref().map(job_of).transpose()?)
    }

    /// Cancels a job, or returns false if there is no such job. A job that has ended stays as it
    /// is.
    pub async fn cancel(&self, id: Uuid) -> Result<bool> {
        let mut tx = self.store.begin().await?;
        let sql = "UPDATE maintenance
                   SET is_open = FALSE, intent = NULL
                   WHERE id = $1 AND tabular_id = $2";
        let exists = tx.execute(sql, params![id, self.table.id()]).await?;
        if exists {
            tx.commit().await?;
        }
        Ok(exists)
    }
}

/// These methods are for the scheduler, and for the worker that runs a job.
impl Store {
    /// Records jobs as finished, in one transaction and without a worker. A job that another
    /// replica has started meanwhile is left out.
    pub async fn record_idle_jobs(&self, jobs: &[IdleJob<'_>]) -> Result<()> {
        let mut tx = self.db().begin().await?;
        policy_runs::lock(&mut tx).await?;
        for idle in jobs {
            let table = idle.table.id();
            let operation = idle.request.operation;
            shadows::ensure(&mut tx, &idle.table).await?;
            if policy_runs::claim(&mut tx, table, operation, &idle.run, idle.last_ms).await? {
                let id = Uuid::now_v7();
                let job = MaintenanceJob {
                    state: MaintenanceState::Finished,
                    progress: "Done".into(),
                    ..new_policy_job(id, &idle.request, idle.attachment)
                };
                insert(&mut tx, id, table, &job.into()).await?;
            }
        }
        tx.commit().await
    }

    /// Returns a job with its stored intent. Returns `None` if the job has ended, was cancelled, or
    /// was deleted with its table.
    pub async fn open_maintenance(&self, id: Uuid) -> Result<Option<(MaintenanceRecord, Intent)>> {
        let sql = "SELECT job, intent FROM maintenance WHERE id = $1 AND is_open";
        let Some(row) = self.db().fetch_optional(sql, params![id]).await? else {
            return Ok(None);
        };
        Ok(Some((
            row.json("job")?,
            row.optional_json("intent")?.unwrap_or_default(),
        )))
    }

    /// Saves a job's progress. Without an `intent`, the stored one stays. Returns false if the job
    /// has been cancelled; its counts are then saved, but its state stays cancelled.
    pub async fn note_maintenance(
        &self,
        taken: &Job,
        job: &MaintenanceRecord,
        intent: Option<&Intent>,
    ) -> Result<bool> {
        self.save_maintenance(taken, job, intent, &Ending::default())
            .await
    }

    /// Works like [`Self::note_maintenance`], for the end of an attempt.
    pub async fn conclude_maintenance(
        &self,
        taken: &Job,
        job: &MaintenanceRecord,
        ending: &Ending,
    ) -> Result<bool> {
        self.save_maintenance(taken, job, None, ending).await
    }

    async fn save_maintenance(
        &self,
        taken: &Job,
        job: &MaintenanceRecord,
        intent: Option<&Intent>,
        ending: &Ending,
    ) -> Result<bool> {
        let id = taken.id;
        let is_running = job.state == MaintenanceState::Running;
        let intent = intent.map(to_json).transpose()?;
        let sql = "UPDATE maintenance
                   SET job = $2, is_open = $3,
                     intent = CASE WHEN $3 THEN COALESCE($4, intent) END
                   WHERE id = $1 AND is_open
                   RETURNING tabular_id";
        let mut tx = self.begin_for(taken).await?;
        if ending.lesson.is_some() {
            // A drop locks the table's row before the job's. Doing the same prevents a deadlock.
            tx.execute(LOCK_TABLE_OF_JOB, params![id]).await?;
        }
        let saved = tx
            .fetch_optional(
                sql,
                params![id, &to_json(job)?, is_running, intent.as_deref()],
            )
            .await?;
        let was_open = saved.is_some();
        if let Some(row) = saved {
            if let Some(lesson) = &ending.lesson {
                let table = row.get("tabular_id")?;
                hindrances::learn(&mut tx, table, job.request.operation, lesson).await?;
            }
            tx.records.extend(ending.record.clone());
        }
        // A worker repeats a save whose reply was lost, and must not then take the end that it has
        // stored itself for a cancellation.
        let is_stored = "SELECT 1 FROM maintenance WHERE id = $1 AND job = $2";
        let is_repeat = !was_open
            && !is_running
            && tx
                .fetch_optional(is_stored, params![id, &to_json(job)?])
                .await?
                .is_some();
        if !was_open && !is_repeat {
            let mut cancelled = job.clone();
            cancelled.state = MaintenanceState::Cancelled;
            cancelled.error = None;
            cancelled.next_step = None;
            tx.execute(
                "UPDATE maintenance SET job = $2 WHERE id = $1",
                params![id, &to_json(&cancelled)?],
            )
            .await?;
        }
        tx.commit().await?;
        Ok(was_open)
    }
}
