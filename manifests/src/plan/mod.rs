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

pub use cursor::Cursor;
use nunatak_api_spec::scan::ScanTasks;
use nunatak_catalog::{Document, ErrorKind, Result};
pub use pinned::PinnedScan;
use scan::Scan;
pub use source::Manifests;
use tokio::sync::Semaphore;

/// Each holds a thread, a page and the manifests that it is reading.
static PAGES_AT_ONCE: Semaphore = Semaphore::const_new(16);

pub struct Page {
    /// Without `plan_tasks`, which are for the caller to make of `next`.
    pub tasks: ScanTasks,
    pub next: Option<Cursor>,
}

impl PinnedScan {
    /// `table` may be a later version than the one that the scan was pinned in.
    pub async fn page(self, table: Arc<Document>, manifests: Manifests, from: Cursor) -> Result<Page> {
        let (slot, runtime) = (PAGES_AT_ONCE.acquire().await, tokio::runtime::Handle::current());
        // Trying a filter on many files takes too long for a thread that serves requests.
        let planned = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            let (table, filter) = (table.table()?, self.filter(table.table()?)?);
            let scan = Scan::new(&self, table, &filter, &manifests)?;
            runtime.block_on(async {
                let mut picked = data::pick(&scan, from).await?;
                deletes::attach(&scan, &mut picked).await?;
                wire::page(&scan, picked)
            })
        });
        planned.await.map_err(|_| ErrorKind::Internal.with("The planner failed"))?
    }
}
