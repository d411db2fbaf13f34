//! Finds the delete files that apply to a page's data files.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_api_spec::scan::{Content, FileFormat};
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_metadata::schema::Primitive;
use nunatak_metadata::table::TableMetadata;

use super::data::Picked;
use super::scan::{File, READS_AT_ONCE, Scan};
use crate::filter::Range;
use crate::manifest::{Entry, Partition};

/// Beyond these, the page gives half of its data files to the next. One file keeps all its deletes, however many.
const MAX_REFERENCES: usize = 500_000;
const MAX_DELETE_FILES: usize = 20_000;

/// The places of a page's data files, by what a delete file can be limited to.
#[derive(Default)]
struct Index<'a> {
    all: Vec<usize>,
    by_path: HashMap<&'a str, Vec<usize>>,
    by_partition: BTreeMap<(i32, &'a Partition), Vec<usize>>,
}

impl<'a> Index<'a> {
    fn new(files: &'a [File]) -> Self {
        let mut index = Self {
            all: (0..files.len()).collect(),
            ..Self::default()
        };
        for (place, file) in files.iter().enumerate() {
            index
                .by_path
                .entry(&file.entry.path)
                .or_default()
                .push(place);
            index
                .by_partition
                .entry((file.listed.spec_id, &file.entry.partition))
                .or_default()
                .push(place);
        }
        index
    }

    fn in_scope_of(&self, delete: &File, is_unpartitioned: bool) -> Vec<usize> {
        let places = match delete
            .entry
            .deletes
            .as_ref()
            .and_then(|deletes| deletes.target.as_deref())
        {
            Some(path) => self.by_path.get(path),
            None if is_unpartitioned && delete.entry.content == Content::EqualityDeletes => {
                Some(&self.all)
            }
            None => self
                .by_partition
                .get(&(delete.listed.spec_id, &delete.entry.partition[..])),
        };
        places.cloned().unwrap_or_default()
    }
}

pub(super) async fn attach(scan: &Scan<'_>, picked: &mut Picked) -> Result<()> {
    // An incremental scan gives rows as they were appended.
    let (Some(snapshot), None) = (scan.snapshots.first(), scan.pinned.after_snapshot_id) else {
        return Ok(());
    };
    let list = scan.manifests.list(snapshot).await?;
    let mut wanted: Vec<_> = list
        .0
        .iter()
        .filter(|listed| listed.holds_deletes && scan.admits_manifest(listed))
        .collect();
    if wanted.is_empty() || picked.tasks.is_empty() {
        return Ok(());
    }
    let files: Vec<File> = picked.tasks.iter().map(|task| task.file.clone()).collect();
    let written = files
        .iter()
        .map(File::sequence_number)
        .collect::<Result<Vec<_>>>()?;
    let oldest = written.iter().min().copied().unwrap_or(0);
    wanted.retain(|listed| listed.sequence_number >= oldest);
    let index = Index::new(&files);
    let columns = KeyColumns::new(scan.table);
    let mut references = 0;

    let read = |listed| async move { Ok::<_, Error>((scan.read(listed).await?, listed)) };
    let mut manifests = pin!(stream::iter(wanted).map(read).buffered(READS_AT_ONCE));
    while let Some((manifest, listed)) = manifests.try_next().await? {
        let spec = scan.spec(listed)?;
        for entry in manifest.0.iter().filter(|entry| scan.admits(spec, entry)) {
            let delete = File {
                entry: Arc::clone(entry),
                listed: Arc::clone(listed),
            };
            let deleted = delete.sequence_number()?;
            let mut places = index.in_scope_of(&delete, spec.is_unpartitioned());
            places.retain(|&place| match entry.content {
                _ if place >= picked.tasks.len() => false,
                Content::EqualityDeletes => {
                    written[place] < deleted && columns.may_share_keys(&files[place].entry, entry)
                }
                _ => written[place] <= deleted,
            });
            places
                .iter()
                .for_each(|place| picked.tasks[*place].deletes.push(picked.deletes.len()));
            picked
                .deletes
                .extend((!places.is_empty()).then_some(delete));
            references += places.len();
            while picked.is_too_large(references) {
                references = picked.halve();
            }
        }
    }
    picked.prefer_vectors()
}

impl Picked {
    fn is_too_large(&self, references: usize) -> bool {
        // Deletes that all its files share would not get fewer, so their number alone never makes a page tiny.
        (references > MAX_REFERENCES && self.tasks.len() > 1)
            || (self.deletes.len() > MAX_DELETE_FILES && self.tasks.len() > 32)
    }

    /// Returns the number of references that are left.
    fn halve(&mut self) -> usize {
        self.next = self
            .tasks
            .split_off(self.tasks.len() / 2)
            .first()
            .map(|task| task.at);
        self.forget_unused_deletes();
        self.tasks.iter().map(|task| task.deletes.len()).sum()
    }

    /// A deletion vector holds all the deleted positions of its file.
    fn prefer_vectors(&mut self) -> Result<()> {
        let is_vector = |place: &usize| self.deletes[*place].entry.format == FileFormat::Puffin;
        for task in &mut self.tasks {
            match task.deletes.iter().filter(|place| is_vector(place)).count() {
                0 => {}
                1 => task.deletes.retain(|place| {
                    is_vector(place)
                        || self.deletes[*place].entry.content == Content::EqualityDeletes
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

    fn forget_unused_deletes(&mut self) {
        let earlier = std::mem::take(&mut self.deletes);
        let mut new_places = vec![None; earlier.len()];
        for place in self.tasks.iter_mut().flat_map(|task| &mut task.deletes) {
            *place = *new_places[*place].get_or_insert_with(|| {
                self.deletes.push(earlier[*place].clone());
                self.deletes.len() - 1
            });
        }
    }
}

/// Each column's type, and whether it is never null, by the newest schema that has it: deletes outlive their columns.
struct KeyColumns(HashMap<i32, (Primitive, bool)>);

impl KeyColumns {
    fn new(table: &TableMetadata) -> Self {
        let mut schemas: Vec<_> = table.schemas().collect();
        schemas.sort_by_key(|schema| schema.schema_id);
        let columns = schemas.into_iter().flat_map(|schema| schema.columns().all);
        Self(
            columns
                .filter_map(|column| {
                    Some((
                        column.id,
                        (
                            column.column_type.as_primitive()?.clone(),
                            column.never_null,
                        ),
                    ))
                })
                .collect(),
        )
    }

    fn may_share_keys(&self, data: &Entry, delete: &Entry) -> bool {
        let ids = delete
            .deletes
            .iter()
            .flat_map(|deletes| &deletes.equality_ids);
        ids.filter_map(|id| Some((*id, self.0.get(id)?)))
            .all(|(id, (of, never_null))| {
                let [a, b] =
                    [data, delete].map(|file| Range::of_column(&file.statistics.of(id), of));
                if !never_null && a.may_have_null && b.may_have_null {
                    return true;
                }
                match (a.lower.zip(a.upper), b.lower.zip(b.upper)) {
                    _ if !never_null && (a.is_all_null || b.is_all_null) => false,
                    (Some((a_lower, a_upper)), Some((b_lower, b_upper))) => {
                        a_lower <= b_upper && b_lower <= a_upper
                    }
                    _ => true,
                }
            })
    }
}
