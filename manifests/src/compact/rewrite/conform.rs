//! Brings a file's columns to the table's present types, by field id at every depth.
//!
//! The `iceberg` crate matches nested fields by name or by place, and reads a column whose type it cannot promote as
//! nulls. So it is given each file's own types, and the rest is done here.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, MapArray, StructArray, new_null_array};
use arrow_cast::display::FormatOptions;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, Field, Fields, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

/// By default, a value that does not fit would become a null.
const EXACT: CastOptions<'static> = CastOptions {
    safe: false,
    format_options: FormatOptions::new(),
};

pub(super) fn id_of(field: &Field) -> Option<i32> {
    field
        .metadata()
        .get(PARQUET_FIELD_ID_META_KEY)?
        .parse()
        .ok()
}

pub(super) fn place_of(id: Option<i32>, fields: &Fields) -> Option<usize> {
    fields
        .iter()
        .position(|field| id.is_some() && id_of(field) == id)
}

/// Whether every value of one type is the same value in the other.
pub(super) fn fits(from: &DataType, to: &DataType) -> bool {
    use DataType as T;
    match (from, to) {
        (T::Struct(from), T::Struct(to)) => {
            from.iter().all(|field| id_of(field).is_some())
                && to.iter().all(|field| match place_of(id_of(field), from) {
                    Some(place) => fits(from[place].data_type(), field.data_type()),
                    None => field.is_nullable(),
                })
        }
        (T::List(from) | T::LargeList(from), T::List(to)) | (T::Map(from, _), T::Map(to, _)) => {
            id_of(from) == id_of(to) && fits(from.data_type(), to.data_type())
        }
        (T::Decimal128(narrow, scale), T::Decimal128(wide, same)) => narrow <= wide && scale == same,
        (T::Timestamp(unit, _), T::Timestamp(same, _)) => unit == same,
        (T::Int32, T::Int64)
        | (T::Float32, T::Float64)
        // Writers that use Arrow note their own types in the file.
        | (T::LargeUtf8 | T::Utf8View, T::Utf8)
        | (T::Binary | T::BinaryView, T::LargeBinary)
        | (T::Date32, T::Timestamp(TimeUnit::Microsecond, None)) => true,
        _ => from == to,
    }
}

pub(super) fn conform_all(columns: &StructArray, to: &Fields) -> Result<StructArray, ArrowError> {
    let conformed = to
        .iter()
        .map(|field| match place_of(id_of(field), columns.fields()) {
            Some(place) => conform(columns.column(place), field.data_type()),
            None => Ok(new_null_array(field.data_type(), columns.len())),
        });
    StructArray::try_new_with_length(
        to.clone(),
        conformed.collect::<Result<_, _>>()?,
        columns.nulls().cloned(),
        columns.len(),
    )
}

fn conform(column: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let misfit = || ArrowError::SchemaError(format!("{} is no {to}", column.data_type()));
    Ok(match to {
        _ if column.data_type() == to => Arc::clone(column),
        DataType::Struct(fields) => Arc::new(conform_all(
            column.as_struct_opt().ok_or_else(misfit)?,
            fields,
        )?),
        DataType::List(_) if let DataType::LargeList(stored) = column.data_type() => conform(
            &cast_with_options(column, &DataType::List(Arc::clone(stored)), &EXACT)?,
            to,
        )?,
        DataType::List(element) => {
            let list = column.as_list_opt::<i32>().ok_or_else(misfit)?;
            let values = conform(list.values(), element.data_type())?;
            Arc::new(ListArray::try_new(
                Arc::clone(element),
                list.offsets().clone(),
                values,
                list.nulls().cloned(),
            )?)
        }
        DataType::Map(entry, is_ordered) => {
            let (Some(map), DataType::Struct(fields)) = (column.as_map_opt(), entry.data_type())
            else {
                return Err(misfit());
            };
            let entries = conform_all(map.entries(), fields)?;
            Arc::new(MapArray::try_new(
                Arc::clone(entry),
                map.offsets().clone(),
                entries,
                map.nulls().cloned(),
                *is_ordered,
            )?)
        }
        _ => cast_with_options(column, to, &EXACT)?,
    })
}
