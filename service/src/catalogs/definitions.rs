//! Turns the settings in a request into a catalog's stored definition.

use nunatak_api_spec::management::{
    CASE_SENSITIVE, CatalogType, ConnectionConfigInfo, StorageConfigInfo, StorageKind,
};
use nunatak_catalog::{ErrorKind, Name, Result};
use nunatak_storage::Location;
use nunatak_store::{CatalogDefinition, StoredConnection, StoredStorage};

use super::{Backends, allowed_locations, connections};
use crate::features;

/// Seals the secrets in new settings, and checks that the settings can be used. It opens no
/// catalog.
pub struct Definitions<'a>(pub(super) &'a Backends);

impl Definitions<'_> {
    /// Returns storage settings as they are stored, with their keys sealed. The API never returns
    /// keys, so an update that gives none keeps the `earlier` ones, unless they would then be sent
    /// to a different store.
    pub fn seal_storage(
        &self,
        config: Option<StorageConfigInfo>,
        connection: Option<&StoredConnection>,
        earlier: Option<&StoredStorage>,
    ) -> Result<StoredStorage> {
        let mut backend = None;
        if let Some(connection) = connection {
            let Some(factory) = connection.factory()? else {
                // A routed catalog has no files, so it gets storage that allows no location.
                return Ok(StoredStorage {
                    config: StorageConfigInfo::of_kind(StorageKind::File),
                    keys: None,
                });
            };
            backend = Some((factory, connection));
        }
        let mut config = config
            .ok_or_else(|| ErrorKind::BadRequest.with("A catalog needs storageConfigInfo"))?;
        if let Some((factory, connection)) = backend {
            factory.adjust_storage(&connection.config, &mut config.kind)?;
        }
        if config.storage_name.is_some() {
            return Err(ErrorKind::BadRequest.with(
                "storageName is not supported; give the keys in storageConfigInfo.credentials",
            ));
        }
        let given = config.credentials.take();
        let mut stored = StoredStorage { config, keys: None };
        let earlier_keys = earlier.and_then(|earlier| earlier.keys.as_ref());
        if let Some(keys) = given {
            // An empty map is how a client removes the keys.
            if !keys.is_empty() {
                stored.keys = Some(self.0.sealer.seal_anew(&keys, earlier_keys)?);
            }
        } else if let Some(earlier) = earlier
            && earlier.keys.is_some()
        {
            if !earlier.is_same_store(&stored) {
                return Err(ErrorKind::BadRequest.with(
                    "A change of storage type or endpoint needs storageConfigInfo.credentials \
                     again; give {} to drop them",
                ));
            }
            stored.keys.clone_from(&earlier.keys);
        }
        Ok(stored)
    }

    /// Returns connection settings as they are stored, with their secrets sealed.
    pub fn seal_connection(
        &self,
        config: ConnectionConfigInfo,
        earlier: Option<&StoredConnection>,
    ) -> Result<StoredConnection> {
        connections::seal(&self.0.sealer, config, earlier)
    }

    /// Checks a definition that is about to be stored. It also adds the base location, and any
    /// warehouse of the upstream, to the allowed locations.
    pub fn accept(
        &self,
        name: &Name,
        mut definition: CatalogDefinition,
    ) -> Result<CatalogDefinition> {
        check_type(&definition)?;
        features::check_storage(&definition.storage.config.kind)?;
        if definition.routes()?.is_some() {
            return Ok(definition);
        }
        let mut needed = vec![definition.base_location()?.to_owned()];
        if let Some(StoredConnection { config, .. }) = &definition.connection {
            let factory = nunatak_federation::factory(&config.connection_type)?;
            if let Some(warehouse) = factory.warehouse(config) {
                needed.push(warehouse.to_owned());
            }
        }
        let mut roots = Vec::new();
        for text in needed {
            let config = &mut definition.storage.config;
            let location = Location::parse(&text)?;
            if !allowed_locations(config)?
                .iter()
                .any(|allowed| allowed.contains(&location))
            {
                config.allowed_locations.get_or_insert_default().push(text);
            }
            roots.push(location);
        }
        self.check_usable(name, &definition, roots)
            .map_err(|error| ErrorKind::BadRequest.with(error.message))?;
        Ok(definition)
    }

    /// Checks that the clients of the storage and of any upstream can be built, and that the
    /// storage accepts the catalog's locations. `roots` are its base location and any warehouse.
    fn check_usable(
        &self,
        name: &Name,
        definition: &CatalogDefinition,
        roots: Vec<Location>,
    ) -> Result<()> {
        let storage = self.0.storage(&definition.storage)?;
        let mut locations = allowed_locations(&definition.storage.config)?;
        let base = Location::parse(definition.base_location()?)?;
        // Polaris's guides allow `file://` or `file:///tmp`. Such a folder around the base allows no more
        // than the server does, since each table's location is checked against the server's folders too.
        locations.retain(|location| location.local_path().is_none() || !location.contains(&base));
        locations.extend(roots);
        for location in &locations {
            storage.resolve(location)?;
        }
        self.0.upstream(name, definition)?;
        Ok(())
    }
}

/// Checks that the catalog's type agrees with its connection and its properties.
fn check_type(definition: &CatalogDefinition) -> Result<()> {
    let problem = match (definition.catalog_type, &definition.connection) {
        (CatalogType::Internal, Some(_)) => {
            "Only an EXTERNAL catalog takes connectionConfigInfo".to_owned()
        }
        (CatalogType::External, Some(_)) if definition.properties.contains_key(CASE_SENSITIVE) => {
            format!(
                "An EXTERNAL catalog treats case as its backend does, and takes no {CASE_SENSITIVE}"
            )
        }
        _ => return Ok(()),
    };
    Err(ErrorKind::BadRequest.with(problem))
}
