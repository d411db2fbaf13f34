//! Compaction: packs small Parquet files into larger ones, and applies their deletes.
//!
//! It has three steps, and other writers may commit at any time between them.
//!
//! 1. [`Passes`] choose files from the current snapshot, and pack them into [`Group`]s.
//! 2. A [`Compaction`] writes the live rows of each group into one new file.
//! 3. [`Rewriter::propose_compaction`] makes a snapshot that swaps the old files for the new ones.
//!    It is repeated for each attempt to commit, and checks each group against the latest snapshot.
//!    The groups of one selection may be committed in several snapshots.
//!
//! Each step reserves its memory from a [`Workspace`]. [`Selection::of`] and [`Rewriter::compact`]
//! are the first two steps in their simplest form: one pass, and one group.
//!
//! A compaction must change no row. A new file takes the sequence number of the snapshot that it
//! was read from, so an equality delete that is committed meanwhile applies to the new file too.
//! After any other change to a group's files or to their deletes, the group is given up, and its
//! old files stay.

mod candidates;
mod memory;
mod passes;
mod progress;
#[cfg(feature = "compaction")]
mod rewrite;
mod run;
mod select;
mod share;

/// Stands in for the module that needs Arrow, Parquet and the `iceberg` crate.
#[cfg(not(feature = "compaction"))]
mod rewrite {
    use std::sync::Arc;

    use nunatak_catalog::{Document, ErrorKind, Result};

    use super::memory::Allowance;
    use super::progress::Tally;
    use super::select::Input;
    use crate::{Compacted, Rewriter};

    pub(super) async fn compact(
        _: &Arc<Rewriter>,
        _: &Arc<Document>,
        _: &Arc<[Input]>,
        _: &Arc<Allowance>,
        _: &Arc<Tally>,
    ) -> Result<Compacted> {
        Err(ErrorKind::Unsupported
            .with("Cannot rewrite data files: this build lacks the Cargo feature `compaction`"))
    }
}

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub use memory::Workspace;
use nunatak_api_spec::scan::Content;
use nunatak_catalog::{Document, ErrorKind, Result};
use nunatak_metadata::table::TableMetadata;
pub use passes::Passes;
pub use progress::Progress;
pub use run::Compaction;
use select::Input;
pub(crate) use select::Selector;
pub use select::{Group, Limits, Obstacles, Selection};
pub(crate) use share::Grant;

use crate::manifest::{Entry, FileKey};
use crate::plan::{LiveFile, for_each_file};
use crate::write::{OutputEntry, Revision};
use crate::{Proposal, Rewriter, thread};

/// How the name of every data file that a compaction writes begins.
const PREFIX: &str = "compacted-";

/// A group whose rows are in a new file, which no snapshot names yet.
pub struct Compacted {
    inputs: Vec<Input>,
    /// The new file, or `None` if every row had been deleted.
    output: Option<Arc<Entry>>,
    /// The table's format version when the inputs were read.
    format_version: u8,
    /// The sequence number of the snapshot from which the inputs were read.
    sequence_number: i64,
    /// The files of the group that turned out to be unsuitable, and were left as they are.
    pub obstacles: Obstacles,
}

/// All that decides which rows are read from a data file.
#[derive(PartialEq)]
struct InputState {
    sequence_number: Option<i64>,
    first_row_id: Option<i64>,
    /// The delete files whose effect has to be in the new file, because they will not apply to it.
    applied_deletes: BTreeSet<FileKey>,
}

/// Whether a position delete file that applies to a data file by its partition cannot name that
/// file, because a compaction made up the file's name after the delete file was committed.
/// Otherwise a group's new file would keep alive the delete files that the job's next commit has
/// used up.
fn is_older_than_output(delete: &LiveFile, data: &LiveFile) -> bool {
    let committed = |file: &LiveFile| file.entry.file_sequence_number(&file.listed);
    let name = data.entry.path.rsplit('/').next().unwrap_or_default();
    delete.entry.content == Content::PositionDeletes
        && delete
            .entry
            .deletes
            .as_ref()
            .is_some_and(|deletes| deletes.target.is_none())
        && name.starts_with(PREFIX)
        && committed(delete)
            .zip(committed(data))
            .is_some_and(|(delete, data)| delete < data)
}

impl Compacted {
    fn new(
        table: &TableMetadata,
        inputs: Vec<Input>,
        output: Option<Entry>,
        obstacles: Obstacles,
    ) -> Self {
        Self {
            inputs,
            output: output.map(Arc::new),
            format_version: table.format_version(),
            sequence_number: table
                .current_snapshot()
                .and_then(|snapshot| snapshot.sequence_number)
                .unwrap_or(0),
            obstacles,
        }
    }

    /// Returns the total size of the data files that were read.
    pub fn input_bytes(&self) -> u64 {
        let sizes = self
            .inputs
            .iter()
            .map(|input| input.file.entry.size.unsigned_abs());
        sizes.fold(0, u64::saturating_add)
    }

    /// Returns the memory that this takes beyond what its group took.
    pub fn size_in_memory(&self) -> usize {
        self.output.as_deref().map_or(0, Entry::size_in_memory)
    }

    /// Whether a delete file will apply to the new file, as an equality delete does if it was
    /// committed after the inputs were read.
    fn still_applies(&self, delete: &LiveFile) -> bool {
        delete.entry.content == Content::EqualityDeletes
            && delete
                .sequence_number()
                .is_ok_and(|number| number > self.sequence_number)
    }

    fn state_of(&self, Input { file, deletes }: &Input) -> InputState {
        let applied = deletes.iter().filter(|delete| !self.still_applies(delete));
        InputState {
            sequence_number: file.sequence_number().ok(),
            first_row_id: file.entry.first_row_id(&file.listed),
            applied_deletes: applied.map(|delete| delete.entry.key()).collect(),
        }
    }

    /// Returns the inputs as the table has them now. Returns `None` if the format version has
    /// changed, or if an input has gone, is listed twice or no longer has the rows that were read.
    fn unchanged<'a>(
        &self,
        table: &TableMetadata,
        present: &'a HashMap<FileKey, Vec<Input>>,
    ) -> Option<Vec<&'a Input>> {
        let is_same_version = table.format_version() == self.format_version;
        let if_same = |then: &Input| match &present.get(&then.file.entry.key())?[..] {
            [now] if is_same_version && self.state_of(now) == self.state_of(then) => Some(now),
            _ => None,
        };
        self.inputs.iter().map(if_same).collect()
    }
}

impl Rewriter {
    /// Writes the live rows of a group's files into one new file, and commits nothing. `table` is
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
        let outputs = groups.iter().filter_map(|group| group.output.as_deref());
        self.take_files(writer, &outputs.map(|output| &*output.path).collect());
    }

    /// Writes a snapshot on top of `latest` that replaces the files of each group that is still
    /// valid. Also returns the number of files in the groups that were given up. There is no
    /// proposal if no group remains.
    pub async fn propose_compaction(
        self: &Arc<Self>,
        latest: Arc<Document>,
        groups: Arc<[Compacted]>,
    ) -> Result<(Option<Proposal>, u64)> {
        let rewriter = Arc::clone(self);
        let in_progress = self.writes.token();
        thread::run(async move || {
            let _in_progress = in_progress;
            let table = latest.table()?;
            let memory = rewriter.memory_to_propose(table).await?;
            let (revision, given_up) = rewriter.revision(table, &groups).await?;
            let proposal = rewriter.propose(table, revision, memory.bytes()).await?;
            Ok((proposal, given_up))
        })
        .await
    }

    /// Works out which files to add and to remove, and counts the files that are given up.
    async fn revision(
        &self,
        table: &TableMetadata,
        groups: &[Compacted],
    ) -> Result<(Revision, u64)> {
        let inputs = || groups.iter().flat_map(|group| &group.inputs);
        let mut present: HashMap<_, Vec<Input>> = inputs()
            .map(|input| (input.file.entry.key(), Vec::new()))
            .collect();
        // Only a delete file that the groups have applied can be removed.
        let applied = inputs().flat_map(|input| &input.deletes);
        let applied: HashSet<_> = applied.map(|delete| delete.entry.key()).collect();
        let mut slim_deletes = HashMap::new();
        // These delete files apply to a data file that stays, so they must not be removed.
        let mut needed = HashSet::new();
        for_each_file(table, &self.manifests, |file, deletes| {
            if let Some(entries) = present.get_mut(&file.entry.key()) {
                let slim = |delete: &LiveFile| {
                    let shared = slim_deletes.entry(delete.entry.key());
                    shared.or_insert_with(|| delete.slim()).clone()
                };
                entries.push(Input {
                    file: file.slim(),
                    deletes: deletes.iter().map(slim).collect(),
                });
            } else {
                let live = deletes
                    .iter()
                    .filter(|delete| !is_older_than_output(delete, &file));
                let keys = live.map(|delete| delete.entry.key());
                needed.extend(keys.filter(|key| applied.contains(key)));
            }
        })
        .await?;

        let mut revision = Revision::default();
        let mut given_up = 0;
        for group in groups {
            let Some(inputs) = group.unchanged(table, &present) else {
                let staying = group
                    .inputs
                    .iter()
                    .filter_map(|input| present.get(&input.file.entry.key()))
                    .flatten();
                needed.extend(
                    staying
                        .flat_map(|input| &input.deletes)
                        .map(|delete| delete.entry.key()),
                );
                given_up += group.inputs.len() as u64;
                continue;
            };
            for Input { file, deletes } in &inputs {
                for delete in deletes {
                    if group.still_applies(delete) {
                        needed.insert(delete.entry.key());
                    }
                    revision.removed.insert(delete.entry.key(), delete.clone());
                }
                revision.removed.insert(file.entry.key(), file.clone());
            }
            if let Some(output) = &group.output
                && let Some(first) = inputs.first()
            {
                let entry =
                    OutputEntry::added(Arc::clone(output), self.snapshot_id, group.sequence_number);
                let spec_id = first.file.listed.spec_id;
                revision.added.entry(spec_id).or_default().push(entry);
            }
        }
        revision.removed.retain(|key, _| !needed.contains(key));
        revision.manifests = revision
            .removed
            .values()
            .map(|file| file.listed.path.clone())
            .collect();
        Ok((revision, given_up))
    }
}
