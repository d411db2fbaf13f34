//! A caller at a routed catalog. It has no grants of its own to check, so a route can never widen access.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::{BoxFuture, try_join_all};
use nunatak_api_spec::StringMap;
use nunatak_catalog::{ErrorKind, Name, Result, TableName};

use super::access::Subject;
use super::{Action, Gate, Object, Privileges, UndoAction};
use nunatak_store::routing::{MAX_HOPS, RouteTable, too_many_hops};
use nunatak_store::{CatalogRecord, Lookup};

pub struct RoutedCatalog {
    pub routes: Arc<RouteTable>,
    pub properties: StringMap,
    /// The catalogs behind it in which the caller has a grant. Never empty.
    open: BTreeSet<Name>,
}

impl RoutedCatalog {
    /// Those of the catalogs in which the caller has a grant. If there is none, the first, for its refusal.
    pub fn worth_asking<'a>(&self, mut catalogs: Vec<&'a Name>) -> Vec<&'a Name> {
        if catalogs.iter().any(|catalog| self.open.contains(catalog)) {
            catalogs.retain(|catalog| self.open.contains(catalog))
        } else {
            catalogs.truncate(1)
        }
        catalogs
    }

    /// The one catalog that an action goes to.
    pub(super) fn target_of(&self, action: Action<'_>) -> Result<&Name> {
        use Action::*;
        match action {
            GetConfig => Ok(self.routes.of_namespace(None)),
            ListNamespaces(parent) => Ok(self.routes.of_namespace(parent)),
            CreateNamespace(name)
            | NamespaceExists(name)
            | LoadNamespace(name)
            | UpdateNamespace(name)
            | DropNamespace(name)
            | ListFunctions(name)
            | LoadFunction(TableName {
                namespace: name, ..
            })
            | List(_, name) => Ok(self.routes.of_namespace(Some(name))),
            Create(_, name)
            | Register { name, .. }
            | Exists(_, name)
            | Load(_, name)
            | CommitTable(name, _)
            | CommitView(name)
            | UpdateGeneric(name)
            | Drop(_, name, _)
            | UseData(name)
            | UseStagedData(name)
            | Unregister(name)
            | PlanScan(name)
            | ReadReports(name)
            | StartMaintenance(name, _)
            | CancelMaintenance(name)
            | ReadMaintenance(name)
            | ReadHealth(name)
            | ReportScan(name)
            | ReportCommit(name) => Ok(self.routes.of_table(name)),
            Undo(UndoAction::Restore { from, to, .. }) => {
                self.shared_target("A restore", [from, to].into_iter())
            }
            Undo(UndoAction::EndHold(name)) => Ok(self.routes.of_table(name)),
            Policy(_) | Undo(_) => {
                let mut targets = action
                    .demands()
                    .into_iter()
                    .map(|demand| self.target_for(&demand.object));
                let first = targets
                    .next()
                    .filter(|first| targets.all(|other| other == *first));
                first.ok_or_else(|| {
                    ErrorKind::BadRequest
                        .with("The policy and its target are routed to different catalogs")
                })
            }
            Rename { from, to, .. } => self.shared_target("A rename", [from, to].into_iter()),
            CommitTransaction(changes) => {
                self.shared_target("A transaction", changes.iter().map(|(name, _)| name))
            }
        }
    }

    fn target_for(&self, object: &Object) -> &Name {
        match object {
            Object::Catalog => self.routes.of_namespace(None),
            Object::Namespace(namespace) | Object::Policy(TableName { namespace, .. }) => {
                self.routes.of_namespace(Some(namespace))
            }
            Object::Existing(_, name)
            | Object::Replaceable(_, name)
            | Object::AnyTable(name)
            | Object::AnyTabular(name)
            | Object::Vacancy(name) => self.routes.of_table(name),
        }
    }

    fn shared_target<'a>(
        &self,
        what: &str,
        mut names: impl Iterator<Item = &'a TableName>,
    ) -> Result<&Name> {
        let first = names
            .next()
            .ok_or_else(|| ErrorKind::BadRequest.with("The request names no table"))?;
        let target = self.routes.of_table(first);
        match names.find(|name| self.routes.of_table(name) != target) {
            None => Ok(target),
            Some(other) => Err(ErrorKind::BadRequest.with(format!(
                "{what} cannot go across catalogs: {first} is routed to {target}, and {other} to {}",
                self.routes.of_table(other)
            ))),
        }
    }
}

impl Gate {
    pub(super) async fn routed_catalog(
        &self,
        subject: &Subject<'_>,
        record: &CatalogRecord,
        routes: Arc<RouteTable>,
    ) -> Result<RoutedCatalog> {
        let open = self.open_targets(subject, &routes, 1).await?;
        if open.is_empty() {
            let behind = format!("{}, or in any that it routes to", record.name);
            return Err(subject.outsider_refusal(Privileges::default(), behind));
        }
        Ok(RoutedCatalog {
            routes,
            properties: record.definition.properties.clone(),
            open,
        })
    }

    fn open_targets<'a>(
        &'a self,
        subject: &'a Subject<'a>,
        routes: &'a RouteTable,
        hops: usize,
    ) -> BoxFuture<'a, Result<BTreeSet<Name>>> {
        let if_open = move |name: &'a Name| async move {
            let found = self.store.look_up(Lookup::catalog(name)).await?;
            let Some(target) = self.open_catalog(found.catalog).await? else {
                return Ok(None);
            };
            let is_open = match target.routes()? {
                Some(_) if hops >= MAX_HOPS => return Err(too_many_hops(name)),
                Some(further) => !self
                    .open_targets(subject, &further, hops + 1)
                    .await?
                    .is_empty(),
                None => subject.has_any_grant(target.record.id).await?,
            };
            Ok(is_open.then(|| name.clone()))
        };
        let checks: Vec<_> = routes.within(None).into_iter().map(if_open).collect();
        Box::pin(async move { Ok(try_join_all(checks).await?.into_iter().flatten().collect()) })
    }
}
