//! Namespaces, listings and renames in Nessie.

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_catalog::{
    Directory, Error, Kind, Name, Namespace, NamespaceInfo, Page, PageRequest, PropertyChanges,
    Result, TableName, check_location_property,
};
use serde::Deserialize;
use serde_json::json;

use super::Nessie;
use super::client::{Content, Key, NAMESPACE, Reading, Step, content_type};
use crate::transport::back_off;

const ATTEMPTS: u32 = 5;

pub(super) fn properties_of(namespace: &Content) -> StringMap {
    StringMap::deserialize(&namespace.0["properties"]).unwrap_or_default()
}

/// Makes the step that stores a namespace. To replace `earlier`, the new content needs its id.
fn put_namespace(namespace: &Namespace, earlier: Option<&Content>, properties: &StringMap) -> Step {
    let id = earlier.map(|earlier| &earlier.0["id"]);
    let content = json!({
        "type": NAMESPACE,
        "id": id,
        "elements": namespace.to_vec(),
        "properties": properties,
    });
    Step::Put {
        key: namespace.into(),
        content: Content(content),
    }
}

impl Nessie {
    /// Reads the keys, has `plan` turn their contents into steps and a result, and commits the
    /// steps. It starts again if another commit changes one of the keys in between.
    async fn change<T>(
        &self,
        message: &str,
        keys: Vec<Key>,
        plan: impl Fn(&Reading) -> Result<(Vec<Step>, T)>,
    ) -> Result<T> {
        for attempt in 0..ATTEMPTS {
            let reading = self.client().read(keys.clone()).await?;
            let (steps, result) = plan(&reading)?;
            let outcome = self.client().commit(&reading, message, &steps).await?;
            if outcome.committed()? {
                return Ok(result);
            }
            back_off(attempt).await;
        }
        Err(Error::contended("the same keys"))
    }

    async fn names(
        &self,
        parent: Option<&Namespace>,
        of_type: Option<&'static str>,
    ) -> Result<Vec<String>> {
        let reading = self
            .client()
            .read(parent.map(Key::from).into_iter().collect())
            .await?;
        if let Some(parent) = parent {
            reading.namespace(parent)?;
        }
        self.client().children(&reading, parent, of_type).await
    }

    pub(super) async fn namespace_properties(&self, namespace: &Namespace) -> Result<StringMap> {
        self.client()
            .read(vec![namespace.into()])
            .await?
            .namespace(namespace)
            .map(properties_of)
    }
}

#[async_trait]
impl Directory for Nessie {
    async fn list_namespaces(
        &self,
        parent: Option<&Namespace>,
        page: &PageRequest,
    ) -> Result<Page<Namespace>> {
        let names = self.names(parent, Some(NAMESPACE)).await?.into_iter();
        Ok(page.cut(
            names.filter_map(|name| Some((name.clone(), Namespace::child_of(parent, &name).ok()?))),
        ))
    }

    async fn create_namespace(
        &self,
        namespace: &Namespace,
        properties: StringMap,
    ) -> Result<NamespaceInfo> {
        check_location_property(&self.context.storage, &properties)?;
        // These are the keys of the namespace and of its parent.
        let keys = namespace
            .and_ancestors()
            .take(2)
            .map(|name| Key::from(&name))
            .collect();
        self.change(&format!("Create namespace {namespace}"), keys, |reading| {
            if let Some(parent) = namespace.parent() {
                reading.namespace(&parent)?;
            }
            match reading.get(namespace) {
                Some(_) => Err(Error::namespace_taken(namespace)),
                None => Ok((vec![put_namespace(namespace, None, &properties)], ())),
            }
        })
        .await?;
        Ok(NamespaceInfo {
            name: namespace.clone(),
            properties,
        })
    }

    async fn load_namespace(&self, namespace: &Namespace) -> Result<NamespaceInfo> {
        let properties = self.namespace_properties(namespace).await?;
        Ok(NamespaceInfo {
            name: namespace.clone(),
            properties: self.shared.placement.with_location(namespace, properties),
        })
    }

    async fn update_namespace(
        &self,
        namespace: &Namespace,
        changes: &PropertyChanges,
    ) -> Result<UpdateNamespacePropertiesResponse> {
        check_location_property(&self.context.storage, changes.updates())?;
        let message = format!("Change namespace {namespace}");
        self.change(&message, vec![namespace.into()], |reading| {
            let earlier = reading.namespace(namespace)?;
            let mut properties = properties_of(earlier);
            let outcome = changes.apply(&mut properties);
            let put = put_namespace(namespace, Some(earlier), &properties);
            Ok((vec![put], outcome))
        })
        .await
    }

    /// Nessie itself refuses the drop if something is created in the namespace after our check.
    async fn drop_namespace(&self, namespace: &Namespace) -> Result<()> {
        if !self.names(Some(namespace), None).await?.is_empty() {
            return Err(Error::namespace_not_empty(
                namespace,
                "tables, views or namespaces",
            ));
        }
        let message = format!("Drop namespace {namespace}");
        self.change(&message, vec![namespace.into()], |reading| {
            reading.namespace(namespace)?;
            let key = namespace.into();
            Ok((vec![Step::Delete { key }], ()))
        })
        .await
    }

    async fn list(
        &self,
        kind: Kind,
        namespace: &Namespace,
        page: &PageRequest,
    ) -> Result<Page<Name>> {
        let names = self
            .names(Some(namespace), Some(content_type(kind)))
            .await?
            .into_iter();
        Ok(page.cut(names.filter_map(|name| Some((name.clone(), Name::new(name).ok()?)))))
    }

    async fn rename(&self, kind: Kind, from: &TableName, to: &TableName) -> Result<()> {
        let keys = vec![from.into(), to.into(), (&to.namespace).into()];
        self.change(&format!("Rename {from} to {to}"), keys, |reading| {
            let content = reading
                .get(from)
                .filter(|content| content.iceberg().is_some_and(|(own, _)| own == kind));
            let content = content.ok_or_else(|| Error::no_such(kind, from))?.clone();
            reading.namespace(&to.namespace)?;
            if let Some(holder) = reading.get(to) {
                let holder = holder.iceberg().map_or(kind, |(kind, _)| kind);
                return Err(Error::rename_target_taken(from, to, holder));
            }
            let delete = Step::Delete { key: from.into() };
            let put = Step::Put {
                key: to.into(),
                content,
            };
            Ok((vec![delete, put], ()))
        })
        .await
    }
}
