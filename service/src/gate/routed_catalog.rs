//! Admits a caller to a routed catalog, and finds the catalog that an action goes to.
//!
//! A routed catalog holds no tables and has no grants of its own. It only says which other catalog
//! serves each name, and that catalog's grants decide. So a route can never widen access.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::{BoxFuture, try_join_all};
use nunatak_api_spec::StringMap;
use nunatak_catalog::{ErrorKind, Name, Result};
use nunatak_store::routing::{MAX_HOPS, RouteTable, too_many_hops};
use nunatak_store::{CatalogRecord, Lookup};

use super::access::Subject;
use super::spec::{Named, Spec};
use super::{Gate, Privileges};

/// A routed catalog, as one caller has been admitted to it.
pub struct RoutedCatalog {
    pub routes: Arc<RouteTable>,
    pub properties: StringMap,
    /// The catalogs behind this one in which the caller has a grant. It is never empty.
    granted: BTreeSet<Name>,
}

impl RoutedCatalog {
    /// Keeps the catalogs in which the caller has a grant. If there is none, it keeps the first, so
    /// that the caller gets that catalog's refusal.
    pub fn worth_asking<'a>(&self, mut catalogs: Vec<&'a Name>) -> Vec<&'a Name> {
        let is_granted = |catalog: &&Name| self.granted.contains(*catalog);
        if catalogs.iter().any(is_granted) {
            catalogs.retain(is_granted);
        } else {
            catalogs.truncate(1);
        }
        catalogs
    }

    /// The catalog that an action goes to. Every name in the action must lead to the same one.
    pub(super) fn target_of(&self, spec: &Spec<'_>) -> Result<&Name> {
        let mut names = spec
            .topics
            .iter()
            .flat_map(|topic| [Some(topic.name), topic.second])
            .flatten();
        let first = names
            .next()
            .ok_or_else(|| ErrorKind::BadRequest.with("The request names no table"))?;
        let target = self.route(first);
        let Some(stray) = names.find(|name| self.route(*name) != target) else {
            return Ok(target);
        };
        let message = match (first, stray) {
            (Named::Tabular(_, first), Named::Tabular(_, other)) => format!(
                "{} cannot go across catalogs: {first} is routed to {target}, and {other} to {}",
                spec.noun,
                self.route(stray)
            ),
            // The only other actions with two names attach and detach a policy.
            _ => "The policy and its target are routed to different catalogs".to_owned(),
        };
        Err(ErrorKind::BadRequest.with(message))
    }

    fn route(&self, named: Named<'_>) -> &Name {
        match named {
            Named::Catalog => self.routes.of_namespace(None),
            Named::Namespace(namespace) => self.routes.of_namespace(Some(namespace)),
            Named::Function(name) | Named::Policy(name) => {
                self.routes.of_namespace(Some(&name.namespace))
            }
            Named::Tabular(_, name) => self.routes.of_table(name),
        }
    }
}

impl Gate {
    /// Admits a caller to a routed catalog, provided that it has a grant in some catalog behind it.
    pub(super) async fn enter_routed(
        &self,
        subject: &Subject<'_>,
        record: &CatalogRecord,
        routes: Arc<RouteTable>,
    ) -> Result<RoutedCatalog> {
        let granted = self.granted_targets(subject, &routes, 1).await?;
        if granted.is_empty() {
            let catalogs = format!("{}, or in any that it routes to", record.name);
            return Err(subject.outsider_refusal(Privileges::default(), catalogs));
        }
        Ok(RoutedCatalog {
            routes,
            properties: record.definition.properties.clone(),
            granted,
        })
    }

    /// The targets of `routes` in which the caller has a grant, directly or through further routes.
    /// The future is boxed because it is recursive.
    fn granted_targets<'a>(
        &'a self,
        subject: &'a Subject<'a>,
        routes: &'a RouteTable,
        hops: usize,
    ) -> BoxFuture<'a, Result<BTreeSet<Name>>> {
        let if_granted = move |name: &'a Name| async move {
            let found = self.store.look_up(Lookup::catalog(name)).await?;
            let Some(target) = self.backends.open_found(found.catalog).await? else {
                return Ok(None);
            };
            let is_granted = match target.routes()? {
                Some(_) if hops >= MAX_HOPS => return Err(too_many_hops(name)),
                Some(further) => !self
                    .granted_targets(subject, &further, hops + 1)
                    .await?
                    .is_empty(),
                None => subject.has_any_grant(target.record.id).await?,
            };
            if is_granted {
                Ok(Some(name.clone()))
            } else {
                Ok(None)
            }
        };
        let checks: Vec<_> = routes.within(None).into_iter().map(if_granted).collect();
        Box::pin(async move { Ok(try_join_all(checks).await?.into_iter().flatten().collect()) })
    }
}
