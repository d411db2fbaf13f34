//! Keeps work that takes long between its waits off the threads that serve requests.

use nunatak_catalog::{ErrorKind, Result};
use tokio::sync::oneshot;

/// The work stops at its next wait once the caller has gone.
pub(crate) async fn run<T: Send + 'static>(
    work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let runtime = tokio::runtime::Handle::current();
    let (mut caller, outcome) = oneshot::channel();
    tokio::task::spawn_blocking(move || {
        runtime.block_on(async {
            tokio::select! {
                outcome = work() => drop(caller.send(outcome)),
                () = caller.closed() => {}
            }
        });
    });
    outcome
        .await
        .map_err(|_| ErrorKind::Internal.with("Working on the table's files failed"))?
}
