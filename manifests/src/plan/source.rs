//! Where a plan gets its manifests: from the cache, or else from storage.

use std::sync::Arc;

use nunatak_catalog::{
    Cacheable, ContentHash, Error, ErrorKind, Fingerprint, MetadataCache, Pointer, Result,
};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_storage::{Location, TableReader};

use crate::avro::{self, MAX_FILE_BYTES, Parsed};
use crate::manifest::Manifest;
use crate::manifest_list::{Listed, ManifestList};

#[derive(Clone)]
pub struct Manifests {
    pub reader: Arc<TableReader>,
    pub cache: Arc<MetadataCache>,
    /// Stands for the table. What is cached for one is never found for another, which might not have been let read it.
    pub table: ContentHash,
}

fn beyond_us(reason: &str) -> Error {
    ErrorKind::Unsupported.with(format!(
        "The server cannot plan this scan: {reason}. Set scan-planning-mode to client"
    ))
}

impl Manifests {
    /// Where a file really is, provided that this is in the table's folders.
    pub(crate) fn locate(&self, path: &str) -> Result<Location> {
        Ok(self.reader.locate(&Location::parse(path)?)?)
    }

    pub(crate) async fn list(&self, snapshot: &Snapshot) -> Result<Arc<ManifestList>> {
        match &snapshot.manifest_list {
            _ if snapshot.key_id.is_some() => Err(beyond_us("its manifest list is encrypted")),
            Some(path) => {
                self.parsed(path, snapshot.snapshot_id, ManifestList::parse)
                    .await
            }
            None => Err(beyond_us("its snapshot has no manifest list")),
        }
    }

    pub(crate) async fn manifest(
        &self,
        listed: &Arc<Listed>,
        partition_ids: &[i32],
    ) -> Result<Arc<Manifest>> {
        if listed.is_encrypted {
            return Err(beyond_us("its manifests are encrypted"));
        }
        let expected = Arc::clone(listed);
        let partition_ids = partition_ids.to_vec();
        let parse = move |bytes: &[u8]| Manifest::parse(bytes, &expected, &partition_ids);
        self.parsed(&listed.path, listed.length, parse).await
    }

    /// `mark` sets the file apart from any that had its name before.
    async fn parsed<T: Cacheable>(
        &self,
        path: &str,
        mark: i64,
        parse: impl FnOnce(&[u8]) -> Parsed<T> + Send + 'static,
    ) -> Result<Arc<T>> {
        let stamp = ContentHash::of(&[&self.table.0[..], &mark.to_be_bytes()].concat());
        let read = || async {
            let bytes =
                self.reader
                    .read(path, MAX_FILE_BYTES)
                    .await
                    .map_err(|error| match error {
                        // To clients, a 404 would say that the table or the plan is gone.
                        nunatak_storage::Error::NotFound(_) => ErrorKind::BadRequest
                            .with(format!("Cannot read {path}: it does not exist")),
                        other => other.into(),
                    })?;
            avro::off_thread(path, move || parse(&bytes)).await
        };
        self.cache
            .parsed_file(
                &Pointer {
                    file: path.to_owned(),
                    fingerprint: Fingerprint::Stamp(stamp),
                },
                read,
            )
            .await
    }
}
