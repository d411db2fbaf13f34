//! The backend for any catalog that speaks Iceberg's REST protocol.
//!
//! Such an upstream writes its own metadata, so there is no commit loop here. A commit is forwarded
//! as the client sent it, and metadata comes back as the upstream sent it.
//!
//! Three things describe a connection. The [`Profile`] is what we know about the service in
//! advance, from a preset. The [`Layout`] is what the service says about itself in `/v1/config`.
//! The [`Service`] holds both, logs in and makes the calls. Unity's backend is this one with
//! another profile, and Nessie's uses only the `Service`.
//!
//! The upstream sees only the server's login, and never the caller. So it is for us to see that a
//! name cannot lead to another route than the one that was authorized, that a table cannot take
//! another's folder (`locations`), and that a caller gets no more of the upstream's credentials
//! than its grants allow (`access`).

mod access;
mod directory;
mod dropping;
mod errors;
mod functions;
mod generic;
mod layout;
mod loading;
mod locations;
mod login;
mod oauth;
mod presets;
mod profile;
mod release;
mod service;
mod table_bucket;
mod tabulars;

use std::sync::Arc;

pub(crate) use access::upstream_access;
use async_trait::async_trait;
pub(crate) use errors::StatusMeaning;
use layout::Layout;
use nunatak_api_spec::management::{CheckReport, ConnectionConfigInfo};
use nunatak_catalog::{Catalog, Error, Kind, Namespace, Result, TableName};
use nunatak_storage::Storage;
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

    /// For a REST service, `warehouse` is a name and not a folder.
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

/// Has the guard check a service's address, and returns it without the trailing slash or `/v1` that
/// some guides include.
pub(crate) fn root_of(settings: &Settings<'_>, uri: Option<&String>) -> Result<String> {
    let url = settings
        .environment
        .http
        .endpoint("uri", settings.required("uri", uri)?)?;
    let root = url.as_str().trim_end_matches('/');
    Ok(root.strip_suffix("/v1").unwrap_or(root).to_owned())
}

#[async_trait]
impl Connection for Service {
    fn catalog(self: Arc<Self>, context: Context) -> Box<dyn Catalog> {
        Box::new(Rest {
            service: self,
            context,
        })
    }

    fn hint(&self) -> &'static str {
        "Check uri, remoteCatalogName and authenticationParameters, and that this login may list \
         and read there."
    }

    async fn check(&self, _: &Storage, report: &mut CheckReport) {
        self.check_table_bucket(report).await;
    }
}

/// The backend for one request.
struct Rest {
    service: Arc<Service>,
    context: Context,
}

impl Rest {
    /// Whether the upstream cannot have a name, or cannot safely be asked for it.
    fn is_impossible(&self, name: &str) -> bool {
        // A proxy on the way may decode a slash, and then take `..` as a step out of the route that
        // was authorized.
        let could_escape = name
            .split(['/', '\\'])
            .any(|part| matches!(part, "." | ".."));
        could_escape || (self.service.profile.reserves_dots && name.contains('.'))
    }

    fn can_exist(&self, namespace: &Namespace) -> bool {
        let is_too_deep = self.service.profile.is_flat && namespace.parent().is_some();
        !is_too_deep && !namespace.levels().any(|level| self.is_impossible(level))
    }

    /// Returns the routes, or reports the namespace as missing if the upstream cannot have it.
    async fn layout_for(&self, namespace: &Namespace) -> Result<Arc<Layout>> {
        if self.can_exist(namespace) {
            self.service.layout().await
        } else {
            Err(Error::no_such_namespace(namespace))
        }
    }

    /// Returns the routes, or reports the table or view as missing if the upstream cannot have it.
    async fn layout_for_existing(&self, kind: Kind, name: &TableName) -> Result<Arc<Layout>> {
        if self.can_exist(&name.namespace) && !self.is_impossible(name.name.as_str()) {
            self.service.layout().await
        } else {
            Err(Error::no_such(kind, name))
        }
    }

    /// Returns the routes, or refuses a name that the upstream cannot give to a new table or view.
    async fn layout_for_new(&self, name: &TableName) -> Result<Arc<Layout>> {
        if self.is_impossible(name.name.as_str()) {
            return Err(invalid(format!(
                "Invalid name {name}: the upstream cannot be asked for it"
            )));
        }
        self.layout_for(&name.namespace).await
    }
}
