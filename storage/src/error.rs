//! This crate's error type, and the translation of other libraries' errors into it. The
//! translations drop URLs and the text of a store's reply, because either can hold a secret.

use std::error::Error as StdError;
use std::io;

use crate::throttling::has_throttling_code;

/// Why an operation on storage, or a call through the outbound guard, failed.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// A location is malformed, or does not suit the catalog's storage type.
    #[error("Invalid location '{location}': {problem}")]
    InvalidLocation { location: String, problem: String },
    /// The catalog's settings are wrong, or cannot do what was asked.
    #[error("{0}")]
    InvalidSetting(String),
    /// A request to be signed cannot be understood.
    #[error("{0}")]
    InvalidRequest(String),
    /// The catalog's settings, the server's settings or a scope forbid the operation.
    #[error("{0}")]
    NotAllowed(String),
    /// The store refused access. `code` is empty, or the store's error code in parentheses after a
    /// space.
    #[error("The storage denied access to {location}{code}")]
    Denied { location: String, code: String },
    /// There is no file at this location.
    #[error("No file at {0}")]
    NotFound(String),
    /// A file is larger than its reader's limit, which is in bytes.
    #[error("File {location} is larger than the limit of {limit} bytes")]
    TooLarge { location: String, limit: usize },
    /// A token service refused the server's request, and would refuse it again.
    #[error("{service} refused the server: it answered {answer}")]
    Rejected { service: String, answer: String },
    /// Anything else went wrong, such as a time-out or an outage. A later attempt may succeed.
    #[error("Failure at {what}: {cause}")]
    Failed { what: String, cause: String },
}

/// The result of an operation in this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// Iterates over an error and then its sources, from the outermost to the innermost.
pub(crate) fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// Writes an error and its sources on one line. A source that is already quoted is not repeated.
pub(crate) fn with_causes(error: &(dyn StdError + 'static)) -> String {
    let mut text = error.to_string();
    for cause in causes(error).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

impl Error {
    /// Returns the error code with which a service has answered, such as `AccessDenied`.
    pub(crate) fn code(&self) -> Option<&str> {
        let answer = match self {
            Self::Rejected { answer, .. } => answer,
            Self::Failed { cause, .. } => cause.strip_prefix("it answered ")?,
            _ => return None,
        };
        // The code is in parentheses after the status, and any words of the service come later.
        let status_and_code = answer.split(':').next()?;
        status_and_code.split_once('(')?.1.strip_suffix(')')
    }

    pub(crate) fn invalid(location: impl ToString, problem: impl ToString) -> Self {
        Self::InvalidLocation {
            location: location.to_string(),
            problem: problem.to_string(),
        }
    }

    pub(crate) fn failed(what: impl ToString, cause: impl ToString) -> Self {
        Self::Failed {
            what: what.to_string(),
            cause: cause.to_string(),
        }
    }

    /// Translates an I/O or network error that occurred while reaching `what`.
    ///
    /// A refusal by the operating system becomes [`Error::Denied`]. An error of this crate among
    /// the sources, such as the guard's refusal, is passed on as it is. Otherwise only the
    /// innermost source is kept, because that one holds no URL.
    pub fn from_transport(what: impl ToString, error: &(dyn StdError + 'static)) -> Self {
        let is_denial = |cause: &io::Error| cause.kind() == io::ErrorKind::PermissionDenied;
        if causes(error)
            .filter_map(|cause| cause.downcast_ref())
            .any(is_denial)
        {
            return Self::Denied {
                location: what.to_string(),
                code: String::new(),
            };
        }
        if let Some(ours) = causes(error).find_map(|cause| cause.downcast_ref::<Self>()) {
            return ours.clone();
        }
        let innermost = causes(error).last().unwrap_or(error);
        // The HTTP client has no public type for a proxy's failure.
        if causes(error).any(|cause| cause.to_string().starts_with("tunnel error")) {
            return Self::failed(what, format!("at the outbound proxy: {innermost}"));
        }
        Self::failed(what, innermost)
    }

    /// Translates an error of `object_store` that occurred while reaching `what`. It keeps only the
    /// status and the error code of the store's reply, because S3's errors can quote the session
    /// token.
    pub fn from_store(what: impl ToString, error: &object_store::Error) -> Self {
        use object_store::Error as Store;
        let what = what.to_string();
        if let Some(translated) = crate::hdfs::translate_store_error(&what, error) {
            return translated;
        }
        let text = error.to_string();
        let code = crate::http::error_code(&text);
        // For most failures, `object_store` gives the HTTP status only in its message.
        let status = text
            .split_once("status code: ")
            .and_then(|(_, rest)| rest.get(..3));
        match (error, status) {
            (Store::NotFound { .. }, _)
                if code.contains("Bucket") || code.contains("Container") =>
            {
                Self::InvalidSetting(format!("The bucket or container of {what} does not exist"))
            }
            (Store::NotFound { .. }, _) => Self::NotFound(what),
            (Store::PermissionDenied { .. } | Store::Unauthenticated { .. }, _)
            | (_, Some("401" | "403")) => Self::Denied {
                location: what,
                code,
            },
            (_, Some(status)) if status == "429" || has_throttling_code(&text) => Self::failed(
                what,
                format!("it answered {status}{code}: the store is throttling requests"),
            ),
            (_, Some(status)) => Self::failed(what, format!("it answered {status}{code}")),
            (_, None) => Self::from_transport(what, error),
        }
    }
}
