//! Holds one top-level column of the row group that is being written.
//!
//! An encoder takes about a megabyte for its dictionary and its compressor, however few values it
//! gets. So a column first keeps its values as Arrow arrays, and gets encoders only when those are
//! the cheaper way to hold it. Until then, it is encoded when the row group is complete, by one
//! encoder at a time.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Field, FieldRef, Schema};
use arrow_select::concat::concat;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowLeafColumn, ArrowRowGroupWriterFactory,
    compute_leaves,
};
use parquet::basic::{LogicalType, Type as Physical};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::{Type, TypePtr};

use super::metrics::uuid_bounds_mislead;

/// Arrays below this size are joined, since most of their memory is overhead.
const SMALL_ARRAY_BYTES: usize = 16 << 10;

pub(super) struct Column {
    field: FieldRef,
    /// For each leaf, the column's Parquet type without the other leaves.
    leaves: Vec<TypePtr>,
    /// One for each leaf, or none while the values are kept as arrays.
    encoders: Vec<ArrowColumnWriter>,
    arrays: Vec<ArrayRef>,
    /// The memory that the arrays take.
    pub array_bytes: usize,
}

fn single_leaves(ty: &TypePtr) -> Result<Vec<TypePtr>> {
    if ty.is_primitive() {
        return Ok(vec![Arc::clone(ty)]);
    }
    let mut leaves = Vec::new();
    for field in ty.get_fields() {
        for leaf in single_leaves(field)? {
            let group = Type::group_type_builder(ty.name())
                .with_repetition(ty.get_basic_info().repetition())
                .with_fields(vec![leaf]);
            leaves.push(Arc::new(group.build()?));
        }
    }
    Ok(leaves)
}

/// Makes the encoder of one leaf. The `parquet` crate makes encoders only for all the columns of a
/// file at once, so it is shown a file with that one column.
fn encoder(leaf: &TypePtr, settings: &WriterPropertiesPtr) -> Result<ArrowColumnWriter> {
    let root = Type::group_type_builder("root").with_fields(vec![Arc::clone(leaf)]);
    let file = SerializedFileWriter::new(io::sink(), root.build()?.into(), Arc::clone(settings))?;
    // The Arrow type only chooses between the crate's two kinds of encoder.
    let kind = if file.schema_descr().column(0).physical_type() == Physical::BYTE_ARRAY {
        DataType::Binary
    } else {
        DataType::Int32
    };
    let schema = Schema::new(vec![Field::new("", kind, true)]);
    ArrowRowGroupWriterFactory::new(&file, schema.into())
        .create_column_writers(0)?
        .pop()
        .ok_or_else(|| ParquetError::General("a column has no encoder".into()))
}

/// Makes the encoder of one leaf, with a dictionary only if that makes `first_page` smaller. Java
/// decides in the same way. A dictionary of values that never repeat takes more time than all the
/// rest of the encoding, and makes the file larger.
fn fitting_encoder(
    leaf: &TypePtr,
    first_page: &[&ArrowLeafColumn],
    settings: &WriterPropertiesPtr,
) -> Result<ArrowColumnWriter> {
    let bytes = |has_dictionary: bool| -> Result<usize> {
        let trial = WriterProperties::builder()
            .set_dictionary_enabled(has_dictionary)
            .set_statistics_enabled(EnabledStatistics::None);
        let mut encoder = encoder(leaf, &trial.build().into())?;
        for values in first_page {
            encoder.write(values)?;
        }
        Ok(encoder.get_estimated_total_bytes())
    };
    if bytes(true)? <= bytes(false)? {
        return encoder(leaf, settings);
    }
    let plain = WriterProperties::clone(settings).into_builder();
    encoder(leaf, &plain.set_dictionary_enabled(false).build().into())
}

/// Ends a chunk, without bounds by which a reader would skip rows that it wants.
fn close(encoder: ArrowColumnWriter) -> Result<ArrowColumnChunk> {
    let mut chunk = encoder.close()?;
    let metadata = &mut chunk.close_mut().metadata;
    if metadata.column_descr().logical_type_ref() == Some(&LogicalType::Uuid)
        && let Some(statistics) = metadata.statistics()
        && uuid_bounds_mislead(statistics.min_bytes_opt(), statistics.max_bytes_opt())
    {
        let nulls = statistics.null_count_opt();
        let counts = Statistics::fixed_len_byte_array(None, None, None, nulls, false);
        *metadata = metadata
            .clone()
            .into_builder()
            .set_statistics(counts)
            .build()?;
    }
    Ok(chunk)
}

impl Column {
    pub fn new(field: &FieldRef, ty: &TypePtr) -> Result<Self> {
        Ok(Self {
            field: Arc::clone(field),
            leaves: single_leaves(ty)?,
            encoders: Vec::new(),
            arrays: Vec::new(),
            array_bytes: 0,
        })
    }

    pub fn leaves(&self) -> usize {
        self.leaves.len()
    }

    pub fn encoders(&self) -> &[ArrowColumnWriter] {
        &self.encoders
    }

    /// Returns the memory to count for an array. A nested one needs as much again for its levels
    /// while it is encoded.
    fn memory_of(&self, array: &ArrayRef) -> usize {
        let copies = 1 + usize::from(self.field.data_type().is_nested());
        array.get_array_memory_size() * copies
    }

    pub fn append(&mut self, array: &ArrayRef) -> Result<()> {
        if !self.encoders.is_empty() {
            let leaves = compute_leaves(&self.field, array)?;
            let mut pairs = self.encoders.iter_mut().zip(&leaves);
            return pairs.try_for_each(|(encoder, leaf)| encoder.write(leaf));
        }
        let mut array = Arc::clone(array);
        let small = SMALL_ARRAY_BYTES * self.leaves.len();
        // Joining only arrays of a like length keeps each value from being copied again and again.
        while let Some(last) = self.arrays.pop_if(|last| {
            last.len() <= 2 * array.len()
                && last.get_array_memory_size() + array.get_array_memory_size() < small
        }) {
            self.array_bytes -= self.memory_of(&last);
            array = concat(&[&*last, &*array])?;
        }
        self.array_bytes += self.memory_of(&array);
        self.arrays.push(array);
        Ok(())
    }

    /// Makes one encoder after the other, each to fit the values that have been kept.
    fn new_encoders<'a>(
        &self,
        settings: &'a WriterPropertiesPtr,
    ) -> Result<impl Iterator<Item = Result<ArrowColumnWriter>> + use<'a>> {
        let mut first_page = Vec::new();
        let mut lacking = settings.data_page_row_count_limit();
        for array in &self.arrays {
            let rows = array.len().min(lacking);
            if rows > 0 {
                first_page.push(compute_leaves(&self.field, &array.slice(0, rows))?);
            }
            lacking -= rows;
        }
        let leaves = self.leaves.clone().into_iter().enumerate();
        Ok(leaves.map(move |(index, leaf)| {
            let values: Vec<_> = first_page.iter().map(|leaves| &leaves[index]).collect();
            fitting_encoder(&leaf, &values, settings)
        }))
    }

    /// Gives the column its encoders, and encodes the arrays that it has kept.
    pub fn start_encoding(&mut self, settings: &WriterPropertiesPtr) -> Result<()> {
        self.encoders = self.new_encoders(settings)?.collect::<Result<_>>()?;
        self.array_bytes = 0;
        let mut arrays = std::mem::take(&mut self.arrays).into_iter();
        arrays.try_for_each(|array| self.append(&array))
    }

    /// Writes the column's chunks, and leaves it empty for the next row group.
    pub fn flush<W: Write + Send>(
        &mut self,
        row_group: &mut SerializedRowGroupWriter<'_, W>,
        settings: &WriterPropertiesPtr,
    ) -> Result<()> {
        if !self.encoders.is_empty() {
            let mut encoders = std::mem::take(&mut self.encoders).into_iter();
            return encoders.try_for_each(|encoder| close(encoder)?.append_to_row_group(row_group));
        }
        let encoders = self.new_encoders(settings)?;
        self.array_bytes = 0;
        let arrays = std::mem::take(&mut self.arrays).into_iter();
        let parts = arrays.map(|array| compute_leaves(&self.field, &array));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        for (index, encoder) in encoders.enumerate() {
            let mut encoder = encoder?;
            for leaves in &parts {
                encoder.write(&leaves[index])?;
            }
            close(encoder)?.append_to_row_group(row_group)?;
        }
        Ok(())
    }
}
