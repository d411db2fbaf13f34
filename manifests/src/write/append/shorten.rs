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
use crate::write::merge::{Sizes, target_bytes};

/// Fewer manifests than this are not worth a merge.
const FEWEST: usize = 4;
/// The table's other commits wait meanwhile, so these limit the reads and the work of one merge.
const MOST: usize = 128;
const MOST_PARSED_BYTES: usize = 4 << 20;

/// Chooses none until there are half as many as would make a client merge. The other half is room
/// for the appends that are not late, whose lists the server does not make.
pub(super) fn choose<'a>(
    table: &TableMetadata,
    candidates: impl Iterator<Item = &'a Arc<ListedManifest>>,
) -> Result<Vec<Arc<ListedManifest>>> {
    let Some(clients_threshold) = manifests_to_merge(table.properties()) else {
        return Ok(Vec::new());
    };
    let spec_id = table.default_spec()?.spec_id;
    let sizes = Sizes::of(table)?;
    let target = target_bytes(table);
    // Without its counts, a manifest that has been cut short would pass for a whole one.
    let small: Vec<_> = candidates
        .filter(|listed| !listed.holds_deletes && listed.spec_id == spec_id)
        .filter(|listed| listed.counts.is_some())
        .filter(|listed| listed.length.unsigned_abs() < target / 2)
        .filter(|listed| sizes.parsed(listed) <= MOST_PARSED_BYTES / FEWEST)
        .collect();
    if small.len() < (clients_threshold / 2).max(FEWEST) {
        return Ok(Vec::new());
    }
    let mut bytes = 0;
    let fitting = small.into_iter().take(MOST).take_while(|listed| {
        bytes += sizes.parsed(listed);
        bytes <= MOST_PARSED_BYTES
    });
    Ok(fitting.cloned().collect())
}

/// Returns the files of the manifests, as a new manifest has to list them.
pub(super) async fn carry_over(
    manifests: &Manifests,
    table: &TableMetadata,
    small: Vec<Arc<ListedManifest>>,
) -> Result<Vec<OutputEntry>> {
    let outputs_of = |listed: Arc<ListedManifest>, manifest: &Manifest| {
        let files = manifest.0.iter().map(|entry| LiveFile {
            entry: Arc::clone(entry),
            listed: Arc::clone(&listed),
        });
        files.map(|file| OutputEntry::kept(&file)).collect()
    };
    let outputs: Vec<Vec<_>> = examine_each(manifests, table, small, outputs_of).await?;
    Ok(outputs.concat())
}
