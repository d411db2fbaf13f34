//! Limits how many operations work on an upstream at once, without counting those that only wait.
//!
//! A change gives its slot back while it waits for its table's turn, and takes one again when it has
//! the turn. Otherwise the queue of one hot table would take every slot, and could keep the holder of
//! the turn from getting one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{ErrorKind, Result};

tokio::task_local! {
    static SLOT: Arc<Slot>;
}

/// One operation's claim on one of a limited number of slots.
pub struct Slot {
    all: Arc<Semaphore>,
    longest_wait: Duration,
    held: Mutex<Option<OwnedSemaphorePermit>>,
}

impl Slot {
    /// Waits for one of the permits in `all`.
    pub async fn take(all: Arc<Semaphore>, longest_wait: Duration) -> Result<Self> {
        let slot = Self {
            all,
            longest_wait,
            held: Mutex::default(),
        };
        slot.occupy().await?;
        Ok(slot)
    }

    /// Runs an operation in this slot.
    pub fn run<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        SLOT.scope(Arc::new(self), work)
    }

    fn held(&self) -> MutexGuard<'_, Option<OwnedSemaphorePermit>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn occupy(&self) -> Result<()> {
        if self.held().is_some() {
            return Ok(());
        }
        let permit = Arc::clone(&self.all).acquire_owned();
        let Ok(Ok(permit)) = tokio::time::timeout(self.longest_wait, permit).await else {
            return Err(
                ErrorKind::Unavailable.with("Too many requests are waiting for the upstream")
            );
        };
        *self.held() = Some(permit);
        Ok(())
    }
}

/// Gives back the slot of the running operation, if it has one.
pub(crate) fn vacate() {
    if let Ok(slot) = SLOT.try_with(Arc::clone) {
        *slot.held() = None;
    }
}

/// Takes a slot again, if the running operation has given one back.
pub(crate) async fn reoccupy() -> Result<()> {
    match SLOT.try_with(Arc::clone) {
        Ok(slot) => slot.occupy().await,
        Err(_) => Ok(()),
    }
}
