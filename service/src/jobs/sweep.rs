//! Deletes expired rows: idempotency keys, scan plans, holds on dropped tables, console sessions
//! and old audit records. It also completes the audit records of changes that were abandoned.

use std::time::Duration;

use nunatak_catalog::Result;
use nunatak_store::{Store, millis};

use crate::idempotency;

const INTERVAL: Duration = Duration::from_secs(60);

/// Sweeps at intervals until this future is dropped. A step that fails does not stop the others.
pub async fn sweep(store: Store, audit_retention: Duration) {
    loop {
        let outcomes = [
            store.delete_keys_older_than(idempotency::KEPT_MS).await,
            store.delete_expired_plans().await,
            store.delete_expired_holds().await,
            store.delete_expired_sessions().await,
            store.record_abandoned_changes().await,
            delete_old_audit_records(&store, audit_retention).await,
        ];
        if let Some(error) = outcomes.into_iter().find_map(Result::err) {
            tracing::debug!(%error, "the next sweep will try again");
        }
        tokio::time::sleep(INTERVAL.min(audit_retention)).await;
    }
}

async fn delete_old_audit_records(store: &Store, retention: Duration) -> Result<()> {
    let cutoff_ms = store.now_ms().await? - millis(retention);
    store.delete_audit_before(cutoff_ms).await
}
