//! Deletes the rows that only last for a while.

use std::time::Duration;

use nunatak_catalog::now_ms;

use crate::idempotency;
use crate::store::Store;

const EVERY: Duration = Duration::from_secs(60);

/// Works until its task is dropped.
pub async fn sweep(store: Store) {
    loop {
        // The store has logged any error, and the next round will try again.
        drop(store.delete_keys_before(now_ms() - idempotency::KEPT_MS).await);
        drop(store.delete_expired_plans().await);
        drop(store.delete_expired_holds().await);
        drop(store.delete_expired_sessions().await);
        drop(store.record_abandoned_changes().await);
        tokio::time::sleep(EVERY).await;
    }
}
