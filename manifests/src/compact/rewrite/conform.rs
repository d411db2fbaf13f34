//! Converts a file's columns to the table's current types, matching them by field id at every
//! depth.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, MapArray, StructArray, UInt32Array, new_null_array};
use arrow_cast::display::FormatOptions;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields, TimeUnit};
use arrow_select::take::take;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::variant::{holds_variant, is_variant, to_plain};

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

/// Whether every value of the primitive type `from` can be converted to `to` without changing it.
fn primitive_fits(from: &DataType, to: &DataType) -> bool {
    use DataType as T;
    match (from, to) {
        (T::Decimal128(from_precision, from_scale), T::Decimal128(to_precision, to_scale)) => {
            from_precision <= to_precision && from_scale == to_scale
        }
        (T::Timestamp(from_unit, _), T::Timestamp(to_unit, _)) => {
            from_unit == to_unit || *from_unit == TimeUnit::Millisecond
        }
        // These are the promotions that Iceberg allows.
        (T::Int32, T::Int64) | (T::Float32, T::Float64) | (T::Date32, T::Timestamp(_, None)) => {
            true
        }
        // Files from outside Iceberg have types that it lacks, or leave out that bytes are text.
        (T::Int8 | T::Int16 | T::UInt8 | T::UInt16, T::Int32 | T::Int64)
        | (T::UInt32, T::Int64)
        | (T::Time32(TimeUnit::Millisecond), T::Time64(_))
        | (T::Binary, T::Utf8)
        | (T::Utf8, T::Binary)
        | (T::Null, _) => true,
        _ => from == to,
    }
}

fn convert_primitive(column: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let cast = |array: ArrayRef, to: &DataType| cast_with_options(&array, to, &EXACT);
    let DataType::Timestamp(unit, _) = to else {
        return cast(Arc::clone(column), to);
    };
    let mut column = Arc::clone(column);
    // Only a change of unit is checked for overflow, and no date overflows in seconds.
    if *column.data_type() == DataType::Date32 {
        column = cast(column, &DataType::Timestamp(TimeUnit::Second, None))?;
    }
    // The zone is set on plain numbers, because Arrow would otherwise shift the values by it.
    let in_unit = cast(column, &DataType::Timestamp(*unit, None))?;
    cast(cast(in_unit, &DataType::Int64)?, to)
}

/// Returns the key and the value of a map's entry.
fn parts_of(entry: &Field) -> &[FieldRef] {
    match entry.data_type() {
        DataType::Struct(parts) => parts,
        _ => &[],
    }
}

/// The value that a column has in the files that lack it, as an array of one value, by the column's
/// id. `None` is a value that cannot be converted. Any other column is null in such files.
#[derive(Default)]
pub(super) struct Defaults(pub HashMap<i32, Option<ArrayRef>>);

impl Defaults {
    fn of(&self, field: &Field) -> Option<&Option<ArrayRef>> {
        self.0.get(&id_of(field)?)
    }

    /// Whether every struct with the members `from` can be converted to one with `to`.
    pub fn members_fit(&self, from: &Fields, to: &Fields) -> bool {
        let stored = indexes_by_id(from);
        let fits = |field: &FieldRef| match id_of(field).and_then(|id| stored.get(&id)) {
            Some(index) => self.fits(from[*index].data_type(), field.data_type()),
            None => self.of(field).map_or(field.is_nullable(), Option::is_some),
        };
        from.iter().all(|field| id_of(field).is_some()) && to.iter().all(fits)
    }

    /// A list has one element, and a map one key and one value, so their ids are not compared.
    fn fits(&self, from: &DataType, to: &DataType) -> bool {
        use DataType as T;
        match (from, to) {
            (T::Struct(from), T::Struct(to)) if is_variant(to) => holds_variant(from),
            (T::Struct(from), T::Struct(to)) => self.members_fit(from, to),
            (T::List(from), T::List(to)) => self.fits(from.data_type(), to.data_type()),
            (T::Map(from, _), T::Map(to, _)) => {
                let mut parts = parts_of(from).iter().zip(parts_of(to));
                parts.all(|(from, to)| self.fits(from.data_type(), to.data_type()))
            }
            _ => primitive_fits(from, to),
        }
    }

    /// Converts a struct to one with the members `to`.
    pub fn conform_members(
        &self,
        columns: &StructArray,
        to: &Fields,
    ) -> Result<StructArray, ArrowError> {
        let rows = columns.len();
        let stored = indexes_by_id(columns.fields());
        let conformed = to.iter().map(|field| {
            if let Some(index) = id_of(field).and_then(|id| stored.get(&id)) {
                return self.conform(columns.column(*index), field.data_type());
            }
            match self.of(field) {
                Some(Some(value)) => take(value, &UInt32Array::from(vec![0; rows]), None),
                _ => Ok(new_null_array(field.data_type(), rows)),
            }
        });
        let conformed = conformed.collect::<Result<_, _>>()?;
        StructArray::try_new_with_length(to.clone(), conformed, columns.nulls().cloned(), rows)
    }

    fn conform(&self, column: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
        let mismatch = || ArrowError::SchemaError(format!("{} is no {to}", column.data_type()));
        Ok(match to {
            _ if column.data_type() == to => Arc::clone(column),
            _ if column.data_type().is_null() => new_null_array(to, column.len()),
            DataType::Struct(members) => {
                let stored = column.as_struct_opt().ok_or_else(mismatch)?;
                Arc::new(if is_variant(members) {
                    to_plain(stored, members)?
                } else {
                    self.conform_members(stored, members)?
                })
            }
            DataType::List(element) => {
                let list = column.as_list_opt::<i32>().ok_or_else(mismatch)?;
                Arc::new(ListArray::try_new(
                    Arc::clone(element),
                    list.offsets().clone(),
                    self.conform(list.values(), element.data_type())?,
                    list.nulls().cloned(),
                )?)
            }
            DataType::Map(entry, is_ordered) => {
                let map = column.as_map_opt().ok_or_else(mismatch)?;
                let parts = map.entries().columns().iter().zip(parts_of(entry));
                let parts = parts.map(|(stored, part)| self.conform(stored, part.data_type()));
                let parts = parts.collect::<Result<_, _>>()?;
                Arc::new(MapArray::try_new(
                    Arc::clone(entry),
                    map.offsets().clone(),
                    StructArray::try_new(parts_of(entry).into(), parts, None)?,
                    map.nulls().cloned(),
                    *is_ordered,
                )?)
            }
            _ => convert_primitive(column, to)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{BinaryArray, Int32Array, Int64Array, StringArray};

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
            (3, Arc::new(BinaryArray::from(vec![&b"x"[..]]))),
            (4, Arc::new(Int32Array::from(vec![8]))),
        ]);
        let wanted = record(&[
            (3, Arc::new(StringArray::from(vec!["x"]))),
            (2, Arc::new(Int64Array::from(vec![7]))),
            (5, new_null_array(&DataType::Int32, 1)),
        ]);
        let stored = record(&[(1, stored)]);
        let wanted = record(&[(1, wanted)]);
        let none = Defaults::default();
        assert!(none.fits(stored.data_type(), wanted.data_type()));
        assert_eq!(&none.conform(&stored, wanted.data_type()).unwrap(), &wanted);
    }

    #[test]
    fn only_conversions_that_keep_every_value_fit() {
        use DataType as T;
        let fits = primitive_fits;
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
