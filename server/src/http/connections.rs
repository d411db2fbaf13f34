//! Keeps slow and idle clients from using up the connections.
//!
//! At any moment, either the server is working on a connection's request, or the connection is
//! waiting for its client: to send a request, to send the rest of one, or to read a reply. A
//! connection that waits too long is closed. When there is no room for a new connection, the one
//! that has waited longest is closed too.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::task::AbortHandle;

/// This is longer than load balancers keep an idle connection by default, so that the load balancer
/// is the one to close it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// The time since which a connection has been waiting for its client, or `None` while the server is
/// working on its request. Clones share the value.
#[derive(Clone)]
pub struct Activity(Arc<Mutex<Option<Instant>>>);

impl Activity {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Some(Instant::now()))))
    }

    /// Marks the connection as busy, which protects it from being closed.
    pub fn work(&self) {
        *self.waiting_since() = None;
    }

    /// Marks the connection as waiting for its client from now on.
    pub fn wait_for_client(&self) {
        *self.waiting_since() = Some(Instant::now());
    }

    fn waiting_since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The open connections, each with the handle that closes it.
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

    /// Makes room for one more connection, if need be by closing the one that has waited longest.
    /// Returns false if every connection is busy.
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
        let Some((_, index)) = longest else {
            return false;
        };
        let (_, task) = self.open.swap_remove(index);
        task.abort();
        true
    }

    pub fn add(&mut self, activity: Activity, task: AbortHandle) {
        self.open.push((activity, task));
    }

    /// Closes the connections that have waited too long, and forgets those that have ended.
    pub fn sweep(&mut self) {
        self.open.retain(|(activity, task)| {
            if activity
                .waiting_since()
                .is_some_and(|since| since.elapsed() > IDLE_TIMEOUT)
            {
                task.abort();
            }
            !task.is_finished()
        });
    }
}
