//! Lists the items of an import. A namespace comes before its content, so that it exists in the
//! target by the time that its tables are imported.

use std::collections::BTreeSet;
use std::iter;

use futures_util::future::{join_all, try_join};
use nunatak_api_spec::management::ImportOutcome;
use nunatak_catalog::{ErrorKind, Kind, Name, Namespace, PageRequest, Result};
use nunatak_store::PlannedItem;

use super::{CALLS_AT_ONCE, Run, is_outage};
use crate::jobs::list_memory::ListMemory;

/// Makes an item that is still to be imported: a table or view, or else the namespace itself.
fn pending(namespace: &Namespace, tabular: Option<(Kind, Name)>) -> PlannedItem {
    PlannedItem {
        namespace: namespace.clone(),
        tabular,
        outcome: ImportOutcome::Pending,
        reason: None,
    }
}

fn failed(item: PlannedItem, reason: String) -> PlannedItem {
    PlannedItem {
        outcome: ImportOutcome::Failed,
        reason: Some(reason),
        ..item
    }
}

impl Run<'_> {
    /// Lists the namespaces that the request names, or else all of the source's, with everything
    /// below them and the namespaces that enclose them.
    pub(super) async fn list_items(
        &self,
        list_memory: &mut ListMemory<'_>,
    ) -> Result<Vec<PlannedItem>> {
        // These are the tables that earlier imports brought here, and that the source has not
        // released.
        let mut shared = self.store.still_shared(self.source.name()).await?;
        shared.retain(|table| table.catalog == self.target.open.record.id);
        let mut roots = Vec::new();
        let mut waiting = BTreeSet::new();
        for levels in &self.request.namespaces {
            let asked = Namespace::new(levels)?;
            let load = async {
                let source = self.source.backend_to_read(Some(&asked)).await?;
                source.directory().load_namespace(&asked).await
            };
            match load.await {
                // The source's spelling of the name is used, which may differ in case.
                Ok(found) => {
                    waiting.insert(found.name);
                }
                // The source may have dropped the namespace since an earlier import. The tables
                // that came from it still need their protection ended.
                Err(error)
                    if error.kind.is_missing_name()
                        && shared
                            .iter()
                            .any(|table| asked.contains(&table.name.namespace)) => {}
                Err(error) => return Err(error),
            }
            roots.push(asked);
        }
        if roots.is_empty() {
            waiting.extend(self.children(None).await?);
        }
        let enclosing: BTreeSet<_> = waiting
            .iter()
            .flat_map(|root| root.and_ancestors().skip(1))
            .collect();
        let outside = enclosing
            .iter()
            .filter(|namespace| !waiting.iter().any(|root| root.contains(namespace)));
        let mut items: Vec<_> = outside.map(|namespace| pending(namespace, None)).collect();

        // A namespace that the request names may lie below another, and is listed with that one.
        let roots_found = waiting.clone();
        waiting.retain(|root| {
            root.and_ancestors()
                .skip(1)
                .all(|above| !roots_found.contains(&above))
        });
        let first_listed = items.len();
        while !waiting.is_empty() {
            let batch: Vec<_> = iter::from_fn(|| waiting.pop_first())
                .take(CALLS_AT_ONCE)
                .collect();
            let listings: Vec<_> = batch
                .iter()
                .map(|namespace| {
                    try_join(self.content_of(namespace), self.children(Some(namespace)))
                })
                .collect();
            for (listing, namespace) in join_all(listings).await.into_iter().zip(&batch) {
                match listing {
                    Ok((content, children)) => {
                        items.push(pending(namespace, None));
                        items.extend(content);
                        waiting.extend(children);
                    }
                    Err(error) if is_outage(&error) && self.retries_outages => return Err(error),
                    Err(error) => items.push(failed(
                        pending(namespace, None),
                        format!("It cannot be listed: {error}"),
                    )),
                }
            }
            list_memory.grow_to(items.len() + waiting.len()).await?;
        }
        // The sort is stable, so each namespace stays ahead of its content.
        items[first_listed..].sort_by(|a, b| a.namespace.cmp(&b.namespace));

        // A table from an earlier import gets an item even if the source no longer lists it.
        let mut listed = BTreeSet::new();
        for item in &items {
            if let Some((_, name)) = &item.tabular {
                listed.insert(item.namespace.table(name.clone()));
            }
        }
        let is_asked_for =
            |namespace| roots.is_empty() || roots.iter().any(|root| root.contains(namespace));
        let unlisted = shared
            .iter()
            .filter(|table| is_asked_for(&table.name.namespace) && !listed.contains(&table.name));
        items.extend(unlisted.map(|table| {
            pending(
                &table.name.namespace,
                Some((table.kind, table.name.name.clone())),
            )
        }));
        Ok(items)
    }

    async fn children(&self, parent: Option<&Namespace>) -> Result<Vec<Namespace>> {
        let source = self.source.backend_to_read(parent).await?;
        let mut children = source
            .directory()
            .list_namespaces(parent, &PageRequest::default())
            .await?
            .items;
        // Some upstreams answer with their top level, whatever the parent.
        let parent_depth = parent.map_or(0, |parent| parent.levels().count());
        children.retain(|child| child.levels().count() > parent_depth);
        Ok(children)
    }

    /// Lists the tables and views directly in a namespace. A table of an unknown format is listed
    /// as failed.
    async fn content_of(&self, namespace: &Namespace) -> Result<Vec<PlannedItem>> {
        let source = self.source.backend_to_read(Some(namespace)).await?;
        let mut items = Vec::new();
        let mut seen = BTreeSet::new();
        for kind in Kind::ALL {
            let names = match source
                .directory()
                .list(kind, namespace, &PageRequest::default())
                .await
            {
                Err(error) if error.kind == ErrorKind::Unsupported && kind != Kind::Table => {
                    continue;
                }
                outcome => outcome?.items,
            };
            // Unity lists a UniForm table as both Iceberg and Delta, so a name counts only the
            // first time.
            let new = names.into_iter().filter(|name| seen.insert(name.clone()));
            items.extend(new.map(|name| pending(namespace, Some((kind, name)))));
        }
        for name in source.directory().list_unrecognized(namespace).await? {
            items.push(failed(
                pending(namespace, Some((Kind::Table, name))),
                "It is neither Iceberg nor Delta".into(),
            ));
        }
        Ok(items)
    }
}
