//! Manages principal roles, and the catalog roles that they hold.

use nunatak_api_spec::management::{
    CatalogRole, Principal, PrincipalRole, UpdatePropertiesRequest,
};
use nunatak_catalog::{Name, Result};

use super::{Session, managed_name};
use crate::gate::{CatalogRoleAction, PrincipalRoleAction};

pub async fn list(session: &Session) -> Result<Vec<PrincipalRole>> {
    let permit = session.admit(PrincipalRoleAction::List).await?;
    permit.principal_roles().list().await
}

pub async fn create(session: &Session, role: PrincipalRole) -> Result<PrincipalRole> {
    let name = managed_name(role.name)?;
    let permit = session.admit(PrincipalRoleAction::Create(&name)).await?;
    let is_federated = role.federated == Some(true);
    let properties = role.properties.unwrap_or_default();
    permit
        .principal_roles()
        .create(&name, is_federated, &properties)
        .await
}

pub async fn get(session: &Session, name: &Name) -> Result<PrincipalRole> {
    let permit = session.admit(PrincipalRoleAction::Read(name)).await?;
    permit.principal_roles().get(name).await
}

pub async fn update(
    session: &Session,
    name: &Name,
    request: &UpdatePropertiesRequest,
) -> Result<PrincipalRole> {
    let permit = session.admit(PrincipalRoleAction::Update(name)).await?;
    permit.principal_roles().update(name, request).await
}

pub async fn delete(session: &Session, name: &Name) -> Result<()> {
    let permit = session.admit(PrincipalRoleAction::Delete(name)).await?;
    permit.principal_roles().delete(name).await
}

/// Lists the principals that hold a role.
pub async fn members(session: &Session, name: &Name) -> Result<Vec<Principal>> {
    let permit = session.admit(PrincipalRoleAction::Read(name)).await?;
    permit.principal_roles().members(name).await
}

/// Lists the roles of one catalog that the principal role `holder` holds.
pub async fn catalog_roles(
    session: &Session,
    holder: &Name,
    catalog: &Name,
) -> Result<Vec<CatalogRole>> {
    let permit = session
        .admit(CatalogRoleAction::ListHeld { holder, catalog })
        .await?;
    permit.catalog_roles()?.held_by(holder).await
}

/// Gives the catalog role `role` to the principal role `holder`.
pub async fn assign_catalog_role(
    session: &Session,
    holder: &Name,
    catalog: &Name,
    role: &Name,
) -> Result<()> {
    let permit = session
        .admit(CatalogRoleAction::Assign {
            holder,
            catalog,
            role,
        })
        .await?;
    permit.catalog_roles()?.assign(holder, role).await
}

/// Takes the catalog role `role` from the principal role `holder`.
pub async fn revoke_catalog_role(
    session: &Session,
    holder: &Name,
    catalog: &Name,
    role: &Name,
) -> Result<()> {
    let permit = session
        .admit(CatalogRoleAction::Revoke {
            holder,
            catalog,
            role,
        })
        .await?;
    permit.catalog_roles()?.revoke(holder, role).await
}
