//! Counts reserved bytes against a capacity.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use tokio::sync::futures::Notified;
use tokio::sync::{Mutex, Notify};

use crate::{Error, ErrorKind, Result};

/// Something that holds memory only because nobody else wants it, as a cache does.
pub trait Reclaimable: Send + Sync {
    fn held_bytes(&self) -> usize;

    /// Lets go of at least `bytes`, or of everything.
    fn release(&self, bytes: usize);
}

/// A number of bytes that concurrent work shares. Clones share the same bytes.
#[derive(Debug, Clone)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    capacity: usize,
    reserved: AtomicUsize,
    released: Notify,
    cache: Option<Weak<dyn Reclaimable>>,
    /// Waiters line up here, so that a stream of small reservations cannot starve a large one.
    queue: Mutex<()>,
}

/// Bytes of a [`Budget`], which go back to it when this is dropped.
#[derive(Debug)]
#[must_use = "the bytes are released when the reservation is dropped"]
pub struct Reservation {
    budget: Budget,
    bytes: AtomicUsize,
}

impl Budget {
    pub fn new(capacity: usize) -> Self {
        Self::with_cache(capacity, None)
    }

    /// Makes a budget in which `cache` gives way whenever bytes run short.
    pub fn reclaiming(capacity: usize, cache: Weak<dyn Reclaimable>) -> Self {
        Self::with_cache(capacity, Some(cache))
    }

    fn with_cache(capacity: usize, cache: Option<Weak<dyn Reclaimable>>) -> Self {
        Self(Arc::new(Account {
            capacity,
            cache,
            reserved: AtomicUsize::new(0),
            released: Notify::new(),
            queue: Mutex::new(()),
        }))
    }

    /// The most bytes that can be reserved at one time.
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// Waits until `bytes` are free, for however long that takes. Fails at once with
    /// [`ErrorKind::TooLarge`] if they are more than the whole budget. `what` is the subject of
    /// that error's sentence, such as "The manifest".
    ///
    /// The caller must hold no other reservation of this budget, or two callers could wait for each
    /// other for ever.
    pub async fn reserve(&self, bytes: usize, what: &str) -> Result<Reservation> {
        if bytes > self.0.capacity {
            return Err(self.too_large(bytes, what));
        }
        let _turn = self.0.queue.lock().await;
        loop {
            let released = self.released();
            if let Some(reservation) = self.try_reserve(bytes) {
                return Ok(reservation);
            }
            released.await;
        }
    }

    /// Reserves `bytes` if they are free now.
    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        self.try_reserve_below(bytes, bytes, self.0.capacity)
    }

    /// Reserves `bytes` if at least `room` is free below `ceiling`, or could be freed by emptying the
    /// cache.
    pub(super) fn try_reserve_below(
        &self,
        bytes: usize,
        room: usize,
        ceiling: usize,
    ) -> Option<Reservation> {
        let excess = |more: usize| self.reserved().saturating_add(more).saturating_sub(ceiling);
        if excess(room) > 0 {
            let cache = self.0.cache.as_ref()?.upgrade()?;
            if excess(room) > cache.held_bytes() {
                return None;
            }
            cache.release(excess(bytes));
        }
        let add = |reserved: usize| {
            let total = reserved.checked_add(bytes)?;
            (total <= ceiling).then_some(total)
        };
        let reserved = &self.0.reserved;
        reserved
            .fetch_update(Ordering::AcqRel, Ordering::Acquire, add)
            .ok()?;
        Some(Reservation {
            budget: self.clone(),
            bytes: bytes.into(),
        })
    }

    pub(super) fn empty_reservation(&self) -> Reservation {
        Reservation {
            budget: self.clone(),
            bytes: 0.into(),
        }
    }

    /// The bytes that are reserved at the moment.
    pub fn reserved(&self) -> usize {
        self.0.reserved.load(Ordering::Acquire)
    }

    /// Completes when any bytes are next released.
    pub(super) fn released(&self) -> Notified<'_> {
        self.0.released.notified()
    }

    /// The error for work that would not fit even if it had the whole budget to itself.
    pub fn too_large(&self, bytes: usize, what: &str) -> Error {
        ErrorKind::TooLarge.with(too_large(bytes, self.0.capacity, what))
    }
}

pub(super) fn too_large(bytes: usize, available: usize, what: &str) -> String {
    format!(
        "{what} needs about {} MB of memory, and the server has {} MB for it; raise \
         NUNATAK_MEMORY_LIMIT",
        bytes.div_ceil(1 << 20),
        available >> 20
    )
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Acquire)
    }

    /// Gives back all but `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        self.resize(bytes.min(self.bytes()));
    }

    /// Sets the reservation to the real size of something that already exists, even if that takes
    /// the budget beyond its capacity.
    pub fn resize(&self, bytes: usize) {
        let before = self.bytes.swap(bytes, Ordering::AcqRel);
        let account = &self.budget.0;
        if bytes > before {
            account.reserved.fetch_add(bytes - before, Ordering::AcqRel);
        } else if bytes < before {
            account.reserved.fetch_sub(before - bytes, Ordering::AcqRel);
            account.released.notify_waiters();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}
