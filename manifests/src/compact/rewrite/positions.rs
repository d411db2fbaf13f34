//! Applies position delete files and deletion vectors.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use nunatak_catalog::memory::Reservation;
use nunatak_catalog::{ErrorKind, Result};
use roaring::RoaringTreemap;

use super::failure;
use super::fetch::StoredFile;
use super::read::{Context, ParquetFile};
use crate::compact::input::Input;
use crate::manifest::FileKey;

const VECTOR_MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];
/// A bitmap takes up to this many times its serialized size, because its arrays grow by doubling.
const BITMAP_GROWTH: usize = 2;

/// The deleted positions of one data file.
#[derive(Default)]
pub(super) struct Positions {
    deleted: RoaringTreemap,
    memory: Option<Reservation>,
}

/// A data file that has yet to be read.
struct Target {
    rows: i64,
    /// The delete files that apply to it, sorted.
    deletes: Vec<FileKey>,
    positions: Positions,
}

/// The position deletes of one group. A delete file is read once, and only the positions in the
/// group's own files are kept.
pub(super) struct PositionDeletes<'a> {
    /// A file that was appended twice has two targets, to which different deletes may apply.
    by_path: HashMap<&'a str, Vec<Target>>,
}

/// Returns the bitmap in a `deletion-vector-v1` blob, which has its length in front and a checksum
/// behind. Returns `None` if the blob is damaged.
fn parse_vector(blob: &[u8]) -> Option<RoaringTreemap> {
    let (length, rest) = blob.split_first_chunk()?;
    let (body, checksum) = rest.split_last_chunk()?;
    if u32::from_be_bytes(*length) as usize != body.len()
        || u32::from_be_bytes(*checksum) != crc32fast::hash(body)
    {
        return None;
    }
    RoaringTreemap::deserialize_from(body.strip_prefix(&VECTOR_MAGIC)?).ok()
}

fn sorted_deletes(input: &Input) -> Vec<FileKey> {
    let keys = input.deletes.iter().map(|delete| delete.entry.key());
    let mut keys: Vec<_> = keys.collect();
    keys.sort_unstable();
    keys
}

impl<'a> PositionDeletes<'a> {
    pub fn new(inputs: &'a [Input]) -> Self {
        let mut by_path = HashMap::<_, Vec<_>>::new();
        for input in inputs {
            let entry = &input.file.entry;
            by_path.entry(&*entry.path).or_default().push(Target {
                rows: entry.records,
                deletes: sorted_deletes(input),
                positions: Positions::default(),
            });
        }
        Self { by_path }
    }

    /// Returns the group's data files at `path` that the delete file applies to.
    fn targets(&mut self, path: &str, delete: FileKey) -> impl Iterator<Item = &mut Target> {
        let targets = self.by_path.get_mut(path).into_iter().flatten();
        targets.filter(move |target| target.deletes.binary_search(&delete).is_ok())
    }

    pub fn load_vector(&mut self, context: &Context, file: &StoredFile) -> Result<()> {
        let extent = file.extent();
        let length = usize::try_from(extent.end - extent.start).unwrap_or(usize::MAX);
        let parsing = context.take(length.saturating_mul(1 + BITMAP_GROWTH))?;
        let deleted = parse_vector(&file.read(&context.stage, extent)?)
            .ok_or_else(|| ErrorKind::BadRequest.with("a deletion vector is damaged"))?;
        drop(parsing);
        let deletes = file.entry.deletes.as_ref();
        let path = deletes.and_then(|deletes| deletes.target.as_deref());
        for target in self.targets(path.unwrap_or_default(), file.entry.key()) {
            target.positions.deleted |= &deleted;
            target.positions.account(context)?;
        }
        Ok(())
    }

    /// Reads a position delete file. Its first two columns are taken as the path and the position,
    /// because not every writer gives them the ids that the specification reserves.
    pub fn load_file(&mut self, context: &Context, key: FileKey, file: &ParquetFile) -> Result<()> {
        let malformed = || ErrorKind::BadRequest.with("it does not hold paths and positions");
        if file.fields.len() < 2 {
            return Err(malformed());
        }
        file.read(vec![0, 1], 0, |batch, _| {
            let [paths, positions] = batch.columns() else {
                return Err(malformed());
            };
            let paths = paths.as_string_opt::<i32>().ok_or_else(malformed)?;
            let positions = positions.as_primitive_opt::<Int64Type>();
            let rows = paths.iter().zip(positions.ok_or_else(malformed)?);
            let rows = rows.map(|(path, position)| Some((path?, position.filter(|at| *at >= 0)?)));
            let rows = rows.collect::<Option<Vec<_>>>().ok_or_else(malformed)?;
            for run in rows.chunk_by(|a, b| a.0 == b.0) {
                for target in self.targets(run[0].0, key) {
                    let within = run.iter().filter(|(_, position)| *position < target.rows);
                    let positions = within.map(|(_, position)| position.unsigned_abs());
                    target.positions.deleted.extend(positions);
                    target.positions.account(context)?;
                }
            }
            Ok(())
        })
    }

    /// Takes the positions of a data file, all of whose delete files have been loaded.
    pub fn take(&mut self, input: &Input) -> Positions {
        let deletes = sorted_deletes(input);
        let targets = self.by_path.get_mut(&*input.file.entry.path);
        let target = targets.and_then(|targets| {
            let index = targets.iter().position(|each| each.deletes == deletes)?;
            Some(targets.swap_remove(index))
        });
        target.map(|target| target.positions).unwrap_or_default()
    }
}

impl Positions {
    /// Brings the reservation up to the bitmap's size.
    fn account(&mut self, context: &Context) -> Result<()> {
        self.memory = None;
        self.memory = Some(context.take(self.deleted.serialized_size() * BITMAP_GROWTH)?);
        Ok(())
    }

    /// Removes the deleted rows from a batch whose first row is at `position`.
    pub fn apply(&self, batch: RecordBatch, position: u64) -> Result<RecordBatch> {
        if self.deleted.is_empty() {
            return Ok(batch);
        }
        let rows = position..position + batch.num_rows() as u64;
        let staying: Vec<_> = rows.map(|row| !self.deleted.contains(row)).collect();
        filter_record_batch(&batch, &BooleanArray::from(staying))
            .map_err(|error| failure("apply position deletes", &error))
    }
}
