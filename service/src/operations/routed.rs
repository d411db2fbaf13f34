//! The operations on a routed catalog that concern several of the catalogs behind it.
//!
//! One namespace can be spread over several catalogs, because a single table or a nested namespace
//! can have a route of its own. Each of those catalogs is asked through the gate as the caller, so
//! its own grants apply.

use futures_util::future::{BoxFuture, join_all};
use nunatak_api_spec::StringMap;
use nunatak_catalog::{
    Error, ErrorKind, Kind, Name, Namespace, NamespaceInfo, Page, PageRequest, Result,
};

use super::catalogs::{self, ClientSettings};
use super::namespaces::Detail;
use super::{CatalogSession, namespaces, tabulars};
use crate::gate::RoutedCatalog;

/// A caller's session at a routed catalog. The methods return boxed futures because they are
/// recursive: the catalogs behind this one may be routed too.
pub(super) struct RoutedSession<'a> {
    session: &'a CatalogSession,
    catalog: RoutedCatalog,
}

impl<'a> RoutedSession<'a> {
    pub fn new(session: &'a CatalogSession, catalog: RoutedCatalog) -> Self {
        Self { session, catalog }
    }

    /// Asks the catalogs concurrently, and returns the answers of those that have the namespace.
    /// The namespace counts as missing only if all of them lack it.
    async fn gather<'b, T, F>(
        &self,
        catalogs: Vec<&'b Name>,
        ask: impl Fn(CatalogSession) -> F,
    ) -> Result<Vec<(&'b Name, T)>>
    where
        F: Future<Output = Result<T>>,
    {
        let catalogs = self.catalog.worth_asking(catalogs);
        let asked: Vec<_> = catalogs
            .iter()
            .map(|catalog| ask(self.session.at(catalog)))
            .collect();
        let mut answers = Vec::new();
        let mut missing = None;
        for (catalog, outcome) in catalogs.into_iter().zip(join_all(asked).await) {
            match outcome {
                Ok(answer) => answers.push((catalog, answer)),
                Err(error) if error.kind.is_missing_name() => missing = Some(error),
                Err(error) => return Err(error),
            }
        }
        match missing {
            Some(error) if answers.is_empty() => Err(error),
            _ => Ok(answers),
        }
    }

    /// Merges the catalogs' listings of namespaces. Each catalog sorts its pages in its own way, so
    /// the page is cut from the complete listings.
    pub fn list_namespaces<'b>(
        &'b self,
        parent: Option<&'b Namespace>,
        page: &'b PageRequest,
    ) -> BoxFuture<'b, Result<Page<Namespace>>> {
        Box::pin(async move {
            let routes = &self.catalog.routes;
            let mut entries = Vec::new();
            let ask = |session| async move {
                namespaces::list(&session, parent, &PageRequest::default()).await
            };
            for (catalog, listed) in self.gather(routes.within(parent), ask).await? {
                let routed = listed
                    .items
                    .into_iter()
                    .filter(|name| routes.within(Some(name)).contains(&catalog));
                entries.extend(routed.map(|name| (name.last_level().to_owned(), name)));
            }
            Ok(page.cut(entries))
        })
    }

    /// Merges the catalogs' listings of tables or views. A name is shown only if it is routed to
    /// the catalog that listed it.
    pub fn list<'b>(
        &'b self,
        kind: Kind,
        namespace: &'b Namespace,
        page: &'b PageRequest,
    ) -> BoxFuture<'b, Result<Page<Name>>> {
        Box::pin(async move {
            let routes = &self.catalog.routes;
            let mut entries = Vec::new();
            let ask = |session| async move {
                match tabulars::list(&session, kind, namespace, &PageRequest::default()).await {
                    // Views are advertised if any catalog supports them, and engines then list
                    // views in every namespace.
                    Err(error) if error.kind == ErrorKind::Unsupported => Ok(Vec::new()),
                    outcome => outcome.map(|listed| listed.items),
                }
            };
            match self.gather(routes.of_tables_in(namespace), ask).await {
                Ok(listings) => {
                    for (catalog, mut names) in listings {
                        names.retain(|name| {
                            routes.of_table(&namespace.table(name.clone())) == catalog
                        });
                        entries.extend(names.into_iter().map(|name| (name.to_string(), name)));
                    }
                }
                // The namespace may exist only as the parent of one that is routed elsewhere. It
                // then holds no tables. If it exists nowhere, this listing fails too.
                Err(error) if error.kind.is_missing_name() => {
                    self.list_namespaces(Some(namespace), page).await?;
                }
                Err(error) => return Err(error),
            }
            Ok(page.cut(entries))
        })
    }

    /// Loads a namespace from the first catalog that has it, starting with the catalog that the
    /// namespace is routed to.
    pub fn load_namespace<'b>(
        &'b self,
        name: &'b Namespace,
        wanted: Detail,
    ) -> BoxFuture<'b, Result<NamespaceInfo>> {
        Box::pin(async move {
            let holders = self.catalog.routes.within(Some(name));
            let mut refusal = None;
            for catalog in self.catalog.worth_asking(holders) {
                match namespaces::load(&self.session.at(catalog), name, wanted).await {
                    Err(error) if error.kind.is_missing_name() => {}
                    // Another catalog may list the namespace for this caller.
                    Err(error) if error.kind == ErrorKind::Forbidden => {
                        refusal.get_or_insert(error);
                    }
                    outcome => return outcome,
                }
            }
            Err(refusal.unwrap_or_else(|| Error::no_such_namespace(name)))
        })
    }

    /// Creates a namespace in the catalog that it is routed to, with any ancestors that it lacks
    /// there.
    pub fn create_namespace<'b>(
        &'b self,
        name: &'b Namespace,
        properties: StringMap,
    ) -> BoxFuture<'b, Result<NamespaceInfo>> {
        Box::pin(async move {
            let target = self
                .session
                .at(self.catalog.routes.of_namespace(Some(name)));
            // If the parent is routed to another catalog, it may so far exist only there.
            if let Some(parent) = name.parent()
                && *self.catalog.routes.of_namespace(Some(&parent)) != target.catalog
            {
                self.load_namespace(&parent, Detail::Existence).await?;
                namespaces::create_missing(&target, &parent).await?;
            }
            namespaces::create(&target, name, properties).await
        })
    }

    /// Drops a namespace from the catalog that it is routed to, provided that it is empty in all.
    pub fn drop_namespace<'b>(&'b self, name: &'b Namespace) -> BoxFuture<'b, Result<()>> {
        Box::pin(async move {
            // The namespace's own catalog cannot see the content that is routed to other catalogs.
            if self.catalog.routes.within(Some(name)).len() > 1 {
                let all = PageRequest::default();
                let children = self.list_namespaces(Some(name), &all).await?;
                let mut is_empty = children.items.is_empty();
                for kind in Kind::ALL {
                    is_empty = is_empty && self.list(kind, name, &all).await?.items.is_empty();
                }
                if !is_empty {
                    return Err(Error::namespace_not_empty(
                        name,
                        "tables, views or namespaces",
                    ));
                }
            }
            let target = self
                .session
                .at(self.catalog.routes.of_namespace(Some(name)));
            namespaces::remove(&target, name).await
        })
    }

    /// Advertises whatever any of the catalogs can do. A catalog that cannot be asked is assumed to
    /// support everything, so that its outage does not keep engines from the others.
    pub fn client_settings(&self) -> BoxFuture<'_, ClientSettings> {
        Box::pin(async move {
            let catalogs = self.catalog.worth_asking(self.catalog.routes.within(None));
            let sessions: Vec<_> = catalogs
                .into_iter()
                .map(|catalog| self.session.at(catalog))
                .collect();
            let asked: Vec<_> = sessions.iter().map(catalogs::client_settings).collect();
            let unknown = || ClientSettings {
                defaults: Default::default(),
                can_sign: true,
                unsupported: Vec::new(),
            };
            let all: Vec<_> = join_all(asked)
                .await
                .into_iter()
                .map(|settings| settings.unwrap_or_else(|_| unknown()))
                .collect();
            let mut unsupported = all
                .first()
                .map(|first| first.unsupported.clone())
                .unwrap_or_default();
            unsupported.retain(|operation| {
                all.iter()
                    .all(|settings| settings.unsupported.contains(operation))
            });
            ClientSettings {
                defaults: self.catalog.properties.clone(),
                can_sign: all.iter().any(|settings| settings.can_sign),
                unsupported,
            }
        })
    }
}
