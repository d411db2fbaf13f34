#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("Invalid location '{location}': {problem}")]
    InvalidLocation { location: String, problem: String },
    /// Refused by the catalog's settings, the server's, or the store itself.
    #[error("{0}")]
    NotAllowed(String),
    #[error("No file at {0}")]
    NotFound(String),
    #[error("File {location} is larger than the limit of {limit} bytes")]
    TooLarge { location: String, limit: usize },
    #[error("Storage failed at {location}: {cause}")]
    Failed { location: String, cause: String },
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn invalid(location: impl ToString, problem: impl ToString) -> Self {
        Self::InvalidLocation { location: location.to_string(), problem: problem.to_string() }
    }

    pub(crate) fn failed(location: impl ToString, cause: impl ToString) -> Self {
        Self::Failed { location: location.to_string(), cause: cause.to_string() }
    }
}
