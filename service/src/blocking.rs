//! Keeps computing that grows with its input off the threads that serve requests.

use nunatak_catalog::{ErrorKind, Result};

/// Runs `work` on a thread that may block. It runs to its end even if the caller goes away.
pub(crate) async fn run<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| ErrorKind::Internal.because("The server has failed", &error))?
}
