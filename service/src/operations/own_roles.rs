//! Finds or makes the catalog role that only one principal, or one principal role, holds. A grant to
//! that role reaches nobody else, so it is how a privilege is given straight to a person or a group.
//!
//! Each step is an operation of its own, with its own privilege and audit record.

use nunatak_api_spec::management::{CatalogRole, OwnRoleRequest, PrincipalRole};
use nunatak_catalog::{ErrorKind, Name, Result};

use super::{Session, catalog_roles, principal_roles, principals};

/// Returns the holder's own role in a catalog, and creates whatever is missing on the way to it.
pub async fn ensure(
    session: &Session,
    catalog: &Name,
    holder: &OwnRoleRequest,
) -> Result<CatalogRole> {
    let name = &Name::new(holder.role_name())?;
    let roles = catalog_roles::list(session, catalog).await?;
    let existing = roles.into_iter().find(|role| role.name == name.as_str());
    if existing.is_some() {
        let holders = catalog_roles::holders(session, catalog, name).await?;
        let holders = holders.into_iter().map(|role| role.name);
        check_sole_holder("Catalog role", name, holders, name)?;
    }
    if let OwnRoleRequest::Principal(principal) = holder {
        ensure_personal_role(session, &Name::new(principal)?, name).await?;
    }
    if let Some(role) = existing {
        return Ok(role);
    }
    let definition = CatalogRole {
        name: name.to_string(),
        properties: None,
        revision: Default::default(),
    };
    let created = catalog_roles::create(session, catalog, definition).await?;
    if let Err(error) = principal_roles::assign_catalog_role(session, name, catalog, name).await {
        // A role without its holder would be refused the next time.
        catalog_roles::delete(session, catalog, name).await?;
        return Err(error);
    }
    Ok(created)
}

async fn ensure_personal_role(session: &Session, principal: &Name, name: &Name) -> Result<()> {
    principals::get(session, principal).await?;
    if let Some(members) = if_found(principal_roles::members(session, name).await)? {
        let members = members.into_iter().map(|member| member.name);
        return check_sole_holder("Principal role", name, members, principal);
    }
    let definition = PrincipalRole {
        name: name.to_string(),
        federated: None,
        properties: None,
        revision: Default::default(),
    };
    principal_roles::create(session, definition).await?;
    principals::assign_role(session, principal, name).await
}

/// Refuses a role that is somebody else's too, who would get the new grants. It also refuses one that
/// is nobody's, such as that of a deleted principal, whose old grants the holder would get.
fn check_sole_holder(
    kind: &str,
    role: &Name,
    holders: impl Iterator<Item = String>,
    expected: &Name,
) -> Result<()> {
    if holders.eq([expected.as_str()]) {
        return Ok(());
    }
    Err(ErrorKind::AlreadyExists.with(format!(
        "{kind} {role} exists, but {expected} is not its only holder. Delete it, or grant to a \
         catalog role of your choice"
    )))
}

fn if_found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
