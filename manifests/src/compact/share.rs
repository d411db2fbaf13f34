//! Hands out a part of the jobs' memory, so that no catalog can take all of it.
//!
//! A job whose store is dead holds its memory until its calls time out. So a share has a *common*
//! part, for which all jobs queue, and a *spare* part for catalogs that hold none of the share.

use std::sync::Arc;
use std::time::Duration;

use nunatak_catalog::Result;
use nunatak_catalog::memory::{Budget, Reservation};
use tokio::sync::{
    OwnedRwLockReadGuard, OwnedRwLockWriteGuard, OwnedSemaphorePermit, RwLock, Semaphore,
};
use tokio::time::{sleep, timeout};

const POLL: Duration = Duration::from_millis(20);
/// How long a request for the whole share keeps the common part while it waits for the spare one.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
const WHAT: &str = "The rewrite";

#[derive(Clone)]
pub(super) struct Share {
    jobs: Budget,
    common: Budget,
    spare: Budget,
}

/// One catalog's use of one share. It has either grants from the common part, which hold this lock
/// for reading, or one from the spare part, which holds it for writing.
#[derive(Default)]
pub(super) struct Holder(Arc<RwLock<()>>);

/// What a grant holds beside its bytes.
enum Part {
    Common {
        _holder: OwnedRwLockReadGuard<()>,
        _permit: Option<OwnedSemaphorePermit>,
        /// The spare part, if the grant is for the whole share.
        _rest: Option<Reservation>,
    },
    Spare {
        _holder: OwnedRwLockWriteGuard<()>,
    },
}

/// Bytes of a [`Share`], which go back to it when this is dropped.
pub(crate) struct Grant {
    of_share: Reservation,
    of_jobs: Reservation,
    _part: Part,
}

impl Grant {
    pub fn bytes(&self) -> usize {
        self.of_jobs.bytes()
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        self.of_jobs.shrink_to(bytes);
        self.of_share.shrink_to(bytes);
    }
}

pub(super) struct Request<'a> {
    pub holder: &'a Holder,
    /// Anything above the common part takes the whole share.
    pub bytes: usize,
    /// The least that is of use, if only the spare part can be had.
    pub least_bytes: usize,
    /// Limits the number of grants from the common part.
    pub permits: Option<&'a Arc<Semaphore>>,
}

impl<'a> Request<'a> {
    pub fn exactly(holder: &'a Holder, bytes: usize) -> Self {
        Self {
            holder,
            bytes,
            least_bytes: bytes,
            permits: None,
        }
    }
}

impl Share {
    pub fn new(jobs: &Budget, common_bytes: usize, spare_bytes: usize) -> Self {
        Self {
            jobs: jobs.clone(),
            common: Budget::new(common_bytes),
            spare: Budget::new(spare_bytes),
        }
    }

    pub fn common_bytes(&self) -> usize {
        self.common.capacity()
    }

    pub fn spare_bytes(&self) -> usize {
        self.spare.capacity()
    }

    pub async fn grant(&self, request: Request<'_>) -> Result<Grant> {
        tokio::select! {
            biased;
            grant = self.wait_for_common(&request) => grant,
            grant = self.wait_for_spare(&request) => Ok(grant),
        }
    }

    /// Rewrites stay out of the queue of all jobs, where a large request would hold up the small
    /// ones behind it. They leave the last eighth to short jobs.
    fn take_from_jobs(&self, bytes: usize) -> Option<Reservation> {
        let mut reservation = self.jobs.try_reserve(bytes + self.jobs.capacity() / 8)?;
        reservation.shrink_to(bytes);
        Some(reservation)
    }

    async fn wait_for_common(&self, request: &Request<'_>) -> Result<Grant> {
        loop {
            if let Some(grant) = self.queue_once(request).await? {
                return Ok(grant);
            }
            sleep(POLL).await;
        }
    }

    /// Waits for the common part, and lets go of it again if the rest cannot be had.
    async fn queue_once(&self, request: &Request<'_>) -> Result<Option<Grant>> {
        let permit = match request.permits {
            Some(permits) => Arc::clone(permits).acquire_owned().await.ok(),
            None => None,
        };
        let bytes = request.bytes.min(self.common_bytes());
        let of_share = self.common.reserve(bytes, WHAT).await?;
        let Ok(holder) = Arc::clone(&request.holder.0).try_read_owned() else {
            return Ok(None);
        };
        let mut rest = None;
        if request.bytes > bytes {
            let whole = self.spare.reserve(self.spare_bytes(), WHAT);
            let Ok(whole) = timeout(LONGEST_HOLD, whole).await else {
                return Ok(None);
            };
            rest = Some(whole?);
        }
        let bytes = bytes + rest.as_ref().map_or(0, Reservation::bytes);
        Ok(self.take_from_jobs(bytes).map(|of_jobs| Grant {
            of_share,
            of_jobs,
            _part: Part::Common {
                _holder: holder,
                _permit: permit,
                _rest: rest,
            },
        }))
    }

    async fn wait_for_spare(&self, request: &Request<'_>) -> Grant {
        if request.least_bytes > self.spare_bytes() {
            return std::future::pending().await;
        }
        loop {
            if let Some(grant) = self.take_spare(request) {
                return grant;
            }
            sleep(POLL).await;
        }
    }

    fn take_spare(&self, request: &Request<'_>) -> Option<Grant> {
        let holder = Arc::clone(&request.holder.0).try_write_owned().ok()?;
        let bytes = request.bytes.min(self.spare_bytes());
        Some(Grant {
            of_share: self.spare.try_reserve(bytes)?,
            of_jobs: self.take_from_jobs(bytes)?,
            _part: Part::Spare { _holder: holder },
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn at_once(share: &Share, holder: &Holder, bytes: usize) -> Option<Grant> {
        let grant = share.grant(Request::exactly(holder, bytes));
        grant.now_or_never().map(Result::unwrap)
    }

    #[tokio::test]
    async fn a_catalog_that_holds_nothing_gets_past_those_that_hold_and_wait() {
        let share = Share::new(&Budget::new(80), 50, 10);
        let [dead, large, healthy] = [(); 3].map(|()| Holder::default());
        let _held = at_once(&share, &dead, 50).unwrap();
        assert!(at_once(&share, &dead, 1).is_none());
        let mut waiting = Box::pin(share.grant(Request::exactly(&large, 60)));
        assert!((&mut waiting).now_or_never().is_none());
        let first = at_once(&share, &healthy, 4).unwrap();
        assert!(at_once(&share, &healthy, 4).is_none());
        drop(first);
        assert!(at_once(&share, &healthy, 10).is_some());
    }

    #[tokio::test]
    async fn a_catalog_that_hangs_in_the_spare_part_does_not_get_the_common_one_too() {
        let share = Share::new(&Budget::new(80), 50, 10);
        let [dead, healthy] = [(); 2].map(|()| Holder::default());
        let busy = at_once(&share, &healthy, 50).unwrap();
        let _held = at_once(&share, &dead, 10).unwrap();
        drop(busy);
        assert!(at_once(&share, &dead, 50).is_none());
        assert!(at_once(&share, &healthy, 50).is_some());
    }

    #[tokio::test]
    async fn a_request_holds_no_share_while_other_jobs_have_the_memory() {
        let jobs = Budget::new(80);
        let share = Share::new(&jobs, 50, 10);
        let holder = Holder::default();
        let expiry = jobs.try_reserve(40).unwrap();
        let mut waiting = Box::pin(share.grant(Request::exactly(&holder, 60)));
        assert!((&mut waiting).now_or_never().is_none());
        assert!(at_once(&share, &holder, 20).is_some());
        drop(expiry);
        assert_eq!(waiting.await.unwrap().bytes(), 60);
    }
}
