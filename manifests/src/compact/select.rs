//! Chooses the files that are worth rewriting, and packs them into groups that each become one
//! file.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use nunatak_api_spec::scan::Content;
use nunatak_catalog::{Document, Result};
use nunatak_metadata::properties::size;
use nunatak_metadata::schema::{Column, Primitive};
use nunatak_metadata::table::TableMetadata;

use super::candidates::Candidates;
use super::input::Input;
use super::memory::{Demand, MAX_LIST_BYTES, out_of_memory};
use crate::manifest::{Entry, FileKey};
use crate::manifest_list::ManifestList;
use crate::plan::{LiveFile, Manifests, for_each_file};
use crate::thread;

// These limits hold however much memory there is.
pub(super) const MAX_FILES: usize = 100_000;
const MAX_EQUALITY_DELETES_IN_GROUP: usize = 2_000_000;

/// What a caller can set about the choice of files.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The size to aim for. It overrides the table's `write.target-file-size-bytes`.
    pub target_bytes: Option<u64>,
    /// A group with fewer files than this is not rewritten, unless it has deletes.
    pub min_input_files: usize,
    /// The limit on the total size of the data files that one job reads.
    pub max_bytes: u64,
}

/// Data files of one partition that are to become one file.
pub struct Group {
    pub(super) inputs: Vec<Input>,
    /// The number of columns in the table, with the nested ones.
    pub(super) columns: usize,
}

/// How many files the built-in compaction leaves alone, for each reason.
#[derive(Default)]
pub struct Obstacles(pub BTreeMap<String, u64>);

/// The groups to compact, and the files that deserve compaction but cannot have it here.
#[derive(Default)]
pub struct Selection {
    pub groups: Vec<Group>,
    pub obstacles: Obstacles,
}

impl Obstacles {
    /// Counts more files under a reason, which completes the sentence "Skipped N file(s), since …".
    pub fn add(&mut self, reason: &str, files: u64) {
        *self.0.entry(reason.into()).or_default() += files;
    }
}

impl Group {
    /// Returns the number of data files.
    pub fn files(&self) -> u64 {
        self.inputs.len() as u64
    }

    /// Returns the total size of the data files.
    pub fn bytes(&self) -> u64 {
        self.inputs
            .iter()
            .map(Input::bytes)
            .fold(0, u64::saturating_add)
    }

    /// Returns the part of the group that is worth rewriting, if any.
    fn if_worthwhile(mut self, limits: Limits, target: u64) -> Option<Self> {
        // A file that dwarfs the rest is left out. Otherwise a steady trickle of tiny files would
        // have one large file rewritten again and again.
        let largest = self.inputs.iter().max_by_key(|input| input.bytes())?;
        let others = self.bytes() - largest.bytes();
        let dwarfs_others =
            largest.bytes() > target / 8 && largest.bytes() > others.saturating_mul(4);
        if dwarfs_others && !largest.has_costly_deletes() {
            let key = largest.file.entry.key();
            self.inputs.retain(|input| input.file.entry.key() != key);
        }
        let has_deletes = || self.inputs.iter().any(|input| !input.deletes.is_empty());
        if self.inputs.len() >= limits.min_input_files || has_deletes() {
            Some(self)
        } else {
            None
        }
    }

    pub(super) fn demand(&self) -> Demand {
        let count = |number: i64| usize::try_from(number.unsigned_abs()).unwrap_or(usize::MAX);
        let mut demand = Demand {
            columns: self.columns,
            stored_bytes: usize::try_from(self.bytes()).unwrap_or(usize::MAX),
            equality_deletes: 0,
        };
        let mut seen = HashSet::new();
        for LiveFile { entry, .. } in self.inputs.iter().flat_map(|input| &input.deletes) {
            if !seen.insert(entry.key()) {
                continue;
            }
            let vector_bytes = entry.deletes.as_ref().and_then(|deletes| deletes.length);
            let bytes = count(vector_bytes.unwrap_or(entry.size));
            demand.stored_bytes = demand.stored_bytes.saturating_add(bytes);
            if entry.content == Content::EqualityDeletes {
                demand.equality_deletes =
                    demand.equality_deletes.saturating_add(count(entry.records));
            }
        }
        demand
    }
}

/// Returns why none of a table's files can be rewritten, if that is so.
fn table_obstacle(table: &TableMetadata) -> Result<Option<String>> {
    let schema = table.current_schema()?;
    let is_parquet = table
        .properties()
        .get("write.format.default")
        .is_none_or(|format| format.eq_ignore_ascii_case("parquet"));
    Ok(if !table.default_sort_order()?.fields.is_empty() {
        Some("the table has a sort order".into())
    } else if table.is_encrypted() {
        Some("the table is encrypted".into())
    } else if !is_parquet {
        Some("the table's write.format.default is not Parquet".into())
    } else {
        let top_level = schema.fields.iter().map(|field| field.id).collect();
        let columns = schema.columns().all;
        columns
            .iter()
            .find_map(|column| column_obstacle(&top_level, column))
    })
}

fn column_obstacle(top_level: &HashSet<i32>, column: &Column<'_>) -> Option<String> {
    use Primitive as P;
    let primitive = column.column_type.as_primitive();
    // UUIDs are among these because the writer leaves out Parquet's annotation for them, which some
    // readers need.
    if let Some(
        ty @ (P::Uuid
        | P::Unknown
        | P::Variant
        | P::Geometry { .. }
        | P::Geography { .. }
        | P::Unrecognized(_)),
    ) = primitive
    {
        return Some(format!("column {} has the type {ty}", column.name));
    }

    if column.has_initial_default && (primitive.is_none() || !top_level.contains(&column.id)) {
        return Some(format!(
            "the nested column {} has an initial default",
            column.name
        ));
    }
    None
}

impl Limits {
    fn target(self, table: &TableMetadata) -> u64 {
        self.target_bytes
            .or(size(table.properties(), "write.target-file-size-bytes"))
            .unwrap_or(512 << 20)
    }
}

/// Builds a [`Selection`] from a table's files, which it is given one by one.
pub(crate) struct Selector<'a> {
    table: &'a TableMetadata,
    limits: Limits,
    target: u64,
    pub(super) candidates: Candidates,
    /// The delete files that apply to any data file so far.
    deletes_in_use: HashSet<FileKey>,
}

impl<'a> Selector<'a> {
    pub fn new(table: &'a TableMetadata, limits: Limits) -> Self {
        Self::with_candidates(
            table,
            limits,
            Candidates::new(MAX_FILES, MAX_LIST_BYTES, None),
        )
    }

    pub(super) fn with_candidates(
        table: &'a TableMetadata,
        limits: Limits,
        candidates: Candidates,
    ) -> Self {
        let target = limits.target(table);
        Self {
            table,
            limits,
            target,
            candidates,
            deletes_in_use: HashSet::new(),
        }
    }

    /// Returns how many of the table's delete files apply to no data file. It is right once all
    /// data files have been considered.
    pub fn dangling_deletes(&self, list: &ManifestList) -> u64 {
        let of_deletes = list.0.iter().filter(|listed| listed.holds_deletes);
        let counts = of_deletes.filter_map(|listed| listed.live_files);
        let all = counts.map(i64::unsigned_abs).fold(0, u64::saturating_add);
        all.saturating_sub(self.deletes_in_use.len() as u64)
    }

    pub fn is_small(&self, file: &Entry) -> bool {
        file.size.unsigned_abs() < self.target / 4 * 3
    }

    /// Keeps a file as a candidate if it is small or has costly deletes.
    pub fn consider(&mut self, file: LiveFile, deletes: Vec<LiveFile>) {
        let input = Input::new(file, deletes);
        let deletes = input.deletes.iter().map(|delete| delete.entry.key());
        self.deletes_in_use.extend(deletes);
        if self.is_small(&input.file.entry) || input.has_costly_deletes() {
            self.candidates.offer(input);
        }
    }

    /// Packs the files of one partition into groups of at most the target size. They are taken in
    /// the order of writing, which tends to keep the column ranges of each new file narrow.
    fn pack(&self, inputs: Vec<Input>, columns: usize) -> Vec<Group> {
        let mut groups = Vec::<Group>::new();
        let mut room = 0;
        // A file that was appended twice has two entries, and they can only be removed together.
        let mut group_of_file = HashMap::<FileKey, usize>::new();
        for input in inputs {
            let key = input.file.entry.key();
            if let Some(index) = group_of_file.get(&key) {
                groups[*index].inputs.push(input);
                continue;
            }
            let bytes = input.bytes();
            match groups.last_mut() {
                Some(group) if bytes <= room => group.inputs.push(input),
                _ => {
                    groups.push(Group {
                        inputs: vec![input],
                        columns,
                    });
                    room = self.target;
                }
            }
            room = room.saturating_sub(bytes);
            group_of_file.insert(key, groups.len() - 1);
        }
        groups
            .into_iter()
            .filter_map(|group| group.if_worthwhile(self.limits, self.target))
            .collect()
    }

    /// Packs the candidates into groups. Obstacles are looked for only after packing, so that they
    /// count only files that would otherwise have been rewritten.
    pub fn finish(mut self) -> Result<Selection> {
        const TOO_MUCH: &str = "they are beyond what one job of the server's takes on";
        let of_table = table_obstacle(self.table)?;
        let schema = self.table.current_schema()?;
        let key_columns = schema
            .fields
            .iter()
            .filter(|field| field.field_type.as_primitive().is_some())
            .map(|field| field.id)
            .collect();
        let mut selection = Selection::default();
        let mut room = self.limits.max_bytes;
        if self.candidates.postponed > 0 {
            selection.obstacles.add(TOO_MUCH, self.candidates.postponed);
        }
        if self.candidates.too_large > 0 {
            selection
                .obstacles
                .add(&out_of_memory().message, self.candidates.too_large);
        }
        let columns = schema.columns().all.len();
        let partitions = self.candidates.take_partitions();
        for mut group in partitions.flat_map(|inputs| self.pack(inputs, columns)) {
            group.inputs.retain(|input| {
                let obstacle = of_table.as_deref().or_else(|| input.obstacle(&key_columns));
                if let Some(reason) = obstacle {
                    selection.obstacles.add(reason, 1);
                }
                obstacle.is_none()
            });
            let Some(group) = group.if_worthwhile(self.limits, self.target) else {
                continue;
            };
            if group.demand().equality_deletes > MAX_EQUALITY_DELETES_IN_GROUP {
                selection.obstacles.add(
                    "they have more equality deletes than the server holds in memory",
                    group.files(),
                );
            } else if let Some(left) = room.checked_sub(group.bytes()) {
                room = left;
                selection.groups.push(group);
            } else {
                selection.obstacles.add(TOO_MUCH, group.files());
            }
        }
        Ok(selection)
    }
}

impl Selection {
    /// Chooses from the table's current snapshot. It reads manifests, and no data files.
    pub async fn of(table: Arc<Document>, manifests: Manifests, limits: Limits) -> Result<Self> {
        thread::run(async move || {
            let mut selector = Selector::new(table.table()?, limits);
            for_each_file(table.table()?, &manifests, |file, deletes| {
                selector.consider(file, deletes)
            })
            .await?;
            selector.finish()
        })
        .await
    }
}
