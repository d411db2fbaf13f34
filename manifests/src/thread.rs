//! Runs async work that computes for long stretches on a blocking thread, so that it does not hold
//! up the threads that serve requests.

use nunatak_catalog::{ErrorKind, Result};
use tokio::sync::oneshot;

/// Runs `work` on a thread of its own. If the caller drops this future, the work stops at its next
/// `.await`.
pub(crate) async fn run<T: Send + 'static>(
    work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let runtime = tokio::runtime::Handle::current();
    let (mut caller, outcome) = oneshot::channel();
    tokio::task::spawn_blocking(move || {
        runtime.block_on(async {
            tokio::select! {
                outcome = work() => {
                    // Sending fails only if the caller has gone, and then nobody needs the outcome.
                    let _ = caller.send(outcome);
                }
                () = caller.closed() => {}
            }
        });
    });
    outcome
        .await
        .map_err(|_| ErrorKind::Internal.with("Working on the table's files failed"))?
}
