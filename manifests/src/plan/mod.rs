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
use nunatak_api_spec::scan::ScanTasks;
use nunatak_catalog::{Document, ErrorKind, Result};
pub use pinned::PinnedScan;
use scan::Scan;
pub use source::Manifests;
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// Each holds a thread, a page and the manifests that it is reading.
static PAGES_AT_ONCE: Semaphore = Semaphore::const_new(16);
const WAIT_FOR_TURN: Duration = Duration::from_secs(30);
const WAIT_FOR_PAGE: Duration = Duration::from_secs(120);

pub struct Page {
    /// Without `plan_tasks`, which are for the caller to make of `next`.
    pub tasks: ScanTasks,
    pub next: Option<Cursor>,
}

impl PinnedScan {
    /// `table` may be a later version than the one that the scan was pinned in.
    pub async fn page(self, table: Arc<Document>, manifests: Manifests, from: Cursor) -> Result<Page> {
        let busy = |_| ErrorKind::Unavailable.with("The server is planning too many scans; try again");
        let slot = timeout(WAIT_FOR_TURN, PAGES_AT_ONCE.acquire()).await.map_err(busy)?;
        let runtime = tokio::runtime::Handle::current();
        // Trying a filter on many files takes too long for a thread that serves requests.
        let planned = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            let (table, filter) = (table.table()?, self.filter(table.table()?)?);
            let scan = Scan::new(&self, table, &filter, &manifests)?;
            let plan = async {
                let mut picked = data::pick(&scan, from).await?;
                deletes::attach(&scan, &mut picked).await?;
                wire::page(&scan, picked)
            };
            let late =
                |_| ErrorKind::Unavailable.with("Reading the table's manifests takes too long; try again");
            runtime.block_on(async { timeout(WAIT_FOR_PAGE, plan).await }).map_err(late)?
        });
        planned.await.map_err(|_| ErrorKind::Internal.with("The planner failed"))?
    }
}
