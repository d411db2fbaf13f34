//! Deletes the rows that only last for a while.

use std::time::Duration;

use nunatak_catalog::Result;

use crate::idempotency;
use nunatak_store::{Store, millis};

const EVERY: Duration = Duration::from_secs(60);

/// Works until its task is dropped.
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
        tokio::time::sleep(EVERY.min(audit_retention)).await;
    }
}

async fn delete_old_audit_records(store: &Store, retention: Duration) -> Result<()> {
    store
        .delete_audit_before(store.now_ms().await? - millis(retention))
        .await
}
