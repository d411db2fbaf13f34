//! The traits that a backend implements, and what the server lends it for each request.

use std::sync::Arc;

use async_trait::async_trait;
use nunatak_api_spec::management::{CheckReport, ConnectionConfigInfo, StorageKind};
use nunatak_catalog::custody::Custodian;
use nunatak_catalog::{
    Catalog, ContentHash, Entry, Fingerprint, Kind, MetadataCache, Pointer, PointerCatalog,
    PointerStore, Result, TableLocks,
};
use nunatak_storage::{Access, Storage};

use crate::{Ledger, Settings};

/// Makes the connections of one `connectionType`.
pub trait CatalogFactory: Sync {
    /// The value of `connectionType` that selects this factory.
    fn connection_type(&self) -> &'static str;

    /// Whether the upstream takes names that differ only in case for the same name. If it does, the
    /// server matches grants in the same way.
    fn ignores_case(&self, _config: &ConnectionConfigInfo) -> bool {
        false
    }

    /// The folder that the connection's settings name, if any. The server requires it to be one
    /// that the catalog is allowed to use.
    fn warehouse<'a>(&self, config: &'a ConnectionConfigInfo) -> Option<&'a str> {
        config.target.warehouse.as_deref().map(str::trim)
    }

    /// Overrides the catalog's storage settings with any that the connection's settings hold.
    fn adjust_storage(
        &self,
        _config: &ConnectionConfigInfo,
        _storage: &mut StorageKind,
    ) -> Result<()> {
        Ok(())
    }

    /// Checks the settings and makes the connection. It must contact nothing.
    fn connect(&self, settings: &Settings<'_>) -> Result<Arc<dyn Connection>>;
}

/// What all requests to one version of a catalog share, such as sockets and tokens.
#[async_trait]
pub trait Connection: Send + Sync {
    /// Makes the backend for one request.
    fn catalog(self: Arc<Self>, context: Context) -> Box<dyn Catalog>;

    /// Advice for an administrator whose connection check fails: which settings to look at.
    fn hint(&self) -> &'static str;

    /// Adds this backend's own steps, if it has any, to a connection check.
    async fn check(&self, _storage: &Storage, _report: &mut CheckReport) {}
}

/// What the server lends a backend for one request.
#[derive(Clone)]
pub struct Context {
    pub storage: Arc<Storage>,
    pub cache: Arc<MetadataCache>,
    pub locks: Arc<TableLocks>,
    pub ledger: Arc<dyn Ledger>,
    /// The catalog's id and version.
    pub identity: (uuid::Uuid, i64),
    /// What the caller may do with the table's files, if it has asked for credentials.
    pub data_access: Option<Access>,
}

impl Context {
    pub(crate) fn custodian(&self) -> Custodian {
        self.ledger.custodian(&self.storage)
    }

    /// Puts the commit loop on top of a backend that only records pointers.
    pub(crate) fn pointer_catalog(self, pointers: impl PointerStore + 'static) -> Box<dyn Catalog> {
        let Self {
            storage,
            cache,
            locks,
            ..
        } = self;
        Box::new(PointerCatalog {
            pointers: Box::new(pointers),
            storage,
            cache,
            locks,
        })
    }

    /// Makes the entry for a metadata file, in a catalog whose writers never use a file's name
    /// twice.
    pub(crate) fn entry(&self, kind: Kind, file: &str) -> Entry {
        Entry {
            kind,
            pointer: Pointer {
                file: file.to_owned(),
                fingerprint: self.stamp(""),
            },
            folders: Vec::new(),
        }
    }

    /// Makes the fingerprint under which a file is cached. It holds the catalog's id and version,
    /// since a path can lead to another store under other settings. Where writers reuse a file's
    /// name, `detail` tells apart the files that have had it.
    pub(crate) fn stamp(&self, detail: &str) -> Fingerprint {
        let (id, version) = self.identity;
        Fingerprint::Stamp(ContentHash::of(
            format!("{id} {version} {detail}").as_bytes(),
        ))
    }
}
