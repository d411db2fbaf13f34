//! Divides the memory of jobs between compactions and merges of manifests.
//!
//! A job holds its list of files for as long as it works on them. Meanwhile it takes and returns
//! memory for each *step*: reading the manifests, rewriting one group, or writing one snapshot.
//! Lists and steps have separate shares, so a job that holds a list and waits for a step never
//! waits for another job that does the same.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use nunatak_catalog::memory::Budget;
use nunatak_catalog::{Error, ErrorKind, Result};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::progress::lock;
use super::share::{Grant, Holder, Request, Share};

/// How many groups the jobs of one catalog rewrite at a time. Each takes two threads.
pub(crate) const GROUPS_AT_ONCE: usize = 32;
/// How many groups all catalogs rewrite at a time, beside one each in spare memory.
const GROUPS_OF_ALL_CATALOGS: usize = 2 * GROUPS_AT_ONCE;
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
/// A group is worth a try in spare memory if that is this many times the size of its files.
const LEAST_BYTES_PER_STORED_BYTE: usize = 3;

/// The error of a rewrite that would exceed its allowance. Like every such error's message, this
/// one completes the sentence "Skipped N file(s), since …".
pub(super) fn out_of_memory() -> Error {
    ErrorKind::TooLarge
        .with("they need more memory than NUNATAK_MEMORY_LIMIT leaves for a compaction")
}

/// The memory and the threads that all the rewrites of a process share. Clones share the same.
#[derive(Clone)]
pub struct Workspace {
    lists: Share,
    steps: Share,
    groups: Arc<Semaphore>,
    /// The catalog whose jobs use this clone.
    catalog: Arc<CatalogUse>,
    catalogs: Arc<std::sync::Mutex<HashMap<String, Weak<CatalogUse>>>>,
}

/// What the jobs of one catalog hold.
struct CatalogUse {
    lists: Holder,
    steps: Holder,
    groups: Arc<Semaphore>,
}

impl CatalogUse {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            lists: Holder::default(),
            steps: Holder::default(),
            groups: Arc::new(Semaphore::new(GROUPS_AT_ONCE)),
        })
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
    /// Whether the try has to make do with this. Any other try fails where it would have to spill a
    /// page or end a row group early, and is repeated with more.
    pub is_largest: bool,
    /// Whether no try can have more, even by taking the memory that is kept for other catalogs.
    pub is_last: bool,
    _threads: Option<OwnedSemaphorePermit>,
}

impl Workspace {
    /// Takes up to seven eighths of `jobs`, and never its last eighth, which stays for short jobs.
    pub fn new(jobs: Budget) -> Self {
        let eighth = jobs.capacity() / 8;
        Self {
            lists: Share::new(&jobs, eighth / 3 * 2, eighth / 3),
            steps: Share::new(&jobs, eighth * 5, eighth),
            groups: Arc::new(Semaphore::new(GROUPS_OF_ALL_CATALOGS)),
            catalog: CatalogUse::new(),
            catalogs: Arc::default(),
        }
    }

    /// Returns the workspace for the jobs of the catalog with this id. Whatever they hold, they
    /// leave enough for a small job of another catalog.
    pub fn for_catalog(&self, id: &str) -> Self {
        let mut catalogs = lock(&self.catalogs);
        catalogs.retain(|_, catalog| catalog.strong_count() > 0);
        let known = catalogs.get(id).and_then(Weak::upgrade);
        let catalog = known.unwrap_or_else(CatalogUse::new);
        catalogs.insert(id.into(), Arc::downgrade(&catalog));
        Self {
            catalog,
            ..self.clone()
        }
    }

    /// For callers without a budget. Each list and each step still has its ceiling.
    pub(crate) fn unlimited() -> Self {
        Self::new(Budget::new(usize::MAX / 2))
    }

    pub(crate) async fn for_a_list(&self) -> Result<Grant> {
        let bytes = self.lists.spare_bytes().min(MAX_LIST_BYTES);
        let request = Request::exactly(&self.catalog.lists, bytes);
        self.lists.grant(request).await
    }

    /// Returns the most that [`Self::for_manifests`] grants.
    pub(crate) fn most_for_manifests(&self) -> usize {
        self.steps.common_bytes().min(MAX_MANIFEST_BYTES)
    }

    pub(crate) async fn for_manifests(&self, wanted: usize) -> Result<Grant> {
        let request = Request::exactly(&self.catalog.steps, wanted.min(self.most_for_manifests()));
        self.steps.grant(request).await
    }

    /// Grants a first guess at what a group needs, or several times what `failed` has had. Only
    /// a group that has failed with all of the common memory gets the spare memory too.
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
        let largest = most.min(self.steps.common_bytes());
        let last = most.min(self.steps.common_bytes() + self.steps.spare_bytes());
        let needs = [
            (demand.columns, LEAST_COLUMN_BYTES),
            (demand.stored_bytes, BYTES_PER_STORED_BYTE),
            (demand.equality_deletes, BYTES_PER_EQUALITY_DELETE),
        ];
        let needs = needs.map(|(count, bytes)| count.saturating_mul(bytes));
        let guess = needs.into_iter().fold(GROUP_BYTES, usize::saturating_add);
        let bytes = match failed {
            None => guess.min(ample).min(largest),
            Some(bytes) if bytes < largest => bytes.saturating_mul(8).min(largest),
            Some(_) => last,
        };
        let least_bytes = if failed.is_none() {
            let for_files = demand
                .stored_bytes
                .saturating_mul(LEAST_BYTES_PER_STORED_BYTE);
            for_files.saturating_add(GROUP_BYTES).min(bytes)
        } else {
            bytes
        };
        let _turn = turnstile.lock().await;
        let threads = Arc::clone(&self.catalog.groups).acquire_owned().await.ok();
        let request = Request {
            holder: &self.catalog.steps,
            bytes,
            least_bytes,
            permits: Some(&self.groups),
        };
        let grant = self.steps.grant(request).await?;
        Ok(Allowance {
            is_largest: grant.bytes() >= largest,
            is_last: grant.bytes() >= last,
            grant,
            _threads: threads,
        })
    }
}

impl Allowance {
    pub fn bytes(&self) -> usize {
        self.grant.bytes()
    }

    /// For footers, pages, deletes and the batch that is being decoded. After a sort, it is for the
    /// runs that are merged.
    pub fn for_reading(&self) -> usize {
        self.bytes() / 16 * 7
    }

    /// For the row group, the footer and the upload. Until a sort has seen all rows, it is for the
    /// run that is being collected.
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
