//! A cache for credentials, which are renewed long before they expire.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::Result;

/// Keeps a source whose credentials are all but spent from being asked without pause.
const SHORTEST_USE: Duration = Duration::from_secs(1);
/// For credentials that do not expire, since someone may still replace them.
const LONGEST_USE: Duration = Duration::from_secs(6 * 3600);
/// How long a failure is shared. Without that, each waiting request would ask again, one after another.
const FAILURE_SHARED_FOR: Duration = Duration::from_millis(500);

/// A credential, and when it stops working.
pub(crate) struct Expires<T>(pub T, pub DateTime<Utc>);

struct Entry<T> {
    outcome: Result<Arc<Expires<T>>>,
    renew_at: Instant,
}

pub(crate) struct Expiring<K, T>(Cache<K, Arc<Entry<T>>>);

impl<K: Clone + Eq + Hash, T> Expiring<K, T> {
    pub fn new(capacity: usize) -> Self {
        Self(Cache::new(capacity))
    }

    /// A credential with at least half its lifetime left. Concurrent misses share one `fetch`.
    pub async fn get(
        &self,
        key: &K,
        fetch: impl Future<Output = Result<Expires<T>>>,
    ) -> Result<Arc<Expires<T>>> {
        if let Some(entry) = self
            .0
            .get(key)
            .filter(|entry| entry.renew_at > Instant::now())
        {
            return entry.outcome.clone();
        }
        self.0
            .remove_if(key, |entry| entry.renew_at <= Instant::now());
        let fill = async {
            let outcome = fetch.await.map(Arc::new);
            let usable_for = outcome.as_ref().map_or(FAILURE_SHARED_FOR, |fresh| {
                ((fresh.1 - Utc::now()).to_std().unwrap_or_default() / 2)
                    .clamp(SHORTEST_USE, LONGEST_USE)
            });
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
        let cache = Expiring::new(10);
        let fetches = AtomicU32::new(0);
        let get = |key: u8| {
            let cache = &cache;
            let fetches = &fetches;
            let fetch = async move {
                tokio::time::sleep(Duration::from_millis(10)).await;
                Ok(Expires(
                    fetches.fetch_add(1, Ordering::Relaxed),
                    Utc::now() + Duration::from_secs(3600),
                ))
            };
            async move { cache.get(&key, fetch).await.unwrap().0 }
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
