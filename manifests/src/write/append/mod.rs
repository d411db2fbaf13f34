//! Makes a client's append anew on a later snapshot, as the client's own retry would.
//!
//! The new manifest list names the new parent's manifests, and those that the client has written.
//! A client's manifest is written again only if it cannot serve: if it spells out numbers that have
//! changed, or has merged manifests that the new parent no longer has. When the parent has many small
//! manifests, they are merged too.
//!
//! After a commit, clients delete the manifests that they wrote and that the committed list does not
//! name, and any list of theirs but the committed one. So nothing of the client's may be used that
//! its own last list does not name, and nothing may depend on that list itself.

mod proof;
mod shorten;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::join;
use nunatak_catalog::memory::{reserved_bytes, working};
use nunatak_catalog::{ContentHash, ErrorKind, Merge, Merger, MetadataCache, Rebased, Result, cpu};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::{Append, TableMetadata};
use nunatak_storage::{Draft, TableReader};

use self::proof::{NewManifest, Proof, prove, read_manifest};
use super::manifest::{ManifestWriter, OutputEntry, UNASSIGNED};
use super::{Folder, TypedSpec, list, merge, new_draft, snapshot_on, summary};
use crate::manifest_list::{ListedManifest, ManifestList};
use crate::plan::Manifests;

/// Encoding one row of a list, or one entry, takes as long as parsing this much JSON.
const WORK_FOR_A_ROW: usize = 1000;

/// Merges the appends to the tables of one catalog.
pub struct AppendMerger {
    cache: Arc<MetadataCache>,
    catalog: ContentHash,
}

impl AppendMerger {
    /// `catalog` tells this version of the catalog from any other that shares the cache.
    pub fn new(cache: Arc<MetadataCache>, catalog: ContentHash) -> Self {
        Self { cache, catalog }
    }
}

impl Merger for AppendMerger {
    fn begin(&self, table: &TableMetadata, reader: TableReader) -> Box<dyn Merge> {
        // A copy of a table has its UUID, but no two tables have the same location.
        let identity = format!("{:?}", (self.catalog, table.uuid(), table.location()));
        Box::new(Merges {
            manifests: Manifests {
                reader: Arc::new(reader),
                cache: Arc::clone(&self.cache),
                table: ContentHash::of(identity.as_bytes()),
            },
            proofs: Mutex::default(),
            made: Vec::new(),
            unwritten: HashSet::new(),
            has_failed_to_shorten: false,
        })
    }
}

/// All that a proof takes from the snapshots of an append.
#[derive(PartialEq, Eq, Hash)]
struct ProofKey(Vec<(Option<String>, [Option<i64>; 4])>);

/// One for each snapshot of an append.
type Proofs = Arc<[Proof]>;

struct Merges {
    manifests: Manifests,
    proofs: Mutex<HashMap<ProofKey, Result<Proofs>>>,
    /// The snapshots that have been made here, with their lists, which are not in storage yet.
    made: Vec<(Snapshot, Arc<ManifestList>)>,
    /// The paths of the manifests that have been made here, and are not in storage yet.
    unwritten: HashSet<String>,
    has_failed_to_shorten: bool,
}

/// The manifests that take the place of some small ones.
#[derive(Default)]
struct Shortened {
    new: Vec<Arc<ListedManifest>>,
    files: Vec<(Draft, Bytes)>,
    replaced: usize,
}

impl ProofKey {
    fn of(append: &Append<'_>) -> Self {
        let part = |snapshot: &&Snapshot| {
            let numbers = [
                Some(snapshot.snapshot_id),
                snapshot.parent_snapshot_id,
                snapshot.sequence_number,
                snapshot.first_row_id,
            ];
            (snapshot.manifest_list.clone(), numbers)
        };
        Self(append.snapshots().iter().map(part).collect())
    }
}

#[async_trait]
impl Merge for Merges {
    async fn prepare(&self, table: &TableMetadata, append: &Append<'_>) {
        let heads_list = async {
            if let Some(head) = append.head_in(table) {
                // This is read again when it is needed, and any error is reported then.
                let _ = self.list_of(table, &head).await;
            }
        };
        let _ = join(self.proofs_of(table, append), heads_list).await;
    }

    async fn rebase(
        &mut self,
        table: &TableMetadata,
        append: &Append<'_>,
        mut parent: Snapshot,
    ) -> Result<Rebased> {
        let proofs = self.proofs_of(table, append).await?;
        let mut rebased = Rebased::default();
        for (sent, proof) in append.snapshots().iter().zip(&*proofs) {
            parent = self
                .rebase_one(table, sent, proof, &parent, &mut rebased)
                .await?;
            rebased.snapshots.push(parent.clone());
        }
        Ok(rebased)
    }

    async fn finish(&mut self) {
        if let Some((snapshot, list)) = self.made.pop() {
            self.manifests.remember_list(&snapshot, &list).await;
        }
    }
}

fn add_file(files: &mut Vec<(Draft, Bytes)>, draft: Draft, bytes: Vec<u8>) {
    let memory = working().count(bytes.capacity());
    let bytes = reserved_bytes(bytes.into(), memory);
    files.push((draft, bytes));
}

/// Whether the client's merging of manifests still holds: `current` has each one that it replaced,
/// and gives their files the same numbers. If that work were always dropped, the lists of a busy
/// table would never get shorter.
fn can_keep_merging(proof: &Proof, current: &ManifestList) -> bool {
    if proof.replaced.is_empty() || !proof.new.iter().all(|new| new.inherits) {
        return false;
    }
    fn inherited(listed: &Arc<ListedManifest>) -> (&str, i64, Option<i64>, Option<i64>) {
        let ListedManifest {
            path,
            sequence_number,
            added_by,
            first_row_id,
            ..
        } = &**listed;
        (path, *sequence_number, *added_by, *first_row_id)
    }
    let present: HashSet<_> = current.0.iter().map(inherited).collect();
    let mut replaced = proof.replaced.iter();
    replaced.all(|listed| present.contains(&inherited(listed)))
}

impl NewManifest {
    /// Returns the manifest's row for a list that will give it new numbers.
    fn renumbered(&self) -> ListedManifest {
        let mut listed = ListedManifest::clone(&self.listed);
        listed.sequence_number = UNASSIGNED;
        listed.first_row_id = None;
        if !self.carries_files_over {
            listed.min_sequence_number = UNASSIGNED;
        }
        listed
    }
}

impl Merges {
    fn known_proofs(&self) -> MutexGuard<'_, HashMap<ProofKey, Result<Proofs>>> {
        self.proofs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn proofs_of(&self, table: &TableMetadata, append: &Append<'_>) -> Result<Proofs> {
        let key = ProofKey::of(append);
        if let Some(known) = self.known_proofs().get(&key) {
            return known.clone();
        }
        let proofs = self.prove_all(table, append.snapshots()).await;
        self.known_proofs().insert(key, proofs.clone());
        proofs
    }

    async fn prove_all(&self, table: &TableMetadata, snapshots: &[&Snapshot]) -> Result<Proofs> {
        let base = snapshots.first().and_then(|first| first.parent_snapshot_id);
        let base = base.and_then(|id| table.lineage(id).next());
        let mut parent = base.as_ref();
        let mut proofs = Vec::new();
        for snapshot in snapshots {
            proofs.push(prove(&self.manifests, table, snapshot, parent).await?);
            parent = Some(snapshot);
        }
        Ok(proofs.into())
    }

    async fn list_of(&self, table: &TableMetadata, of: &Snapshot) -> Result<Arc<ManifestList>> {
        let mut made = self.made.iter();
        match made.rfind(|(made, _)| made.manifest_list == of.manifest_list) {
            Some((_, list)) => Ok(Arc::clone(list)),
            None => self.manifests.list(table, of).await,
        }
    }

    fn new_draft(&self, table: &TableMetadata, prefix: &str, suffix: &str) -> Result<Draft> {
        new_draft(&self.manifests, table, Folder::Metadata, prefix, suffix)
    }

    /// Makes `sent` anew on `parent`. `rebased` has the earlier snapshots of its append, which the
    /// table lacks, and gets the new files.
    async fn rebase_one(
        &mut self,
        table: &TableMetadata,
        sent: &Snapshot,
        proof: &Proof,
        parent: &Snapshot,
        rebased: &mut Rebased,
    ) -> Result<Snapshot> {
        let spec_id = table.default_spec()?.spec_id;
        let mut adding = proof.new.iter().filter(|new| new.adds_files);
        if adding.any(|new| new.listed.spec_id != spec_id) {
            return Err(ErrorKind::CommitFailed.with("its files have another partition spec"));
        }
        let draft = self.new_draft(table, &format!("snap-{}-", sent.snapshot_id), ".avro")?;
        let mut snapshot = snapshot_on(table, parent, sent.snapshot_id, draft.path())?;
        snapshot.unknown = sent.unknown.clone();
        if let Some(earlier) = rebased.snapshots.last() {
            let row_ids = earlier.first_row_id.zip(earlier.added_rows);
            snapshot.first_row_id = row_ids.map(|(first, count)| first.saturating_add(count));
            snapshot.sequence_number = earlier.sequence_number.map(|last| last.saturating_add(1));
        }

        let current = self.list_of(table, parent).await?;
        let keeps_merging = can_keep_merging(proof, &current);
        let mut listed = Vec::new();
        for new in &proof.new {
            if keeps_merging || (new.inherits && !new.carries_files_over) {
                listed.push(Arc::new(new.renumbered()));
            } else if new.adds_files {
                listed.extend(self.rewrite(table, new, &snapshot, rebased).await?);
            }
        }
        let replaced = proof.replaced.iter().filter(|_| keeps_merging);
        let replaced: HashSet<_> = replaced.map(|listed| &listed.path).collect();
        let stays = |listed: &&Arc<ListedManifest>| {
            listed.live_files != Some(0) && !replaced.contains(&listed.path)
        };
        let mut kept: Vec<_> = current.0.iter().filter(stays).cloned().collect();
        // Spark's streaming read stops after as many files as the snapshot adds, so those come first.
        let shortened = self
            .try_to_shorten(table, sent.snapshot_id, &mut kept)
            .await;
        listed.extend(shortened.new);
        rebased.files.extend(shortened.files);

        let manifests = [
            listed.len(),
            kept.len(),
            replaced.len() + shortened.replaced,
        ];
        listed.extend(kept);
        snapshot.summary = Some(summary::of_append(sent, parent, proof.additions, manifests));
        let encode = || list::encode(table, &listed, &mut snapshot);
        let (list, bytes) = cpu::run(listed.len() * WORK_FOR_A_ROW, encode)?;
        add_file(&mut rebased.files, draft, bytes);
        self.made.push((snapshot.clone(), Arc::new(list)));
        Ok(snapshot)
    }

    /// An append does not depend on the table's other manifests. So if they cannot be merged, the list
    /// stays as long as it is, and the group's other appends do not try again.
    async fn try_to_shorten(
        &mut self,
        table: &TableMetadata,
        snapshot_id: i64,
        kept: &mut Vec<Arc<ListedManifest>>,
    ) -> Shortened {
        if self.has_failed_to_shorten {
            return Shortened::default();
        }
        let shortened = self.shorten(table, snapshot_id, kept).await;
        shortened.unwrap_or_else(|error| {
            tracing::warn!(table = table.location(), %error, "cannot merge small manifests");
            self.has_failed_to_shorten = true;
            Shortened::default()
        })
    }

    /// Merges small manifests, and takes them out of `kept`.
    async fn shorten(
        &mut self,
        table: &TableMetadata,
        snapshot_id: i64,
        kept: &mut Vec<Arc<ListedManifest>>,
    ) -> Result<Shortened> {
        let is_stored = |listed: &&Arc<ListedManifest>| !self.unwritten.contains(&listed.path);
        let small = shorten::choose(table, kept.iter().filter(is_stored))?;
        let outputs = shorten::carry_over(&self.manifests, table, small.clone()).await?;
        let mut files = Vec::new();
        let new = self.encode(table, snapshot_id, &outputs, &mut files)?;
        let paths: HashSet<_> = small.iter().map(|listed| &listed.path).collect();
        kept.retain(|listed| !paths.contains(&listed.path));
        Ok(Shortened {
            new,
            files,
            replaced: small.len(),
        })
    }

    /// Makes manifests that have only the files which `new` adds.
    async fn rewrite(
        &mut self,
        table: &TableMetadata,
        new: &NewManifest,
        snapshot: &Snapshot,
        rebased: &mut Rebased,
    ) -> Result<Vec<Arc<ListedManifest>>> {
        let id = snapshot.snapshot_id;
        let number = snapshot.sequence_number.unwrap_or(0);
        let manifest = read_manifest(&self.manifests, table, &new.listed).await?;
        let added = manifest.0.iter().filter(|entry| entry.is_added);
        let outputs: Vec<_> = added
            .map(|entry| OutputEntry::added(Arc::clone(entry), id, number))
            .collect();
        self.encode(table, id, &outputs, &mut rebased.files)
    }

    /// Makes manifests of data files in the table's default partition spec.
    fn encode(
        &mut self,
        table: &TableMetadata,
        snapshot_id: i64,
        outputs: &[OutputEntry],
        files: &mut Vec<(Draft, Bytes)>,
    ) -> Result<Vec<Arc<ListedManifest>>> {
        if outputs.is_empty() {
            return Ok(Vec::new());
        }
        let writer = ManifestWriter {
            spec: TypedSpec::new(table, table.default_spec()?.spec_id)?,
            version: table.format_version(),
            snapshot_id,
            holds_deletes: false,
            target_bytes: merge::target_bytes(table),
        };
        let mut listed = Vec::new();
        let mut remaining = outputs;
        while !remaining.is_empty() {
            let draft = self.new_draft(table, "", "-m0.avro")?;
            let encode = || writer.encode(draft.path().to_owned(), remaining);
            let encoded = cpu::run(remaining.len() * WORK_FOR_A_ROW, encode)?;
            add_file(files, draft, encoded.bytes);
            self.unwritten.insert(encoded.listed.path.clone());
            listed.push(Arc::new(encoded.listed));
            remaining = encoded.rest;
        }
        Ok(listed)
    }
}
