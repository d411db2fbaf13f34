//! Turns a catalog's stored definition into something that can serve requests.

use std::sync::Arc;

use nunatak_api_spec::management::{CatalogType, StorageConfigInfo, StorageType};
use nunatak_catalog::{Catalog, ErrorKind, MetadataCache, PointerCatalog, Result, TableLocks};
use nunatak_storage::{LocalFolders, Location, Storage};

use crate::store::{CatalogDefinition, CatalogRecord, ManagedPointers, Pins, Store};

/// What all catalogs share.
pub struct Backends {
    local_folders: LocalFolders,
    cache: Arc<MetadataCache>,
}

/// What all requests to one version of a catalog share.
pub struct OpenCatalog {
    pub record: Arc<CatalogRecord>,
    storage: Arc<Storage>,
    locks: Arc<TableLocks>,
    cache: Arc<MetadataCache>,
}

impl Backends {
    pub fn new(local_folders: LocalFolders, cache_bytes: u64) -> Self {
        Self { local_folders, cache: Arc::new(MetadataCache::new(cache_bytes)) }
    }

    /// Checks a definition that is about to be stored, and adds its base to its allowed locations.
    pub fn accept(&self, mut definition: CatalogDefinition) -> Result<CatalogDefinition> {
        if definition.catalog_type == CatalogType::External {
            return Err(
                ErrorKind::BadRequest.with("Catalogs of type EXTERNAL are not supported; use INTERNAL")
            );
        }
        let base_text = definition.base_location()?.to_owned();
        let base = Location::parse(&base_text)?;
        if !allowed_locations(&definition.storage)?.iter().any(|allowed| allowed.contains(&base)) {
            definition.storage.allowed_locations.get_or_insert_default().push(base_text);
        }
        let storage = self.storage(&definition.storage)?;
        for location in allowed_locations(&definition.storage)?.iter().chain([&base]) {
            if location.local_path().is_none() {
                return Err(
                    ErrorKind::BadRequest.with(format!("Location {location} does not suit storageType FILE"))
                );
            }
            storage.resolve(location).map_err(|error| ErrorKind::BadRequest.with(error.to_string()))?;
        }
        Ok(definition)
    }

    pub fn storage(&self, config: &StorageConfigInfo) -> Result<Storage> {
        match config.storage_type {
            StorageType::File => Ok(Storage::local(allowed_locations(config)?, self.local_folders.clone())),
            _ => Err(ErrorKind::BadRequest.with("Only storageType FILE is supported")),
        }
    }

    /// Touches no storage, so that a catalog whose settings no longer work can still be corrected.
    pub fn open(&self, record: CatalogRecord) -> Result<OpenCatalog> {
        Ok(OpenCatalog {
            storage: Arc::new(self.storage(&record.definition.storage)?),
            record: Arc::new(record),
            locks: Arc::default(),
            cache: Arc::clone(&self.cache),
        })
    }
}

impl OpenCatalog {
    /// The backend for one request, able to reach only what is pinned.
    pub fn backend(&self, store: Store, pins: Pins) -> Box<dyn Catalog> {
        let (catalog, storage) = (Arc::clone(&self.record), Arc::clone(&self.storage));
        Box::new(PointerCatalog {
            pointers: Box::new(ManagedPointers { store, catalog, storage, pins }),
            storage: Arc::clone(&self.storage),
            cache: Arc::clone(&self.cache),
            locks: Arc::clone(&self.locks),
        })
    }
}

fn allowed_locations(config: &StorageConfigInfo) -> Result<Vec<Location>> {
    config.allowed_locations.iter().flatten().map(|location| Ok(Location::parse(location)?)).collect()
}
