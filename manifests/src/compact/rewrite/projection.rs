//! The columns of the new file, and how a file's rows are brought into that form.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch, StructArray, new_null_array};
use arrow_schema::{DataType, Fields};
use nunatak_catalog::Result;
use nunatak_metadata::schema::{Field, NestedType, Type};
use nunatak_metadata::table::TableMetadata;
use nunatak_metadata::transform::Transform;
use parquet::arrow::parquet_to_arrow_schema;

use super::conform::Defaults;
use super::{failure, schema, values};
use crate::datum::Datum;
use crate::plan::LiveFile;

/// The value of each column by which a file is identity-partitioned, by the column's id. A file
/// from a Hive table does not store such a column.
pub(super) type PartitionValues = HashMap<i32, Option<Datum<'static>>>;

/// Columns to read, as Arrow fields.
pub(super) struct Projection {
    pub fields: Fields,
    pub defaults: Defaults,
    /// About the memory that a row takes for the columns that its file lacks.
    pub filled_row_bytes: usize,
}

/// What the rows of a data file inherit if they store no lineage of their own.
pub(super) struct Lineage {
    /// This is `None` if the file's rows have no ids yet.
    pub first_row_id: Option<i64>,
    pub sequence_number: i64,
}

pub(super) fn partition_values(table: &TableMetadata, file: &LiveFile) -> PartitionValues {
    let specs = table.specs().iter();
    let own = specs.filter(|spec| spec.spec_id == file.listed.spec_id);
    let fields = own.flat_map(|spec| &spec.fields);
    let values = fields
        .filter(|field| field.field_id.is_some())
        .zip(&file.entry.partition)
        .filter(|(field, _)| field.source.kind() == Transform::Identity);
    values
        .filter_map(|(field, value)| Some((*field.source.sources().first()?, value.clone())))
        .collect()
}

/// Returns the memory that one null of a type takes.
fn null_bytes(ty: &DataType) -> usize {
    match ty {
        DataType::Struct(fields) => fields
            .iter()
            .map(|field| null_bytes(field.data_type()))
            .sum(),
        DataType::FixedSizeBinary(width) => width.unsigned_abs() as usize,
        other => other.primitive_width().unwrap_or(8),
    }
}

impl Projection {
    pub fn new(columns: &[Field], partition: &PartitionValues) -> Result<Self> {
        let fields = parquet_to_arrow_schema(&schema::to_parquet(columns)?, None)
            .map_err(|error| failure("use the table's schema", &error))?
            .fields;
        let null_sizes = fields.iter().map(|field| null_bytes(field.data_type()));
        let mut projection = Self {
            filled_row_bytes: null_sizes.sum(),
            fields: fields.clone(),
            defaults: Defaults::default(),
        };
        projection.add_defaults(columns, &fields, partition);
        Ok(projection)
    }

    /// A column's value in the partition counts before its initial default.
    fn add_defaults(&mut self, columns: &[Field], fields: &Fields, partition: &PartitionValues) {
        for (column, field) in schema::stored(columns).zip(fields) {
            let to = field.data_type();
            self.add_defaults_within(&column.field_type, to, partition);
            let value = match (partition.get(&column.id), &column.initial_default) {
                (Some(value), _) => values::array_of([value.clone()].into_iter(), to).ok(),
                (None, Some(json)) => values::from_json(json, &column.field_type, to),
                (None, None) => continue,
            };
            let size = |value: &ArrayRef| value.to_data().get_slice_memory_size().ok();
            self.filled_row_bytes += value.as_ref().and_then(size).unwrap_or(0);
            self.defaults.0.insert(column.id, value);
        }
    }

    fn add_defaults_within(&mut self, ty: &Type, to: &DataType, partition: &PartitionValues) {
        let Type::Nested(nested) = ty else {
            return;
        };
        match (&**nested, to) {
            (NestedType::Struct(members), DataType::Struct(fields)) => {
                self.add_defaults(&members.fields, fields, partition);
            }
            (NestedType::List(list), DataType::List(element)) => {
                self.add_defaults_within(&list.element, element.data_type(), partition);
            }
            (NestedType::Map(_), DataType::Map(entry, _)) => {
                self.add_defaults_within(ty, entry.data_type(), partition);
            }
            (NestedType::Map(map), DataType::Struct(parts)) => {
                for (ty, part) in [&map.key, &map.value].into_iter().zip(parts) {
                    self.add_defaults_within(ty, part.data_type(), partition);
                }
            }
            _ => {}
        }
    }

    /// Converts a batch of a file's own columns to these.
    pub fn conform(&self, batch: RecordBatch) -> Result<RecordBatch> {
        self.defaults
            .conform_members(&StructArray::from(batch), &self.fields)
            .map(RecordBatch::from)
            .map_err(|error| failure("convert the rows", &error))
    }
}

impl Lineage {
    /// Fills in the last two columns of a batch, which are those of row lineage. `position` is that
    /// of the batch's first row in its file.
    pub fn fill(&self, batch: RecordBatch, position: u64) -> Result<RecordBatch> {
        let (schema, mut columns, rows) = batch.into_parts();
        if let [.., ids, sequence_numbers] = &mut columns[..] {
            if let Some(first) = self.first_row_id {
                let first = first.saturating_add_unsigned(position);
                *ids = or_else(ids, |row| first.saturating_add(row));
                *sequence_numbers = or_else(sequence_numbers, |_| self.sequence_number);
            } else {
                *ids = new_null_array(&DataType::Int64, rows);
                *sequence_numbers = Arc::clone(ids);
            }
        }
        RecordBatch::try_new(schema, columns).map_err(|error| failure("number the rows", &error))
    }
}

/// Replaces the nulls in a column of longs with what `inherited` gives for their rows.
fn or_else(stored: &ArrayRef, inherited: impl Fn(i64) -> i64) -> ArrayRef {
    let stored = stored.as_primitive::<Int64Type>().iter().zip(0..);
    let values = stored.map(|(value, row)| value.unwrap_or_else(|| inherited(row)));
    Arc::new(Int64Array::from_iter_values(values))
}
