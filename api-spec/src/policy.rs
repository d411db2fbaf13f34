//! Policies, which are named rules for maintenance that can be attached to a catalog, a namespace
//! or a table. The bodies have the same shapes as in Apache Polaris.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::StringMap;
use crate::iceberg::TableIdentifier;

#[derive(Debug, Clone, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Policy {
    pub name: String,
    pub policy_type: String,
    pub inheritable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// JSON, as text.
    pub content: String,
    /// Starts at 0 and rises with each update.
    pub version: i64,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct CreatePolicyRequest {
    /// Letters, digits, `-` and `_`.
    pub name: String,
    /// `system.data-compaction`, `system.metadata-compaction`, `system.snapshot-expiry` or `system.orphan-file-removal`.
    #[serde(rename = "type")]
    pub policy_type: String,
    pub description: Option<String>,
    /// JSON, as text, such as `{"enable": true}`.
    pub content: Option<String>,
}

/// What is left out stays as it is.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct UpdatePolicyRequest {
    pub description: Option<String>,
    pub content: Option<String>,
    pub current_policy_version: Option<i64>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct LoadPolicyResponse {
    pub policy: Policy,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ListPoliciesResponse {
    pub identifiers: Vec<TableIdentifier>,
    pub next_page_token: Option<String>,
}

/// Also the request to detach, which takes no notice of `parameters`.
#[derive(Debug, Deserialize, ToSchema)]
pub struct AttachPolicyRequest {
    pub target: PolicyTarget,
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub parameters: Option<StringMap>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct PolicyTarget {
    #[serde(rename = "type")]
    pub level: PolicyLevel,
    /// The namespace's levels, and then any table's name.
    pub path: Option<Vec<String>>,
}

#[derive(Debug, Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PolicyLevel {
    Catalog,
    Namespace,
    TableLike,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ApplicablePolicy {
    #[serde(flatten)]
    pub policy: Policy,
    /// Whether it is attached to something around the target.
    pub inherited: bool,
    /// The policy's.
    pub namespace: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ApplicablePoliciesResponse {
    pub applicable_policies: Vec<ApplicablePolicy>,
}
