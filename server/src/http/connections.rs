//! Keeps slow and idle clients from using up the connections.
//!
//! A connection is either being worked for, or waiting for its client: for a request, for the rest of one, or to take a
//! reply. One that waits too long is closed, and so is the one that has waited longest when there is no room for a new one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::task::AbortHandle;

/// Longer than load balancers keep an idle connection by default, so that they are the ones to close it.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// Since when a connection has been waiting for its client, if it is.
#[derive(Clone)]
pub struct Activity(Arc<Mutex<Option<Instant>>>);

impl Activity {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Some(Instant::now()))))
    }

    pub fn work(&self) {
        *self.waiting_since() = None;
    }

    pub fn wait_for_client(&self) {
        *self.waiting_since() = Some(Instant::now());
    }

    fn waiting_since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Connections {
    limit: usize,
    open: Vec<(Activity, AbortHandle)>,
}

impl Connections {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            open: Vec::new(),
        }
    }

    /// Returns false if every connection is being worked for.
    pub fn make_room(&mut self) -> bool {
        if self.open.len() >= self.limit {
            self.sweep();
        }
        if self.open.len() < self.limit {
            return true;
        }
        let waits = self.open.iter().enumerate();
        let longest = waits
            .filter_map(|(index, (activity, _))| Some(((*activity.waiting_since())?, index)))
            .min();
        longest
            .map(|(_, index)| self.open.swap_remove(index).1.abort())
            .is_some()
    }

    pub fn add(&mut self, activity: Activity, task: AbortHandle) {
        self.open.push((activity, task));
    }

    /// Closes those that have waited too long, and forgets those that have ended.
    pub fn sweep(&mut self) {
        self.open.retain(|(activity, task)| {
            if activity
                .waiting_since()
                .is_some_and(|since| since.elapsed() > LONGEST_WAIT)
            {
                task.abort();
            }
            !task.is_finished()
        });
    }
}
