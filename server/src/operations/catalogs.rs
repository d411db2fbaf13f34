use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{Catalog, DEFAULT_BASE_LOCATION, UpdateCatalogRequest};
use nunatak_catalog::{ErrorKind, Name, Result};

use super::{CatalogSession, Session};
use crate::gate::{Action, AdminAction};
use crate::store::CatalogDefinition;

/// The properties that every client of the catalog starts from.
pub async fn client_defaults(session: &CatalogSession) -> Result<StringMap> {
    Ok(session.admit(Action::GetConfig).await?.catalog().definition.properties.clone())
}

pub async fn list(session: &Session) -> Result<Vec<Catalog>> {
    let permit = session.admit(AdminAction::ListCatalogs).await?;
    Ok(permit.store().catalogs().await?.into_iter().map(Catalog::from).collect())
}

pub async fn create(session: &Session, catalog: Catalog) -> Result<Catalog> {
    let permit = session.admit(AdminAction::CreateCatalog).await?;
    let Catalog { catalog_type, name, properties, storage_config_info: storage, .. } = catalog;
    let definition = permit.backends().accept(CatalogDefinition { catalog_type, properties, storage })?;
    Ok(permit.store().create_catalog(&Name::new(name)?, &definition).await?.into())
}

pub async fn get(session: &Session, name: &Name) -> Result<Catalog> {
    Ok(session.admit(AdminAction::GetCatalog(name)).await?.catalog()?.clone().into())
}

pub async fn update(session: &Session, name: &Name, request: UpdateCatalogRequest) -> Result<Catalog> {
    let permit = session.admit(AdminAction::UpdateCatalog(name)).await?;
    let current = permit.catalog()?;
    let version = current.revision.entity_version;
    if let Some(expected) = request.current_entity_version.filter(|expected| *expected != version) {
        return Err(ErrorKind::CommitFailed
            .with(format!("Catalog {name} is at entityVersion {version}, not {expected}")));
    }
    let mut definition = current.definition.clone();
    if let Some(mut properties) = request.properties {
        let base = definition.base_location()?.to_owned();
        properties.entry(DEFAULT_BASE_LOCATION.into()).or_insert(base);
        definition.properties = properties;
    }
    if let Some(storage) = request.storage_config_info {
        definition.storage = storage;
    }
    let definition = permit.backends().accept(definition)?;
    Ok(permit.store().update_catalog(current, &definition).await?.into())
}

pub async fn delete(session: &Session, name: &Name) -> Result<()> {
    let permit = session.admit(AdminAction::DeleteCatalog(name)).await?;
    permit.store().delete_catalog(permit.catalog()?).await
}
