//! Stores when the scheduler last started a job for each table, so that it can tell when the next
//! one is due.

use std::collections::HashMap;

use nunatak_api_spec::management::MaintenanceOperation;
use nunatak_catalog::{Kind, Name, Result};
use uuid::Uuid;

use crate::Store;
use crate::db::{DbResult, Sql, Transaction, params};

/// Makes the schedulers of all replicas start jobs one at a time, so that together they keep to the
/// limit. SQLite needs no lock, because it has only one writer.
const LOCK: Sql = Sql {
    postgres: "SELECT pg_advisory_xact_lock(7959386304131130114)",
    sqlite: "SELECT 1",
};
const OPEN_JOBS: &str = "SELECT count(*) AS jobs FROM maintenance WHERE is_open";

/// The last job that a policy has started for one table and operation.
#[derive(Debug, Clone)]
pub struct PolicyRun {
    /// Identifies the state of the table and the policy. A different stamp calls for a new run.
    pub stamp: String,
    pub started_ms: i64,
    /// When to run again even if the stamp is unchanged, or 0 for never.
    pub again_ms: i64,
}

/// Records `run` as the table's latest. Returns false if `limit` jobs are open already, or if
/// another replica has started a job since the run at `last_ms`.
pub(crate) async fn claim(
    tx: &mut Transaction,
    table: Uuid,
    operation: MaintenanceOperation,
    run: &PolicyRun,
    last_ms: i64,
    limit: usize,
) -> DbResult<bool> {
    tx.execute(LOCK, params![]).await?;
    let open: i64 = tx
        .fetch_optional(OPEN_JOBS, params![])
        .await?
        .map_or(Ok(0), |row| row.get("jobs"))?;
    if open.unsigned_abs() >= limit as u64 {
        return Ok(false);
    }
    let sql = "INSERT INTO policy_runs
               VALUES ($1, $2, $3, $4, $5)
               ON CONFLICT (tabular_id, operation)
               DO UPDATE SET stamp = $3, started_ms = $4, again_ms = $5
               WHERE policy_runs.started_ms = $6";
    let values = params![
        table,
        operation.as_str(),
        &run.stamp,
        run.started_ms,
        run.again_ms,
        last_ms
    ];
    tx.execute(sql, values).await
}

impl Store {
    /// Counts the maintenance jobs that are waiting or running, in all catalogs.
    pub async fn open_maintenance_jobs(&self) -> Result<u64> {
        let row = self.db().fetch_optional(OPEN_JOBS, params![]).await?;
        let open: i64 = row.map_or(Ok(0), |row| row.get("jobs"))?;
        Ok(open.unsigned_abs())
    }

    /// Makes the policy that started a job start another, whether or not the table changes.
    pub async fn repeat_policy_run(
        &self,
        job: Uuid,
        operation: MaintenanceOperation,
    ) -> Result<()> {
        let mut tx = self.db().begin().await?;
        let sql = "UPDATE policy_runs
                   SET stamp = ''
                   WHERE operation = $2
                     AND tabular_id = (SELECT tabular_id FROM maintenance WHERE id = $1)";
        tx.execute(sql, params![job, operation.as_str()]).await?;
        tx.commit().await
    }

    /// Returns the last runs on a namespace's tables, keyed by the table's id and the operation's
    /// name.
    pub async fn policy_runs_in(
        &self,
        namespace: Uuid,
    ) -> Result<HashMap<(Uuid, String), PolicyRun>> {
        let sql = "SELECT r.*
                   FROM tabulars AS t
                   JOIN policy_runs AS r ON r.tabular_id = t.id
                   WHERE t.namespace_id = $1";
        let mut runs = HashMap::new();
        for row in self.db().fetch(sql, params![namespace]).await? {
            let run = PolicyRun {
                stamp: row.get("stamp")?,
                started_ms: row.get("started_ms")?,
                again_ms: row.get("again_ms")?,
            };
            runs.insert((row.get("tabular_id")?, row.get("operation")?), run);
        }
        Ok(runs)
    }

    /// Returns the name, id and metadata file of each Iceberg table in a managed namespace.
    pub async fn table_pointers_in(&self, namespace: Uuid) -> Result<Vec<(Name, Uuid, String)>> {
        let sql = "SELECT id, name, metadata_file
                   FROM tabulars
                   WHERE namespace_id = $1 AND kind = $2
                   ORDER BY name_key";
        let rows = self
            .db()
            .fetch(sql, params![namespace, Kind::Table.as_str()])
            .await?;
        rows.iter()
            .map(|row| {
                Ok((
                    Name::new(row.get::<&str>("name")?)?,
                    row.get("id")?,
                    row.get("metadata_file")?,
                ))
            })
            .collect()
    }
}
