//! Turns work away as soon as there is too much, so that memory stays bounded and the rest is still answered.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::Request;
use nunatak_catalog::{Error, ErrorKind, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// For all the bodies in memory together, apart from the start of each.
const MAX_BODY_BYTES: usize = 256 << 20;
/// So that a few large bodies cannot keep out ordinary commits.
const UNCOUNTED_BODY_BYTES: usize = 64 << 10;

pub struct Capacity {
    reads: Arc<Semaphore>,
    /// Apart from reads, so that changes which wait for a slow store leave loads alone.
    changes: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
}

/// What one request takes up, until the last clone is dropped.
#[derive(Clone)]
pub struct Share(Arc<Taken>);

struct Taken {
    places: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    place: Option<OwnedSemaphorePermit>,
    body_bytes: Option<OwnedSemaphorePermit>,
}

fn overloaded(with: &str) -> Error {
    ErrorKind::Unavailable.with(format!("The server has too many {with}; try again"))
}

impl Capacity {
    /// `max_requests` holds for reads, and again for changes.
    pub fn new(max_requests: usize) -> Self {
        let [reads, changes, body_bytes] = [max_requests, max_requests, MAX_BODY_BYTES]
            .map(Semaphore::new)
            .map(Arc::new);
        Self {
            reads,
            changes,
            body_bytes,
        }
    }

    /// `None` for probes and metrics, which matter most when the server is full.
    pub fn admit(&self, request: &Request) -> Result<Option<Share>> {
        let is_read = request.method().is_safe();
        if is_read
            && matches!(
                request.uri().path(),
                "/health/live" | "/health/ready" | "/metrics"
            )
        {
            return Ok(None);
        }
        let places = Arc::clone(if is_read { &self.reads } else { &self.changes });
        let share = Share(Arc::new(Taken {
            places,
            body_bytes: Arc::clone(&self.body_bytes),
            held: Mutex::default(),
        }));
        share.take_place().map(|()| Some(share))
    }
}

impl Share {
    pub fn take_place(&self) -> Result<()> {
        let place = Arc::clone(&self.0.places).try_acquire_owned();
        self.held().place =
            Some(place.map_err(|_| overloaded("requests in progress (NUNATAK_MAX_REQUESTS)"))?);
        Ok(())
    }

    /// For the time that it waits for its client, which costs the server nothing.
    pub fn leave_place(&self) {
        self.held().place = None;
    }

    /// Makes sure of room for a body of this length.
    pub fn fit_body(&self, length: usize) -> Result<()> {
        let held = &mut self.held().body_bytes;
        let has = UNCOUNTED_BODY_BYTES + held.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let Some(more) = length.checked_sub(has) else {
            return Ok(());
        };
        let more = Arc::clone(&self.0.body_bytes)
            .try_acquire_many_owned(more.try_into().unwrap_or(u32::MAX));
        // What it had is given up with the refusal, so that those who compete for room do not all fail.
        let earlier = held.take();
        let mut all = more.map_err(|_| overloaded("large request bodies in memory"))?;
        earlier.into_iter().for_each(|earlier| all.merge(earlier));
        *held = Some(all);
        Ok(())
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.0.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
