//! Writes batches of rows into one Parquet file, within a given amount of memory.
//!
//! A row group is held in memory until it is complete. It ends at the table's row group size, or
//! earlier if memory is full.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::{Array, RecordBatch};
use arrow_schema::Fields;
use nunatak_catalog::{Error, Result};
use nunatak_storage::Upload;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::SerializedFileWriter;

use super::blocking::Stage;
use super::column::Column;
use super::metrics::NanCounts;
use super::{failure, schema, settings};
use crate::compact::attempt::Attempt;
use crate::compact::memory::{Allowance, out_of_memory};
use crate::write::Folder;

/// What the schemas and the footer's entry of one column take.
const COLUMN_BYTES: usize = 1024;
/// What the footer and the page index take for one column chunk, beside its bounds.
const CHUNK_BYTES: usize = 768;
/// The page index takes up to one byte for this many bytes of data.
const DATA_BYTES_PER_INDEX_BYTE: usize = 500;
/// A value is held this many times while it is encoded: in its array, in the dictionary or the
/// page, compressed, and as a bound.
const COPIES_OF_A_VALUE: usize = 4;
/// The parts of an upload: the usual size, and the smallest that S3 takes.
const PART_BYTES: usize = 10 << 20;
const SMALLEST_PART_BYTES: usize = 5 << 20;
/// An upload holds the part that it is filling, and two on their way.
const PARTS_IN_MEMORY: usize = 3;
const SEND_BYTES: usize = 1 << 20;

/// Passes what the Parquet writer writes on to an upload.
struct Sink {
    stage: Arc<Stage>,
    upload: Upload,
    unsent: Vec<u8>,
}

impl Sink {
    fn send(&mut self) -> Result<()> {
        let mut bytes = std::mem::take(&mut self.unsent);
        bytes.shrink_to_fit();
        Ok(self
            .stage
            .wait_to_the_end(self.upload.write(bytes.into()))??)
    }

    fn finish(&mut self) -> Result<()> {
        self.send()?;
        Ok(self.stage.wait_to_the_end(self.upload.finish())??)
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(SEND_BYTES - self.unsent.len());
        self.unsent.extend_from_slice(&bytes[..taken]);
        if self.unsent.len() == SEND_BYTES {
            self.send().map_err(io::Error::other)?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A file that is complete in storage.
pub(super) struct Written {
    pub path: String,
    pub bytes: usize,
    pub footer: ParquetMetaData,
    pub nans: NanCounts,
}

/// What the open row group holds.
#[derive(Default)]
struct Usage {
    /// The size that the encoders' values will have in the file.
    encoded: usize,
    /// The memory of the values that are kept as arrays.
    arrays: usize,
    encoders: usize,
    /// The memory of the arrays and the encoders together.
    memory: usize,
}

pub(super) struct FileWriter {
    path: String,
    file: SerializedFileWriter<Sink>,
    settings: WriterPropertiesPtr,
    allowance: Arc<Allowance>,
    file_bytes: Option<usize>,
    columns: Vec<Column>,
    leaves: usize,
    nans: NanCounts,
    /// What one encoder takes beside its values.
    encoder_bytes: usize,
    /// The most memory that the upload takes.
    upload_bytes: usize,
    /// The memory of the schema, and of the footer so far.
    footer_bytes: usize,
    /// The number of rows in the open row group.
    rows: usize,
    usage: Usage,
    /// By how much the arrays of the last row group shrank when they were encoded.
    shrinkage: usize,
}

fn failed(error: ParquetError) -> Error {
    failure("write a data file", &error)
}

/// Fails if a batch is one row that a [`FileWriter`] cannot hold. Larger batches are limited by the
/// reader, but a row cannot be cut.
pub(super) fn check_fits(batch: &RecordBatch, allowance: &Allowance) -> Result<()> {
    if batch.num_rows() == 1 {
        let sizes = batch.columns().iter().map(Array::to_data);
        let sizes = sizes.filter_map(|data| data.get_slice_memory_size().ok());
        if sizes.max().unwrap_or(0) * COPIES_OF_A_VALUE > allowance.for_writing() {
            return Err(out_of_memory());
        }
    }
    Ok(())
}

impl FileWriter {
    /// `fields` are those of the rows. `file_bytes` is the size that the file should not exceed.
    pub fn new(
        attempt: &Attempt,
        stage: &Arc<Stage>,
        fields: &Fields,
        file_bytes: Option<usize>,
    ) -> Result<Self> {
        let Attempt {
            rewriter,
            allowance,
            ..
        } = attempt;
        let table = attempt.output_table()?;
        let parquet = schema::to_parquet(&schema::columns_of(attempt)?)?;
        let settings = Arc::new(settings::for_parquet(table, &parquet)?);
        let columns = fields.iter().zip(parquet.root_schema().get_fields());
        let columns = columns.map(|(field, ty)| Column::new(field, ty).map_err(failed));
        let part_bytes = if allowance.for_writing() > 8 * PARTS_IN_MEMORY * PART_BYTES {
            PART_BYTES
        } else {
            SMALLEST_PART_BYTES
        };
        let prefix = attempt.group.recipe.file_prefix();
        let path = rewriter.new_path(table, Folder::Data, &prefix, ".parquet")?;
        let location = rewriter.manifests.locate(&path)?;
        let sink = Sink {
            stage: Arc::clone(stage),
            upload: rewriter.storage.upload_in_parts(&location, part_bytes)?,
            unsent: Vec::new(),
        };
        Ok(Self {
            path,
            file: SerializedFileWriter::new(sink, parquet.root_schema_ptr(), Arc::clone(&settings))
                .map_err(failed)?,
            allowance: Arc::clone(allowance),
            file_bytes,
            columns: columns.collect::<Result<_>>()?,
            leaves: parquet.num_columns(),
            nans: NanCounts::default(),
            encoder_bytes: settings::encoder_bytes(&settings),
            settings,
            upload_bytes: PARTS_IN_MEMORY * part_bytes,
            footer_bytes: parquet.num_columns() * COLUMN_BYTES,
            rows: 0,
            usage: Usage::default(),
            shrinkage: 1,
        })
    }

    /// Returns the memory that is left for the open row group.
    fn room(&self) -> usize {
        let written = self.file.bytes_written();
        let held = self.footer_bytes + written / DATA_BYTES_PER_INDEX_BYTE;
        // The row group's own bytes need no more room in the upload, because they move there.
        let held = held + written.min(self.upload_bytes);
        self.allowance.for_writing().saturating_sub(held)
    }

    fn measure(&mut self) {
        let mut usage = Usage::default();
        for column in &self.columns {
            usage.arrays += column.array_bytes;
            for encoder in column.encoders() {
                let encoded = encoder.get_estimated_total_bytes();
                usage.encoded += encoded;
                usage.encoders += 1;
                usage.memory += self.encoder_bytes + encoded.max(encoder.memory_size());
            }
        }
        usage.memory += usage.arrays;
        self.usage = usage;
    }

    /// Gives encoders to the columns that `deserves` picks, as long as they take no more than half
    /// of the room.
    fn start_encoding(&mut self, deserves: impl Fn(&Column) -> bool) -> Result<()> {
        let affordable = self.room() / 2 / self.encoder_bytes;
        let mut spare = affordable.saturating_sub(self.usage.encoders);
        for column in &mut self.columns {
            if column.encoders().is_empty() && column.leaves() <= spare && deserves(column) {
                spare -= column.leaves();
                column.start_encoding(&self.settings).map_err(failed)?;
            }
        }
        self.measure();
        Ok(())
    }

    /// Returns the size at which the open row group ends: the table's, or what the file has left.
    fn target_bytes(&self) -> usize {
        let left = |file: usize| {
            file.saturating_sub(self.stored_bytes())
                .max(file / 4)
                .max(1)
        };
        let limits = [
            self.settings.max_row_group_bytes(),
            self.file_bytes.map(left),
        ];
        limits.into_iter().flatten().min().unwrap_or(usize::MAX)
    }

    /// Returns how many more rows the open row group takes, going by the size of those that it has.
    fn rows_that_fit(&self) -> usize {
        let most = self.settings.max_row_group_row_count();
        let by_count = most.unwrap_or(usize::MAX) - self.rows;
        let row_bytes = self.usage.encoded.checked_div(self.rows).unwrap_or(0);
        let free = self.target_bytes().saturating_sub(self.usage.encoded);
        by_count.min(free.checked_div(row_bytes).unwrap_or(usize::MAX))
    }

    /// Returns the size of the row groups that are complete.
    pub fn stored_bytes(&self) -> usize {
        self.file.bytes_written()
    }

    /// Takes up to `most` of a batch's rows, and returns how many. It stops where a row group ends,
    /// so that the file can end there too.
    pub fn write_some(&mut self, batch: RecordBatch, most: usize) -> Result<usize> {
        let rows = self.rows_that_fit().min(most);
        if rows == 0 {
            self.flush()?;
        } else if rows == batch.num_rows() {
            self.append(&batch)?;
        } else {
            self.append(&batch.slice(0, rows))?;
        }
        Ok(rows)
    }

    fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.rows == 0 {
            // The footer is written last, so it has to grow in memory with each row group.
            self.footer_bytes += self.leaves * CHUNK_BYTES;
            if self.room() < self.allowance.for_a_batch() {
                return Err(out_of_memory());
            }
        }
        self.nans
            .count(batch.schema_ref().fields(), batch.columns());
        for (column, array) in self.columns.iter_mut().zip(batch.columns()) {
            column.append(array).map_err(failed)?;
        }
        self.rows += batch.num_rows();
        let enough = self.encoder_bytes / 2;
        self.start_encoding(|column| column.array_bytes >= enough * column.leaves())?;
        // Near the end of a row group, only encoders can tell how large it is.
        if self.usage.encoded + self.usage.arrays >= self.target_bytes() {
            self.start_encoding(|_| true)?;
        }
        if self.usage.encoded >= self.target_bytes() {
            return self.flush();
        }
        let likely_bytes = self.usage.encoded + self.usage.arrays / self.shrinkage;
        if likely_bytes >= self.target_bytes() || self.usage.memory > self.room() {
            // With more memory, the row group would not have to end here.
            if !self.allowance.is_largest {
                return Err(out_of_memory());
            }
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let mut row_group = self.file.next_row_group().map_err(failed)?;
        for column in &mut self.columns {
            column
                .flush(&mut row_group, &self.settings)
                .map_err(failed)?;
        }
        let metadata = row_group.close().map_err(failed)?;
        let statistics = metadata
            .columns()
            .iter()
            .filter_map(|chunk| chunk.statistics());
        let bounds = statistics.flat_map(|of| [of.min_bytes_opt(), of.max_bytes_opt()]);
        self.footer_bytes += bounds.flatten().map(<[u8]>::len).sum::<usize>();
        let usage = std::mem::take(&mut self.usage);
        let of_arrays = (metadata.compressed_size() as usize).saturating_sub(usage.encoded);
        self.shrinkage = (usage.arrays / of_arrays.max(1)).max(1);
        self.rows = 0;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Written> {
        if self.rows > 0 {
            self.flush()?;
        }
        self.columns = Vec::new();
        let footer = self.file.finish().map_err(failed)?;
        self.file.inner_mut().finish()?;
        Ok(Written {
            path: self.path,
            bytes: self.file.bytes_written(),
            footer,
            nans: self.nans,
        })
    }
}
