//! Supervises the operations on namespaces, listings, renames and generic tables.

use std::slice;

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::generic::GenericRecord;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_catalog::{
    Directory, Error, ErrorKind, GenericChanges, GenericTables, Kind, LoadedGeneric, Name,
    Namespace, NamespaceInfo, Operation, Page, PageRequest, PropertyChanges, Result, TableName,
};

use super::{Supervised, too_slow};
use crate::Change;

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
        // The new name is restricted first, so that it is closed however the rename ends.
        let copied = self.ledger.copy_restrictions(from, to).await?;
        let work = self.backend.directory().rename(kind, from, to);
        let change = Change::Renamed { kind, from, to };
        let outcome = self.change(Operation::Rename(kind), change, work).await;
        // If the table is missing, a repeat of this request may just have renamed it.
        let is_refusal = |error: &Error| {
            error.kind != ErrorKind::CommitStateUnknown && error.kind != ErrorKind::NoSuchTable
        };
        if !copied.is_empty() && outcome.as_ref().is_err_and(is_refusal) {
            // If this fails too, the name stays closed, which is safe.
            let _ = self.ledger.uncopy_restrictions(from, to, &copied).await;
        }
        outcome
    }

    fn generic_tables(&self) -> Option<&dyn GenericTables> {
        if self.backend.directory().generic_tables().is_some() {
            Some(self)
        } else {
            None
        }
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
