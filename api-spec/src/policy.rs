//! Policies, which are named rules for maintenance that can be attached to a catalog, a namespace
//! or a table. The bodies have the same shapes as in Apache Polaris.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::StringMap;
use crate::iceberg::TableIdentifier;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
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

#[derive(Debug, Serialize, Deserialize, ToSchema)]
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
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct UpdatePolicyRequest {
    pub description: Option<String>,
    pub content: Option<String>,
    #[serde(default, deserialize_with = "crate::coerce::value")]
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
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AttachPolicyRequest {
    pub target: PolicyTarget,
    #[schema(value_type = Option<HashMap<String, String>>)]
    #[serde(default, deserialize_with = "crate::coerce::value")]
    pub parameters: Option<StringMap>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PolicyTarget {
    #[serde(rename = "type")]
    pub level: PolicyLevel,
    /// The namespace's levels, and then any table's name.
    pub path: Option<Vec<String>>,
}

impl PolicyTarget {
    pub fn new(level: PolicyLevel, path: Vec<String>) -> Self {
        Self {
            level,
            path: Some(path),
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PolicyLevel {
    Catalog,
    Namespace,
    TableLike,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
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

/// What the server makes of a policy. Polaris's replies do not have these fields.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct PolicyNotes {
    /// Whether the policy starts jobs.
    pub enabled: bool,
    /// What the policy does, in words.
    pub explanation: String,
    /// What has no effect, and why.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = LoadPolicyResponse)]
#[non_exhaustive]
pub struct ExplainedPolicy {
    pub policy: Policy,
    #[serde(flatten)]
    pub notes: PolicyNotes,
}

impl ExplainedPolicy {
    pub fn new(policy: Policy, notes: PolicyNotes) -> Self {
        Self { policy, notes }
    }
}

/// A policy that applies to a target, and where it is attached.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct PolicyInForce {
    #[serde(flatten)]
    pub applicable: ApplicablePolicy,
    #[serde(flatten)]
    pub notes: PolicyNotes,
    /// The target itself, or what it inherits the policy from.
    pub attached_to: PolicyTarget,
}

impl PolicyInForce {
    pub fn new(
        applicable: ApplicablePolicy,
        notes: PolicyNotes,
        attached_to: PolicyTarget,
    ) -> Self {
        Self {
            applicable,
            notes,
            attached_to,
        }
    }
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ApplicablePoliciesResponse)]
#[non_exhaustive]
pub struct PoliciesInForce {
    pub applicable_policies: Vec<PolicyInForce>,
}

impl PoliciesInForce {
    pub fn new(applicable_policies: Vec<PolicyInForce>) -> Self {
        Self {
            applicable_policies,
        }
    }
}
