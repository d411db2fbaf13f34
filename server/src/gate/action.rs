//! The one table of what each operation on a catalog's content needs.

use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{Kind, Namespace, Purge, TableName};
use nunatak_metadata::table::TableUpdate;

use super::Privileges;

#[derive(Debug, Clone, Copy)]
pub enum Action<'a> {
    GetConfig,
    ListNamespaces(Option<&'a Namespace>),
    CreateNamespace(&'a Namespace),
    NamespaceExists(&'a Namespace),
    LoadNamespace(&'a Namespace),
    UpdateNamespace(&'a Namespace),
    DropNamespace(&'a Namespace),
    List(Kind, &'a Namespace),
    Create(Kind, &'a TableName),
    Register { kind: Kind, name: &'a TableName, overwrite: bool },
    Exists(Kind, &'a TableName),
    Load(Kind, &'a TableName),
    CommitTable(&'a TableName, &'a CommitTableRequest),
    CommitTransaction(&'a [(TableName, CommitTableRequest)]),
    CommitView(&'a TableName),
    Rename { kind: Kind, from: &'a TableName, to: &'a TableName },
    Drop(Kind, &'a TableName, Purge),
    ReportScan(&'a TableName),
    ReportCommit(&'a TableName),
}

/// What privileges are needed on. Grants on anything that encloses it count too.
#[derive(Debug, Clone)]
pub(super) enum Object<'a> {
    Catalog,
    Namespace(Namespace),
    /// A table or view that must exist.
    Existing(Kind, &'a TableName),
    /// A name to be filled. The privileges are needed on its namespace.
    Vacancy(&'a TableName),
    /// The table or view of that name if there is one, and otherwise the vacancy.
    Replaceable(Kind, &'a TableName),
}

pub(super) struct Demand<'a> {
    pub object: Object<'a>,
    pub privileges: Privileges,
}

fn on<const N: usize>(object: Object<'_>, privileges: [Privilege; N]) -> Demand<'_> {
    Demand { object, privileges: privileges.into_iter().collect() }
}

impl<'a> Action<'a> {
    /// Besides these, the caller always needs some grant in the catalog.
    pub(super) fn demands(self) -> Vec<Demand<'a>> {
        use Object::{Existing, Replaceable, Vacancy};
        use Privilege::*;
        let namespace = |name: &Namespace| Object::Namespace(name.clone());
        let container = |name: Option<Namespace>| name.map_or(Object::Catalog, Object::Namespace);
        let by_kind =
            |kind: Kind, table: Privilege, view: Privilege| if kind == Kind::Table { table } else { view };

        vec![match self {
            Self::GetConfig => on(Object::Catalog, []),
            Self::ListNamespaces(parent) => on(container(parent.cloned()), [NamespaceList]),
            Self::CreateNamespace(name) => on(container(name.parent()), [NamespaceCreate]),
            Self::NamespaceExists(name) => on(namespace(name), [NamespaceList]),
            Self::LoadNamespace(name) => on(namespace(name), [NamespaceReadProperties]),
            Self::UpdateNamespace(name) => on(namespace(name), [NamespaceWriteProperties]),
            Self::DropNamespace(name) => on(namespace(name), [NamespaceDrop]),
            Self::List(kind, name) => on(namespace(name), [by_kind(kind, TableList, ViewList)]),
            Self::Create(kind, name) | Self::Register { kind, name, overwrite: false } => {
                on(Vacancy(name), [by_kind(kind, TableCreate, ViewCreate)])
            }
            Self::Register { kind, name, overwrite: true } => {
                on(Replaceable(kind, name), [by_kind(kind, TableFullMetadata, ViewFullMetadata)])
            }
            Self::Exists(kind, name) => on(Existing(kind, name), [by_kind(kind, TableList, ViewList)]),
            Self::Load(kind, name) => {
                on(Existing(kind, name), [by_kind(kind, TableReadProperties, ViewReadProperties)])
            }
            Self::CommitTable(name, request) => commit_demand(name, request),
            Self::CommitTransaction(changes) => {
                return changes.iter().map(|(name, request)| commit_demand(name, request)).collect();
            }
            Self::CommitView(name) => on(Existing(Kind::View, name), [ViewWriteProperties]),
            Self::Rename { kind, from, to } => {
                return vec![
                    on(Existing(kind, from), [by_kind(kind, TableDrop, ViewDrop)]),
                    on(Vacancy(to), [by_kind(kind, TableCreate, ViewCreate)]),
                ];
            }
            Self::Drop(kind, name, Purge::KeepFiles) => {
                on(Existing(kind, name), [by_kind(kind, TableDrop, ViewDrop)])
            }
            Self::Drop(kind, name, Purge::DeleteFiles) => {
                on(Existing(kind, name), [TableDrop, TableWriteData])
            }
            Self::ReportScan(name) => on(Existing(Kind::Table, name), [TableReadData]),
            Self::ReportCommit(name) => on(Existing(Kind::Table, name), [TableWriteData]),
        }]
    }
}

fn commit_demand<'a>(name: &'a TableName, request: &CommitTableRequest) -> Demand<'a> {
    let table = Object::Existing(Kind::Table, name);
    if request.creates() {
        on(Object::Vacancy(name), [Privilege::TableCreate])
    } else if request.updates.is_empty() {
        on(table, [Privilege::TableWriteProperties])
    } else {
        Demand { object: table, privileges: request.updates.iter().map(privilege_for).collect() }
    }
}

fn privilege_for(update: &TableUpdate) -> Privilege {
    use {Privilege as P, TableUpdate as U};
    match update {
        U::AssignUuid { .. } => P::TableAssignUuid,
        U::UpgradeFormatVersion { .. } => P::TableUpgradeFormatVersion,
        U::AddSchema { .. } => P::TableAddSchema,
        U::SetCurrentSchema { .. } => P::TableSetCurrentSchema,
        U::AddSpec { .. } => P::TableAddPartitionSpec,
        U::RemovePartitionSpecs { .. } => P::TableRemovePartitionSpecs,
        U::AddSortOrder { .. } => P::TableAddSortOrder,
        U::SetDefaultSortOrder { .. } => P::TableSetDefaultSortOrder,
        U::AddSnapshot { .. } => P::TableAddSnapshot,
        U::SetSnapshotRef { .. } => P::TableSetSnapshotRef,
        U::RemoveSnapshots { .. } => P::TableRemoveSnapshots,
        U::RemoveSnapshotRef { .. } => P::TableRemoveSnapshotRef,
        U::SetLocation { .. } => P::TableSetLocation,
        U::SetProperties { .. } => P::TableSetProperties,
        U::RemoveProperties { .. } => P::TableRemoveProperties,
        U::SetStatistics { .. } => P::TableSetStatistics,
        U::RemoveStatistics { .. } => P::TableRemoveStatistics,
        // Polaris has no narrower privilege for these.
        U::SetDefaultSpec { .. }
        | U::RemoveSchemas { .. }
        | U::SetPartitionStatistics { .. }
        | U::RemovePartitionStatistics { .. }
        | U::AddEncryptionKey { .. }
        | U::RemoveEncryptionKey { .. } => P::TableWriteProperties,
    }
}
