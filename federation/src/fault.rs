//! How a call to an upstream can fail.

use nunatak_catalog::{Error, ErrorKind, Result, SwapOutcome};

#[derive(Debug)]
pub(crate) enum Fault {
    /// The upstream did not carry out the call.
    Definite(Error),
    /// It may have, or may yet. The error is what that means for a read.
    InDoubt(Error),
}

pub(crate) type Attempt<T> = std::result::Result<T, Fault>;

impl Fault {
    pub fn unanswered(cause: impl std::fmt::Display) -> Self {
        Self::InDoubt(ErrorKind::Unavailable.with(format!("The upstream did not answer: {cause}")))
    }

    pub fn garbled(cause: impl std::fmt::Display) -> Self {
        Self::InDoubt(
            ErrorKind::BadGateway.with(format!("The upstream's reply cannot be read: {cause}")),
        )
    }

    pub fn of_read(self) -> Error {
        let (Self::Definite(error) | Self::InDoubt(error)) = self;
        error
    }

    pub fn of_change(self) -> Error {
        match self {
            Self::Definite(error) => error,
            Self::InDoubt(error) => Error::unknown_outcome(error),
        }
    }

    pub fn of_swap(self) -> Result<SwapOutcome> {
        match self {
            Self::Definite(error) => Err(error),
            Self::InDoubt(error) => Ok(SwapOutcome::Unknown(error.message)),
        }
    }
}

/// Whether an error blames the upstream or this server, and not the request.
pub(crate) fn is_server_failure(kind: ErrorKind) -> bool {
    use ErrorKind::{BadGateway, CommitStateUnknown, Internal, Unavailable};
    matches!(
        kind,
        BadGateway | CommitStateUnknown | Internal | Unavailable
    )
}

/// For an error from before the call was made.
impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Definite(error)
    }
}

impl From<nunatak_storage::Error> for Fault {
    fn from(error: nunatak_storage::Error) -> Self {
        Self::Definite(error.into())
    }
}
