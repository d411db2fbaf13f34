//! Catalogs that keep only a pointer for each table, while files hold the metadata.

mod cache;
mod commit;
mod document;
mod locks;
mod plan;
mod store;

use std::sync::Arc;

use async_trait::async_trait;
pub use cache::MetadataCache;
pub use locks::TableLocks;
use nunatak_api_spec::iceberg::{
    CommitTableRequest, CommitViewRequest, CreateTableRequest, CreateViewRequest, RegisterRequest,
};
use nunatak_metadata::properties::gc_enabled;
use nunatak_storage::{Location, Storage};
use plan::Change;
pub use store::{Claims, ContentHash, Entry, Freshness, Pointer, PointerStore, Swap, SwapOutcome};

use crate::{Catalog, Directory, Error, ErrorKind, Kind, Loaded, Purge, Result, Snapshots, TableName};

/// Makes a whole [`Catalog`] from a [`PointerStore`].
pub struct PointerCatalog {
    pub pointers: Box<dyn PointerStore>,
    pub storage: Arc<Storage>,
    pub cache: Arc<MetadataCache>,
    /// Shared by all requests to this catalog.
    pub locks: Arc<TableLocks>,
}

impl PointerCatalog {
    async fn existing(&self, kind: Kind, name: &TableName, freshness: Freshness) -> Result<Entry> {
        Entry::of_kind(self.pointers.entry(name, freshness).await?, kind, name)
    }

    async fn commit_one(&self, name: &TableName, change: Change<'_>) -> Result<Loaded> {
        let loaded = self.commit(&[(name, change)]).await?.pop();
        loaded.ok_or_else(|| ErrorKind::Internal.with("The commit returned no metadata"))
    }

    /// Whether the table owns its files alone. In doubt, it does not.
    async fn may_purge(&self, name: &TableName, pointer: &Pointer) -> Result<bool> {
        match self.cache.document(&self.storage, Kind::Table, pointer).await {
            Ok(document) => Ok(gc_enabled(document.properties())),
            Err(error) if error.kind == ErrorKind::Unavailable => Err(error),
            Err(error) => {
                tracing::warn!(table = %name, %error, "keeping the files of a table whose metadata is unreadable");
                Ok(false)
            }
        }
    }
}

#[async_trait]
impl Catalog for PointerCatalog {
    fn directory(&self) -> &dyn Directory {
        self.pointers.as_ref()
    }

    async fn check_exists(&self, kind: Kind, name: &TableName) -> Result<()> {
        self.existing(kind, name, Freshness::SinceRequest).await.map(drop)
    }

    async fn load(&self, kind: Kind, name: &TableName, snapshots: Snapshots) -> Result<Loaded> {
        let mut entry = self.existing(kind, name, Freshness::SinceRequest).await?;
        loop {
            let error = match self.cache.json(&self.storage, &entry.pointer, snapshots).await {
                Ok(json) => return Ok(entry.pointer.loaded(json, snapshots, entry.folders)),
                Err(error) if error.kind == ErrorKind::NotFound => error,
                Err(error) => return Err(error),
            };
            // Later commits, or a purge, may have deleted the file since the pointer was read.
            let latest = self.existing(kind, name, Freshness::Latest).await?;
            if std::mem::replace(&mut entry, latest) == entry {
                return Err(error);
            }
        }
    }

    async fn folders(&self, name: &TableName) -> Result<(String, Vec<Location>)> {
        let entry = self.existing(Kind::Table, name, Freshness::SinceRequest).await?;
        Ok((entry.pointer.file, entry.folders))
    }

    async fn staged_folders(&self, name: &TableName, folders: &[&str]) -> Result<Vec<Location>> {
        plan::require_free(
            Kind::Table,
            name,
            self.pointers.entry(name, Freshness::SinceRequest).await?.as_ref(),
        )?;
        self.claim(name, folders).await
    }

    async fn create_table(&self, name: &TableName, request: &CreateTableRequest) -> Result<Loaded> {
        if request.stage_create == Some(true) {
            return self.stage(name, request).await;
        }
        self.commit_one(name, Change::CreateTable(request)).await
    }

    async fn commit_table(&self, name: &TableName, request: &CommitTableRequest) -> Result<Loaded> {
        self.commit_one(name, Change::CommitTable(request)).await
    }

    async fn commit_transaction(&self, changes: &[(TableName, CommitTableRequest)]) -> Result<()> {
        let changes: Vec<_> =
            changes.iter().map(|(name, request)| (name, Change::CommitTable(request))).collect();
        self.commit(&changes).await.map(drop)
    }

    async fn create_view(&self, name: &TableName, request: &CreateViewRequest) -> Result<Loaded> {
        self.commit_one(name, Change::CreateView(request)).await
    }

    async fn commit_view(&self, name: &TableName, request: &CommitViewRequest) -> Result<Loaded> {
        self.commit_one(name, Change::CommitView(request)).await
    }

    async fn register(&self, kind: Kind, name: &TableName, request: &RegisterRequest) -> Result<Loaded> {
        self.commit_one(name, Change::Register(kind, request)).await
    }

    async fn remove(&self, kind: Kind, name: &TableName, purge: Purge) -> Result<()> {
        let turn = self.locks.lock([name]).await;
        let mut freshness = turn.freshness();
        for attempt in 0..commit::MAX_ATTEMPTS {
            commit::back_off(attempt).await;
            let pointer = self.existing(kind, name, freshness).await?.pointer;
            let purge = match purge {
                Purge::DeleteFiles if self.may_purge(name, &pointer).await? => Purge::DeleteFiles,
                _ => Purge::KeepFiles,
            };
            match self.pointers.remove(name, &pointer, purge).await? {
                SwapOutcome::Committed => {
                    self.cache.forget(&pointer);
                    return Ok(());
                }
                SwapOutcome::Conflict => freshness = Freshness::Latest,
                SwapOutcome::Unknown(cause) => return Err(unknown_outcome(&cause)),
            }
        }
        Err(commit::too_contended())
    }
}

fn unknown_outcome(cause: &str) -> Error {
    ErrorKind::CommitStateUnknown
        .with(format!("The change may or may not have been made; load the table before retrying: {cause}"))
}
