//! Catalogs that keep only a pointer for each table, while files hold the metadata.

mod cache;
mod commit;
mod document;
mod locks;
mod naming;
mod plan;
mod store;

use std::sync::Arc;

use async_trait::async_trait;
pub use cache::{Answer, Cacheable, MetadataCache};
pub use document::Document;
pub use locks::TableLocks;
pub use naming::{folder_name, fresh_folder_name, is_fresh_folder_name, is_metadata_file};
use nunatak_api_spec::iceberg::{
    CommitTableRequest, CommitViewRequest, CreateTableRequest, CreateViewRequest, RegisterRequest,
};
use nunatak_metadata::properties::gc_enabled;
use nunatak_storage::{Location, Storage};
use plan::Change;
pub use store::{
    Claims, ContentHash, Entry, FileNaming, Fingerprint, Freshness, Pointer, PointerStore, Swap, SwapOutcome,
};

use crate::{Catalog, Directory, ErrorKind, Kind, Loaded, Operation, Purge, Result, Snapshots, TableName};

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

    /// Also makes sure that a file which others wrote is metadata, since its bytes go to clients unparsed.
    async fn folders_of(&self, Entry { kind, pointer, folders }: &Entry) -> Result<Vec<Location>> {
        if matches!(pointer.fingerprint, Fingerprint::Content(_)) {
            return Ok(folders.clone());
        }
        let document = self.cache.document(&self.storage, *kind, pointer).await?;
        let named = document.locations().filter_map(|folder| Location::parse(folder).ok());
        Ok(if folders.is_empty() { named.collect() } else { folders.clone() })
    }

    async fn read(&self, entry: &Entry, snapshots: Snapshots) -> Result<Loaded> {
        let folders = self.folders_of(entry).await?;
        let json = self.cache.json(&self.storage, &entry.pointer, snapshots).await?;
        Ok(entry.pointer.clone().loaded(json, snapshots, folders))
    }

    /// Tries `remove` on the latest entry until it wins against commits, and so returns something.
    async fn take_out<T, F>(&self, kind: Kind, name: &TableName, remove: impl Fn(Entry) -> F) -> Result<T>
    where
        F: Future<Output = Result<Option<T>>>,
    {
        let turn = self.locks.lock([name]).await;
        let mut freshness = turn.freshness();
        for attempt in 0..commit::MAX_ATTEMPTS {
            commit::back_off(attempt).await;
            let entry = self.existing(kind, name, freshness).await?;
            let pointer = entry.pointer.clone();
            if let Some(outcome) = remove(entry).await? {
                self.cache.forget(&pointer);
                return Ok(outcome);
            }
            freshness = Freshness::Latest;
        }
        Err(commit::too_contended())
    }

    async fn commit_one(&self, name: &TableName, change: Change<'_>) -> Result<Loaded> {
        let loaded = self.commit(&[(name, change)]).await?.pop();
        loaded.ok_or_else(|| ErrorKind::Internal.with("The commit returned no metadata"))
    }

    /// The table's metadata, if it owns its files alone. In doubt, it does not.
    async fn purgeable(&self, name: &TableName, pointer: &Pointer) -> Result<Option<Arc<Document>>> {
        match self.cache.document(&self.storage, Kind::Table, pointer).await {
            Ok(document) => Ok(Some(document).filter(|document| gc_enabled(document.properties()))),
            Err(error) if error.kind == ErrorKind::Unavailable => Err(error),
            Err(error) => {
                tracing::warn!(table = %name, %error, "keeping the files of a table whose metadata is unreadable");
                Ok(None)
            }
        }
    }
}

#[async_trait]
impl Catalog for PointerCatalog {
    fn directory(&self) -> &dyn Directory {
        self.pointers.as_ref()
    }

    async fn unsupported(&self) -> Result<Vec<Operation>> {
        Ok([&self.pointers.unsupported().await?[..], &Operation::ON_FUNCTIONS].concat())
    }

    fn shares_files(&self, name: &TableName) -> bool {
        self.pointers.shares_files(name)
    }

    async fn check_exists(&self, kind: Kind, name: &TableName) -> Result<()> {
        self.existing(kind, name, Freshness::SinceRequest).await.map(drop)
    }

    async fn load(&self, kind: Kind, name: &TableName, snapshots: Snapshots) -> Result<Loaded> {
        let mut entry = self.existing(kind, name, Freshness::SinceRequest).await?;
        loop {
            let error = match self.read(&entry, snapshots).await {
                Ok(loaded) => return Ok(loaded),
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
        let folders = self.folders_of(&entry).await?;
        Ok((entry.pointer.file, folders))
    }

    async fn staged_folders(
        &self,
        name: &TableName,
        folders: &[&str],
        to_write: bool,
    ) -> Result<Vec<Location>> {
        plan::require_free(
            Kind::Table,
            name,
            self.pointers.entry(name, Freshness::SinceRequest).await?.as_ref(),
        )?;
        let claimed = self.claim(name, folders).await?;
        if let (FileNaming::Numbered, Some(own), true) =
            (self.pointers.file_naming(), claimed.iter().min(), to_write)
        {
            // Only this tells every replica that the data which is about to appear is a new table's.
            let metadata = own.join("metadata")?;
            if self.storage.children(&metadata).await?.is_none() {
                self.storage.create_folder(&metadata).await?;
            }
        }
        Ok(claimed)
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
        let remove = |Entry { pointer, .. }| async move {
            let purge = match purge {
                Purge::DeleteFiles if !self.pointers.shares_files(name) => {
                    self.purgeable(name, &pointer).await?
                }
                _ => None,
            };
            Ok(self.pointers.remove(name, &pointer, purge.as_deref()).await?.committed()?.then_some(()))
        };
        self.take_out(kind, name, remove).await
    }

    async fn unregister(&self, name: &TableName) -> Result<Loaded> {
        let release = |entry: Entry| async move {
            let last = match self.read(&entry, Snapshots::All).await {
                // A later commit may have deleted the file.
                Err(_) if self.existing(Kind::Table, name, Freshness::Latest).await? != entry => {
                    return Ok(None);
                }
                outcome => outcome?,
            };
            // If the reply is lost, nothing else says where the table is.
            tracing::info!(table = %name, metadata = entry.pointer.file, "unregistering a table");
            Ok(self.pointers.release(name, &entry.pointer).await?.committed()?.then_some(last))
        };
        self.take_out(Kind::Table, name, release).await
    }

    async fn release(&self, kind: Kind, name: &TableName, file: &str) -> Result<bool> {
        let pointer = self.existing(kind, name, Freshness::Latest).await?.pointer;
        if pointer.file != file {
            return Ok(false);
        }
        self.pointers.release(name, &pointer).await?.committed()
    }
}
