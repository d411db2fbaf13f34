//! The body with which the server reports a failure, as the Iceberg REST protocol defines it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The body of every error, except those of the token route.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorResponse {
    pub error: ErrorModel,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorModel {
    pub message: String,
    /// The name of the matching Java exception, such as `NoSuchTableException`.
    #[serde(rename = "type")]
    pub error_type: String,
    /// The HTTP status.
    pub code: u16,
}
