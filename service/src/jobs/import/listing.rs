//! Finds out what an import has to take. A namespace comes before what is in it.

use std::collections::BTreeSet;

use nunatak_api_spec::management::ImportOutcome;
use nunatak_catalog::{Error, ErrorKind, Kind, Name, Namespace, PageRequest, Result};

use super::{Run, is_outage};
use nunatak_store::PlannedItem;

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
    pub(super) async fn list_items(&self) -> Result<Vec<PlannedItem>> {
        let mut shared = self.store.still_shared(self.source.name()).await?;
        shared.retain(|table| table.catalog == self.target.open.record.id);
        let mut roots = Vec::new();
        let mut waiting = BTreeSet::new();
        for levels in &self.request.namespaces {
            let asked = Namespace::new(levels)?;
            match async {
                self.source
                    .reading(Some(&asked))
                    .await?
                    .directory()
                    .load_namespace(&asked)
                    .await
            }
            .await
            {
                // As the source spells it, which may differ in case.
                Ok(found) => waiting.extend([found.name]),
                // The source may have dropped it since, and what came from there still has to be let go.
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

        while let Some(namespace) = waiting.pop_first() {
            match async {
                Ok::<_, Error>((
                    self.content_of(&namespace).await?,
                    self.children(Some(&namespace)).await?,
                ))
            }
            .await
            {
                Ok((content, children)) => {
                    items.push(pending(&namespace, None));
                    items.extend(content);
                    waiting.extend(children);
                }
                Err(error) if is_outage(&error) && self.is_patient => return Err(error),
                Err(error) => items.push(failed(
                    pending(&namespace, None),
                    format!("It cannot be listed: {error}"),
                )),
            }
        }

        // Those that the source no longer lists are reported too.
        let listed: BTreeSet<_> = items
            .iter()
            .filter_map(|item| Some(item.namespace.table(item.tabular.clone()?.1)))
            .collect();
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
        let source = self.source.reading(parent).await?;
        Ok(source
            .directory()
            .list_namespaces(parent, &PageRequest::default())
            .await?
            .items)
    }

    async fn content_of(&self, namespace: &Namespace) -> Result<Vec<PlannedItem>> {
        let source = self.source.reading(Some(namespace)).await?;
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
            // Unity lists a UniForm table in both formats.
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
