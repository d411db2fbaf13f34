//! Batches whose rows carry their keys, and the picking of rows from many of them.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_array::{Array, ArrayRef, BinaryArray, RecordBatch, UInt32Array};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use arrow_select::interleave::interleave;
use nunatak_catalog::{Error, ErrorKind, Result};

use crate::compact::rewrite::blocking::Stage;

const MAX_ROWS: usize = 8192;
/// The key and the size.
const OWN_COLUMNS: usize = 2;

/// No file is to blame for such an error.
pub(super) fn failed(error: ArrowError) -> Error {
    ErrorKind::Internal.with(format!("Cannot sort the rows: {error}"))
}

/// The start of a key. Most comparisons need no more, and then need not go to the key's block.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Prefix(u64, u64);

impl Prefix {
    pub fn of(key: &[u8]) -> Self {
        let mut bytes = [0; 16];
        let length = key.len().min(bytes.len());
        bytes[..length].copy_from_slice(&key[..length]);
        let number = u128::from_be_bytes(bytes);
        Self((number >> 64) as u64, number as u64)
    }
}

pub(super) struct Block {
    /// The rows, with the two columns below as their last.
    pub batch: RecordBatch,
    keys: BinaryArray,
    /// The memory of each row. Sorting may bring the largest rows of many batches together, so
    /// their number says nothing about the size of a block.
    sizes: UInt32Array,
}

/// Adds the memory of each row of an array to `sizes`.
fn add_sizes(array: &dyn Array, sizes: &mut [usize]) {
    let mut add_spans = |offsets: &[i32], items: Option<&dyn Array>| {
        let mut item_sizes = vec![0; items.map_or(0, Array::len)];
        if let Some(items) = items {
            add_sizes(items, &mut item_sizes);
        }
        for (size, span) in sizes.iter_mut().zip(offsets.windows(2)) {
            let span = span[0] as usize..span[1] as usize;
            let contents = items.map_or(span.len(), |_| item_sizes[span].iter().sum());
            *size += contents + size_of::<i32>();
        }
    };
    match array.data_type() {
        DataType::Utf8 => add_spans(array.as_string::<i32>().offsets(), None),
        DataType::Binary => add_spans(array.as_binary::<i32>().offsets(), None),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            add_spans(list.offsets(), Some(list.values()));
        }
        DataType::Map(..) => add_spans(array.as_map().offsets(), Some(array.as_map().entries())),
        DataType::Struct(_) => {
            for member in array.as_struct().columns() {
                add_sizes(member, sizes);
            }
        }
        other => {
            let width = match other {
                DataType::FixedSizeBinary(width) => width.unsigned_abs() as usize,
                _ => other.primitive_width().unwrap_or(1),
            };
            sizes.iter_mut().for_each(|size| *size += width);
        }
    }
}

impl Block {
    pub fn new(keys: BinaryArray, rows: RecordBatch) -> Result<Self> {
        let (schema, mut columns, count) = rows.into_parts();
        columns.push(Arc::new(keys));
        let mut sizes = vec![size_of::<u32>(); count];
        for column in &columns {
            add_sizes(column, &mut sizes);
        }
        let sizes = sizes
            .iter()
            .map(|size| (*size).try_into().unwrap_or(u32::MAX));
        columns.push(Arc::new(UInt32Array::from_iter_values(sizes)));
        let own = [("key", DataType::Binary), ("size", DataType::UInt32)];
        let own = own.map(|(name, ty)| Arc::new(Field::new(name, ty, false)));
        let fields: Vec<_> = schema.fields().iter().cloned().chain(own).collect();
        let batch = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns);
        Ok(Self::of(batch.map_err(failed)?))
    }

    /// Wraps a batch that has the columns of a block.
    pub fn of(batch: RecordBatch) -> Self {
        let own = &batch.columns()[batch.num_columns() - OWN_COLUMNS..];
        Self {
            keys: own[0].as_binary().clone(),
            sizes: own[1].as_primitive::<UInt32Type>().clone(),
            batch,
        }
    }

    pub fn rows(&self) -> usize {
        self.keys.len()
    }

    pub fn keys(&self) -> &BinaryArray {
        &self.keys
    }

    pub fn key(&self, row: usize) -> &[u8] {
        self.keys.value(row)
    }
}

pub(super) type Sink<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

/// Copies rows of several blocks into new batches of a limited size.
pub(super) struct Gatherer<'a> {
    stage: &'a Stage,
    sink: Sink<'a>,
    max_bytes: usize,
    /// How many of the blocks' last columns the new batches go without.
    dropped_columns: usize,
    schema: Option<SchemaRef>,
    /// The block and the row of each row that has yet to be copied, and the size of them all.
    picked: Vec<(usize, usize)>,
    bytes: usize,
}

impl<'a> Gatherer<'a> {
    /// The new batches are blocks again.
    pub fn of_blocks(stage: &'a Stage, max_bytes: usize, sink: Sink<'a>) -> Self {
        Self {
            stage,
            sink,
            max_bytes,
            dropped_columns: 0,
            schema: None,
            picked: Vec::new(),
            bytes: 0,
        }
    }

    /// The new batches have only the table's columns.
    pub fn of_rows(stage: &'a Stage, max_bytes: usize, sink: Sink<'a>) -> Self {
        Self {
            dropped_columns: OWN_COLUMNS,
            ..Self::of_blocks(stage, max_bytes, sink)
        }
    }

    /// Adds a row. Its block has to stay at its index until the next [`Self::flush`].
    pub fn push(&mut self, blocks: &[Block], block: usize, row: usize) -> Result<()> {
        let bytes = blocks[block].sizes.value(row) as usize;
        if self.bytes + bytes > self.max_bytes || self.picked.len() == MAX_ROWS {
            self.flush(blocks)?;
        }
        self.picked.push((block, row));
        self.bytes += bytes;
        Ok(())
    }

    pub fn flush(&mut self, blocks: &[Block]) -> Result<()> {
        let Some(first) = blocks.first().filter(|_| !self.picked.is_empty()) else {
            return Ok(());
        };
        let width = first.batch.num_columns() - self.dropped_columns;
        let schema = self.schema.get_or_insert_with(|| {
            Arc::new(Schema::new(&first.batch.schema_ref().fields()[..width]))
        });
        let columns = (0..width).map(|index| {
            let arrays = blocks
                .iter()
                .map(|block| block.batch.column(index).as_ref());
            interleave(&Vec::from_iter(arrays), &self.picked)
        });
        let columns: Vec<ArrayRef> = columns.collect::<Result<_, _>>().map_err(failed)?;
        let batch = RecordBatch::try_new(Arc::clone(schema), columns).map_err(failed)?;
        self.picked.clear();
        self.bytes = 0;
        // Other compactions get their turn at the core, and one that was cancelled ends here.
        self.stage.wait(async {})?;
        (self.sink)(batch)
    }
}
