//! What the exit code says.

use std::error::Error;
use std::process::ExitCode;

pub const HELP: &str =
    "Commands that talk to a server read NUNATAK_URL and NUNATAK_CREDENTIAL, and take --json.

Exit codes:
  0  Done
  1  A job or a check failed, or something else
  2  Wrong usage, or a bad value
  3  Not logged in, or not allowed
  4  No such thing
  5  A conflict, such as a name that is taken
  6  The server, or something that it needs, does not answer";

/// A failure that an HTTP status describes, whether or not a server gave it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub status: u16,
    pub message: String,
}

pub fn usage(message: impl Into<String>) -> super::Failure {
    Refusal {
        status: 400,
        message: message.into(),
    }
    .into()
}

/// Says where a failure was, and keeps its exit code.
pub fn within(place: String) -> impl FnOnce(super::Failure) -> super::Failure {
    move |failure| {
        Refusal {
            status: status_of(failure.as_ref()).unwrap_or(500),
            message: format!("{place}: {failure}"),
        }
        .into()
    }
}

pub fn status_of(failure: &(dyn Error + 'static)) -> Option<u16> {
    let of_own_rules = || {
        failure
            .downcast_ref::<nunatak_catalog::Error>()
            .map(|error| error.kind.wire_form().0)
    };
    failure
        .downcast_ref::<Refusal>()
        .map(|refusal| refusal.status)
        .or_else(of_own_rules)
}

pub fn code_of(failure: &(dyn Error + 'static)) -> ExitCode {
    ExitCode::from(match status_of(failure) {
        Some(400 | 422) => 2,
        Some(401 | 403) => 3,
        Some(404 | 410) => 4,
        Some(409) => 5,
        Some(429 | 502..=504) => 6,
        _ => 1,
    })
}
