//! Namespaces, listings and renames.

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
use super::{Call, Meaning, Rest, access};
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
    /// First, because serde would also read the other from a list.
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
    Some(access::texts(
        reply
            .json::<Value>()
            .ok()?
            .get("properties")?
            .as_object()?
            .clone(),
    ))
}

impl Rest {
    /// The last level of every entry. Upstreams page in orders of their own, so ours are cut from the whole.
    /// `url` ends where another parameter can follow.
    pub(super) async fn names(&self, url: &str) -> Result<Vec<String>> {
        all_pages(|token| async move {
            let url = format!(
                "{url}pageToken={}",
                url_segment(token.as_deref().unwrap_or_default())
            );
            let page: Listing = self
                .service
                .read(Call::get(url, Meaning::NAMESPACE))
                .await?
                .json()
                .map_err(Fault::of_read)?;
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

    /// Those of the names that are Iceberg tables.
    async fn tables_among(&self, namespace: &Namespace, names: Vec<String>) -> Result<Vec<String>> {
        let confirm = |name: String| async move {
            match self
                .check_exists(Kind::Table, &namespace.table(Name::new(&name)?))
                .await
            {
                Err(error) if error.kind.is_missing_name() => Ok(None),
                // A table that the upstream fails to load is still a table.
                Err(error) if error.kind != ErrorKind::BadGateway => Err(error),
                _ => Ok(Some(name)),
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
                self.load_namespace(parent).await.map(|_| Vec::new())?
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
                let listed = self
                    .names(&format!(
                        "{}/namespaces?",
                        self.service.layout().await?.base
                    ))
                    .await?;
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
        let reply = self
            .service
            .change(
                &layout,
                Call::post(
                    format!("{}/namespaces", layout.base),
                    body,
                    Meaning::NAMESPACE,
                ),
            )
            .await?;
        Ok(NamespaceInfo {
            name: namespace.clone(),
            properties: properties_in(&reply).unwrap_or(properties),
        })
    }

    async fn load_namespace(&self, namespace: &Namespace) -> Result<NamespaceInfo> {
        let url = self.layout_for(namespace).await?.namespace(namespace);
        let reply = self
            .service
            .read(Call::get(url, Meaning::NAMESPACE))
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
        let meaning = Meaning {
            conflict: ErrorKind::CommitFailed,
            ..Meaning::NAMESPACE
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
        let meaning = Meaning {
            conflict: ErrorKind::NamespaceNotEmpty,
            ..Meaning::NAMESPACE
        };
        self.service
            .change(&layout, Call::delete(layout.namespace(namespace), meaning))
            .await
            .map(drop)
    }

    async fn list(
        &self,
        kind: Kind,
        namespace: &Namespace,
        page: &PageRequest,
    ) -> Result<Page<Name>> {
        let mut names = match kind {
            Kind::Generic => self.generic_names(namespace).await?,
            _ => {
                self.names(&format!(
                    "{}?",
                    self.layout_for(namespace)
                        .await?
                        .collection(kind, namespace)
                ))
                .await?
            }
        };
        if kind == Kind::Table {
            names.extend(
                self.tables_among(namespace, self.overlooked(Some(namespace), &names).await?)
                    .await?,
            );
        }
        Ok(page_of(names, page))
    }

    fn generic_tables(&self) -> Option<&dyn GenericTables> {
        self.service.profile.native.as_ref().map(|_| self as _)
    }

    async fn rename(&self, kind: Kind, from: &TableName, to: &TableName) -> Result<()> {
        self.layout_for_existing(kind, from).await?;
        let layout = self.layout_for_new(to).await?;
        let body = json!({"source": identifier(from), "destination": identifier(to)}).to_string();
        let meaning = Meaning {
            conflict: ErrorKind::AlreadyExists,
            ..meaning_for(kind)
        };
        self.service
            .change(
                &layout,
                Call::post(
                    format!("{}/{}s/rename", layout.base, kind.as_str()),
                    body,
                    meaning,
                ),
            )
            .await
            .map(drop)
    }
}
