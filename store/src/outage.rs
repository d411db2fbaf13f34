//! Waits out a short outage of the database, for work that no client is waiting for.

use std::time::Duration;

use nunatak_catalog::{Error, ErrorKind};
use tokio::time::Instant;

/// How long an outage is waited out.
const LONGEST_OUTAGE: Duration = Duration::from_mins(5);
const PAUSE: Duration = Duration::from_millis(500);

/// An error that may go away by itself.
pub trait Outage {
    /// Whether the error comes from storage, the database or an upstream being down, so that a
    /// later attempt may succeed.
    fn is_outage(&self) -> bool;
}

impl Outage for Error {
    fn is_outage(&self) -> bool {
        matches!(
            self.kind,
            ErrorKind::Unavailable | ErrorKind::CommitStateUnknown
        )
    }
}

/// Repeats a call for as long as a short outage makes it fail. The call must be safe to repeat,
/// because one that has failed may have taken effect.
pub async fn outlast_outage<T, E, F>(call: impl FnMut() -> F) -> Result<T, E>
where
    E: Outage,
    F: Future<Output = Result<T, E>>,
{
    repeat_for(LONGEST_OUTAGE, call).await
}

/// Works like [`outlast_outage`] on a patient handle, and makes the call once on any other.
pub(crate) async fn outlast_outage_if<T, E, F>(
    is_patient: bool,
    call: impl FnMut() -> F,
) -> Result<T, E>
where
    E: Outage,
    F: Future<Output = Result<T, E>>,
{
    let patience = if is_patient {
        LONGEST_OUTAGE
    } else {
        Duration::ZERO
    };
    repeat_for(patience, call).await
}

async fn repeat_for<T, E, F>(patience: Duration, mut call: impl FnMut() -> F) -> Result<T, E>
where
    E: Outage,
    F: Future<Output = Result<T, E>>,
{
    let started = Instant::now();
    loop {
        match call().await {
            Err(error) if error.is_outage() && started.elapsed() < patience => {}
            outcome => return outcome,
        }
        tokio::time::sleep(PAUSE).await;
    }
}
