//! The audit trail: who changed what, who was refused, and who was given credentials.
//!
//! A record reaches the trail in one of two ways.
//!
//! **The record of a change is written in the change's own transaction.** The gate attaches the
//! record to the store that a permit hands out (see [`Store::recording`]), so the change and its
//! record are committed together or not at all. These records are also the events that webhooks are
//! sent. They do not pass through the [`AuditLog`].
//!
//! **Other records go through the [`AuditLog`].** A refusal, or the vending of a credential,
//! changes nothing and so has no transaction to join. The log queues such a record in memory, and a
//! background task writes the queue in batches. A request therefore never waits for the write, but
//! a crash loses what was still queued.
//!
//! Anyone can cause a refusal, so the log must not let a caller fill the database. Each caller has
//! an hourly *budget* of records. Records beyond the budget are only counted, and one summary
//! record gives the count.
//!
//! Every action has an [`AuditName`], which also says whether the action is a change.

mod budget;
mod name;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_api_spec::management::AuditRecord;
use nunatak_catalog::now_ms;
use nunatak_metadata::table::TableUpdate;
use nunatak_store::Store;
use tokio::sync::Notify;

use self::budget::Budget;

pub use budget::LOG_IN;
pub(crate) use name::event;
pub use name::{AuditName, EventName};
pub use nunatak_store::records::{namespace_target, record, refused, storable, tabular_target};

/// Bounds the queue's memory while the database is slow or down.
const MAX_UNWRITTEN: usize = 10_000;
/// The writer waits this long after a record arrives, so that a burst shares one transaction.
const BATCH_DELAY: Duration = Duration::from_millis(50);
const SUMMARY_INTERVAL: Duration = Duration::from_secs(60);

/// Returns the ids of the snapshots that a commit adds. Its record keeps them, so that the trail can
/// say who has made a snapshot.
pub fn added_snapshots(request: &CommitTableRequest) -> Vec<i64> {
    let added = |update: &TableUpdate| match update {
        TableUpdate::AddSnapshot { snapshot } => Some(snapshot.snapshot_id),
        _ => None,
    };
    request.updates.iter().filter_map(added).collect()
}

/// The queue of records that belong to no transaction. Clones share one queue.
#[derive(Clone)]
pub struct AuditLog(Arc<Shared>);

struct Shared {
    store: Store,
    queue: Mutex<Queue>,
    /// Wakes the background writer when a record is queued.
    noted: Notify,
    /// Held during a write, so that a flush also waits for any earlier flush that is under way.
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

    /// Queues a record without waiting. If the budget is spent or the queue is full, the record is
    /// only counted.
    pub fn note(&self, record: AuditRecord) {
        let mut queue = self.queue();
        let has_room = queue.unwritten.len() < MAX_UNWRITTEN;
        if queue.budget.admit(&record, has_room) {
            queue.unwritten.push(record);
            self.0.noted.notify_one();
        }
    }

    /// Writes the queued records. If the write fails, they stay queued for the next flush.
    pub async fn flush(&self) {
        let _writing = self.0.writing.lock().await;
        let records = std::mem::take(&mut self.queue().unwritten);
        if !records.is_empty() && self.0.store.append_audit(&records).await.is_err() {
            self.queue().unwritten.splice(..0, records);
        }
    }

    /// Like [`Self::flush`], but first queues a summary of the records that were only counted.
    pub async fn settle(&self) {
        let summaries = self.queue().budget.summaries(now_ms());
        self.queue().unwritten.extend(summaries);
        self.flush().await;
    }

    /// The background writer. It runs until its task is dropped.
    pub async fn run(self) {
        let mut summaries = tokio::time::interval(SUMMARY_INTERVAL);
        summaries.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = self.0.noted.notified() => {
                    tokio::time::sleep(BATCH_DELAY).await;
                    self.flush().await;
                }
                _ = summaries.tick() => self.settle().await,
            }
        }
    }

    fn queue(&self) -> std::sync::MutexGuard<'_, Queue> {
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
