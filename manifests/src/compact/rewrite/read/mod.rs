//! Reads a Parquet file in batches of rows, within a given amount of memory.
//!
//! A footer gives only averages, and for a dictionary not even those. So the number of rows in a
//! batch starts as a guess. The [`pages`] of each column count what they are about to decode, and
//! stop a batch that grows too large. The row group is then read again with smaller batches, and
//! the rows that were already delivered are left out.

mod body;
mod chunk;
mod codecs;
mod encodings;
mod header;
mod pages;
mod snappy;
mod split;
mod values;

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_array::RecordBatch;
use arrow_schema::Fields;
use nunatak_catalog::memory::{Budget, Reservation};
use nunatak_catalog::{Error, ErrorKind, Result};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups};
use parquet::arrow::{
    FieldLevels, ProjectionMask, parquet_to_arrow_field_levels, parquet_to_arrow_schema,
};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{
    ColumnChunkMetaData, FooterTail, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};

use self::pages::{Pages, Shared};
use super::blocking::Stage;
use super::conform::{id_of, indexes_by_id};
use super::failure;
use super::fetch::StoredFile;
use super::naming::Naming;
use super::projection::Projection;
use crate::compact::memory::{Allowance, out_of_memory};

const MAX_BATCH_ROWS: usize = 4096;
/// What the decoders and the schemas of one column take, however few rows it has.
const COLUMN_BYTES: usize = 1536;
/// What a column takes at most for a dictionary and a data page that are small or spilled.
const SPILLED_COLUMN_BYTES: usize = 40 << 10;
/// What a decoded value takes beside its content: its levels, its offset and its validity.
const LEVEL_BYTES: usize = 12;
/// A parsed footer takes up to this many times its size in the file.
const FOOTER_GROWTH: usize = 6;
const FOOTER_TAIL_BYTES: u64 = 8;

fn damaged(part: &str) -> Error {
    ErrorKind::BadRequest.with(format!("{part} is damaged"))
}

/// What the reading of all the files of one group shares.
pub(super) struct Context {
    pub stage: Arc<Stage>,
    pub allowance: Arc<Allowance>,
    /// The memory for all that the reading holds, deletes included.
    memory: Budget,
    /// The size that a batch should have.
    batch_bytes: usize,
    /// The number of rows to try in a batch, from what the earlier row groups have shown.
    batch_rows: AtomicUsize,
}

impl Context {
    pub fn new(stage: &Arc<Stage>, allowance: &Arc<Allowance>) -> Arc<Self> {
        Arc::new(Self {
            stage: Arc::clone(stage),
            allowance: Arc::clone(allowance),
            memory: Budget::new(allowance.for_reading()),
            batch_bytes: allowance.for_a_batch(),
            batch_rows: AtomicUsize::new(MAX_BATCH_ROWS),
        })
    }

    /// Reserves memory that the reading cannot do without.
    pub fn take(&self, bytes: usize) -> Result<Reservation> {
        self.memory.try_reserve(bytes).ok_or_else(out_of_memory)
    }

    /// Reserves memory that would only make the reading faster, if that leaves enough for a
    /// batch, and for `columns` whose pages are all spilled.
    fn take_if_spare(&self, bytes: usize, columns: usize) -> Option<Reservation> {
        let rest = self.memory.capacity() / 5 * 2 + columns * SPILLED_COLUMN_BYTES;
        let mut reservation = self.memory.try_reserve(bytes.saturating_add(rest))?;
        reservation.shrink_to(bytes);
        Some(reservation)
    }
}

/// A Parquet file whose footer has been read.
pub(super) struct ParquetFile {
    context: Arc<Context>,
    file: Arc<StoredFile>,
    metadata: ParquetMetaData,
    /// The file's columns, with the Arrow types that their Parquet types stand for.
    pub fields: Fields,
    /// Whether `fields` say more than the file's own schema.
    is_completed: bool,
    _memory: Reservation,
}

/// The columns that are read from a file.
struct Columns {
    levels: FieldLevels,
    /// The indexes of their leaves in the Parquet schema.
    leaves: Vec<usize>,
    /// The memory that the caller adds to each row.
    added_row_bytes: usize,
}

impl ParquetFile {
    pub fn open(context: &Arc<Context>, file: StoredFile) -> Result<Self> {
        let failed = |error: ParquetError| failure("parse the footer", &error);
        let too_short = || damaged("the footer");
        let size = file.entry.size.unsigned_abs();
        let end = size.checked_sub(FOOTER_TAIL_BYTES).ok_or_else(too_short)?;
        let tail = file.read(&context.stage, end..size)?;
        let length = FooterTail::try_from(&tail[..])
            .map_err(failed)?
            .metadata_length();
        let start = end.checked_sub(length as u64).ok_or_else(too_short)?;
        let parsing = context.take(length.saturating_mul(FOOTER_GROWTH))?;
        let footer = file.read(&context.stage, start..end)?;
        let metadata = ParquetMetaDataReader::decode_metadata(&footer).map_err(failed)?;
        drop((footer, parsing));
        let schema = metadata.file_metadata().schema_descr();
        let memory = context.take(metadata.memory_size() + schema.num_columns() * COLUMN_BYTES)?;
        Ok(Self {
            context: Arc::clone(context),
            file: Arc::new(file),
            fields: parquet_to_arrow_schema(schema, None)
                .map_err(failed)?
                .fields,
            is_completed: false,
            metadata,
            _memory: memory,
        })
    }

    /// Gives the columns the ids and the units that the file leaves out, or returns the reason why
    /// it cannot be rewritten.
    pub fn name_columns(&mut self, naming: &Naming) -> Result<(), &'static str> {
        let file = self.metadata.file_metadata();
        if let Some(fields) = naming.complete(file.schema_descr(), &self.fields)? {
            self.fields = fields;
            self.is_completed = true;
        }
        Ok(())
    }

    /// Returns the indexes of the file's columns that are in any of those `wanted`, or the reason
    /// why the file cannot be rewritten.
    pub fn columns_for<'a>(
        &self,
        wanted: impl Iterator<Item = &'a Projection>,
    ) -> Result<Vec<usize>, &'static str> {
        let is_data = self.file.entry.deletes.is_none();
        if is_data && self.metadata.file_metadata().num_rows() != self.file.entry.records {
            return Err("their manifests give another number of rows");
        }
        let stored = indexes_by_id(&self.fields);
        let mut indexes = Vec::new();
        for Projection {
            fields, defaults, ..
        } in wanted
        {
            if !defaults.members_fit(&self.fields, fields) {
                return Err("they store a column in a way that the server cannot convert");
            }
            indexes.extend(fields.iter().filter_map(|field| stored.get(&id_of(field)?)));
        }
        Ok(indexes)
    }

    /// Gives `visit` each batch of the columns at `indexes`, with the position of its first row.
    /// `added_row_bytes` is the memory that `visit` adds to each row.
    pub fn read(
        &self,
        indexes: Vec<usize>,
        added_row_bytes: usize,
        mut visit: impl FnMut(RecordBatch, u64) -> Result<()>,
    ) -> Result<()> {
        let schema = self.metadata.file_metadata().schema_descr();
        let mask = ProjectionMask::roots(schema, indexes);
        let leaves = (0..schema.num_columns()).filter(|leaf| mask.leaf_included(*leaf));
        let hint = Some(&self.fields).filter(|_| self.is_completed);
        let columns = Columns {
            leaves: leaves.collect(),
            levels: parquet_to_arrow_field_levels(schema, mask, hint)
                .map_err(|error| failure("use the file's schema", &error))?,
            added_row_bytes,
        };
        let mut position = 0;
        for row_group in self.metadata.row_groups() {
            if row_group.num_rows() > 0 {
                self.read_row_group(row_group, &columns, &mut |batch| {
                    let first = position;
                    position += batch.num_rows() as u64;
                    visit(batch, first)
                })?;
            }
        }
        if position != self.metadata.file_metadata().num_rows().unsigned_abs() {
            return Err(damaged("the footer"));
        }
        Ok(())
    }

    fn read_row_group(
        &self,
        row_group: &RowGroupMetaData,
        columns: &Columns,
        visit: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let context = &self.context;
        let rows = usize::try_from(row_group.num_rows()).unwrap_or(usize::MAX);
        let chunks = columns.leaves.iter().map(|leaf| row_group.column(*leaf));
        let decoded = chunks.map(likely_bytes).fold(0, usize::saturating_add);
        let row_bytes = (decoded / rows).saturating_add(columns.added_row_bytes);
        let learned = context.batch_rows.load(Ordering::Relaxed);
        let mut batch_rows = (context.batch_bytes / row_bytes.max(1)).clamp(1, learned.min(rows));
        // Wide rows in one row group should not slow down all the later ones.
        let next_time = (learned * 2).min(MAX_BATCH_ROWS);
        context.batch_rows.store(next_time, Ordering::Relaxed);
        let mut delivered = 0;
        loop {
            let piece_bytes = context.batch_bytes / 2 / columns.leaves.len().max(1);
            let piece_bytes = piece_bytes.clamp(256, 256 << 10);
            let shared = Arc::new(Shared {
                context: Arc::clone(context),
                columns: columns.leaves.len(),
                batch_rows,
                piece_bytes,
                max_batch_bytes: 2 * context.batch_bytes + piece_bytes * columns.leaves.len(),
                scratch: Arc::default(),
                batch: Default::default(),
            });
            let mut position = 0;
            let outcome = self.decode(row_group, columns, &shared, &mut |batch| {
                let repeated = delivered - position;
                position += batch.num_rows();
                if position <= delivered {
                    return Ok(());
                }
                delivered = position;
                if repeated == 0 {
                    visit(batch)
                } else {
                    visit(batch.slice(repeated, batch.num_rows() - repeated))
                }
            })?;
            let Some(error) = outcome else {
                return if delivered == rows {
                    Ok(())
                } else {
                    Err(damaged("a row group"))
                };
            };
            // Where more memory can be had, that is a better way out than smaller batches.
            let would_help = shared.batch().is_too_large || context.allowance.is_largest;
            if error.kind != ErrorKind::TooLarge || batch_rows == 1 || !would_help {
                return Err(error);
            }
            batch_rows = batch_rows.div_ceil(16);
            context.batch_rows.store(batch_rows, Ordering::Relaxed);
        }
    }

    /// Decodes a row group from its start. The inner error is the reason why a batch could not be
    /// decoded, after which another try is safe.
    fn decode(
        &self,
        row_group: &RowGroupMetaData,
        columns: &Columns,
        shared: &Arc<Shared>,
        visit: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<Option<Error>> {
        let metadata = || columns.leaves.iter().map(|leaf| row_group.column(*leaf));
        let widths = metadata().map(|chunk| split::width_of(chunk.column_descr()).unwrap_or(4));
        let row_bytes = widths.fold(columns.added_row_bytes, usize::saturating_add);
        let _batch = match self
            .context
            .take(row_bytes.saturating_mul(shared.batch_rows))
        {
            Ok(memory) => memory,
            Err(error) => return Ok(Some(error)),
        };
        let size = self.file.entry.size.unsigned_abs();
        let ranges = metadata().map(|chunk| {
            // Some writers give the offset 0 for a dictionary that is not there.
            let dictionary = chunk.dictionary_page_offset().filter(|offset| *offset > 0);
            let start = u64::try_from(dictionary.unwrap_or(chunk.data_page_offset())).ok()?;
            let end = start.checked_add(u64::try_from(chunk.compressed_size()).ok()?)?;
            Some(start..end).filter(|_| end <= size)
        });
        let ranges: Option<Vec<_>> = ranges.collect();
        let ranges = ranges.ok_or_else(|| damaged("the footer"))?;
        let (chunks, _windows) = chunk::open_all(&self.context, &self.file, &ranges)?;
        let pages = metadata()
            .zip(chunks)
            .map(|(metadata, chunk)| Box::new(Pages::new(shared, metadata, chunk)));
        let source = OneRowGroup {
            file: &self.metadata,
            row_group,
            pages: RefCell::new(columns.leaves.iter().copied().zip(pages).collect()),
        };
        let levels = &columns.levels;
        let mut batches = ParquetRecordBatchReader::try_new_with_row_groups(
            levels,
            &source,
            shared.batch_rows,
            None,
        )
        .map_err(|error| failure("decode a row group", &error))?;
        // Parquet's decoders panic on some damage, such as an index beyond their dictionary.
        let mut next_batch = || catch_unwind(AssertUnwindSafe(|| batches.next()));
        while let Some(batch) = next_batch().map_err(|_| damaged("a page"))? {
            match batch {
                Ok(batch) => visit(batch)?,
                Err(error) => {
                    let own = shared.batch().error.take();
                    return Ok(own.or_else(|| Some(failure("decode a row group", &error))));
                }
            }
            shared.start_next_batch();
            // Other compactions get their turn at the core, even if no row of this batch is kept.
            self.context.stage.wait(async {})?;
        }
        Ok(None)
    }
}

/// Guesses from the footer what a column chunk takes once it is decoded.
fn likely_bytes(chunk: &ColumnChunkMetaData) -> usize {
    let size = |number: i64| usize::try_from(number).unwrap_or(0);
    let values = size(chunk.num_values());
    let contents = match split::width_of(chunk.column_descr()) {
        Some(width) => values.saturating_mul(width),
        None => size(chunk.unencoded_byte_array_data_bytes().unwrap_or(0))
            .max(size(chunk.uncompressed_size())),
    };
    let is_repeated = chunk.column_descr().max_rep_level() > 0;
    contents.saturating_add(values.saturating_mul(if is_repeated { LEVEL_BYTES } else { 2 }))
}

/// Hands Arrow's decoder our page readers in place of its own.
struct OneRowGroup<'a> {
    file: &'a ParquetMetaData,
    row_group: &'a RowGroupMetaData,
    /// The readers that have not been handed out, by the indexes of their leaves.
    pages: RefCell<HashMap<usize, Box<Pages>>>,
}

struct OneChunk(Option<Box<Pages>>);

impl Iterator for OneChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(self.0.take()?))
    }
}

impl PageIterator for OneChunk {}

impl RowGroups for OneRowGroup<'_> {
    fn num_rows(&self) -> usize {
        self.row_group.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        Ok(Box::new(OneChunk(self.pages.borrow_mut().remove(&leaf))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.row_group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.file
    }
}
