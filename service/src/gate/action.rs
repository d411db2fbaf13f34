//! The one table of what each operation on a catalog's content needs.

use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_api_spec::management::{MaintenanceRequest, Privilege};
use nunatak_catalog::{Kind, Namespace, Purge, TableName};
use nunatak_metadata::table::TableUpdate;

use super::{Object, PolicyAction, Privileges, UndoAction};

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
    Register {
        kind: Kind,
        name: &'a TableName,
        overwrite: bool,
    },
    Exists(Kind, &'a TableName),
    Load(Kind, &'a TableName),
    CommitTable(&'a TableName, &'a CommitTableRequest),
    CommitTransaction(&'a [(TableName, CommitTableRequest)]),
    CommitView(&'a TableName),
    UpdateGeneric(&'a TableName),
    Rename {
        kind: Kind,
        from: &'a TableName,
        to: &'a TableName,
    },
    Drop(Kind, &'a TableName, Purge),
    Unregister(&'a TableName),
    /// Makes, continues or cancels a plan.
    PlanScan(&'a TableName),
    /// Gets credentials for a table's files, or has a request for them signed.
    UseData(&'a TableName),
    UseStagedData(&'a TableName),
    ReportScan(&'a TableName),
    ReportCommit(&'a TableName),
    ReadReports(&'a TableName),
    StartMaintenance(&'a TableName, &'a MaintenanceRequest),
    CancelMaintenance(&'a TableName),
    ReadMaintenance(&'a TableName),
    ListFunctions(&'a Namespace),
    LoadFunction(&'a TableName),
    ReadHealth(&'a TableName),
    Policy(PolicyAction<'a>),
    Undo(UndoAction<'a>),
}

pub(super) struct Demand {
    pub object: Object,
    pub privileges: Privileges,
    /// Set for a listing, which is never refused. A caller who lacks `privileges` still sees everything if
    /// it has one of these, and otherwise the entries that its grants lead to.
    pub listed_whole_by: Option<Privileges>,
}

pub(super) fn on<const N: usize>(object: Object, privileges: [Privilege; N]) -> Demand {
    Demand {
        object,
        privileges: privileges.into_iter().collect(),
        listed_whole_by: None,
    }
}

fn listing<const N: usize>(object: Object, privilege: Privilege, others: [Privilege; N]) -> Demand {
    Demand {
        listed_whole_by: Some(others.into_iter().collect()),
        ..on(object, [privilege])
    }
}

impl Action<'_> {
    /// Besides these, the caller always needs some grant in the catalog.
    pub(super) fn demands(self) -> Vec<Demand> {
        use Privilege::*;
        let namespace = |name: &Namespace| Object::Namespace(name.clone());
        let existing = |kind, name: &TableName| Object::Existing(kind, name.clone());
        let vacancy = |name: &TableName| Object::Vacancy(name.clone());
        let container = |name: Option<Namespace>| name.map_or(Object::Catalog, Object::Namespace);
        let by_kind = |kind: Kind, table: Privilege, view: Privilege| {
            if kind == Kind::View { view } else { table }
        };

        vec![match self {
            Self::GetConfig => on(Object::Catalog, []),
            Self::ListNamespaces(parent) => listing(
                container(parent.cloned()),
                NamespaceList,
                [TableList, ViewList],
            ),
            Self::CreateNamespace(name) => on(container(name.parent()), [NamespaceCreate]),
            Self::NamespaceExists(name) => on(namespace(name), [NamespaceList]),
            Self::LoadNamespace(name) => on(namespace(name), [NamespaceReadProperties]),
            Self::UpdateNamespace(name) => on(namespace(name), [NamespaceWriteProperties]),
            Self::DropNamespace(name) => on(namespace(name), [NamespaceDrop]),
            Self::List(kind, name) => {
                listing(namespace(name), by_kind(kind, TableList, ViewList), [])
            }
            Self::Create(kind, name)
            | Self::Register {
                kind,
                name,
                overwrite: false,
            } => on(vacancy(name), [by_kind(kind, TableCreate, ViewCreate)]),
            Self::Register {
                kind,
                name,
                overwrite: true,
            } => on(
                Object::Replaceable(kind, name.clone()),
                [by_kind(kind, TableFullMetadata, ViewFullMetadata)],
            ),
            Self::Exists(kind, name) => {
                on(existing(kind, name), [by_kind(kind, TableList, ViewList)])
            }
            Self::Load(kind, name) => on(
                existing(kind, name),
                [by_kind(kind, TableReadProperties, ViewReadProperties)],
            ),
            Self::CommitTable(name, request) => commit_demand(name, request),
            Self::CommitTransaction(changes) => {
                return changes
                    .iter()
                    .map(|(name, request)| commit_demand(name, request))
                    .collect();
            }
            Self::CommitView(name) => on(existing(Kind::View, name), [ViewWriteProperties]),
            Self::UpdateGeneric(name) => on(existing(Kind::Generic, name), [TableWriteProperties]),
            Self::Rename { kind, from, to } => {
                return vec![
                    on(existing(kind, from), [by_kind(kind, TableDrop, ViewDrop)]),
                    on(vacancy(to), [by_kind(kind, TableCreate, ViewCreate)]),
                ];
            }
            Self::Drop(kind, name, Purge::KeepFiles) => {
                on(existing(kind, name), [by_kind(kind, TableDrop, ViewDrop)])
            }
            Self::Drop(kind, name, Purge::DeleteFiles) => {
                on(existing(kind, name), [TableDrop, TableWriteData])
            }
            Self::Unregister(name) => on(
                existing(Kind::Table, name),
                [TableDrop, TableReadProperties],
            ),
            Self::UseStagedData(name) => on(vacancy(name), [TableCreate, TableReadData]),
            Self::UseData(name)
            | Self::PlanScan(name)
            | Self::ReportScan(name)
            | Self::ReadHealth(name) => on(existing(Kind::Table, name), [TableReadData]),
            Self::ReportCommit(name) => on(existing(Kind::Table, name), [TableWriteData]),
            Self::ReadMaintenance(name) => on(Object::AnyTable(name.clone()), [TableReadData]),
            Self::StartMaintenance(name, _) | Self::CancelMaintenance(name) => {
                on(Object::AnyTable(name.clone()), [TableWriteData])
            }
            Self::Policy(action) => return action.demands(),
            Self::Undo(action) => return action.demands(),
            Self::ReadReports(name) => on(existing(Kind::Table, name), [TableFullMetadata]),
            // Polaris has no privileges for functions. Like views, they are stored SQL.
            Self::ListFunctions(name) => on(namespace(name), [ViewList]),
            Self::LoadFunction(name) => on(namespace(&name.namespace), [ViewReadProperties]),
        }]
    }

    /// The name that it frees, if any.
    pub(super) fn removes(&self) -> Option<&TableName> {
        if let Self::Drop(_, name, _) | Self::Unregister(name) = self {
            Some(name)
        } else {
            None
        }
    }
}

fn commit_demand(name: &TableName, request: &CommitTableRequest) -> Demand {
    let table = Object::Existing(Kind::Table, name.clone());
    if request.creates() {
        on(Object::Vacancy(name.clone()), [Privilege::TableCreate])
    } else if request.updates.is_empty() {
        on(table, [Privilege::TableWriteProperties])
    } else {
        Demand {
            privileges: request.updates.iter().map(privilege_for).collect(),
            ..on(table, [])
        }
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
