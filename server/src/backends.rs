//! Turns a catalog's stored definition into something that can serve requests.

use std::sync::Arc;

use nunatak_api_spec::management::{CatalogType, StorageConfigInfo};
use nunatak_catalog::{Catalog, ErrorKind, MetadataCache, PointerCatalog, Result, TableLocks};
use nunatak_storage::{Environment, Location, Storage};

use crate::sealing::Sealer;
use crate::store::{CatalogDefinition, CatalogRecord, ManagedPointers, Pins, Store, StoredStorage};

/// What all catalogs share.
pub struct Backends {
    environment: Environment,
    sealer: Sealer,
    cache: Arc<MetadataCache>,
}

/// What all requests to one version of a catalog share.
pub struct OpenCatalog {
    pub record: Arc<CatalogRecord>,
    /// A catalog whose storage settings no longer work can still be managed, and so corrected.
    storage: Result<Arc<Storage>>,
    locks: Arc<TableLocks>,
    cache: Arc<MetadataCache>,
}

impl Backends {
    pub fn new(environment: Environment, sealer: Sealer, cache_bytes: u64) -> Self {
        Self { environment, sealer, cache: Arc::new(MetadataCache::new(cache_bytes)) }
    }

    /// Storage settings as they are stored, with their keys sealed. Keys are never returned, so an update
    /// that has none keeps the `earlier` ones, unless it would send them somewhere else.
    pub fn seal(
        &self,
        mut config: StorageConfigInfo,
        earlier: Option<&StoredStorage>,
    ) -> Result<StoredStorage> {
        if config.storage_name.is_some() {
            return Err(ErrorKind::BadRequest
                .with("storageName is not supported; give the keys in storageConfigInfo.credentials"));
        }
        let given = config.credentials.take();
        let mut stored = StoredStorage { config, keys: None };
        match (given, earlier.filter(|earlier| earlier.keys.is_some())) {
            (Some(keys), _) if !keys.is_empty() => stored.keys = Some(self.sealer.seal(&keys)?),
            (None, Some(earlier)) if earlier.is_same_store(&stored) => stored.keys.clone_from(&earlier.keys),
            (None, Some(_)) => {
                return Err(ErrorKind::BadRequest.with(
                    "A change of storage type or endpoint needs storageConfigInfo.credentials again; give {} to drop them",
                ));
            }
            _ => {}
        }
        Ok(stored)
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
        let config = &mut definition.storage.config;
        if !allowed_locations(config)?.iter().any(|allowed| allowed.contains(&base)) {
            config.allowed_locations.get_or_insert_default().push(base_text);
        }
        let usable = self.storage(&definition.storage).and_then(|storage| {
            let locations = allowed_locations(&definition.storage.config)?;
            locations
                .iter()
                .chain([&base])
                .try_for_each(|location| Ok(storage.resolve(location).map(drop)?))
        });
        usable.map_err(|error| ErrorKind::BadRequest.with(error.message))?;
        Ok(definition)
    }

    pub fn storage(&self, StoredStorage { config, keys }: &StoredStorage) -> Result<Storage> {
        let keys = keys.as_ref().map(|sealed| self.sealer.unseal(sealed)).transpose()?.unwrap_or_default();
        Ok(Storage::open(&config.kind, allowed_locations(config)?, &keys, &self.environment)?)
    }

    pub fn open(&self, record: CatalogRecord) -> OpenCatalog {
        OpenCatalog {
            storage: self.storage(&record.definition.storage).map(Arc::new),
            record: Arc::new(record),
            locks: Arc::default(),
            cache: Arc::clone(&self.cache),
        }
    }

    /// Puts every stored secret under the current key, so that the previous one can be retired.
    pub async fn reseal(&self, store: &Store) -> Result<()> {
        for (owner, sealed) in store.sealed_secrets().await? {
            match self.sealer.reseal(&sealed) {
                Ok(Some(fresh)) => store.replace_sealed(&sealed, &fresh).await?,
                Ok(None) => {}
                Err(error) => tracing::warn!(owner, %error, "cannot unseal stored credentials"),
            }
        }
        Ok(())
    }
}

impl OpenCatalog {
    pub fn storage(&self) -> Result<Arc<Storage>> {
        self.storage.clone()
    }

    /// The backend for one request, able to reach only what is pinned.
    pub fn backend(&self, store: Store, pins: Pins) -> Result<Box<dyn Catalog>> {
        let catalog = Arc::clone(&self.record);
        Ok(Box::new(PointerCatalog {
            pointers: Box::new(ManagedPointers { store, catalog, storage: self.storage()?, pins }),
            storage: self.storage()?,
            cache: Arc::clone(&self.cache),
            locks: Arc::clone(&self.locks),
        }))
    }
}

fn allowed_locations(config: &StorageConfigInfo) -> Result<Vec<Location>> {
    config.allowed_locations.iter().flatten().map(|location| Ok(Location::parse(location)?)).collect()
}
