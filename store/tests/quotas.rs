//! A caller's console sessions have a quota.
#![cfg(test)]

use std::time::Duration;

use nunatak_store::{DatabaseUrl, Store};

#[tokio::test]
async fn an_owners_oldest_sessions_make_way() {
    let store = Store::open(&DatabaseUrl::Memory, &Default::default())
        .await
        .unwrap();
    let identity = "x".repeat(6 << 20);
    for (hash, owner) in [(0, "other"), (1, "ana"), (2, "ana"), (3, "ana"), (4, "ana")] {
        let lifetime = Duration::from_hours(1);
        store
            .create_session(&[hash], owner, &identity, lifetime)
            .await
            .unwrap();
    }
    for hash in 0..5 {
        let session = store.session::<String>(&[hash]).await.unwrap();
        assert_eq!(session.is_some(), hash != 1, "session {hash}");
    }
}
