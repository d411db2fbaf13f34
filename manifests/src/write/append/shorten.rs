//! Merges the small manifests of a busy table before its clients would.
//!
//! Java's appends merge manifests once the list has `commit.manifest.min-count-to-merge` of them, and
//! read them one after another. Every writer that loads such a list does the same work, for seconds
//! on a slow store, and only one of the results can be kept. The server has most of these manifests
//! in its cache, and does it once.

use std::sync::Arc;

use nunatak_catalog::Result;
use nunatak_metadata::properties::manifests_to_merge;
use nunatak_metadata::table::TableMetadata;

use super::proof::examine_each;
use crate::manifest::Manifest;
use crate::manifest_list::ListedManifest;
use crate::plan::{LiveFile, Manifests};
use crate::write::OutputEntry;
use crate::write::merge::Sizes;

/// Fewer manifests than this are not worth a merge.
const FEWEST: usize = 4;
/// The table's other commits wait meanwhile, so these limit the reads and the work of one merge.
const MOST: usize = 128;
const MOST_PARSED_BYTES: usize = 4 << 20;

/// Small manifests of a snapshot's parent, and their files as a new manifest has to list them.
#[derive(Default)]
pub(super) struct Shortening {
    pub replaced: Vec<Arc<ListedManifest>>,
    pub outputs: Vec<OutputEntry>,
}

/// Chooses none until there are half as many as would make a client merge. The other half is room
/// for the appends that come in time, whose lists the server does not make.
fn choose(
    table: &TableMetadata,
    candidates: &[Arc<ListedManifest>],
) -> Result<Vec<Arc<ListedManifest>>> {
    let Some(clients_count) = manifests_to_merge(table.properties()) else {
        return Ok(Vec::new());
    };
    let spec_id = table.default_spec()?.spec_id;
    let sizes = Sizes::of(table)?;
    let small: Vec<_> = candidates
        .iter()
        .filter(|listed| !listed.holds_deletes && listed.spec_id == spec_id)
        .filter(|listed| sizes.parsed(listed) <= MOST_PARSED_BYTES / FEWEST)
        .collect();
    if small.len() < (clients_count / 2).max(FEWEST) {
        return Ok(Vec::new());
    }
    let mut bytes = 0;
    let fitting = small.into_iter().take(MOST).take_while(|listed| {
        bytes += sizes.parsed(listed);
        bytes <= MOST_PARSED_BYTES
    });
    Ok(fitting.cloned().collect())
}

impl Shortening {
    /// `candidates` are the parent's manifests that the new list would keep, and that are in storage.
    pub async fn of(
        manifests: &Manifests,
        table: &TableMetadata,
        candidates: &[Arc<ListedManifest>],
    ) -> Result<Self> {
        let replaced = choose(table, candidates)?;
        let carry_over = |listed: Arc<ListedManifest>, manifest: &Manifest| {
            let files = manifest.0.iter().map(|entry| LiveFile {
                entry: Arc::clone(entry),
                listed: Arc::clone(&listed),
            });
            files.map(|file| OutputEntry::kept(&file)).collect()
        };
        let outputs: Vec<Vec<_>> =
            examine_each(manifests, table, replaced.clone(), carry_over).await?;
        Ok(Self {
            replaced,
            outputs: outputs.concat(),
        })
    }
}
