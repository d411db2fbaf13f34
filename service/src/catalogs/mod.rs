//! Turns a catalog's stored definition into something that can serve requests.

mod connections;
pub(crate) mod credential_names;
mod neighbourhood;

use std::convert::Infallible;
use std::sync::Arc;

use neighbourhood::Neighbourhood;
use nunatak_api_spec::management::{
    CASE_SENSITIVE, CatalogType, CheckReport, ConnectionConfigInfo, StorageConfigInfo, StorageKeys,
    StorageKind,
};
use nunatak_catalog::custody::Custodian;
use nunatak_catalog::{
    Catalog, ErrorKind, MetadataCache, Name, PointerCatalog, Result, TableLocks,
};
use nunatak_federation::{Context, Settings, Upstream};
use nunatak_storage::{Access, Environment, GuardedHttp, Location, Storage};
use quick_cache::sync::Cache;
use uuid::Uuid;

use nunatak_store::routing::RouteTable;
use nunatak_store::sealing::{Sealed, Sealer};
use nunatak_store::{
    Arrival, CatalogDefinition, CatalogRecord, ManagedPointers, Pins, Store, StoreLedger,
    StoredConnection, StoredStorage,
};

pub const CACHED_CATALOGS: usize = 1000;

/// What all catalogs share.
pub struct Backends {
    environment: Environment,
    sealer: Sealer,
    cache: Arc<MetadataCache>,
    store: Store,
    /// By id, version and time of the last change. Jobs and requests so share a catalog's connections and locks.
    open: Cache<(Uuid, i64, i64), Arc<OpenCatalog>>,
}

/// What all requests to one version of a catalog share.
pub struct OpenCatalog {
    pub record: Arc<CatalogRecord>,
    /// A catalog whose settings no longer work can still be managed, and so corrected.
    custodian: Result<Custodian>,
    upstream: Option<Result<Upstream>>,
    routes: Result<Option<Arc<RouteTable>>>,
    locks: Arc<TableLocks>,
    pub cache: Arc<MetadataCache>,
}

impl Backends {
    pub fn new(
        environment: Environment,
        sealer: Sealer,
        cache: Arc<MetadataCache>,
        store: Store,
    ) -> Self {
        Self {
            environment,
            sealer,
            cache,
            store,
            open: Cache::new(CACHED_CATALOGS),
        }
    }

    pub fn http(&self) -> &GuardedHttp {
        &self.environment.http
    }

    pub fn sealer(&self) -> &Sealer {
        &self.sealer
    }

    /// Storage settings as they are stored, with their keys sealed. Keys are never returned, so an update
    /// that has none keeps the `earlier` ones, unless it would send them somewhere else.
    pub fn seal_storage(
        &self,
        config: Option<StorageConfigInfo>,
        connection: Option<&StoredConnection>,
        earlier: Option<&StoredStorage>,
    ) -> Result<StoredStorage> {
        let factory = connection.map(StoredConnection::factory).transpose()?;
        if let Some(None) = factory {
            // A routed catalog has no files, so it gets storage that allows no location.
            return Ok(StoredStorage {
                config: StorageConfigInfo::of_kind(StorageKind::File),
                keys: None,
            });
        }
        let mut config = config
            .ok_or_else(|| ErrorKind::BadRequest.with("A catalog needs storageConfigInfo"))?;
        if let Some((factory, connection)) = factory.flatten().zip(connection) {
            factory.adjust_storage(&connection.config, &mut config.kind)?;
        }
        if config.storage_name.is_some() {
            return Err(ErrorKind::BadRequest.with(
                "storageName is not supported; give the keys in storageConfigInfo.credentials",
            ));
        }
        let given = config.credentials.take();
        let mut stored = StoredStorage { config, keys: None };
        match (given, earlier.filter(|earlier| earlier.keys.is_some())) {
            (Some(keys), _) if !keys.is_empty() => {
                stored.keys = Some(
                    self.sealer
                        .seal_anew(&keys, earlier.and_then(|earlier| earlier.keys.as_ref()))?,
                )
            }
            (None, Some(earlier)) if earlier.is_same_store(&stored) => {
                stored.keys.clone_from(&earlier.keys)
            }
            (None, Some(_)) => {
                return Err(ErrorKind::BadRequest.with(
                    "A change of storage type or endpoint needs storageConfigInfo.credentials again; give {} to drop them",
                ));
            }
            _ => {}
        }
        Ok(stored)
    }

    pub fn seal_connection(
        &self,
        config: ConnectionConfigInfo,
        earlier: Option<&StoredConnection>,
    ) -> Result<StoredConnection> {
        connections::seal(&self.sealer, config, earlier)
    }

    /// Checks a definition that is about to be stored, and adds its base and warehouse to its allowed locations.
    pub fn accept(
        &self,
        name: &Name,
        mut definition: CatalogDefinition,
    ) -> Result<CatalogDefinition> {
        check_type(&definition)?;
        if definition.routes()?.is_some() {
            return Ok(definition);
        }
        let mut needed = vec![definition.base_location()?.to_owned()];
        if let Some(StoredConnection { config, .. }) = &definition.connection {
            needed.extend(
                nunatak_federation::factory(&config.connection_type)?
                    .warehouse(config)
                    .map(str::to_owned),
            );
        }
        for text in needed {
            let config = &mut definition.storage.config;
            let location = Location::parse(&text)?;
            if !allowed_locations(config)?
                .iter()
                .any(|allowed| allowed.contains(&location))
            {
                config.allowed_locations.get_or_insert_default().push(text);
            }
        }
        let usable = self.storage(&definition.storage).and_then(|storage| {
            let mut locations = allowed_locations(&definition.storage.config)?;
            locations.push(Location::parse(definition.base_location()?)?);
            locations
                .iter()
                .try_for_each(|location| storage.resolve(location).map(drop))?;
            self.upstream(name, &definition).transpose()
        });
        usable.map_err(|error| ErrorKind::BadRequest.with(error.message))?;
        Ok(definition)
    }

    fn unseal(&self, sealed: Option<&Sealed>) -> Result<StorageKeys> {
        sealed.map_or_else(
            || Ok(StorageKeys::new()),
            |sealed| self.sealer.unseal(sealed),
        )
    }

    fn storage(&self, StoredStorage { config, keys }: &StoredStorage) -> Result<Storage> {
        Ok(Storage::open(
            &config.kind,
            allowed_locations(config)?,
            &self.unseal(keys.as_ref())?,
            &self.environment,
        )?)
    }

    fn upstream(&self, name: &Name, definition: &CatalogDefinition) -> Option<Result<Upstream>> {
        definition
            .connection
            .as_ref()
            .filter(|_| !definition.is_routed())
            .map(|StoredConnection { config, secrets }| {
                let settings = Settings {
                    config,
                    secrets: &self.unseal(secrets.as_ref())?,
                    base_location: definition.base_location()?,
                    storage: &definition.storage.config.kind,
                    environment: &self.environment,
                };
                Upstream::open(name, &settings)
            })
    }

    /// It takes no record, since a purge can outlast its catalog.
    pub fn custodian(
        self: &Arc<Self>,
        catalog: Uuid,
        is_external: bool,
        storage: &StoredStorage,
    ) -> Result<Custodian> {
        let neighbours = Neighbourhood::new(self, catalog, is_external);
        Ok(Custodian::new(self.storage(storage)?, Arc::new(neighbours)))
    }

    pub fn open(self: &Arc<Self>, record: CatalogRecord) -> Arc<OpenCatalog> {
        let key = (
            record.id,
            record.revision.entity_version,
            record.revision.last_update_timestamp,
        );
        let Ok(open) = self.open.get_or_insert_with(&key, || {
            Ok::<_, Infallible>(Arc::new(self.open_anew(record)))
        });
        open
    }

    fn open_anew(self: &Arc<Self>, record: CatalogRecord) -> OpenCatalog {
        OpenCatalog {
            custodian: self.custodian(record.id, record.is_external(), &record.definition.storage),
            upstream: self.upstream(&record.name, &record.definition),
            routes: record
                .definition
                .routes()
                .map(|routes| routes.map(Arc::new)),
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
        Ok(Arc::clone(self.custodian()?.storage()))
    }

    pub fn custodian(&self) -> Result<Custodian> {
        self.custodian.clone()
    }

    pub fn routes(&self) -> Result<Option<Arc<RouteTable>>> {
        self.routes.clone()
    }

    pub fn check_not_routed(&self) -> Result<()> {
        if self.record.definition.is_routed() {
            Err(ErrorKind::BadRequest.with(format!(
            "Catalog {} is routed, and holds nothing itself; name the catalog that its route leads to",
            self.record.name
        )))
        } else {
            Ok(())
        }
    }

    fn upstream(&self) -> Result<Option<&Upstream>> {
        self.check_not_routed()?;
        self.upstream
            .as_ref()
            .map(|upstream| upstream.as_ref().map_err(Clone::clone))
            .transpose()
    }

    fn context(&self, store: Store, data_access: Option<Access>) -> Result<Context> {
        Ok(Context {
            storage: self.storage()?,
            cache: Arc::clone(&self.cache),
            locks: Arc::clone(&self.locks),
            ledger: Arc::new(StoreLedger {
                store,
                catalog: Arc::clone(&self.record),
                custodian: self.custodian()?,
            }),
            identity: (self.record.id, self.record.revision.entity_version),
            data_access,
        })
    }

    pub async fn check_connection(&self, store: Store) -> Result<CheckReport> {
        let internal = || {
            ErrorKind::BadRequest.with(format!(
                "Catalog {} is INTERNAL, and has no connection",
                self.record.name
            ))
        };
        Ok(self
            .upstream()?
            .ok_or_else(internal)?
            .check(self.context(store, None)?)
            .await)
    }

    /// The backend for one request. Our own can reach only what is pinned, and an external one passes on only
    /// the credentials that `data_access` allows.
    pub fn backend(
        &self,
        store: Store,
        pins: Pins,
        data_access: Option<Access>,
    ) -> Result<Box<dyn Catalog>> {
        if let Some(upstream) = self.upstream()? {
            return Ok(upstream.catalog(self.context(store, data_access)?));
        }
        self.managed(store, pins, Arrival::ByRequest)
    }

    /// Our own backend.
    pub fn managed(&self, store: Store, pins: Pins, arrival: Arrival) -> Result<Box<dyn Catalog>> {
        let catalog = Arc::clone(&self.record);
        Ok(Box::new(PointerCatalog {
            pointers: Box::new(ManagedPointers::new(
                store,
                catalog,
                self.custodian()?,
                pins,
                arrival,
            )),
            storage: self.storage()?,
            cache: Arc::clone(&self.cache),
            locks: Arc::clone(&self.locks),
        }))
    }
}

fn check_type(definition: &CatalogDefinition) -> Result<()> {
    let problem = match (definition.catalog_type, &definition.connection) {
        (CatalogType::External, None) => {
            "An EXTERNAL catalog needs connectionConfigInfo".to_owned()
        }
        (CatalogType::Internal, Some(_)) => {
            "Only an EXTERNAL catalog takes connectionConfigInfo".to_owned()
        }
        (CatalogType::External, _) if definition.properties.contains_key(CASE_SENSITIVE) => {
            format!(
                "An EXTERNAL catalog treats case as its backend does, and takes no {CASE_SENSITIVE}"
            )
        }
        _ => return Ok(()),
    };
    Err(ErrorKind::BadRequest.with(problem))
}

fn allowed_locations(config: &StorageConfigInfo) -> Result<Vec<Location>> {
    config
        .allowed_locations
        .iter()
        .flatten()
        .map(|location| Ok(Location::parse(location)?))
        .collect()
}
