//! Turns a catalog's stored definition into something that can serve requests.
//!
//! # Four kinds of catalog
//!
//! - A *managed* catalog (`INTERNAL` in the API) keeps its tables' pointers in our own database.
//! - A *mirror* (`EXTERNAL`, without a connection) keeps them there too, and has the same backend.
//!   But only another catalog's notifications move them.
//! - An *external* catalog passes each operation to an *upstream*, such as Glue or another REST
//!   catalog.
//! - A *routed* catalog holds nothing. It only says which other catalog serves each name. The API
//!   defines it as `EXTERNAL`, with a connection of a special type.
//!
//! # From settings to a backend
//!
//! 1. [`Definitions`] validates the settings in a request and *seals* (encrypts) their secrets. The
//!    result is a definition, which is stored in a `CatalogRecord`.
//! 2. [`Backends`] *opens* a record: it unseals the secrets and builds the storage client, the
//!    upstream's client or the table of routes. The result is an [`OpenCatalog`].
//! 3. [`OpenCatalog::backend`] makes a *backend* for one request. This is a cheap `dyn Catalog`,
//!    which joins the open catalog to that request's handle on the store.
//!
//! # What must hold
//!
//! All requests and jobs on one version of a catalog share one `OpenCatalog`, and with it the
//! connections, the limits and the per-table commit locks. The caches are keyed by the catalog's
//! version, so new settings take effect on every replica with the next request.
//!
//! Opening never fails. A part that cannot be built keeps its error and returns it when it is used,
//! so a catalog whose settings no longer work can still be read and corrected.
//!
//! Each open catalog has a `Custodian`, which guards its storage and checks every deletion of
//! files. `neighbourhood` answers the custodian's questions about other catalogs' tables.

mod connections;
mod definitions;
mod neighbourhood;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use nunatak_api_spec::management::{CheckReport, StorageConfigInfo, StorageKeys};
use nunatak_catalog::ContentHash;
use nunatak_catalog::custody::Custodian;
use nunatak_catalog::{
    Catalog, ErrorKind, Merging, MetadataCache, Name, PointerCatalog, Queues, Result, SharedByKey,
    TableLocks, WaitingRoom,
};
use nunatak_federation::{Context, Settings, Upstream};
use nunatak_manifests::AppendMerger;
use nunatak_metadata::properties::MERGE_APPENDS;
use nunatak_storage::{Access, Environment, GuardedHttp, Location, Storage};
use nunatak_store::routing::RouteTable;
use nunatak_store::sealing::{Sealed, Sealer};
use nunatak_store::{
    Arrival, CatalogDefinition, CatalogRecord, ManagedPointers, Pins, Store, StoreLedger,
    StoredConnection, StoredStorage,
};
use quick_cache::sync::Cache;
use uuid::Uuid;

use self::neighbourhood::Neighbourhood;
use crate::features;

pub use definitions::Definitions;

const CACHED_CATALOGS: usize = 1000;
/// How long a job repeats one request that its store throttles. The request's signature has to last
/// that long.
const PATIENCE_OF_JOBS: Duration = Duration::from_mins(2);

/// Opens catalogs and caches them. It also holds what all catalogs share.
pub struct Backends {
    environment: Environment,
    sealer: Arc<Sealer>,
    cache: Arc<MetadataCache>,
    store: Store,
    waiting_room: Arc<WaitingRoom>,
    /// The queues of each catalog's commits, by its id.
    queues: SharedByKey<Uuid, Queues>,
    /// The open catalogs, by id, version and time of the last change.
    open: Cache<(Uuid, i64, i64), Arc<OpenCatalog>>,
    /// An index into `open`, by the id and version that a request's lookup returns. It spares each
    /// request a read of the catalog's record, and the next request on any replica still sees new
    /// settings.
    by_lookup: Cache<(Uuid, i64), Option<Arc<OpenCatalog>>>,
    /// In the backends of jobs, those of requests.
    of_requests: Option<Arc<Backends>>,
}

/// One version of a catalog, ready for use. All requests and jobs on that version share it.
#[derive(Clone)]
pub struct OpenCatalog {
    pub record: Arc<CatalogRecord>,
    /// The error is kept for later, so that a catalog whose settings no longer work can be
    /// corrected.
    custodian: Result<Custodian>,
    /// `Ok(None)` for a managed or a routed catalog.
    upstream: Result<Option<Arc<Upstream>>>,
    /// `Ok(None)` unless the catalog is routed.
    routes: Result<Option<Arc<RouteTable>>>,
    /// Makes this process's commits to one table take turns.
    locks: Arc<TableLocks>,
    pub cache: Arc<MetadataCache>,
}

impl Backends {
    pub fn new(
        environment: Environment,
        sealer: Sealer,
        cache: Arc<MetadataCache>,
        store: Store,
        waiting_room: WaitingRoom,
    ) -> Self {
        Self {
            environment,
            sealer: Arc::new(sealer),
            cache,
            store,
            waiting_room: Arc::new(waiting_room),
            queues: SharedByKey::default(),
            open: Cache::new(CACHED_CATALOGS),
            by_lookup: Cache::new(CACHED_CATALOGS),
            of_requests: None,
        }
    }

    /// Returns the backends for jobs. Their catalogs share the upstreams, locks and cache with these,
    /// but wait out throttling by a store and an outage of the database.
    pub fn for_jobs(self: &Arc<Self>) -> Self {
        let environment = Environment {
            http: self.http().waiting_out_throttling(PATIENCE_OF_JOBS),
            ..self.environment.clone()
        };
        Self {
            environment,
            sealer: Arc::clone(&self.sealer),
            cache: Arc::clone(&self.cache),
            store: self.store.for_background().patient(),
            waiting_room: Arc::clone(&self.waiting_room),
            queues: SharedByKey::default(),
            open: Cache::new(CACHED_CATALOGS),
            by_lookup: Cache::new(CACHED_CATALOGS),
            of_requests: Some(Arc::clone(self)),
        }
    }

    /// The HTTP client that refuses the addresses which the server's settings forbid.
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
        match sealed {
            Some(sealed) => self.sealer.unseal(sealed),
            None => Ok(StorageKeys::new()),
        }
    }

    fn storage(&self, StoredStorage { config, keys }: &StoredStorage) -> Result<Storage> {
        features::check_storage(&config.kind)?;
        let allowed = allowed_locations(config)?;
        let keys = self.unseal(keys.as_ref())?;
        Ok(Storage::open(
            &config.kind,
            allowed,
            &keys,
            &self.environment,
        )?)
    }

    /// Builds the client of an external catalog's upstream. Other catalogs have none.
    fn upstream(&self, name: &Name, definition: &CatalogDefinition) -> Result<Option<Upstream>> {
        let Some(StoredConnection { config, secrets }) = &definition.connection else {
            return Ok(None);
        };
        if definition.is_routed() {
            return Ok(None);
        }
        let settings = Settings {
            config,
            secrets: &self.unseal(secrets.as_ref())?,
            base_location: definition.base_location()?,
            storage: &definition.storage.config.kind,
            environment: &self.environment,
        };
        Ok(Some(Upstream::open(name, &settings)?))
    }

    /// Builds the custodian of a catalog's storage. It takes the catalog's parts and not its
    /// record, because a purge can still be running after its catalog has been deleted.
    pub fn custodian(
        self: &Arc<Self>,
        catalog: Uuid,
        is_external: bool,
        storage: &StoredStorage,
    ) -> Result<Custodian> {
        let neighbours = Neighbourhood::new(self, catalog, is_external);
        Ok(Custodian::new(self.storage(storage)?, Arc::new(neighbours)))
    }

    /// Returns the open catalog for this version of the record, from the cache if it is there.
    pub fn open(self: &Arc<Self>, record: CatalogRecord) -> Arc<OpenCatalog> {
        let key = (
            record.id,
            record.revision.entity_version,
            record.revision.last_update_timestamp,
        );
        let Ok(open) = self.open.get_or_insert_with(&key, || {
            Ok::<_, Infallible>(Arc::new(self.open_uncached(record)))
        });
        open
    }

    /// Opens the catalog that a lookup found. Returns `None` if it found none, or if the catalog
    /// has been deleted since.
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

    fn open_uncached(self: &Arc<Self>, record: CatalogRecord) -> OpenCatalog {
        let custodian = self.custodian(record.id, record.is_external(), &record.definition.storage);
        if let Some(of_requests) = &self.of_requests {
            return OpenCatalog {
                custodian,
                ..OpenCatalog::clone(&of_requests.open(record))
            };
        }
        OpenCatalog {
            custodian,
            upstream: self
                .upstream(&record.name, &record.definition)
                .map(|upstream| upstream.map(Arc::new)),
            routes: record
                .definition
                .routes()
                .map(|routes| routes.map(Arc::new)),
            locks: Arc::new(self.locks_for(&record)),
            record: Arc::new(record),
            cache: Arc::clone(&self.cache),
        }
    }

    fn locks_for(&self, record: &CatalogRecord) -> TableLocks {
        let version = record.revision.entity_version.to_string();
        let merger = AppendMerger::new(Arc::clone(&self.cache), table_key(record.id, &[&version]));
        let setting = record.definition.properties.get(MERGE_APPENDS);
        let merging = Merging::new(merger, setting.is_some_and(|setting| setting == "true"));
        TableLocks::new(
            self.queues.get(record.id),
            Arc::clone(&self.waiting_room),
            Some(merging),
        )
    }

    /// Seals every stored secret under the current key, so that the previous key can be retired.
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

    /// The catalog's routes, or `None` if it is not routed.
    pub fn routes(&self) -> Result<Option<Arc<RouteTable>>> {
        self.routes.clone()
    }

    pub fn check_not_routed(&self) -> Result<()> {
        if self.record.definition.is_routed() {
            return Err(ErrorKind::BadRequest.with(format!(
                "Catalog {} is routed, and holds nothing itself; name the catalog that its route \
                 leads to",
                self.record.name
            )));
        }
        Ok(())
    }

    fn upstream(&self) -> Result<Option<&Upstream>> {
        self.check_not_routed()?;
        match &self.upstream {
            Ok(upstream) => Ok(upstream.as_deref()),
            Err(error) => Err(error.clone()),
        }
    }

    /// What an upstream's backend needs from the server for one request.
    fn context(&self, store: Store, data_access: Option<Access>) -> Result<Context> {
        Ok(Context {
            storage: self.storage()?,
            cache: Arc::clone(&self.cache),
            locks: Arc::clone(&self.locks),
            ledger: Arc::new(StoreLedger::new(
                store,
                Arc::clone(&self.record),
                self.custodian()?,
            )),
            identity: (self.record.id, self.record.revision.entity_version),
            data_access,
        })
    }

    /// Tries out the connection to the upstream, and reports on each step.
    pub async fn check_connection(&self, store: Store) -> Result<CheckReport> {
        let Some(upstream) = self.upstream()? else {
            return Err(ErrorKind::BadRequest.with(format!(
                "Catalog {} is INTERNAL or fed by notifications, and has no connection",
                self.record.name
            )));
        };
        Ok(upstream.check(self.context(store, None)?).await)
    }

    /// Makes the backend for one request. A managed catalog's backend can reach only the ids in
    /// `pins`. An external catalog's backend passes on only the credentials that `data_access`
    /// allows.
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

    /// Makes the backend of a managed catalog. `arrival` says whether the tables that it adds come
    /// from a request or from an import.
    pub fn managed(&self, store: Store, pins: Pins, arrival: Arrival) -> Result<Box<dyn Catalog>> {
        let catalog = Arc::clone(&self.record);
        let pointers = ManagedPointers::new(store, catalog, self.custodian()?, pins, arrival);
        Ok(Box::new(PointerCatalog {
            pointers: Box::new(pointers),
            storage: self.storage()?,
            cache: Arc::clone(&self.cache),
            locks: Arc::clone(&self.locks),
        }))
    }
}

pub(crate) fn allowed_locations(config: &StorageConfigInfo) -> Result<Vec<Location>> {
    config
        .allowed_locations
        .iter()
        .flatten()
        // This is how Polaris's guides allow every local folder.
        .map(|location| {
            if location == "file://" {
                "file:///"
            } else {
                location
            }
        })
        .map(|location| Ok(Location::parse(location)?))
        .collect()
}

/// The key under which one table's manifests are cached. `parts` tell the table from any other that
/// has had its id or its name, since a manifest must not be served to a table that could not read
/// it.
pub fn table_key(id: Uuid, parts: &[&str]) -> ContentHash {
    let mut bytes = id.as_bytes().to_vec();
    for part in parts {
        bytes.extend(part.len().to_le_bytes());
        bytes.extend(part.as_bytes());
    }
    ContentHash::of(&bytes)
}
