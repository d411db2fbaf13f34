//! Loads parsed manifest lists and manifests, from the cache or else from storage.

use std::sync::Arc;

use nunatak_catalog::memory::{Allowance, Held, Share};
use nunatak_catalog::{
    Cacheable, ContentHash, Error, ErrorKind, Fingerprint, MetadataCache, Pointer, Result,
};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use nunatak_storage::{Location, TableReader};

use crate::avro;
use crate::completeness::Promise;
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

fn encrypted(path: &str) -> Error {
    ErrorKind::Unsupported.with(format!(
        "{path} is encrypted, and only an engine that has the table's keys can read it"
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
    pub(crate) async fn list(
        &self,
        table: &TableMetadata,
        snapshot: &Snapshot,
    ) -> Result<Arc<ManifestList>> {
        let read = |allowance| async move { self.held_list(table, snapshot, &allowance).await };
        Ok(self.share().run(read).await?.value)
    }

    /// Caches a list that has been made here. A lack of memory only means that it will be read.
    pub(crate) async fn remember_list(&self, snapshot: &Snapshot, list: &ManifestList) {
        let Some(path) = &snapshot.manifest_list else {
            return;
        };
        let share = self.share();
        let allowance = share.allowance();
        let copy = async {
            Ok(Held {
                charge: allowance.charge(list.size_in_memory())?,
                value: ManifestList(list.0.clone()),
            })
        };
        let id = snapshot.snapshot_id;
        let _ = self.cached(path, id, allowance, copy).await;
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
        table: &TableMetadata,
        snapshot: &Snapshot,
        allowance: &Allowance,
    ) -> Result<Held<Arc<ManifestList>>> {
        let promise = Promise::of(snapshot)?;
        let path = &promise.path;
        if snapshot.key_id.is_some() {
            return Err(encrypted(path));
        }
        let reader = &*self.reader;
        let load = async {
            let (list, ending) = avro::read(reader, path, allowance, ManifestList::parse).await?;
            promise
                .check_for_reading(&list, ending, table, reader, allowance)
                .await?;
            Ok(list)
        };
        self.cached(path, snapshot.snapshot_id, allowance, load)
            .await
    }

    pub(crate) async fn held_manifest(
        &self,
        listed: &Arc<ListedManifest>,
        partition_ids: &[i32],
        allowance: &Allowance,
    ) -> Result<Held<Arc<Manifest>>> {
        if listed.is_encrypted {
            return Err(encrypted(&listed.path));
        }
        let expected = Arc::clone(listed);
        let partition_ids = partition_ids.to_vec();
        let parse = move |bytes: &[u8], allowance: &Allowance| {
            Manifest::parse(bytes, &expected, &partition_ids, allowance)
        };
        let load = avro::read(&self.reader, &listed.path, allowance, parse);
        self.cached(&listed.path, listed.length, allowance, load)
            .await
    }

    /// `version` is part of the cache key, and tells the file from any earlier one with the same
    /// path. It is a list's snapshot id, or a manifest's length.
    async fn cached<T: Cacheable>(
        &self,
        path: &str,
        version: i64,
        allowance: &Allowance,
        load: impl Future<Output = Result<Held<T>>> + Send,
    ) -> Result<Held<Arc<T>>> {
        let stamp = ContentHash::of(&[&self.table.0[..], &version.to_be_bytes()].concat());
        let mut paid = None;
        let read = async {
            let Held { value, charge } = load.await?;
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
