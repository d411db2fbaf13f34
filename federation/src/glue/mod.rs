//! AWS Glue's Data Catalog, through its own API. A commit is an `UpdateTable` that names the `VersionId`
//! which it has just read.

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

/// The namespace properties that are fields of a database, with the names of those.
const DATABASE_FIELDS: [(&str, &str); 2] = [(LOCATION, "LocationUri"), (COMMENT, "Description")];
/// What an `UpdateDatabase` would clear if it left it out.
const KEPT_DATABASE_FIELDS: [&str; 3] = [
    "CreateTableDefaultPermissions",
    "TargetDatabase",
    "FederatedDatabase",
];

/// Part of the id of a Glue catalog that stands for an S3 table bucket.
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
    /// There, deleting a table's record deletes its data.
    is_table_bucket: bool,
}

fn strings(map: &Value) -> StringMap {
    let entries = map.as_object().into_iter().flatten();
    entries
        .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
        .collect()
}

fn database_input(name: &str, mut properties: StringMap, existing: &Value) -> Value {
    let mut input = serde_json::Map::from_iter([("Name".to_owned(), name.into())]);
    input.extend(
        DATABASE_FIELDS.iter().filter_map(|(key, field)| {
            Some(((*field).to_owned(), properties.remove(*key)?.into()))
        }),
    );
    input.extend(
        KEPT_DATABASE_FIELDS
            .iter()
            .filter_map(|field| Some(((*field).to_owned(), existing.get(field)?.clone()))),
    );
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
                "In an S3 table bucket, removing a table's record deletes its data. To drop it with purge, use an \
                 ICEBERG_REST connection with the preset S3_TABLES",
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

    async fn table_at(&self, key: &Key, expected: &str) -> Result<Option<Table>> {
        Ok(self
            .table(key)
            .await?
            .filter(|table| table.record().points_to(expected)))
    }

    async fn swap(&self, operation: &str, input: Value) -> Result<SwapOutcome> {
        match self.client.call(operation, input).await {
            Ok(Answer::Done(_)) => Ok(SwapOutcome::Committed),
            Ok(Answer::NotFound | Answer::Conflict) => Ok(SwapOutcome::Conflict),
            Err(fault) => fault.of_swap(),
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
        let input = json!({"DatabaseName": key.database, "TableInput": table.input(key), "VersionId": version, "SkipArchive": true});
        self.swap("UpdateTable", input).await
    }

    async fn change_database(&self, operation: &str, name: &str, input: Value) -> Result<()> {
        match self
            .client
            .call(operation, input)
            .await
            .map_err(Fault::of_change)?
        {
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
        "Check region and catalogId, and that the keys or the role have glue:GetDatabase, GetDatabases, GetTable and \
         GetTables. Writing takes the Create, Update and Delete actions too."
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
        Ok(matches!(
            self.client
                .call("CreateDatabase", input)
                .await
                .map_err(Fault::of_change)?,
            Answer::Done(_)
        ))
    }

    async fn alter_database(&self, name: &str, properties: StringMap) -> Result<()> {
        let existing = self
            .client
            .get("GetDatabase", json!({"Name": name}))
            .await?
            .unwrap_or_default();
        let input = json!({"Name": name, "DatabaseInput": database_input(name, properties, &existing["Database"])});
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
        self.create_table(key, &Table::default().after(swap)?).await
    }

    async fn update(&self, key: &Key, expected: &str, swap: &Swap<'_>) -> Result<SwapOutcome> {
        match self.table_at(key, expected).await? {
            Some(table) => self.update_table(key, &table.after(swap)?).await,
            None => Ok(SwapOutcome::Conflict),
        }
    }

    /// Glue cannot rename, and its delete is unconditional. So an inactive copy is made, the old record is
    /// deactivated unless a commit has got in, and only then is the copy activated: never can both take commits.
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
        let retired = self.update_table(from, &inactive).await;
        let finish = async {
            let surplus = match &retired {
                Ok(SwapOutcome::Committed) => {
                    let copy = self.table(to).await.ok()??;
                    let activated = self.update_table(to, &copy.active()).await.ok()?;
                    (activated == SwapOutcome::Committed).then_some(from)?
                }
                Ok(SwapOutcome::Unknown(_)) => return None,
                Ok(SwapOutcome::Conflict) | Err(_) => to,
            };
            (self.swap("DeleteTable", name_of(surplus)).await.ok()? == SwapOutcome::Committed)
                .then_some(())
        };
        let halfway = "the rename stopped halfway. In Glue, keep one of the two tables, with its table_type set to ICEBERG";
        if finish.await.is_some() {
            retired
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

    /// The delete is unconditional, so the record is first deactivated, unless a commit has got in.
    async fn release(&self, key: &Key, expected: &str) -> Result<SwapOutcome> {
        self.check_files_would_stay()?;
        let Some(table) = self.table_at(key, expected).await? else {
            return Ok(SwapOutcome::Conflict);
        };
        let outcome = self.update_table(key, &table.inactive()).await?;
        if outcome == SwapOutcome::Committed
            && !matches!(
                self.swap("DeleteTable", name_of(key)).await,
                Ok(SwapOutcome::Committed)
            )
        {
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
