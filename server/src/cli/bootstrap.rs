//! Gives a new database its first administrator and, when it is embedded, its first catalog.

use nunatak_api_spec::management::{
    CatalogType, DEFAULT_BASE_LOCATION, StorageConfigInfo, StorageKind,
};
use nunatak_storage::Location;

use super::Failure;
use crate::authn::Credential;
use crate::backends::Backends;
use crate::data_dir;
use crate::settings::{DatabaseUrl, Settings};
use crate::store::{CatalogDefinition, Store, StoredStorage};

const ROOT_CLIENT_ID: &str = "root";

/// Returns the root credential if this call generated it, since nobody else knows it.
pub async fn bootstrap(
    store: &Store,
    backends: &Backends,
    settings: &Settings,
) -> Result<Option<Credential>, Failure> {
    if store.is_bootstrapped().await? {
        return Ok(None);
    }
    let credential = root_credential(settings)?;
    let root = credential.to_stored().await?;
    let catalog = default_catalog(settings)?
        .map(|definition| backends.accept(&settings.default_catalog, definition))
        .transpose()?;
    let first = store
        .bootstrap(
            &root,
            catalog
                .as_ref()
                .map(|definition| (&settings.default_catalog, definition)),
        )
        .await?;
    Ok((first && settings.root_credential.is_none()).then_some(credential))
}

pub fn root_credential(settings: &Settings) -> nunatak_catalog::Result<Credential> {
    match settings.root_credential.clone() {
        Some((client_id, secret)) => Credential::chosen(client_id, secret),
        None => Credential::generate(ROOT_CLIENT_ID.into()),
    }
}

/// Replicas on PostgreSQL share no disk, so they get no catalog on local files.
fn default_catalog(settings: &Settings) -> Result<Option<CatalogDefinition>, Failure> {
    let Some(first_allowed) = settings.allow_paths.first() else {
        return Ok(None);
    };
    if matches!(settings.database, DatabaseUrl::Postgres(_)) {
        return Ok(None);
    }
    let mut warehouse = settings.data_dir.join(data_dir::WAREHOUSE);
    if !settings
        .allow_paths
        .iter()
        .any(|allowed| warehouse.starts_with(allowed))
    {
        warehouse = first_allowed.join(data_dir::WAREHOUSE);
    }
    Ok(Some(CatalogDefinition {
        catalog_type: CatalogType::Internal,
        properties: [(
            DEFAULT_BASE_LOCATION.into(),
            Location::from_local_path(&warehouse)?.to_string(),
        )]
        .into(),
        storage: StoredStorage {
            config: StorageConfigInfo::of_kind(StorageKind::File),
            keys: None,
        },
        connection: None,
    }))
}
