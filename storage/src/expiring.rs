//! A cache for credentials, which are renewed long before they expire.

use std::hash::Hash;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use chrono::{DateTime, Utc};
use quick_cache::sync::Cache;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::{Error, Result};

/// The shortest time for which a credential is reused. Without it, a source whose credentials are
/// about to expire would be asked again without a pause.
const SHORTEST_USE: Duration = Duration::from_secs(1);
/// The longest time for which a credential is reused. Even one that never expires is fetched again,
/// since someone may have replaced it.
const LONGEST_USE: Duration = Duration::from_secs(6 * 3600);
/// How long a failed fetch is cached. If it were not, each waiting request would try again in turn.
const FAILURE_SHARED_FOR: Duration = Duration::from_millis(500);
/// How long a refusal is cached, and how long a renewal that has failed is put off. A refusal lasts
/// until someone changes a setting.
const PAUSE_BEFORE_ASKING_AGAIN: Duration = Duration::from_secs(5);
/// During an outage, the old credential is used for as long as it has this much time left.
const LEAST_USEFUL_LIFE: Duration = Duration::from_secs(60);
/// When one caller's renewal has taken this long, the others go on with the old credential.
const WAIT_FOR_RENEWAL: Duration = Duration::from_secs(2);

/// A credential, and when it stops working.
pub(crate) struct Expires<T> {
    pub value: T,
    pub expiry: DateTime<Utc>,
}

impl<T> Expires<T> {
    fn time_left(&self) -> Duration {
        (self.expiry - Utc::now()).to_std().unwrap_or_default()
    }

    fn is_useful(&self) -> bool {
        self.time_left() > LEAST_USEFUL_LIFE
    }
}

struct Entry<T> {
    outcome: Result<Arc<Expires<T>>>,
    renew_at: Instant,
    /// This is held by the one caller who is fetching the entry's successor.
    renewal: Mutex<()>,
    renewal_began: OnceLock<Instant>,
}

impl<T> Entry<T> {
    fn is_due(&self) -> bool {
        self.renew_at <= Instant::now()
    }
}

/// Caches one credential of type `T` for each key.
pub(crate) struct CredentialCache<K, T> {
    entries: Cache<K, Arc<Entry<T>>>,
    /// A credential is renewed when it has this much time left, if that comes before half its life.
    margin: Duration,
}

impl<K: Clone + Eq + Hash, T> CredentialCache<K, T> {
    pub fn new(capacity: usize) -> Self {
        Self::with_margin(capacity, Duration::ZERO)
    }

    pub fn with_margin(capacity: usize, margin: Duration) -> Self {
        Self {
            entries: Cache::new(capacity),
            margin,
        }
    }

    /// Returns the cached credential during the first half of its life, and otherwise runs `fetch`
    /// for a new one. Concurrent misses share one fetch. If its source is down, the old credential
    /// is returned until shortly before it expires.
    pub async fn get<F>(&self, key: &K, fetch: impl FnOnce() -> F) -> Result<Arc<Expires<T>>>
    where
        F: Future<Output = Result<Expires<T>>>,
    {
        // Fetching is rare and its future is large. The box keeps it out of every caller's.
        let fetch = || Box::pin(fetch());
        if let Some(entry) = self.entries.get(key) {
            match &entry.outcome {
                outcome if !entry.is_due() => return outcome.clone(),
                Ok(old) if old.is_useful() => return self.renew(key, &entry, old, fetch).await,
                _ => self.entries.remove_if(key, |entry| entry.is_due()),
            };
        }
        let fill = async { Ok::<_, Error>(Arc::new(self.entry_for(fetch().await, None))) };
        let entry = self.entries.get_or_insert_async(key, fill).await?;
        entry.outcome.clone()
    }

    /// Replaces an entry whose credential still works. The entry stays in the cache meanwhile, so
    /// that a source that hangs holds up only one caller, and an abandoned call loses nothing.
    async fn renew<F>(
        &self,
        key: &K,
        entry: &Entry<T>,
        old: &Arc<Expires<T>>,
        fetch: impl FnOnce() -> F,
    ) -> Result<Arc<Expires<T>>>
    where
        F: Future<Output = Result<Expires<T>>>,
    {
        let began = *entry.renewal_began.get_or_init(Instant::now);
        let Ok(_turn) = timeout_at(began + WAIT_FOR_RENEWAL, entry.renewal.lock()).await else {
            return Ok(Arc::clone(old));
        };
        if let Some(successor) = self.entries.get(key).filter(|entry| !entry.is_due()) {
            return successor.outcome.clone();
        }
        let successor = Arc::new(self.entry_for(fetch().await, Some(Arc::clone(old))));
        self.entries.insert(key.clone(), Arc::clone(&successor));
        successor.outcome.clone()
    }

    fn entry_for(&self, fetched: Result<Expires<T>>, old: Option<Arc<Expires<T>>>) -> Entry<T> {
        let old = old.filter(|old| old.is_useful());
        let (outcome, usable_for) = match (fetched, old) {
            (Ok(fresh), _) => {
                let left = fresh.time_left();
                let usable_for = (left / 2).min(left.saturating_sub(self.margin));
                (
                    Ok(fresh.into()),
                    usable_for.clamp(SHORTEST_USE, LONGEST_USE),
                )
            }
            (Err(error @ Error::Failed { .. }), Some(old)) => {
                tracing::warn!(%error, "cannot renew a credential; the old one is still in use");
                (Ok(old), PAUSE_BEFORE_ASKING_AGAIN)
            }
            (Err(error @ Error::Rejected { .. }), _) => (Err(error), PAUSE_BEFORE_ASKING_AGAIN),
            (Err(error), _) => (Err(error), FAILURE_SHARED_FOR),
        };
        Entry {
            outcome,
            renew_at: Instant::now() + usable_for,
            renewal: Mutex::default(),
            renewal_began: OnceLock::new(),
        }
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
            let fetch = move || async move {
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

    fn lasting(minutes: u64, value: u8) -> std::future::Ready<Result<Expires<u8>>> {
        let expiry = Utc::now() + Duration::from_mins(minutes);
        std::future::ready(Ok(Expires { value, expiry }))
    }

    #[tokio::test(start_paused = true)]
    async fn the_old_credential_bridges_an_outage_but_not_a_refusal_or_its_last_minute() {
        let outage = Error::failed("STS", "it answered 503");
        let refusal = Error::Rejected {
            service: "STS".into(),
            answer: "403".into(),
        };
        for (minutes, error, is_bridged) in [
            (60, &outage, true),
            (1, &outage, false),
            (60, &refusal, false),
        ] {
            let cache = CredentialCache::new(10);
            cache.get(&(), || lasting(minutes, 1)).await.unwrap();
            for _ in 0..2 {
                tokio::time::sleep(Duration::from_mins(31)).await;
                let during = cache.get(&(), || async { Err(error.clone()) }).await;
                assert_eq!(during.is_ok(), is_bridged, "{minutes} {error}");
            }
            tokio::time::sleep(PAUSE_BEFORE_ASKING_AGAIN).await;
            assert_eq!(cache.get(&(), || lasting(60, 2)).await.unwrap().value, 2);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_renewal_that_hangs_or_is_abandoned_does_not_cost_the_old_credential() {
        let cache = CredentialCache::new(10);
        cache.get(&(), || lasting(60, 1)).await.unwrap();
        tokio::time::sleep(Duration::from_mins(31)).await;
        tokio::select! {
            biased;
            _ = cache.get(&(), std::future::pending) => panic!("the fetch never ends"),
            () = tokio::time::sleep(Duration::from_secs(10)) => panic!("the second caller waits"),
            second = cache.get(&(), || lasting(60, 2)) => assert_eq!(second.unwrap().value, 1),
        }
        let outage = || async { Err(Error::failed("STS", "it answered 503")) };
        assert_eq!(cache.get(&(), outage).await.unwrap().value, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_credential_is_not_reused_within_the_margin() {
        let cache = CredentialCache::with_margin(10, Duration::from_mins(6));
        cache.get(&(), || lasting(8, 1)).await.unwrap();
        tokio::time::sleep(Duration::from_secs(100)).await;
        assert_eq!(cache.get(&(), || lasting(8, 2)).await.unwrap().value, 1);
        tokio::time::sleep(Duration::from_secs(30)).await;
        assert_eq!(cache.get(&(), || lasting(8, 2)).await.unwrap().value, 2);
    }
}
