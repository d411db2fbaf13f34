//! Keeps the audit records of changes that are being sent to an external catalog.
//!
//! No transaction spans our database and the upstream. So the records are stored here before the
//! change is sent. They move to the audit trail once its outcome is known, or, if no replica
//! reports an outcome in time, with a note that the change may not have happened.

use std::time::Duration;

use nunatak_api_spec::management::AuditEntry;
use nunatak_catalog::Result;
use uuid::Uuid;

use crate::db::{DbResult, Transaction, params, to_json};
use crate::{Store, millis};

/// How long to wait for an outcome, which is longer than the usual timeout for an upstream. If the
/// outcome arrives after all, the change has two records.
const ABANDONED_AFTER: Duration = Duration::from_mins(2);
const IN_DOUBT: &str = "may not have happened";

pub(crate) async fn insert(tx: &mut Transaction, id: Uuid, records: &[AuditEntry]) -> DbResult<()> {
    let sql = "INSERT INTO announced_changes VALUES ($1, $2, (SELECT now_ms FROM clock))";
    tx.execute(sql, params![id, &to_json(&records)?]).await?;
    Ok(())
}

pub(crate) async fn remove(tx: &mut Transaction, id: Uuid) -> DbResult<()> {
    tx.execute("DELETE FROM announced_changes WHERE id = $1", params![id])
        .await?;
    Ok(())
}

/// Notes in each record that its change may not have happened.
pub(crate) fn mark_in_doubt(records: &mut [AuditEntry]) {
    for AuditEntry { detail, .. } in records {
        *detail = Some(match detail {
            Some(detail) => format!("{IN_DOUBT}: {detail}"),
            None => IN_DOUBT.into(),
        });
    }
}

impl Store {
    /// Moves the records whose outcome was never reported to the audit trail, marked as in doubt.
    pub async fn record_abandoned_changes(&self) -> Result<()> {
        let before = self.now_ms().await? - millis(ABANDONED_AFTER);
        let find_any = "SELECT 1 FROM announced_changes WHERE announced_ms < $1 LIMIT 1";
        while !self.db().fetch(find_any, params![before]).await?.is_empty() {
            let mut tx = self.db().begin().await?;
            let take = "DELETE FROM announced_changes
                        WHERE id IN
                          (SELECT id FROM announced_changes WHERE announced_ms < $1 LIMIT 100)
                        RETURNING records";
            for row in tx.fetch(take, params![before]).await? {
                tx.records.extend(row.json::<Vec<_>>("records")?);
            }
            mark_in_doubt(&mut tx.records);
            tx.commit().await?;
        }
        Ok(())
    }
}
