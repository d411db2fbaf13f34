//! What the scheduler remembers of each table.

use std::collections::HashMap;

use nunatak_api_spec::management::MaintenanceOperation;
use nunatak_catalog::{Kind, Name, Result};
use uuid::Uuid;

use super::Store;
use super::db::{DbResult, Sql, Transaction, params};

/// So that the schedulers of all replicas together keep to the limit. SQLite has only one writer anyway.
const TAKE_TURN: Sql = Sql {
    postgres: "SELECT pg_advisory_xact_lock(7959386304131130114)",
    sqlite: "SELECT 1",
};
const OPEN_JOBS: &str = "SELECT count(*) AS jobs FROM maintenance WHERE is_open";

/// The last job that a policy has started for one table and operation.
#[derive(Debug, Clone)]
pub struct PolicyRun {
    pub stamp: String,
    pub started_ms: i64,
    pub again_ms: i64,
}

/// Returns false if there are `limit` jobs already, or another replica has started one since the run at `last_ms`.
pub(super) async fn claim(
    tx: &mut Transaction,
    (table, operation): (Uuid, MaintenanceOperation),
    run: &PolicyRun,
    last_ms: i64,
    limit: usize,
) -> DbResult<bool> {
    tx.execute(TAKE_TURN, params![]).await?;
    let open: i64 = tx
        .fetch_optional(OPEN_JOBS, params![])
        .await?
        .map_or(Ok(0), |row| row.get("jobs"))?;
    let sql = "INSERT INTO policy_runs VALUES ($1, $2, $3, $4, $5) ON CONFLICT (tabular_id, operation)
               DO UPDATE SET stamp = $3, started_ms = $4, again_ms = $5 WHERE policy_runs.started_ms = $6";
    let values = params![
        table,
        operation.as_str(),
        &run.stamp,
        run.started_ms,
        run.again_ms,
        last_ms
    ];
    Ok(open.unsigned_abs() < limit as u64 && tx.execute(sql, values).await?)
}

impl Store {
    pub async fn open_maintenance_jobs(&self) -> Result<u64> {
        let row = self.db().fetch_optional(OPEN_JOBS, params![]).await?;
        Ok(row
            .map_or(Ok(0), |row| row.get::<i64>("jobs"))?
            .unsigned_abs())
    }

    /// Has the policy that started a job start another, whether or not the table changes.
    pub async fn repeat_policy_run(
        &self,
        job: Uuid,
        operation: MaintenanceOperation,
    ) -> Result<()> {
        let mut tx = self.db().begin().await?;
        let sql = "UPDATE policy_runs SET stamp = '' WHERE operation = $2 AND tabular_id = (SELECT tabular_id FROM maintenance WHERE id = $1)";
        tx.execute(sql, params![job, operation.as_str()]).await?;
        tx.commit().await
    }

    /// By table and the operation's name.
    pub async fn policy_runs_in(
        &self,
        namespace: Uuid,
    ) -> Result<HashMap<(Uuid, String), PolicyRun>> {
        let sql = "SELECT r.* FROM tabulars AS t JOIN policy_runs AS r ON r.tabular_id = t.id WHERE t.namespace_id = $1";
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

    /// The Iceberg tables in a managed namespace, each with its id and its metadata file.
    pub async fn table_pointers_in(&self, namespace: Uuid) -> Result<Vec<(Name, Uuid, String)>> {
        let sql = "SELECT id, name, metadata_file FROM tabulars WHERE namespace_id = $1 AND kind = $2 ORDER BY name_key";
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
