//! Applies equality deletes through a hash table. The `iceberg` crate would compare each row with
//! each deleted key, which is too slow for many deletes.

use std::collections::btree_map::Entry as Slot;
use std::collections::{BTreeMap, HashMap};

use arrow_array::RecordBatch;
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::ArrowError;
use nunatak_catalog::memory::Reservation;
use nunatak_catalog::{Error, Result};
use nunatak_metadata::table::TableMetadata;

use super::failure;
use super::leaf::{Leaf, lone_column};
use super::live::LiveRows;
use super::projection::{PartitionValues, Projection};
use super::read::{Context, ParquetFile};
use crate::manifest::Entry;

/// What the hash table takes for a key beside the key's bytes, at the moment when it doubles.
const KEY_BYTES: usize = 96;

/// The equality deletes of one group. Its files can share them, because they are in one partition:
/// a key that is deleted from one file is deleted from every older file too.
#[derive(Default)]
pub(super) struct EqualityDeletes {
    /// The deleted keys, by the ids of the columns that make up the key.
    by_columns: BTreeMap<Box<[i32]>, Keys>,
}

/// The deleted keys for one set of key columns.
pub(super) struct Keys {
    ids: Box<[i32]>,
    /// A nested column keeps its structs. As in Java, a null struct is another key than a struct
    /// that holds a null.
    columns: Vec<Projection>,
    /// Encodes the key of a row as bytes that can be hashed.
    converter: RowConverter,
    /// For each encoded key, the highest sequence number at which it was deleted.
    deleted: HashMap<Box<[u8]>, i64>,
    memory: Vec<Reservation>,
}

fn failed(error: ArrowError) -> Error {
    failure("apply equality deletes", &error)
}

impl Keys {
    fn new(ids: &[i32], table: &TableMetadata, partition: &PartitionValues) -> Result<Self> {
        let columns = ids.iter().map(|id| lone_column(table, *id, partition));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let types = columns.iter().flat_map(|column| &column.fields);
        let types = types.map(|field| field.data_type().clone());
        Ok(Self {
            ids: ids.into(),
            converter: RowConverter::new(types.map(SortField::new).collect()).map_err(failed)?,
            columns,
            deleted: HashMap::new(),
            memory: Vec::new(),
        })
    }

    /// Encodes the key of each row in a batch of a file's own columns.
    fn encode(&self, stored: &RecordBatch) -> Result<Rows> {
        let mut columns = Vec::new();
        for column in &self.columns {
            columns.extend_from_slice(column.conform(stored.clone())?.columns());
        }
        self.converter.convert_columns(&columns).map_err(failed)
    }

    /// Returns the columns to read from a delete file, or the reason why it cannot be applied.
    pub fn columns_in(&self, file: &ParquetFile) -> Result<Vec<usize>, &'static str> {
        let is_stored = |id: &i32| Leaf::search(&file.fields, *id).is_some();
        if !self.ids.iter().all(is_stored) {
            return Err("one of their equality delete files lacks a column that it deletes by");
        }
        file.columns_for(self.columns.iter())
    }

    /// Reads an equality delete file.
    pub fn load(
        &mut self,
        context: &Context,
        file: &ParquetFile,
        columns: Vec<usize>,
        sequence_number: i64,
    ) -> Result<()> {
        file.read(columns, 0, |batch, _| {
            let encoded = self.encode(&batch)?;
            let size_of_key = |key: arrow_row::Row<'_>| key.data().len() + KEY_BYTES;
            let mut memory = context.take(encoded.iter().map(size_of_key).sum())?;
            let mut used = 0;
            for key in &encoded {
                let latest = self.deleted.entry(key.data().into()).or_insert_with(|| {
                    used += size_of_key(key);
                    sequence_number
                });
                *latest = sequence_number.max(*latest);
            }
            memory.shrink_to(used);
            self.memory.push(memory);
            Ok(())
        })
    }
}

impl EqualityDeletes {
    /// Returns the keys that a delete file adds to.
    pub fn keys_of(
        &mut self,
        file: &Entry,
        table: &TableMetadata,
        partition: &PartitionValues,
    ) -> Result<&mut Keys> {
        let deletes = file.deletes.as_ref();
        let ids = deletes.map_or(&[][..], |deletes| &deletes.equality_ids);
        Ok(match self.by_columns.entry(ids.into()) {
            Slot::Occupied(slot) => slot.into_mut(),
            Slot::Vacant(slot) => slot.insert(Keys::new(ids, table, partition)?),
        })
    }

    /// Returns the columns that have to be read from a data file.
    pub fn projections(&self) -> impl Iterator<Item = &Projection> {
        self.by_columns.values().flat_map(|keys| &keys.columns)
    }

    /// Marks the deleted rows in a batch of a data file's own columns. `written` is the file's
    /// sequence number.
    pub fn mark(&self, live: &mut LiveRows, stored: &RecordBatch, written: i64) -> Result<()> {
        for keys in self.by_columns.values() {
            let encoded = keys.encode(stored)?;
            live.retain(stored.num_rows(), |row| {
                let deleted = keys.deleted.get(encoded.row(row).data());
                deleted.is_none_or(|deleted| *deleted <= written)
            });
        }
        Ok(())
    }
}
