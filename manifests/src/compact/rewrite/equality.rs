//! Applies equality deletes through a hash table. The `iceberg` crate would compare each row with
//! each deleted key, which is too slow for many deletes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::ArrowError;
use arrow_select::filter::filter_record_batch;
use futures_util::TryStreamExt;
use nunatak_api_spec::scan::Content;
use nunatak_catalog::{Error, ErrorKind, Result};

use super::conform::{id_of, index_of};
use super::io::failure;
use super::read::{Projection, Reader};
use crate::manifest::FileKey;
use crate::plan::LiveFile;

/// The equality deletes of one group. Its files can share them, because they are in one partition:
/// a key that is deleted from one file is deleted from every older file too.
#[derive(Default)]
pub(super) struct EqualityDeletes {
    loaded: HashSet<FileKey>,
    /// The deleted keys, by the ids of the columns that make up the key.
    by_columns: BTreeMap<Box<[i32]>, Keys>,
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
        let all = table.schema.as_struct().fields().iter();
        let columns = Projection::new(all.filter(|field| ids.contains(&field.id)).cloned())?;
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
        let indexes = self
            .columns
            .fields
            .iter()
            .filter_map(|field| index_of(id_of(field), batch.schema_ref().fields()));
        let columns: Vec<_> = indexes.map(|index| batch.column(index).clone()).collect();
        self.converter.convert_columns(&columns).map_err(failed)
    }
}

impl EqualityDeletes {
    /// Reads those equality delete files among `deletes` that have not been read yet.
    pub async fn load(
        &mut self,
        reader: &Reader,
        deletes: &[LiveFile],
        table: &Projection,
    ) -> Result<()> {
        for file in deletes {
            let ids = match &file.entry.deletes {
                Some(deletes) if file.entry.content == Content::EqualityDeletes => {
                    &deletes.equality_ids
                }
                _ => continue,
            };
            if !self.loaded.insert(file.entry.key()) {
                continue;
            }
            let mut keys = match self.by_columns.remove(ids) {
                Some(keys) => keys,
                None => Keys::new(ids, table)?,
            };
            let stored = reader
                .inspect(file, &keys.columns, ids)
                .await?
                .map_err(|reason| {
                    ErrorKind::Unsupported.with(format!(
                        "Cannot apply equality deletes such as {}: {reason}",
                        file.entry.path
                    ))
                })?;
            let sequence_number = file.sequence_number()?;
            let mut deleted = std::mem::take(&mut keys.deleted);
            {
                let mut batches = pin!(reader.rows(file, &[], stored, &keys.columns)?);
                while let Some(batch) = batches.try_next().await? {
                    for key in &keys.encode(&batch)? {
                        let latest = deleted.entry(key.data().into()).or_insert(sequence_number);
                        *latest = sequence_number.max(*latest);
                    }
                }
            }
            self.by_columns
                .insert(ids.clone(), Keys { deleted, ..keys });
        }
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
