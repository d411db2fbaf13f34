use nunatak_storage::Location;

use crate::{Kind, Namespace, Operation, TableName};

/// A failure as the client will see it, so the message must hold no secret.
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
    /// A bad request that the metadata rules refused. Java raises what its own builders would.
    InvalidMetadata,
    Unauthenticated,
    Forbidden,
    /// A route, a file or a managed object such as a role.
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

    /// The other table goes unnamed: the caller may have no right to know of it.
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
