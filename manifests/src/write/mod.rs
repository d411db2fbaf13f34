//! Makes a snapshot that has the same rows as the current one, in other files or other manifests.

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
pub(crate) use manifest::Line;
use manifest::ManifestWriter;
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
use crate::manifest_list::Listed;
use crate::plan::{File, Manifests, READS_AT_ONCE};

/// Writes the files of one new snapshot, over as many attempts as its commit takes.
pub struct Rewriter {
    pub manifests: Manifests,
    pub(crate) storage: Arc<Storage>,
    pub snapshot_id: i64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Every file that it has begun to write.
    created: Vec<Draft>,
    /// With the manifests of earlier attempts, another is quick enough to get in between a busy writer's commits.
    revised: HashMap<Recipe, Vec<Arc<Listed>>>,
}

/// A format version, some manifests with their first row ids, and the files that are removed from them.
type Recipe = (u8, Vec<(String, Option<i64>)>, Vec<FileKey>);

/// How a new snapshot is to differ from the current one.
#[derive(Default)]
pub(crate) struct Revision {
    /// To be written anew. They include those of the files that are removed.
    pub manifests: HashSet<String>,
    pub removed: HashMap<FileKey, File>,
    /// By spec.
    pub added: BTreeMap<i32, Vec<Line>>,
}

pub struct Proposal {
    pub snapshot: Snapshot,
    pub rewritten: Rewritten,
    /// The files that it names.
    needed: HashSet<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Folder {
    Data,
    Metadata,
}

impl Rewriter {
    /// It takes a custody, because the files that it replaces are deleted once their snapshots expire.
    pub fn in_custody(manifests: Manifests, custody: &Custody) -> Arc<Self> {
        Self::on(manifests, Arc::clone(custody.storage()))
    }

    #[deprecated(note = "it skips the custody check; use `Rewriter::in_custody`")]
    pub fn new(manifests: Manifests, storage: Arc<Storage>) -> Arc<Self> {
        Self::on(manifests, storage)
    }

    fn on(manifests: Manifests, storage: Arc<Storage>) -> Arc<Self> {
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

    pub(crate) fn new_path(
        &self,
        table: &TableMetadata,
        folder: Folder,
        prefix: &str,
        suffix: &str,
    ) -> Result<String> {
        let (own, usual) = match (folder, write_paths(table.properties())) {
            (Folder::Data, [own, _]) => (own, "/data"),
            (Folder::Metadata, [_, own]) => (own, "/metadata"),
        };
        let (base, below) = own.map_or((table.location(), usual), |own| (own, ""));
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

    /// Deletes what it has written and the committed snapshot, if any, does not name. It must not be called while a
    /// commit's outcome is unknown.
    pub async fn clean_up(&self, committed: Option<&Proposal>) -> Result<()> {
        let mut unused = std::mem::take(&mut self.state().created);
        unused.retain(|draft| {
            committed.is_none_or(|committed| !committed.needed.contains(draft.path()))
        });
        Ok(self.storage.discard(&unused).await?)
    }

    /// `None` if that changes nothing.
    pub(crate) async fn propose(
        &self,
        table: &TableMetadata,
        revision: Revision,
    ) -> Result<Option<Proposal>> {
        let Some(parent) = table.current_snapshot() else {
            return Ok(None);
        };
        let current = self.manifests.list(&parent).await?;
        crate::reachable::check_whole(&current, &parent)?;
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
        for (spec_id, lines) in &revision.added {
            new.extend(
                self.write_manifests(table, *spec_id, false, lines.clone())
                    .await?,
            );
        }
        for batch in merge::batches(old.iter().cloned()) {
            new.extend(self.revise(table, &batch, &revision.removed).await?);
        }

        let added: Vec<&Entry> = revision
            .added
            .values()
            .flatten()
            .map(|line| &*line.entry)
            .collect();
        let removed: Vec<&Entry> = revision.removed.values().map(|file| &*file.entry).collect();
        let list = self.new_path(
            table,
            Folder::Metadata,
            &format!("snap-{}-", self.snapshot_id),
            ".avro",
        )?;
        let mut snapshot = Snapshot {
            sequence_number: (table.format_version() > 1)
                .then(|| table.last_sequence_number().saturating_add(1)),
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
            first_row_id: (table.format_version() > 2).then(|| table.next_row_id()),
            added_rows: None,
            key_id: None,
            unknown: Default::default(),
        };
        let bytes = list::encode(table, &[&new[..], &kept].concat(), &mut snapshot)?;
        self.storage
            .create(&self.manifests.locate(&list)?, bytes.into())
            .await?;

        let data = removed.iter().filter(|file| file.deletes.is_none());
        let rewritten = Rewritten {
            data_files: data.clone().count() as u64,
            bytes: data
                .clone()
                .map(|file| file.size.unsigned_abs())
                .fold(0, u64::saturating_add),
            delete_files: (removed.len() - data.count()) as u64,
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

    /// Writes a batch of manifests anew.
    async fn revise(
        &self,
        table: &TableMetadata,
        batch: &[Arc<Listed>],
        removed: &HashMap<FileKey, File>,
    ) -> Result<Vec<Arc<Listed>>> {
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
        let key = (table.format_version(), sources.collect(), leaving);
        if let Some(revised) = self.state().revised.get(&key) {
            return Ok(revised.clone());
        }

        let ids = &TypedSpec::new(table, first.spec_id)?.field_ids();
        let mut lines = Vec::new();
        let read = |listed| async move {
            Ok::<_, Error>((self.manifests.manifest(listed, ids).await?, listed))
        };
        let mut manifests = pin!(stream::iter(batch).map(read).buffered(READS_AT_ONCE));
        while let Some((manifest, listed)) = manifests.try_next().await? {
            for entry in &manifest.0 {
                let line = Line::kept(&File {
                    entry: Arc::clone(entry),
                    listed: Arc::clone(listed),
                })?;
                lines.push(if removed.contains_key(&entry.key()) {
                    line.removed_by(self.snapshot_id)
                } else {
                    line
                });
            }
        }
        let revised = self
            .write_manifests(table, first.spec_id, first.holds_deletes, lines)
            .await?;
        self.state().revised.insert(key, revised.clone());
        Ok(revised)
    }

    async fn write_manifests(
        &self,
        table: &TableMetadata,
        spec_id: i32,
        holds_deletes: bool,
        mut lines: Vec<Line>,
    ) -> Result<Vec<Arc<Listed>>> {
        if table.is_encrypted() || table.format_version() > 3 {
            return Err(ErrorKind::Unsupported
                .with("The table is encrypted, or of a format version above 3"));
        }
        lines.sort_by(|a, b| a.entry.partition.cmp(&b.entry.partition));
        let writer = ManifestWriter {
            spec: TypedSpec::new(table, spec_id)?,
            version: table.format_version(),
            snapshot_id: self.snapshot_id,
            holds_deletes,
            target_bytes: merge::target_bytes(table),
        };
        let mut written = Vec::new();
        let mut remaining = &lines[..];
        while !remaining.is_empty() {
            let (listed, bytes, rest) = writer.next(
                self.new_path(table, Folder::Metadata, "", "-m0.avro")?,
                remaining,
            )?;
            self.storage
                .create(&self.manifests.locate(&listed.path)?, bytes.into())
                .await?;
            written.push(Arc::new(listed));
            remaining = rest;
        }
        Ok(written)
    }
}
