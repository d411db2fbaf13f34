//! Turns a catalog's stored definition into something that can serve requests.

mod connections;
pub(crate) mod credential_names;
mod definitions;
mod neighbourhood;

pub use definitions::Definitions;

use crate::features;
use nunatak_catalog::ContentHash;
use std::convert::Infallible;
use std::sync::Arc;

use neighbourhood::Neighbourhood;
use nunatak_api_spec::management::{CheckReport, StorageConfigInfo, StorageKeys};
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

const CACHED_CATALOGS: usize = 1000;

/// What all catalogs share.
pub struct Backends {
    environment: Environment,
    sealer: Sealer,
    cache: Arc<MetadataCache>,
    store: Store,
    /// By id, version and time of the last change. Jobs and requests so share a catalog's connections and locks.
    open: Cache<(Uuid, i64, i64), Arc<OpenCatalog>>,
    /// An index into `open`, by the id and version that a request's lookup returns. It spares each request
    /// a read of the catalog's record, and the next request on any replica still sees new settings.
    by_lookup: Cache<(Uuid, i64), Option<Arc<OpenCatalog>>>,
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
            by_lookup: Cache::new(CACHED_CATALOGS),
        }
    }

    pub fn http(&self) -> &GuardedHttp {
        &self.environment.http
    }

    pub fn definitions(&self) -> Definitions<'_> {
        Definitions(self)
    }

    pub fn sealer(&self) -> &Sealer {
        &self.sealer
    }

    fn unseal(&self, sealed: Option<&Sealed>) -> Result<StorageKeys> {
        sealed.map_or_else(
            || Ok(StorageKeys::new()),
            |sealed| self.sealer.unseal(sealed),
        )
    }

    fn storage(&self, StoredStorage { config, keys }: &StoredStorage) -> Result<Storage> {
        features::check_storage(&config.kind)?;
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

    /// Opens the catalog that a lookup found. Returns `None` if it found none, or if the catalog has
    /// been deleted since.
    pub async fn open_found(
        self: &Arc<Self>,
        found: Option<(Uuid, i64)>,
    ) -> Result<Option<Arc<OpenCatalog>>> {
        let Some(key @ (id, _)) = found else {
            return Ok(None);
        };
        let read_and_open = async {
            let record = self.store.catalog(id).await?;
            Ok(record.map(|record| self.open(record)))
        };
        self.by_lookup
            .get_or_insert_async(&key, read_and_open)
            .await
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

fn allowed_locations(config: &StorageConfigInfo) -> Result<Vec<Location>> {
    config
        .allowed_locations
        .iter()
        .flatten()
        .map(|location| Ok(Location::parse(location)?))
        .collect()
}

/// The key under which one table's manifests are cached. `parts` tell the table from any other that
/// has had its id or its name, since a manifest must not be served to a table that could not read it.
pub fn table_key(id: Uuid, parts: &[&str]) -> ContentHash {
    let mut bytes = id.as_bytes().to_vec();
    for part in parts {
        bytes.extend(part.len().to_le_bytes());
        bytes.extend(part.as_bytes());
    }
    ContentHash::of(&bytes)
}
