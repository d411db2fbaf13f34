//! Compaction: packs small Parquet files into larger ones, and applies their deletes.
//!
//! It has three steps, and other writers may commit at any time between them.
//!
//! 1. [`Passes`] choose files from the current snapshot, and pack them into [`Group`]s.
//! 2. A [`Compaction`] writes the live rows of each group into new files, in the table's [`order`].
//! 3. [`Rewriter::propose_compaction`] makes a snapshot that swaps the old files for the new ones.
//!    It is repeated for each attempt to commit, and checks each group against the latest snapshot.
//!    The groups of one selection may be committed in several snapshots. Each of them also drops
//!    the *dangling* delete files, those that apply to no data file.
//!
//! Each step reserves its memory from a [`Workspace`]. [`Selection::of`] and [`Rewriter::compact`]
//! are the first two steps in their simplest form: one pass, and one group.
//!
//! A compaction must change no row. A new file takes the sequence number of the snapshot that it
//! was read from, so an equality delete that is committed meanwhile applies to the new file too.
//! After any other change to a group's files or to their deletes, the group is given up, and its
//! old files stay.

mod attempt;
mod candidates;
mod clean;
mod group;
mod input;
mod memory;
mod obstacles;
mod options;
mod order;
mod passes;
mod progress;
mod propose;
#[cfg(feature = "compaction")]
mod rewrite;
mod run;
mod select;
mod share;

/// Stands in for the module that needs Arrow, Parquet and the `iceberg` crate.
#[cfg(not(feature = "compaction"))]
mod rewrite {
    use std::sync::Arc;

    use nunatak_catalog::{ErrorKind, Result};

    use super::attempt::Attempt;
    use crate::Compacted;

    pub(super) async fn compact(_: &Arc<Attempt>) -> Result<Compacted> {
        Err(ErrorKind::Unsupported
            .with("Cannot rewrite data files: this build lacks the Cargo feature `compaction`"))
    }
}

use std::sync::Arc;

pub use attempt::Unreadable;
pub(crate) use clean::{Cleaning, FileCleaner};
pub use group::Group;
use input::Input;
pub(crate) use memory::GROUPS_AT_ONCE;
pub use memory::Workspace;
use nunatak_catalog::{Document, ErrorKind, Result};
use nunatak_metadata::table::TableMetadata;
pub use obstacles::Obstacles;
pub use options::Options;
pub(crate) use options::Scope;
pub use passes::Passes;
pub(crate) use passes::warm_cache_if_small;
pub use progress::Progress;
pub use run::Compaction;
pub(crate) use select::Selector;
pub use select::{Limits, Selection};
pub(crate) use share::Grant;

use crate::Rewriter;
use crate::manifest::Entry;

/// How the name of every data file that a compaction writes begins.
const PREFIX: &str = "compacted-";

/// A group whose rows are in new files, which no snapshot names yet.
pub struct Compacted {
    inputs: Vec<Input>,
    /// The new files. There is none if every row had been deleted.
    outputs: Vec<Arc<Entry>>,
    /// The table's format version when the inputs were read.
    format_version: u8,
    /// The schema whose columns the new files have.
    schema_id: Option<i32>,
    /// The sequence number of the snapshot from which the inputs were read.
    sequence_number: i64,
    /// The files of the group that turned out to be unsuitable, and were left as they are.
    pub obstacles: Obstacles,
    /// One item for each file of the group that was left because of damage.
    pub unreadable: Vec<Unreadable>,
}

impl Compacted {
    /// Starts with no file read and none written.
    fn new(table: &TableMetadata) -> Self {
        Self {
            inputs: Vec::new(),
            outputs: Vec::new(),
            format_version: table.format_version(),
            schema_id: table.current_schema().ok().map(|schema| schema.schema_id),
            sequence_number: table
                .current_snapshot()
                .and_then(|snapshot| snapshot.sequence_number)
                .unwrap_or(0),
            obstacles: Obstacles::default(),
            unreadable: Vec::new(),
        }
    }

    /// Returns the total size of the data files that were read.
    pub fn input_bytes(&self) -> u64 {
        let sizes = self.inputs.iter().map(Input::bytes);
        sizes.fold(0, u64::saturating_add)
    }

    /// Returns the memory that this takes beyond what its group took.
    pub fn size_in_memory(&self) -> usize {
        let sizes = self.outputs.iter().map(|output| output.size_in_memory());
        sizes.sum()
    }
}

impl Rewriter {
    /// Writes the live rows of a group's files into new files, and commits nothing. `table` is
    /// the version of the table in which the group was selected.
    ///
    /// It fails with `ErrorKind::TooLarge` if the group does not fit in the rewriter's memory.
    /// Without the Cargo feature `compaction`, it fails with `ErrorKind::Unsupported`.
    pub async fn compact(
        self: &Arc<Self>,
        table: &Arc<Document>,
        group: Group,
    ) -> Result<Compacted> {
        let shared = run::Shared::new(self, table);
        let outcome = shared
            .compact(&group, &shared.tally(), Progress::default())
            .await;
        outcome.map_err(|error| {
            if error.kind == ErrorKind::TooLarge {
                error
                    .kind
                    .with(format!("Cannot compact the files, since {error}"))
            } else {
                error
            }
        })
    }

    /// Takes over the new files of `groups` from the rewriter that wrote them. This rewriter's
    /// [`Self::clean_up`] is then the one that keeps or deletes them.
    pub fn adopt(&self, writer: &Self, groups: &[Compacted]) {
        let outputs = groups.iter().flat_map(|group| &group.outputs);
        self.take_files(writer, &outputs.map(|output| &*output.path).collect());
    }
}
