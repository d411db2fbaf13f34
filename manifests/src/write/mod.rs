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

mod append;
mod container;
mod list;
mod manifest;
mod merge;
mod naming;
mod partition;
mod revise;
mod summary;
mod whole;

use std::collections::{BTreeMap, HashMap, HashSet};

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

pub(crate) use manifest::OutputEntry;

pub use append::AppendMerger;
pub use merge::Merges;
pub(crate) use merge::reading_bytes;
pub(crate) use naming::Folder;
use naming::new_draft;
use nunatak_api_spec::management::Rewritten;
use nunatak_catalog::custody::Custody;
use nunatak_catalog::{Document, ErrorKind, Result, now_ms};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use nunatak_storage::{Draft, Storage};
pub(crate) use partition::TypedSpec;
use revise::BatchKey;
use tokio_util::task::TaskTracker;
use uuid::Uuid;
pub(crate) use whole::WholeSnapshot;

use crate::compact::{Grant, Workspace};
use crate::completeness::ShortLists;
use crate::manifest::Entry;
use crate::manifest_list::ListedManifest;
use crate::plan::{LiveFile, Manifests};
use crate::thread;

/// Writes the files of one new snapshot, over as many attempts as its commit takes.
pub struct Rewriter {
    pub manifests: Manifests,
    pub(crate) storage: Arc<Storage>,
    /// The id of the new snapshot. It is the same in every attempt, so the caller can find out
    /// whether a commit with an unknown outcome has succeeded.
    pub snapshot_id: i64,
    pub(crate) workspace: Workspace,
    /// Every thread and task that may still write a file. They outlive a caller that has gone, and
    /// the clean-up waits for them.
    pub(crate) writes: TaskTracker,
    short_lists: ShortLists,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Every file that the rewriter has begun to write.
    created: Vec<Draft>,
    /// The manifests that earlier attempts wrote. Reusing them makes a further attempt quick enough
    /// to get in between a busy writer's commits.
    revised: HashMap<BatchKey, Vec<Arc<ListedManifest>>>,
    /// The memory for proposals, while the caller keeps it.
    kept_memory: Weak<Grant>,
}

/// The memory for a rewriter's proposals, which goes back when this is dropped.
pub struct KeptMemory {
    _grant: Arc<Grant>,
}

/// How a new snapshot is to differ from the current one.
#[derive(Default)]
pub(crate) struct Revision {
    /// The paths of the manifests to rewrite. They must include those that hold the removed files.
    pub manifests: HashSet<String>,
    /// Every entry of the files to remove. A file that was appended twice has two.
    pub removed: Vec<LiveFile>,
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

/// Starts a snapshot that is to follow `parent` in the table's next commit. It has no summary yet.
fn snapshot_on(table: &TableMetadata, parent: &Snapshot, id: i64, list: &str) -> Result<Snapshot> {
    let version = table.format_version();
    Ok(Snapshot {
        sequence_number: (version > 1).then(|| table.last_sequence_number().saturating_add(1)),
        snapshot_id: id,
        parent_snapshot_id: Some(parent.snapshot_id),
        timestamp_ms: now_ms().max(parent.timestamp_ms),
        summary: None,
        manifest_list: Some(list.to_owned()),
        manifests: None,
        schema_id: Some(table.current_schema()?.schema_id),
        first_row_id: (version > 2).then(|| table.next_row_id()),
        added_rows: None,
        key_id: None,
        unknown: Default::default(),
    })
}

impl Rewriter {
    /// Starts a rewrite. It takes a [`Custody`], the proof that the table's files may be deleted,
    /// because the replaced files are deleted once their snapshots expire.
    pub fn in_custody(manifests: Manifests, custody: &Custody) -> Arc<Self> {
        Self::in_workspace(manifests, custody, &Workspace::unlimited())
    }

    /// Works like [`Self::in_custody`], and keeps to the workspace's memory.
    pub fn in_workspace(
        manifests: Manifests,
        custody: &Custody,
        workspace: &Workspace,
    ) -> Arc<Self> {
        Self::with_storage(manifests, Arc::clone(custody.storage()), workspace.clone())
    }

    /// Starts another snapshot of the same table, in the same custody. It keeps to the memory of
    /// `workspace`, and knows nothing of this rewriter's files.
    pub fn successor(&self, workspace: &Workspace) -> Arc<Self> {
        Self::with_storage(
            self.manifests.clone(),
            Arc::clone(&self.storage),
            workspace.clone(),
        )
    }

    #[deprecated(note = "it skips the custody check; use `Rewriter::in_custody`")]
    pub fn new(manifests: Manifests, storage: Arc<Storage>) -> Arc<Self> {
        Self::with_storage(manifests, storage, Workspace::unlimited())
    }

    pub(crate) fn with_storage(
        manifests: Manifests,
        storage: Arc<Storage>,
        workspace: Workspace,
    ) -> Arc<Self> {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Arc::new(Self {
            manifests,
            storage,
            snapshot_id: (high ^ low).cast_signed() & i64::MAX,
            workspace,
            writes: TaskTracker::new(),
            short_lists: ShortLists::default(),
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
        let draft = new_draft(&self.manifests, table, folder, prefix, suffix)?;
        let path = draft.path().to_owned();
        self.state().created.push(draft);
        Ok(path)
    }

    /// Moves the files with the given paths from another rewriter's record to this one's.
    pub(crate) fn take_files(&self, other: &Self, paths: &HashSet<&str>) {
        let is_wanted = |draft: &mut Draft| paths.contains(draft.path());
        let taken: Vec<_> = other.state().created.extract_if(.., is_wanted).collect();
        self.state().created.extend(taken);
    }

    /// Starts to write a file whose path is from [`Self::new_path`]. The write goes on even if the
    /// returned future is dropped, because a write that was cut off could land at any later time.
    pub(crate) fn create(
        &self,
        path: &str,
        bytes: Vec<u8>,
    ) -> Result<impl Future<Output = Result<()>> + use<>> {
        let storage = Arc::clone(&self.storage);
        let location = self.manifests.locate(path)?;
        let write = self
            .writes
            .spawn(async move { storage.create(&location, bytes.into()).await });
        Ok(async {
            let lost = |_| ErrorKind::Internal.with("Writing a manifest failed");
            Ok(write.await.map_err(lost)??)
        })
    }

    /// Deletes the files that this rewriter has written, except those that the `committed` snapshot
    /// names. It must not be called while the outcome of a commit is unknown.
    ///
    /// It first waits for the writes that are on their way, so any other call on this rewriter must
    /// have ended or been dropped.
    pub async fn clean_up(&self, committed: Option<&Proposal>) -> Result<()> {
        self.writes.close();
        self.writes.wait().await;
        let mut unused = std::mem::take(&mut self.state().created);
        unused.retain(|draft| {
            committed.is_none_or(|committed| !committed.needed.contains(draft.path()))
        });
        Ok(self.storage.discard(&unused).await?)
    }

    async fn memory_for(&self, table: &TableMetadata) -> Result<Arc<Grant>> {
        if let Some(kept) = self.state().kept_memory.upgrade() {
            return Ok(kept);
        }
        let wanted = reading_bytes(table, &self.manifests).await?;
        let memory = self.workspace.for_manifests(wanted.saturating_mul(2));
        Ok(Arc::new(memory.await?))
    }

    /// Waits for the memory that a proposal on top of `latest` needs. While the result is kept, no
    /// proposal waits for memory, so the caller can make one while it holds other writers back.
    pub async fn keep_memory(self: &Arc<Self>, latest: Arc<Document>) -> Result<KeptMemory> {
        let rewriter = Arc::clone(self);
        let grant = thread::run(async move || rewriter.memory_for(latest.table()?).await).await?;
        self.state().kept_memory = Arc::downgrade(&grant);
        Ok(KeptMemory { _grant: grant })
    }

    /// Runs the work of one proposal on a thread that may block. It is given the table, and the
    /// memory for the manifests that it reads and for those that it writes.
    pub(crate) async fn proposing<T: Send + 'static>(
        self: &Arc<Self>,
        latest: Arc<Document>,
        work: impl AsyncFnOnce(&Self, &TableMetadata, usize) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let rewriter = Arc::clone(self);
        let in_progress = self.writes.token();
        thread::run(async move || {
            let _in_progress = in_progress;
            let table = latest.table()?;
            let memory = rewriter.memory_for(table).await?;
            work(&rewriter, table, memory.bytes()).await
        })
        .await
    }

    /// Applies a revision to the table's current snapshot. Returns `None` if that snapshot has none
    /// of the manifests to rewrite. `room` is the memory that it may use.
    pub(crate) async fn propose(
        &self,
        table: &TableMetadata,
        revision: Revision,
        room: usize,
    ) -> Result<Option<Proposal>> {
        let Some(parent) = table.current_snapshot() else {
            return Ok(None);
        };
        let current = self.manifests.list(table, &parent).await?;
        self.short_lists
            .check_current(table, &current, &self.manifests)
            .await?;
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
        let new = self.write_revision(table, &revision, &old, room).await?;

        let added: Vec<&Entry> = revision
            .added
            .values()
            .flatten()
            .map(|output| &*output.entry)
            .collect();
        let removed: Vec<&Entry> = revision.removed.iter().map(|file| &*file.entry).collect();
        let list = self.new_path(
            table,
            Folder::Metadata,
            &format!("snap-{}-", self.snapshot_id),
            ".avro",
        )?;
        let listed = [&new[..], &kept].concat();
        let mut snapshot = snapshot_on(table, &parent, self.snapshot_id, &list)?;
        let before = parent.summary.as_ref();
        snapshot.summary = Some(summary::of_replacement(before, &added, &removed, &listed));
        let (_, bytes) = list::encode(table, &listed, &mut snapshot)?;
        self.create(&list, bytes)?.await?;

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
}
