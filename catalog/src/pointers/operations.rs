//! Implements [`Catalog`] for [`PointerCatalog`]. Creates, updates and registrations go to the
//! commit loop, and questions about names go to the store.

use async_trait::async_trait;
use indexmap::IndexMap;
use nunatak_api_spec::iceberg::{
    CommitTableRequest, CommitViewRequest, CreateTableRequest, CreateViewRequest, RegisterRequest,
};
use nunatak_storage::Location;

use super::plan::{Change, require_free};
use super::{FileNaming, Freshness, PointerCatalog, Turn, registering};
use crate::custody::Inquiry;
use crate::{
    Advance, Catalog, Directory, ErrorKind, Kind, Loaded, Operation, Purge, Result, Snapshots,
    TableName,
};

/// Gathers each table's commits in a transaction. Tables and commits keep their order.
fn by_table(
    changes: &[(TableName, CommitTableRequest)],
) -> Vec<(&TableName, Vec<&CommitTableRequest>)> {
    let mut tables: IndexMap<_, Vec<_>> = IndexMap::new();
    for (name, request) in changes {
        tables.entry(name).or_default().push(request);
    }
    tables.into_iter().collect()
}

#[async_trait]
impl Catalog for PointerCatalog {
    fn directory(&self) -> &dyn Directory {
        self.pointers.as_ref()
    }

    async fn unsupported(&self) -> Result<Vec<Operation>> {
        let mut unsupported = self.pointers.unsupported().await?;
        unsupported.extend(Operation::ON_FUNCTIONS);
        Ok(unsupported)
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
        self.existing(kind, name, Freshness::SinceRequest).await?;
        Ok(())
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
            if latest == entry {
                return Err(error);
            }
            entry = latest;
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
        let entry = self.pointers.entry(name, Freshness::SinceRequest).await?;
        require_free(Kind::Table, name, entry.as_ref())?;
        let claimed = folders
            .iter()
            .map(|folder| self.resolve(folder))
            .collect::<Result<Vec<_>>>()?;
        if !claimed.is_empty() {
            self.pointers.check_staging(name, &claimed).await?;
        }
        if to_write
            && self.pointers.file_naming() == FileNaming::Numbered
            && let Some(folder) = claimed.iter().min()
        {
            // A catalog with numbered files has no records but storage. Only this folder tells
            // every replica that the data which is about to appear belongs to a new table.
            let metadata = folder.join("metadata")?;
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
        self.commit_with_others(name, request).await
    }

    async fn take_turn(&self, name: &TableName) -> Result<Turn> {
        let mut turn = self.locks.queue(name).next_turn().await;
        self.pointers.reserve(&[name]).await;
        turn.is_reserved = true;
        Ok(turn)
    }

    async fn commit_in_turn(
        &self,
        turn: Turn,
        name: &TableName,
        request: &CommitTableRequest,
    ) -> Result<Loaded> {
        self.commit_one_in(&turn, name, Change::CommitTable(request))
            .await
    }

    async fn commit_transaction(&self, changes: &[(TableName, CommitTableRequest)]) -> Result<()> {
        // Some clients send every commit as a transaction.
        if let [(name, request)] = changes {
            self.commit_table(name, request).await?;
            return Ok(());
        }
        let tables = by_table(changes);
        let changes: Vec<_> = tables
            .iter()
            .map(|(name, requests)| match requests.as_slice() {
                [request] => (*name, Change::CommitTable(request)),
                several => (*name, Change::CommitInOrder(several)),
            })
            .collect();
        self.commit(&changes).await?;
        Ok(())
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
        if self.pointers.is_mirror() {
            return work.await;
        }
        registering(&self.custodian(), kind, request, work).await
    }

    async fn remove(&self, kind: Kind, name: &TableName, purge: Purge) -> Result<()> {
        let remove = |entry| async move {
            let is_dropped = self.drop_entry(name, &entry, purge).await?;
            Ok(if is_dropped { Some(()) } else { None })
        };
        self.remove_with_retries(kind, name, remove).await
    }

    async fn unregister(&self, name: &TableName) -> Result<Loaded> {
        let release = |entry| self.unregister_entry(name, entry);
        self.remove_with_retries(Kind::Table, name, release).await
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
