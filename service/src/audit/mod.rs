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
//! If the settings ask for it, the log also counts loads and plans in memory, and writes their sums
//! from time to time (`reads`).
//!
//! Every action has an [`AuditName`], which also says whether the action is a change.

mod budget;
mod name;
mod reads;
mod vending;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_api_spec::management::AuditEntry;
use nunatak_catalog::now_ms;
use nunatak_metadata::table::TableUpdate;
use nunatak_store::Store;
use tokio::sync::Notify;

use self::budget::Budget;
use self::reads::Sums;

pub use budget::LOG_IN;
pub(crate) use name::event;
pub use name::{AuditName, EventName};
pub use nunatak_store::records::{namespace_target, record, refused, storable, tabular_target};
pub use reads::Read;
pub use vending::{VEND_CREDENTIALS, VENDING_FAILURE, recent_vending_failure};

/// Bounds the queue's memory while the database is slow or down.
const MAX_UNWRITTEN: usize = 10_000;
/// On SQLite, commits wait for each of these transactions.
const RECORDS_PER_WRITE: usize = 200;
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
    /// For how long reads are summed, or `None` if they are not recorded.
    read_period: Option<Duration>,
    /// Wakes the background writer when there are many sums of reads.
    many_reads: Notify,
    /// Wakes the background writer when a record is queued.
    noted: Notify,
    /// Held during a write, so that a flush also waits for any earlier flush that is under way.
    writing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Queue {
    unwritten: Vec<AuditEntry>,
    budget: Budget,
    reads: Sums,
}

impl AuditLog {
    pub fn new(store: Store, read_period: Option<Duration>) -> Self {
        Self(Arc::new(Shared {
            store,
            queue: Mutex::default(),
            read_period,
            many_reads: Notify::new(),
            noted: Notify::new(),
            writing: Default::default(),
        }))
    }

    /// Queues a record without waiting. If the budget is spent or the queue is full, the record is
    /// only counted.
    pub fn note(&self, record: AuditEntry) {
        let mut queue = self.queue();
        let has_room = queue.unwritten.len() < MAX_UNWRITTEN;
        if queue.budget.admit(&record, has_room) {
            queue.unwritten.push(record);
            self.0.noted.notify_one();
        }
    }

    pub fn records_reads(&self) -> bool {
        self.0.read_period.is_some()
    }

    /// Adds a read to its sum, without waiting. One for which there is no room is counted like a
    /// record beyond the budget.
    pub fn count_read(&self, read: Read, record: impl Fn() -> AuditEntry) {
        let mut queue = self.queue();
        if !queue.reads.add(read, &record) {
            queue.budget.admit(&record(), false);
        }
        if queue.reads.are_many() {
            self.0.many_reads.notify_one();
        }
    }

    /// Like [`Self::flush`], but first ends the present sums of reads and queues their records.
    pub async fn flush_reads(&self) {
        {
            let mut queue = self.queue();
            if queue.unwritten.len() < MAX_UNWRITTEN {
                let sums = std::mem::take(&mut queue.reads);
                queue.unwritten.extend(sums.into_records());
            }
        }
        self.flush().await;
    }

    /// Writes the queued records. If the write fails, they stay queued for the next flush.
    pub async fn flush(&self) {
        // A task of its own finishes the write even if the caller is cancelled, as a request is
        // when its client hangs up. A panic in the task has been logged.
        let _ = tokio::spawn(self.clone().write_queue()).await;
    }

    async fn write_queue(self) {
        let _writing = self.0.writing.lock().await;
        let records = std::mem::take(&mut self.queue().unwritten);
        for (index, batch) in records.chunks(RECORDS_PER_WRITE).enumerate() {
            if self.0.store.append_audit(batch).await.is_err() {
                let rest = records.iter().skip(index * RECORDS_PER_WRITE).cloned();
                self.queue().unwritten.splice(..0, rest);
                return;
            }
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
        tokio::join!(self.write_records(), self.write_reads());
    }

    async fn write_reads(&self) {
        let Some(period) = self.0.read_period else {
            return;
        };
        loop {
            // Either way, it is time to write.
            let _ = tokio::time::timeout(period, self.0.many_reads.notified()).await;
            self.flush_reads().await;
            tokio::time::sleep(BATCH_DELAY).await;
        }
    }

    async fn write_records(&self) {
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use nunatak_catalog::PageRequest;
    use nunatak_store::{AuditFilter, AuditTrail, DatabaseUrl, PostgresOptions};

    use super::*;

    #[tokio::test]
    async fn a_cancelled_flush_loses_no_record() {
        let opened = Store::open(&DatabaseUrl::Memory, &PostgresOptions::default()).await;
        let store = opened.unwrap();
        let log = AuditLog::new(store.clone(), None);
        log.note(record("", Some("ana"), "load-table", "table ns.t"));
        assert_eq!(log.flush().now_or_never(), None);
        log.flush().await;
        let stored = AuditTrail::new(&store)
            .records(&AuditFilter::default(), &PageRequest::default())
            .await;
        assert_eq!(stored.unwrap().items.len(), 1);
    }
}
