//! Stands between the server and every external backend: it applies the limits, refuses what the backend
//! cannot do, and has each change recorded.

use std::slice;
use std::sync::Arc;

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::generic::GenericRecord;
use nunatak_api_spec::iceberg::{
    CommitTableRequest, CommitViewRequest, CreateTableRequest, CreateViewRequest,
    LoadFunctionResult, RegisterRequest, UpdateNamespacePropertiesResponse,
};
use nunatak_catalog::custody::Inquiry;
use nunatak_catalog::{
    Catalog, Directory, Error, ErrorKind, GenericChanges, GenericTables, Kind, Loaded,
    LoadedGeneric, Name, Namespace, NamespaceInfo, Operation, Page, PageRequest, PropertyChanges,
    Purge, Result, Snapshots, TableName, UpstreamAccess, generic_lacks,
};
use nunatak_storage::Location;

use crate::upstream::Limits;
use crate::{Change, Ledger};

pub(crate) struct Supervised {
    pub backend: Box<dyn Catalog>,
    pub ledger: Arc<dyn Ledger>,
    pub limits: Arc<Limits>,
}

fn too_slow(cause: String) -> Error {
    ErrorKind::Unavailable.with(cause)
}

impl Supervised {
    async fn if_supported<T>(
        &self,
        operation: Operation,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let lacking = if operation.is_on_generic_tables() {
            generic_lacks(self.backend.directory())
        } else {
            self.backend.unsupported().await?
        };
        if !lacking.contains(&operation) {
            return work.await;
        }
        Err(match operation {
            // Engines look for a view whenever they find no table.
            Operation::Load(Kind::View) => {
                ErrorKind::NoSuchView.with("View does not exist: this catalog has no views")
            }
            _ => Error::unsupported(operation),
        })
    }

    fn generic(&self) -> Result<&dyn GenericTables> {
        self.backend
            .directory()
            .generic_tables()
            .ok_or_else(|| Error::unsupported(Operation::List(Kind::Generic)))
    }

    async fn read<T>(
        &self,
        operation: Operation,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.limits
            .run(self.if_supported(operation, work), too_slow)
            .await
    }

    async fn change<T>(
        &self,
        operation: Operation,
        change: Change<'_>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let announcement = self.ledger.announce().await?;
        let outcome = self
            .limits
            .run(self.if_supported(operation, work), Error::unknown_outcome)
            .await;
        let change = match &outcome {
            Ok(_) => change,
            Err(error) if error.kind == ErrorKind::CommitStateUnknown => match operation {
                // Grants that outlived their table would pass to the next one of its name.
                Operation::Drop(_) | Operation::Unregister => change,
                _ => Change::Content,
            },
            Err(_) => {
                drop(self.ledger.withdraw(announcement).await);
                return outcome;
            }
        };
        // It has happened upstream, so an error now would tell the client something false.
        if let Err(error) = self
            .ledger
            .record(announcement, change, outcome.is_ok())
            .await
        {
            tracing::error!(%error, ?change, %operation, "cannot record a change that was made upstream");
        }
        outcome
    }
}

#[async_trait]
impl Directory for Supervised {
    async fn list_namespaces(
        &self,
        parent: Option<&Namespace>,
        page: &PageRequest,
    ) -> Result<Page<Namespace>> {
        self.read(
            Operation::ListNamespaces,
            self.backend.directory().list_namespaces(parent, page),
        )
        .await
    }

    async fn create_namespace(
        &self,
        namespace: &Namespace,
        properties: StringMap,
    ) -> Result<NamespaceInfo> {
        let work = self
            .backend
            .directory()
            .create_namespace(namespace, properties);
        self.change(
            Operation::CreateNamespace,
            Change::NamespaceCreated(namespace),
            work,
        )
        .await
    }

    async fn load_namespace(&self, namespace: &Namespace) -> Result<NamespaceInfo> {
        self.read(
            Operation::LoadNamespace,
            self.backend.directory().load_namespace(namespace),
        )
        .await
    }

    async fn update_namespace(
        &self,
        namespace: &Namespace,
        changes: &PropertyChanges,
    ) -> Result<UpdateNamespacePropertiesResponse> {
        let work = self
            .backend
            .directory()
            .update_namespace(namespace, changes);
        self.change(Operation::UpdateNamespace, Change::Content, work)
            .await
    }

    async fn drop_namespace(&self, namespace: &Namespace) -> Result<()> {
        let work = self.backend.directory().drop_namespace(namespace);
        self.change(
            Operation::DropNamespace,
            Change::NamespaceDropped(namespace),
            work,
        )
        .await
    }

    async fn list(
        &self,
        kind: Kind,
        namespace: &Namespace,
        page: &PageRequest,
    ) -> Result<Page<Name>> {
        self.read(
            Operation::List(kind),
            self.backend.directory().list(kind, namespace, page),
        )
        .await
    }

    async fn rename(&self, kind: Kind, from: &TableName, to: &TableName) -> Result<()> {
        let work = self.backend.directory().rename(kind, from, to);
        self.change(
            Operation::Rename(kind),
            Change::Renamed { kind, from, to },
            work,
        )
        .await
    }

    fn generic_tables(&self) -> Option<&dyn GenericTables> {
        self.backend.directory().generic_tables().map(|_| self as _)
    }

    async fn list_unrecognized(&self, namespace: &Namespace) -> Result<Vec<Name>> {
        self.limits
            .run(
                self.backend.directory().list_unrecognized(namespace),
                too_slow,
            )
            .await
    }
}

#[async_trait]
impl GenericTables for Supervised {
    fn lacks(&self) -> &'static [Operation] {
        self.generic().map_or(&[], GenericTables::lacks)
    }

    async fn load_generic(&self, name: &TableName) -> Result<LoadedGeneric> {
        self.read(
            Operation::Load(Kind::Generic),
            self.generic()?.load_generic(name),
        )
        .await
    }

    async fn is_catalog_managed(&self, name: &TableName) -> Result<bool> {
        self.read(
            Operation::Load(Kind::Generic),
            self.generic()?.is_catalog_managed(name),
        )
        .await
    }

    async fn create_generic(&self, name: &TableName, record: &GenericRecord) -> Result<()> {
        let work = self.generic()?.create_generic(name, record);
        self.change(
            Operation::Create(Kind::Generic),
            Change::Replaced(slice::from_ref(name)),
            work,
        )
        .await
    }

    async fn update_generic(&self, name: &TableName, changes: &GenericChanges) -> Result<()> {
        let work = self.generic()?.update_generic(name, changes);
        self.change(Operation::Commit(Kind::Generic), Change::Content, work)
            .await
    }

    async fn drop_generic(&self, name: &TableName) -> Result<()> {
        let work = self.generic()?.drop_generic(name);
        self.change(
            Operation::Drop(Kind::Generic),
            Change::Replaced(slice::from_ref(name)),
            work,
        )
        .await
    }
}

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
        match request.stage_create {
            Some(true) => self.read(operation, work).await,
            _ => {
                self.change(operation, Change::Replaced(slice::from_ref(name)), work)
                    .await
            }
        }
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

    async fn commit_transaction(&self, changes: &[(TableName, CommitTableRequest)]) -> Result<()> {
        // One table needs no transaction, and some clients send every commit this way.
        if let [(name, request)] = changes {
            return self.commit_table(name, request).await.map(drop);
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
            // Only an error keeps the drop from being recorded.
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
            Ok(false)
        } else {
            outcome.map(|()| true)
        }
    }
}
