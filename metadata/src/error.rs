//! The crate's error type, and the macros with which checks return it.

/// Why metadata was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request was built on an older state. It may succeed once the client has reloaded.
    #[error("{0}")]
    Conflict(String),
    /// The request or file is wrong, and retrying will not help.
    #[error("{0}")]
    Invalid(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// Returns [`Error::Invalid`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::Error::Invalid(format!($($message)+)))
    };
}

/// Returns [`Error::Invalid`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            $crate::error::refuse!($($message)+);
        }
    };
}

pub(crate) use {ensure, refuse};
