//! How operations on a catalog's content appear in the audit trail.

use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_api_spec::management::ChangeTarget;
use nunatak_catalog::{Kind, Namespace, Purge, TableName};

use super::{Action, Object, UndoAction};
use crate::audit::{namespace_target, tabular_target};

impl Action<'_> {
    /// Reads are recorded only when they are refused.
    pub(super) fn changes(self) -> bool {
        match self {
            Self::GetConfig
            | Self::ListNamespaces(_)
            | Self::NamespaceExists(_)
            | Self::LoadNamespace(_)
            | Self::List(..)
            | Self::Exists(..)
            | Self::Load(..)
            | Self::UseData(_)
            | Self::UseStagedData(_)
            | Self::ReportScan(_)
            | Self::PlanScan(_)
            | Self::ReadReports(_)
            | Self::ListFunctions(_)
            | Self::LoadFunction(_)
            | Self::ReadMaintenance(_)
            | Self::ReadHealth(_)
            | Self::ReportCommit(_) => false,
            Self::Policy(action) => action.changes(),
            Self::Undo(action) => action.changes(),
            Self::CreateNamespace(_)
            | Self::UpdateNamespace(_)
            | Self::DropNamespace(_)
            | Self::Create(..)
            | Self::Register { .. }
            | Self::CommitTable(..)
            | Self::CommitTransaction(_)
            | Self::CommitView(_)
            | Self::UpdateGeneric(_)
            | Self::Rename { .. }
            | Self::Unregister(_)
            | Self::StartMaintenance(..)
            | Self::CancelMaintenance(_)
            | Self::Drop(..) => true,
        }
    }

    pub(super) fn name(self) -> String {
        let on = |verb: &str, kind: Kind| format!("{verb}-{}", kind.as_str());
        match self {
            Self::GetConfig => "get-config".into(),
            Self::ListNamespaces(_) => "list-namespaces".into(),
            Self::CreateNamespace(_) => "create-namespace".into(),
            Self::NamespaceExists(_) | Self::LoadNamespace(_) => "load-namespace".into(),
            Self::UpdateNamespace(_) => "update-namespace".into(),
            Self::DropNamespace(_) => "drop-namespace".into(),
            Self::List(kind, _) => on("list", kind) + "s",
            Self::Create(kind, _) => on("create", kind),
            Self::Register { kind, .. } => on("register", kind),
            Self::Exists(kind, _) | Self::Load(kind, _) => on("load", kind),
            Self::CommitTable(_, request) if request.creates() => on("create", Kind::Table),
            Self::CommitTable(..) | Self::CommitTransaction(_) => on("commit", Kind::Table),
            Self::CommitView(_) => on("commit", Kind::View),
            Self::UpdateGeneric(_) => on("update", Kind::Generic),
            Self::Rename { kind, .. } => on("rename", kind),
            Self::Drop(kind, ..) => on("drop", kind),
            Self::UseData(_) | Self::UseStagedData(_) => "access-data".into(),
            Self::ReportScan(_) | Self::ReportCommit(_) => "report-metrics".into(),
            Self::ReadReports(_) => "read-metrics".into(),
            Self::Unregister(_) => on("unregister", Kind::Table),
            Self::StartMaintenance(..) => "start-maintenance".into(),
            Self::CancelMaintenance(_) => "cancel-maintenance".into(),
            Self::ReadMaintenance(_) => "read-maintenance".into(),
            Self::ReadHealth(_) => "read-health".into(),
            Self::Policy(action) => action.name().into(),
            Self::Undo(action) => action.name(),
            Self::PlanScan(_) => "plan-scan".into(),
            Self::ListFunctions(_) => "list-functions".into(),
            Self::LoadFunction(_) => "load-function".into(),
        }
    }

    /// For a change, the namespace, table or view of each of [`Self::objects`].
    pub(super) fn targets(self) -> impl Iterator<Item = Box<ChangeTarget>> {
        let targets = match self {
            Self::CreateNamespace(name)
            | Self::UpdateNamespace(name)
            | Self::DropNamespace(name)
            | Self::Undo(UndoAction::SetProtection(Object::Namespace(name), _)) => {
                vec![namespace_target(name)]
            }
            Self::Create(_, name)
            | Self::Register { name, .. }
            | Self::CommitTable(name, _)
            | Self::CommitView(name)
            | Self::UpdateGeneric(name)
            | Self::Unregister(name)
            | Self::StartMaintenance(name, _)
            | Self::CancelMaintenance(name)
            | Self::Drop(_, name, _)
            | Self::Undo(UndoAction::EndHold(name))
            | Self::Undo(UndoAction::SetProtection(
                Object::AnyTable(name) | Object::AnyTabular(name),
                _,
            )) => {
                vec![tabular_target(name, None)]
            }
            Self::Rename { from, to, .. } | Self::Undo(UndoAction::Restore { from, to, .. }) => {
                vec![tabular_target(from, Some(to))]
            }
            Self::CommitTransaction(changes) => changes
                .iter()
                .map(|(name, _)| tabular_target(name, None))
                .collect(),
            _ => Vec::new(),
        };
        targets.into_iter()
    }

    /// Each object that it concerns, with any detail.
    pub(super) fn objects(self) -> Vec<(String, Option<String>)> {
        let namespace = |name: &Namespace| (format!("namespace {name}"), None);
        let tabular =
            |kind: Kind, name: &TableName, detail| (format!("{} {name}", kind.as_str()), detail);
        let commit = |name: &TableName, request: &CommitTableRequest| {
            let mut actions: Vec<&str> = request
                .updates
                .iter()
                .map(|update| update.action())
                .collect();
            actions.sort_unstable();
            actions.dedup();
            tabular(Kind::Table, name, Some(actions.join(", ")))
        };
        vec![match self {
            Self::GetConfig | Self::ListNamespaces(None) => ("the catalog".into(), None),
            Self::ListNamespaces(Some(name))
            | Self::CreateNamespace(name)
            | Self::NamespaceExists(name)
            | Self::LoadNamespace(name)
            | Self::UpdateNamespace(name)
            | Self::DropNamespace(name)
            | Self::ListFunctions(name)
            | Self::List(_, name) => namespace(name),
            Self::LoadFunction(name) => (format!("function {name}"), None),
            Self::Create(kind, name) | Self::Exists(kind, name) | Self::Load(kind, name) => {
                tabular(kind, name, None)
            }
            Self::Register {
                kind,
                name,
                overwrite,
            } => tabular(kind, name, overwrite.then(|| "overwrite".into())),
            Self::CommitTable(name, request) => commit(name, request),
            Self::CommitTransaction(changes) => {
                return changes
                    .iter()
                    .map(|(name, request)| commit(name, request))
                    .collect();
            }
            Self::StartMaintenance(name, request) => {
                tabular(Kind::Table, name, serde_json::to_string(request).ok())
            }
            Self::Policy(action) => action.object(),
            Self::Undo(action) => action.object(),
            Self::CommitView(name) => tabular(Kind::View, name, None),
            Self::UpdateGeneric(name) => tabular(Kind::Generic, name, None),
            Self::Rename { kind, from, to } => tabular(kind, from, Some(format!("to {to}"))),
            Self::Drop(kind, name, purge) => tabular(
                kind,
                name,
                (purge == Purge::DeleteFiles).then(|| "purge".into()),
            ),
            Self::UseData(name)
            | Self::UseStagedData(name)
            | Self::Unregister(name)
            | Self::PlanScan(name)
            | Self::ReadReports(name)
            | Self::CancelMaintenance(name)
            | Self::ReadMaintenance(name)
            | Self::ReadHealth(name)
            | Self::ReportScan(name)
            | Self::ReportCommit(name) => tabular(Kind::Table, name, None),
        }]
    }
}
