//! Moves a catalog's own settings: its properties, its storage and any connection.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{DEFAULT_BASE_LOCATION, UpdateCatalogRequest};
use nunatak_text::credential_names::looks_like_credential;
use reqwest::Method;
use serde_json::Value;

use super::{Keeper, Move};
use crate::client::management_path;
use crate::commands::declarations::run::{CREATE, Change, UPDATE};
use crate::error::{CommandError, Result};
use crate::replies::CatalogSummary;
use crate::requests::CatalogDefinition;

/// Polaris never returns the secret of a login of these types.
const LOGINS_WITH_SECRETS: [&str; 2] = ["OAUTH", "BEARER"];

/// Whether a property is one of Polaris's limits on locations. They are set once the content has
/// moved, because what Polaris has need not lie where they demand today.
fn limits_locations(key: &str) -> bool {
    let key = key.trim_start_matches("polaris.config.");
    (key.starts_with("allow.") && key.ends_with(".location"))
        || key == "namespace-custom-location.enabled"
}

fn without_credentials(properties: &StringMap) -> StringMap {
    let mut kept = properties.clone();
    kept.retain(|key, value| !looks_like_credential(key, value));
    kept
}

/// Returns a catalog's storage settings, without the name by which Polaris finds its keys.
fn storage_of(catalog: &CatalogSummary) -> Option<Value> {
    let mut storage = catalog.storage_config_info.clone()?;
    storage.as_object_mut()?.remove("storageName");
    Some(storage)
}

impl Move<'_> {
    /// Creates the catalog unless it exists. Returns false if it cannot be made without a secret.
    pub(super) async fn create_catalog(&mut self, catalog: &CatalogSummary) -> Result<bool> {
        let name = &catalog.name;
        if let Some(existing) = self.own_catalog(name).await? {
            let base = |catalog: &CatalogSummary| {
                let base = catalog.properties.get(DEFAULT_BASE_LOCATION);
                base.map(|base| base.trim_end_matches('/').to_owned())
            };
            if Keeper::of(&existing) != Keeper::of(catalog) || base(&existing) != base(catalog) {
                return Err(CommandError::failed(
                    "another catalog has this name, with another type or base location",
                ));
            }
            return Ok(true);
        }
        let connection = catalog
            .connection_config_info
            .as_ref()
            .map(|it| it.json().clone());
        let login = connection
            .as_ref()
            .map(|it| &it["authenticationParameters"]["authenticationType"]);
        if login.is_some_and(|login| LOGINS_WITH_SECRETS.iter().any(|kind| login == kind)) {
            self.run.leave(
                &format!("catalog {name}"),
                "Polaris does not give out the secret of its connection. Create the catalog with the \
                 same base location, and run this again for its roles and grants",
            );
            return Ok(false);
        }
        self.note_secrets_of(catalog);

        let mut properties = without_credentials(&catalog.properties);
        properties.retain(|key, _| !limits_locations(key));
        let definition = CatalogDefinition::new(name, properties, storage_of(catalog), connection)
            .external_if(Keeper::of(catalog) == Keeper::Notifier);
        let path = management_path(["catalogs"]);
        let change = Change::new(CREATE, format!("catalog {name}"), Method::POST, path);
        self.run.make(change.sending(&definition)).await?;
        self.run.note_new_catalog(name);
        Ok(true)
    }

    fn note_secrets_of(&mut self, catalog: &CatalogSummary) {
        let name = &catalog.name;
        for (key, value) in &catalog.properties {
            if looks_like_credential(key, value) {
                self.run.leave(
                    &format!("property {key} of catalog {name}"),
                    "it looks like a credential, and every client would receive it",
                );
            }
        }
        let storage = catalog.storage_config_info.as_ref();
        if storage.is_some_and(|storage| storage["storageType"] != "FILE") {
            self.run.leave(
                &format!("the storage keys of catalog {name}"),
                "they are in Polaris's environment or settings. Give the server the same environment, \
                 or the catalog its own storageConfigInfo.credentials",
            );
        }
    }

    /// Adds the properties that the catalog still lacks, and passes on the server's warnings.
    pub(super) async fn complete_properties(&mut self, catalog: &CatalogSummary) -> Result<()> {
        let name = &catalog.name;
        let Some(mut existing) = self.own_catalog(name).await? else {
            return Ok(());
        };
        let mut theirs = without_credentials(&catalog.properties);
        // It has been compared already, without regard to a slash at its end.
        theirs.remove(DEFAULT_BASE_LOCATION);
        let mut properties = theirs.clone();
        properties.extend(existing.properties.clone());
        self.note_other_values(&format!("catalog {name}"), &theirs, &properties);
        if properties != existing.properties {
            let update = UpdateCatalogRequest {
                current_entity_version: Some(existing.entity_version),
                properties: Some(properties),
                storage_config_info: None,
                connection_config_info: None,
            };
            let what = format!("the properties of catalog {name}");
            let change = Change::new(
                UPDATE,
                what,
                Method::PUT,
                management_path(["catalogs", name]),
            );
            let updated = self.run.make_and_read(change.sending(&update)).await?;
            existing = updated.unwrap_or(existing);
        }
        for line in existing.warning_lines() {
            self.run.remark(line);
        }
        Ok(())
    }

    pub(super) async fn own_catalog(&self, name: &str) -> Result<Option<CatalogSummary>> {
        let path = management_path(["catalogs", name]);
        self.run.client.get_optional(&path).await
    }
}
