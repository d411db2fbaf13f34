use nunatak_api_spec::management::{CatalogRole, PrincipalRole, UpdatePropertiesRequest};
use nunatak_catalog::{Name, Result};

use super::{Session, managed_name};
use crate::gate::{AdminAction, Verb};
use nunatak_store::Entity;

pub async fn list(session: &Session, catalog: &Name) -> Result<Vec<CatalogRole>> {
    let permit = session
        .admit(AdminAction::ListCatalogRoles(catalog))
        .await?;
    permit.store().catalog_roles(permit.catalog()?.id).await
}

pub async fn create(
    session: &Session,
    catalog: &Name,
    definition: CatalogRole,
) -> Result<CatalogRole> {
    let role = &managed_name(definition.name)?;
    let permit = session
        .admit(AdminAction::CatalogRole {
            verb: Verb::Create,
            catalog,
            role,
        })
        .await?;
    permit
        .store()
        .create_catalog_role(
            permit.catalog()?.id,
            role,
            &definition.properties.unwrap_or_default(),
        )
        .await
}

pub async fn get(session: &Session, catalog: &Name, role: &Name) -> Result<CatalogRole> {
    let permit = session
        .admit(AdminAction::CatalogRole {
            verb: Verb::Read,
            catalog,
            role,
        })
        .await?;
    permit
        .store()
        .catalog_role(permit.catalog()?.id, role)
        .await
}

pub async fn update(
    session: &Session,
    catalog: &Name,
    role: &Name,
    request: &UpdatePropertiesRequest,
) -> Result<CatalogRole> {
    let permit = session
        .admit(AdminAction::CatalogRole {
            verb: Verb::Update,
            catalog,
            role,
        })
        .await?;
    permit
        .store()
        .update_catalog_role(permit.catalog()?.id, role, request)
        .await
}

pub async fn delete(session: &Session, catalog: &Name, role: &Name) -> Result<()> {
    let permit = session
        .admit(AdminAction::CatalogRole {
            verb: Verb::Delete,
            catalog,
            role,
        })
        .await?;
    permit
        .store()
        .delete_entity(Entity::CatalogRole(permit.catalog()?.id, role))
        .await
}

pub async fn holders(session: &Session, catalog: &Name, role: &Name) -> Result<Vec<PrincipalRole>> {
    let permit = session
        .admit(AdminAction::CatalogRole {
            verb: Verb::Read,
            catalog,
            role,
        })
        .await?;
    permit.store().holders(permit.catalog()?.id, role).await
}
