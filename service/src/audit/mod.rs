//! The audit trail.
//!
//! A change is recorded in its own transaction: see [`Store::recording`]. Refusals and credential grants
//! change nothing, so they go through the [`AuditLog`], which keeps them off the request's path and
//! within a budget.

mod budget;
mod name;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use budget::Budget;
pub use budget::LOG_IN;
pub(crate) use name::event;
pub use name::{AuditName, EventName};
use nunatak_api_spec::management::AuditRecord;
use nunatak_catalog::now_ms;
pub use nunatak_store::records::{namespace_target, record, refused, storable, tabular_target};
use tokio::sync::Notify;

use nunatak_store::Store;

const MAX_UNWRITTEN: usize = 10_000;
/// Lets a burst gather into one transaction.
const GATHER: Duration = Duration::from_millis(50);
const HOUSEKEEPING: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct AuditLog(Arc<Shared>);

struct Shared {
    store: Store,
    queue: Mutex<Queue>,
    noted: Notify,
    /// Held while writing, so that a flush also waits for one that is under way.
    writing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Queue {
    unwritten: Vec<AuditRecord>,
    budget: Budget,
}

impl AuditLog {
    pub fn new(store: Store) -> Self {
        Self(Arc::new(Shared {
            store,
            queue: Mutex::default(),
            noted: Notify::new(),
            writing: Default::default(),
        }))
    }

    /// Never waits. What exceeds the budget or the queue is counted, and the count is recorded instead.
    pub fn note(&self, record: AuditRecord) {
        let mut queue = self.queue();
        let has_room = queue.unwritten.len() < MAX_UNWRITTEN;
        if queue.budget.admit(&record, has_room) {
            queue.unwritten.push(record);
            self.0.noted.notify_one();
        }
    }

    /// Writes what has been noted. After a failure it stays queued for the next try.
    pub async fn flush(&self) {
        let _writing = self.0.writing.lock().await;
        let records = std::mem::take(&mut self.queue().unwritten);
        if !records.is_empty() && self.0.store.append_audit(&records).await.is_err() {
            self.queue().unwritten.splice(..0, records);
        }
    }

    /// Also records the counts of what was left out so far.
    pub async fn settle(&self) {
        let summaries = self.queue().budget.summaries(now_ms());
        self.queue().unwritten.extend(summaries);
        self.flush().await;
    }

    /// Writes records as they come, until its task is dropped.
    pub async fn run(self) {
        let mut housekeeping = tokio::time::interval(HOUSEKEEPING);
        housekeeping.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = self.0.noted.notified() => {
                    tokio::time::sleep(GATHER).await;
                    self.flush().await;
                }
                _ = housekeeping.tick() => self.settle().await,
            }
        }
    }

    fn queue(&self) -> std::sync::MutexGuard<'_, Queue> {
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
