//! Each table's maintenance jobs: what was asked, how far it has got, and what became of it.

use nunatak_api_spec::iceberg::TableIdentifier;
use nunatak_api_spec::management::{
    MaintenanceJob, MaintenanceRequest, MaintenanceState, TableJob,
};
use nunatak_catalog::{Error, ErrorKind, Kind, Namespace, Result, TableName, now_ms};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::db::{DbResult, Row, params, to_json};
use super::{Attachment, PolicyRun, Securable, Store, Task, jobs, policy_runs, shadows};

const KEPT: i64 = 100;

/// The table that a job is for. Stored as JSON, so its fields are a file format.
#[derive(Debug, Serialize, Deserialize)]
pub struct Maintained {
    pub catalog: Uuid,
    pub table: TableIdentifier,
    /// Tells it from a later table of the same name.
    pub table_uuid: Option<String>,
    /// Set for a Delta table, and tells it from a later one likewise.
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

pub enum Requester<'a> {
    Principal(&'a str),
    /// `last_ms` is when the run before this one started, and `limit` how many jobs may be open at once.
    Policy {
        attachment: &'a Attachment,
        run: PolicyRun,
        last_ms: i64,
        limit: usize,
    },
}

/// The files that lead to those which an expiry is to delete. It is written before the commit, after which the table
/// no longer names them. Stored as JSON, so its fields are a file format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Intent {
    pub manifest_lists: Vec<String>,
    pub statistics_files: Vec<String>,
    pub refs: Vec<String>,
}

/// One table's jobs.
pub struct Maintenance<'a> {
    pub store: &'a Store,
    pub table: &'a Securable,
}

fn job_of(row: &Row) -> DbResult<MaintenanceJob> {
    let job: MaintenanceJob = row.json("job")?;
    // A cancellation only closes the row, so that it cannot undo what the worker has just written.
    let is_cancelled = job.state == MaintenanceState::Running && !row.get::<bool>("is_open")?;
    Ok(if is_cancelled {
        MaintenanceJob {
            state: MaintenanceState::Cancelled,
            ..job
        }
    } else {
        job
    })
}

impl Maintenance<'_> {
    pub async fn start(
        &self,
        task: Maintained,
        request: &MaintenanceRequest,
        requester: Requester<'_>,
    ) -> Result<MaintenanceJob> {
        let id = Uuid::now_v7();
        let table = self.table.id();
        let name = &TableName::try_from(&task.table)?;
        let (principal, policy) = match requester {
            Requester::Principal(principal) => (principal, None),
            Requester::Policy {
                attachment:
                    Attachment {
                        principal,
                        namespace,
                        policy,
                        ..
                    },
                ..
            } => (
                principal.as_str(),
                Some(format!("{namespace}.{}", policy.name)),
            ),
        };
        let job = MaintenanceJob {
            id: id.to_string(),
            request: request.clone(),
            principal: principal.to_owned(),
            policy,
            create_timestamp: now_ms(),
            state: MaintenanceState::Running,
            progress: "Waiting for a worker".into(),
            error: None,
            changes: Default::default(),
        };
        let mut tx = self.store.begin().await?;
        shadows::ensure(&mut tx, self.table).await?;
        if let Requester::Policy {
            run,
            last_ms,
            limit,
            ..
        } = &requester
            && !policy_runs::claim(&mut tx, (table, request.operation), run, *last_ms, *limit)
                .await?
        {
            return Err(Error::contended(name));
        }
        let insert =
            "INSERT INTO maintenance VALUES ($1, $2, TRUE, $3, NULL) ON CONFLICT DO NOTHING";
        let is_alone = tx
            .execute(insert, params![id, table, &to_json(&job)?])
            .await;
        if !is_alone.map_err(|error| error.reference_means(Error::no_such(Kind::Table, name)))? {
            return Err(ErrorKind::AlreadyExists
                .with(format!("Another maintenance job is running on {name}")));
        }
        let trim = "DELETE FROM maintenance WHERE tabular_id = $1 AND NOT is_open AND id <=
                        (SELECT id FROM maintenance WHERE tabular_id = $1 ORDER BY id DESC LIMIT 1 OFFSET $2)";
        tx.execute(trim, params![table, KEPT]).await?;
        jobs::insert(&mut tx, id, &Task::Maintain(task)).await?;
        tx.commit().await?;
        self.store.shared.job_added.notify_one();
        Ok(job)
    }

    /// Newest first.
    pub async fn list(&self) -> Result<Vec<MaintenanceJob>> {
        let sql = "SELECT job, is_open FROM maintenance WHERE tabular_id = $1 ORDER BY id DESC";
        Ok(self
            .store
            .db()
            .fetch(sql, params![self.table.id()])
            .await?
            .iter()
            .map(job_of)
            .collect::<DbResult<_>>()?)
    }

    pub async fn find(&self, id: Uuid) -> Result<Option<MaintenanceJob>> {
        let sql = "SELECT job, is_open FROM maintenance WHERE id = $1 AND tabular_id = $2";
        Ok(self
            .store
            .db()
            .fetch_optional(sql, params![id, self.table.id()])
            .await?
            .as_ref()
            .map(job_of)
            .transpose()?)
    }

    /// Returns false if there is no such job. One that has ended stays as it is.
    pub async fn cancel(&self, id: Uuid) -> Result<bool> {
        let mut tx = self.store.begin().await?;
        let sql = "UPDATE maintenance SET is_open = FALSE, intent = NULL WHERE id = $1 AND tabular_id = $2";
        Ok(tx.execute(sql, params![id, self.table.id()]).await?
            && tx.commit().await.map(|()| true)?)
    }
}

/// For the worker.
impl Store {
    /// `None` if it has ended, was cancelled, or has gone with its table.
    pub async fn open_maintenance(&self, id: Uuid) -> Result<Option<(MaintenanceJob, Intent)>> {
        let sql = "SELECT job, intent FROM maintenance WHERE id = $1 AND is_open";
        let Some(row) = self.db().fetch_optional(sql, params![id]).await? else {
            return Ok(None);
        };
        Ok(Some((
            row.json("job")?,
            row.optional_json("intent")?.unwrap_or_default(),
        )))
    }

    /// Returns false if it has been cancelled, and then keeps only its counts. Without an `intent`, the last one stands.
    pub async fn note_maintenance(
        &self,
        id: Uuid,
        job: &MaintenanceJob,
        intent: Option<&Intent>,
    ) -> Result<bool> {
        let goes_on = job.state == MaintenanceState::Running;
        let intent = intent.map(to_json).transpose()?;
        let sql = "UPDATE maintenance SET job = $2, is_open = $3, intent = CASE WHEN $3 THEN COALESCE($4, intent) END
                   WHERE id = $1 AND is_open";
        let mut tx = self.db().begin().await?;
        let was_open = tx
            .execute(sql, params![id, &to_json(job)?, goes_on, intent.as_deref()])
            .await?;
        if !was_open {
            let cancelled = MaintenanceJob {
                state: MaintenanceState::Cancelled,
                error: None,
                ..job.clone()
            };
            tx.execute(
                "UPDATE maintenance SET job = $2 WHERE id = $1",
                params![id, &to_json(&cancelled)?],
            )
            .await?;
        }
        tx.commit().await.map(|()| was_open)
    }
}

/// The part of the store that lists the maintenance jobs of a whole catalog.
pub struct CatalogJobs<'a> {
    store: &'a Store,
    catalog: Uuid,
}

impl<'a> CatalogJobs<'a> {
    pub fn new(store: &'a Store, catalog: Uuid) -> Self {
        Self { store, catalog }
    }

    /// The latest jobs of all a catalog's tables, newest first.
    pub async fn list(&self) -> Result<Vec<TableJob>> {
        let sql = "SELECT m.job, m.is_open, n.path, t.name FROM maintenance AS m JOIN tabulars AS t ON t.id = m.tabular_id
                   JOIN namespaces AS n ON n.id = t.namespace_id WHERE n.catalog_id = $1 ORDER BY m.id DESC LIMIT $2";
        let mut jobs = Vec::new();
        for row in self
            .store
            .db()
            .fetch(sql, params![self.catalog, KEPT])
            .await?
        {
            let table = TableIdentifier {
                namespace: Namespace::from_path(row.get("path")?)?.to_vec(),
                name: row.get("name")?,
            };
            jobs.push(TableJob {
                table,
                job: job_of(&row)?,
            });
        }
        Ok(jobs)
    }
}
