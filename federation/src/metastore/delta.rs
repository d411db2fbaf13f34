//! Serves the Delta tables in a metastore as generic tables.

use async_trait::async_trait;
use nunatak_api_spec::generic::GenericRecord;
use nunatak_catalog::{
    DELTA, Error, GenericChanges, GenericTables, Kind, LoadedGeneric, Operation, Result, TableName,
    is_delta,
};

use super::{Backend, COMMENT, Key, METADATA_LOCATION, Record, TABLE_TYPE, key};
use crate::settings::invalid;

/// The parameters that name a table's format. Spark and Trino set the first, Athena the second, and
/// Glue's crawler the third.
const FORMAT_PARAMETERS: [&str; 3] = ["spark.sql.sources.provider", TABLE_TYPE, "classification"];
/// Further parameters that the metastore or its engines keep for themselves.
const BOOKKEEPING: [&str; 8] = [
    COMMENT,
    METADATA_LOCATION,
    "EXTERNAL",
    "TRANSLATED_TO_EXTERNAL",
    "external.table.purge",
    "storage_handler",
    "transactional",
    "transient_lastDdlTime",
];

/// Whether a parameter decides how the table is read or dropped. Clients can neither see nor change
/// such a parameter as a property.
fn is_internal(parameter: &str) -> bool {
    parameter.starts_with("spark.sql.")
        || FORMAT_PARAMETERS
            .iter()
            .chain(&BOOKKEEPING)
            .any(|own| own.eq_ignore_ascii_case(parameter))
}

impl Record {
    /// Returns the table's folder, if this is the record of a Delta table.
    pub fn delta_folder(&self) -> Option<&str> {
        let mut formats = FORMAT_PARAMETERS
            .iter()
            .filter_map(|key| self.parameters.get(*key));
        let is_delta = self.iceberg().is_none() && formats.any(|format| is_delta(format));
        if !is_delta {
            return None;
        }
        self.spark_path.as_deref().or(self.location.as_deref())
    }
}

struct DeltaTable {
    key: Key,
    folder: String,
    record: Record,
}

impl Backend {
    async fn delta_table(&self, name: &TableName) -> Result<DeltaTable> {
        let missing = || Error::no_such(Kind::Generic, name);
        let key = key(name).ok_or_else(missing)?;
        let record = self.metastore().record(&key).await?.ok_or_else(missing)?;
        let folder = record.delta_folder().ok_or_else(missing)?.to_owned();
        Ok(DeltaTable {
            key,
            folder,
            record,
        })
    }
}

#[async_trait]
impl GenericTables for Backend {
    fn lacks(&self) -> &'static [Operation] {
        &[Operation::Create(Kind::Generic)]
    }

    async fn load_generic(&self, name: &TableName) -> Result<LoadedGeneric> {
        let table = self.delta_table(name).await?;
        let mut properties = table.record.parameters;
        properties.retain(|key, _| !is_internal(key));
        let record = GenericRecord {
            format: DELTA.into(),
            base_location: Some(table.folder),
            doc: table.record.comment,
            properties,
        };
        Ok(record.into())
    }

    async fn update_generic(&self, name: &TableName, changes: &GenericChanges) -> Result<()> {
        if let Some(key) = changes.properties.keys().find(|key| is_internal(key)) {
            return Err(invalid(format!(
                "{key} is the metastore's own, and cannot be changed as a property"
            )));
        }
        let table = self.delta_table(name).await?;
        self.metastore()
            .annotate(&table.key, &table.folder, changes)
            .await?
            .or_conflict(|| Error::contended(name))
    }

    async fn drop_generic(&self, name: &TableName) -> Result<()> {
        let table = self.delta_table(name).await?;
        self.metastore()
            .remove(&table.key, &table.folder)
            .await?
            .or_conflict(|| Error::contended(name))
    }
}
