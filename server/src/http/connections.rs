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

/// What a connection is doing. Clones share it.
#[derive(Clone)]
pub struct Activity(Arc<Mutex<State>>);

struct State {
    /// Since when the connection has been waiting for its client, or `None` while the server is
    /// working on its request.
    waiting_since: Option<Instant>,
    /// How much of the next request's head has been read, or `None` during a request.
    head_bytes: Option<usize>,
}

impl Activity {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(State::between_requests())))
    }

    pub fn start_request(&self) {
        *self.state() = State {
            waiting_since: None,
            head_bytes: None,
        };
    }

    pub fn end_request(&self) {
        *self.state() = State::between_requests();
    }

    /// Notes a read from the client, and returns how much of a request's head has now been read.
    pub fn count_read(&self, length: usize) -> usize {
        let mut state = self.state();
        state.head_bytes = state.head_bytes.map(|read| read + length);
        state.head_bytes.unwrap_or(0)
    }

    /// Marks the connection as busy, which protects it from being closed.
    pub fn work(&self) {
        self.state().waiting_since = None;
    }

    /// Marks the connection as waiting for its client from now on.
    pub fn wait_for_client(&self) {
        self.state().waiting_since = Some(Instant::now());
    }

    fn waiting_since(&self) -> Option<Instant> {
        self.state().waiting_since
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn between_requests() -> Self {
        Self {
            waiting_since: Some(Instant::now()),
            head_bytes: Some(0),
        }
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
            .filter_map(|(index, (activity, _))| Some((activity.waiting_since()?, index)))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn room_is_made_by_closing_the_connection_that_has_waited_longest() {
        let start = Instant::now();
        let after = |seconds| Some(start + Duration::from_secs(seconds));
        let mut connections = Connections::new(3);
        let mut open = |waiting_since| {
            assert!(connections.make_room());
            let activity = Activity::new();
            activity.state().waiting_since = waiting_since;
            let task = tokio::spawn(tokio::task::yield_now());
            connections.add(activity, task.abort_handle());
            task
        };
        let busy = open(None);
        let shorter = open(after(2));
        let longer = open(after(1));
        let new = open(None);
        assert!(longer.await.unwrap_err().is_cancelled());
        for kept in [busy, shorter, new] {
            kept.await.unwrap();
        }
    }
}
