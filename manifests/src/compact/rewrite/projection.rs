//! The columns of the new file, and how a file's rows are brought into that form.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array,
    Int32Array, Int64Array, RecordBatch, StringArray, StructArray, UInt32Array, new_null_array,
};
use arrow_cast::cast_with_options;
use arrow_schema::{ArrowError, DataType, Fields};
use arrow_select::take::take;
use iceberg::arrow::schema_to_arrow_schema;
use iceberg::metadata_columns::{last_updated_sequence_number_field, row_id_field};
use iceberg::spec::{Literal, NestedField, PrimitiveLiteral, Schema};
use nunatak_catalog::{ErrorKind, Result};
use nunatak_metadata::table::TableMetadata;

use super::conform::{EXACT, conform_all, id_of};
use super::failure;

/// The `iceberg` crate indexes a schema in several ways, so a wide one is converted in parts.
const COLUMNS_AT_ONCE: usize = 256;

/// The columns to read, as Arrow fields. They are some of the table's columns, which may be
/// followed by the two of row lineage.
pub(super) struct Projection {
    pub fields: Fields,
    /// The value of a column in the files that were written before it was added, as an array of one
    /// value, by the column's id.
    defaults: HashMap<i32, ArrayRef>,
    /// The most memory that a row takes for the columns that its file lacks.
    pub filled_row_bytes: usize,
}

/// What the rows of a data file inherit if they store no lineage of their own.
pub(super) struct Lineage {
    /// This is `None` if the file's rows have no ids yet.
    pub first_row_id: Option<i64>,
    pub sequence_number: i64,
}

fn array_of(literal: &Literal, to: &DataType) -> Result<ArrayRef, ArrowError> {
    use PrimitiveLiteral as L;
    let unusable = || ArrowError::SchemaError(format!("a default does not fit the type {to}"));
    let Literal::Primitive(literal) = literal else {
        return Err(unusable());
    };
    let array: ArrayRef = match (literal, to) {
        (L::Boolean(value), _) => Arc::new(BooleanArray::from(vec![*value])),
        (L::Int(value), _) => Arc::new(Int32Array::from(vec![*value])),
        (L::Long(value), _) => Arc::new(Int64Array::from(vec![*value])),
        (L::Float(value), _) => Arc::new(Float32Array::from(vec![value.0])),
        (L::Double(value), _) => Arc::new(Float64Array::from(vec![value.0])),
        (L::String(value), _) => Arc::new(StringArray::from(vec![value.as_str()])),
        (L::Binary(value), _) => Arc::new(BinaryArray::from(vec![&value[..]])),
        (L::Int128(value), DataType::Decimal128(precision, scale)) => Arc::new(
            Decimal128Array::from(vec![*value]).with_precision_and_scale(*precision, *scale)?,
        ),
        _ => return Err(unusable()),
    };
    cast_with_options(&array, to, &EXACT)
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
    /// Returns the columns of the new file: the table's, and from version 3 those of row lineage.
    pub fn of_table(table: &TableMetadata) -> Result<Self> {
        let mut projection = Self {
            fields: Fields::empty(),
            defaults: HashMap::new(),
            filled_row_bytes: 0,
        };
        let mut fields = Vec::new();
        for columns in table.current_schema()?.fields.chunks(COLUMNS_AT_ONCE) {
            let columns = serde_json::to_string(columns)
                .and_then(|json| serde_json::from_str(&json))
                .map_err(|error| {
                    ErrorKind::Unsupported.with(format!("Cannot use the table's schema: {error}"))
                })?;
            fields.extend(projection.convert(columns)?.iter().cloned());
        }
        if table.format_version() > 2 {
            let lineage = [row_id_field(), last_updated_sequence_number_field()].map(|field| {
                Arc::new(NestedField {
                    required: false,
                    ..NestedField::clone(field)
                })
            });
            fields.extend(projection.convert(lineage.into())?.iter().cloned());
        }
        projection.fields = fields.into();
        Ok(projection)
    }

    /// Converts columns to Arrow fields, and keeps their defaults.
    fn convert(&mut self, columns: Vec<Arc<NestedField>>) -> Result<Fields> {
        let unusable =
            |error: &(dyn std::error::Error + 'static)| failure("use the table's schema", error);
        let schema = Schema::builder().with_fields(columns.clone()).build();
        let fields = schema
            .and_then(|schema| schema_to_arrow_schema(&schema))
            .map_err(|error| unusable(&error))?
            .fields;
        for (column, field) in columns.iter().zip(&fields) {
            self.filled_row_bytes += null_bytes(field.data_type());
            if let Some(literal) = &column.initial_default {
                let value =
                    array_of(literal, field.data_type()).map_err(|error| unusable(&error))?;
                self.filled_row_bytes += value.to_data().get_slice_memory_size().unwrap_or(0);
                self.defaults.insert(column.id, value);
            }
        }
        Ok(fields)
    }

    /// Returns only the columns with the given ids, which the files must store.
    pub fn only(&self, ids: &[i32]) -> Self {
        let fields = self.fields.iter();
        let fields = fields.filter(|field| id_of(field).is_some_and(|id| ids.contains(&id)));
        Self {
            fields: fields.cloned().collect(),
            defaults: HashMap::new(),
            filled_row_bytes: 0,
        }
    }

    /// Converts a batch of a file's own columns to these.
    pub fn conform(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let default_of = |id| {
            let value = self.defaults.get(&id)?;
            Some(take(value, &UInt32Array::from(vec![0; rows]), None))
        };
        conform_all(&StructArray::from(batch), &self.fields, &default_of)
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
