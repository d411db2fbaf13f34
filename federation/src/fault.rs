//! How a call to an upstream can fail, and what that means for a read, a change and a swap.

use nunatak_catalog::{Error, ErrorKind, Result, SwapOutcome};

/// A failed call, with whether the upstream may have acted on it.
#[derive(Debug)]
pub(crate) enum Fault {
    /// The upstream certainly did not act on the call.
    Definite(Error),
    /// The upstream may have acted on the call, or may yet. The error is the one to report if the
    /// call was a read.
    InDoubt(Error),
}

/// The outcome of one call to an upstream.
pub(crate) type Attempt<T> = std::result::Result<T, Fault>;

impl Fault {
    /// The call was sent, and no whole reply came.
    pub fn unanswered(cause: impl std::fmt::Display) -> Self {
        Self::InDoubt(ErrorKind::Unavailable.with(format!("The upstream did not answer: {cause}")))
    }

    /// A reply came, and could not be understood.
    pub fn garbled(cause: impl std::fmt::Display) -> Self {
        Self::InDoubt(
            ErrorKind::BadGateway.with(format!("The upstream's reply cannot be read: {cause}")),
        )
    }

    /// A read changes nothing, so doubt about it does not matter.
    pub fn into_read_error(self) -> Error {
        let (Self::Definite(error) | Self::InDoubt(error)) = self;
        error
    }

    /// A change that is in doubt becomes `CommitStateUnknown`.
    pub fn into_change_error(self) -> Error {
        match self {
            Self::Definite(error) => error,
            Self::InDoubt(error) => Error::unknown_outcome(error),
        }
    }

    /// A swap that is in doubt is no error yet: the commit loop reads the pointer back to find out.
    pub fn into_swap_outcome(self) -> Result<SwapOutcome> {
        match self {
            Self::Definite(error) => Err(error),
            Self::InDoubt(error) => Ok(SwapOutcome::Unknown(error.message)),
        }
    }
}

/// A plain error counts as definite, so use `?` on one only before the call is sent, or for a
/// refusal.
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
