//! The catalog, namespace, table or view that a page is about.

use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use axum::http::request::Parts;
use nunatak_api_spec::management::GrantObject;
use nunatak_catalog::{ErrorKind, Kind, Name, Namespace, Result, TableName, url_segment};
use serde_json::{Value, json};

use crate::http::error::ApiError;
use crate::http::extract::{decode, raw_segment};

#[derive(Clone)]
pub struct Place {
    pub catalog: Name,
    pub namespace: Option<Namespace>,
    pub tabular: Option<(Kind, Name)>,
}

impl Place {
    /// `None` for a page about the whole server.
    pub fn of(parts: &Parts) -> Result<Option<Self>> {
        let segment = |name: &str| {
            raw_segment(parts, &format!("{{{name}}}"))
                .ok()
                .map(decode)
                .transpose()
        };
        let Some(catalog) = segment("catalogName")? else {
            return Ok(None);
        };
        let mut place = Self::catalog(Name::new(catalog)?);
        place.namespace = segment("namespace")?
            .map(|path| Namespace::from_path(&path))
            .transpose()?;
        for kind in Kind::ALL {
            if let Some(name) = segment(kind.as_str())? {
                place.tabular = Some((kind, Name::new(name)?));
            }
        }
        Ok(Some(place))
    }

    pub fn catalog(catalog: Name) -> Self {
        Self {
            catalog,
            namespace: None,
            tabular: None,
        }
    }

    pub fn namespace(&self, namespace: Namespace) -> Self {
        Self {
            namespace: Some(namespace),
            ..Self::catalog(self.catalog.clone())
        }
    }

    pub fn table(&self) -> Result<(Kind, TableName)> {
        let table = self
            .namespace
            .as_ref()
            .zip(self.tabular.clone())
            .map(|(namespace, (kind, name))| (kind, namespace.table(name)));
        table.ok_or_else(|| ErrorKind::Internal.with("The route names no table"))
    }

    pub fn kind(&self) -> &'static str {
        let container = if self.namespace.is_some() {
            "namespace"
        } else {
            "catalog"
        };
        self.tabular
            .as_ref()
            .map_or(container, |(kind, _)| kind.as_str())
    }

    pub fn grant_object(&self) -> GrantObject {
        match (&self.namespace, self.tabular.clone()) {
            (None, _) => GrantObject::Catalog,
            (Some(namespace), None) => GrantObject::Namespace {
                namespace: namespace.to_vec(),
            },
            (Some(namespace), Some((kind, name))) => namespace.table(name).as_granted(kind),
        }
    }

    /// Of its first page.
    pub fn path(&self) -> String {
        let mut path = format!("/catalogs/{}", url_segment(self.catalog.as_str()));
        path.extend(
            self.namespace
                .as_ref()
                .map(|name| format!("/namespaces/{}", url_segment(name.path()))),
        );
        path.extend(
            self.tabular
                .as_ref()
                .map(|(kind, name)| format!("/{}s/{}", kind.as_str(), url_segment(name.as_str()))),
        );
        path
    }

    fn own_name(&self) -> &str {
        let container = self
            .namespace
            .as_ref()
            .map_or(self.catalog.as_str(), Namespace::last_level);
        self.tabular
            .as_ref()
            .map_or(container, |(_, name)| name.as_str())
    }

    fn parent(&self) -> Option<Self> {
        let namespace = self.namespace.as_ref()?;
        let namespace = if self.tabular.is_some() {
            Some(namespace.clone())
        } else {
            namespace.parent()
        };
        Some(Self {
            namespace,
            ..Self::catalog(self.catalog.clone())
        })
    }

    /// What the layout shows above the page at `page_path`.
    pub fn heading(&self, page_path: &str) -> Value {
        let enclosing: Vec<_> = std::iter::successors(self.parent(), Self::parent).collect();
        let crumbs = enclosing
            .iter()
            .rev()
            .map(|place| json!({"name": place.own_name(), "path": place.path()}));
        json!({
            "kind": self.kind(),
            "name": self.own_name(),
            "catalog": self.catalog.as_str(),
            "path": self.path(),
            "crumbs": crumbs.collect::<Value>(),
            "tab": page_path.split('/').nth(self.path().split('/').count()).unwrap_or_default(),
        })
    }
}

impl<S: Sync> OptionalFromRequestParts<S> for Place {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Option<Self>, ApiError> {
        Ok(Self::of(parts)?)
    }
}

impl<S: Sync> FromRequestParts<S> for Place {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(Self::of(parts)?
            .ok_or_else(|| ErrorKind::Internal.with("The route names no catalog"))?)
    }
}
