//! Converts a file's columns to the table's current types, matching them by field id at every
//! depth.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, MapArray, StructArray, new_null_array};
use arrow_cast::display::FormatOptions;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, Field, Fields, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

/// Makes a cast fail on a value that does not fit. By default, Arrow would turn it into a null.
pub(super) const EXACT: CastOptions<'static> = CastOptions {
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

/// Returns the index of each field that has an id. Of two with the same id, the first counts.
pub(super) fn indexes_by_id(fields: &Fields) -> HashMap<i32, usize> {
    let fields = fields.iter().enumerate().rev();
    fields
        .filter_map(|(index, field)| Some((id_of(field)?, index)))
        .collect()
}

/// Whether every value of the type `from` can be converted to `to` without changing it.
pub(super) fn fits(from: &DataType, to: &DataType) -> bool {
    use DataType as T;
    match (from, to) {
        (T::Struct(from), T::Struct(to)) => {
            let stored = indexes_by_id(from);
            from.iter().all(|field| id_of(field).is_some())
                && to
                    .iter()
                    .all(|field| match id_of(field).and_then(|id| stored.get(&id)) {
                        Some(index) => fits(from[*index].data_type(), field.data_type()),
                        None => field.is_nullable(),
                    })
        }
        (T::List(from), T::List(to)) | (T::Map(from, _), T::Map(to, _)) => {
            id_of(from) == id_of(to) && fits(from.data_type(), to.data_type())
        }
        (T::Decimal128(from_precision, from_scale), T::Decimal128(to_precision, to_scale)) => {
            from_precision <= to_precision && from_scale == to_scale
        }
        (T::Timestamp(from_unit, _), T::Timestamp(to_unit, _)) => from_unit == to_unit,
        // These are the promotions that Iceberg allows.
        (T::Int32, T::Int64)
        | (T::Float32, T::Float64)
        | (T::Date32, T::Timestamp(TimeUnit::Microsecond, None)) => true,
        // These hold the same values in other layouts.
        (T::LargeUtf8, T::Utf8) | (T::Binary, T::LargeBinary) => true,
        _ => from == to,
    }
}

/// Converts a struct to the fields `to`. A field that the struct lacks is filled with what
/// `default_of` gives for its id, or else with nulls.
pub(super) fn conform_all(
    columns: &StructArray,
    to: &Fields,
    default_of: &dyn Fn(i32) -> Option<Result<ArrayRef, ArrowError>>,
) -> Result<StructArray, ArrowError> {
    let stored = indexes_by_id(columns.fields());
    let conformed = to.iter().map(|field| {
        let id = id_of(field);
        match id.and_then(|id| stored.get(&id)) {
            Some(index) => conform(columns.column(*index), field.data_type()),
            None => id
                .and_then(default_of)
                .unwrap_or_else(|| Ok(new_null_array(field.data_type(), columns.len()))),
        }
    });
    StructArray::try_new_with_length(
        to.clone(),
        conformed.collect::<Result<_, _>>()?,
        columns.nulls().cloned(),
        columns.len(),
    )
}

fn conform(column: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let mismatch = || ArrowError::SchemaError(format!("{} is no {to}", column.data_type()));
    Ok(match to {
        _ if column.data_type() == to => Arc::clone(column),
        DataType::Struct(fields) => Arc::new(conform_all(
            column.as_struct_opt().ok_or_else(mismatch)?,
            fields,
            &|_| None,
        )?),

        DataType::List(element) => {
            let list = column.as_list_opt::<i32>().ok_or_else(mismatch)?;
            let values = conform(list.values(), element.data_type())?;
            Arc::new(ListArray::try_new(
                Arc::clone(element),
                list.offsets().clone(),
                values,
                list.nulls().cloned(),
            )?)
        }
        DataType::Map(entry, is_ordered) => {
            let map = column.as_map_opt().ok_or_else(mismatch)?;
            let DataType::Struct(fields) = entry.data_type() else {
                return Err(mismatch());
            };
            let entries = conform_all(map.entries(), fields, &|_| None)?;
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

#[cfg(test)]
mod tests {
    use arrow_array::{Int32Array, Int64Array, LargeStringArray, StringArray};

    use super::*;

    /// Makes a struct of columns, each given with its id. A column's name is its position.
    fn record(columns: &[(i32, ArrayRef)]) -> ArrayRef {
        let columns = columns.iter().enumerate().map(|(index, (id, values))| {
            let metadata = [(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())];
            let field = Field::new(index.to_string(), values.data_type().clone(), true);
            (
                Arc::new(field.with_metadata(metadata.into())),
                Arc::clone(values),
            )
        });
        Arc::new(StructArray::from(columns.collect::<Vec<_>>()))
    }

    #[test]
    fn nested_fields_are_matched_by_id_and_not_by_name_or_position() {
        let stored = record(&[
            (2, Arc::new(Int32Array::from(vec![7]))),
            (3, Arc::new(LargeStringArray::from(vec!["x"]))),
            (4, Arc::new(Int32Array::from(vec![8]))),
        ]);
        let wanted = record(&[
            (3, Arc::new(StringArray::from(vec!["x"]))),
            (2, Arc::new(Int64Array::from(vec![7]))),
            (5, new_null_array(&DataType::Int32, 1)),
        ]);
        let stored = record(&[(1, stored)]);
        let wanted = record(&[(1, wanted)]);
        assert!(fits(stored.data_type(), wanted.data_type()));
        assert_eq!(&conform(&stored, wanted.data_type()).unwrap(), &wanted);
    }

    #[test]
    fn only_conversions_that_keep_every_value_fit() {
        use DataType as T;
        let timestamp = |unit| T::Timestamp(unit, None);
        for (narrow, wide) in [
            (T::Int32, T::Int64),
            (T::Float32, T::Float64),
            (T::Decimal128(9, 2), T::Decimal128(18, 2)),
            (T::Date32, timestamp(TimeUnit::Microsecond)),
        ] {
            assert!(fits(&narrow, &wide) && !fits(&wide, &narrow), "{narrow}");
        }
        assert!(!fits(&T::Decimal128(9, 2), &T::Decimal128(18, 3)));
        assert!(!fits(
            &timestamp(TimeUnit::Nanosecond),
            &timestamp(TimeUnit::Microsecond)
        ));
    }
}
