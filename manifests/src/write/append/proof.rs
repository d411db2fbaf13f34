//! Proves from its manifests that a snapshot only adds data files to its parent.
//!
//! The snapshot's list is compared with its parent's. A client may have merged manifests, so some
//! of the parent's may be missing. The new manifests must then carry over exactly the files of
//! those, and any other entry must be a data file that this snapshot adds.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use nunatak_catalog::{Error, ErrorKind, Result, cpu};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use xxhash_rust::xxh3::xxh3_128;

use crate::manifest::{Entry, Manifest};
use crate::manifest_list::{ListedManifest, ManifestList};
use crate::plan::Manifests;
use crate::write::TypedSpec;
use crate::write::summary::Additions;

const READS_AT_ONCE: usize = 32;

/// How a snapshot that only appends differs from its parent.
pub(super) struct Proof {
    pub new: Vec<NewManifest>,
    /// The parent's manifests whose files are now in the new ones.
    pub replaced: Vec<Arc<ListedManifest>>,
    pub additions: Additions,
}

/// A manifest that the snapshot's client has written.
pub(super) struct NewManifest {
    pub listed: Arc<ListedManifest>,
    pub adds_files: bool,
    pub carries_files_over: bool,
    /// Whether its added files take their sequence numbers and row ids from the list, so that it can
    /// serve a snapshot with others.
    pub inherits: bool,
    carried: Digest,
    additions: Additions,
}

/// Stands for a set of entries, in any order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Digest(u128);

/// The reason completes the sentence "The append was not merged, since …".
fn doubt(reason: &str) -> Error {
    ErrorKind::CommitFailed.with(reason)
}

fn not_an_append() -> Error {
    doubt("its manifests do more than add data files")
}

impl Digest {
    /// Covers all that decides which rows the file has, and which deletes apply to them.
    fn of(entry: &Entry, listed: &ListedManifest, first_row_id: Option<i64>) -> Self {
        let numbers = [
            entry.added_by(listed),
            entry.sequence_number(listed),
            entry.file_sequence_number(listed),
            first_row_id,
            Some(entry.records),
            Some(listed.spec_id.into()),
            Some(listed.holds_deletes.into()),
        ];
        let numbers = numbers.map(|number| number.unwrap_or(i64::MIN).to_le_bytes());
        Self(xxh3_128(
            &[&entry.key().bytes(), numbers.as_flattened()].concat(),
        ))
    }

    fn plus(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }
}

pub(super) async fn read_manifest(
    manifests: &Manifests,
    table: &TableMetadata,
    listed: &Arc<ListedManifest>,
) -> Result<Arc<Manifest>> {
    let partition_ids = TypedSpec::new(table, listed.spec_id)?.field_ids();
    manifests.manifest(listed, &partition_ids).await
}

/// Reads manifests a few at a time, and keeps only what `examine` makes of each.
pub(super) async fn examine_each<T>(
    manifests: &Manifests,
    table: &TableMetadata,
    listed: Vec<Arc<ListedManifest>>,
    examine: impl Fn(Arc<ListedManifest>, &Manifest) -> Result<T>,
) -> Result<Vec<T>> {
    let examine = &examine;
    let read = |listed: Arc<ListedManifest>| async move {
        let manifest = read_manifest(manifests, table, &listed).await?;
        cpu::run(manifest.0.len() * 32, || examine(listed, &manifest))
    };
    let reads = stream::iter(listed).map(read);
    reads.buffered(READS_AT_ONCE).try_collect().await
}

impl NewManifest {
    fn examine(
        snapshot: &Snapshot,
        listed: Arc<ListedManifest>,
        manifest: &Manifest,
    ) -> Result<Self> {
        let mut carried = Digest::default();
        let mut additions = Additions::default();
        let mut carried_rows = 0i64;
        let mut inherits = true;
        for entry in &manifest.0 {
            if !entry.is_added {
                carried = carried.plus(Digest::of(entry, &listed, entry.own_first_row_id()));
                carried_rows = carried_rows.saturating_add(entry.records);
                continue;
            }
            if !is_new_data(entry, &listed, snapshot) {
                return Err(not_an_append());
            }
            inherits &= entry.inherits_its_numbers();
            additions = additions.plus(Additions::of(entry));
        }
        // Row ids are handed out by the counts, and only they show the entries of deleted files.
        let carried_files = manifest.0.len() as i64 - additions.files;
        let found = [
            (additions.files, additions.records),
            (carried_files, carried_rows),
            (0, 0),
        ];
        let promised = listed.counts;
        if promised.map(|counts| counts.map(|count| (count.files.into(), count.rows)))
            != Some(found)
        {
            return Err(not_an_append());
        }
        Ok(Self {
            listed,
            adds_files: additions.files > 0,
            carries_files_over: carried_files > 0,
            inherits,
            carried,
            additions,
        })
    }
}

/// A file with an earlier sequence number or row id would hold rows that the table has had before.
fn is_new_data(entry: &Entry, listed: &ListedManifest, snapshot: &Snapshot) -> bool {
    let number = Some(snapshot.sequence_number.unwrap_or(0));
    let has_new_row_ids = |id: i64| snapshot.first_row_id.is_none_or(|first| id >= first);
    entry.deletes.is_none()
        && entry.added_by(listed) == Some(snapshot.snapshot_id)
        && (entry.inherits_its_numbers() || entry.sequence_number(listed) == number)
        && entry.own_first_row_id().is_none_or(has_new_row_ids)
}

fn paths_in(list: &ManifestList) -> HashSet<&str> {
    list.0.iter().map(|listed| listed.path.as_str()).collect()
}

/// `parent` is the snapshot that the client has built on, if `table` has that.
pub(super) async fn prove(
    manifests: &Manifests,
    table: &TableMetadata,
    snapshot: &Snapshot,
    parent: Option<&Snapshot>,
) -> Result<Proof> {
    let parents_list = async {
        match (parent, snapshot.parent_snapshot_id) {
            (Some(parent), _) => manifests.list(table, parent).await,
            (None, None) => Ok(Arc::new(ManifestList(Vec::new()))),
            (None, Some(_)) => Err(doubt("its parent has expired")),
        }
    };
    let is_own = |listed: &&Arc<ListedManifest>| listed.added_by == Some(snapshot.snapshot_id);
    let own_manifests = async {
        let list = manifests.list(table, snapshot).await?;
        let own = list.0.iter().filter(is_own).cloned().collect();
        let examine = |listed, manifest: &_| NewManifest::examine(snapshot, listed, manifest);
        let new = examine_each(manifests, table, own, examine).await?;
        Ok::<_, Error>((list, new))
    };
    // Both run to their end, so that even a try that fails leaves its files in the cache.
    let (before, after) = future::join(parents_list, own_manifests).await;
    let (before, (after, new)) = (before?, after?);

    let paths_before = paths_in(&before);
    let paths_after = paths_in(&after);
    let is_misplaced = |listed| is_own(&listed) == paths_before.contains(listed.path.as_str());
    if paths_after.len() != after.0.len() || after.0.iter().any(is_misplaced) {
        return Err(not_an_append());
    }
    let is_replaced = |listed: &&Arc<ListedManifest>| {
        listed.live_files != Some(0) && !paths_after.contains(listed.path.as_str())
    };
    let replaced: Vec<_> = before.0.iter().filter(is_replaced).cloned().collect();
    let digest = |listed: Arc<ListedManifest>, manifest: &Manifest| {
        let entries = manifest.0.iter();
        let each = entries.map(|entry| Digest::of(entry, &listed, entry.first_row_id(&listed)));
        Ok(each.fold(Digest::default(), Digest::plus))
    };
    let to_carry = examine_each(manifests, table, replaced.clone(), digest).await?;
    let to_carry = to_carry.into_iter().fold(Digest::default(), Digest::plus);
    let carried = new.iter().map(|manifest| manifest.carried);
    if carried.fold(Digest::default(), Digest::plus) != to_carry {
        return Err(not_an_append());
    }
    let additions = new.iter().map(|manifest| manifest.additions);
    Ok(Proof {
        additions: additions.fold(Additions::default(), Additions::plus),
        new,
        replaced,
    })
}
