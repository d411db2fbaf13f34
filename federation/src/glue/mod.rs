//! The backend for AWS Glue's Data Catalog, through Glue's own API.
//!
//! Each record has a `VersionId`. A commit reads the record, checks that it points to the expected
//! file, and sends an `UpdateTable` that names that `VersionId`, which Glue refuses if the record
//! has changed since.
//!
//! Glue has no rename and no conditional delete. So a rename and a release first make the old
//! record *inactive*: a conditional update changes its `table_type`, after which no Iceberg client
//! takes it for a table.

mod client;
mod table;

use std::sync::Arc;

use async_trait::async_trait;
use client::{Answer, Client};
use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{AuthenticationType, ConnectionConfigInfo};
use nunatak_catalog::{Error, ErrorKind, GenericChanges, LOCATION, Result, Swap, SwapOutcome};
use serde_json::{Value, json};
use table::Table;

use crate::fault::Fault;
use crate::metastore::{self, COMMENT, Key, Metastore, Record};
use crate::{CatalogFactory, Connection, Settings};

/// The namespace properties that Glue keeps as fields of a database, each with its field's name.
const DATABASE_FIELDS: [(&str, &str); 2] = [(LOCATION, "LocationUri"), (COMMENT, "Description")];
/// The fields that an `UpdateDatabase` has to send back, because leaving them out would clear them.
const KEPT_DATABASE_FIELDS: [&str; 3] = [
    "CreateTableDefaultPermissions",
    "TargetDatabase",
    "FederatedDatabase",
];

/// The id of a Glue catalog contains this if the catalog stands for an S3 table bucket.
pub(crate) const S3_TABLES_CATALOG: &str = "s3tablescatalog";

pub(crate) struct Factory;

impl CatalogFactory for Factory {
    fn connection_type(&self) -> &'static str {
        "GLUE"
    }

    fn ignores_case(&self, _config: &ConnectionConfigInfo) -> bool {
        true
    }

    fn connect(&self, settings: &Settings<'_>) -> Result<Arc<dyn Connection>> {
        settings.require_authentication(
            &[AuthenticationType::Implicit, AuthenticationType::SigV4],
            "IMPLICIT or SIGV4",
        )?;
        let is_table_bucket = settings
            .config
            .target
            .catalog_id
            .as_ref()
            .is_some_and(|id| id.contains(S3_TABLES_CATALOG));
        metastore::connection(
            Glue {
                client: Client::new(settings)?,
                is_table_bucket,
            },
            settings,
        )
    }
}

struct Glue {
    client: Client,
    /// Whether the catalog is an S3 table bucket, where deleting a table's record deletes its data.
    is_table_bucket: bool,
}

/// The entries of a JSON object whose values are strings.
fn strings(map: &Value) -> StringMap {
    let entries = map.as_object().into_iter().flatten();
    entries
        .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
        .collect()
}

/// Makes a `DatabaseInput` with these properties, and with the kept fields of `existing`.
fn database_input(name: &str, mut properties: StringMap, existing: &Value) -> Value {
    let mut input = serde_json::Map::from_iter([("Name".to_owned(), name.into())]);
    for (key, field) in DATABASE_FIELDS {
        if let Some(value) = properties.remove(key) {
            input.insert(field.into(), value.into());
        }
    }
    for field in KEPT_DATABASE_FIELDS {
        if let Some(value) = existing.get(field) {
            input.insert(field.into(), value.clone());
        }
    }
    input.insert("Parameters".into(), json!(properties));
    input.into()
}

fn name_of(key: &Key) -> Value {
    json!({"DatabaseName": key.database, "Name": key.table})
}

impl Glue {
    fn check_files_would_stay(&self) -> Result<()> {
        if self.is_table_bucket {
            return Err(ErrorKind::Unsupported.with(
                "In an S3 table bucket, removing a table's record deletes its data. To drop it \
                 with purge, use an ICEBERG_REST connection with the preset S3_TABLES",
            ));
        }
        Ok(())
    }

    async fn table(&self, key: &Key) -> Result<Option<Table>> {
        Ok(self
            .client
            .get("GetTable", name_of(key))
            .await?
            .map(|output| Table::from(&output["Table"])))
    }

    /// Returns a table's record, for a change to it, if it still points to `expected`.
    async fn table_at(&self, key: &Key, expected: &str) -> Result<Option<Table>> {
        let table = self.table(key).await?;
        // A link shows the metadata of its target, whose record a change would not reach and whose
        // files a purge would delete.
        if let Some(target) = table.as_ref().and_then(Table::link_target) {
            return Err(ErrorKind::Unsupported.with(format!(
                "{}.{} is a resource link, which is read-only here. Change its target, {target}, \
                 or drop the link in Glue",
                key.database, key.table
            )));
        }
        Ok(table.filter(|table| table.record().points_to(expected)))
    }

    /// Makes a call that changes a table. A record that is missing, taken or changed is a conflict.
    async fn swap(&self, operation: &str, input: Value) -> Result<SwapOutcome> {
        match self.client.call(operation, input).await {
            Ok(Answer::Done(_)) => Ok(SwapOutcome::Committed),
            Ok(Answer::NotFound | Answer::Conflict) => Ok(SwapOutcome::Conflict),
            Err(fault) => fault.into_swap_outcome(),
        }
    }

    async fn create_table(&self, key: &Key, table: &Table) -> Result<SwapOutcome> {
        self.swap(
            "CreateTable",
            json!({"DatabaseName": key.database, "TableInput": table.input(key)}),
        )
        .await
    }

    async fn update_table(&self, key: &Key, table: &Table) -> Result<SwapOutcome> {
        let unversioned = || {
            ErrorKind::BadGateway
                .with("Glue gave the table no VersionId, so a commit could undo another")
        };
        let version = table.version.as_ref().ok_or_else(unversioned)?;
        // Archived versions count against a quota, and Iceberg keeps its own history.
        let input = json!({
            "DatabaseName": key.database,
            "TableInput": table.input(key),
            "VersionId": version,
            "SkipArchive": true,
        });
        self.swap("UpdateTable", input).await
    }

    /// Deletes a record unconditionally, and returns whether that has certainly happened.
    async fn try_delete(&self, key: &Key) -> bool {
        let outcome = self.swap("DeleteTable", name_of(key)).await;
        matches!(outcome, Ok(SwapOutcome::Committed))
    }

    /// Activates an inactive record, and returns whether that has certainly happened.
    async fn try_activate(&self, key: &Key) -> bool {
        let Ok(Some(table)) = self.table(key).await else {
            return false;
        };
        let outcome = self.update_table(key, &table.active()).await;
        matches!(outcome, Ok(SwapOutcome::Committed))
    }

    async fn change_database(&self, operation: &str, name: &str, input: Value) -> Result<()> {
        let answer = self.client.call(operation, input).await;
        match answer.map_err(Fault::into_change_error)? {
            Answer::Done(_) => Ok(()),
            Answer::NotFound => {
                Err(ErrorKind::NoSuchNamespace.with(format!("Namespace does not exist: {name}")))
            }
            Answer::Conflict => Err(Error::contended(name)),
        }
    }
}

#[async_trait]
impl Metastore for Glue {
    fn has_views(&self) -> bool {
        false
    }

    fn hint(&self) -> &'static str {
        "Check region and catalogId, and that the keys or the role have glue:GetDatabase, \
         GetDatabases, GetTable and GetTables. Writing takes the Create, Update and Delete \
         actions too."
    }

    fn is_out_of_order(&self, error: &Error) -> bool {
        client::is_broken_source(error)
    }

    async fn databases(&self) -> Result<Vec<String>> {
        let databases = self
            .client
            .list("GetDatabases", &json!({}), "DatabaseList")
            .await?;
        Ok(databases
            .iter()
            .filter_map(|database| Some(database["Name"].as_str()?.to_owned()))
            .collect())
    }

    async fn database(&self, name: &str) -> Result<Option<StringMap>> {
        let Some(output) = self
            .client
            .get("GetDatabase", json!({"Name": name}))
            .await?
        else {
            return Ok(None);
        };
        let database = &output["Database"];
        let fields = DATABASE_FIELDS.iter().filter_map(|(key, field)| {
            Some(((*key).to_owned(), database[field].as_str()?.to_owned()))
        });
        Ok(Some(
            strings(&database["Parameters"])
                .into_iter()
                .chain(fields)
                .collect(),
        ))
    }

    async fn create_database(&self, name: &str, properties: StringMap) -> Result<bool> {
        let input = json!({"DatabaseInput": database_input(name, properties, &Value::Null)});
        let answer = self.client.call("CreateDatabase", input).await;
        Ok(matches!(
            answer.map_err(Fault::into_change_error)?,
            Answer::Done(_)
        ))
    }

    async fn alter_database(&self, name: &str, properties: StringMap) -> Result<()> {
        let existing = self
            .client
            .get("GetDatabase", json!({"Name": name}))
            .await?
            .unwrap_or_default();
        let database = database_input(name, properties, &existing["Database"]);
        let input = json!({"Name": name, "DatabaseInput": database});
        self.change_database("UpdateDatabase", name, input).await
    }

    async fn drop_database(&self, name: &str) -> Result<()> {
        self.change_database("DeleteDatabase", name, json!({"Name": name}))
            .await
    }

    async fn records(&self, database: &str) -> Result<Vec<Record>> {
        let tables = self
            .client
            .list("GetTables", &json!({"DatabaseName": database}), "TableList")
            .await?;
        Ok(tables
            .iter()
            .map(|table| Table::from(table).record())
            .collect())
    }

    async fn record(&self, key: &Key) -> Result<Option<Record>> {
        Ok(self.table(key).await?.as_ref().map(Table::record))
    }

    async fn create(&self, key: &Key, swap: &Swap<'_>) -> Result<SwapOutcome> {
        self.create_table(key, &Table::default().updated_for(swap)?)
            .await
    }

    async fn update(&self, key: &Key, expected: &str, swap: &Swap<'_>) -> Result<SwapOutcome> {
        match self.table_at(key, expected).await? {
            Some(table) => self.update_table(key, &table.updated_for(swap)?).await,
            None => Ok(SwapOutcome::Conflict),
        }
    }

    /// Glue cannot rename, and its delete is unconditional. So this creates an inactive copy under
    /// the new name, deactivates the old record unless a commit has got in, and only then activates
    /// the copy. At no moment can both records take commits.
    async fn rename(&self, from: &Key, expected: &str, to: &Key) -> Result<SwapOutcome> {
        self.check_files_would_stay()?;
        let Some(table) = self.table_at(from, expected).await? else {
            return Ok(SwapOutcome::Conflict);
        };
        let inactive = table.inactive();
        match self.create_table(to, &inactive).await? {
            SwapOutcome::Committed => {}
            other => return Ok(other),
        }
        let deactivated = self.update_table(from, &inactive).await;
        let is_settled = match &deactivated {
            Ok(SwapOutcome::Committed) => {
                self.try_activate(to).await && self.try_delete(from).await
            }
            // The old record is still the table, so the copy has to go.
            Ok(SwapOutcome::Conflict) | Err(_) => self.try_delete(to).await,
            Ok(SwapOutcome::Unknown(_)) => false,
        };
        let halfway = "the rename stopped halfway. In Glue, keep one of the two tables, with its \
    table_type set to ICEBERG";
        if is_settled {
            deactivated
        } else {
            Ok(SwapOutcome::Unknown(halfway.into()))
        }
    }

    async fn remove(&self, key: &Key, expected: &str) -> Result<SwapOutcome> {
        self.check_files_would_stay()?;
        match self.table_at(key, expected).await? {
            Some(_) => self.swap("DeleteTable", name_of(key)).await,
            None => Ok(SwapOutcome::Conflict),
        }
    }

    /// Glue's delete is unconditional. So the record is first deactivated, which fails if a commit
    /// has got in, and keeps out any later one.
    async fn release(&self, key: &Key, expected: &str) -> Result<SwapOutcome> {
        self.check_files_would_stay()?;
        let Some(table) = self.table_at(key, expected).await? else {
            return Ok(SwapOutcome::Conflict);
        };
        let outcome = self.update_table(key, &table.inactive()).await?;
        if outcome == SwapOutcome::Committed && !self.try_delete(key).await {
            tracing::warn!(
                key.database,
                key.table,
                "a released table stays in Glue as an inactive record"
            );
        }
        Ok(outcome)
    }

    async fn annotate(
        &self,
        key: &Key,
        expected: &str,
        changes: &GenericChanges,
    ) -> Result<SwapOutcome> {
        match self.table_at(key, expected).await? {
            Some(table) => self.update_table(key, &table.annotated(changes)).await,
            None => Ok(SwapOutcome::Conflict),
        }
    }
}
