//! What a backend implements.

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

/// One `connectionType`.
pub trait CatalogFactory: Sync {
    fn connection_type(&self) -> &'static str;

    /// Whether names that differ only in case are one name there. Grants are matched in the same way.
    fn ignores_case(&self, _config: &ConnectionConfigInfo) -> bool {
        false
    }

    /// A folder in the connection's settings that the catalog has to be allowed to use.
    fn warehouse<'a>(&self, config: &'a ConnectionConfigInfo) -> Option<&'a str> {
        config.target.warehouse.as_deref().map(str::trim)
    }

    /// Applies whatever the connection's settings say about storage.
    fn adjust_storage(
        &self,
        _config: &ConnectionConfigInfo,
        _storage: &mut StorageKind,
    ) -> Result<()> {
        Ok(())
    }

    /// Checks the settings, and contacts nothing.
    fn connect(&self, settings: &Settings<'_>) -> Result<Arc<dyn Connection>>;
}

/// What all requests to one version of a catalog share, such as sockets and tokens.
#[async_trait]
pub trait Connection: Send + Sync {
    /// The backend for one request.
    fn catalog(self: Arc<Self>, context: Context) -> Box<dyn Catalog>;

    /// What to look at when the upstream cannot be reached or refuses.
    fn hint(&self) -> &'static str;

    /// Adds any steps of its own to a connection check.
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

    /// For a catalog whose writers never use a file's name twice.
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

    /// `detail` tells apart the files that one name has stood for, where names are used again.
    pub(crate) fn stamp(&self, detail: &str) -> Fingerprint {
        let (id, version) = self.identity;
        Fingerprint::Stamp(ContentHash::of(
            format!("{id} {version} {detail}").as_bytes(),
        ))
    }
}
