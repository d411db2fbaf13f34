//! Delta tables in a metastore, as generic tables.

use async_trait::async_trait;
use nunatak_api_spec::generic::GenericRecord;
use nunatak_catalog::{
    DELTA, Error, GenericChanges, GenericTables, Kind, LoadedGeneric, Operation, Result, TableName,
    is_delta,
};

use super::{COMMENT, Key, METADATA_LOCATION, Pointers, Record, TABLE_TYPE, key};
use crate::settings::invalid;

/// How Spark and Trino, Athena, and Glue's crawler name a table's format.
const FORMAT_PARAMETERS: [&str; 3] = ["spark.sql.sources.provider", TABLE_TYPE, "classification"];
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

/// Whether a parameter decides how the table is read or dropped, and so is none of its properties.
fn is_internal(parameter: &str) -> bool {
    parameter.starts_with("spark.sql.")
        || FORMAT_PARAMETERS
            .iter()
            .chain(&BOOKKEEPING)
            .any(|own| own.eq_ignore_ascii_case(parameter))
}

impl Record {
    pub fn delta_folder(&self) -> Option<&str> {
        let mut formats = FORMAT_PARAMETERS
            .iter()
            .filter_map(|key| self.parameters.get(*key));
        let is_delta = self.iceberg().is_none() && formats.any(|format| is_delta(format));
        self.spark_path
            .as_deref()
            .or(self.location.as_deref())
            .filter(|_| is_delta)
    }
}

impl Pointers {
    /// Its key, its folder and its record.
    async fn delta_table(&self, name: &TableName) -> Result<(Key, String, Record)> {
        let missing = || Error::no_such(Kind::Generic, name);
        let key = key(name).ok_or_else(missing)?;
        let record = self.metastore().record(&key).await?.ok_or_else(missing)?;
        Ok((
            key,
            record.delta_folder().ok_or_else(missing)?.to_owned(),
            record,
        ))
    }
}

#[async_trait]
impl GenericTables for Pointers {
    fn lacks(&self) -> &'static [Operation] {
        &[Operation::Create(Kind::Generic)]
    }

    async fn load_generic(&self, name: &TableName) -> Result<LoadedGeneric> {
        let (
            _,
            folder,
            Record {
                mut parameters,
                comment,
                ..
            },
        ) = self.delta_table(name).await?;
        parameters.retain(|key, _| !is_internal(key));
        let record = GenericRecord {
            format: DELTA.into(),
            base_location: Some(folder),
            doc: comment,
            properties: parameters,
        };
        Ok(record.into())
    }

    async fn update_generic(&self, name: &TableName, changes: &GenericChanges) -> Result<()> {
        if let Some(key) = changes.properties.keys().find(|key| is_internal(key)) {
            return Err(invalid(format!(
                "{key} is the metastore's own, and cannot be changed as a property"
            )));
        }
        let (key, folder, _) = self.delta_table(name).await?;
        self.metastore()
            .annotate(&key, &folder, changes)
            .await?
            .or_conflict(|| Error::contended(name))
    }

    async fn drop_generic(&self, name: &TableName) -> Result<()> {
        let (key, folder, _) = self.delta_table(name).await?;
        self.metastore()
            .remove(&key, &folder)
            .await?
            .or_conflict(|| Error::contended(name))
    }
}
