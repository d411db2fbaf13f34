//! Namespaces, listings and renames at a REST upstream.

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::{TableIdentifier, UpdateNamespacePropertiesResponse};
use nunatak_catalog::{
    Catalog, Directory, ErrorKind, GenericTables, Kind, Name, Namespace, NamespaceInfo, Page,
    PageRequest, PropertyChanges, Result, TableName, url_segment,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::tabulars::{identifier, meaning_for};
use super::{Call, Rest, StatusMeaning, access};
use crate::fault::Fault;
use crate::settings::invalid;
use crate::transport::{Reply, all_pages};

pub(super) const CALLS_AT_ONCE: usize = 8;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Listing {
    namespaces: Option<Vec<Identifier>>,
    identifiers: Option<Vec<Identifier>>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Identifier {
    /// A namespace. This variant comes first, because serde would also read a table's identifier
    /// from a list.
    Levels(Vec<String>),
    Table(TableIdentifier),
}

impl Identifier {
    fn name(self) -> Option<String> {
        match self {
            Self::Levels(mut levels) => levels.pop(),
            Self::Table(table) => Some(table.name),
        }
    }
}

pub(super) fn page_of(names: Vec<String>, page: &PageRequest) -> Page<Name> {
    page.cut(
        names
            .into_iter()
            .filter_map(|name| Some((name.clone(), Name::new(name).ok()?))),
    )
}

fn properties_in(reply: &Reply) -> Option<StringMap> {
    let body: Value = reply.json().ok()?;
    let properties = body.get("properties")?.as_object()?;
    Some(access::texts(properties.clone()))
}

impl Rest {
    /// Reads a whole listing, and returns the last part of each name. Upstreams page in orders of
    /// their own, so our pages are cut from the whole. `url` must end in `?` or `&`.
    pub(super) async fn names(&self, url: &str) -> Result<Vec<String>> {
        all_pages(|token| async move {
            let url = format!(
                "{url}pageToken={}",
                url_segment(token.as_deref().unwrap_or_default())
            );
            let page: Listing = self
                .service
                .read(Call::get(url, StatusMeaning::NAMESPACE))
                .await?
                .json()
                .map_err(Fault::into_read_error)?;
            let entries = page
                .namespaces
                .into_iter()
                .chain(page.identifiers)
                .flatten();
            Ok((
                entries.filter_map(Identifier::name).collect(),
                page.next_page_token,
            ))
        })
        .await
    }

    async fn overlooked(
        &self,
        namespace: Option<&Namespace>,
        listed: &[String],
    ) -> Result<Vec<String>> {
        match &self.service.profile.native {
            Some(native) => native.overlooked(&self.service, namespace, listed).await,
            None => Ok(Vec::new()),
        }
    }

    /// Returns those of the names that belong to Iceberg tables, by loading each.
    async fn tables_among(&self, namespace: &Namespace, names: Vec<String>) -> Result<Vec<String>> {
        let confirm = |name: String| async move {
            let table = namespace.table(Name::new(&name)?);
            match self.check_exists(Kind::Table, &table).await {
                Ok(()) => Ok(Some(name)),
                Err(error) if error.kind.is_missing_name() => Ok(None),
                // A table that the upstream fails to load is still a table.
                Err(error) if error.kind == ErrorKind::BadGateway => Ok(Some(name)),
                Err(error) => Err(error),
            }
        };
        stream::iter(names)
            .map(confirm)
            .buffer_unordered(CALLS_AT_ONCE)
            .try_filter_map(future::ok)
            .try_collect()
            .await
    }
}

#[async_trait]
impl Directory for Rest {
    async fn list_namespaces(
        &self,
        parent: Option<&Namespace>,
        page: &PageRequest,
    ) -> Result<Page<Namespace>> {
        let names = match parent {
            Some(parent) if self.service.profile.is_flat => {
                self.load_namespace(parent).await?;
                Vec::new()
            }
            Some(parent) => {
                let layout = self.layout_for(parent).await?;
                self.names(&format!(
                    "{}/namespaces?parent={}&",
                    layout.base,
                    layout.joined(parent)
                ))
                .await?
            }
            None => {
                let layout = self.service.layout().await?;
                let listed = self.names(&format!("{}/namespaces?", layout.base)).await?;
                [self.overlooked(None, &listed).await?, listed].concat()
            }
        };
        let child = |name: &str| Namespace::child_of(parent, name).ok();
        Ok(page.cut(
            names
                .into_iter()
                .filter_map(|name| Some((name.clone(), child(&name)?))),
        ))
    }

    async fn create_namespace(
        &self,
        namespace: &Namespace,
        properties: StringMap,
    ) -> Result<NamespaceInfo> {
        if !self.can_exist(namespace) {
            return Err(invalid(format!(
                "Cannot create {namespace}: the upstream has no namespaces of that depth or form"
            )));
        }
        let layout = self.service.layout().await?;
        let body = json!({"namespace": namespace.to_vec(), "properties": properties}).to_string();
        let url = format!("{}/namespaces", layout.base);
        let call = Call::post(url, body, StatusMeaning::NAMESPACE);
        let reply = self.service.change(&layout, call).await?;
        Ok(NamespaceInfo {
            name: namespace.clone(),
            properties: properties_in(&reply).unwrap_or(properties),
        })
    }

    async fn load_namespace(&self, namespace: &Namespace) -> Result<NamespaceInfo> {
        let url = self.layout_for(namespace).await?.namespace(namespace);
        let reply = self
            .service
            .read(Call::get(url, StatusMeaning::NAMESPACE))
            .await?;
        Ok(NamespaceInfo {
            name: namespace.clone(),
            properties: properties_in(&reply).unwrap_or_default(),
        })
    }

    async fn update_namespace(
        &self,
        namespace: &Namespace,
        changes: &PropertyChanges,
    ) -> Result<UpdateNamespacePropertiesResponse> {
        let layout = self.layout_for(namespace).await?;
        let body =
            json!({"updates": changes.updates(), "removals": changes.removals()}).to_string();
        let meaning = StatusMeaning {
            conflict: ErrorKind::CommitFailed,
            ..StatusMeaning::NAMESPACE
        };
        let call = Call::post(
            format!("{}/properties", layout.namespace(namespace)),
            body,
            meaning,
        );
        let reply: Value = self
            .service
            .change(&layout, call)
            .await?
            .json()
            .unwrap_or_default();
        let keys = |field: &str| Vec::deserialize(&reply[field]).unwrap_or_default();
        Ok(UpdateNamespacePropertiesResponse {
            updated: keys("updated"),
            removed: keys("removed"),
            missing: keys("missing"),
        })
    }

    async fn drop_namespace(&self, namespace: &Namespace) -> Result<()> {
        let layout = self.layout_for(namespace).await?;
        let meaning = StatusMeaning {
            conflict: ErrorKind::NamespaceNotEmpty,
            ..StatusMeaning::NAMESPACE
        };
        let call = Call::delete(layout.namespace(namespace), meaning);
        self.service.change(&layout, call).await?;
        Ok(())
    }

    async fn list(
        &self,
        kind: Kind,
        namespace: &Namespace,
        page: &PageRequest,
    ) -> Result<Page<Name>> {
        let mut names = if kind == Kind::Generic {
            self.generic_names(namespace).await?
        } else {
            let layout = self.layout_for(namespace).await?;
            let url = layout.collection(kind, namespace);
            self.names(&format!("{url}?")).await?
        };
        if kind == Kind::Table {
            let overlooked = self.overlooked(Some(namespace), &names).await?;
            names.extend(self.tables_among(namespace, overlooked).await?);
        }
        Ok(page_of(names, page))
    }

    fn generic_tables(&self) -> Option<&dyn GenericTables> {
        if self.service.profile.native.is_some() {
            Some(self)
        } else {
            None
        }
    }

    async fn rename(&self, kind: Kind, from: &TableName, to: &TableName) -> Result<()> {
        self.layout_for_existing(kind, from).await?;
        let layout = self.layout_for_new(to).await?;
        let body = json!({"source": identifier(from), "destination": identifier(to)}).to_string();
        let meaning = StatusMeaning {
            conflict: ErrorKind::AlreadyExists,
            ..meaning_for(kind)
        };
        let url = format!("{}/{}s/rename", layout.base, kind.as_str());
        let call = Call::post(url, body, meaning);
        self.service.change(&layout, call).await?;
        Ok(())
    }
}
