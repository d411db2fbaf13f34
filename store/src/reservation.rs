//! Lets a commit that has lost a race win the next one.
//!
//! A replica with a queue of commits to one table starts each as the last one ends, so it would beat
//! another replica's retries every time. The loser therefore takes an advisory lock on the table, and while it
//! has that, other swaps report a conflict and queue for the lock too. Correctness does not depend on it: the
//! swap still compares pointers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use super::Store;
use super::db::{Transaction, params};

/// Each holds a connection and needs another for its swap, so they must not take the whole pool.
const AT_ONCE: usize = 4;
const WAIT_FOR_PLACE: Duration = Duration::from_secs(1);

/// A replica that stalls loses its reservation, and one that waits too long goes on without.
const LIMIT_TIME: &str = "SELECT set_config('lock_timeout', '5s', TRUE),
                                 set_config('idle_in_transaction_session_timeout', '5s', TRUE)";

pub(super) struct Limit(Arc<Semaphore>);

impl Default for Limit {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(AT_ONCE)))
    }
}

/// Ends when it is dropped.
pub(super) struct Reservation {
    _locks: Transaction,
    _place: OwnedSemaphorePermit,
}

/// The advisory lock of a table or view: the random half of its id.
pub(super) fn lock_key(tabular: Uuid) -> i64 {
    tabular.as_u64_pair().1.cast_signed()
}

impl Store {
    /// `None` if it cannot be had, which only makes the next race a fair one.
    pub(super) async fn reserve(&self, tabulars: &[Uuid]) -> Option<Reservation> {
        if tabulars.is_empty() || !self.db().has_replicas() {
            return None;
        }
        let place = Arc::clone(&self.shared.reservations.0).acquire_owned();
        let place = tokio::time::timeout(WAIT_FOR_PLACE, place)
            .await
            .ok()?
            .ok()?;
        let mut locks = self.db().begin().await.ok()?;
        locks.execute(LIMIT_TIME, params![]).await.ok()?;
        // In one order on every replica, so that two transactions cannot deadlock.
        for key in tabulars
            .iter()
            .copied()
            .map(lock_key)
            .collect::<BTreeSet<_>>()
        {
            locks
                .execute("SELECT pg_advisory_xact_lock($1)", params![key])
                .await
                .ok()?;
        }
        Some(Reservation {
            _locks: locks,
            _place: place,
        })
    }
}
