//! Loads parsed manifest lists and manifests, from the cache or else from storage.

use std::sync::Arc;

use nunatak_catalog::memory::{Allowance, Held, Share};
use nunatak_catalog::{
    Cacheable, ContentHash, Error, ErrorKind, Fingerprint, MetadataCache, Pointer, Result,
};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_storage::{Location, TableReader};

use crate::avro::{self, Decoded, Ending, MAX_FILE_BYTES};
use crate::manifest::Manifest;
use crate::manifest_list::{ListedManifest, ManifestList, Promise};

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

    /// Starts a piece of work that charges the requests' budget for the manifests that it has in
    /// use.
    pub(crate) fn share(&self) -> Share {
        Share::for_request(self.cache.budget(), "Reading the table's manifests")
    }

    /// Returns a list that is charged for only while it is being read.
    pub(crate) async fn list(&self, snapshot: &Snapshot) -> Result<Arc<ManifestList>> {
        let read = |allowance| async move { self.held_list(snapshot, &allowance).await };
        Ok(self.share().run(read).await?.value)
    }

    /// Returns a manifest that is charged for only while it is being read.
    pub(crate) async fn manifest(
        &self,
        listed: &Arc<ListedManifest>,
        partition_ids: &[i32],
    ) -> Result<Arc<Manifest>> {
        let read =
            |allowance| async move { self.held_manifest(listed, partition_ids, &allowance).await };
        Ok(self.share().run(read).await?.value)
    }

    pub(crate) async fn held_list(
        &self,
        snapshot: &Snapshot,
        allowance: &Allowance,
    ) -> Result<Held<Arc<ManifestList>>> {
        if snapshot.key_id.is_some() {
            return Err(unsupported("its manifest list is encrypted"));
        }
        let Some(promise) = Promise::of(snapshot) else {
            return Err(unsupported("its snapshot has no manifest list"));
        };
        let path = promise.path.clone();
        let parse = move |bytes: &[u8], allowance: &Allowance| {
            let (list, ending) = ManifestList::parse(bytes, allowance)?;
            // Some writers get their totals wrong, and their tables have to stay readable. So the
            // totals count only against a list that could have been cut off.
            if ending == Ending::Open {
                promise.check(list.live_files())?;
            }
            Ok(list)
        };
        self.parsed(&path, snapshot.snapshot_id, allowance, parse)
            .await
    }

    pub(crate) async fn held_manifest(
        &self,
        listed: &Arc<ListedManifest>,
        partition_ids: &[i32],
        allowance: &Allowance,
    ) -> Result<Held<Arc<Manifest>>> {
        if listed.is_encrypted {
            return Err(unsupported("its manifests are encrypted"));
        }
        let expected = Arc::clone(listed);
        let partition_ids = partition_ids.to_vec();
        let parse = move |bytes: &[u8], allowance: &Allowance| {
            Manifest::parse(bytes, &expected, &partition_ids, allowance)
        };
        self.parsed(&listed.path, listed.length, allowance, parse)
            .await
    }

    /// `version` is part of the cache key, and tells the file from any earlier one with the same
    /// path. It is a list's snapshot id, or a manifest's length.
    async fn parsed<T: Cacheable>(
        &self,
        path: &str,
        version: i64,
        allowance: &Allowance,
        parse: impl FnOnce(&[u8], &Allowance) -> Decoded<Held<T>> + Send + 'static,
    ) -> Result<Held<Arc<T>>> {
        let stamp = ContentHash::of(&[&self.table.0[..], &version.to_be_bytes()].concat());
        let mut paid = None;
        let read = async {
            let download = match self.reader.download(path, MAX_FILE_BYTES).await {
                Ok(download) => download,
                // Clients would take a 404 to mean that the table or the plan is gone.
                Err(nunatak_storage::Error::NotFound(_)) => {
                    let problem = format!("Cannot read {path}: it does not exist");
                    return Err(ErrorKind::BadRequest.with(problem));
                }
                Err(other) => return Err(other.into()),
            };
            let charge = allowance.charge(download.size())?;
            let bytes = download.bytes().await?;
            let allowance = allowance.clone();
            let parsed = avro::off_thread(path, move || {
                let _stored = charge;
                parse(&bytes, &allowance)
            });
            let Held { value, charge } = parsed.await?;
            paid = Some(charge);
            Ok(value)
        };
        let key = Pointer {
            file: path.to_owned(),
            fingerprint: Fingerprint::Stamp(stamp),
        };
        let value = self.cache.parsed_file(&key, || read).await?;
        // A file from the cache counts too, because the cache may let go of it at any time.
        let charge = match paid {
            Some(charge) => charge,
            None => allowance.charge(value.size_in_memory())?,
        };
        Ok(Held { value, charge })
    }
}
