//! The audit trail.
//!
//! A change is recorded in its own transaction: see [`Store::recording`]. Refusals and credential grants
//! change nothing, so they go through the [`AuditLog`], which keeps them off the request's path and
//! within a budget.

mod budget;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use budget::Budget;
pub use budget::LOG_IN;
use nunatak_api_spec::management::{AuditRecord, ChangeTarget, Outcome};
use nunatak_catalog::{Error, Namespace, TableName, now_ms};
use tokio::sync::Notify;

use crate::store::Store;

const MAX_TEXT_BYTES: usize = 2048;
const MAX_UNWRITTEN: usize = 10_000;
/// Lets a burst gather into one transaction.
const GATHER: Duration = Duration::from_millis(50);
const HOUSEKEEPING: Duration = Duration::from_secs(60);

/// A record of something allowed, now. Callers fill in the rest.
pub fn record(
    request_id: &str,
    principal: Option<&str>,
    action: &str,
    object: &str,
) -> AuditRecord {
    AuditRecord {
        timestamp: now_ms(),
        request_id: request_id.to_owned(),
        principal: principal.map(str::to_owned),
        action: action.to_owned(),
        catalog: None,
        object: storable(object),
        outcome: Outcome::Allowed,
        detail: None,
        target: None,
    }
}

pub fn namespace_target(namespace: &Namespace) -> Box<ChangeTarget> {
    Box::new(ChangeTarget {
        namespace: namespace.to_vec(),
        name: None,
        to: None,
        metadata_location: None,
    })
}

pub fn tabular_target(name: &TableName, to: Option<&TableName>) -> Box<ChangeTarget> {
    let own = Some(name.name.to_string());
    let to = to.map(Into::into);
    Box::new(ChangeTarget {
        name: own,
        to,
        ..*namespace_target(&name.namespace)
    })
}

pub fn refused(record: AuditRecord, reason: &Error) -> AuditRecord {
    let asked = record
        .detail
        .as_ref()
        .filter(|asked| !asked.is_empty())
        .map(|asked| format!(" (asked: {asked})"));
    let detail = storable(&format!("{reason}{}", asked.unwrap_or_default()));
    AuditRecord {
        outcome: Outcome::Refused,
        detail: Some(detail),
        target: None,
        ..record
    }
}

/// Text from a request, made short and free of control characters.
pub fn storable(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].replace(char::is_control, "\u{fffd}")
}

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
