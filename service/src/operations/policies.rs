//! Polaris's operations on policies.

use nunatak_api_spec::policy::{
    ApplicablePolicy, AttachPolicyRequest, CreatePolicyRequest, Policy, PolicyLevel, PolicyTarget,
    UpdatePolicyRequest,
};
use nunatak_catalog::{
    Error, ErrorKind, Kind, Name, Namespace, Page, PageRequest, Result, TableName,
};

use super::CatalogSession;
use crate::gate::{Action, Object, Permit, PolicyAction};
use crate::policy::{operation_of, request_of};
use nunatak_store::Attachment;

const MAX_DESCRIPTION_BYTES: usize = 64 << 10;

async fn admit(session: &CatalogSession, action: PolicyAction<'_>) -> Result<Permit> {
    session.admit(Action::Policy(action)).await
}

fn check_description(description: Option<&str>) -> Result<()> {
    if description.is_some_and(|text| text.len() > MAX_DESCRIPTION_BYTES || text.contains('\0')) {
        Err(ErrorKind::BadRequest.with(format!(
            "A description has at most {MAX_DESCRIPTION_BYTES} bytes, and no NUL"
        )))
    } else {
        Ok(())
    }
}

pub async fn create(
    session: &CatalogSession,
    namespace: &Namespace,
    request: &CreatePolicyRequest,
) -> Result<Policy> {
    let name = &namespace.table(Name::new(&request.name)?);
    let permit = admit(session, PolicyAction::Create(name)).await?;
    if !request
        .name
        .bytes()
        .all(|letter| letter.is_ascii_alphanumeric() || b"-_".contains(&letter))
    {
        return Err(
            ErrorKind::BadRequest.with("A policy's name has only letters, digits, '-' and '_'")
        );
    }
    let policy = Policy {
        name: request.name.clone(),
        policy_type: request.policy_type.clone(),
        inheritable: true,
        description: request.description.clone(),
        content: request.content.clone().unwrap_or_default(),
        version: 0,
    };
    request_of(&policy.policy_type, &policy.content)?;
    check_description(policy.description.as_deref())?;
    permit
        .check_exists(&Object::Namespace(namespace.clone()))
        .await?;
    permit
        .policies()
        .create(name, &policy)
        .await
        .map(|()| policy)
}

pub async fn list(
    session: &CatalogSession,
    namespace: &Namespace,
    policy_type: Option<&str>,
    page: &PageRequest,
) -> Result<Page<String>> {
    let permit = admit(session, PolicyAction::List(namespace)).await?;
    policy_type.map(operation_of).transpose()?;
    permit
        .check_exists(&Object::Namespace(namespace.clone()))
        .await?;
    permit.policies().list(policy_type, page).await
}

pub async fn load(session: &CatalogSession, name: &TableName) -> Result<Policy> {
    admit(session, PolicyAction::Load(name))
        .await?
        .policies()
        .load(name)
        .await
}

pub async fn update(
    session: &CatalogSession,
    name: &TableName,
    request: &UpdatePolicyRequest,
) -> Result<Policy> {
    let permit = admit(session, PolicyAction::Update(name)).await?;
    let current = permit.policies().load(name).await?;
    request
        .content
        .as_ref()
        .map(|content| request_of(&current.policy_type, content))
        .transpose()?;
    check_description(request.description.as_deref())?;
    permit.policies().update(name, &current, request).await
}

pub async fn remove(session: &CatalogSession, name: &TableName, detach_all: bool) -> Result<()> {
    admit(session, PolicyAction::Drop(name))
        .await?
        .policies()
        .remove(name, detach_all)
        .await
}

fn object_of(target: &PolicyTarget) -> Result<Object> {
    match (target.level, target.path.as_deref().unwrap_or_default()) {
        (PolicyLevel::Catalog, []) => Ok(Object::Catalog),
        (PolicyLevel::Namespace, levels @ [_, ..]) => Namespace::new(levels).map(Object::Namespace),
        (PolicyLevel::TableLike, [levels @ .., name]) if !levels.is_empty() => Ok(
            Object::Existing(Kind::Table, Namespace::new(levels)?.table(Name::new(name)?)),
        ),
        _ => Err(ErrorKind::BadRequest.with(
            "target.path is empty for a catalog, a namespace's levels, or those and a table's name",
        )),
    }
}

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
    let target = &object_of(&request.target)?;
    let permit = admit(session, PolicyAction::Attach(name, target))
        .await
        .map_err(as_missing_target)?;
    permit
        .check_exists(target)
        .await
        .map_err(as_missing_target)?;
    permit
        .policies()
        .attach(
            name,
            permit.policy_target(),
            &request.parameters.clone().unwrap_or_default(),
            permit.principal(),
        )
        .await
}

pub async fn detach(
    session: &CatalogSession,
    name: &TableName,
    target: &PolicyTarget,
) -> Result<()> {
    let permit = admit(session, PolicyAction::Detach(name, &object_of(target)?))
        .await
        .map_err(as_missing_target)?;
    permit.policies().detach(name, permit.policy_target()).await
}

pub async fn applicable(
    session: &CatalogSession,
    target: &Object,
    policy_type: Option<&str>,
) -> Result<Vec<ApplicablePolicy>> {
    let permit = admit(session, PolicyAction::ReadApplicable(target)).await?;
    policy_type.map(operation_of).transpose()?;
    permit.check_exists(target).await?;
    let applicable = permit.policies().applicable().await?.into_iter().map(
        |Attachment {
             object,
             namespace,
             policy,
             ..
         }| ApplicablePolicy {
            policy,
            inherited: object != permit.object().id(),
            namespace: namespace.to_vec(),
        },
    );
    Ok(applicable
        .filter(|found| policy_type.is_none_or(|wanted| found.policy.policy_type == wanted))
        .collect())
}
