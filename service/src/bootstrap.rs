//! Gives a new database its first administrator and, when it is embedded, its first catalog.

use nunatak_api_spec::management::{
    CatalogType, DEFAULT_BASE_LOCATION, StorageConfigInfo, StorageKind,
};
use nunatak_storage::Location;

use crate::Config;
use crate::authn::Credential;
use crate::catalogs::Backends;
use nunatak_catalog::Result;
use nunatak_store::DatabaseUrl;
use nunatak_store::data_dir;
use nunatak_store::{CatalogDefinition, Store, StoredStorage};

const ROOT_CLIENT_ID: &str = "root";

/// Returns the root credential if this call generated it, since nobody else knows it.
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
    let catalog = default_catalog(config)?
        .map(|definition| {
            backends
                .definitions()
                .accept(&config.default_catalog, definition)
        })
        .transpose()?;
    let first = store
        .bootstrap(
            &root,
            catalog
                .as_ref()
                .map(|definition| (&config.default_catalog, definition)),
        )
        .await?;
    Ok((first && config.root_credential.is_none()).then_some(credential))
}

pub(crate) fn root_credential(config: &Config) -> Result<Credential> {
    match config.root_credential.clone() {
        Some((client_id, secret)) => Credential::chosen(client_id, secret),
        None => Credential::generate(ROOT_CLIENT_ID.into()),
    }
}

/// Replicas on PostgreSQL share no disk, so they get no catalog on local files.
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
