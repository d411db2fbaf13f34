//! What one refresh of a cleaned table leaves for the next, and which of its files are still needed.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_catalog::{ContentHash, ErrorKind, Result};
use nunatak_metadata::schema::Schema;
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use nunatak_storage::{Location, Storage};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use super::CleanedVersion;
use super::signature::Signature;
use crate::avro::MAX_FILE_BYTES;
use crate::{files_in, manifests_in};

const READS_AT_ONCE: usize = 8;

/// It is stored as JSON, so its fields are a file format. Its file lies outside the folder that
/// readers reach, because it tells how many files the source has.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct CopyState {
    /// The files that have been cleaned so far. During a long refresh, no reader has this snapshot.
    pub(super) snapshot: Option<Snapshot>,
    /// The partition fields that the snapshot's manifests have, for each spec.
    pub(super) partition_ids: BTreeMap<i32, Vec<i32>>,
    /// The source files that have been read, and had no row to show.
    pub(super) empty: HashSet<Signature>,
    /// The fields that the files were last made for, and the highest id that any schema has had.
    field_ids: BTreeSet<i32>,
    highest_field_id: i32,
    /// This is a part of every signature, so raising it has all files made anew.
    pub(super) generation: u32,
    pub(super) sequence_number: i64,
    pub(super) next_row_id: i64,
    /// The versions that readers have been given. The last is the current one.
    published: Vec<Published>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Published {
    metadata_file: String,
    metadata_hash: [u8; 16],
    snapshot_id: Option<i64>,
    manifest_list: Option<String>,
    replaced_ms: Option<i64>,
}

/// The files in a cleaned table's folder that a reader or the next refresh may still open.
#[derive(Default)]
pub struct NeededFiles(HashSet<u128>);

impl NeededFiles {
    /// Every name holds a UUID, so the name alone tells a file, however its folder is spelled.
    fn key(path: &str) -> u128 {
        xxh3_128(path.rsplit('/').next().unwrap_or_default().as_bytes())
    }

    /// Returns whether the file is new to the set.
    pub fn insert(&mut self, path: &str) -> bool {
        self.0.insert(Self::key(path))
    }

    pub fn contains(&self, file: &Location) -> bool {
        self.0.contains(&Self::key(file.as_str()))
    }
}

impl CopyState {
    pub async fn read(storage: &Storage, file: &str) -> Result<Self> {
        let json = storage
            .read(&Location::parse(file)?, MAX_FILE_BYTES)
            .await?;
        serde_json::from_slice(&json)
            .map_err(|error| ErrorKind::BadRequest.with(format!("Cannot read {file}: {error}")))
    }

    /// Writes a new file in the cleaned table's `folder`, and returns its path.
    pub async fn write(&self, storage: &Storage, folder: &Location) -> Result<String> {
        let file = folder.join(&format!("state/{}.json", Uuid::new_v4()))?;
        let json = serde_json::to_vec(self)
            .map_err(|error| ErrorKind::Internal.with(format!("Cannot write {file}: {error}")))?;
        storage.create(&file, json.into()).await?;
        Ok(file.as_str().to_owned())
    }

    /// Starts a new generation if a dropped column has come back. The source's files may still have
    /// its values, and those that were cleaned meanwhile do not.
    pub(super) fn note_columns(&mut self, source: &TableMetadata) -> Result<()> {
        let ids_in = |schema: &Schema| -> BTreeSet<i32> {
            let columns = schema.columns().all.into_iter();
            columns.map(|column| column.id).collect()
        };
        let field_ids = ids_in(source.current_schema()?);
        let mut added = field_ids.difference(&self.field_ids);
        if added.any(|id| *id <= self.highest_field_id) {
            self.generation += 1;
        }
        self.field_ids = field_ids;
        self.highest_field_id = self.highest_field_id.max(source.last_column_id());
        Ok(())
    }

    /// Returns the version that has a snapshot, if it is still kept.
    pub fn version_with(&self, snapshot_id: i64) -> Option<CleanedVersion> {
        let mut versions = self.published.iter();
        let found = versions.find(|version| version.snapshot_id == Some(snapshot_id))?;
        Some(CleanedVersion {
            file: found.metadata_file.clone(),
            hash: ContentHash(found.metadata_hash),
        })
    }

    /// Notes that readers get this version, which has the latest snapshot, from now on.
    pub fn publish(&mut self, version: &CleanedVersion, now_ms: i64) {
        if let Some(current) = self.published.last_mut() {
            current.replaced_ms = Some(now_ms);
        }
        self.published.push(Published {
            metadata_file: version.file.clone(),
            metadata_hash: version.hash.0,
            snapshot_id: self.snapshot.as_ref().map(|snapshot| snapshot.snapshot_id),
            manifest_list: self.manifest_list().cloned(),
            replaced_ms: None,
        });
    }

    fn manifest_list(&self) -> Option<&String> {
        self.snapshot.as_ref()?.manifest_list.as_ref()
    }

    /// Gives up the versions that were replaced at or before this time.
    pub fn forget_replaced_until(&mut self, time_ms: i64) {
        let is_kept = |version: &Published| version.replaced_ms.is_none_or(|at| at > time_ms);
        self.published.retain(is_kept);
    }

    /// Whether readers may still be using a version that has been replaced.
    pub fn has_replaced_versions(&self) -> bool {
        self.published.len() > 1
    }

    /// Returns the files of all the versions. The state's own file is not among them.
    pub async fn needed_files(&self, storage: &Storage) -> Result<NeededFiles> {
        let mut needed = NeededFiles::default();
        let mut lists: Vec<String> = self.manifest_list().into_iter().cloned().collect();
        for version in &self.published {
            needed.insert(&version.metadata_file);
            lists.extend(version.manifest_list.clone());
        }
        lists.retain(|list| needed.insert(list));

        let read_list =
            |list: String| async move { manifests_in(storage, &Location::parse(&list)?).await };
        let mut manifests = Vec::new();
        let mut reads = stream::iter(lists).map(read_list).buffered(READS_AT_ONCE);
        while let Some(listed) = reads.try_next().await? {
            manifests.extend(listed.into_iter().filter(|path| needed.insert(path)));
        }

        let read_manifest =
            |manifest: String| async move { files_in(storage, &Location::parse(&manifest)?).await };
        let mut reads = stream::iter(manifests)
            .map(read_manifest)
            .buffered(READS_AT_ONCE);
        while let Some(files) = reads.try_next().await? {
            for file in files {
                needed.insert(&file);
            }
        }
        Ok(needed)
    }
}
