//! Slows the guessing of secrets.
//!
//! Attempts are counted for each client id and source address, so a guesser elsewhere never delays the
//! owner. At the same address, as behind a proxy, the owner of a chosen secret waits its turn like anyone,
//! and is turned away only while the queue is full.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nunatak_catalog::{ErrorKind, Result};
use quick_cache::sync::Cache;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const TRACKED_SOURCES: usize = 10_000;
const FREE_FAILURES: u32 = 5;
const FIRST_DELAY: Duration = Duration::from_millis(125);
const LONGEST_DELAY: Duration = Duration::from_secs(1);
const FORGIVEN_AFTER: Duration = Duration::from_secs(300);
const ATTEMPTS_AT_ONCE: usize = 4;
/// Bounds the wait of a source that is being slowed, and the memory that it can hold.
const MAX_WAITING: usize = 100;

pub(super) struct Throttle(Cache<(String, IpAddr), Arc<Source>>);

struct Source {
    turns: Arc<Semaphore>,
    /// How many attempts have failed, and when the last did.
    failures: Mutex<(u32, Instant)>,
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
    /// Adds to the recent failures, and returns their number.
    fn count_failures(&self, added: u32) -> u32 {
        let (count, last) = &mut *self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        if last.elapsed() > FORGIVEN_AFTER {
            *count = 0;
        }
        if added > 0 {
            (*count, *last) = (count.saturating_add(added), Instant::now());
        }
        *count
    }
}

impl Throttle {
    pub fn new() -> Self {
        Self(Cache::new(TRACKED_SOURCES))
    }

    /// The wait comes before the check. After it, a guesser could hang up on every slow answer.
    pub async fn begin(&self, client_id: &str, address: IpAddr) -> Result<Attempt> {
        let busy = || {
            ErrorKind::TooManyRequests
                .with("Too many logins with this client id have failed; try again shortly")
        };
        let fresh = || {
            Ok(Arc::new(Source {
                turns: Semaphore::new(ATTEMPTS_AT_ONCE).into(),
                failures: (0, Instant::now()).into(),
            }))
        };
        let source = self.0.get_or_insert_with::<_, nunatak_catalog::Error>(
            &(client_id.to_owned(), address),
            fresh,
        )?;
        if source.count_failures(0) >= FREE_FAILURES && Arc::strong_count(&source) > MAX_WAITING {
            return Err(busy());
        }
        let turn = Arc::clone(&source.turns)
            .acquire_owned()
            .await
            .map_err(|_| busy())?;
        let delay = delay_after(source.count_failures(0));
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
    pub fn failed(self) {
        self.source.count_failures(1);
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    const HERE: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

    /// On tokio's paused clock, which moves only by what is slept.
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
