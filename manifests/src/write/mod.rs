//! Writes a `replace` snapshot: one that has the same rows as the current snapshot, in other data
//! files or other manifests.
//!
//! The change is stated as a [`Revision`]: the files to add, the files to remove, and the manifests
//! to rewrite. A [`Rewriter`] applies it to the table's latest snapshot, writes the new manifests
//! and the manifest list, and returns a [`Proposal`]. The caller commits that. If another writer
//! commits first, the caller asks the same rewriter for a new proposal on top of the newer
//! snapshot.
//!
//! A rewritten entry spells out the snapshot id, the sequence numbers and the first row id that it
//! used to inherit, because in a new manifest it would inherit other values.
//!
//! The rewriter records every file that it creates, and [`Rewriter::clean_up`] deletes those that
//! the committed snapshot does not name. It never deletes any other file.

mod container;
mod list;
mod manifest;
mod merge;
mod partition;
mod summary;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::{StreamExt, TryStreamExt, stream};
pub(crate) use manifest::OutputEntry;
use manifest::{EncodedManifest, ManifestWriter};
pub use merge::Merges;
use nunatak_api_spec::management::Rewritten;
use nunatak_catalog::custody::Custody;
use nunatak_catalog::{Error, ErrorKind, Result, now_ms};
use nunatak_metadata::properties::write_paths;
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use nunatak_storage::{Draft, DraftId, Storage};
pub(crate) use partition::TypedSpec;
use uuid::Uuid;

use crate::manifest::{Entry, FileKey};
use crate::manifest_list::ListedManifest;
use crate::plan::{CONCURRENT_READS, LiveFile, Manifests};
use crate::reachable::check_complete;

/// Writes the files of one new snapshot, over as many attempts as its commit takes.
pub struct Rewriter {
    pub manifests: Manifests,
    pub(crate) storage: Arc<Storage>,
    /// The id of the new snapshot. It is the same in every attempt, so the caller can find out
    /// whether a commit with an unknown outcome has succeeded.
    pub snapshot_id: i64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Every file that the rewriter has begun to write.
    created: Vec<Draft>,
    /// The manifests that earlier attempts wrote. Reusing them makes a further attempt quick enough
    /// to get in between a busy writer's commits.
    revised: HashMap<BatchKey, Vec<Arc<ListedManifest>>>,
}

/// All that decides what a batch of manifests is rewritten to.
#[derive(PartialEq, Eq, Hash)]
struct BatchKey {
    format_version: u8,
    /// The path and the first row id of each manifest.
    sources: Vec<(String, Option<i64>)>,
    /// The files that are removed from those manifests, sorted.
    removed: Vec<FileKey>,
}

/// How a new snapshot is to differ from the current one.
#[derive(Default)]
pub(crate) struct Revision {
    /// The paths of the manifests to rewrite. They must include those that hold the removed files.
    pub manifests: HashSet<String>,
    pub removed: HashMap<FileKey, LiveFile>,
    /// The new data files, by the id of their partition spec.
    pub added: BTreeMap<i32, Vec<OutputEntry>>,
}

/// A snapshot whose files have all been written, ready to be committed.
pub struct Proposal {
    pub snapshot: Snapshot,
    /// How many files and manifests the snapshot replaces, and with how many.
    pub rewritten: Rewritten,
    /// The paths of the rewriter's files that the snapshot names.
    needed: HashSet<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Folder {
    Data,
    Metadata,
}

impl Rewriter {
    /// Starts a rewrite. It takes a [`Custody`], the proof that the table's files may be deleted,
    /// because the replaced files are deleted once their snapshots expire.
    pub fn in_custody(manifests: Manifests, custody: &Custody) -> Arc<Self> {
        Self::with_storage(manifests, Arc::clone(custody.storage()))
    }

    #[deprecated(note = "it skips the custody check; use `Rewriter::in_custody`")]
    pub fn new(manifests: Manifests, storage: Arc<Storage>) -> Arc<Self> {
        Self::with_storage(manifests, storage)
    }

    fn with_storage(manifests: Manifests, storage: Arc<Storage>) -> Arc<Self> {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Arc::new(Self {
            manifests,
            storage,
            snapshot_id: (high ^ low).cast_signed() & i64::MAX,
            state: Mutex::default(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes up the path of a new file, and records it for the clean-up. Fails if the table's
    /// properties put it outside the table's folders.
    pub(crate) fn new_path(
        &self,
        table: &TableMetadata,
        folder: Folder,
        prefix: &str,
        suffix: &str,
    ) -> Result<String> {
        let [data_path, metadata_path] = write_paths(table.properties());
        let (configured, default) = match folder {
            Folder::Data => (data_path, "/data"),
            Folder::Metadata => (metadata_path, "/metadata"),
        };
        let (base, below) = match configured {
            Some(path) => (path, ""),
            None => (table.location(), default),
        };
        let draft = Draft::new(
            &format!("{}{below}/{prefix}", base.trim_end_matches('/')),
            DraftId::random(),
            suffix,
        )?;
        let path = draft.path().to_owned();
        self.manifests.locate(&path)?;
        self.state().created.push(draft);
        Ok(path)
    }

    /// Deletes the files that this rewriter has written, except those that the `committed` snapshot
    /// names. It must not be called while the outcome of a commit is unknown.
    pub async fn clean_up(&self, committed: Option<&Proposal>) -> Result<()> {
        let mut unused = std::mem::take(&mut self.state().created);
        unused.retain(|draft| {
            committed.is_none_or(|committed| !committed.needed.contains(draft.path()))
        });
        Ok(self.storage.discard(&unused).await?)
    }

    /// Applies a revision to the table's current snapshot. Returns `None` if that snapshot has none
    /// of the manifests to rewrite.
    pub(crate) async fn propose(
        &self,
        table: &TableMetadata,
        revision: Revision,
    ) -> Result<Option<Proposal>> {
        let Some(parent) = table.current_snapshot() else {
            return Ok(None);
        };
        let current = self.manifests.list(&parent).await?;
        check_complete(&current, &parent)?;
        let live = current
            .0
            .iter()
            .filter(|listed| listed.live_files != Some(0))
            .cloned();
        let (old, kept): (Vec<_>, Vec<_>) =
            live.partition(|listed| revision.manifests.contains(&listed.path));
        if old.is_empty() {
            return Ok(None);
        }
        let mut new = Vec::new();
        for (spec_id, outputs) in &revision.added {
            let written = self.write_manifests(table, *spec_id, false, outputs.clone());
            new.extend(written.await?);
        }
        for batch in merge::batches(old.iter().cloned()) {
            new.extend(self.revise(table, &batch, &revision.removed).await?);
        }

        let added: Vec<&Entry> = revision
            .added
            .values()
            .flatten()
            .map(|output| &*output.entry)
            .collect();
        let removed: Vec<&Entry> = revision.removed.values().map(|file| &*file.entry).collect();
        let list = self.new_path(
            table,
            Folder::Metadata,
            &format!("snap-{}-", self.snapshot_id),
            ".avro",
        )?;
        let mut snapshot = Snapshot {
            sequence_number: if table.format_version() > 1 {
                Some(table.last_sequence_number().saturating_add(1))
            } else {
                None
            },
            snapshot_id: self.snapshot_id,
            parent_snapshot_id: Some(parent.snapshot_id),
            timestamp_ms: now_ms().max(parent.timestamp_ms),
            summary: Some(summary::of_replacement(
                parent.summary.as_ref(),
                &added,
                &removed,
            )),
            manifest_list: Some(list.clone()),
            manifests: None,
            schema_id: Some(table.current_schema()?.schema_id),
            first_row_id: if table.format_version() > 2 {
                Some(table.next_row_id())
            } else {
                None
            },
            added_rows: None,
            key_id: None,
            unknown: Default::default(),
        };
        let bytes = list::encode(table, &[&new[..], &kept].concat(), &mut snapshot)?;
        self.storage
            .create(&self.manifests.locate(&list)?, bytes.into())
            .await?;

        let removed_data = removed.iter().filter(|file| file.deletes.is_none());
        let data_files = removed_data.clone().count();
        let rewritten = Rewritten {
            data_files: data_files as u64,
            bytes: removed_data
                .map(|file| file.size.unsigned_abs())
                .fold(0, u64::saturating_add),
            delete_files: (removed.len() - data_files) as u64,
            new_data_files: added.len() as u64,
            manifests: old.len() as u64,
            new_manifests: new.len() as u64,
        };
        let paths = new
            .iter()
            .map(|listed| listed.path.clone())
            .chain(added.iter().map(|file| file.path.to_string()));
        Ok(Some(Proposal {
            snapshot,
            rewritten,
            needed: paths.chain([list]).collect(),
        }))
    }

    /// Rewrites a batch of manifests, and marks the `removed` files in them as deleted.
    async fn revise(
        &self,
        table: &TableMetadata,
        batch: &[Arc<ListedManifest>],
        removed: &HashMap<FileKey, LiveFile>,
    ) -> Result<Vec<Arc<ListedManifest>>> {
        let Some(first) = batch.first() else {
            return Ok(Vec::new());
        };
        let paths: HashSet<_> = batch.iter().map(|listed| &listed.path).collect();
        let mut leaving: Vec<_> = removed
            .iter()
            .filter(|(_, file)| paths.contains(&file.listed.path))
            .map(|(key, _)| *key)
            .collect();
        leaving.sort_unstable();
        let sources = batch
            .iter()
            .map(|listed| (listed.path.clone(), listed.first_row_id));
        let key = BatchKey {
            format_version: table.format_version(),
            sources: sources.collect(),
            removed: leaving,
        };
        if let Some(revised) = self.state().revised.get(&key) {
            return Ok(revised.clone());
        }

        let ids = &TypedSpec::new(table, first.spec_id)?.field_ids();
        let mut outputs = Vec::new();
        let read = |listed| async move {
            Ok::<_, Error>((self.manifests.manifest(listed, ids).await?, listed))
        };
        let mut manifests = pin!(stream::iter(batch).map(read).buffered(CONCURRENT_READS));
        while let Some((manifest, listed)) = manifests.try_next().await? {
            for entry in &manifest.0 {
                let output = OutputEntry::kept(&LiveFile {
                    entry: Arc::clone(entry),
                    listed: Arc::clone(listed),
                })?;
                outputs.push(if removed.contains_key(&entry.key()) {
                    output.removed_by(self.snapshot_id)
                } else {
                    output
                });
            }
        }
        let revised = self
            .write_manifests(table, first.spec_id, first.holds_deletes, outputs)
            .await?;
        self.state().revised.insert(key, revised.clone());
        Ok(revised)
    }

    /// Writes entries into as many manifests as the table's target size needs. They are sorted by
    /// partition first, so that each manifest covers a narrow range and scans can skip it.
    async fn write_manifests(
        &self,
        table: &TableMetadata,
        spec_id: i32,
        holds_deletes: bool,
        mut outputs: Vec<OutputEntry>,
    ) -> Result<Vec<Arc<ListedManifest>>> {
        if table.is_encrypted() || table.format_version() > 3 {
            return Err(ErrorKind::Unsupported
                .with("The table is encrypted, or of a format version above 3"));
        }
        outputs.sort_by(|a, b| a.entry.partition.cmp(&b.entry.partition));
        let writer = ManifestWriter {
            spec: TypedSpec::new(table, spec_id)?,
            version: table.format_version(),
            snapshot_id: self.snapshot_id,
            holds_deletes,
            target_bytes: merge::target_bytes(table),
        };
        let mut written = Vec::new();
        let mut remaining = &outputs[..];
        while !remaining.is_empty() {
            let path = self.new_path(table, Folder::Metadata, "", "-m0.avro")?;
            let EncodedManifest {
                listed,
                bytes,
                rest,
            } = writer.encode(path, remaining)?;
            self.storage
                .create(&self.manifests.locate(&listed.path)?, bytes.into())
                .await?;
            written.push(Arc::new(listed));
            remaining = rest;
        }
        Ok(written)
    }
}
