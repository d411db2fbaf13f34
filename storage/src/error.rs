use std::error::Error as StdError;
use std::io;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("Invalid location '{location}': {problem}")]
    InvalidLocation { location: String, problem: String },
    #[error("{0}")]
    InvalidSetting(String),
    /// A request to sign that cannot be understood.
    #[error("{0}")]
    InvalidRequest(String),
    /// Refused by the catalog's settings or the server's.
    #[error("{0}")]
    NotAllowed(String),
    /// Refused by the store.
    #[error("The storage denied access to {location}{code}")]
    Denied { location: String, code: String },
    #[error("No file at {0}")]
    NotFound(String),
    #[error("File {location} is larger than the limit of {limit} bytes")]
    TooLarge { location: String, limit: usize },
    /// A token service has said no, and would again.
    #[error("{service} refused the server: it answered {answer}")]
    Rejected { service: String, answer: String },
    #[error("Failure at {what}: {cause}")]
    Failed { what: String, cause: String },
}

pub type Result<T> = std::result::Result<T, Error>;

/// The error and everything that led to it.
pub(crate) fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

impl Error {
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

    /// Passes on the guard's refusal or another error of ours, if one is at the bottom, and otherwise the
    /// innermost cause, which holds no URL.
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
        let ours = causes(error).find_map(|cause| cause.downcast_ref::<Self>().cloned());
        ours.unwrap_or_else(|| Self::failed(what, causes(error).last().unwrap_or(error)))
    }

    /// Keeps only the status and the code of a store's reply. S3's errors can quote the session token.
    pub fn from_store(what: impl ToString, error: &object_store::Error) -> Self {
        use object_store::Error as Store;
        let what = what.to_string();
        if let Some(translated) = crate::hdfs::translate_store_error(&what, error) {
            return translated;
        }
        let text = error.to_string();
        let code = crate::http::error_code(&text);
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
            (_, Some(status)) => Self::failed(what, format!("it answered {status}{code}")),
            (_, None) => Self::from_transport(what, error),
        }
    }
}
