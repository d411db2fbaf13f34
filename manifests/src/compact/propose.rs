//! Checks compacted groups against the table's latest snapshot, and proposes the snapshot that
//! swaps their files.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use nunatak_api_spec::scan::Content;
use nunatak_catalog::{Document, Result};
use nunatak_metadata::table::TableMetadata;

use super::Compacted;
use super::input::Input;
use crate::manifest::FileKey;
use crate::plan::{LiveFile, for_each_file};
use crate::write::{OutputEntry, Revision, TypedSpec};
use crate::{Proposal, Rewriter};

/// The memory that a proposal may always spend on delete files that dangled before it.
const LEAST_DANGLING_BYTES: usize = 1 << 20;

/// All that decides which rows are read from one entry of a data file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct InputState {
    file: FileKey,
    sequence_number: Option<i64>,
    first_row_id: Option<i64>,
    /// The delete files whose effect has to be in the new file, because they will not apply to it.
    applied_deletes: BTreeSet<FileKey>,
}

/// The entries that the latest snapshot has for each file of the groups. Most files have one.
type Present = HashMap<FileKey, Vec<Input>>;

fn delete_keys<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> impl Iterator<Item = FileKey> {
    let deletes = inputs.into_iter().flat_map(|input| &input.deletes);
    deletes.map(|delete| delete.entry.key())
}

impl Compacted {
    /// Whether a delete file will apply to the new files, as an equality delete does if it was
    /// committed after the inputs were read. It cannot if it is by a column that had been dropped,
    /// and so is not among those `written`.
    fn still_applies(&self, delete: &LiveFile, written: &HashSet<i32>) -> bool {
        let deletes = delete.entry.deletes.iter();
        let mut keys = deletes.flat_map(|deletes| &deletes.equality_ids);
        let number = delete.sequence_number();
        delete.entry.content == Content::EqualityDeletes
            && number.is_ok_and(|number| number > self.sequence_number)
            && keys.all(|id| written.contains(id))
    }

    /// Returns the ids of the columns in the new files, or none if the table has lost their schema.
    fn written_columns(&self, table: &TableMetadata) -> HashSet<i32> {
        let schemas = table.schemas();
        let own = schemas.filter(|schema| Some(schema.schema_id) == self.schema_id);
        let columns = own.flat_map(|schema| schema.columns().all);
        columns.map(|column| column.id).collect()
    }

    fn states_of<'a>(
        &self,
        inputs: impl IntoIterator<Item = &'a Input>,
        written: &HashSet<i32>,
    ) -> Vec<InputState> {
        let state_of = |Input { file, deletes, .. }: &Input| {
            let applied = deletes
                .iter()
                .filter(|delete| !self.still_applies(delete, written));
            InputState {
                file: file.entry.key(),
                sequence_number: file.sequence_number().ok(),
                first_row_id: file.entry.first_row_id(&file.listed),
                applied_deletes: applied.map(|delete| delete.entry.key()).collect(),
            }
        };
        let mut states: Vec<_> = inputs.into_iter().map(state_of).collect();
        states.sort_unstable();
        states
    }

    /// Returns every entry that the table now has for the group's files.
    fn inputs_now<'a>(&self, present: &'a Present) -> Vec<&'a Input> {
        let keys = self.inputs.iter().map(|input| input.file.entry.key());
        let keys = BTreeSet::from_iter(keys).into_iter();
        keys.filter_map(|key| present.get(&key)).flatten().collect()
    }

    /// Whether the entries `now` have just the rows that were read.
    fn is_valid(&self, table: &TableMetadata, now: &[&Input], written: &HashSet<i32>) -> bool {
        table.format_version() == self.format_version
            && self.states_of(now.iter().copied(), written) == self.states_of(&self.inputs, written)
    }
}

impl Rewriter {
    /// Writes a snapshot on top of `latest` that replaces the files of each group that is still
    /// valid, and drops the delete files that then apply to nothing. Also returns the number of
    /// files in the groups that were given up. There is no proposal if nothing would change.
    pub async fn propose_compaction(
        self: &Arc<Self>,
        latest: Arc<Document>,
        groups: Arc<[Compacted]>,
    ) -> Result<(Option<Proposal>, u64)> {
        self.proposing(latest, async move |rewriter, table, room| {
            let (revision, given_up) = rewriter.revision(table, &groups, room).await?;
            Ok((rewriter.propose(table, revision, room).await?, given_up))
        })
        .await
    }

    /// Finds the groups' files in the current snapshot. Also returns the delete files that apply to
    /// any other data file.
    async fn find_inputs(
        &self,
        table: &TableMetadata,
        groups: &[Compacted],
    ) -> Result<(Present, HashSet<FileKey>)> {
        let inputs = groups.iter().flat_map(|group| &group.inputs);
        let mut present: Present = inputs
            .map(|input| (input.file.entry.key(), Vec::new()))
            .collect();
        let mut slim_deletes = HashMap::new();
        let mut needed = HashSet::new();
        for_each_file(table, &self.manifests, |file, deletes| {
            let input = Input::new(file, deletes);
            let Some(entries) = present.get_mut(&input.file.entry.key()) else {
                needed.extend(delete_keys([&input]));
                return;
            };
            let slim = |delete: &LiveFile| {
                let shared = slim_deletes.entry(delete.entry.key());
                shared.or_insert_with(|| delete.slim()).clone()
            };
            let deletes = input.deletes.iter().map(slim).collect();
            entries.push(Input::new(input.file.slim(), deletes));
        })
        .await?;
        Ok((present, needed))
    }

    /// Works out which files to add and to remove, and counts the files that are given up.
    async fn revision(
        &self,
        table: &TableMetadata,
        groups: &[Compacted],
        room: usize,
    ) -> Result<(Revision, u64)> {
        let (present, mut needed) = self.find_inputs(table, groups).await?;
        let mut revision = Revision::default();
        let mut given_up = 0;
        let mut columns_by_schema = HashMap::new();
        for group in groups {
            let written = columns_by_schema.entry(group.schema_id);
            let written = written.or_insert_with(|| group.written_columns(table));
            let inputs = group.inputs_now(&present);
            if !group.is_valid(table, &inputs, written) {
                needed.extend(delete_keys(inputs));
                given_up += group.inputs.len() as u64;
                continue;
            }
            let files = inputs.iter().map(|input| input.file.clone());
            revision.removed.extend(files);
            let Some(first) = inputs.first().filter(|_| !group.outputs.is_empty()) else {
                continue;
            };
            let deletes = inputs.iter().flat_map(|input| &input.deletes);
            let later = deletes.filter(|delete| group.still_applies(delete, written));
            needed.extend(later.map(|delete| delete.entry.key()));
            let entries = group.outputs.iter().map(|output| {
                OutputEntry::added(Arc::clone(output), self.snapshot_id, group.sequence_number)
            });
            let spec_id = first.file.listed.spec_id;
            revision.added.entry(spec_id).or_default().extend(entries);
        }
        let applied = delete_keys(present.values().flatten()).collect();
        let room = (room / 4).max(LEAST_DANGLING_BYTES);
        let unneeded = self.unneeded_deletes(table, &needed, applied, room);
        revision.removed.extend(unneeded.await?);
        revision.manifests = revision
            .removed
            .iter()
            .map(|file| file.listed.path.clone())
            .collect();
        Ok((revision, given_up))
    }

    /// Returns the entries of the delete files that are not `needed`: all of those that the groups
    /// have `applied`, and as many others as fit in `room` bytes.
    async fn unneeded_deletes(
        &self,
        table: &TableMetadata,
        needed: &HashSet<FileKey>,
        applied: HashSet<FileKey>,
        mut room: usize,
    ) -> Result<Vec<LiveFile>> {
        let Some(snapshot) = table.current_snapshot() else {
            return Ok(Vec::new());
        };
        let mut chosen = applied;
        let mut unneeded = Vec::new();
        for listed in &self.manifests.list(table, &snapshot).await?.0 {
            if !listed.holds_deletes || listed.live_files == Some(0) {
                continue;
            }
            // A manifest whose partition values cannot be typed cannot be written again.
            let Ok(spec) = TypedSpec::new(table, listed.spec_id) else {
                continue;
            };
            for entry in &self.manifests.manifest(listed, &spec.field_ids()).await?.0 {
                let key = entry.key();
                if needed.contains(&key) || (room == 0 && !chosen.contains(&key)) {
                    continue;
                }
                let delete = LiveFile {
                    entry: Arc::clone(entry),
                    listed: Arc::clone(listed),
                };
                if chosen.insert(key) {
                    room = room.saturating_sub(delete.slim_bytes());
                }
                unneeded.push(delete.slim());
            }
        }
        Ok(unneeded)
    }
}
