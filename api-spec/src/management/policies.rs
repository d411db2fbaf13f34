//! The list of all the policies in a catalog, which Polaris's API does not have.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::policy::{Policy, PolicyNotes, PolicyTarget};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ListedPolicy {
    /// The namespace that holds the policy.
    pub namespace: Vec<String>,
    pub policy: Policy,
    #[serde(flatten)]
    pub notes: PolicyNotes,
    /// How many objects the policy is attached to.
    pub attachments: u64,
    /// Of the first `maxTargets` of those objects, the ones whose names the caller may list.
    pub attached_to: Vec<PolicyTarget>,
}

impl ListedPolicy {
    /// Returns a policy that is attached to nothing.
    pub fn new(namespace: Vec<String>, policy: Policy, notes: PolicyNotes) -> Self {
        Self {
            namespace,
            policy,
            notes,
            attachments: 0,
            attached_to: Vec::new(),
        }
    }
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ListedPolicies {
    pub policies: Vec<ListedPolicy>,
    /// Null on the last page.
    pub next_page_token: Option<String>,
}

impl ListedPolicies {
    pub fn new(policies: Vec<ListedPolicy>, next_page_token: Option<String>) -> Self {
        Self {
            policies,
            next_page_token,
        }
    }
}
