//! The actions on a catalog's content, each with its one declaration.
//!
//! To add an action, add a variant and its arm in [`Action::spec`]. The arm gives the action's name
//! in the audit trail and in events, what it is about, and the privileges that it needs.

use std::collections::BTreeSet;

use nunatak_api_spec::iceberg::{CommitTableRequest, CommitViewRequest};
use nunatak_api_spec::management::{Privilege, StartMaintenanceRequest};
use nunatak_catalog::{GenericChanges, Kind, Namespace, PropertyChanges, Purge, TableName};
use nunatak_metadata::table::TableUpdate;
use nunatak_metadata::view::ViewUpdate;
use nunatak_store::Changes;

use super::spec::{Effect, IfRestricted, Named, Spec, TO_LIST_NAMESPACES, Topic, table_or_view};
use super::{Object, PolicyAction, RestrictionAction, UndoAction};
use crate::audit::{AuditName, added_snapshots, event};

/// Something that a caller wants to do with a catalog's content.
#[derive(Debug, Clone, Copy)]
pub enum Action<'a> {
    GetConfig,
    ListNamespaces(Option<&'a Namespace>),
    CreateNamespace(&'a Namespace),
    NamespaceExists(&'a Namespace),
    LoadNamespace(&'a Namespace),
    UpdateNamespace(&'a Namespace, &'a PropertyChanges),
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
    /// Works out the rollback of a table, which is all that a dry run does.
    PlanRollback(&'a TableName),
    /// Finds the tables that the rollback of a namespace is about.
    PlanNamespaceRollback(&'a Namespace),
    RollBack(&'a [(TableName, CommitTableRequest)]),
    /// Reads who has committed a table's snapshots.
    ReadCommits(&'a TableName),
    CommitView(&'a TableName, &'a CommitViewRequest),
    UpdateGeneric(&'a TableName, &'a GenericChanges),
    Rename {
        kind: Kind,
        from: &'a TableName,
        to: &'a TableName,
    },
    Drop(Kind, &'a TableName, Purge),
    Unregister(&'a TableName),
    /// The checks that every notification has to pass, which are all that `VALIDATE` does.
    CheckNotification(&'a TableName),
    /// Moves a mirror's table on, for a notification with this timestamp.
    Notify(&'a TableName, i64),
    /// Makes, continues or cancels the plan of a scan.
    PlanScan(&'a TableName),
    /// Gets credentials for a table's files, or has a request for them signed.
    UseData(&'a TableName),
    /// The same as [`Self::UseData`], for a table whose create has not been committed yet.
    UseStagedData(&'a TableName),
    ReportScan(&'a TableName),
    ReportCommit(&'a TableName),
    ReadReports(&'a TableName),
    StartMaintenance(&'a TableName, &'a StartMaintenanceRequest),
    CancelMaintenance(&'a TableName),
    ReadMaintenance(&'a TableName),
    ListFunctions(&'a Namespace),
    LoadFunction(&'a TableName),
    ReadHealth(&'a TableName),
    Policy(PolicyAction<'a>),
    Undo(UndoAction<'a>),
    Restriction(RestrictionAction<'a>),
    /// A trusted engine is about to read a table for its user.
    Select(&'a TableName),
    /// A trusted engine is about to do something else for its user, for which it needs the privilege.
    ThroughEngine(Privilege, &'a Object),
    /// Asks whether the action would be allowed. Its permit is not to be used.
    Quietly(&'a Action<'a>),
}

impl<'a> Action<'a> {
    pub(super) fn spec(self) -> Spec<'a> {
        use IfRestricted::{Apply, Ignore, RefuseUnlessAccessAdmin};
        use Privilege::*;
        let namespace = |name: &Namespace| Object::Namespace(name.clone());
        let existing = |kind, name: &TableName| Object::Existing(kind, name.clone());
        let table = |name: &TableName| Object::Existing(Kind::Table, name.clone());
        let any_table = |name: &TableName| Object::AnyTable(name.clone());
        let vacancy = |name: &TableName| Object::Vacancy(name.clone());

        match self {
            Self::GetConfig => Spec::read("get-config", Named::Catalog).needs([], Object::Catalog),

            // Namespaces.
            Self::ListNamespaces(parent) => Spec::read("list-namespaces", Named::container(parent))
                .lists(Object::container(parent), &TO_LIST_NAMESPACES),
            Self::CreateNamespace(name) => {
                Spec::change(event!("create-namespace"), Named::Namespace(name))
                    .needs([NamespaceCreate], Object::container(name.parent().as_ref()))
            }
            Self::NamespaceExists(name) => {
                Spec::read("load-namespace", Named::Namespace(name)).looks_at(name, NamespaceList)
            }
            Self::LoadNamespace(name) => Spec::read("load-namespace", Named::Namespace(name))
                .looks_at(name, NamespaceReadProperties),
            Self::UpdateNamespace(name, changes) => {
                Spec::change(event!("update-namespace"), Named::Namespace(name))
                    .detail(described(changes).to_string())
                    .needs([NamespaceWriteProperties], namespace(name))
            }
            Self::DropNamespace(name) => {
                Spec::change(event!("drop-namespace"), Named::Namespace(name))
                    .needs([NamespaceDrop], namespace(name))
            }

            // Tables, views and generic tables.
            Self::List(kind, name) => {
                let audit_name = match kind {
                    Kind::Table => "list-tables",
                    Kind::View => "list-views",
                    Kind::Generic => "list-generic-tables",
                };
                Spec::read(audit_name, Named::Namespace(name))
                    .lists(namespace(name), &[table_or_view(kind, TableList, ViewList)])
            }
            Self::Create(kind, name) => {
                let event = match kind {
                    Kind::Table => event!("create-table"),
                    Kind::View => event!("create-view"),
                    Kind::Generic => event!("create-generic-table"),
                };
                Spec::change(event, Named::Tabular(kind, name))
                    .that(Effect::Alters)
                    .needs(
                        [table_or_view(kind, TableCreate, ViewCreate)],
                        vacancy(name),
                    )
            }
            Self::Register {
                kind,
                name,
                overwrite,
            } => {
                let event = table_or_view(kind, event!("register-table"), event!("register-view"));
                let spec = Spec::change(event, Named::Tabular(kind, name));
                if overwrite {
                    let privilege = table_or_view(kind, TableFullMetadata, ViewFullMetadata);
                    spec.detail("overwrite")
                        .needs([privilege], Object::Replaceable(kind, name.clone()))
                } else {
                    spec.needs(
                        [table_or_view(kind, TableCreate, ViewCreate)],
                        vacancy(name),
                    )
                }
            }
            Self::Exists(kind, name) => load(kind, name).if_restricted(Ignore).needs(
                [table_or_view(kind, TableList, ViewList)],
                existing(kind, name),
            ),
            Self::Load(kind, name) => {
                let privilege = table_or_view(kind, TableReadProperties, ViewReadProperties);
                // An external catalog may list a table as a generic one too, which has no cleaned form.
                let if_restricted = if kind == Kind::Table {
                    Apply
                } else {
                    IfRestricted::Refuse
                };
                load(kind, name)
                    .if_restricted(if_restricted)
                    .counted()
                    .needs([privilege], existing(kind, name))
            }
            Self::CommitTable(name, request) => {
                let event = if request.creates() {
                    event!("create-table")
                } else {
                    event!("commit-table")
                };
                with_commit(
                    Spec::new(AuditName::Change(event), Vec::new()),
                    name,
                    request,
                )
            }
            Self::CommitTransaction(changes) => {
                let mut spec = Spec::new(AuditName::Change(event!("commit-table")), Vec::new());
                for (name, request) in changes {
                    spec = with_commit(spec, name, request);
                }
                spec.called("A transaction")
            }
            Self::PlanRollback(name) => Spec::read("plan-rollback", Named::table(name))
                .needs([TableSetSnapshotRef, TableReadProperties], table(name)),
            // With a grant on only some of the tables, the others would be missed in silence.
            Self::PlanNamespaceRollback(name) => {
                Spec::read("plan-rollback", Named::Namespace(name)).needs(
                    [TableSetSnapshotRef, TableReadProperties, TableList],
                    namespace(name),
                )
            }
            Self::RollBack(changes) => {
                let mut spec = Spec::new(AuditName::Change(event!("commit-table")), Vec::new());
                for (name, request) in changes {
                    spec = with_commit(spec, name, request).detail("rollback");
                }
                spec.called("A rollback")
            }
            Self::ReadCommits(name) => {
                Spec::read("read-commits", Named::table(name)).needs([TableReadData], table(name))
            }
            Self::CommitView(name, request) => {
                Spec::change(event!("commit-view"), Named::Tabular(Kind::View, name))
                    .detail(kinds(request.updates.iter().map(ViewUpdate::action)))
                    .that(Effect::Alters)
                    .needs([ViewWriteProperties], existing(Kind::View, name))
            }
            Self::UpdateGeneric(name, request) => {
                let mut changes = described(&request.properties);
                changes.replaced_if(request.doc.is_some(), "doc");
                let about = Named::Tabular(Kind::Generic, name);
                Spec::change(event!("update-generic-table"), about)
                    .detail(changes.to_string())
                    .that(Effect::Alters)
                    .needs([TableWriteProperties], existing(Kind::Generic, name))
            }
            Self::Rename { kind, from, to } => {
                let event = table_or_view(kind, event!("rename-table"), event!("rename-view"));
                Spec::change(event, Named::Tabular(kind, from))
                    .and(Named::Tabular(kind, to))
                    .detail(format!("to {to}"))
                    .called("A rename")
                    .if_restricted(RefuseUnlessAccessAdmin)
                    .that(Effect::Alters)
                    .needs(
                        [table_or_view(kind, TableDrop, ViewDrop)],
                        existing(kind, from),
                    )
                    .needs([table_or_view(kind, TableCreate, ViewCreate)], vacancy(to))
            }
            Self::Drop(kind, name, purge) => {
                let event = match kind {
                    Kind::Table => event!("drop-table"),
                    Kind::View => event!("drop-view"),
                    Kind::Generic => event!("drop-generic-table"),
                };
                let spec = Spec::change(event, Named::Tabular(kind, name))
                    .removing(name)
                    .if_restricted(RefuseUnlessAccessAdmin);
                match purge {
                    Purge::KeepFiles => spec.needs(
                        [table_or_view(kind, TableDrop, ViewDrop)],
                        existing(kind, name),
                    ),
                    Purge::DeleteFiles => spec
                        .detail("purge")
                        .that(Effect::Purges)
                        .needs([TableDrop, TableWriteData], existing(kind, name)),
                }
            }
            Self::Unregister(name) => Spec::change(event!("unregister-table"), Named::table(name))
                .removing(name)
                .needs([TableDrop, TableReadProperties], table(name)),
            Self::CheckNotification(name) => Spec::read("check-notification", Named::table(name))
                .that(Effect::Notifies(None))
                .needs(TO_NOTIFY, Object::Catalog),
            Self::Notify(name, timestamp) => {
                Spec::change(event!("register-table"), Named::table(name))
                    .detail("notification")
                    .that(Effect::Notifies(Some(timestamp)))
                    .needs(TO_NOTIFY, Object::Replaceable(Kind::Table, name.clone()))
            }

            // A table's files, and engines' reports about them.
            Self::PlanScan(name) => Spec::read("plan-scan", Named::table(name))
                .if_restricted(Apply)
                .counted()
                .needs([TableReadData], table(name)),
            Self::UseData(name) => Spec::read("access-data", Named::table(name))
                .if_restricted(Apply)
                .needs([TableReadData], table(name)),
            Self::UseStagedData(name) => Spec::read("access-data", Named::table(name))
                .that(Effect::Alters)
                .needs([TableCreate, TableReadData], vacancy(name)),
            Self::ReportScan(name) => Spec::read("report-metrics", Named::table(name))
                .if_restricted(Ignore)
                .needs([TableReadData], table(name)),
            Self::ReportCommit(name) => Spec::read("report-metrics", Named::table(name))
                .needs([TableWriteData], table(name)),
            Self::ReadReports(name) => Spec::read("read-metrics", Named::table(name))
                .needs([TableFullMetadata], table(name)),

            // Maintenance.
            Self::StartMaintenance(name, request) => {
                Spec::change(event!("start-maintenance"), Named::table(name))
                    .detail(serde_json::to_string(request).unwrap_or_default())
                    .needs([TableWriteData], any_table(name))
            }
            Self::CancelMaintenance(name) => {
                Spec::change(event!("cancel-maintenance"), Named::table(name))
                    .needs([TableWriteData], any_table(name))
            }
            Self::ReadMaintenance(name) => Spec::read("read-maintenance", Named::table(name))
                .needs([TableReadData], any_table(name)),
            Self::ReadHealth(name) => {
                Spec::read("read-health", Named::table(name)).needs([TableReadData], table(name))
            }

            // Polaris has no privileges for functions. They are stored SQL, so those of views
            // apply.
            Self::ListFunctions(name) => Spec::read("list-functions", Named::Namespace(name))
                .needs([ViewList], namespace(name)),
            Self::LoadFunction(name) => Spec::read("load-function", Named::Function(name))
                .needs([ViewReadProperties], namespace(&name.namespace)),

            Self::Policy(action) => action.spec(),
            Self::Undo(action) => action.spec(),
            Self::Restriction(action) => action.spec(),

            Self::Select(name) => Spec::read("query-table", Named::table(name))
                .if_restricted(Apply)
                .needs([TableReadData], table(name)),
            Self::ThroughEngine(privilege, object) => {
                Spec::read("query-table", object.into()).needs([privilege], object.clone())
            }
            Self::Quietly(action) => Spec {
                is_quiet: true,
                is_counted: false,
                ..action.spec()
            },
        }
    }
}

/// Whoever feeds a mirror needs all of these on the catalog, as in Polaris.
const TO_NOTIFY: [Privilege; 5] = [
    Privilege::TableCreate,
    Privilege::TableWriteProperties,
    Privilege::TableDrop,
    Privilege::NamespaceCreate,
    Privilege::NamespaceDrop,
];

fn load(kind: Kind, name: &TableName) -> Spec<'_> {
    let audit_name = match kind {
        Kind::Table => "load-table",
        Kind::View => "load-view",
        Kind::Generic => "load-generic-table",
    };
    Spec::read(audit_name, Named::Tabular(kind, name))
}

fn described(properties: &PropertyChanges) -> Changes {
    let mut changes = Changes::default();
    changes.property_keys(properties.updates().keys(), properties.removals());
    changes
}

/// Lists the kinds of a commit's updates, each once.
fn kinds(actions: impl Iterator<Item = &'static str>) -> String {
    Vec::from_iter(actions.collect::<BTreeSet<_>>()).join(", ")
}

/// Adds one table's commit to a spec. A commit needs the privilege of each of its updates.
fn with_commit<'a>(
    mut spec: Spec<'a>,
    name: &'a TableName,
    request: &CommitTableRequest,
) -> Spec<'a> {
    spec.topics.push(Topic {
        added_snapshots: added_snapshots(request),
        ..Topic::new(Named::table(name))
    });
    let spec = spec
        .detail(kinds(request.updates.iter().map(TableUpdate::action)))
        .that(Effect::Alters);

    if request.creates() {
        return spec.needs([Privilege::TableCreate], Object::Vacancy(name.clone()));
    }
    let table = Object::Existing(Kind::Table, name.clone());
    if request.updates.is_empty() {
        spec.needs([Privilege::TableWriteProperties], table)
    } else {
        spec.needs(request.updates.iter().map(privilege_for), table)
    }
}

/// A commit to a table needs at least one of these: the privilege to create the table, or one that
/// [`privilege_for`] returns.
pub const TO_COMMIT: &[Privilege] = {
    use Privilege::*;
    &[
        TableWriteProperties,
        TableCreate,
        TableAssignUuid,
        TableUpgradeFormatVersion,
        TableAddSchema,
        TableSetCurrentSchema,
        TableAddPartitionSpec,
        TableRemovePartitionSpecs,
        TableAddSortOrder,
        TableSetDefaultSortOrder,
        TableAddSnapshot,
        TableSetSnapshotRef,
        TableRemoveSnapshots,
        TableRemoveSnapshotRef,
        TableSetLocation,
        TableSetProperties,
        TableRemoveProperties,
        TableSetStatistics,
        TableRemoveStatistics,
    ]
};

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
