//! Manages the roles of one catalog. Their grants are in [`super::grants`].

use nunatak_api_spec::management::{CatalogRole, PrincipalRole, UpdatePropertiesRequest};
use nunatak_catalog::{Name, Result};

use super::{Session, managed_name};
use crate::gate::CatalogRoleAction;

pub async fn list(session: &Session, catalog: &Name) -> Result<Vec<CatalogRole>> {
    let permit = session.admit(CatalogRoleAction::List { catalog }).await?;
    permit.catalog_roles()?.list().await
}

pub async fn create(
    session: &Session,
    catalog: &Name,
    definition: CatalogRole,
) -> Result<CatalogRole> {
    let role = &managed_name(definition.name)?;
    let permit = session
        .admit(CatalogRoleAction::Create { catalog, role })
        .await?;
    permit
        .catalog_roles()?
        .create(role, &definition.properties.unwrap_or_default())
        .await
}

pub async fn get(session: &Session, catalog: &Name, role: &Name) -> Result<CatalogRole> {
    let permit = session
        .admit(CatalogRoleAction::Read { catalog, role })
        .await?;
    permit.catalog_roles()?.get(role).await
}

pub async fn update(
    session: &Session,
    catalog: &Name,
    role: &Name,
    request: &UpdatePropertiesRequest,
) -> Result<CatalogRole> {
    let permit = session
        .admit(CatalogRoleAction::Update { catalog, role })
        .await?;
    permit.catalog_roles()?.update(role, request).await
}

pub async fn delete(session: &Session, catalog: &Name, role: &Name) -> Result<()> {
    let permit = session
        .admit(CatalogRoleAction::Delete { catalog, role })
        .await?;
    permit.catalog_roles()?.delete(role).await
}

/// Lists the principal roles that hold a catalog role.
pub async fn holders(session: &Session, catalog: &Name, role: &Name) -> Result<Vec<PrincipalRole>> {
    let permit = session
        .admit(CatalogRoleAction::Read { catalog, role })
        .await?;
    permit.catalog_roles()?.holders(role).await
}
