//! Batches whose rows carry their keys, and are in the order of those.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_array::{Array, BinaryArray, RecordBatch, UInt32Array};
use arrow_schema::{ArrowError, DataType, Field, Schema};
use arrow_select::take::take_record_batch;
use nunatak_catalog::{Error, ErrorKind, Result};

/// The key and the size.
pub(super) const OWN_COLUMNS: usize = 2;

/// No file is to blame for such an error.
pub(super) fn failed(error: ArrowError) -> Error {
    ErrorKind::Internal.with(format!("Cannot sort the rows: {error}"))
}

/// The start of a key. Most comparisons need no more, and then need not go to the key's block.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Prefix(u64, u64);

impl Prefix {
    pub fn of(key: &[u8]) -> Self {
        let bytes = key.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..key.len()].copy_from_slice(key);
            padded
        });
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
    /// Sorts rows by their keys. Those with equal keys stay in the order in which they came.
    pub fn sorted(keys: BinaryArray, rows: RecordBatch) -> Result<Self> {
        let key = |row: u32| keys.value(row as usize);
        let all = 0..rows.num_rows() as u32;
        let mut order: Vec<_> = all.map(|row| (Prefix::of(key(row)), row)).collect();
        order.sort_unstable_by(|(a_prefix, a), (b_prefix, b)| {
            let by_rest = || (key(*a), a).cmp(&(key(*b), b));
            a_prefix.cmp(b_prefix).then_with(by_rest)
        });
        let order = UInt32Array::from_iter_values(order.into_iter().map(|(_, row)| row));
        let mut batch = Self::with_own_columns(keys, rows)?;
        // A row that is too large to be copied comes alone, and so is in order.
        if !order.values().is_sorted() {
            batch = take_record_batch(&batch, &order).map_err(failed)?;
        }
        Ok(Self::of(batch))
    }

    fn with_own_columns(keys: BinaryArray, rows: RecordBatch) -> Result<RecordBatch> {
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
        RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(failed)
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

    pub fn key(&self, row: usize) -> &[u8] {
        self.keys.value(row)
    }

    /// Returns the memory of all the rows. The arrays cannot tell, because those of a block that was
    /// spilled share one buffer, and each would count all of it.
    pub fn rows_bytes(&self) -> usize {
        self.sizes.values().iter().map(|size| *size as usize).sum()
    }

    pub fn bytes_of(&self, row: usize) -> usize {
        self.sizes.value(row) as usize
    }
}
