//! The memory that requests work in: parsed bodies, metadata whether it is cached or in use, and
//! replies on their way.
//!
//! Most work reserves in several steps. A commit reads a file, parses it, and makes the next
//! version. If every request could take its first step, the memory could fill with requests that
//! all wait for their second. Two rules prevent that:
//!
//! - A first step ([`WorkingMemory::admit`]) waits until there is room for the later ones too.
//! - Of the later steps ([`WorkingMemory::extend`]), only one at a time may wait for long. The
//!   others give up, which frees their memory for it.
//!
//! Every wait has a time limit, and ends in an error of the kind `Unavailable`. That kind matters:
//! callers take other kinds to mean that a file is damaged, and go on without it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;

use super::{Budget, Reservation};
use crate::{Error, ErrorKind, Result};

pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// How long a later step waits while another is waiting before it.
const LONGEST_WAIT_BEHIND_ANOTHER: Duration = Duration::from_secs(1);
/// A waiter also looks again this often, since a value that enters the cache becomes reclaimable
/// without any memory being released.
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(100);
/// Reservations up to this size may use the last sixteenth of the budget, which larger ones leave
/// free. So large requests cannot keep out ordinary ones.
const SMALL_BYTES: usize = 1 << 20;

/// Memory belongs to the process, and metadata is read from many places, so there is one of these.
static INSTALLED: OnceLock<WorkingMemory> = OnceLock::new();
static UNLIMITED: LazyLock<WorkingMemory> =
    LazyLock::new(|| WorkingMemory::new(Budget::new(usize::MAX / 8)));
static REFUSALS: AtomicU64 = AtomicU64::new(0);

/// The working memory of this process. It has no limit until one is [installed](WorkingMemory::install).
pub fn working() -> &'static WorkingMemory {
    INSTALLED.get().unwrap_or_else(|| &UNLIMITED)
}

/// How often work in this process has waited for memory in vain.
pub(super) fn refusal_count() -> u64 {
    REFUSALS.load(Ordering::Relaxed)
}

pub(super) fn count_refusal() {
    REFUSALS.fetch_add(1, Ordering::Relaxed);
    metrics::counter!("nunatak_memory_refusals_total").increment(1);
}

/// A [`Budget`], with the rules by which requests share it.
pub struct WorkingMemory {
    budget: Budget,
    first_steps: Mutex<()>,
    later_steps: Mutex<()>,
}

impl WorkingMemory {
    pub fn new(budget: Budget) -> Self {
        Self {
            budget,
            first_steps: Mutex::new(()),
            later_steps: Mutex::new(()),
        }
    }

    /// Makes this the memory that [`working`] returns. Only the first call has an effect.
    pub fn install(self) {
        INSTALLED.get_or_init(|| self);
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// The bytes that are reserved at the moment.
    pub fn reserved(&self) -> usize {
        self.budget.reserved()
    }

    /// The most that one piece of work can have. It leaves a sixteenth for small reservations, and
    /// half as much for whatever else is going on.
    pub fn largest(&self) -> usize {
        self.budget.capacity() / 32 * 29
    }

    /// Reserves for the first large step of some work. `what` is the subject of an error's
    /// sentence, such as "The request body".
    pub async fn admit(&self, bytes: usize, what: &str) -> Result<Reservation> {
        self.check_fits(bytes, what)?;
        let for_later = bytes.saturating_mul(2).min(self.budget.capacity() / 4);
        let room = (bytes + for_later).min(self.largest());
        let attempt = || {
            // A later step that is waiting goes before the largest first steps.
            let is_among_largest = bytes > self.budget.capacity() / 16;
            if is_among_largest && self.later_steps.try_lock().is_err() {
                return None;
            }
            self.take(bytes, room)
        };
        if let Some(reservation) = attempt() {
            return Ok(reservation);
        }
        let in_turn = async {
            let _turn = self.first_steps.lock().await;
            self.keep_trying(attempt).await
        };
        let outcome = timeout(LONGEST_WAIT, Box::pin(in_turn)).await;
        outcome.map_err(|_| busy(bytes, what))
    }

    /// Reserves for a later step of work that already has `held` bytes.
    pub async fn extend(&self, bytes: usize, held: usize, what: &str) -> Result<Reservation> {
        self.check_fits(bytes.saturating_add(held), what)?;
        let attempt = || self.try_reserve(bytes);
        if let Some(reservation) = attempt() {
            return Ok(reservation);
        }
        let in_turn = async {
            let _turn = tokio::select! {
                turn = timeout(LONGEST_WAIT_BEHIND_ANOTHER, self.later_steps.lock()) => turn.ok()?,
                reservation = self.keep_trying(attempt) => return Some(reservation),
            };
            timeout(LONGEST_WAIT, self.keep_trying(attempt)).await.ok()
        };
        Box::pin(in_turn).await.ok_or_else(|| busy(bytes, what))
    }

    /// Reserves `bytes` if that needs no wait.
    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        self.take(bytes, bytes)
    }

    /// Counts memory that is already allocated and cannot be refused, even beyond the budget. Other
    /// work then waits until it is freed.
    pub fn count(&self, bytes: usize) -> Reservation {
        let reservation = self.budget.empty_reservation();
        reservation.resize(bytes);
        reservation
    }

    /// Fails if work of this size could not be done even on an idle server.
    pub fn check_fits(&self, bytes: usize, what: &str) -> Result<()> {
        if bytes > self.largest() {
            let message = super::budget::too_large(bytes, self.largest(), what);
            return Err(ErrorKind::Unavailable.with(message));
        }
        Ok(())
    }

    /// Reserves `bytes` if at least `room` is free, or could be freed by emptying the cache.
    fn take(&self, bytes: usize, room: usize) -> Option<Reservation> {
        let capacity = self.budget.capacity();
        let ceiling = if bytes <= SMALL_BYTES {
            capacity
        } else {
            capacity / 16 * 15
        };
        self.budget.try_reserve_below(bytes, room, ceiling)
    }

    async fn keep_trying(&self, attempt: impl Fn() -> Option<Reservation>) -> Reservation {
        loop {
            let released = self.budget.released();
            if let Some(reservation) = attempt() {
                return reservation;
            }
            // A release and the time-out are equally good reasons to try again.
            let _ = timeout(LOOK_AGAIN_AFTER, released).await;
        }
    }
}

fn busy(bytes: usize, what: &str) -> Error {
    count_refusal();
    ErrorKind::Unavailable.with(format!(
        "{what} needs about {} MB of memory, which the server does not have free; try again, or \
         raise NUNATAK_MEMORY_LIMIT",
        bytes.div_ceil(1 << 20)
    ))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::FutureExt;

    use super::*;
    use crate::memory::Reclaimable;

    const MB: usize = 1 << 20;

    #[tokio::test]
    async fn a_first_step_waits_until_there_is_room_for_the_later_ones() {
        let memory = WorkingMemory::new(Budget::new(160 * MB));
        let first = memory.admit(60 * MB, "A").await.unwrap();
        let mut second = Box::pin(memory.admit(60 * MB, "B"));
        assert!((&mut second).now_or_never().is_none());
        let more = memory.extend(60 * MB, 60 * MB, "A").await.unwrap();
        drop((first, more));
        assert_eq!(second.await.unwrap().bytes(), 60 * MB);
        assert_eq!(memory.reserved(), 0);
    }

    #[tokio::test]
    async fn of_two_that_wait_for_each_other_one_gives_up_and_the_other_goes_on() {
        let memory = WorkingMemory::new(Budget::new(160 * MB));
        let work = |held: Reservation| async {
            let more = memory.extend(70 * MB, held.bytes(), "The work").await;
            drop(held);
            more.map(|more| more.bytes())
        };
        let (first, second) =
            tokio::join!(work(memory.count(70 * MB)), work(memory.count(70 * MB)));
        assert_eq!(first.unwrap(), 70 * MB);
        let refusal = second.unwrap_err();
        assert_eq!(refusal.kind, ErrorKind::Unavailable);
        assert!(refusal.message.contains("NUNATAK_MEMORY_LIMIT"));
    }

    #[test]
    fn large_reservations_leave_room_for_small_ones() {
        let memory = WorkingMemory::new(Budget::new(160 * MB));
        let _large = memory.try_reserve(150 * MB).unwrap();
        assert!(memory.try_reserve(2 * MB).is_none());
        assert!(memory.try_reserve(MB).is_some());
    }

    #[test]
    fn what_could_never_fit_is_refused_without_a_wait() {
        let memory = WorkingMemory::new(Budget::new(160 * MB));
        let refusal = memory.extend(100 * MB, 50 * MB, "The file").now_or_never();
        assert_eq!(
            refusal.unwrap().unwrap_err().message,
            "The file needs about 150 MB of memory, and the server has 145 MB for it; raise \
             NUNATAK_MEMORY_LIMIT"
        );
    }

    #[test]
    fn the_cache_gives_up_only_what_is_needed_and_only_if_that_is_enough() {
        struct Cache(OnceLock<Reservation>);
        impl Reclaimable for Cache {
            fn held_bytes(&self) -> usize {
                self.0.get().unwrap().bytes()
            }
            fn release(&self, bytes: usize) {
                self.0.get().unwrap().resize(self.held_bytes() - bytes);
            }
        }
        let cache = Arc::new(Cache(OnceLock::new()));
        let weak = Arc::downgrade(&cache);
        let memory = WorkingMemory::new(Budget::reclaiming(160 * MB, weak));
        cache.0.get_or_init(|| memory.count(50 * MB));

        let _first = memory.try_reserve(110 * MB).unwrap();
        assert_eq!(cache.held_bytes(), 40 * MB);
        assert!(memory.try_reserve(50 * MB).is_none());
        assert_eq!(cache.held_bytes(), 40 * MB);
    }
}
