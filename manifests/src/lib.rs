//! Everything that opens a table's manifests.

use apache_avro::types::Value;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_storage::{Location, Storage};

const MAX_FILE_BYTES: usize = 256 << 20;

/// The manifests that a manifest list names.
pub async fn manifests_in(storage: &Storage, manifest_list: &Location) -> Result<Vec<String>> {
    column(storage, manifest_list, &["manifest_path"]).await
}

/// The data and delete files that a manifest names, those that it marks as removed too.
pub async fn files_in(storage: &Storage, manifest: &Location) -> Result<Vec<String>> {
    column(storage, manifest, &["data_file", "file_path"]).await
}

/// One text field of every record in an Avro file. `path` leads to it through nested records.
async fn column(storage: &Storage, file: &Location, path: &'static [&'static str]) -> Result<Vec<String>> {
    let bytes = storage.read(file, MAX_FILE_BYTES).await?;
    let decode = move || -> apache_avro::AvroResult<Vec<String>> {
        let records = apache_avro::Reader::new(&bytes[..])?;
        records.filter_map(|record| record.map(|record| text_at(record, path)).transpose()).collect()
    };
    let unreadable = |cause: &dyn std::fmt::Display| {
        ErrorKind::BadRequest.with(format!("Cannot read {file} as Avro: {cause}"))
    };
    let decoded = tokio::task::spawn_blocking(decode).await.map_err(|error| unreadable(&error))?;
    decoded.map_err(|error| unreadable(&error))
}

fn text_at(value: Value, path: &[&str]) -> Option<String> {
    match (value, path.split_first()) {
        (Value::Union(_, inner), _) => text_at(*inner, path),
        (Value::String(text), None) => Some(text),
        (Value::Record(fields), Some((first, rest))) => {
            text_at(fields.into_iter().find(|(name, _)| name == first)?.1, rest)
        }
        _ => None,
    }
}
