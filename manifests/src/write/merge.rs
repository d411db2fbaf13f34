//! Chooses small manifests to merge, and groups manifests into the batches that are rewritten
//! together.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use nunatak_catalog::{Document, Result};
use nunatak_metadata::properties::size;
use nunatak_metadata::table::TableMetadata;

use super::{Proposal, Revision, Rewriter};
use crate::manifest_list::ListedManifest;
use crate::plan::Manifests;
use crate::{Workspace, thread};

/// A batch is limited because its entries are held in memory, to be sorted by partition.
const MAX_FILES_IN_BATCH: i64 = 100_000;
/// A parsed entry takes about this much, and this much more for each column that has statistics.
const ENTRY_BYTES: usize = 512;
const COLUMN_BYTES: usize = 96;
/// A manifest seldom grows by more than this factor when it is parsed.
const GROWTH: usize = 16;
/// What reading or writing manifests takes beside their entries.
const BUFFER_BYTES: usize = 1 << 20;

/// Guesses what a table's manifests take once they are parsed.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    entry_bytes: usize,
}

impl Sizes {
    pub fn of(table: &TableMetadata) -> Result<Self> {
        let columns = table.current_schema()?.columns().all.len();
        Ok(Self {
            entry_bytes: ENTRY_BYTES + columns * COLUMN_BYTES,
        })
    }

    /// Either guess alone can be far too high: the length of a small manifest is mostly its header,
    /// and few of a wide table's columns have statistics.
    pub fn parsed(self, listed: &ListedManifest) -> usize {
        let count = |number: i64| usize::try_from(number).unwrap_or(usize::MAX);

        let by_length = count(listed.length).saturating_mul(GROWTH);
        let Some(files) = listed.live_files.map(count) else {
            return by_length;
        };
        // A list that overstates its counts is no reason to believe in more entries than bytes.
        let least = files.min(count(listed.length)).saturating_mul(ENTRY_BYTES);
        by_length
            .min(files.saturating_mul(self.entry_bytes))
            .max(least)
    }

    /// Adds the file itself, which is in memory while it is parsed.
    pub fn while_read(self, listed: &ListedManifest) -> usize {
        let length = usize::try_from(listed.length).unwrap_or(usize::MAX);
        self.parsed(listed).saturating_add(length)
    }
}

/// Returns the memory that it would take to have all the manifests of the current snapshot at hand.
pub(crate) async fn reading_bytes(table: &TableMetadata, manifests: &Manifests) -> Result<usize> {
    let Some(snapshot) = table.current_snapshot() else {
        return Ok(0);
    };
    let sizes = Sizes::of(table)?;
    let list = manifests.list(table, &snapshot).await?;
    let each = list.0.iter().map(|listed| sizes.while_read(listed));
    Ok(each.fold(BUFFER_BYTES, usize::saturating_add))
}

pub(super) fn target_bytes(table: &TableMetadata) -> u64 {
    size(table.properties(), "commit.manifest.target-size-bytes").unwrap_or(8 << 20)
}

/// Groups manifests so that each batch has one partition spec, and either data or deletes. A batch
/// of several manifests takes up to half of `room`, which leaves the rest for reading and writing.
pub(super) fn batches(
    manifests: impl Iterator<Item = Arc<ListedManifest>>,
    sizes: Sizes,
    room: usize,
) -> Vec<Vec<Arc<ListedManifest>>> {
    let mut open = BTreeMap::<_, (Vec<_>, i64, usize)>::new();
    let mut full = Vec::new();
    for listed in manifests {
        let (batch, files, bytes) = open
            .entry((listed.holds_deletes, listed.spec_id))
            .or_default();
        if !batch.is_empty() && bytes.saturating_add(sizes.parsed(&listed)) > room / 2 {
            full.push(std::mem::take(batch));
            *files = 0;
            *bytes = 0;
        }
        *bytes = bytes.saturating_add(sizes.parsed(&listed));
        *files = files.saturating_add(listed.live_files.unwrap_or(0));
        batch.push(listed);
        if *files >= MAX_FILES_IN_BATCH {
            full.push(std::mem::take(batch));
            *files = 0;
            *bytes = 0;
        }
    }
    full.extend(
        open.into_values()
            .map(|(batch, ..)| batch)
            .filter(|batch| !batch.is_empty()),
    );
    full
}

/// The paths of the manifests that are worth merging.
#[derive(Clone)]
pub struct Merges(HashSet<String>);

impl Merges {
    /// Chooses those manifests of the current snapshot that are below half of the table's target
    /// size, and have another such manifest in their batch.
    pub async fn select(table: &TableMetadata, manifests: &Manifests) -> Result<Self> {
        Self::select_for(&Workspace::unlimited(), table, manifests).await
    }

    /// Works like [`Self::select`], but leaves out the manifests that are too large to be merged
    /// with another within the workspace's memory.
    pub async fn select_within(
        workspace: &Workspace,
        table: Arc<Document>,
        manifests: Manifests,
    ) -> Result<Self> {
        let workspace = workspace.clone();
        thread::run(async move || Self::select_for(&workspace, table.table()?, &manifests).await)
            .await
    }

    async fn select_for(
        workspace: &Workspace,
        table: &TableMetadata,
        manifests: &Manifests,
    ) -> Result<Self> {
        let Some(snapshot) = table.current_snapshot() else {
            return Ok(Self(HashSet::new()));
        };
        let list = manifests.list(table, &snapshot).await?;
        let target = target_bytes(table);
        let sizes = Sizes::of(table)?;
        let room = workspace.most_for_manifests();
        let small = list.0.iter().filter(|listed| {
            listed.live_files != Some(0)
                && listed.length.unsigned_abs() < target / 2
                && sizes.parsed(listed) <= room / 4
        });
        let worthwhile = batches(small.cloned(), sizes, room)
            .into_iter()
            .filter(|batch| batch.len() > 1);
        Ok(Self(
            worthwhile
                .flatten()
                .map(|listed| listed.path.clone())
                .collect(),
        ))
    }

    /// Returns the number of manifests.
    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }
}

impl Rewriter {
    /// Writes a snapshot on top of `latest` in which the manifests are merged. Returns `None` if
    /// other writers have replaced them all since they were selected.
    pub async fn propose_merges(
        self: &Arc<Self>,
        latest: Arc<Document>,
        merges: Merges,
    ) -> Result<Option<Proposal>> {
        self.proposing(latest, async move |rewriter, table, room| {
            let revision = Revision {
                manifests: merges.0,
                ..Revision::default()
            };
            rewriter.propose(table, revision, room).await
        })
        .await
    }
}
