//! Selects a table's files in as many passes as the memory for their list makes necessary.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_catalog::{Document, Result};
use nunatak_metadata::table::TableMetadata;

use super::candidates::{Candidates, Rank};
use super::options::Scope;
use super::select::{MAX_FILES, Selector};
use super::share::Grant;
use super::{Group, Limits, Options, Selection, Workspace};
use crate::manifest_list::ListedManifest;
use crate::plan::{Manifests, for_each_file};
use crate::thread;
use crate::write::{TypedSpec, reading_bytes};

/// Manifests that take no more than this together are read many at a time.
const FEW_MANIFEST_BYTES: usize = 16 << 20;
const SMALL_MANIFESTS_AT_ONCE: usize = 48;

/// Loads the manifests of the current snapshot into the cache. A scan reads only a few at a time,
/// in case they are large, but a table that needs compaction often has a tiny one for each file.
/// `wanted` is the memory that they take together, and `reading` the memory that there is.
pub(crate) async fn warm_cache_if_small(
    table: &TableMetadata,
    manifests: &Manifests,
    wanted: usize,
    reading: &Grant,
) -> Result<()> {
    let is_small = wanted <= FEW_MANIFEST_BYTES.min(reading.bytes());
    let Some(snapshot) = table.current_snapshot().filter(|_| is_small) else {
        return Ok(());
    };
    let list = manifests.list(table, &snapshot).await?;
    let live = list.0.iter().filter(|listed| listed.live_files != Some(0));
    let load = |listed| async move {
        let listed: &Arc<ListedManifest> = listed;
        // The scan reports a spec that is missing, in its own words.
        if let Ok(spec) = TypedSpec::new(table, listed.spec_id) {
            manifests.manifest(listed, &spec.field_ids()).await?;
        }
        Ok(())
    };
    stream::iter(live)
        .map(load)
        .buffer_unordered(SMALL_MANIFESTS_AT_ONCE)
        .try_collect()
        .await
}

/// The selection of one job. Most tables take one pass.
pub struct Passes {
    workspace: Workspace,
    /// The job's limits, less what the passes so far have used.
    limits: Limits,
    /// What the next pass is asked for.
    pub options: Options,
    files_left: usize,
    /// The last file of the previous pass.
    after: Option<Rank>,
    is_done: bool,
    /// The memory for the list of the current pass.
    list: Option<Grant>,
    output_bytes: usize,
    dangling_deletes: u64,
    left_for_later: u64,
}

/// What one pass has found.
struct Pass {
    selection: Selection,
    /// The last file, if another pass has to follow.
    last: Option<Rank>,
    /// The number of candidates, and their memory.
    files: usize,
    bytes: usize,
    dangling_deletes: u64,
    left_for_later: u64,
}

impl Passes {
    pub fn new(workspace: &Workspace, limits: Limits) -> Self {
        Self {
            workspace: workspace.clone(),
            limits,
            options: Options::default(),
            files_left: MAX_FILES,
            after: None,
            is_done: false,
            list: None,
            output_bytes: 0,
            dangling_deletes: 0,
            left_for_later: 0,
        }
    }

    /// Whether the passes so far have seen every file.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Returns how much memory the finished groups of this pass may take before they have to be
    /// committed, as `Compacted::size_in_memory` counts it.
    pub fn output_bytes(&self) -> usize {
        self.output_bytes
    }

    /// Returns how many delete files applied to no data file in the last pass. Any proposal of a
    /// compaction drops them, even one without groups.
    pub fn dangling_deletes(&self) -> u64 {
        self.dangling_deletes
    }

    /// Returns how many files the passes so far have left to a later job, beside their obstacles.
    pub fn left_for_later(&self) -> u64 {
        self.left_for_later
    }

    /// Makes the next pass, over the current snapshot. The groups of the previous pass must be gone
    /// by now, because their memory is used again.
    pub async fn next(&mut self, table: Arc<Document>, manifests: Manifests) -> Result<Selection> {
        self.list = None;
        let mut list = self.workspace.for_a_list().await?;
        self.output_bytes = list.bytes() / 8;
        let room = list.bytes() - self.output_bytes;
        let candidates = Candidates::new(self.files_left, room, self.after.clone());
        let workspace = self.workspace.clone();
        let limits = self.limits;
        let options = self.options.clone();
        let files_left = self.files_left;
        let pass = thread::run(async move || {
            let table = table.table()?;
            let wanted = reading_bytes(table, &manifests).await?;
            let reading = workspace.for_manifests(wanted).await?;
            warm_cache_if_small(table, &manifests, wanted, &reading).await?;
            // A health report counts an unusable order as an obstacle, but Spark cannot help a job.
            options.order(table)?;
            let filter = options.bound_filter(table)?;
            let scope = Scope::new(table, &filter)?;
            let mut selector = Selector::with_options(table, limits, options, candidates)?;
            for_each_file(table, &manifests, |file, deletes| {
                if scope.includes(&file) {
                    selector.consider(file, deletes);
                } else {
                    selector.pass_over(file, deletes);
                }
            })
            .await?;
            if selector.needs_second_look() {
                let again = |file, deletes| selector.consider_again(file, deletes);
                for_each_file(table, &manifests, again).await?;
            }
            let dangling_deletes = match table.current_snapshot() {
                Some(snapshot) => {
                    selector.dangling_deletes(&*manifests.list(table, &snapshot).await?)
                }
                None => 0,
            };
            let candidates = &mut selector.candidates;
            let mut last = None;
            if candidates.len() < files_left {
                last = candidates.cut();
                candidates.postponed = 0;
            }
            Ok(Pass {
                last,
                files: candidates.len(),
                bytes: candidates.bytes,
                dangling_deletes,
                selection: selector.finish(),
                left_for_later: selector.left_for_later,
            })
        })
        .await?;
        list.shrink_to(pass.bytes + self.output_bytes);
        self.list = Some(list);
        self.files_left -= pass.files;
        self.limits.max_bytes -= pass.selection.groups.iter().map(Group::bytes).sum::<u64>();
        self.dangling_deletes = pass.dangling_deletes;
        self.left_for_later += pass.left_for_later;
        self.is_done = pass.last.is_none();
        self.after = pass.last;
        Ok(pass.selection)
    }
}
