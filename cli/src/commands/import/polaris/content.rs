//! Moves a catalog's namespaces and generic tables, which are records and no pointers.

use std::collections::HashMap;

use nunatak_api_spec::iceberg::CreateNamespaceRequest;
use nunatak_api_spec::management::DEFAULT_BASE_LOCATION;
use nunatak_catalog::{Kind, LOCATION, Name};
use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::source::{Content, LoadedNamespace};
use super::{Move, from_polaris};
use crate::commands::declarations::run::{CREATE, Change};
use crate::error::Result;
use crate::full_name::{Container, namespaces_path};
use crate::replies::CatalogSummary;

impl Move<'_> {
    /// Whether our server has something at this path.
    pub(super) async fn has(&self, path: &str) -> Result<bool> {
        let found = self.run.client.get_optional::<IgnoredAny>(path).await?;
        Ok(found.is_some())
    }

    pub(super) async fn move_namespaces(
        &mut self,
        catalog: &CatalogSummary,
        content: &Content,
    ) -> Result<()> {
        let base = catalog.properties.get(DEFAULT_BASE_LOCATION);
        let locations: HashMap<_, _> = content
            .namespaces
            .iter()
            .map(|(name, properties)| (name, properties.get(LOCATION)))
            .collect();
        for (namespace, properties) in &content.namespaces {
            // Polaris stores every namespace's location. Only one that somebody has chosen is kept, so
            // that the others follow the catalog's base location.
            let around = match namespace.parent() {
                Some(parent) => locations.get(&parent).copied().flatten(),
                None => base,
            };
            let around = around.map_or("", |folder| folder.trim_end_matches('/'));
            let usual = format!("{around}/{}", namespace.last_level());
            let mut properties = properties.clone();
            properties.retain(|key, value| key != LOCATION || value.trim_end_matches('/') != usual);

            let what = format!("namespace {namespace} in {}", catalog.name);
            let container = Container {
                catalog: Name::new(&catalog.name)?,
                namespace: Some(namespace.clone()),
            };
            let path = container.namespace_path();
            let existing: Option<LoadedNamespace> = self.run.client.get_optional(&path).await?;
            if let Some(existing) = existing {
                let ours = existing.properties.unwrap_or_default();
                self.note_other_values(&what, &properties, &ours);
                continue;
            }
            let body = CreateNamespaceRequest {
                namespace: namespace.to_vec(),
                properties: Some(properties),
            };
            let change = Change::new(CREATE, what, Method::POST, namespaces_path(&catalog.name));
            self.run.attempt(change.sending(&body)).await?;
        }
        Ok(())
    }

    pub(super) async fn move_generic_tables(&mut self, content: &Content) -> Result<()> {
        for table in content.of_kind(Kind::Generic) {
            let path = table.load_path(Kind::Generic);
            if !self.has(&path).await? {
                let loaded: Value = self.polaris.get(&path).await.map_err(from_polaris)?;
                let what = format!("generic table {} in {}", table.name, table.catalog);
                let path = table.container().listing_path(Kind::Generic);
                let change = Change::new(CREATE, what, Method::POST, path);
                self.run.attempt(change.sending(&loaded["table"])).await?;
            }
        }
        Ok(())
    }
}
