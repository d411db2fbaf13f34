//! Limits how many changes wait for their turn, and for how long.
//!
//! Each waiting change is a request in progress, of which a server takes only so many. So the queues
//! of hot tables must leave room for the changes of all others.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::Instant;

use super::{Queue, lock};
use crate::{Error, ErrorKind, Result, TableName, client, slot};

const LONGEST_WAIT: Duration = Duration::from_secs(30);
const DEFAULT_REQUESTS: usize = 1024;

/// The places of the changes that wait, in all the queues of a server.
#[derive(Debug)]
pub struct WaitingRoom {
    requests: usize,
    taken: AtomicUsize,
}

/// A change's place in a queue. It keeps that until it has its turn, or its group has ended.
pub(in crate::pointers) struct Place<'a> {
    room: &'a WaitingRoom,
    queue: &'a Queue,
    name: &'a TableName,
    deadline: Instant,
}

fn turn_away(cause: &'static str, message: String) -> Error {
    metrics::counter!("nunatak_commits_turned_away_total", "cause" => cause).increment(1);
    ErrorKind::Unavailable.with(message)
}

impl Default for WaitingRoom {
    fn default() -> Self {
        Self::new(DEFAULT_REQUESTS)
    }
}

impl WaitingRoom {
    /// `requests` is the number of changes that the server can have in progress.
    pub fn new(requests: usize) -> Self {
        Self {
            requests,
            taken: AtomicUsize::new(0),
        }
    }

    /// Returns how many changes may wait for one table: a third as many as the server has room for
    /// beside those that wait. So one table gets a quarter of all, and no number of them gets all.
    fn places_for_a_table(&self) -> usize {
        let taken = self.taken.load(Ordering::Relaxed);
        (self.requests.saturating_sub(taken).div_ceil(3)).max(1)
    }

    pub(super) fn admit<'a>(
        &'a self,
        queue: &'a Queue,
        name: &'a TableName,
        arrival: Instant,
    ) -> Result<Place<'a>> {
        let mut state = lock(&queue.state);
        if state.places >= self.places_for_a_table() {
            let message = format!("Too many changes are waiting for {name}; try again");
            return Err(turn_away("full", message));
        }
        state.places += 1;
        self.taken.fetch_add(1, Ordering::Relaxed);
        metrics::gauge!("nunatak_commits_waiting").increment(1);
        Ok(Place {
            room: self,
            queue,
            name,
            deadline: arrival + LONGEST_WAIT,
        })
    }
}

impl Place<'_> {
    /// Fails if the deadline passes first, or the client goes away. The caller is left without its
    /// upstream's slot.
    pub async fn wait_for<T>(&self, event: impl Future<Output = T>) -> Result<T> {
        slot::vacate();
        tokio::select! {
            biased;
            () = client::gone() => {
                Err(turn_away("gone", "The client has left before its turn".into()))
            }
            outcome = event => Ok(outcome),
            () = tokio::time::sleep_until(self.deadline) => {
                let message = format!(
                    "The change has waited {} s for its turn at {}, and was not made; try again",
                    LONGEST_WAIT.as_secs(),
                    self.name
                );
                Err(turn_away("late", message))
            }
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        lock(&self.queue.state).places -= 1;
        self.room.taken.fetch_sub(1, Ordering::Relaxed);
        metrics::gauge!("nunatak_commits_waiting").decrement(1);
    }
}
