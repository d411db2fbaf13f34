//! Limits the requests in progress, and the memory that their bodies and replies take. Work beyond
//! the limits is refused at once, so that memory stays bounded and other requests are still
//! answered.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::body::HttpBody;
use axum::extract::Request;
use axum::response::Response;
use http_body_util::BodyExt;
use nunatak_catalog::memory::{Reservation, reserved_bytes, working};
use nunatak_catalog::{Error, ErrorKind, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::framed::Framed;

/// This much of each body is not counted, so that a few large bodies cannot keep out ordinary
/// commits.
const UNCOUNTED_BODY_BYTES: usize = 64 << 10;
/// A reply up to this size fits into the socket's buffer, and so is not kept for a slow client.
const UNCOUNTED_REPLY_BYTES: u64 = 32 << 10;

/// The server's limits. Each request in progress holds one *slot*, for a read or for a change.
pub struct Capacity {
    reads: Arc<Semaphore>,
    /// Changes have their own slots, so that changes which wait for slow storage do not block
    /// reads.
    changes: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
    without_right: Semaphore,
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
    parsed: Option<Reservation>,
}

fn overloaded(with: &str) -> Error {
    ErrorKind::Unavailable.with(format!("The server has too many {with}; try again"))
}

impl Capacity {
    /// Allows `max_requests` reads, and as many changes beside them. All their bodies together may
    /// take `body_bytes` as they arrive, apart from the uncounted start of each.
    pub fn new(max_requests: usize, body_bytes: usize) -> Self {
        Self {
            reads: Arc::new(Semaphore::new(max_requests)),
            changes: Arc::new(Semaphore::new(max_requests)),
            body_bytes: Arc::new(Semaphore::new(body_bytes)),
            without_right: Semaphore::new(1),
        }
    }

    /// Lets one caller at a time send a large body for an operation to which it has no right.
    pub fn turn_without_right(&self) -> Result<SemaphorePermit<'_>> {
        self.without_right
            .try_acquire()
            .map_err(|_| overloaded("large request bodies in memory"))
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

    /// Holds the memory for what the body is parsed into, in place of any that was held before.
    pub fn keep_parsed(&self, reservation: Option<Reservation>) {
        self.held().parsed = reservation;
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.0.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Counts a reply against the working memory until its client has read it. If there is no room, a
/// read is refused. The reply to a change is always sent, since the change has been made.
pub async fn count_reply(response: Response, is_read: bool) -> Result<Response> {
    // Stored metadata has been counted since it was read.
    let is_counted = response.extensions().get::<Arc<Framed>>().is_some();
    if is_counted || response.body().size_hint().lower() <= UNCOUNTED_REPLY_BYTES {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let bytes = body
        .collect()
        .await
        .map_err(Error::unknown_outcome)?
        .to_bytes();
    let reservation = if is_read {
        let reservation = working().try_reserve(bytes.len());
        reservation.ok_or_else(|| overloaded("large replies in memory (NUNATAK_MEMORY_LIMIT)"))?
    } else {
        working().count(bytes.len())
    };
    Ok(Response::from_parts(
        head,
        reserved_bytes(bytes, reservation).into(),
    ))
}
