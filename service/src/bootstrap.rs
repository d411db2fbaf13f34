//! Gives a new database its first administrator. An embedded database also gets a first catalog.

use nunatak_api_spec::management::{
    CatalogType, DEFAULT_BASE_LOCATION, StorageConfigInfo, StorageKind,
};
use nunatak_catalog::Result;
use nunatak_storage::Location;
use nunatak_store::DatabaseUrl;
use nunatak_store::data_dir;
use nunatak_store::{CatalogDefinition, Store, StoredStorage};

use crate::Config;
use crate::authn::Credential;
use crate::catalogs::Backends;

const ROOT_CLIENT_ID: &str = "root";

/// Fills the database if it is new. Returns the root credential if this call generated and stored
/// it, because nobody else knows that credential and it has to be shown.
pub(crate) async fn bootstrap(
    store: &Store,
    backends: &Backends,
    config: &Config,
) -> Result<Option<Credential>> {
    if store.is_bootstrapped().await? {
        return Ok(None);
    }
    let credential = root_credential(config)?;
    let root = credential.to_stored().await?;
    let name = &config.default_catalog;
    let definition = match default_catalog(config)? {
        Some(definition) => Some(backends.definitions().accept(name, definition)?),
        None => None,
    };
    let catalog = definition.as_ref().map(|definition| (name, definition));
    // Several replicas may get this far at once, and only one of them stores its credential.
    let was_first = store.bootstrap(&root, catalog).await?;
    if was_first && config.root_credential.is_none() {
        Ok(Some(credential))
    } else {
        Ok(None)
    }
}

/// The root credential from the settings, or else a newly generated one.
pub(crate) fn root_credential(config: &Config) -> Result<Credential> {
    match config.root_credential.clone() {
        Some((client_id, secret)) => Credential::chosen(client_id, secret),
        None => Credential::generate(ROOT_CLIENT_ID.into()),
    }
}

/// The definition of a first catalog on local files. There is none if no local path is allowed, or
/// if the database is PostgreSQL, whose replicas share no disk.
fn default_catalog(config: &Config) -> Result<Option<CatalogDefinition>> {
    let Some(first_allowed) = config.allow_paths.first() else {
        return Ok(None);
    };
    if matches!(config.database, DatabaseUrl::Postgres(_)) {
        return Ok(None);
    }
    let mut warehouse = config.data_dir.join(data_dir::WAREHOUSE);
    if !config
        .allow_paths
        .iter()
        .any(|allowed| warehouse.starts_with(allowed))
    {
        warehouse = first_allowed.join(data_dir::WAREHOUSE);
    }
    let base_location = Location::from_local_path(&warehouse)?.to_string();
    Ok(Some(CatalogDefinition {
        catalog_type: CatalogType::Internal,
        properties: [(DEFAULT_BASE_LOCATION.into(), base_location)].into(),
        storage: StoredStorage {
            config: StorageConfigInfo::of_kind(StorageKind::File),
            keys: None,
        },
        connection: None,
    }))
}
