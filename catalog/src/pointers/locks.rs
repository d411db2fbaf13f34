//! Lets the commits to one table take turns within this process.
//!
//! Correctness does not depend on it: the swap decides. It spares racing writers from writing files
//! that lose, so only other replicas can make a commit retry.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use super::Freshness;
use crate::TableName;

#[derive(Debug, Default)]
pub struct TableLocks(Mutex<HashMap<TableName, Weak<AsyncMutex<()>>>>);

pub(super) struct Turn {
    _guards: Vec<OwnedMutexGuard<()>>,
    waited: bool,
}

impl Turn {
    /// After a wait, a pointer read before it is sure to be out of date.
    pub fn freshness(&self) -> Freshness {
        if self.waited {
            Freshness::Latest
        } else {
            Freshness::SinceRequest
        }
    }
}

impl TableLocks {
    pub(super) async fn lock<'a>(&self, names: impl IntoIterator<Item = &'a TableName>) -> Turn {
        // In name order, so that two transactions cannot wait for each other.
        let names: BTreeSet<_> = names.into_iter().collect();
        let mut guards = Vec::new();
        let mut waited = false;
        for name in names {
            let lock = self.lock_for(name);
            let free = Arc::clone(&lock).try_lock_owned();
            waited |= free.is_err();
            guards.push(match free {
                Ok(guard) => guard,
                Err(_) => lock.lock_owned().await,
            });
        }
        Turn {
            _guards: guards,
            waited,
        }
    }

    fn lock_for(&self, name: &TableName) -> Arc<AsyncMutex<()>> {
        let mut locks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(lock) = locks.get(name).and_then(Weak::upgrade) {
            return lock;
        }
        // Clearing out only when the map would otherwise grow keeps the cost constant.
        if locks.len() == locks.capacity() {
            locks.retain(|_, lock| lock.strong_count() > 0);
        }
        let lock = Arc::default();
        locks.insert(name.clone(), Arc::downgrade(&lock));
        lock
    }
}
