//! A cache for credentials, which are renewed long before they expire.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::Result;

/// The shortest time for which a credential is reused. Without it, a source whose credentials are
/// about to expire would be asked again without a pause.
const SHORTEST_USE: Duration = Duration::from_secs(1);
/// The longest time for which a credential is reused. Even one that never expires is fetched again,
/// since someone may have replaced it.
const LONGEST_USE: Duration = Duration::from_secs(6 * 3600);
/// How long a failed fetch is cached. If it were not, each waiting request would try again in turn.
const FAILURE_SHARED_FOR: Duration = Duration::from_millis(500);

/// A credential, and when it stops working.
pub(crate) struct Expires<T> {
    pub value: T,
    pub expiry: DateTime<Utc>,
}

impl<T> Expires<T> {
    /// Returns how long to reuse the credential, which is normally half of its remaining life.
    fn reusable_for(&self) -> Duration {
        let remaining = (self.expiry - Utc::now()).to_std().unwrap_or_default();
        (remaining / 2).clamp(SHORTEST_USE, LONGEST_USE)
    }
}

struct Entry<T> {
    outcome: Result<Arc<Expires<T>>>,
    renew_at: Instant,
}

/// Caches one credential of type `T` for each key.
pub(crate) struct CredentialCache<K, T>(Cache<K, Arc<Entry<T>>>);

impl<K: Clone + Eq + Hash, T> CredentialCache<K, T> {
    pub fn new(capacity: usize) -> Self {
        Self(Cache::new(capacity))
    }

    /// Returns the cached credential during the first half of its life, and otherwise runs `fetch`
    /// for a new one. Concurrent misses share one fetch.
    pub async fn get(
        &self,
        key: &K,
        fetch: impl Future<Output = Result<Expires<T>>>,
    ) -> Result<Arc<Expires<T>>> {
        if let Some(entry) = self.0.get(key)
            && entry.renew_at > Instant::now()
        {
            return entry.outcome.clone();
        }
        self.0
            .remove_if(key, |entry| entry.renew_at <= Instant::now());
        let fill = async {
            let outcome = fetch.await.map(Arc::new);
            let usable_for = match &outcome {
                Ok(fresh) => fresh.reusable_for(),
                Err(_) => FAILURE_SHARED_FOR,
            };
            Ok::<_, crate::Error>(Arc::new(Entry {
                outcome,
                renew_at: Instant::now() + usable_for,
            }))
        };
        self.0.get_or_insert_async(key, fill).await?.outcome.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn misses_are_merged_and_a_credential_is_renewed_at_half_its_life() {
        let cache = CredentialCache::new(10);
        let fetches = AtomicU32::new(0);
        let get = |key: u8| {
            let cache = &cache;
            let fetches = &fetches;
            let fetch = async move {
                tokio::time::sleep(Duration::from_millis(10)).await;
                Ok(Expires {
                    value: fetches.fetch_add(1, Ordering::Relaxed),
                    expiry: Utc::now() + Duration::from_secs(3600),
                })
            };
            async move { cache.get(&key, fetch).await.unwrap().value }
        };
        assert_eq!(
            futures_util::future::join_all([1; 20].map(get)).await,
            [0; 20]
        );
        assert_eq!(get(2).await, 1);
        tokio::time::sleep(Duration::from_secs(29 * 60)).await;
        assert_eq!(get(1).await, 0);
        tokio::time::sleep(Duration::from_secs(2 * 60)).await;
        assert_eq!(
            futures_util::future::join_all([1; 20].map(get)).await,
            [2; 20]
        );
    }
}
