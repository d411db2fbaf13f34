//! Chooses the files that are worth rewriting, and packs them into groups that each become one file.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use nunatak_api_spec::scan::{Content, FileFormat};
use nunatak_catalog::{Document, Result};
use nunatak_metadata::properties::size;
use nunatak_metadata::schema::Primitive;
use nunatak_metadata::table::TableMetadata;

use crate::manifest::{Entry, Partition};
use crate::plan::{File, Manifests, for_each_file};
use crate::thread;

/// These bound a job's memory.
const MAX_FILES: usize = 100_000;
const MAX_DELETE_REFERENCES: usize = 2_000_000;
const MAX_EQUALITY_DELETES_IN_GROUP: i64 = 2_000_000;
/// A file that is not small is still rewritten with this many delete files, or this share of its rows deleted.
const MANY_DELETE_FILES: usize = 10;
const MANY_DELETED_PERCENT: i64 = 30;

#[derive(Clone, Copy)]
pub struct Limits {
    /// In place of the table's `write.target-file-size-bytes`.
    pub target_bytes: Option<u64>,
    /// Fewer small files than this stay as they are, unless they have deletes.
    pub min_input_files: usize,
    /// Of all the files that one job reads.
    pub max_bytes: u64,
}

pub(super) struct Input {
    pub file: File,
    pub deletes: Vec<File>,
}

/// Files of one partition.
pub struct Group(pub(super) Vec<Input>);

/// How many files the built-in compaction leaves alone, for each reason.
#[derive(Default)]
pub struct Obstacles(pub BTreeMap<String, u64>);

#[derive(Default)]
pub struct Selection {
    pub groups: Vec<Group>,
    pub obstacles: Obstacles,
}

impl Obstacles {
    pub fn add(&mut self, reason: &str, files: u64) {
        *self.0.entry(reason.into()).or_default() += files;
    }
}

impl Input {
    fn bytes(&self) -> u64 {
        self.file.entry.size.unsigned_abs()
    }

    fn has_many_deletes(&self) -> bool {
        let is_own = |delete: &&File| {
            delete
                .entry
                .deletes
                .as_ref()
                .is_some_and(|deletes| deletes.target.is_some())
        };
        let deleted = self
            .deletes
            .iter()
            .filter(is_own)
            .map(|delete| delete.entry.records)
            .fold(0, i64::saturating_add);
        self.deletes.len() >= MANY_DELETE_FILES
            || (deleted > 0
                && deleted.saturating_mul(100)
                    >= self.file.entry.records.saturating_mul(MANY_DELETED_PERCENT))
    }

    fn obstacle(&self, key_columns: &HashSet<i32>) -> Option<&'static str> {
        let mut files = self
            .deletes
            .iter()
            .chain([&self.file])
            .map(|file| &file.entry);
        files.find_map(|file| {
            let mut keys = file
                .deletes
                .iter()
                .flat_map(|deletes| &deletes.equality_ids);
            if file
                .key_metadata
                .as_ref()
                .is_some_and(|key| !key.is_empty())
            {
                Some("they are encrypted")
            } else if matches!(file.format, FileFormat::Avro | FileFormat::Orc) {
                Some("they, or their delete files, are not Parquet")
            } else if file.content == Content::EqualityDeletes
                && !keys.all(|id| key_columns.contains(id))
            {
                Some("they have equality deletes on a nested or dropped column")
            } else {
                None
            }
        })
    }
}

impl Group {
    pub fn files(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(Input::bytes).fold(0, u64::saturating_add)
    }

    /// `None` if rewriting it gains too little.
    fn if_worthwhile(mut self, limits: Limits, target: u64) -> Option<Self> {
        // Or else a steady trickle of tiny files would have one large file rewritten again and again.
        let total = self.bytes();
        let largest = self
            .0
            .iter()
            .enumerate()
            .max_by_key(|(_, input)| input.bytes())?;
        if largest.1.bytes() > (target / 8).max((total - largest.1.bytes()).saturating_mul(4))
            && !largest.1.has_many_deletes()
        {
            self.0.remove(largest.0);
        }
        (self.0.len() >= limits.min_input_files
            || self.0.iter().any(|input| !input.deletes.is_empty()))
        .then_some(self)
    }

    fn equality_deletes(&self) -> i64 {
        let deletes = self.0.iter().flat_map(|input| &input.deletes);
        let mut seen = HashSet::new();
        let distinct = deletes.filter(|delete| {
            delete.entry.content == Content::EqualityDeletes && seen.insert(delete.entry.key())
        });
        distinct
            .map(|delete| delete.entry.records)
            .fold(0, i64::saturating_add)
    }
}

fn table_obstacle(table: &TableMetadata) -> Result<Option<String>> {
    use Primitive as P;
    let schema = table.current_schema()?;
    let is_parquet = table
        .properties()
        .get("write.format.default")
        .is_none_or(|format| format.eq_ignore_ascii_case("parquet"));
    let of_column = schema.columns().all.into_iter().find_map(|column| {
        match column.column_type.as_primitive() {
            // The writer leaves out Parquet's mark for a UUID, which some readers need.
            Some(
                of @ (P::Uuid
                | P::Unknown
                | P::Variant
                | P::Geometry { .. }
                | P::Geography { .. }
                | P::Unrecognized(_)),
            ) => Some(format!("column {} has the type {of}", column.name)),
            primitive
                if column.has_initial_default
                    && (primitive.is_none()
                        || schema.fields.iter().all(|field| field.id != column.id)) =>
            {
                Some(format!(
                    "the nested column {} has an initial default",
                    column.name
                ))
            }
            _ => None,
        }
    });
    Ok(if !table.default_sort_order()?.fields.is_empty() {
        Some("the table has a sort order".into())
    } else if table.is_encrypted() {
        Some("the table is encrypted".into())
    } else if !is_parquet {
        Some("the table's write.format.default is not Parquet".into())
    } else {
        of_column
    })
}

impl Limits {
    fn target(self, table: &TableMetadata) -> u64 {
        self.target_bytes
            .or(size(table.properties(), "write.target-file-size-bytes"))
            .unwrap_or(512 << 20)
    }
}

/// Takes in a table's files one by one.
pub(crate) struct Selector<'a> {
    table: &'a TableMetadata,
    limits: Limits,
    target: u64,
    by_partition: BTreeMap<(i32, Box<Partition>), Vec<Input>>,
    files: usize,
    delete_references: usize,
    overflow: u64,
}

impl<'a> Selector<'a> {
    pub fn new(table: &'a TableMetadata, limits: Limits) -> Self {
        let target = limits.target(table);
        Self {
            table,
            limits,
            target,
            by_partition: BTreeMap::new(),
            files: 0,
            delete_references: 0,
            overflow: 0,
        }
    }

    pub fn is_small(&self, file: &Entry) -> bool {
        file.size.unsigned_abs() < self.target / 4 * 3
    }

    pub fn consider(&mut self, file: File, deletes: Vec<File>) {
        let input = Input { file, deletes };
        if !self.is_small(&input.file.entry) && !input.has_many_deletes() {
            return;
        }
        if self.files >= MAX_FILES || self.delete_references >= MAX_DELETE_REFERENCES {
            self.overflow += 1;
            return;
        }
        (self.files, self.delete_references) =
            (self.files + 1, self.delete_references + input.deletes.len());
        self.by_partition
            .entry((
                input.file.listed.spec_id,
                input.file.entry.partition.clone(),
            ))
            .or_default()
            .push(input);
    }

    /// In the order in which they were written, which tends to keep each new file's ranges narrow.
    fn pack(&self, mut inputs: Vec<Input>) -> Vec<Group> {
        inputs.sort_by_key(|input| input.file.sequence_number().ok());
        let mut groups = Vec::<Group>::new();
        let mut room = 0;
        for input in inputs {
            if groups.is_empty() || input.bytes() > room {
                groups.push(Group(Vec::new()));
                room = self.target;
            }
            room = room.saturating_sub(input.bytes());
            groups
                .last_mut()
                .into_iter()
                .zip([input])
                .for_each(|(group, input)| group.0.push(input));
        }
        groups
            .into_iter()
            .filter_map(|group| group.if_worthwhile(self.limits, self.target))
            .collect()
    }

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
        if self.overflow > 0 {
            selection.obstacles.add(TOO_MUCH, self.overflow);
        }
        let partitions = std::mem::take(&mut self.by_partition).into_values();
        for Group(mut inputs) in partitions.flat_map(|inputs| self.pack(inputs)) {
            inputs.retain(|input| {
                let obstacle = of_table.as_deref().or_else(|| input.obstacle(&key_columns));
                obstacle
                    .inspect(|reason| selection.obstacles.add(reason, 1))
                    .is_none()
            });
            let Some(group) = Group(inputs).if_worthwhile(self.limits, self.target) else {
                continue;
            };
            if group.equality_deletes() > MAX_EQUALITY_DELETES_IN_GROUP {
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
