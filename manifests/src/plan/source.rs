//! Loads parsed manifest lists and manifests, from the cache or else from storage.

use std::sync::Arc;

use nunatak_catalog::{
    Cacheable, ContentHash, Error, ErrorKind, Fingerprint, MetadataCache, Pointer, Result,
};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_storage::{Location, TableReader};

use crate::avro::{self, MAX_FILE_BYTES, Parsed};
use crate::manifest::Manifest;
use crate::manifest_list::{ListedManifest, ManifestList};

/// Access to the manifests of one table.
#[derive(Clone)]
pub struct Manifests {
    /// Reads files, and refuses those that the table's reader may not see.
    pub reader: Arc<TableReader>,
    pub cache: Arc<MetadataCache>,
    /// Identifies the table, and is part of every cache key. A file that was cached for one table
    /// is thus never served for another, which might not be allowed to read it.
    pub table: ContentHash,
}

fn unsupported(reason: &str) -> Error {
    ErrorKind::Unsupported.with(format!(
        "The server cannot plan this scan: {reason}. Set scan-planning-mode to client"
    ))
}

impl Manifests {
    /// Returns where a file really is. Fails if that is outside the table's folders.
    pub(crate) fn locate(&self, path: &str) -> Result<Location> {
        Ok(self.reader.locate(&Location::parse(path)?)?)
    }

    pub(crate) async fn list(&self, snapshot: &Snapshot) -> Result<Arc<ManifestList>> {
        if snapshot.key_id.is_some() {
            return Err(unsupported("its manifest list is encrypted"));
        }
        let Some(path) = &snapshot.manifest_list else {
            return Err(unsupported("its snapshot has no manifest list"));
        };
        self.parsed(path, snapshot.snapshot_id, ManifestList::parse)
            .await
    }

    pub(crate) async fn manifest(
        &self,
        listed: &Arc<ListedManifest>,
        partition_ids: &[i32],
    ) -> Result<Arc<Manifest>> {
        if listed.is_encrypted {
            return Err(unsupported("its manifests are encrypted"));
        }
        let expected = Arc::clone(listed);
        let partition_ids = partition_ids.to_vec();
        let parse = move |bytes: &[u8]| Manifest::parse(bytes, &expected, &partition_ids);
        self.parsed(&listed.path, listed.length, parse).await
    }

    /// `version` is part of the cache key, and tells the file from any earlier one with the same
    /// path. It is a list's snapshot id, or a manifest's length.
    async fn parsed<T: Cacheable>(
        &self,
        path: &str,
        version: i64,
        parse: impl FnOnce(&[u8]) -> Parsed<T> + Send + 'static,
    ) -> Result<Arc<T>> {
        let stamp = ContentHash::of(&[&self.table.0[..], &version.to_be_bytes()].concat());
        let read = || async {
            let bytes = match self.reader.read(path, MAX_FILE_BYTES).await {
                Ok(bytes) => bytes,
                // Clients would take a 404 to mean that the table or the plan is gone.
                Err(nunatak_storage::Error::NotFound(_)) => {
                    let problem = format!("Cannot read {path}: it does not exist");
                    return Err(ErrorKind::BadRequest.with(problem));
                }
                Err(other) => return Err(other.into()),
            };
            avro::off_thread(path, move || parse(&bytes)).await
        };
        let key = Pointer {
            file: path.to_owned(),
            fingerprint: Fingerprint::Stamp(stamp),
        };
        self.cache.parsed_file(&key, read).await
    }
}
