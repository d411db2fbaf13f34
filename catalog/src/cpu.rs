//! Keeps long computations from holding up other requests.
//!
//! A few threads run all async tasks, health probes among them. Work whose time grows with its
//! input must not occupy one of those.

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::{ErrorKind, Result};

/// Parsing this much takes about a millisecond, and handing a thread over takes far less.
const MAX_BYTES_IN_PLACE: usize = 256 << 10;
/// The most that deflate can shrink its input by.
const BEST_COMPRESSION: usize = 1032;

/// Runs `work`, whose time grows with `input_bytes`. If that is large, the tasks that wait for this
/// thread first move to another. The caller's own task makes no other progress meanwhile.
pub fn run<T>(input_bytes: usize, work: impl FnOnce() -> T) -> T {
    let has_other_threads = || {
        Handle::try_current()
            .is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread)
    };
    if input_bytes <= MAX_BYTES_IN_PLACE || !has_other_threads() {
        return work();
    }
    tokio::task::block_in_place(work)
}

/// Like [`run`], for work that decompresses gzip of a length that is not known yet.
pub fn run_on_gzip<T>(compressed_bytes: usize, work: impl FnOnce() -> T) -> T {
    run(compressed_bytes.saturating_mul(BEST_COMPRESSION), work)
}

/// Runs `work` on a thread of its own, while the caller's task goes on with whatever else it is
/// doing, as a job renews its lease. The work runs to its end even if the caller goes away.
pub async fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| ErrorKind::Internal.because("The server has failed", &error))?
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn other_tasks_run_while_the_only_worker_computes() {
        let computation = tokio::spawn(async {
            let (sender, receiver) = mpsc::channel();
            tokio::spawn(async move { sender.send("answered") });
            super::run(1 << 20, || receiver.recv_timeout(Duration::from_secs(60)))
        });
        assert_eq!(computation.await.unwrap(), Ok("answered"));
    }
}
