//! The operations that, in a routed catalog, concern several of the catalogs behind it. Each of those is asked
//! through the gate, as the caller.

use futures_util::future::{BoxFuture, join_all};
use nunatak_api_spec::StringMap;
use nunatak_catalog::{
    Error, ErrorKind, Kind, Name, Namespace, NamespaceInfo, Page, PageRequest, Result,
};

use super::catalogs::{self, ClientSettings};
use super::namespaces::Detail;
use super::{CatalogSession, namespaces, tabulars};
use crate::gate::RoutedCatalog;

/// A request at a routed catalog. Its methods are boxed, because the catalogs behind may be routed too.
pub(super) struct Routed<'a>(pub &'a CatalogSession, pub RoutedCatalog);

impl Routed<'_> {
    /// The answers of those catalogs that have the namespace. It is missing only if all lack it.
    async fn gather<'b, T, F>(
        &self,
        catalogs: Vec<&'b Name>,
        ask: impl Fn(CatalogSession) -> F,
    ) -> Result<Vec<(&'b Name, T)>>
    where
        F: Future<Output = Result<T>>,
    {
        let catalogs = self.1.worth_asking(catalogs);
        let asked: Vec<_> = catalogs
            .iter()
            .map(|catalog| ask(self.0.at(catalog)))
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
        missing
            .filter(|_| answers.is_empty())
            .map_or(Ok(answers), Err)
    }

    /// Catalogs sort their pages in ways of their own, so these are cut from the whole listings.
    pub fn list_namespaces<'b>(
        &'b self,
        parent: Option<&'b Namespace>,
        page: &'b PageRequest,
    ) -> BoxFuture<'b, Result<Page<Namespace>>> {
        Box::pin(async move {
            let routes = &self.1.routes;
            let mut entries = Vec::new();
            let ask =
                |at| async move { namespaces::list(&at, parent, &PageRequest::default()).await };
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

    pub fn list<'b>(
        &'b self,
        kind: Kind,
        namespace: &'b Namespace,
        page: &'b PageRequest,
    ) -> BoxFuture<'b, Result<Page<Name>>> {
        Box::pin(async move {
            let routes = &self.1.routes;
            let mut entries = Vec::new();
            let ask = |at| async move {
                match tabulars::list(&at, kind, namespace, &PageRequest::default()).await {
                    // Views are advertised if any catalog has them, and engines then list them everywhere.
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
                // It may exist only as the way to a namespace that is routed elsewhere.
                Err(error) if error.kind.is_missing_name() => {
                    drop(self.list_namespaces(Some(namespace), page).await?)
                }
                Err(error) => return Err(error),
            }
            Ok(page.cut(entries))
        })
    }

    /// The first answer from a catalog that has the namespace, starting with the one that it is routed to.
    pub fn load_namespace<'b>(
        &'b self,
        name: &'b Namespace,
        wanted: Detail,
    ) -> BoxFuture<'b, Result<NamespaceInfo>> {
        Box::pin(async move {
            for catalog in self.1.worth_asking(self.1.routes.within(Some(name))) {
                match namespaces::load(&self.0.at(catalog), name, wanted).await {
                    Err(error) if error.kind.is_missing_name() => {}
                    outcome => return outcome,
                }
            }
            Err(Error::no_such_namespace(name))
        })
    }

    pub fn create_namespace<'b>(
        &'b self,
        name: &'b Namespace,
        properties: StringMap,
    ) -> BoxFuture<'b, Result<NamespaceInfo>> {
        Box::pin(async move {
            let target = self.0.at(self.1.routes.of_namespace(Some(name)));
            // Its parent may so far exist only in another catalog.
            if let Some(parent) = name
                .parent()
                .filter(|parent| *self.1.routes.of_namespace(Some(parent)) != target.catalog)
            {
                self.load_namespace(&parent, Detail::Existence).await?;
                // The key stands for the namespace that was asked for, not for these.
                let mut target = self.0.at(&target.catalog);
                target.session.caller.attempt = None;
                for enclosing in parent.and_ancestors().collect::<Vec<_>>().iter().rev() {
                    if namespaces::load(&target, enclosing, Detail::Existence)
                        .await
                        .is_err_and(|error| error.kind.is_missing_name())
                    {
                        namespaces::create(&target, enclosing, StringMap::new()).await?;
                    }
                }
            }
            namespaces::create(&target, name, properties).await
        })
    }

    pub fn drop_namespace<'b>(&'b self, name: &'b Namespace) -> BoxFuture<'b, Result<()>> {
        Box::pin(async move {
            // Its own catalog knows nothing of what is routed elsewhere.
            if self.1.routes.within(Some(name)).len() > 1 {
                let all = PageRequest::default();
                let mut is_empty = self
                    .list_namespaces(Some(name), &all)
                    .await?
                    .items
                    .is_empty();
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
            namespaces::remove(&self.0.at(self.1.routes.of_namespace(Some(name))), name).await
        })
    }

    /// It advertises what any of its catalogs can do. One that is down must not keep engines from the others.
    pub fn client_settings(&self) -> BoxFuture<'_, ClientSettings> {
        Box::pin(async move {
            let catalogs = self.1.worth_asking(self.1.routes.within(None));
            let sessions: Vec<_> = catalogs
                .into_iter()
                .map(|catalog| self.0.at(catalog))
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
                defaults: self.1.properties.clone(),
                can_sign: all.iter().any(|settings| settings.can_sign),
                unsupported,
            }
        })
    }
}
