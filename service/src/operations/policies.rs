//! Operations on maintenance policies, as Polaris defines them.
//!
//! A policy lives in a namespace and is named like a table. It takes effect when it is attached to
//! a *target*: the catalog, a namespace or a table.

use nunatak_api_spec::management::{ListedPolicy, MaintenanceOperation};
use nunatak_api_spec::policy::{
    ApplicablePolicy, AttachPolicyRequest, CreatePolicyRequest, ExplainedPolicy, Policy,
    PolicyInForce, PolicyLevel, PolicyTarget, UpdatePolicyRequest,
};
use nunatak_catalog::{
    Error, ErrorKind, Kind, Name, Namespace, Page, PageRequest, Result, TableName,
};
use nunatak_store::{Attachment, Securable};

use super::CatalogSession;
use crate::features;
use crate::gate::{Action, Container, ListPolicies, Object, Permit, PolicyAction};
use crate::policy::{notes_on, operation_of, request_of};

const MAX_DESCRIPTION_BYTES: usize = 64 << 10;

async fn admit(session: &CatalogSession, action: PolicyAction<'_>) -> Result<Permit> {
    session.admit(Action::Policy(action)).await
}

fn explained(permit: &Permit, policy: Policy) -> ExplainedPolicy {
    let notes = notes_on(&policy, permit.catalog());
    ExplainedPolicy::new(policy, notes)
}

fn check_description(description: Option<&str>) -> Result<()> {
    if description.is_some_and(|text| text.len() > MAX_DESCRIPTION_BYTES || text.contains('\0')) {
        return Err(ErrorKind::BadRequest.with(format!(
            "A description has at most {MAX_DESCRIPTION_BYTES} bytes, and no NUL"
        )));
    }
    Ok(())
}

/// Refuses a filter that names an unknown type of policy.
fn check_type_filter(policy_type: Option<&str>) -> Result<()> {
    if let Some(policy_type) = policy_type {
        operation_of(policy_type)?;
    }
    Ok(())
}

pub async fn create(
    session: &CatalogSession,
    namespace: &Namespace,
    request: &CreatePolicyRequest,
) -> Result<ExplainedPolicy> {
    let name = &namespace.table(Name::new(&request.name)?);
    let permit = admit(session, PolicyAction::Create(name)).await?;
    let is_allowed = |letter: u8| letter.is_ascii_alphanumeric() || b"-_".contains(&letter);
    if !request.name.bytes().all(is_allowed) {
        return Err(
            ErrorKind::BadRequest.with("A policy's name has only letters, digits, '-' and '_'")
        );
    }
    if operation_of(&request.policy_type)
        .is_ok_and(|operation| operation == MaintenanceOperation::Compact)
    {
        features::COMPACTION.require()?;
    }
    let policy = Policy {
        name: request.name.clone(),
        policy_type: request.policy_type.clone(),
        inheritable: true,
        description: request.description.clone(),
        content: request.content.clone().unwrap_or_default(),
        version: 0,
    };
    // The content is parsed only to validate it.
    request_of(&policy.policy_type, &policy.content)?;
    check_description(policy.description.as_deref())?;
    permit
        .check_exists(&Object::Namespace(namespace.clone()))
        .await?;
    permit.policies().create(name, &policy).await?;
    Ok(explained(&permit, policy))
}

pub async fn list(
    session: &CatalogSession,
    namespace: &Namespace,
    policy_type: Option<&str>,
    page: &PageRequest,
) -> Result<Page<String>> {
    let permit = admit(session, PolicyAction::List(namespace)).await?;
    check_type_filter(policy_type)?;
    permit
        .check_exists(&Object::Namespace(namespace.clone()))
        .await?;
    permit.policies().list(policy_type, page).await
}

/// Lists the policies in the catalog, or in a namespace and those inside it, with their targets.
pub async fn list_all(
    session: &CatalogSession,
    namespace: Option<&Namespace>,
    page: &PageRequest,
    max_targets: u32,
) -> Result<Page<ListedPolicy>> {
    let container = Container::new(&session.catalog, namespace);
    let permit = session.session.admit(ListPolicies(&container)).await?;
    let Page { items, last_key } = permit.policies(page).await?;
    let mut policies = Vec::new();
    for stored in items {
        let attached_to = permit.targets_of(&stored, max_targets).await?;
        let notes = notes_on(&stored.policy, permit.catalog()?);
        let mut listed = ListedPolicy::new(stored.namespace.to_vec(), stored.policy, notes);
        listed.attachments = stored.attachments;
        listed.attached_to = attached_to;
        policies.push(listed);
    }
    Ok(Page {
        items: policies,
        last_key,
    })
}

pub async fn load(session: &CatalogSession, name: &TableName) -> Result<ExplainedPolicy> {
    let permit = admit(session, PolicyAction::Load(name)).await?;
    let policy = permit.policies().load(name).await?;
    Ok(explained(&permit, policy))
}

pub async fn update(
    session: &CatalogSession,
    name: &TableName,
    request: &UpdatePolicyRequest,
) -> Result<ExplainedPolicy> {
    let permit = admit(session, PolicyAction::Update(name)).await?;
    let current = permit.policies().load(name).await?;
    if let Some(content) = &request.content {
        request_of(&current.policy_type, content)?;
    }
    check_description(request.description.as_deref())?;
    check_covers_no_closed_table(&permit).await?;
    let policy = permit.policies().update(name, &current, request).await?;
    Ok(explained(&permit, policy))
}

/// Whoever decides which policy holds for a table can have it maintained.
async fn check_covers_no_closed_table(permit: &Permit) -> Result<()> {
    for target in permit.policies().targets().await? {
        permit.closed_tables()?.check_none_within(target)?;
    }
    Ok(())
}

/// Drops a policy. One that is still attached is dropped only with `detach_all`.
pub async fn remove(session: &CatalogSession, name: &TableName, detach_all: bool) -> Result<()> {
    let permit = admit(session, PolicyAction::Drop(name)).await?;
    check_covers_no_closed_table(&permit).await?;
    permit.policies().remove(name, detach_all).await
}

fn object_of(catalog: &Name, target: &PolicyTarget) -> Result<Object> {
    match (target.level, target.path.as_deref().unwrap_or_default()) {
        (PolicyLevel::Catalog, []) => Ok(Object::Catalog),
        // Polaris ignores a catalog's path. Any other than these would be a namespace that was meant.
        (PolicyLevel::Catalog, [only]) if only.is_empty() || only == catalog.as_str() => {
            Ok(Object::Catalog)
        }
        (PolicyLevel::Namespace, levels @ [_, ..]) => Namespace::new(levels).map(Object::Namespace),
        (PolicyLevel::TableLike, [levels @ .., name]) if !levels.is_empty() => {
            let table = Namespace::new(levels)?.table(Name::new(name)?);
            Ok(Object::Existing(Kind::Table, table))
        }
        _ => Err(ErrorKind::BadRequest.with(
            "target.path is empty for a catalog, a namespace's levels, or those and a table's name",
        )),
    }
}

/// Reports a missing namespace or table with Polaris's error for a missing target.
fn as_missing_target(error: Error) -> Error {
    if error.kind.is_missing_name() {
        ErrorKind::NoSuchPolicyTarget.with(error.message)
    } else {
        error
    }
}

pub async fn attach(
    session: &CatalogSession,
    name: &TableName,
    request: &AttachPolicyRequest,
) -> Result<()> {
    let target = &object_of(&session.catalog, &request.target)?;
    let permit = admit(session, PolicyAction::Attach(name, target))
        .await
        .map_err(as_missing_target)?;
    permit
        .check_exists(target)
        .await
        .map_err(as_missing_target)?;
    let closed = permit.closed_tables()?;
    closed.check_none_within(permit.policy_target().id())?;
    let parameters = request.parameters.clone().unwrap_or_default();
    permit
        .policies()
        .attach(
            name,
            permit.policy_target(),
            &parameters,
            permit.principal(),
        )
        .await
}

pub async fn detach(
    session: &CatalogSession,
    name: &TableName,
    target: &PolicyTarget,
) -> Result<()> {
    let permit = admit(
        session,
        PolicyAction::Detach(name, &object_of(&session.catalog, target)?),
    )
    .await
    .map_err(as_missing_target)?;
    let closed = permit.closed_tables()?;
    closed.check_none_within(permit.policy_target().id())?;
    permit.policies().detach(name, permit.policy_target()).await
}

/// Lists the policies that hold for a target. Of each type, that is the one attached nearest to it.
pub async fn applicable(
    session: &CatalogSession,
    target: &Object,
    policy_type: Option<&str>,
) -> Result<Vec<PolicyInForce>> {
    let permit = admit(session, PolicyAction::ReadApplicable(target)).await?;
    check_type_filter(policy_type)?;
    permit.check_exists(target).await?;
    let attachments = permit.policies().applicable().await?;
    let applicable = attachments
        .into_iter()
        .filter(|found| policy_type.is_none_or(|wanted| found.policy.policy_type == wanted))
        .map(|attachment| {
            let notes = notes_on(&attachment.policy, permit.catalog());
            let attached_to = place_of(&attachment, target, permit.object());
            let applicable = ApplicablePolicy {
                policy: attachment.policy,
                inherited: attachment.object != permit.object().id(),
                namespace: attachment.namespace.to_vec(),
            };
            PolicyInForce::new(applicable, notes, attached_to)
        });
    Ok(applicable.collect())
}

/// Names where a policy that applies to `target` is attached.
fn place_of(attachment: &Attachment, target: &Object, ids: &Securable) -> PolicyTarget {
    let Some(namespace) = &attachment.place else {
        return PolicyTarget::new(PolicyLevel::Catalog, Vec::new());
    };
    let mut path = namespace.to_vec();
    match target {
        Object::AnyTabular(table) if ids.tabular == Some(attachment.object) => {
            path.push(table.name.to_string());
            PolicyTarget::new(PolicyLevel::TableLike, path)
        }
        _ => PolicyTarget::new(PolicyLevel::Namespace, path),
    }
}
