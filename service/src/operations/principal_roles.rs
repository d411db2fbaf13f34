use nunatak_api_spec::management::{
    CatalogRole, Principal, PrincipalRole, UpdatePropertiesRequest,
};
use nunatak_catalog::{Name, Result};

use super::{Session, managed_name};
use crate::gate::{AdminAction, Verb};
use nunatak_store::Entity;

pub async fn list(session: &Session) -> Result<Vec<PrincipalRole>> {
    session
        .admit(AdminAction::ListPrincipalRoles)
        .await?
        .store()
        .principal_roles()
        .await
}

pub async fn create(session: &Session, role: PrincipalRole) -> Result<PrincipalRole> {
    let name = managed_name(role.name)?;
    let permit = session
        .admit(AdminAction::PrincipalRole(Verb::Create, &name))
        .await?;
    permit
        .store()
        .create_principal_role(
            &name,
            role.federated == Some(true),
            &role.properties.unwrap_or_default(),
        )
        .await
}

pub async fn get(session: &Session, name: &Name) -> Result<PrincipalRole> {
    session
        .admit(AdminAction::PrincipalRole(Verb::Read, name))
        .await?
        .store()
        .principal_role(name)
        .await
}

pub async fn update(
    session: &Session,
    name: &Name,
    request: &UpdatePropertiesRequest,
) -> Result<PrincipalRole> {
    let permit = session
        .admit(AdminAction::PrincipalRole(Verb::Update, name))
        .await?;
    permit.store().update_principal_role(name, request).await
}

pub async fn delete(session: &Session, name: &Name) -> Result<()> {
    let permit = session
        .admit(AdminAction::PrincipalRole(Verb::Delete, name))
        .await?;
    permit
        .store()
        .delete_entity(Entity::PrincipalRole(name))
        .await
}

pub async fn members(session: &Session, name: &Name) -> Result<Vec<Principal>> {
    session
        .admit(AdminAction::PrincipalRole(Verb::Read, name))
        .await?
        .store()
        .members(name)
        .await
}

pub async fn catalog_roles(
    session: &Session,
    holder: &Name,
    catalog: &Name,
) -> Result<Vec<CatalogRole>> {
    let permit = session
        .admit(AdminAction::ListCatalogRolesHeld { holder, catalog })
        .await?;
    permit
        .store()
        .catalog_roles_held(holder, permit.catalog()?.id)
        .await
}

pub async fn assign_catalog_role(
    session: &Session,
    holder: &Name,
    catalog: &Name,
    role: &Name,
) -> Result<()> {
    let permit = session
        .admit(AdminAction::AssignCatalogRole {
            holder,
            catalog,
            role,
        })
        .await?;
    permit
        .store()
        .assign_catalog_role(holder, permit.catalog()?.id, role)
        .await
}

pub async fn revoke_catalog_role(
    session: &Session,
    holder: &Name,
    catalog: &Name,
    role: &Name,
) -> Result<()> {
    let permit = session
        .admit(AdminAction::RevokeCatalogRole {
            holder,
            catalog,
            role,
        })
        .await?;
    permit
        .store()
        .revoke_catalog_role(holder, permit.catalog()?.id, role)
        .await
}
