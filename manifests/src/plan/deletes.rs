//! The second step of planning a page: finds the delete files that apply to its data files.
//!
//! A delete file applies to a data file if the data file is in its scope and is old enough. The
//! scope is one named data file, or one partition, or the whole table for an unpartitioned equality
//! delete. Position deletes apply to data with the same or a lower sequence number, and equality
//! deletes only to data with a lower one.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_api_spec::scan::{Content, FileFormat};
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_metadata::schema::Primitive;
use nunatak_metadata::table::TableMetadata;

use super::data::{COPIES, Picked};
use super::scan::{LiveFile, Scan};
use crate::filter::Range;
use crate::manifest::{Entry, Partition};

// A page that exceeds either limit leaves half of its data files to the next page. A data file
// always keeps all its deletes, however many there are.
const MAX_REFERENCES: usize = 500_000;
const MAX_DELETE_FILES: usize = 20_000;
/// What one task's reference to a delete file takes, in the page and in the reply.
const REFERENCE_BYTES: usize = 24;

fn cost_of(delete: &LiveFile, references: usize) -> usize {
    COPIES * delete.entry.size_in_memory() + references * REFERENCE_BYTES
}

/// The indexes of a page's data files, grouped by each scope that a delete file can have.
#[derive(Default)]
struct FileLookup<'a> {
    all: Vec<usize>,
    by_path: HashMap<&'a str, Vec<usize>>,
    by_partition: BTreeMap<(i32, &'a Partition), Vec<usize>>,
}

impl<'a> FileLookup<'a> {
    fn new(files: &'a [LiveFile]) -> Self {
        let mut lookup = Self {
            all: (0..files.len()).collect(),
            ..Self::default()
        };
        for (index, file) in files.iter().enumerate() {
            lookup
                .by_path
                .entry(&file.entry.path)
                .or_default()
                .push(index);
            lookup
                .by_partition
                .entry((file.listed.spec_id, &file.entry.partition))
                .or_default()
                .push(index);
        }
        lookup
    }

    fn in_scope_of(&self, delete: &LiveFile, is_unpartitioned: bool) -> Vec<usize> {
        let deletes = delete.entry.deletes.as_ref();
        let target = deletes.and_then(|deletes| deletes.target.as_deref());
        let indexes = match target {
            Some(path) => self.by_path.get(path),
            None if is_unpartitioned && delete.entry.content == Content::EqualityDeletes => {
                Some(&self.all)
            }
            None => self
                .by_partition
                .get(&(delete.listed.spec_id, &delete.entry.partition[..])),
        };
        indexes.cloned().unwrap_or_default()
    }
}

/// Gives each task of the page its delete files. This may shorten the page.
pub(super) async fn attach(scan: &Scan<'_>, picked: &mut Picked) -> Result<()> {
    // An incremental scan gives rows as they were appended, without later deletes.
    if scan.pinned.is_incremental() {
        return Ok(());
    }
    let Some(snapshot) = scan.snapshots.first() else {
        return Ok(());
    };
    let list = scan.list(snapshot).await?;
    let mut wanted: Vec<_> = list
        .0
        .iter()
        .filter(|listed| listed.holds_deletes && scan.may_match_manifest(listed))
        .collect();
    if wanted.is_empty() || picked.tasks.is_empty() {
        return Ok(());
    }
    let files: Vec<LiveFile> = picked.tasks.iter().map(|task| task.file.clone()).collect();
    let data_sequence_numbers = files
        .iter()
        .map(LiveFile::sequence_number)
        .collect::<Result<Vec<_>>>()?;
    let oldest = data_sequence_numbers.iter().min().copied().unwrap_or(0);
    wanted.retain(|listed| listed.sequence_number >= oldest);
    let lookup = FileLookup::new(&files);
    let columns = KeyColumns::new(scan.table);
    let mut references = 0;

    let read = |listed| async move { Ok::<_, Error>((scan.read(listed).await?, listed)) };
    let mut manifests = pin!(
        stream::iter(wanted)
            .map(read)
            .buffered(scan.concurrent_reads(&list))
    );
    while let Some((manifest, listed)) = manifests.try_next().await? {
        let spec = scan.spec(listed)?;
        for entry in manifest
            .0
            .iter()
            .filter(|entry| scan.may_match(spec, entry))
        {
            let delete = LiveFile {
                entry: Arc::clone(entry),
                listed: Arc::clone(listed),
            };
            let delete_sequence_number = delete.sequence_number()?;
            let mut indexes = lookup.in_scope_of(&delete, spec.is_unpartitioned());
            indexes.retain(|&index| {
                // The page may have been halved since the lookup was built.
                if index >= picked.tasks.len() {
                    return false;
                }
                if entry.content == Content::EqualityDeletes {
                    data_sequence_numbers[index] < delete_sequence_number
                        && columns.may_share_keys(&files[index].entry, entry)
                } else {
                    data_sequence_numbers[index] <= delete_sequence_number
                }
            });
            for index in &indexes {
                picked.tasks[*index].deletes.push(picked.deletes.len());
            }
            if !indexes.is_empty() {
                picked
                    .deletes_memory
                    .grow(cost_of(&delete, indexes.len()))?;
                picked.deletes.push(delete);
            }
            references += indexes.len();
            while picked.is_too_large(references) {
                references = picked.halve()?;
            }
        }
    }
    picked.prefer_vectors()
}

impl Picked {
    fn is_too_large(&self, references: usize) -> bool {
        // Halving does not reduce the delete files that all the data files share, so their number
        // alone never shrinks a page that has 32 files or fewer.
        (references > MAX_REFERENCES && self.tasks.len() > 1)
            || (self.deletes.len() > MAX_DELETE_FILES && self.tasks.len() > 32)
    }

    /// Leaves the second half of the tasks to the next page. Returns the number of references to
    /// delete files that remain.
    fn halve(&mut self) -> Result<usize> {
        let postponed = self.tasks.split_off(self.tasks.len() / 2);
        self.next = postponed.first().map(|task| task.at);
        self.forget_unused_deletes();
        let references = self.tasks.iter().map(|task| task.deletes.len()).sum();
        let files: usize = self.deletes.iter().map(|delete| cost_of(delete, 0)).sum();
        self.deletes_memory
            .resize(files + references * REFERENCE_BYTES)?;
        Ok(references)
    }

    /// Drops the position delete files of each data file that has a deletion vector, because the
    /// vector holds all of that file's deleted positions.
    fn prefer_vectors(&mut self) -> Result<()> {
        let is_vector = |index: &usize| self.deletes[*index].entry.format == FileFormat::Puffin;
        for task in &mut self.tasks {
            match task.deletes.iter().filter(|index| is_vector(index)).count() {
                0 => {}
                1 => task.deletes.retain(|index| {
                    is_vector(index)
                        || self.deletes[*index].entry.content == Content::EqualityDeletes
                }),
                _ => {
                    let problem = format!(
                        "The table is damaged: {} has several deletion vectors",
                        task.file.entry.path
                    );
                    return Err(ErrorKind::BadRequest.with(problem));
                }
            }
        }
        self.forget_unused_deletes();
        Ok(())
    }

    /// Removes the delete files that no task refers to, and renumbers the references.
    fn forget_unused_deletes(&mut self) {
        let earlier = std::mem::take(&mut self.deletes);
        let mut new_indexes = vec![None; earlier.len()];
        for index in self.tasks.iter_mut().flat_map(|task| &mut task.deletes) {
            *index = *new_indexes[*index].get_or_insert_with(|| {
                self.deletes.push(earlier[*index].clone());
                self.deletes.len() - 1
            });
        }
    }
}

/// The columns that an equality delete can use as keys, by id. Each is taken from the newest schema
/// that has it, because a delete file still applies after its column has been dropped.
struct KeyColumns(HashMap<i32, KeyColumn>);

struct KeyColumn {
    ty: Primitive,
    never_null: bool,
}

impl KeyColumns {
    fn new(table: &TableMetadata) -> Self {
        let mut schemas: Vec<_> = table.schemas().collect();
        schemas.sort_by_key(|schema| schema.schema_id);
        let mut by_id = HashMap::new();
        for column in schemas.into_iter().flat_map(|schema| schema.columns().all) {
            if let Some(ty) = column.column_type.as_primitive() {
                let key = KeyColumn {
                    ty: ty.clone(),
                    never_null: column.never_null,
                };
                by_id.insert(column.id, key);
            }
        }
        Self(by_id)
    }

    /// Whether the statistics of the two files overlap in every key column of the delete file.
    fn may_share_keys(&self, data: &Entry, delete: &Entry) -> bool {
        let mut ids = delete
            .deletes
            .iter()
            .flat_map(|deletes| &deletes.equality_ids);
        ids.all(|id| {
            let Some(column) = self.0.get(id) else {
                return true;
            };
            let range_in = |file| column.range_in(file, *id);
            column.may_overlap(&range_in(data), &range_in(delete))
        })
    }
}

impl KeyColumn {
    fn range_in<'a>(&self, file: &'a Entry, id: i32) -> Range<'a> {
        Range::of_column(&file.statistics.of(id), &self.ty)
    }

    fn may_overlap(&self, a: &Range<'_>, b: &Range<'_>) -> bool {
        if !self.never_null {
            // In an equality delete, a null matches a null.
            if a.may_have_null && b.may_have_null {
                return true;
            }
            if a.is_all_null || b.is_all_null {
                return false;
            }
        }
        match (&a.lower, &a.upper, &b.lower, &b.upper) {
            (Some(a_lower), Some(a_upper), Some(b_lower), Some(b_upper)) => {
                a_lower <= b_upper && b_lower <= a_upper
            }
            _ => true,
        }
    }
}
