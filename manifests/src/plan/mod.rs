//! Plans a scan, one page at a time.
//!
//! A request is first *pinned*: [`PinnedScan`] records the snapshot and the schema that it means,
//! so that later commits do not change the plan. A page then follows from the pinned scan and a
//! [`Cursor`] alone. No state is kept between pages, so any replica can make any page.
//!
//! A page is made in three steps:
//!
//! 1. `data` reads data manifests from the cursor on, and picks the files that may match until the
//!    page is full.
//! 2. `deletes` goes through the delete manifests, and keeps only the delete files that apply to
//!    the picked files. Memory therefore grows with the page, and not with the table.
//! 3. `wire` puts the result in the REST protocol's form, or in the client's [`Dialect`] of it.
//!
//! The page and the manifests that it has in use are charged to the requests' budget. A page that
//! runs out of memory waits for more and starts again, reading one manifest at a time.
//!
//! Maintenance uses the first two steps too, through [`for_each_file`], so that it agrees with
//! scans on which deletes apply to a file.

mod cursor;
mod data;
mod deletes;
mod dialect;
mod pinned;
mod scan;
mod source;
mod wire;

use std::sync::Arc;
use std::time::Duration;

pub use cursor::Cursor;
pub use dialect::Dialect;
use nunatak_api_spec::scan::{PlanTableScanRequest, ScanTasks};
use nunatak_catalog::memory::Allowance;
use nunatak_catalog::{Document, Error, ErrorKind, Result};
use nunatak_metadata::table::TableMetadata;
pub use pinned::PinnedScan;
use scan::Scan;
pub(crate) use scan::{LiveFile, Spec};
pub use source::Manifests;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::thread;

/// Limits how many pages are planned at once, because each holds a thread, its files and the
/// manifests that it is reading.
static PAGE_SLOTS: Semaphore = Semaphore::const_new(16);
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_TIMEOUT: Duration = Duration::from_secs(120);

/// One page of a plan.
pub struct Page {
    /// The files. `plan_tasks` is left empty, for the caller to fill in from `next`.
    pub tasks: ScanTasks,
    /// Where the next page starts, or `None` if this is the last.
    pub next: Option<Cursor>,
}

/// Runs planning that a request is waiting for. It queues for a slot, and both the wait and the
/// work have a time limit.
pub(crate) async fn run_queued<T: Send + 'static>(
    plan: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let busy = |_| ErrorKind::Unavailable.with("The server is planning too many scans; try again");
    let slot = timeout(QUEUE_TIMEOUT, PAGE_SLOTS.acquire())
        .await
        .map_err(busy)?;
    let late =
        |_| ErrorKind::Unavailable.with("Reading the table's manifests takes too long; try again");
    thread::run(async move || {
        let _slot = slot;
        timeout(PAGE_TIMEOUT, plan()).await.map_err(late)?
    })
    .await
}

impl PinnedScan {
    /// Works like [`Self::new`] on a thread that may block, since a request can name any number of
    /// columns.
    pub async fn off_thread(table: &Arc<Document>, request: &PlanTableScanRequest) -> Result<Self> {
        let table = Arc::clone(table);
        let request = request.clone();
        run_queued(async move || Self::new(table.table()?, &request)).await
    }

    /// Plans the page that starts at `from`. The first starts at `Cursor::default()`. `table` may
    /// be a later version than the one in which the scan was pinned.
    pub async fn page(
        self,
        table: Arc<Document>,
        manifests: Manifests,
        from: Cursor,
    ) -> Result<Page> {
        self.page_in(Dialect::Standard, table, manifests, from)
            .await
    }

    /// Works like [`Self::page`], for a client that speaks `dialect`.
    pub async fn page_in(
        self,
        dialect: Dialect,
        table: Arc<Document>,
        manifests: Manifests,
        from: Cursor,
    ) -> Result<Page> {
        run_queued(async move || {
            let plan = async |allowance: Allowance| {
                let table = table.table()?;
                let _filter = allowance.charge(self.filter_size_in_memory())?;
                let filter = self.filter(table)?;
                let scan = Scan::new(&self, table, &filter, &manifests, &allowance)?;
                wire::page(&scan, pick(&scan, from, data::MAX_FILES).await?, dialect)
            };
            manifests.share().run(plan).await.map_err(with_advice)
        })
        .await
    }
}

/// Tells the client what to do about manifests that only the server cannot read. Maintenance meets
/// the same errors, and this advice would be of no use there.
fn with_advice(error: Error) -> Error {
    if error.kind != ErrorKind::Unsupported {
        return error;
    }
    error.kind.with(format!(
        "The server cannot plan this scan, so set scan-planning-mode to client. {error}"
    ))
}

async fn pick(scan: &Scan<'_>, from: Cursor, max_files: usize) -> Result<data::Picked> {
    let mut picked = data::pick(scan, from, max_files).await?;
    deletes::attach(scan, &mut picked).await?;
    Ok(picked)
}

/// Visits each data file of the current snapshot, with the delete files that apply to it.
pub(crate) async fn for_each_file(
    table: &TableMetadata,
    manifests: &Manifests,
    mut visit: impl FnMut(LiveFile, Vec<LiveFile>),
) -> Result<()> {
    let pinned = PinnedScan::new(table, &PlanTableScanRequest::default())?;
    let filter = pinned.filter(table)?;
    let mut next = Some(Cursor::default());

    while let Some(from) = next {
        let plan = async |allowance: Allowance| {
            let scan = Scan::new(&pinned, table, &filter, manifests, &allowance)?;
            // Each page goes through all the delete manifests, so only its bytes limit it here.
            pick(&scan, from, usize::MAX).await
        };
        let page = manifests.share().run(plan).await?;
        for task in page.tasks {
            let deletes = task
                .deletes
                .iter()
                .map(|index| page.deletes[*index].clone());
            visit(task.file, deletes.collect());
        }
        next = page.next;
    }
    Ok(())
}

/// Whether every data file of the current snapshot, and every delete file that applies to one, is
/// in the table's own folders.
pub async fn keeps_to_its_folders(table: Arc<Document>, manifests: Manifests) -> Result<bool> {
    thread::run(async move || {
        let is_inside = |file: &LiveFile| manifests.locate(&file.entry.path).is_ok();
        let mut all_inside = true;
        for_each_file(table.table()?, &manifests, |file, deletes| {
            all_inside &= deletes.iter().chain([&file]).all(is_inside)
        })
        .await?;
        Ok(all_inside)
    })
    .await
}
