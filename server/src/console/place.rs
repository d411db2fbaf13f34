//! The catalog, namespace, table or view that a page is about.

use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use axum::http::request::Parts;
use nunatak_api_spec::management::GrantObject;
use nunatak_catalog::{ErrorKind, Kind, Name, Namespace, Result, TableName, url_segment};
use serde_json::{Value, json};

use crate::http::error::ApiError;
use crate::http::extract::{decode, raw_segment};

/// A place is a catalog, a namespace in it, or a table or view in that namespace. `tabular` is set
/// only if `namespace` is.
#[derive(Clone)]
pub struct Place {
    pub catalog: Name,
    pub namespace: Option<Namespace>,
    pub tabular: Option<(Kind, Name)>,
}

impl Place {
    /// Reads the place from a request's path, or returns `None` for a page about the whole server.
    pub fn of(parts: &Parts) -> Result<Option<Self>> {
        let segment = |name: &str| match raw_segment(parts, &format!("{{{name}}}")) {
            Ok(raw) => decode(raw).map(Some),
            // The route has no placeholder of this name.
            Err(_) => Ok(None),
        };
        let Some(catalog) = segment("catalogName")? else {
            return Ok(None);
        };
        let mut place = Self::catalog(Name::new(catalog)?);
        if let Some(path) = segment("namespace")? {
            place.namespace = Some(Namespace::from_path(&path)?);
        }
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

    /// The place of a namespace in this place's catalog.
    pub fn namespace(&self, namespace: Namespace) -> Self {
        Self {
            namespace: Some(namespace),
            ..Self::catalog(self.catalog.clone())
        }
    }

    /// The place of a table or view in this place's namespace.
    pub fn tabular(&self, kind: Kind, name: Name) -> Self {
        Self {
            tabular: Some((kind, name)),
            ..self.clone()
        }
    }

    /// The kind and the full name of the table or view. It is a mistake in the routes to ask this
    /// of a catalog or a namespace.
    pub fn table(&self) -> Result<(Kind, TableName)> {
        match (&self.namespace, &self.tabular) {
            (Some(namespace), Some((kind, name))) => Ok((*kind, namespace.table(name.clone()))),
            _ => Err(ErrorKind::Internal.with("The route names no table")),
        }
    }

    /// The word for this kind of place in templates and audit records.
    pub fn kind(&self) -> &'static str {
        if let Some((kind, _)) = &self.tabular {
            kind.as_str()
        } else if self.namespace.is_some() {
            "namespace"
        } else {
            "catalog"
        }
    }

    /// The place as the object of a grant.
    pub fn grant_object(&self) -> GrantObject {
        match (&self.namespace, self.tabular.clone()) {
            (None, _) => GrantObject::Catalog,
            (Some(namespace), None) => GrantObject::Namespace {
                namespace: namespace.to_vec(),
            },
            (Some(namespace), Some((kind, name))) => namespace.table(name).as_granted(kind),
        }
    }

    /// The path of the place's main page, within the console.
    pub fn path(&self) -> String {
        let mut path = format!("/catalogs/{}", url_segment(self.catalog.as_str()));
        if let Some(namespace) = &self.namespace {
            path += &format!("/namespaces/{}", url_segment(namespace.path()));
        }
        if let Some((kind, name)) = &self.tabular {
            path += &format!("/{}s/{}", kind.as_str(), url_segment(name.as_str()));
        }
        path
    }

    /// The last part of the place's full name.
    fn own_name(&self) -> &str {
        if let Some((_, name)) = &self.tabular {
            name.as_str()
        } else if let Some(namespace) = &self.namespace {
            namespace.last_level()
        } else {
            self.catalog.as_str()
        }
    }

    /// The namespace or the catalog that holds this place. A catalog has no parent.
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

    /// The values for the title, the breadcrumbs and the tabs above this place's page at
    /// `page_path`.
    pub fn heading(&self, page_path: &str) -> Value {
        let enclosing: Vec<_> = std::iter::successors(self.parent(), Self::parent).collect();
        let crumbs = enclosing
            .iter()
            .rev()
            .map(|place| json!({"name": place.own_name(), "path": place.path()}));
        // The segment that follows the place's own path says which tab is highlighted.
        let own_segments = self.path().split('/').count();
        let tab = page_path.split('/').nth(own_segments).unwrap_or_default();
        json!({
            "kind": self.kind(),
            "name": self.own_name(),
            "catalog": self.catalog.as_str(),
            "path": self.path(),
            "crumbs": crumbs.collect::<Value>(),
            "tab": tab,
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
        let place = Self::of(parts)?;
        place.ok_or_else(|| {
            ErrorKind::Internal
                .with("The route names no catalog")
                .into()
        })
    }
}
