//! Catalogs that keep only a pointer for each table, while files hold the metadata.

mod cache;
mod commit;
mod document;
mod locks;
mod naming;
mod plan;
mod register;
mod store;
mod withdraw;

use std::sync::Arc;

use async_trait::async_trait;
pub use cache::{Answer, Cacheable, MetadataCache};
pub use commit::TIME_FOR_A_COMMIT;
pub use document::Document;
pub use locks::TableLocks;
pub use naming::{
    CommitId, folder_name, fresh_folder_name, is_fresh_folder_name, is_managed_folder_name,
    is_metadata_file, managed_folder_name, name_in_fresh_folder,
};
pub(crate) use naming::{is_unique_file, version_of};
use nunatak_api_spec::iceberg::{
    CommitTableRequest, CommitViewRequest, CreateTableRequest, CreateViewRequest, RegisterRequest,
};
use nunatak_storage::{Draft, Location, Storage};
use plan::Change;
pub use register::registering;
pub use store::{
    Claims, Condemned, ContentHash, Entry, FileNaming, Fingerprint, Freshness, Pointer,
    PointerStore, Swap, SwapOutcome,
};

use crate::custody::{Content, Custodian, Deed, Denial, Inquiry, PurgeOrder, Subject};
use crate::lineage::MetadataFile;
use crate::{
    Advance, Catalog, Directory, ErrorKind, Kind, Loaded, Operation, Purge, Result, Snapshots,
    TableName,
};

/// Makes a whole [`Catalog`] from a [`PointerStore`].
pub struct PointerCatalog {
    pub pointers: Box<dyn PointerStore>,
    pub storage: Arc<Storage>,
    pub cache: Arc<MetadataCache>,
    /// Shared by all requests to this catalog.
    pub locks: Arc<TableLocks>,
}

impl PointerCatalog {
    fn custodian(&self) -> Custodian {
        self.pointers.custodian(&self.storage)
    }

    async fn existing(&self, kind: Kind, name: &TableName, freshness: Freshness) -> Result<Entry> {
        Entry::of_kind(self.pointers.entry(name, freshness).await?, kind, name)
    }

    /// Also makes sure that a file which others wrote is metadata, since its bytes go to clients unparsed.
    async fn folders_of(
        &self,
        Entry {
            kind,
            pointer,
            folders,
        }: &Entry,
    ) -> Result<Vec<Location>> {
        if matches!(pointer.fingerprint, Fingerprint::Content(_)) {
            return Ok(folders.clone());
        }
        let document = self.cache.document(&self.storage, *kind, pointer).await?;
        let named = document
            .locations()
            .filter_map(|folder| Location::parse(folder).ok());
        Ok(if folders.is_empty() {
            named.collect()
        } else {
            folders.clone()
        })
    }

    async fn read(&self, entry: &Entry, snapshots: Snapshots) -> Result<Loaded> {
        let folders = self.folders_of(entry).await?;
        let json = self
            .cache
            .json(&self.storage, &entry.pointer, snapshots)
            .await?;
        Ok(entry.pointer.clone().loaded(json, snapshots, folders))
    }

    /// Tries `remove` on the latest entry until it wins against commits, and so returns something.
    async fn take_out<T, F>(
        &self,
        kind: Kind,
        name: &TableName,
        remove: impl Fn(Entry) -> F,
    ) -> Result<T>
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

    /// Marks a table for a purge, unless it is clear already that its files have to stay. The job makes the whole check.
    async fn condemn(&self, name: &TableName, entry: &Entry) -> Result<Option<Sentence>> {
        let sentence = async {
            let document = self
                .cache
                .document(&self.storage, Kind::Table, &entry.pointer)
                .await?;
            let last = MetadataFile {
                path: entry.pointer.file.clone(),
                document,
            };
            let folders = self.folders_of(entry).await?;
            let subject = Subject {
                is_shared: self.pointers.shares_files(name),
                ..Subject::in_request(name, &folders, Content::Iceberg(&last))
            };
            self.custodian().screen(Deed::Purge, &subject).await?;
            // A copy of a table may name the original's location.
            let location = Location::parse(last.document.location())
                .and_then(|own| self.storage.resolve(&own));
            let location = location
                .ok()
                .filter(|own| folders.iter().any(|folder| folder.contains(own)));
            let Some(folder) = location.as_ref().or(folders.first()) else {
                return Ok(None);
            };
            let (order, marker) = self.custodian().order_purge(folder, &last).await?;
            Ok(Some(Sentence {
                order,
                marker,
                document: last.document,
            }))
        };
        match sentence.await.map_err(Denial::into_error) {
            Err(error) if error.kind != ErrorKind::Unavailable => {
                tracing::warn!(table = %name, reason = %error, "dropping a table without its purge");
                Ok(None)
            }
            outcome => outcome,
        }
    }

    /// Returns false after a lost race.
    async fn drop_entry(&self, name: &TableName, entry: &Entry, purge: Purge) -> Result<bool> {
        let sentence = match purge {
            Purge::DeleteFiles if entry.kind == Kind::Table => {
                self.pointers.check_not_repeated().await?;
                self.condemn(name, entry).await?
            }
            _ => None,
        };
        let condemned = sentence.as_ref().map(
            |Sentence {
                 order, document, ..
             }| Condemned { order, document },
        );
        let outcome = self
            .pointers
            .remove_entry(name, &entry.pointer, condemned)
            .await;
        if let (Ok(SwapOutcome::Conflict) | Err(_), Some(sentence)) = (&outcome, sentence)
            && let Err(error) = self.storage.discard(&[sentence.marker]).await
        {
            tracing::warn!(table = %name, %error, "cannot delete the marker of a purge that will not happen");
        }
        outcome?.committed()
    }
}

struct Sentence {
    order: PurgeOrder,
    marker: Draft,
    document: Arc<Document>,
}

#[async_trait]
impl Catalog for PointerCatalog {
    fn directory(&self) -> &dyn Directory {
        self.pointers.as_ref()
    }

    async fn unsupported(&self) -> Result<Vec<Operation>> {
        Ok([
            &self.pointers.unsupported().await?[..],
            &Operation::ON_FUNCTIONS,
        ]
        .concat())
    }

    fn shares_files(&self, name: &TableName) -> bool {
        self.pointers.shares_files(name)
    }

    async fn has_table_in(&self, folders: &[Location], inquiry: Inquiry) -> Result<bool> {
        self.pointers.has_table_in(folders, inquiry).await
    }

    async fn catch_up(&self, advances: &[Advance]) -> Result<()> {
        let changes: Vec<_> = advances
            .iter()
            .map(|advance| (&advance.name, Change::CatchUp(advance)))
            .collect();
        self.commit(&changes).await?;
        Ok(())
    }

    async fn check_exists(&self, kind: Kind, name: &TableName) -> Result<()> {
        self.existing(kind, name, Freshness::SinceRequest)
            .await
            .map(drop)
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
        let entry = self
            .existing(Kind::Table, name, Freshness::SinceRequest)
            .await?;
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
            self.pointers
                .entry(name, Freshness::SinceRequest)
                .await?
                .as_ref(),
        )?;
        let claimed = folders
            .iter()
            .map(|folder| self.resolve(folder))
            .collect::<Result<Vec<_>>>()?;
        if !claimed.is_empty() {
            self.pointers.check_staging(name, &claimed).await?;
        }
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
        let changes: Vec<_> = changes
            .iter()
            .map(|(name, request)| (name, Change::CommitTable(request)))
            .collect();
        self.commit(&changes).await.map(drop)
    }

    async fn create_view(&self, name: &TableName, request: &CreateViewRequest) -> Result<Loaded> {
        self.commit_one(name, Change::CreateView(request)).await
    }

    async fn commit_view(&self, name: &TableName, request: &CommitViewRequest) -> Result<Loaded> {
        self.commit_one(name, Change::CommitView(request)).await
    }

    async fn register(
        &self,
        kind: Kind,
        name: &TableName,
        request: &RegisterRequest,
    ) -> Result<Loaded> {
        let work = self.commit_one(name, Change::Register(kind, request));
        registering(&self.custodian(), kind, request, work).await
    }

    async fn remove(&self, kind: Kind, name: &TableName, purge: Purge) -> Result<()> {
        let remove =
            |entry| async move { Ok(self.drop_entry(name, &entry, purge).await?.then_some(())) };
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
            Ok(self
                .pointers
                .release(name, &entry.pointer)
                .await?
                .committed()?
                .then_some(last))
        };
        self.take_out(Kind::Table, name, release).await
    }

    fn finds_missing_before_commit(&self) -> bool {
        true
    }

    async fn release(&self, kind: Kind, name: &TableName, file: &str) -> Result<bool> {
        let pointer = self.existing(kind, name, Freshness::Latest).await?.pointer;
        if pointer.file != file {
            return Ok(false);
        }
        self.pointers.release(name, &pointer).await?.committed()
    }
}
