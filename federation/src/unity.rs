//! Unity Catalog, on Databricks or open source. Both speak Iceberg's REST protocol, at different paths, and say
//! in `/v1/config` whether they can write.

use std::sync::Arc;

use async_trait::async_trait;
use nunatak_api_spec::management::{AuthenticationType, ConnectionConfigInfo};
use nunatak_catalog::{Namespace, Result, url_segment};
use serde_json::Value;

use crate::fault::Fault;
use crate::rest::{Call, Census, Meaning, Profile, Service, root_of};
use crate::transport::all_pages;
use crate::{CatalogFactory, Connection, Settings};

const API: &str = "/api/2.1/unity-catalog";
const DATABRICKS: &str = "/iceberg-rest";
const OPEN_SOURCE: &str = "/iceberg";
/// Up to 0.6, the open-source server's Iceberg listings look at only this many entries.
const LISTING_LIMIT: usize = 100;

pub(crate) struct Factory;

impl CatalogFactory for Factory {
    fn connection_type(&self) -> &'static str {
        "UNITY"
    }

    fn ignores_case(&self, _: &ConnectionConfigInfo) -> bool {
        true
    }

    fn connect(&self, settings: &Settings<'_>) -> Result<Arc<dyn Connection>> {
        use AuthenticationType::{Bearer, Implicit, OAuth};
        settings.require_authentication(&[Implicit, Bearer, OAuth], "IMPLICIT, BEARER or OAUTH")?;
        let ConnectionConfigInfo { target, .. } = settings.config;
        let given = root_of(settings, target.uri.as_ref())?;
        let origin = given.split_once(API).map_or(given.as_str(), |(origin, _)| origin);
        let catalog = settings.required("remoteCatalogName", target.remote_catalog_name.as_ref())?.to_owned();
        let profile = Profile {
            // In this order, because Databricks also has a read-only service at the other path.
            roots: [DATABRICKS, OPEN_SOURCE].map(|path| format!("{origin}{API}{path}")).into(),
            warehouse: Some(catalog.clone()),
            token_uri: Some(format!("{origin}/oidc/v1/token")),
            scope: Some("all-apis"),
            is_flat: true,
            reserves_dots: true,
            guards_locations: true,
            census: Some(Arc::new(NativeListings { api: format!("{origin}{API}"), catalog })),
            ..Profile::default()
        };
        Ok(Arc::new(Service::new(settings, profile)?))
    }
}

/// Unity's own API, which does page.
struct NativeListings {
    api: String,
    catalog: String,
}

#[async_trait]
impl Census for NativeListings {
    async fn overlooked(
        &self,
        service: &Service,
        namespace: Option<&Namespace>,
        listed: &[String],
    ) -> Result<Vec<String>> {
        // Tables of other formats count against the limit too, so a short list of tables proves nothing.
        if !service.layout().await?.root.ends_with(OPEN_SOURCE)
            || (namespace.is_none() && listed.len() != LISTING_LIMIT)
        {
            return Ok(Vec::new());
        }
        let list = if namespace.is_some() { "tables" } else { "schemas" };
        let schema =
            namespace.map(|name| format!("&schema_name={}", url_segment(name.path()))).unwrap_or_default();
        let url = &format!("{}/{list}?catalog_name={}{schema}", self.api, url_segment(&self.catalog));
        let mut names = all_pages(|token| async move {
            let after = token.map(|token| format!("&page_token={}", url_segment(&token))).unwrap_or_default();
            let reply = service.read(Call::get(format!("{url}{after}"), Meaning::NAMESPACE)).await?;
            let page: Value = reply.json().map_err(Fault::of_read)?;
            let entries = page[list].as_array().into_iter().flatten();
            let names = entries.filter_map(|entry| Some(entry["name"].as_str()?.to_owned())).collect();
            Ok((names, page["next_page_token"].as_str().map(str::to_owned)))
        })
        .await?;
        Ok(names
            .split_off(LISTING_LIMIT.min(names.len()))
            .into_iter()
            .filter(|name| !listed.contains(name))
            .collect())
    }
}
