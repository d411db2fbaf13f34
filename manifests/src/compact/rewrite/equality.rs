//! Applies equality deletes through a hash table. The `iceberg` crate would compare each row with
//! each deleted key, which is too slow for many deletes.

use std::collections::{BTreeMap, HashMap};

use arrow_array::{BooleanArray, RecordBatch};
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::ArrowError;
use arrow_select::filter::filter_record_batch;
use nunatak_catalog::memory::Reservation;
use nunatak_catalog::{Error, ErrorKind, Result};

use super::conform::{id_of, indexes_by_id};
use super::failure;
use super::projection::Projection;
use super::read::{Context, ParquetFile};
use crate::plan::LiveFile;

/// What the hash table takes for a key beside the key's bytes, at the moment when it doubles.
const KEY_BYTES: usize = 96;

/// The equality deletes of one group. Its files can share them, because they are in one partition:
/// a key that is deleted from one file is deleted from every older file too.
#[derive(Default)]
pub(super) struct EqualityDeletes {
    /// The deleted keys, by the ids of the columns that make up the key.
    by_columns: BTreeMap<Box<[i32]>, Keys>,
    memory: Vec<Reservation>,
}

/// The deleted keys for one set of key columns.
struct Keys {
    columns: Projection,
    /// Encodes the key of a row as bytes that can be hashed.
    converter: RowConverter,
    /// For each encoded key, the highest sequence number at which it was deleted.
    deleted: HashMap<Box<[u8]>, i64>,
}

fn failed(error: ArrowError) -> Error {
    failure("apply equality deletes", &error)
}

impl Keys {
    fn new(ids: &[i32], table: &Projection) -> Result<Self> {
        let columns = table.only(ids);
        let fields = columns
            .fields
            .iter()
            .map(|field| SortField::new(field.data_type().clone()));
        Ok(Self {
            converter: RowConverter::new(fields.collect()).map_err(failed)?,
            columns,
            deleted: HashMap::new(),
        })
    }

    /// Encodes the key of each row.
    fn encode(&self, batch: &RecordBatch) -> Result<Rows> {
        let stored = indexes_by_id(batch.schema_ref().fields());
        let indexes = self
            .columns
            .fields
            .iter()
            .filter_map(|field| stored.get(&id_of(field)?).copied());
        let columns: Vec<_> = indexes.map(|index| batch.column(index).clone()).collect();
        self.converter.convert_columns(&columns).map_err(failed)
    }
}

impl EqualityDeletes {
    /// Reads an equality delete file.
    pub fn load(
        &mut self,
        context: &Context,
        delete: &LiveFile,
        file: &ParquetFile,
        table: &Projection,
    ) -> Result<()> {
        let Some(deletes) = &delete.entry.deletes else {
            return Ok(());
        };
        let ids = &deletes.equality_ids;
        let mut keys = match self.by_columns.remove(ids) {
            Some(keys) => keys,
            None => Keys::new(ids, table)?,
        };
        let columns = file.columns_for(&keys.columns, ids).map_err(|reason| {
            ErrorKind::Unsupported.with(format!(
                "Cannot apply equality deletes such as {}: {reason}",
                delete.entry.path
            ))
        })?;
        let sequence_number = delete.sequence_number()?;
        file.read(columns, 0, |batch, _| {
            let encoded = keys.encode(&keys.columns.conform(batch)?)?;
            let size_of_key = |key: arrow_row::Row<'_>| key.data().len() + KEY_BYTES;
            let mut memory = context.take(encoded.iter().map(size_of_key).sum())?;
            let mut used = 0;
            for key in &encoded {
                let latest = keys.deleted.entry(key.data().into()).or_insert_with(|| {
                    used += size_of_key(key);
                    sequence_number
                });
                *latest = sequence_number.max(*latest);
            }
            memory.shrink_to(used);
            self.memory.push(memory);
            Ok(())
        })?;
        self.by_columns.insert(ids.clone(), keys);
        Ok(())
    }

    /// Removes the deleted rows from a batch. `written` is the sequence number of the data file
    /// that the batch is from.
    pub fn apply(&self, mut batch: RecordBatch, written: i64) -> Result<RecordBatch> {
        for keys in self.by_columns.values() {
            let stays = |key: arrow_row::Row<'_>| {
                keys.deleted
                    .get(key.data())
                    .is_none_or(|deleted| *deleted <= written)
            };
            let staying =
                BooleanArray::from(keys.encode(&batch)?.iter().map(stays).collect::<Vec<_>>());
            batch = filter_record_batch(&batch, &staying).map_err(failed)?;
        }
        Ok(batch)
    }
}
