//! Slows the guessing of secrets.
//!
//! Failures are counted for each pair of client id and source address, so someone who guesses from
//! another address never delays the secret's owner. If both have the same address, as they do
//! behind a proxy, the owner of a chosen secret waits in the same queue as the guesser, and is
//! turned away only while that queue is full.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nunatak_catalog::{ErrorKind, Result};
use quick_cache::sync::Cache;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const TRACKED_SOURCES: usize = 10_000;
/// Delays begin after this many failures, and double with each further failure.
const FREE_FAILURES: u32 = 5;
const FIRST_DELAY: Duration = Duration::from_millis(125);
const LONGEST_DELAY: Duration = Duration::from_secs(1);
/// A source's failures are forgotten once it has had none for this long.
const FORGIVEN_AFTER: Duration = Duration::from_secs(300);
const ATTEMPTS_AT_ONCE: usize = 4;
/// The longest queue at a source that is being slowed. This bounds both the wait and the memory.
const MAX_WAITING: usize = 100;

pub(super) struct Throttle(Cache<(String, IpAddr), Arc<Source>>);

/// The state of one client id at one address.
struct Source {
    /// Limits how many attempts run at once, so that guessing in parallel cannot evade the delay.
    turns: Arc<Semaphore>,
    failures: Mutex<Failures>,
}

struct Failures {
    count: u32,
    latest: Instant,
}

/// Permission to check one secret.
pub(super) struct Attempt {
    source: Arc<Source>,
    _turn: OwnedSemaphorePermit,
}

fn delay_after(failures: u32) -> Duration {
    let Some(excess) = failures.checked_sub(FREE_FAILURES) else {
        return Duration::ZERO;
    };
    FIRST_DELAY
        .saturating_mul(2u32.saturating_pow(excess))
        .min(LONGEST_DELAY)
}

impl Source {
    fn new() -> Self {
        Self {
            turns: Arc::new(Semaphore::new(ATTEMPTS_AT_ONCE)),
            failures: Mutex::new(Failures {
                count: 0,
                latest: Instant::now(),
            }),
        }
    }

    /// Locks the record of failures, having cleared it if the latest failure was long ago.
    fn recent_failures(&self) -> MutexGuard<'_, Failures> {
        let mut failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        if failures.latest.elapsed() > FORGIVEN_AFTER {
            failures.count = 0;
        }
        failures
    }

    fn failure_count(&self) -> u32 {
        self.recent_failures().count
    }
}

impl Throttle {
    pub fn new() -> Self {
        Self(Cache::new(TRACKED_SOURCES))
    }

    /// Waits until a secret may be checked. The delay comes before the check, because a guesser
    /// could otherwise take every slow answer for a failure and hang up without waiting.
    pub async fn begin(&self, client_id: &str, address: IpAddr) -> Result<Attempt> {
        let busy = || {
            ErrorKind::TooManyRequests
                .with("Too many logins with this client id have failed; try again shortly")
        };
        let key = (client_id.to_owned(), address);
        let source = self
            .0
            .get_or_insert_with::<_, nunatak_catalog::Error>(&key, || {
                Ok(Arc::new(Source::new()))
            })?;
        // Every attempt that is waiting or running holds a reference to its source.
        if source.failure_count() >= FREE_FAILURES && Arc::strong_count(&source) > MAX_WAITING {
            return Err(busy());
        }
        let turn = Arc::clone(&source.turns)
            .acquire_owned()
            .await
            .map_err(|_| busy())?;
        let delay = delay_after(source.failure_count());
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        Ok(Attempt {
            source,
            _turn: turn,
        })
    }
}

impl Attempt {
    /// Records that the secret was wrong.
    pub fn failed(self) {
        let mut failures = self.source.recent_failures();
        failures.count = failures.count.saturating_add(1);
        failures.latest = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    const HERE: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

    /// Begins an attempt, and returns the milliseconds that it waited. The time is exact, because
    /// tokio's paused clock moves only by what is slept.
    async fn wait_for(throttle: &Throttle, client_id: &str, address: IpAddr) -> (u128, Attempt) {
        let start = tokio::time::Instant::now();
        let attempt = throttle.begin(client_id, address).await.unwrap();
        (start.elapsed().as_millis(), attempt)
    }

    #[tokio::test(start_paused = true)]
    async fn failures_slow_only_their_own_client_id_and_source() {
        let throttle = Throttle::new();
        let mut waits = Vec::new();
        for _ in 0..10 {
            let (waited, attempt) = wait_for(&throttle, "root", HERE).await;
            waits.push(waited);
            attempt.failed();
        }
        assert_eq!(waits, [0, 0, 0, 0, 0, 125, 250, 500, 1000, 1000]);
        assert_eq!(wait_for(&throttle, "other", HERE).await.0, 0);
        assert_eq!(
            wait_for(&throttle, "root", Ipv4Addr::new(127, 0, 0, 2).into())
                .await
                .0,
            0
        );
    }

    #[tokio::test(start_paused = true)]
    async fn guessing_in_parallel_is_no_faster_and_its_queue_is_bounded() {
        let throttle = Throttle::new();
        for _ in 0..10 {
            throttle.begin("root", HERE).await.unwrap().failed();
        }
        let start = tokio::time::Instant::now();
        let guess = |_| async { throttle.begin("root", HERE).await.map(Attempt::failed) };
        let checked = futures_util::future::join_all((0..500).map(guess))
            .await
            .iter()
            .flatten()
            .count();
        assert!(checked < MAX_WAITING, "{checked}");
        assert!(
            start.elapsed() >= LONGEST_DELAY * u32::try_from(checked / ATTEMPTS_AT_ONCE).unwrap()
        );
    }
}
