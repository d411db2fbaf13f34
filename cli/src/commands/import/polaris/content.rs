//! Moves a catalog's namespaces, generic tables and policies, which are records and no pointers.

use std::collections::HashMap;

use nunatak_api_spec::iceberg::CreateNamespaceRequest;
use nunatak_api_spec::management::DEFAULT_BASE_LOCATION;
use nunatak_api_spec::policy::{ApplicablePolicy, CreatePolicyRequest};
use nunatak_catalog::{Kind, LOCATION, Name};
use reqwest::{Method, StatusCode};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::source::{Attachment, Content, LoadedPolicy};
use super::{Move, from_polaris};
use crate::commands::declarations::run::{ATTACH, CREATE, Change};
use crate::commands::policies::calls;
use crate::error::Result;
use crate::full_name::{Container, FullName, Named, namespaces_path};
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
            let container = Container {
                catalog: Name::new(&catalog.name)?,
                namespace: Some(namespace.clone()),
            };
            if self.has(&container.namespace_path()).await? {
                continue;
            }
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

            let body = CreateNamespaceRequest {
                namespace: namespace.to_vec(),
                properties: Some(properties),
            };
            let what = format!("namespace {namespace} in {}", catalog.name);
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

    pub(super) async fn move_policies(&mut self, catalog: &str, content: &Content) -> Result<()> {
        let mut differing = Vec::new();
        for (name, policy) in &content.policies {
            let path = calls::path(name);
            if let Some(LoadedPolicy { policy: ours }) = self.run.client.get_optional(&path).await?
            {
                if ours.content != policy.content {
                    differing.push(&name.name);
                    self.run.leave(
                        &format!("policy {} in {catalog}, with its attachments", name.name),
                        "it has other content here than in Polaris. Choose one, and attach it yourself",
                    );
                }
            } else {
                let body = CreatePolicyRequest {
                    name: policy.name.clone(),
                    policy_type: policy.policy_type.clone(),
                    description: policy.description.clone(),
                    content: Some(policy.content.clone()),
                };
                let what = format!("policy {} in {catalog}", name.name);
                let change =
                    Change::new(CREATE, what, Method::POST, name.container().policies_path());
                self.run.attempt(change.sending(&body)).await?;
            }
        }
        for Attachment { policy, target } in &content.attachments {
            if !differing.contains(&&policy.name) {
                self.attach(policy, target).await?;
            }
        }
        Ok(())
    }

    /// Polaris only stores a policy, but here it starts jobs. A compaction would give a table a history
    /// that Polaris does not have, so nothing is attached while Polaris still takes commits.
    async fn attach(&mut self, policy: &FullName, target: &Named) -> Result<()> {
        let path = calls::applicable_path(target);
        let in_force = match self.run.client.list::<ApplicablePolicy>(&path).await {
            // A dry run has not made the target, and a real run may have failed to.
            Err(error) if error.has_status(StatusCode::NOT_FOUND) => Vec::new(),
            outcome => outcome?,
        };
        let is_attached = in_force.iter().any(|it| {
            !it.inherited
                && it.policy.name == policy.name.name.as_str()
                && it.namespace == policy.name.namespace.to_vec()
        });
        if is_attached {
            return Ok(());
        }
        let place = match target {
            Named::Container(Container {
                namespace: None, ..
            }) => "the catalog".to_owned(),
            Named::Container(Container {
                namespace: Some(name),
                ..
            }) => format!("namespace {name}"),
            Named::Tabular(_, table) => format!("table {}", table.name),
        };
        let what = format!("policy {} in {} to {place}", policy.name, policy.catalog);
        if self.is_shared() {
            self.run.leave(
                &format!("the attachment of {what}"),
                "it would start jobs on tables that Polaris still serves. --source-retired attaches it",
            );
            return Ok(());
        }
        let (path, body) = calls::mapping(policy, target)?;
        self.run
            .attempt(Change::new(ATTACH, what, Method::PUT, path).sending(&body))
            .await?;
        Ok(())
    }
}
