//! Reads only the paths from manifest lists and manifests, for callers that need nothing else from
//! them.

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_catalog::memory::Allowance;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_storage::{Location, Storage};

use crate::avro::{self, MAX_FILE_BYTES, Parsed, Record};
use crate::manifest::{DATA_FILE, FILE_PATH};
use crate::manifest_list::MANIFEST_PATH;
use crate::reachable::OVERLAPPED_READS;

/// Returns the manifests that a manifest list names.
pub async fn manifests_in(storage: &Storage, manifest_list: &Location) -> Result<Vec<String>> {
    paths(storage, manifest_list, |record| {
        record.required(MANIFEST_PATH)
    })
    .await
}

/// Returns the data and delete files that a manifest names, including those that it marks as
/// removed.
pub async fn files_in(storage: &Storage, manifest: &Location) -> Result<Vec<String>> {
    paths(storage, manifest, |record| {
        record.record(DATA_FILE)?.required(FILE_PATH)
    })
    .await
}

/// Returns the path of a snapshot's manifest list, or of one of its manifests, if storage says that
/// there is no such file. A file that cannot be parsed, or that the server may not read, does not
/// count as missing.
pub async fn missing_manifest(storage: &Storage, snapshot: &Snapshot) -> Result<Option<String>> {
    let mut manifests = snapshot.manifests.clone().unwrap_or_default();
    if let Some(list) = &snapshot.manifest_list {
        let read = async { manifests_in(storage, &Location::parse(list)?).await };
        match read.await {
            Ok(listed) => manifests.extend(listed),
            Err(error) if error.kind == ErrorKind::NotFound => return Ok(Some(list.clone())),
            Err(error) if error.kind == ErrorKind::Unavailable => return Err(error),
            Err(_) => {}
        }
    }
    let if_missing = |manifest: String| async move {
        let stamp = async { storage.stamp(&Location::parse(&manifest)?).await };
        match stamp.await {
            Ok(None) => Ok(Some(manifest)),
            Err(error @ nunatak_storage::Error::Failed { .. }) => Err(error.into()),
            Ok(Some(_)) | Err(_) => Ok(None),
        }
    };
    let checks = stream::iter(manifests)
        .map(if_missing)
        .buffered(OVERLAPPED_READS);
    checks
        .try_filter_map(futures_util::future::ok)
        .try_next()
        .await
}

async fn paths(
    storage: &Storage,
    file: &Location,
    path_of: fn(Record<'_>) -> Parsed<&str>,
) -> Result<Vec<String>> {
    let bytes = storage.read(file, MAX_FILE_BYTES).await?;
    let parse = move || {
        let path = |record: Record<'_>| Ok(Some(path_of(record)?.to_owned()));
        let (paths, _) = avro::parse_records(&bytes, &Allowance::unlimited(), path, String::len)?;
        Ok(paths.value)
    };
    avro::off_thread(file.as_str(), parse).await
}
