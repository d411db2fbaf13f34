//! Limits the requests in progress and the memory that their bodies take. Work beyond the limits is
//! refused at once, so that memory stays bounded and the other requests are still answered.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::Request;
use nunatak_catalog::{Error, ErrorKind, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The limit on all the bodies in memory together, apart from the uncounted start of each.
const MAX_TOTAL_BODY_BYTES: usize = 256 << 20;
/// This much of each body is not counted, so that a few large bodies cannot keep out ordinary
/// commits.
const UNCOUNTED_BODY_BYTES: usize = 64 << 10;

/// The server's limits. Each request in progress holds one *slot*, for a read or for a change.
pub struct Capacity {
    reads: Arc<Semaphore>,
    /// Changes have their own slots, so that changes which wait for slow storage do not block
    /// reads.
    changes: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
}

/// The slot and the body memory that one request holds. They are released when the last clone is
/// dropped.
#[derive(Clone)]
pub struct Share(Arc<ShareInner>);

struct ShareInner {
    slots: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    slot: Option<OwnedSemaphorePermit>,
    body_bytes: Option<OwnedSemaphorePermit>,
}

fn overloaded(with: &str) -> Error {
    ErrorKind::Unavailable.with(format!("The server has too many {with}; try again"))
}

impl Capacity {
    /// Allows `max_requests` reads, and as many changes beside them.
    pub fn new(max_requests: usize) -> Self {
        Self {
            reads: Arc::new(Semaphore::new(max_requests)),
            changes: Arc::new(Semaphore::new(max_requests)),
            body_bytes: Arc::new(Semaphore::new(MAX_TOTAL_BODY_BYTES)),
        }
    }

    /// Gives a request its share, or fails if there is no free slot. Health probes and metrics need
    /// no share and get `None`, because they matter most when the server is full.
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
        let slots = Arc::clone(if is_read { &self.reads } else { &self.changes });
        let share = Share(Arc::new(ShareInner {
            slots,
            body_bytes: Arc::clone(&self.body_bytes),
            held: Mutex::default(),
        }));
        share.acquire_slot()?;
        Ok(Some(share))
    }
}

impl Share {
    /// Takes a slot, or fails at once if none is free.
    pub fn acquire_slot(&self) -> Result<()> {
        let slot = Arc::clone(&self.0.slots)
            .try_acquire_owned()
            .map_err(|_| overloaded("requests in progress (NUNATAK_MAX_REQUESTS)"))?;
        self.held().slot = Some(slot);
        Ok(())
    }

    /// Gives up the slot while the request waits for its client, which costs the server nothing.
    pub fn release_slot(&self) {
        self.held().slot = None;
    }

    /// Reserves memory for a body that has grown to `length` bytes in all.
    pub fn fit_body(&self, length: usize) -> Result<()> {
        let held = &mut self.held().body_bytes;
        let has = UNCOUNTED_BODY_BYTES + held.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let Some(more) = length.checked_sub(has) else {
            return Ok(());
        };
        let more = Arc::clone(&self.0.body_bytes)
            .try_acquire_many_owned(more.try_into().unwrap_or(u32::MAX));
        // A request that is refused gives up its earlier reservation at once, so that requests
        // which compete for memory do not all fail.
        let earlier = held.take();
        let mut all = more.map_err(|_| overloaded("large request bodies in memory"))?;
        if let Some(earlier) = earlier {
            all.merge(earlier);
        }
        *held = Some(all);
        Ok(())
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.0.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
