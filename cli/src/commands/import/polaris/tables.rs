//! Moves Iceberg tables and views, in place: only their pointers are copied.
//!
//! The server's own import job adopts them, so they get its guarantees. A later run catches up with
//! Polaris, and no file is deleted while both have the table. That job takes a catalog as its source,
//! so Polaris is defined as an external catalog, the *link*, for as long as it is needed.

use std::collections::HashSet;

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{DEFAULT_BASE_LOCATION, ImportOutcome};
use nunatak_catalog::Kind;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::source::Content;
use super::{Move, from_polaris};
use crate::client::management_path;
use crate::commands::declarations::run::{Change, IMPORT};
use crate::commands::import::job;
use crate::error::{CommandError, Result};
use crate::requests::CatalogDefinition;

/// Marks a catalog as a link, so that no other catalog of its name is ever replaced or deleted.
const LINK_PROPERTY: &str = "nunatak.import-link";

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Pointer {
    metadata_location: String,
    metadata: Age,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Age {
    last_updated_ms: i64,
}

impl Move<'_> {
    pub(super) async fn adopt_tables(&mut self, name: &str, content: &Content) -> Result<()> {
        let tabulars = content
            .tabulars
            .iter()
            .filter(|(kind, _)| *kind != Kind::Generic);
        if self.args.dry_run {
            for (kind, table) in tabulars {
                let verb = if self.has(&table.load_path(*kind)).await? {
                    "catch up"
                } else {
                    "import"
                };
                self.run.record(format!(
                    "Would {verb} {} {} in {name}",
                    kind.as_str(),
                    table.name
                ));
            }
            return Ok(());
        }

        let link = format!("polaris-{name}");
        let request = self.args.request(&link)?;
        self.create_link(&link, name).await?;
        let report = job::run(&self.run.client, self.run.output, name, &request).await;
        let deleted = self.delete_link(&link).await;
        deleted.map_err(|error| {
            error.in_step(format!("catalog {link} still has your login to Polaris"))
        })?;
        let report = report?;
        report.check_finished()?;

        let in_polaris: HashSet<_> = tabulars
            .map(|(_, table)| (table.name.namespace.to_vec(), table.name.name.to_string()))
            .collect();
        for item in &report.items {
            let what = format!("{} in {name}", job::name_of(item));
            let key = item.name.clone().map(|own| (item.namespace.clone(), own));
            match item.outcome {
                ImportOutcome::Unchanged => {}
                ImportOutcome::Failed => {
                    let reason = item.reason.clone().unwrap_or_default();
                    self.run.fail(&what, CommandError::failed(reason))?;
                }
                ImportOutcome::Released if key.is_some_and(|key| !in_polaris.contains(&key)) => {
                    let reason = "Polaris did not list it. If it was dropped or renamed there, drop it \
                                  here without a purge, and run this again";
                    self.run.fail(&what, CommandError::failed(reason))?;
                }
                _ => self
                    .run
                    .record_shown(format!("{} in {name}", job::describe(item))),
            }
        }
        Ok(())
    }

    async fn create_link(&self, link: &str, name: &str) -> Result<()> {
        // Our own catalog's storage settings are known to be accepted here, and Polaris's are not.
        let catalog = self.own_catalog(name).await?;
        let catalog = catalog.ok_or_else(|| CommandError::no_such("catalog", name))?;
        let realm = self.args.polaris.polaris_realm.iter();
        let headers: StringMap = realm
            .map(|realm| ("header.Polaris-Realm".into(), realm.clone()))
            .collect();
        let connection = json!({
            "connectionType": "ICEBERG_REST",
            "preset": "POLARIS",
            "uri": self.polaris.catalog_url(),
            "remoteCatalogName": catalog.name,
            "authenticationParameters": self.args.polaris.authentication()?,
            "properties": headers,
        });
        let mut properties = catalog.properties.clone();
        properties.retain(|key, _| key == DEFAULT_BASE_LOCATION);
        properties.insert(LINK_PROPERTY.into(), "true".into());
        let definition = CatalogDefinition::new(
            link,
            properties,
            catalog.storage_config_info,
            Some(connection),
        );

        let (method, path) = match self.own_catalog(link).await? {
            None => (Method::POST, management_path(["catalogs"])),
            Some(existing) if existing.properties.contains_key(LINK_PROPERTY) => {
                (Method::PUT, management_path(["catalogs", link]))
            }
            Some(_) => {
                let problem =
                    format!("the import needs the name {link}, which another catalog has");
                return Err(CommandError::failed(problem));
            }
        };
        let created = self
            .run
            .client
            .send::<Value>(method, &path, &definition)
            .await;
        created.map_err(|error| error.in_step("connecting the server to Polaris".into()))?;
        Ok(())
    }

    /// The link holds a credential of Polaris's administrator, so it stays only while it must. The
    /// server keeps it while read-only tables depend on it.
    async fn delete_link(&mut self, link: &str) -> Result<()> {
        let path = management_path(["catalogs", link]);
        match self.run.client.send::<()>(Method::DELETE, &path, &()).await {
            Err(error) if error.has_status(StatusCode::BAD_REQUEST) => {
                self.run.remark(format!(
                    "Catalog {link} stays for the read-only tables, until --source-retired."
                ));
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Copies the pointers of a catalog that is fed by notifications. A table never goes back to an
    /// earlier version, because its sender may have been pointed here, and moved it on.
    pub(super) async fn copy_pointers(&mut self, catalog: &str, content: &Content) -> Result<()> {
        for table in content.of_kind(Kind::Table) {
            let path = format!("{}?snapshots=refs", table.load_path(Kind::Table));
            let what = format!("table {} in {catalog}", table.name);
            let pointer: Pointer = match self.polaris.get(&path).await {
                Ok(pointer) => pointer,
                Err(error) => {
                    self.run.fail(&what, from_polaris(error))?;
                    continue;
                }
            };
            let ours: Option<Pointer> = self.run.client.get_optional(&path).await?;
            if ours.is_some_and(|ours| {
                ours.metadata.last_updated_ms >= pointer.metadata.last_updated_ms
            }) {
                continue;
            }
            let body = json!({
                "name": table.name.name.as_str(),
                "metadata-location": pointer.metadata_location,
                "overwrite": true,
            });
            let path = format!("{}/register", table.container().namespace_path());
            self.run
                .attempt(Change::new(IMPORT, what, Method::POST, path).sending(&body))
                .await?;
        }
        Ok(())
    }
}
