//! The one error type of catalogs, and the kinds that decide how a client reacts.
//!
//! An [`Error`] is exactly what the client is told. What lies behind a failure, such as a database
//! driver's error, can name hosts, users and other people's rows, so it must not travel with the
//! reply. [`ErrorKind::because`] writes that cause to the log instead, on a line with the request's
//! id, which the client also gets.

use nunatak_storage::Location;

use crate::{Kind, Namespace, Operation, TableName};

/// A failure as the client will see it, so the message must hold no secret.
///
/// Other programs build and destructure this by its two fields, so it cannot gain a third.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    BadRequest,
    /// The metadata rules have refused a request. Java clients turn this into the exception that
    /// their own metadata builders would have raised.
    InvalidMetadata,
    Unauthenticated,
    Forbidden,
    /// There is no such route, file or management object, such as a role.
    NotFound,
    NoSuchCatalog,
    NoSuchNamespace,
    NoSuchTable,
    NoSuchView,
    NoSuchFunction,
    NoSuchPlan,
    NoSuchPlanTask,
    NoSuchPolicy,
    NoSuchPolicyTarget,
    NoSuchPolicyMapping,
    PolicyInUse,
    PolicyVersionMismatch,
    PolicyConflict,
    MethodNotAllowed,
    /// The catalog's backend cannot do this.
    Unsupported,
    AlreadyExists,
    NamespaceNotEmpty,
    /// Nothing changed, and the client may reload and try again.
    CommitFailed,
    /// What was asked for has been deleted for its age.
    Expired,
    TooLarge,
    UnsupportedEncoding,
    Unprocessable,
    TooManyRequests,
    /// The change may or may not have been made.
    CommitStateUnknown,
    Internal,
    /// Nothing changed, because something that the server needs has refused it or made no sense.
    BadGateway,
    /// Nothing changed, because something that the server needs is not answering.
    Unavailable,
}

impl ErrorKind {
    /// Whether a name stands for nothing.
    pub fn is_missing_name(self) -> bool {
        matches!(
            self,
            Self::NoSuchNamespace | Self::NoSuchTable | Self::NoSuchView | Self::NoSuchFunction
        )
    }

    /// Whether something that the server needs has failed, so that a second try may end otherwise.
    pub fn is_dependency_failure(self) -> bool {
        matches!(self, Self::Unavailable | Self::BadGateway)
    }

    /// Whether the fault lies with this server or with something that it needs, and not with the request.
    pub fn is_server_failure(self) -> bool {
        matches!(
            self,
            Self::BadGateway | Self::CommitStateUnknown | Self::Internal | Self::Unavailable
        )
    }

    /// The HTTP status, and the `type` by which clients choose an exception.
    pub fn wire_form(self) -> (u16, &'static str) {
        match self {
            Self::BadRequest => (400, "BadRequestException"),
            Self::InvalidMetadata => (400, "IllegalArgumentException"),
            Self::Unauthenticated => (401, "NotAuthorizedException"),
            Self::Forbidden => (403, "ForbiddenException"),
            Self::NotFound => (404, "NotFoundException"),
            Self::NoSuchCatalog => (404, "NoSuchWarehouseException"),
            Self::NoSuchNamespace => (404, "NoSuchNamespaceException"),
            Self::NoSuchTable => (404, "NoSuchTableException"),
            Self::NoSuchView => (404, "NoSuchViewException"),
            Self::NoSuchFunction => (404, "NoSuchFunctionException"),
            Self::NoSuchPlan => (404, "NoSuchPlanIdException"),
            Self::NoSuchPlanTask => (404, "NoSuchPlanTaskException"),
            Self::NoSuchPolicy => (404, "NoSuchPolicyException"),
            Self::NoSuchPolicyTarget => (404, "NoSuchTargetException"),
            Self::NoSuchPolicyMapping => (404, "NoSuchMappingException"),
            Self::PolicyInUse => (400, "PolicyInUseException"),
            Self::PolicyVersionMismatch => (409, "PolicyVersionMismatchException"),
            Self::PolicyConflict => (409, "ConflictPolicyAttachmentException"),
            Self::MethodNotAllowed => (405, "MethodNotAllowedException"),
            Self::Unsupported => (406, "UnsupportedOperationException"),
            Self::AlreadyExists => (409, "AlreadyExistsException"),
            Self::NamespaceNotEmpty => (409, "NamespaceNotEmptyException"),
            Self::CommitFailed => (409, "CommitFailedException"),
            Self::Expired => (410, "ExpiredException"),
            Self::TooLarge => (413, "RequestTooLargeException"),
            Self::UnsupportedEncoding => (415, "UnsupportedMediaTypeException"),
            Self::Unprocessable => (422, "UnprocessableEntityException"),
            Self::TooManyRequests => (429, "TooManyRequestsException"),
            Self::CommitStateUnknown => (500, "CommitStateUnknownException"),
            Self::Internal => (500, "InternalServerError"),
            Self::BadGateway => (502, "BadGatewayException"),
            Self::Unavailable => (503, "ServiceUnavailableException"),
        }
    }

    pub fn with(self, message: impl Into<String>) -> Error {
        Error {
            kind: self,
            message: message.into(),
        }
    }

    /// As [`Self::with`], for a failure whose cause is for the operator alone. It logs the cause and
    /// every error that led to it, so none of them may hold a secret.
    pub fn because(self, message: impl Into<String>, cause: &dyn std::error::Error) -> Error {
        let error = self.with(message);
        tracing::error!(error = whole_cause(cause), "{error}");
        error
    }
}

// Clients and Iceberg's Compatibility Kit match on the wording of these.
impl Error {
    pub fn no_such_namespace(namespace: &Namespace) -> Self {
        ErrorKind::NoSuchNamespace.with(format!("Namespace does not exist: {namespace}"))
    }

    pub fn namespace_taken(namespace: &Namespace) -> Self {
        ErrorKind::AlreadyExists.with(format!("Namespace already exists: {namespace}"))
    }

    pub fn namespace_not_empty(namespace: &Namespace, content: &str) -> Self {
        ErrorKind::NamespaceNotEmpty.with(format!(
            "Namespace {namespace} is not empty: it holds {content}"
        ))
    }

    pub fn unsupported(operation: Operation) -> Self {
        ErrorKind::Unsupported.with(format!("Its backend cannot {operation}"))
    }

    /// Nothing changed, because another request got in first.
    pub fn contended(object: impl std::fmt::Display) -> Self {
        ErrorKind::CommitFailed.with(format!("Another request is changing {object}; try again"))
    }

    pub fn unknown_outcome(cause: impl std::fmt::Display) -> Self {
        ErrorKind::CommitStateUnknown.with(format!(
            "The change may or may not have been made; look before retrying: {cause}"
        ))
    }

    /// The message does not name the other table, because the caller may have no right to know of it.
    pub fn location_taken(location: &Location) -> Self {
        ErrorKind::Forbidden.with(format!(
            "Location {location} overlaps the location of another table or view"
        ))
    }

    pub fn no_such(kind: Kind, name: &TableName) -> Self {
        let error = match kind {
            Kind::Table | Kind::Generic => ErrorKind::NoSuchTable,
            Kind::View => ErrorKind::NoSuchView,
        };
        error.with(format!("{} does not exist: {name}", kind.title()))
    }

    pub fn no_such_policy(name: &TableName) -> Self {
        ErrorKind::NoSuchPolicy.with(format!("Policy does not exist: {name}"))
    }

    pub fn name_taken(wanted: Kind, holder: Kind, name: &TableName) -> Self {
        let clash = if wanted == holder {
            ""
        } else {
            " with same name"
        };
        ErrorKind::AlreadyExists.with(format!("{}{clash} already exists: {name}", holder.title()))
    }

    pub fn rename_target_taken(from: &TableName, to: &TableName, holder: Kind) -> Self {
        ErrorKind::AlreadyExists.with(format!(
            "Cannot rename {from} to {to}. {} already exists",
            holder.title()
        ))
    }
}

impl From<nunatak_metadata::Error> for Error {
    fn from(error: nunatak_metadata::Error) -> Self {
        match error {
            nunatak_metadata::Error::Conflict(message) => ErrorKind::CommitFailed.with(message),
            nunatak_metadata::Error::Invalid(message) => ErrorKind::InvalidMetadata.with(message),
        }
    }
}

impl From<nunatak_storage::Error> for Error {
    fn from(error: nunatak_storage::Error) -> Self {
        use nunatak_storage::Error as Storage;
        let kind = match error {
            Storage::InvalidLocation { .. }
            | Storage::InvalidSetting(_)
            | Storage::InvalidRequest(_)
            | Storage::TooLarge { .. } => ErrorKind::BadRequest,
            Storage::NotAllowed(_) | Storage::Denied { .. } => ErrorKind::Forbidden,
            Storage::NotFound(_) => ErrorKind::NotFound,
            Storage::Rejected { .. } => ErrorKind::BadGateway,
            Storage::Failed { .. } => ErrorKind::Unavailable,
        };
        kind.with(error.to_string())
    }
}

/// An error and its sources on one line. A source that its parent already quotes is not repeated.
fn whole_cause(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    let mut source = error.source();
    while let Some(cause) = source {
        let cause_text = cause.to_string();
        if !text.contains(&cause_text) {
            text = format!("{text}: {cause_text}");
        }
        source = cause.source();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    enum Failure {
        #[error("cannot connect")]
        Silent(#[source] std::io::Error),
        #[error("cannot connect: {0}")]
        Quoting(#[source] std::io::Error),
    }

    #[test]
    fn a_cause_is_given_whole_and_once() {
        for failure in [Failure::Silent, Failure::Quoting] {
            let failure = failure(std::io::Error::other("refused"));
            assert_eq!(whole_cause(&failure), "cannot connect: refused");
            let error = ErrorKind::Unavailable.because("The database is not available", &failure);
            assert_eq!(error.message, "The database is not available");
        }
    }
}
