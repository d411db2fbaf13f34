//! Lets a commit that has lost a race win the next one.
//!
//! A replica with a queue of commits to one table starts each as the last one ends, so it would
//! beat another replica's retries every time. The loser therefore takes an advisory lock on the
//! table. While it holds the lock, other swaps report a conflict and queue for the lock too.
//! An external catalog's swap knows nothing of the lock, so its commits look for it beforehand.
//!
//! Correctness does not depend on this, because the swap still compares pointers.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::Store;
use crate::db::{Transaction, params};

/// A process may hold one reservation for this many connections of its pool. Each holds one and
/// needs another for its swap, so they must not take the whole pool.
const CONNECTIONS_PER_RESERVATION: usize = 4;
const WAIT_FOR_PERMIT: Duration = Duration::from_secs(1);
/// This covers the turn of a job that has to make its snapshot again.
const LONGEST_HOLD: Duration = Duration::from_secs(22);
const SIGN_OF_LIFE_EVERY: Duration = Duration::from_secs(2);

/// Limits a reservation's time. A replica that stalls loses its reservation, and a replica that
/// waits too long for one goes on without it.
const SET_TIMEOUTS: &str = "SELECT set_config('lock_timeout', '5s', TRUE),
                              set_config('idle_in_transaction_session_timeout', '5s', TRUE)";

/// Limits the number of reservations in this process.
pub(crate) struct Limit(Arc<Semaphore>);

impl Limit {
    pub fn new(connections: usize) -> Self {
        let reservations = connections / CONNECTIONS_PER_RESERVATION;
        Self(Arc::new(Semaphore::new(reservations)))
    }
}

/// The advisory locks on the tables of one commit. Dropping the reservation releases them.
pub(crate) struct Reservation {
    _holder: AbortOnDropHandle<()>,
}

/// The reservation of one request, if it has one.
#[derive(Default)]
pub(crate) struct Reserved(Mutex<Option<Reservation>>);

impl Reserved {
    fn held(&self) -> MutexGuard<'_, Option<Reservation>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn reserve(&self, store: &Store, tabulars: &[Uuid]) {
        if self.held().is_none() {
            let reservation = store.reserve(tabulars).await;
            *self.held() = reservation;
        }
    }

    pub fn take(&self) -> Option<Reservation> {
        self.held().take()
    }

    pub async fn is_for_another(&self, store: &Store, tabulars: &[Uuid]) -> bool {
        if self.held().is_some() || !store.db().has_replicas() {
            return false;
        }
        for tabular in tabulars {
            // The lock ends with the statement.
            let sql = "SELECT 1 WHERE NOT pg_try_advisory_xact_lock_shared($1)";
            let taken = store
                .db()
                .fetch_optional(sql, params![lock_key(*tabular)])
                .await;
            if matches!(taken, Ok(Some(_))) {
                return true;
            }
        }
        false
    }
}

/// Keeps the locks' transaction from counting as idle, until the reservation has lasted too long.
async fn hold(mut locks: Transaction, _permit: OwnedSemaphorePermit) {
    let end = Instant::now() + LONGEST_HOLD;
    while Instant::now() < end {
        tokio::time::sleep(SIGN_OF_LIFE_EVERY).await;
        if locks.execute("SELECT 1", params![]).await.is_err() {
            return;
        }
    }
}

/// Returns the key of a table's or view's advisory lock, which is the random half of its id.
pub(crate) fn lock_key(tabular: Uuid) -> i64 {
    tabular.as_u64_pair().1.cast_signed()
}

impl Store {
    /// Reserves the next swap of these tables. Returns `None` if that is not possible, in which
    /// case the commit just races again on equal terms.
    async fn reserve(&self, tabulars: &[Uuid]) -> Option<Reservation> {
        if tabulars.is_empty() || !self.db().has_replicas() {
            return None;
        }
        let permit = Arc::clone(&self.shared.reservations.0).acquire_owned();
        let permit = tokio::time::timeout(WAIT_FOR_PERMIT, permit)
            .await
            .ok()?
            .ok()?;
        let mut locks = self.db().begin().await.ok()?;
        locks.execute(SET_TIMEOUTS, params![]).await.ok()?;
        // The locks are taken in the same order on every replica, so that two transactions cannot
        // deadlock.
        let keys: BTreeSet<i64> = tabulars.iter().copied().map(lock_key).collect();
        for key in keys {
            locks
                .execute("SELECT pg_advisory_xact_lock($1)", params![key])
                .await
                .ok()?;
        }
        Some(Reservation {
            _holder: AbortOnDropHandle::new(tokio::spawn(hold(locks, permit))),
        })
    }
}
