//! Supervises the operations on tables, views and functions.

use std::slice;

use async_trait::async_trait;
use nunatak_api_spec::iceberg::{
    CommitTableRequest, CommitViewRequest, CreateTableRequest, CreateViewRequest,
    LoadFunctionResult, RegisterRequest,
};
use nunatak_catalog::custody::Inquiry;
use nunatak_catalog::{
    Catalog, Directory, Error, ErrorKind, Kind, Loaded, Name, Namespace, Operation, Page,
    PageRequest, Purge, Result, Snapshots, TableName, Turn, UpstreamAccess,
};
use nunatak_storage::Location;

use super::{Supervised, too_slow};
use crate::Change;

#[async_trait]
impl Catalog for Supervised {
    fn directory(&self) -> &dyn Directory {
        self
    }

    async fn unsupported(&self) -> Result<Vec<Operation>> {
        self.limits.run(self.backend.unsupported(), too_slow).await
    }

    fn shares_files(&self, name: &TableName) -> bool {
        self.backend.shares_files(name)
    }

    async fn has_table_in(&self, folders: &[Location], inquiry: Inquiry) -> Result<bool> {
        self.limits
            .run(self.backend.has_table_in(folders, inquiry), too_slow)
            .await
    }

    async fn check_writable(&self, name: &TableName) -> Result<()> {
        self.read(
            Operation::Commit(Kind::Table),
            self.backend.check_writable(name),
        )
        .await
    }

    async fn check_exists(&self, kind: Kind, name: &TableName) -> Result<()> {
        self.read(Operation::Load(kind), self.backend.check_exists(kind, name))
            .await
    }

    async fn load(&self, kind: Kind, name: &TableName, snapshots: Snapshots) -> Result<Loaded> {
        self.read(
            Operation::Load(kind),
            self.backend.load(kind, name, snapshots),
        )
        .await
    }

    async fn folders(&self, name: &TableName) -> Result<(String, Vec<Location>)> {
        self.read(Operation::Load(Kind::Table), self.backend.folders(name))
            .await
    }

    async fn upstream_access(&self, name: &TableName) -> Result<Option<UpstreamAccess>> {
        self.read(
            Operation::Load(Kind::Table),
            self.backend.upstream_access(name),
        )
        .await
    }

    async fn staged_folders(
        &self,
        name: &TableName,
        folders: &[&str],
        to_write: bool,
    ) -> Result<Vec<Location>> {
        self.read(
            Operation::Create(Kind::Table),
            self.backend.staged_folders(name, folders, to_write),
        )
        .await
    }

    async fn create_table(&self, name: &TableName, request: &CreateTableRequest) -> Result<Loaded> {
        let operation = Operation::Create(Kind::Table);
        let work = self.backend.create_table(name, request);
        // Staging changes nothing upstream. The commit that follows creates the table.
        if request.stage_create == Some(true) {
            return self.read(operation, work).await;
        }
        self.change(operation, Change::Replaced(slice::from_ref(name)), work)
            .await
    }

    async fn commit_table(&self, name: &TableName, request: &CommitTableRequest) -> Result<Loaded> {
        let change = if request.creates() {
            Change::Replaced(slice::from_ref(name))
        } else {
            Change::Content
        };
        self.change(
            Operation::Commit(Kind::Table),
            change,
            self.backend.commit_table(name, request),
        )
        .await
    }

    async fn take_turn(&self, name: &TableName) -> Result<Turn> {
        self.backend.take_turn(name).await
    }

    async fn commit_in_turn(
        &self,
        turn: Turn,
        name: &TableName,
        request: &CommitTableRequest,
    ) -> Result<Loaded> {
        self.change(
            Operation::Commit(Kind::Table),
            Change::Content,
            self.backend.commit_in_turn(turn, name, request),
        )
        .await
    }

    async fn commit_transaction(&self, changes: &[(TableName, CommitTableRequest)]) -> Result<()> {
        // One table needs no transaction, and some clients send every commit this way.
        if let [(name, request)] = changes {
            self.commit_table(name, request).await?;
            return Ok(());
        }
        let created: Vec<_> = changes
            .iter()
            .filter(|(_, request)| request.creates())
            .map(|(name, _)| name.clone())
            .collect();
        self.change(
            Operation::CommitTransaction,
            Change::Replaced(&created),
            self.backend.commit_transaction(changes),
        )
        .await
    }

    async fn create_view(&self, name: &TableName, request: &CreateViewRequest) -> Result<Loaded> {
        self.change(
            Operation::Create(Kind::View),
            Change::Replaced(slice::from_ref(name)),
            self.backend.create_view(name, request),
        )
        .await
    }

    async fn commit_view(&self, name: &TableName, request: &CommitViewRequest) -> Result<Loaded> {
        self.change(
            Operation::Commit(Kind::View),
            Change::Content,
            self.backend.commit_view(name, request),
        )
        .await
    }

    async fn register(
        &self,
        kind: Kind,
        name: &TableName,
        request: &RegisterRequest,
    ) -> Result<Loaded> {
        let change = if request.overwrite == Some(true) {
            Change::Content
        } else {
            Change::Replaced(slice::from_ref(name))
        };
        self.change(
            Operation::Register(kind),
            change,
            self.backend.register(kind, name, request),
        )
        .await
    }

    async fn remove(&self, kind: Kind, name: &TableName, purge: Purge) -> Result<()> {
        self.change(
            Operation::Drop(kind),
            Change::Replaced(slice::from_ref(name)),
            self.backend.remove(kind, name, purge),
        )
        .await
    }

    async fn unregister(&self, name: &TableName) -> Result<Loaded> {
        self.change(
            Operation::Unregister,
            Change::Replaced(slice::from_ref(name)),
            self.backend.unregister(name),
        )
        .await
    }

    async fn list_functions(
        &self,
        namespace: &Namespace,
        page: &PageRequest,
    ) -> Result<Page<Name>> {
        self.read(
            Operation::ListFunctions,
            self.backend.list_functions(namespace, page),
        )
        .await
    }

    async fn load_function(&self, name: &TableName) -> Result<LoadFunctionResult> {
        self.read(Operation::LoadFunction, self.backend.load_function(name))
            .await
    }

    fn finds_missing_before_commit(&self) -> bool {
        self.backend.finds_missing_before_commit()
    }

    async fn undo_unfinished_release(&self, kind: Kind, name: &TableName) -> Result<()> {
        self.limits
            .run(
                self.backend.undo_unfinished_release(kind, name),
                Error::unknown_outcome,
            )
            .await
    }

    async fn release(&self, kind: Kind, name: &TableName, file: &str) -> Result<bool> {
        let mut is_kept = false;
        let work = async {
            is_kept = !self.backend.release(kind, name, file).await?;
            // Only an error keeps a drop from being recorded. The caller never sees this one.
            if is_kept {
                Err(ErrorKind::CommitFailed.with("It has changed"))
            } else {
                Ok(())
            }
        };
        let outcome = self
            .change(
                Operation::Drop(kind),
                Change::Replaced(slice::from_ref(name)),
                work,
            )
            .await;
        if is_kept {
            return Ok(false);
        }
        outcome?;
        Ok(true)
    }
}
