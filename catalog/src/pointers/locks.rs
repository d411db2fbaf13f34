//! Makes the commits to one table take turns within this process.
//!
//! Correctness does not depend on these locks, because the swap decides every race. They spare
//! writers from writing files that would lose, so that only other replicas can make a commit retry.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use super::Freshness;
use crate::TableName;

/// One lock for each table of a catalog that is being changed at the moment.
#[derive(Debug, Default)]
pub struct TableLocks(Mutex<HashMap<TableName, Weak<AsyncMutex<()>>>>);

/// Holds the locks of one or more tables until it is dropped.
pub(super) struct TableGuard {
    _guards: Vec<OwnedMutexGuard<()>>,
    waited: bool,
}

impl TableGuard {
    /// How fresh a read of the tables' pointers has to be. If the caller had to wait for a lock,
    /// another change ran meanwhile, so a pointer that was read earlier is out of date.
    pub fn freshness(&self) -> Freshness {
        if self.waited {
            Freshness::Latest
        } else {
            Freshness::SinceRequest
        }
    }
}

impl TableLocks {
    pub(super) async fn lock<'a>(
        &self,
        names: impl IntoIterator<Item = &'a TableName>,
    ) -> TableGuard {
        // The locks are taken in name order, so that two transactions cannot deadlock.
        let names: BTreeSet<_> = names.into_iter().collect();
        let mut guards = Vec::new();
        let mut waited = false;
        for name in names {
            let lock = self.lock_for(name);
            let guard = match Arc::clone(&lock).try_lock_owned() {
                Ok(guard) => guard,
                Err(_) => {
                    waited = true;
                    lock.lock_owned().await
                }
            };
            guards.push(guard);
        }
        TableGuard {
            _guards: guards,
            waited,
        }
    }

    fn lock_for(&self, name: &TableName) -> Arc<AsyncMutex<()>> {
        let mut locks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(lock) = locks.get(name).and_then(Weak::upgrade) {
            return lock;
        }
        // Unused locks are removed only when the map would otherwise grow, which keeps the average
        // cost of a call constant.
        if locks.len() == locks.capacity() {
            locks.retain(|_, lock| lock.strong_count() > 0);
        }
        let lock = Arc::default();
        locks.insert(name.clone(), Arc::downgrade(&lock));
        lock
    }
}
