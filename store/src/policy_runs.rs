//! Stores when the scheduler last started a job for each table, so that it can tell when the next
//! one is due.

use std::collections::HashMap;
use std::time::Duration;

use nunatak_api_spec::management::MaintenanceOperation;
use nunatak_catalog::{Kind, Name, Result};
use uuid::Uuid;

use crate::db::{DbResult, Row, Sql, Transaction, params};
use crate::{Lane, Store, millis};

/// Makes the schedulers of all replicas start jobs one at a time, so that together they keep to the
/// limit. SQLite needs no lock, because it has only one writer.
const LOCK: Sql = Sql {
    postgres: "SELECT pg_advisory_xact_lock(7959386304131130114)",
    sqlite: "SELECT 1",
};

/// Up to this age, a job holds its slot against every queue and catalog.
const SHORT_JOB_MS: i64 = 5000;
/// Policies add no job to a lane while this many of its jobs are waiting to retry. So a catalog
/// whose storage is down collects only a few.
const MAX_RETRYING: i64 = 8;

/// Counts the open maintenance jobs that stand in the way of a new one in queue `$1` of catalog
/// `$2`.
///
/// A job that is waiting to retry holds no slot. One that has failed before or has stalled holds
/// its slot only against its own catalog. One that is older than `$3` milliseconds holds it only
/// against its own queue, and, if it was started by hand, only against its own catalog.
const SLOTS_TAKEN: &str = "
    SELECT count(*) FILTER (WHERE is_own AND NOT is_retrying AND (is_short OR is_in_queue)) AS own,
      count(*) FILTER (WHERE is_own AND is_retrying AND is_in_queue) AS retrying,
      count(*) FILTER (WHERE NOT is_own AND is_healthy
                         AND (is_short OR (is_in_queue AND is_by_policy))) AS others
    FROM (SELECT j.is_by_policy,
            COALESCE(j.queue = $1, TRUE) AS is_in_queue,
            COALESCE(j.catalog_id = $2, TRUE) AS is_own,
            j.created_ms > (SELECT now_ms FROM clock) - $3 AS is_short,
            j.failures > 0 AND j.open_attempt = 0 AS is_retrying,
            j.failures = 0 AND NOT j.is_stalled AS is_healthy
          FROM maintenance AS m
          JOIN jobs AS j ON j.id = m.id
          WHERE m.is_open) AS open_jobs";

/// The last job that a policy has started for one table and operation.
#[derive(Debug, Clone)]
pub struct PolicyRun {
    /// Identifies the state of the table and the policy. A different stamp calls for a new run.
    pub stamp: String,
    pub started_ms: i64,
    /// When to run again even if the stamp is unchanged, or 0 for never.
    pub again_ms: i64,
}

/// Whether a policy may start a job in a lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vacancy {
    Free,
    /// Other catalogs' jobs hold all the slots.
    TakenByOthers,
    /// There would be room but for the catalog's own jobs.
    TakenByOwn,
}

fn vacancy_in(row: Option<Row>, limit: usize) -> DbResult<Vacancy> {
    let count = |column| row.as_ref().map_or(Ok(0), |row| row.get::<i64>(column));
    let limit = i64::try_from(limit).unwrap_or(i64::MAX);
    let others = count("others")?;
    Ok(if others >= limit {
        Vacancy::TakenByOthers
    } else if others + count("own")? >= limit || count("retrying")? >= MAX_RETRYING.max(limit) {
        Vacancy::TakenByOwn
    } else {
        Vacancy::Free
    })
}

/// Takes the schedulers' lock until the end of the transaction.
pub(crate) async fn lock(tx: &mut Transaction) -> DbResult<()> {
    tx.execute(LOCK, params![]).await?;
    Ok(())
}

/// Whether a policy may start a job in the lane. The caller holds the lock.
pub(crate) async fn has_vacancy(tx: &mut Transaction, lane: Lane, limit: usize) -> DbResult<bool> {
    let values = params![lane.queue.as_str(), lane.catalog, SHORT_JOB_MS];
    let row = tx.fetch_optional(SLOTS_TAKEN, values).await?;
    Ok(vacancy_in(row, limit)? == Vacancy::Free)
}

/// Records `run` as the table's latest. Returns false if another replica has started a job since
/// the run at `last_ms`. The caller holds the lock.
pub(crate) async fn claim(
    tx: &mut Transaction,
    table: Uuid,
    operation: MaintenanceOperation,
    run: &PolicyRun,
    last_ms: i64,
) -> DbResult<bool> {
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
    /// Says whether a policy may start a job in the lane now.
    pub async fn vacancy(&self, lane: Lane, limit: usize) -> Result<Vacancy> {
        let values = params![lane.queue.as_str(), lane.catalog, SHORT_JOB_MS];
        let row = self.db().fetch_optional(SLOTS_TAKEN, values).await?;
        Ok(vacancy_in(row, limit)?)
    }

    /// Completes when a job of this process ends, fails or stalls after this call. The jobs of
    /// other replicas are found only by polling.
    pub fn slot_freed(&self) -> impl Future<Output = ()> + '_ {
        self.shared.slot_freed.notified()
    }

    /// Keeps the policy that started a job from starting another like it for `pause`.
    pub async fn postpone_policy_run(
        &self,
        job: Uuid,
        operation: MaintenanceOperation,
        pause: Duration,
    ) -> Result<()> {
        let mut tx = self.db().begin().await?;
        let sql = "UPDATE policy_runs
                   SET started_ms = (SELECT now_ms FROM clock) + $3
                   WHERE operation = $2
                     AND tabular_id = (SELECT tabular_id FROM maintenance WHERE id = $1)";
        tx.execute(sql, params![job, operation.as_str(), millis(pause)])
            .await?;
        tx.commit().await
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
