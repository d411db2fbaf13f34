//! Lets a commit that has lost a race win the next one.
//!
//! A replica with a queue of commits to one table starts each as the last one ends, so it would
//! beat another replica's retries every time. The loser therefore takes an advisory lock on the
//! table. While it holds the lock, other swaps report a conflict and queue for the lock too.
//! Correctness does not depend on this, because the swap still compares pointers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use crate::Store;
use crate::db::{Transaction, params};

/// How many reservations a process may hold at once. Each holds a connection and needs another for
/// its swap, so they must not take the whole pool.
const MAX_RESERVATIONS: usize = 4;
const WAIT_FOR_PERMIT: Duration = Duration::from_secs(1);

/// Limits a reservation's time. A replica that stalls loses its reservation, and a replica that
/// waits too long for one goes on without it.
const SET_TIMEOUTS: &str = "SELECT set_config('lock_timeout', '5s', TRUE),
                              set_config('idle_in_transaction_session_timeout', '5s', TRUE)";

/// Limits the number of reservations in this process.
pub(crate) struct Limit(Arc<Semaphore>);

impl Default for Limit {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_RESERVATIONS)))
    }
}

/// The advisory locks on the tables of one commit. Dropping the reservation releases them.
pub(crate) struct Reservation {
    _locks: Transaction,
    _permit: OwnedSemaphorePermit,
}

/// Returns the key of a table's or view's advisory lock, which is the random half of its id.
pub(crate) fn lock_key(tabular: Uuid) -> i64 {
    tabular.as_u64_pair().1.cast_signed()
}

impl Store {
    /// Reserves the next swap of these tables. Returns `None` if that is not possible, in which
    /// case the commit just races again on equal terms.
    pub(crate) async fn reserve(&self, tabulars: &[Uuid]) -> Option<Reservation> {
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
            _locks: locks,
            _permit: permit,
        })
    }
}
