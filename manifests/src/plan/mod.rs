//! Plans a scan, a page at a time.
//!
//! A page follows from the pinned scan and a cursor alone, so any replica can make it. It first picks its data
//! files, and then goes through the delete manifests for them, so its memory does not grow with the table.

mod cursor;
mod data;
mod deletes;
mod pinned;
mod scan;
mod source;
mod wire;

use std::sync::Arc;
use std::time::Duration;

pub use cursor::Cursor;
use nunatak_api_spec::scan::{PlanTableScanRequest, ScanTasks};
use nunatak_catalog::{Document, ErrorKind, Result};
use nunatak_metadata::table::TableMetadata;
pub use pinned::PinnedScan;
use scan::Scan;
pub(crate) use scan::{File, READS_AT_ONCE};
pub use source::Manifests;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::thread;

/// Each holds a thread, a page and the manifests that it is reading.
static PAGES_AT_ONCE: Semaphore = Semaphore::const_new(16);
const WAIT_FOR_TURN: Duration = Duration::from_secs(30);
const WAIT_FOR_PAGE: Duration = Duration::from_secs(120);

pub struct Page {
    /// Without `plan_tasks`, which are for the caller to make of `next`.
    pub tasks: ScanTasks,
    pub next: Option<Cursor>,
}

/// For the planning that a request waits for.
pub(crate) async fn in_turn<T: Send + 'static>(
    plan: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let busy = |_| ErrorKind::Unavailable.with("The server is planning too many scans; try again");
    let slot = timeout(WAIT_FOR_TURN, PAGES_AT_ONCE.acquire())
        .await
        .map_err(busy)?;
    let late =
        |_| ErrorKind::Unavailable.with("Reading the table's manifests takes too long; try again");
    thread::run(async move || {
        let _slot = slot;
        timeout(WAIT_FOR_PAGE, plan()).await.map_err(late)?
    })
    .await
}

impl PinnedScan {
    /// `table` may be a later version than the one that the scan was pinned in.
    pub async fn page(
        self,
        table: Arc<Document>,
        manifests: Manifests,
        from: Cursor,
    ) -> Result<Page> {
        in_turn(async move || {
            let (table, filter) = (table.table()?, self.filter(table.table()?)?);
            let scan = Scan::new(&self, table, &filter, &manifests)?;
            wire::page(&scan, pick(&scan, from).await?)
        })
        .await
    }
}

async fn pick(scan: &Scan<'_>, from: Cursor) -> Result<data::Picked> {
    let mut picked = data::pick(scan, from).await?;
    deletes::attach(scan, &mut picked).await.map(|()| picked)
}

/// Goes through the data files of the current snapshot, each with the delete files that apply to it.
pub(crate) async fn for_each_file(
    table: &TableMetadata,
    manifests: &Manifests,
    mut visit: impl FnMut(File, Vec<File>),
) -> Result<()> {
    let pinned = PinnedScan::new(table, &PlanTableScanRequest::default())?;
    let filter = pinned.filter(table)?;
    let mut next = Some(Cursor::default());
    let scan = Scan::new(&pinned, table, &filter, manifests)?;
    while let Some(from) = next {
        let page = pick(&scan, from).await?;
        for task in page.tasks {
            visit(
                task.file,
                task.deletes
                    .iter()
                    .map(|place| page.deletes[*place].clone())
                    .collect(),
            );
        }
        next = page.next;
    }
    Ok(())
}

/// Whether every data and delete file of the current snapshot is in the table's own folders.
pub async fn keeps_to_its_folders(table: Arc<Document>, manifests: Manifests) -> Result<bool> {
    thread::run(async move || {
        let is_inside = |file: &File| manifests.locate(&file.entry.path).is_ok();
        let mut all_are = true;
        for_each_file(table.table()?, &manifests, |file, deletes| {
            all_are &= deletes.iter().chain([&file]).all(is_inside)
        })
        .await?;
        Ok(all_are)
    })
    .await
}
