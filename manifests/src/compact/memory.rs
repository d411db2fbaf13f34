//! Divides the memory of jobs between compactions and merges of manifests.
//!
//! A job holds its list of files for as long as it works on them. Meanwhile it takes and returns
//! memory for each *step*: reading the manifests, rewriting one group, or writing one snapshot.
//! Lists and steps have separate shares, so a job that holds a list and waits for a step never
//! waits for another job that does the same.

use std::sync::Arc;
use std::time::Duration;

use nunatak_catalog::memory::{Budget, Reservation};
use nunatak_catalog::{Error, ErrorKind, Result};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

/// How many groups all the jobs together rewrite at a time. Each takes two threads.
pub(super) const GROUPS_AT_ONCE: usize = 32;
/// The most that one list takes, however much there is.
pub(super) const MAX_LIST_BYTES: usize = 128 << 20;
/// The most that a step takes for manifests.
const MAX_MANIFEST_BYTES: usize = 512 << 20;
/// What a group takes before it has a single row.
const GROUP_BYTES: usize = 3 << 20;
/// What a group needs for each column, at the least and at full speed.
const LEAST_COLUMN_BYTES: usize = 8 << 10;
const AMPLE_COLUMN_BYTES: usize = 8 << 20;
/// With this much, and enough for its columns, a group reads and writes whole row groups.
const AMPLE_GROUP_BYTES: usize = 1 << 30;
/// A group gets this many times the size of its files, and this much for each equality delete.
const BYTES_PER_STORED_BYTE: usize = 24;
const BYTES_PER_EQUALITY_DELETE: usize = 320;
const POLL: Duration = Duration::from_millis(20);

/// The error of a rewrite that would exceed its allowance. Like every such error's message, this
/// one completes the sentence "Skipped N file(s), since …".
pub(super) fn out_of_memory() -> Error {
    ErrorKind::TooLarge
        .with("they need more memory than NUNATAK_MEMORY_LIMIT leaves for a compaction")
}

/// The memory and the threads that all the rewrites of a process share. Clones share the same.
#[derive(Clone)]
pub struct Workspace {
    jobs: Budget,
    lists: Budget,
    steps: Budget,
    groups: Arc<Semaphore>,
}

/// Bytes of a [`Workspace`], which go back to it when this is dropped.
pub(crate) struct Grant {
    of_share: Reservation,
    of_jobs: Reservation,
}

impl Grant {
    pub fn bytes(&self) -> usize {
        self.of_share.bytes()
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        self.of_jobs.shrink_to(bytes);
        self.of_share.shrink_to(bytes);
    }
}

/// What the manifests tell of the memory that a group needs.
pub(super) struct Demand {
    pub columns: usize,
    /// The size of the data files and the delete files.
    pub stored_bytes: usize,
    pub equality_deletes: usize,
}

/// The memory for one try at rewriting a group.
pub(super) struct Allowance {
    grant: Grant,
    /// Whether no try can have more. Any other try fails where it would have to spill a page or end
    /// a row group early, and is repeated with more.
    pub is_largest: bool,
    _threads: Option<OwnedSemaphorePermit>,
}

impl Workspace {
    /// Takes up to seven eighths of `jobs`, and never its last eighth, which stays for short jobs.
    pub fn new(jobs: Budget) -> Self {
        Self {
            lists: Budget::new(jobs.capacity() / 8),
            steps: Budget::new(jobs.capacity() / 4 * 3),
            groups: Arc::new(Semaphore::new(GROUPS_AT_ONCE)),
            jobs,
        }
    }

    /// For callers without a budget. Each list and each step still has its ceiling.
    pub(crate) fn unlimited() -> Self {
        Self::new(Budget::new(usize::MAX / 2))
    }

    /// Rewrites queue among themselves, for their share. They stay out of the queue of all jobs,
    /// where a large request would hold up the small ones behind it.
    async fn grant(&self, share: &Budget, bytes: usize) -> Result<Grant> {
        let of_share = share.reserve(bytes, "The rewrite").await?;
        loop {
            if let Some(mut of_jobs) = self.jobs.try_reserve(bytes + self.jobs.capacity() / 8) {
                of_jobs.shrink_to(bytes);
                return Ok(Grant { of_share, of_jobs });
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub(super) async fn for_a_list(&self) -> Result<Grant> {
        let bytes = (self.lists.capacity() / 2).min(MAX_LIST_BYTES);
        self.grant(&self.lists, bytes).await
    }

    /// Returns the most that [`Self::for_manifests`] grants.
    pub(crate) fn most_for_manifests(&self) -> usize {
        self.steps.capacity().min(MAX_MANIFEST_BYTES)
    }

    pub(crate) async fn for_manifests(&self, wanted: usize) -> Result<Grant> {
        self.grant(&self.steps, wanted.min(self.most_for_manifests()))
            .await
    }

    /// Grants a first guess at what a group needs, or several times what `failed` has had.
    ///
    /// The groups of one job take turns at `turnstile`, so that only one of them is in the queue,
    /// ahead of other jobs and of its own job's commit.
    pub(super) async fn for_a_group(
        &self,
        turnstile: &Mutex<()>,
        demand: &Demand,
        failed: Option<usize>,
    ) -> Result<Allowance> {
        let for_columns = demand.columns.saturating_mul(AMPLE_COLUMN_BYTES);
        let ample = for_columns.saturating_add(AMPLE_GROUP_BYTES);
        let most = ample.saturating_add(AMPLE_GROUP_BYTES);
        let most = most.min(self.steps.capacity());
        let needs = [
            (demand.columns, LEAST_COLUMN_BYTES),
            (demand.stored_bytes, BYTES_PER_STORED_BYTE),
            (demand.equality_deletes, BYTES_PER_EQUALITY_DELETE),
        ];
        let needs = needs.map(|(count, bytes)| count.saturating_mul(bytes));
        let guess = needs.into_iter().fold(GROUP_BYTES, usize::saturating_add);
        let bytes = failed.map_or(guess.min(ample), |bytes| bytes.saturating_mul(8));
        let _turn = turnstile.lock().await;
        Ok(Allowance {
            _threads: Arc::clone(&self.groups).acquire_owned().await.ok(),
            grant: self.grant(&self.steps, bytes.min(most)).await?,
            is_largest: bytes >= most,
        })
    }
}

impl Allowance {
    pub fn bytes(&self) -> usize {
        self.grant.bytes()
    }

    /// For footers, pages, deletes and the batch that is being decoded.
    pub fn for_reading(&self) -> usize {
        self.bytes() / 16 * 7
    }

    /// For the row group, the footer and the upload.
    pub fn for_writing(&self) -> usize {
        self.bytes() / 16 * 7
    }

    pub fn for_fetching_ahead(&self) -> usize {
        (self.bytes() / 16).min(32 << 20)
    }

    /// For the batches between the reader and the writer.
    pub fn for_the_queue(&self) -> usize {
        (self.bytes() / 16).min(32 << 20)
    }

    /// The size that one batch of rows should have.
    pub fn for_a_batch(&self) -> usize {
        (self.bytes() / 32).min(8 << 20)
    }
}
