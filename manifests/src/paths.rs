//! The files that a table's manifests name, for whoever needs nothing else from them.

use nunatak_catalog::Result;
use nunatak_storage::{Location, Storage};

use crate::avro::{self, MAX_FILE_BYTES, Parsed, Record};
use crate::manifest::{DATA_FILE, FILE_PATH};
use crate::manifest_list::MANIFEST_PATH;

/// The manifests that a manifest list names.
pub async fn manifests_in(storage: &Storage, manifest_list: &Location) -> Result<Vec<String>> {
    paths(storage, manifest_list, |record| record.required(MANIFEST_PATH)).await
}

/// The data and delete files that a manifest names, those that it marks as removed too.
pub async fn files_in(storage: &Storage, manifest: &Location) -> Result<Vec<String>> {
    paths(storage, manifest, |record| record.record(DATA_FILE)?.required(FILE_PATH)).await
}

async fn paths(
    storage: &Storage,
    file: &Location,
    path_of: fn(Record<'_>) -> Parsed<&str>,
) -> Result<Vec<String>> {
    let bytes = storage.read(file, MAX_FILE_BYTES).await?;
    let parse = move || avro::parse_records(&bytes, |record| path_of(record).map(str::to_owned), String::len);
    avro::off_thread(file.as_str(), parse).await
}
