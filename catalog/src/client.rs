//! Tells work that waits in a queue whether its client is still there.
//!
//! A change runs to its end even after a disconnect. But one that has not begun need not begin.

use tokio_util::sync::CancellationToken;

tokio::task_local! {
    static DEPARTURE: CancellationToken;
}

/// Runs `work` for a client. `departure` has to be cancelled once that client has gone.
pub fn serve<F: Future>(departure: CancellationToken, work: F) -> impl Future<Output = F::Output> {
    DEPARTURE.scope(departure, work)
}

/// Ends once the client has gone. For work that has no client, it never ends.
pub(crate) async fn gone() {
    match DEPARTURE.try_with(CancellationToken::clone) {
        Ok(departure) => departure.cancelled().await,
        Err(_) => std::future::pending().await,
    }
}
