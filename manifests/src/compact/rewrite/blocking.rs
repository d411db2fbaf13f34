//! Runs the stages of a compaction on blocking threads, and limits how many of them compute at
//! once.
//!
//! Parquet's page readers and its file writer are synchronous, and call storage from within. So a
//! stage is plain blocking code, which goes through its [`Stage`] whenever it has to wait.

use std::num::NonZero;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use nunatak_catalog::{Error, ErrorKind, Result};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

/// The cores that all the compactions of this process may use for decoding.
pub(super) static DECODING: LazyLock<Semaphore> = LazyLock::new(cores_for_a_stage);
/// The cores that they may use for encoding.
pub(super) static ENCODING: LazyLock<Semaphore> = LazyLock::new(cores_for_a_stage);

/// The two stages share all cores but one. With fewer than three cores each still gets one, and
/// requests get the time in which the faster stage waits for the slower.
fn cores_for_a_stage() -> Semaphore {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    Semaphore::new(((cores - 1) / 2).max(1))
}

/// A blocking thread's hold on a core.
pub(super) struct Stage {
    runtime: Handle,
    cores: &'static Semaphore,
    core: Mutex<Option<SemaphorePermit<'static>>>,
    abandoned: CancellationToken,
}

fn abandoned() -> Error {
    ErrorKind::Internal.with("The compaction has been abandoned")
}

/// Runs `work` on a blocking thread. If the caller drops this future, the work fails at its next
/// [`Stage::wait`].
pub(super) async fn run<T: Send + 'static>(
    cores: &'static Semaphore,
    work: impl FnOnce(&Arc<Stage>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let stage = Arc::new(Stage {
        runtime: Handle::current(),
        cores,
        core: Mutex::new(cores.acquire().await.ok()),
        abandoned: CancellationToken::new(),
    });
    let _abandon_on_drop = stage.abandoned.clone().drop_guard();
    tokio::task::spawn_blocking(move || work(&stage))
        .await
        .map_err(|_| ErrorKind::Internal.with("Rewriting the table's files failed"))?
}

impl Stage {
    /// Blocks until `future` is ready, and lets another stage have the core meanwhile.
    pub fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        self.wait_to_the_end(self.abandoned.run_until_cancelled(future))?
            .ok_or_else(abandoned)
    }

    /// Like [`Self::wait`], but never drops a future that has started. A write to storage that was
    /// dropped could still land, after the clean-up that should have deleted it.
    pub fn wait_to_the_end<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        if self.abandoned.is_cancelled() {
            return Err(abandoned());
        }
        let core = || self.core.lock().unwrap_or_else(PoisonError::into_inner);
        *core() = None;
        Ok(self.runtime.block_on(async {
            let output = future.await;
            let permit = self.cores.acquire().await.ok();
            *core() = permit;
            output
        }))
    }
}
