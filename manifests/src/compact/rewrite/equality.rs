//! Applies equality deletes through a hash table. The `iceberg` crate would test each row against each deleted key.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::ArrowError;
use arrow_select::filter::filter_record_batch;
use futures_util::TryStreamExt;
use nunatak_api_spec::scan::Content;
use nunatak_catalog::{Error, ErrorKind, Result};

use super::conform::{id_of, place_of};
use super::io::failure;
use super::read::{Projection, Reader};
use crate::manifest::FileKey;
use crate::plan::File;

/// Those of one group of files. What is deleted for one of them is deleted for every older one.
#[derive(Default)]
pub(super) struct EqualityDeletes {
    loaded: HashSet<FileKey>,
    by_columns: BTreeMap<Box<[i32]>, Keys>,
}

struct Keys {
    columns: Projection,
    converter: RowConverter,
    /// The highest sequence number at which each was deleted.
    deleted: HashMap<Box<[u8]>, i64>,
}

fn failed(error: ArrowError) -> Error {
    failure("apply equality deletes", &error)
}

impl Keys {
    fn new(ids: &[i32], table: &Projection) -> Result<Self> {
        let columns = Projection::new(
            table
                .schema
                .as_struct()
                .fields()
                .iter()
                .filter(|field| ids.contains(&field.id))
                .cloned(),
        )?;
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

    fn of(&self, batch: &RecordBatch) -> Result<Rows> {
        let places = self
            .columns
            .fields
            .iter()
            .filter_map(|field| place_of(id_of(field), batch.schema_ref().fields()));
        self.converter
            .convert_columns(
                &places
                    .map(|place| batch.column(place).clone())
                    .collect::<Vec<_>>(),
            )
            .map_err(failed)
    }
}

impl EqualityDeletes {
    pub async fn load(
        &mut self,
        reader: &Reader,
        deletes: &[File],
        table: &Projection,
    ) -> Result<()> {
        for file in deletes
            .iter()
            .filter(|file| file.entry.content == Content::EqualityDeletes)
        {
            let Some(ids) = file
                .entry
                .deletes
                .as_ref()
                .map(|deletes| &deletes.equality_ids)
            else {
                continue;
            };
            if !self.loaded.insert(file.entry.key()) {
                continue;
            }
            let mut keys = self
                .by_columns
                .remove(ids)
                .map_or_else(|| Keys::new(ids, table), Ok)?;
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
                    for key in &keys.of(&batch)? {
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

    /// For the rows of a file with this sequence number.
    pub fn apply(&self, mut batch: RecordBatch, written: i64) -> Result<RecordBatch> {
        for keys in self.by_columns.values() {
            let stays = |key: arrow_row::Row<'_>| {
                keys.deleted
                    .get(key.data())
                    .is_none_or(|deleted| *deleted <= written)
            };
            let staying =
                BooleanArray::from(keys.of(&batch)?.iter().map(stays).collect::<Vec<_>>());
            batch = filter_record_batch(&batch, &staying).map_err(failed)?;
        }
        Ok(batch)
    }
}
