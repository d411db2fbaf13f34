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
use crate::thread;

/// A batch is limited because its entries are held in memory, to be sorted by partition.
const MAX_FILES_IN_BATCH: i64 = 100_000;

pub(super) fn target_bytes(table: &TableMetadata) -> u64 {
    size(table.properties(), "commit.manifest.target-size-bytes").unwrap_or(8 << 20)
}

/// Groups manifests so that each batch has one partition spec, and either data or deletes.
pub(super) fn batches(
    manifests: impl Iterator<Item = Arc<ListedManifest>>,
) -> Vec<Vec<Arc<ListedManifest>>> {
    let mut open = BTreeMap::<_, (Vec<_>, i64)>::new();
    let mut full = Vec::new();
    for listed in manifests {
        let (batch, files) = open
            .entry((listed.holds_deletes, listed.spec_id))
            .or_default();
        *files = files.saturating_add(listed.live_files.unwrap_or(0));
        batch.push(listed);
        if *files >= MAX_FILES_IN_BATCH {
            full.push(std::mem::take(batch));
            *files = 0;
        }
    }
    full.extend(
        open.into_values()
            .map(|(batch, _)| batch)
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
        let Some(snapshot) = table.current_snapshot() else {
            return Ok(Self(HashSet::new()));
        };
        let list = manifests.list(&snapshot).await?;
        let target = target_bytes(table);
        let small = list.0.iter().filter(|listed| {
            listed.live_files != Some(0) && listed.length.unsigned_abs() < target / 2
        });
        let worthwhile = batches(small.cloned())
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
        let rewriter = Arc::clone(self);
        thread::run(async move || {
            let revision = Revision {
                manifests: merges.0,
                ..Revision::default()
            };
            rewriter.propose(latest.table()?, revision).await
        })
        .await
    }
}
