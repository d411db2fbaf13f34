//! Stores why a table's last job of each kind failed or skipped work, until the cause may have gone.
//!
//! A policy starts no second job on an unchanged table. But a cause can also lie outside the table:
//! in the server's version or settings, in the catalog's settings, or in storage. So a *hindrance*
//! lapses when one of the first three changes, or after some time, and the policy then tries again.

use std::time::Duration;

use nunatak_api_spec::management::{MaintenanceOperation, Obstacle};
use nunatak_catalog::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::db::{DbResult, Transaction, params, to_json};
use crate::entities::collect;
use crate::{Store, health, millis};

/// It is stored as JSON, so its fields are a file format.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hindrance {
    pub obstacle: Obstacle,
    /// Whether the job failed. Otherwise it has finished, and skipped work.
    pub is_failure: bool,
    /// When the job ended, if a later commit to the table may remove the cause.
    pub holds_until_commit_after_ms: Option<i64>,
}

/// What the end of a job shows about the next job of its kind.
pub enum Lesson {
    /// Nothing stands in its way.
    Unhindered,
    Hindered {
        hindrance: Hindrance,
        /// Describes the version and the settings of the process that ran the job.
        setup: String,
        lapses_after: Duration,
    },
}

pub(crate) async fn learn(
    tx: &mut Transaction,
    table: Uuid,
    operation: MaintenanceOperation,
    lesson: &Lesson,
) -> DbResult<()> {
    let was_hindered = remove(tx, table, operation.as_str()).await?;
    let Lesson::Hindered {
        hindrance,
        setup,
        lapses_after,
    } = lesson
    else {
        if was_hindered {
            health::make_due(tx, table).await?;
        }
        return Ok(());
    };
    let sql = "INSERT INTO hindrances
               SELECT t.id, $2, $3, c.version, (SELECT now_ms FROM clock) + $4, $5
               FROM tabulars AS t
               JOIN namespaces AS n ON n.id = t.namespace_id
               JOIN catalogs AS c ON c.id = n.catalog_id
               WHERE t.id = $1";
    let hindrance = to_json(hindrance)?;
    let values = params![
        table,
        operation.as_str(),
        setup,
        millis(*lapses_after),
        &hindrance
    ];
    tx.execute(sql, values).await?;
    health::make_due(tx, table).await
}

async fn remove(tx: &mut Transaction, table: Uuid, operation: &str) -> DbResult<bool> {
    let sql = "DELETE FROM hindrances WHERE tabular_id = $1 AND operation = $2";
    tx.execute(sql, params![table, operation]).await
}

impl Store {
    /// Returns those of a table's hindrances that neither time nor its catalog has made lapse.
    pub async fn hindrances_of(&self, table: Uuid, catalog_version: i64) -> Result<Vec<Hindrance>> {
        let sql = "SELECT hindrance
                   FROM hindrances
                   WHERE tabular_id = $1 AND catalog_version = $2
                     AND retry_ms > (SELECT now_ms FROM clock)
                   ORDER BY operation";
        let values = params![table, catalog_version];
        let rows = self.db().fetch(sql, values).await?;
        collect(rows, |row| row.json("hindrance"))
    }

    /// Deletes the hindrances that have lapsed, and makes policies try those jobs again. A process
    /// that has just started gives its `setup`, which describes its version and its settings.
    pub async fn retry_hindered_jobs(&self, setup: Option<&str>) -> Result<()> {
        let lapsed = "SELECT h.tabular_id, h.operation
                      FROM hindrances AS h
                      JOIN tabulars AS t ON t.id = h.tabular_id
                      JOIN namespaces AS n ON n.id = t.namespace_id
                      JOIN catalogs AS c ON c.id = n.catalog_id
                      WHERE h.setup <> COALESCE($1, h.setup) OR h.catalog_version <> c.version
                        OR h.retry_ms <= (SELECT now_ms FROM clock)
                      LIMIT 100";
        let repeat = "UPDATE policy_runs SET stamp = '' WHERE tabular_id = $1 AND operation = $2";
        loop {
            let rows = self.db().fetch(lapsed, params![setup]).await?;
            if rows.is_empty() {
                return Ok(());
            }
            let mut tx = self.db().begin().await?;
            for row in rows {
                let table: Uuid = row.get("tabular_id")?;
                let operation: &str = row.get("operation")?;
                if remove(&mut tx, table, operation).await? {
                    tx.execute(repeat, params![table, operation]).await?;
                    health::make_due(&mut tx, table).await?;
                }
            }
            tx.commit().await?;
        }
    }
}
