//! Any catalog that speaks Iceberg's REST protocol. It writes its own metadata, so commits are forwarded as
//! the client sent them.

mod access;
mod directory;
mod dropping;
mod errors;
mod functions;
mod generic;
mod layout;
mod locations;
mod login;
mod oauth;
mod presets;
mod profile;
mod release;
mod service;
mod tabulars;

use std::sync::Arc;

pub(crate) use access::upstream_access;
pub(crate) use errors::Meaning;
use layout::Layout;
use nunatak_api_spec::management::ConnectionConfigInfo;
use nunatak_catalog::{Catalog, Error, Kind, Namespace, Result, TableName};
pub(crate) use profile::{NativeApi, Profile};
pub use service::PASSING_PROPERTY;
pub(crate) use service::{Call, Service};

use crate::settings::invalid;
use crate::{CatalogFactory, Connection, Context, Settings};

pub(crate) struct Factory;

impl CatalogFactory for Factory {
    fn connection_type(&self) -> &'static str {
        "ICEBERG_REST"
    }

    fn ignores_case(&self, config: &ConnectionConfigInfo) -> bool {
        presets::ignores_case(config)
    }

    /// Here, that is a name.
    fn warehouse<'a>(&self, _: &'a ConnectionConfigInfo) -> Option<&'a str> {
        None
    }

    fn connect(&self, settings: &Settings<'_>) -> Result<Arc<dyn Connection>> {
        Ok(Arc::new(Service::new(
            settings,
            presets::profile(settings)?,
        )?))
    }
}

/// A checked address, without the trailing slash or `/v1` that some guides include.
pub(crate) fn root_of(settings: &Settings<'_>, uri: Option<&String>) -> Result<String> {
    let url = settings
        .environment
        .http
        .endpoint("uri", settings.required("uri", uri)?)?;
    let root = url.as_str().trim_end_matches('/');
    Ok(root.strip_suffix("/v1").unwrap_or(root).to_owned())
}

impl Connection for Service {
    fn catalog(self: Arc<Self>, context: Context) -> Box<dyn Catalog> {
        Box::new(Rest {
            service: self,
            context,
        })
    }

    fn hint(&self) -> &'static str {
        "Check uri, remoteCatalogName and authenticationParameters, and that this login may list and read there."
    }
}

/// The backend for one request.
struct Rest {
    service: Arc<Service>,
    context: Context,
}

impl Rest {
    fn is_impossible(&self, name: &str) -> bool {
        // A proxy on the way may decode a slash, and then take `..` as a step out of the route that was authorized.
        let could_escape = name
            .split(['/', '\\'])
            .any(|part| matches!(part, "." | ".."));
        could_escape || (self.service.profile.reserves_dots && name.contains('.'))
    }

    fn can_exist(&self, namespace: &Namespace) -> bool {
        let is_too_deep = self.service.profile.is_flat && namespace.parent().is_some();
        !is_too_deep && !namespace.levels().any(|level| self.is_impossible(level))
    }

    /// The routes, provided that the upstream can have such a namespace.
    async fn layout_for(&self, namespace: &Namespace) -> Result<Arc<Layout>> {
        if self.can_exist(namespace) {
            self.service.layout().await
        } else {
            Err(Error::no_such_namespace(namespace))
        }
    }

    async fn layout_for_existing(&self, kind: Kind, name: &TableName) -> Result<Arc<Layout>> {
        if self.can_exist(&name.namespace) && !self.is_impossible(name.name.as_str()) {
            self.service.layout().await
        } else {
            Err(Error::no_such(kind, name))
        }
    }

    async fn layout_for_new(&self, name: &TableName) -> Result<Arc<Layout>> {
        if self.is_impossible(name.name.as_str()) {
            return Err(invalid(format!(
                "Invalid name {name}: the upstream cannot be asked for it"
            )));
        }
        self.layout_for(&name.namespace).await
    }
}
