//! The backend for Unity Catalog, on Databricks or open source.
//!
//! Both speak Iceberg's REST protocol, at different paths, and say in `/v1/config` whether they can
//! write. So this is the REST backend with a profile of its own. That profile adds Unity's own API
//! for what the Iceberg one does not show: Delta tables, their credentials, and the rest of a
//! listing that was cut short.

mod credentials;
mod native;

use std::sync::Arc;

use native::Native;
use nunatak_api_spec::management::{AuthenticationType, ConnectionConfigInfo};
use nunatak_catalog::Result;

use crate::rest::{Profile, Service, root_of};
use crate::{CatalogFactory, Connection, Settings};

const API: &str = "/api/2.1/unity-catalog";
const DATABRICKS: &str = "/iceberg-rest";
const OPEN_SOURCE: &str = "/iceberg";

pub(crate) struct Factory;

impl CatalogFactory for Factory {
    fn connection_type(&self) -> &'static str {
        "UNITY"
    }

    fn ignores_case(&self, _: &ConnectionConfigInfo) -> bool {
        true
    }

    /// For Unity, `warehouse` is a name and not a folder.
    fn warehouse<'a>(&self, _: &'a ConnectionConfigInfo) -> Option<&'a str> {
        None
    }

    fn connect(&self, settings: &Settings<'_>) -> Result<Arc<dyn Connection>> {
        use AuthenticationType::{Bearer, Implicit, OAuth};
        settings.require_authentication(&[Implicit, Bearer, OAuth], "IMPLICIT, BEARER or OAUTH")?;
        let target = &settings.config.target;
        let given = root_of(settings, target.uri.as_ref())?;
        let origin = given
            .split_once(API)
            .map_or(given.as_str(), |(origin, _)| origin);
        let catalog = settings
            .required("remoteCatalogName", target.remote_catalog_name.as_ref())?
            .to_owned();
        let profile = Profile {
            // Databricks's path is tried first, because Databricks also has a read-only service at
            // the other path.
            roots: [DATABRICKS, OPEN_SOURCE]
                .map(|path| format!("{origin}{API}{path}"))
                .into(),
            warehouse: Some(catalog.clone()),
            token_uri: Some(format!("{origin}/oidc/v1/token")),
            scope: Some("all-apis"),
            is_flat: true,
            reserves_dots: true,
            guards_locations: true,
            owns_files: true,
            native: Some(Arc::new(Native {
                api: format!("{origin}{API}"),
                catalog,
            })),
            ..Profile::default()
        };
        Ok(Arc::new(Service::new(settings, profile)?))
    }
}
