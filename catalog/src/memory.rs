//! Budgets of memory, from which work reserves bytes before it allocates them.
//!
//! Nothing here measures or allocates. Code that is about to hold something large estimates its
//! size, takes a [`Reservation`] of that many bytes from a [`Budget`], and keeps the reservation
//! beside the value. So the process stays within its memory limit as long as the estimates are not
//! too low.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Mutex, Notify};

use crate::{Error, ErrorKind, Result};

/// A number of bytes that concurrent work shares. Clones share the same bytes.
#[derive(Debug, Clone)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    capacity: usize,
    reserved: AtomicUsize,
    released: Notify,
    /// Waiters line up here, so that a stream of small reservations cannot starve a large one.
    queue: Mutex<()>,
}

/// Bytes of a [`Budget`], which go back to it when this is dropped.
#[derive(Debug)]
#[must_use = "the bytes are released when the reservation is dropped"]
pub struct Reservation {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Account {
            capacity,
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
            let released = self.0.released.notified();
            if let Some(reservation) = self.try_reserve(bytes) {
                return Ok(reservation);
            }
            released.await;
        }
    }

    /// Reserves `bytes` if they are free now.
    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let add = |reserved: usize| {
            let total = reserved.checked_add(bytes)?;
            (total <= self.0.capacity).then_some(total)
        };
        let reserved = &self.0.reserved;
        reserved
            .fetch_update(Ordering::AcqRel, Ordering::Acquire, add)
            .ok()?;
        Some(Reservation {
            budget: self.clone(),
            bytes,
        })
    }

    /// The error for work that would not fit even if it had the whole budget to itself.
    pub fn too_large(&self, bytes: usize, what: &str) -> Error {
        ErrorKind::TooLarge.with(format!(
            "{what} needs about {} MB of memory, and the server has {} MB for it; raise \
             NUNATAK_MEMORY_LIMIT",
            bytes.div_ceil(1 << 20),
            self.0.capacity >> 20
        ))
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Gives back all but `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        let released = self.bytes.saturating_sub(bytes);
        if released > 0 {
            self.bytes = bytes;
            let account = &self.budget.0;
            account.reserved.fetch_sub(released, Ordering::AcqRel);
            account.released.notify_waiters();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
