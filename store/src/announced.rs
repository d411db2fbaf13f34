//! No transaction spans our database and an external catalog. So a change's records are stored before it is sent, and
//! reach the audit trail once its outcome is known, or once nobody is left to say.

use std::time::Duration;

use nunatak_api_spec::management::AuditRecord;
use nunatak_catalog::Result;
use uuid::Uuid;

use super::db::{DbResult, Transaction, params, to_json};
use super::{Store, millis};

/// Longer than an upstream is usually waited for. If an outcome comes after all, the change has two records.
const GIVEN_UP_AFTER: Duration = Duration::from_mins(2);
const IN_DOUBT: &str = "may not have happened";

pub(super) async fn insert(
    tx: &mut Transaction,
    id: Uuid,
    records: &[AuditRecord],
) -> DbResult<()> {
    tx.execute(
        "INSERT INTO announced_changes VALUES ($1, $2, (SELECT now_ms FROM clock))",
        params![id, &to_json(&records)?],
    )
    .await
    .map(drop)
}

pub(super) async fn remove(tx: &mut Transaction, id: Uuid) -> DbResult<()> {
    tx.execute("DELETE FROM announced_changes WHERE id = $1", params![id])
        .await
        .map(drop)
}

pub(super) fn mark_in_doubt(records: &mut [AuditRecord]) {
    for AuditRecord { detail, .. } in records {
        *detail = Some(
            detail
                .as_ref()
                .map_or(IN_DOUBT.into(), |detail| format!("{IN_DOUBT}: {detail}")),
        );
    }
}

impl Store {
    pub async fn record_abandoned_changes(&self) -> Result<()> {
        let before = self.now_ms().await? - millis(GIVEN_UP_AFTER);
        if self
            .db()
            .fetch(
                "SELECT 1 FROM announced_changes WHERE announced_ms < $1 LIMIT 1",
                params![before],
            )
            .await?
            .is_empty()
        {
            return Ok(());
        }
        let mut tx = self.db().begin().await?;
        for row in tx
            .fetch(
                "DELETE FROM announced_changes WHERE announced_ms < $1 RETURNING records",
                params![before],
            )
            .await?
        {
            tx.records.extend(row.json::<Vec<_>>("records")?);
        }
        mark_in_doubt(&mut tx.records);
        tx.commit().await
    }
}
