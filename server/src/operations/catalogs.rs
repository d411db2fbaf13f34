use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{Catalog, StorageCheck, StorageKind, UpdateCatalogRequest};
use nunatak_catalog::{ErrorKind, Name, Result};

use super::{CatalogSession, Session, catalog_properties, managed_name};
use crate::gate::{Action, AdminAction, Verb};
use crate::store::CatalogDefinition;

/// The properties that every client of the catalog starts from, and whether its storage can sign requests.
pub async fn client_defaults(session: &CatalogSession) -> Result<(StringMap, bool)> {
    let permit = session.admit(Action::GetConfig).await?;
    let definition = &permit.catalog().definition;
    Ok((definition.properties.clone(), matches!(definition.storage.config.kind, StorageKind::S3(_))))
}

/// The catalogs in which the caller has a grant. Without the right to read one's settings, the caller gets
/// only what `/v1/config` would tell it anyway.
pub async fn list(session: &Session) -> Result<Vec<Catalog>> {
    let visible = session.admit(AdminAction::ListCatalogs).await?.visible_catalogs().await?;
    let shown = visible.into_iter().map(|(record, readable)| {
        let mut catalog = Catalog::from(record);
        if !readable {
            catalog.storage_config_info = catalog.storage_config_info.without_settings();
        }
        catalog
    });
    Ok(shown.collect())
}

pub async fn create(session: &Session, catalog: Catalog) -> Result<Catalog> {
    let Catalog { catalog_type, name, properties, storage_config_info: storage, .. } = catalog;
    let name = managed_name(name)?;
    let permit = session.admit(AdminAction::Catalog(Verb::Create, &name)).await?;
    catalog_properties::check(&properties)?;
    let storage = permit.backends().seal(storage, None)?;
    let definition = permit.backends().accept(CatalogDefinition { catalog_type, properties, storage })?;
    Ok(permit.store().create_catalog(&name, &definition).await?.into())
}

pub async fn get(session: &Session, name: &Name) -> Result<Catalog> {
    Ok(session.admit(AdminAction::Catalog(Verb::Read, name)).await?.catalog()?.clone().into())
}

pub async fn update(session: &Session, name: &Name, request: UpdateCatalogRequest) -> Result<Catalog> {
    let permit = session.admit(AdminAction::Catalog(Verb::Update, name)).await?;
    let current = permit.catalog()?;
    let version = current.revision.entity_version;
    if let Some(expected) = request.current_entity_version.filter(|expected| *expected != version) {
        return Err(ErrorKind::CommitFailed
            .with(format!("Catalog {name} is at entityVersion {version}, not {expected}")));
    }
    let mut definition = current.definition.clone();
    if let Some(properties) = request.properties {
        definition.properties = catalog_properties::replace(&definition.properties, properties)?;
    }
    if let Some(storage) = request.storage_config_info {
        definition.storage = permit.backends().seal(storage, Some(&current.definition.storage))?;
    }
    if !definition.storage.is_same_identity(&current.definition.storage) {
        permit.require_service_admin("change a catalog's storage type, endpoints or cloud identity")?;
    }
    let definition = permit.backends().accept(definition)?;
    Ok(permit.store().update_catalog(current, &definition).await?.into())
}

pub async fn delete(session: &Session, name: &Name) -> Result<()> {
    let permit = session.admit(AdminAction::Catalog(Verb::Delete, name)).await?;
    permit.store().delete_catalog(permit.catalog()?).await
}

pub async fn check_storage(session: &Session, name: &Name) -> Result<StorageCheck> {
    session.admit(AdminAction::CheckStorage(name)).await?.check_storage().await
}
