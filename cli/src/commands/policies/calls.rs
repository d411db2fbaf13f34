//! The requests to Polaris's API for policies, which takes a policy's content as JSON in a string.

use nunatak_api_spec::management::MaintenanceOperation;
use nunatak_api_spec::policy::{
    AttachPolicyRequest, CreatePolicyRequest, ExplainedPolicy, PolicyInForce, PolicyLevel,
    PolicyTarget, UpdatePolicyRequest,
};
use nunatak_catalog::{Name, url_segment};
use reqwest::Method;
use serde_json::json;

use super::settings::Content;
use crate::client::Client;
use crate::error::{CommandError, Result};
use crate::full_name::{FullName, Named};
use crate::reply::Reply;

/// Returns the catalog of a name, and the target in it.
pub fn target_of(named: &Named) -> (&Name, PolicyTarget) {
    match named {
        Named::Container(container) => {
            let target = match &container.namespace {
                Some(namespace) => PolicyTarget::new(PolicyLevel::Namespace, namespace.to_vec()),
                None => PolicyTarget::new(PolicyLevel::Catalog, Vec::new()),
            };
            (&container.catalog, target)
        }
        Named::Tabular(_, table) => {
            let mut path = table.name.namespace.to_vec();
            path.push(table.name.name.to_string());
            (
                &table.catalog,
                PolicyTarget::new(PolicyLevel::TableLike, path),
            )
        }
    }
}

pub fn path(policy: &FullName) -> String {
    let name = url_segment(policy.name.name.as_str());
    format!("{}/{name}", policy.container().policies_path())
}

/// Returns the path and the body of the request that attaches a policy, or detaches it.
pub fn mapping(policy: &FullName, target: &Named) -> Result<(String, AttachPolicyRequest)> {
    let (catalog, target) = target_of(target);
    if *catalog != policy.catalog {
        return Err(CommandError::usage(format!(
            "a policy of catalog {} cannot be attached in catalog {catalog}",
            policy.catalog
        )));
    }
    let request = AttachPolicyRequest {
        target,
        parameters: None,
    };
    Ok((format!("{}/mappings", path(policy)), request))
}

pub async fn attach(client: &Client, policy: &FullName, target: &Named) -> Result<()> {
    let (path, request) = mapping(policy, target)?;
    client.send(Method::PUT, &path, &request).await
}

pub async fn create(
    client: &Client,
    policy: &FullName,
    operation: MaintenanceOperation,
    content: &Content,
    description: Option<String>,
) -> Result<Reply<ExplainedPolicy>> {
    let request = CreatePolicyRequest {
        name: policy.name.name.to_string(),
        policy_type: operation.policy_type().into(),
        description,
        content: Some(json!(content).to_string()),
    };
    let path = policy.container().policies_path();
    client.send(Method::POST, &path, &request).await
}

/// Loads a policy, has `change` alter its content, and stores that unless someone else has changed
/// the policy meanwhile.
pub async fn update(
    client: &Client,
    policy: &FullName,
    description: Option<String>,
    change: impl FnOnce(MaintenanceOperation, &mut Content) -> Result<()>,
) -> Result<Reply<ExplainedPolicy>> {
    let path = path(policy);
    let ExplainedPolicy { policy, .. } = client.get(&path).await?;
    let operation = MaintenanceOperation::of_policy_type(&policy.policy_type).ok_or_else(|| {
        let policy_type = &policy.policy_type;
        CommandError::failed(format!("this version does not know the type {policy_type}"))
    })?;
    let mut content =
        serde_json::from_str(&policy.content).map_err(CommandError::UnexpectedReply)?;
    change(operation, &mut content)?;
    let request = UpdatePolicyRequest {
        description,
        content: Some(json!(content).to_string()),
        current_policy_version: Some(policy.version),
    };
    client.send(Method::PUT, &path, &request).await
}

/// Returns, of each type, the policy that is attached nearest to the target.
pub async fn in_force(client: &Client, target: &Named) -> Result<Vec<Reply<PolicyInForce>>> {
    client.list(&applicable_path(target)).await
}

/// The path that lists the policies which apply to a target.
pub fn applicable_path(target: &Named) -> String {
    let query = match target {
        Named::Container(container) if container.namespace.is_none() => String::new(),
        Named::Container(container) => format!("namespace={}", container.encoded_namespace()),
        Named::Tabular(_, table) => format!(
            "namespace={}&target-name={}",
            table.container().encoded_namespace(),
            url_segment(table.name.name.as_str())
        ),
    };
    let catalog = url_segment(target_of(target).0.as_str());
    format!("catalog/polaris/v1/{catalog}/applicable-policies?{query}")
}
