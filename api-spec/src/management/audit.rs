//! The audit trail, which records who changed what, and which requests were refused.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::iceberg::TableIdentifier;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Allowed,
    Refused,
}

impl Outcome {
    /// The name that the outcome has in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Refused => "refused",
        }
    }
}

/// Also stored, so its fields are a file format.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = AuditRecord)]
pub struct AuditEntry {
    /// Milliseconds since 1970.
    pub timestamp: i64,
    /// The request's `X-Request-ID`.
    pub request_id: String,
    /// Null when the caller could not be identified.
    pub principal: Option<String>,
    /// The trusted engine through which the principal has acted, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
    /// Such as `commit-table` or `add-grant`.
    pub action: String,
    pub catalog: Option<String>,
    /// Such as `table sales.orders` or `principal alice`.
    pub object: String,
    pub outcome: Outcome,
    /// Why it was refused, or more about what was done.
    pub detail: Option<String>,
    /// Set for a change to a namespace, table or view.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Box<ChangeTarget>>,
}

/// What was changed, by its parts. Also stored, so its fields are a file format.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChangeTarget {
    pub namespace: Vec<String>,
    /// Absent for a namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The name that a rename or a restore has given it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<TableIdentifier>,
    /// The file that a commit in a managed catalog has made current.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata_location: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = AuditRecords)]
pub struct AuditEntries {
    /// Newest first.
    pub records: Vec<AuditEntry>,
    /// Null on the last page.
    pub next_page_token: Option<String>,
}
