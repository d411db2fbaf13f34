//! Converts between Arrow arrays and the values that manifests, schemas and transforms deal in.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{
    Array, ArrayRef, BinaryArray, Decimal128Array, Float64Array, Int32Array, Int64Array, ListArray,
    MapArray, StructArray, new_empty_array, new_null_array,
};
use arrow_buffer::OffsetBuffer;
use arrow_cast::cast_with_options;
use arrow_schema::{ArrowError, DataType};
use arrow_select::concat::concat;
use nunatak_metadata::schema::{NestedType, Type};
use serde_json::Value;

use super::conform::EXACT;
use super::schema::stored;
use crate::datum::Datum;
use crate::filter::exact_value;

pub(super) fn is_bytes(ty: &DataType) -> bool {
    matches!(
        ty,
        DataType::Utf8 | DataType::Binary | DataType::FixedSizeBinary(_)
    )
}

/// Collects values of one kind. `pick` returns `None` for a value of another kind.
fn collect<'a, T, A: FromIterator<Option<T>>>(
    values: impl Iterator<Item = Option<Datum<'a>>>,
    pick: impl Fn(Datum<'a>) -> Option<T>,
) -> Result<A, ArrowError> {
    let misfit = || ArrowError::CastError("a value does not fit its column's type".into());
    let picked = |value| pick(value).ok_or_else(misfit);
    values.map(|value| value.map(picked).transpose()).collect()
}

fn integer<T: TryFrom<i128>>(value: Datum<'_>) -> Option<T> {
    match value {
        Datum::Integer(number) => number.try_into().ok(),
        _ => None,
    }
}

/// Makes an array of a primitive type.
pub(super) fn array_of<'a>(
    values: impl Iterator<Item = Option<Datum<'a>>>,
    to: &DataType,
) -> Result<ArrayRef, ArrowError> {
    let array: ArrayRef = match to {
        DataType::Decimal128(precision, scale) => {
            let unscaled: Decimal128Array = collect(values, integer::<i128>)?;
            Arc::new(unscaled.with_precision_and_scale(*precision, *scale)?)
        }
        DataType::Float32 | DataType::Float64 => {
            Arc::new(collect::<_, Float64Array>(values, |value| match value {
                Datum::Float(number) => Some(number),
                _ => None,
            })?)
        }
        _ if is_bytes(to) => Arc::new(collect::<_, BinaryArray>(values, |value| match value {
            Datum::Bytes(bytes) => Some(bytes),
            _ => None,
        })?),
        DataType::Int32 | DataType::Date32 => {
            Arc::new(collect::<_, Int32Array>(values, integer::<i32>)?)
        }
        _ => Arc::new(collect::<_, Int64Array>(values, integer::<i64>)?),
    };
    cast_with_options(&array, to, &EXACT)
}

/// Makes an array of the type `to` by changing each value of one that holds no floats.
pub(super) fn map_values(
    array: &dyn Array,
    to: &DataType,
    change: impl for<'a> Fn(Datum<'a>) -> Datum<'a>,
) -> Result<ArrayRef, ArrowError> {
    if let Some(decimals) = array.as_primitive_opt::<Decimal128Type>() {
        let values = decimals.iter().map(|value| value.map(Datum::Integer));
        array_of(values.map(|value| value.map(&change)), to)
    } else if is_bytes(array.data_type()) {
        let array = cast_with_options(array, &DataType::Binary, &EXACT)?;
        let values = array.as_binary::<i32>().iter();
        array_of(
            values.map(|bytes| Some(change(Datum::Bytes(bytes?.into())))),
            to,
        )
    } else {
        let array = cast_with_options(array, &DataType::Int64, &EXACT)?;
        let values = array.as_primitive::<Int64Type>().iter();
        array_of(
            values.map(|number| Some(change(Datum::Integer(number?.into())))),
            to,
        )
    }
}

/// Makes an array of one value from its JSON form. Returns `None` if it is no value of that type.
pub(super) fn from_json(value: &Value, ty: &Type, to: &DataType) -> Option<ArrayRef> {
    if value.is_null() {
        return Some(new_null_array(to, 1));
    }
    let nested = match ty {
        Type::Primitive(ty) => {
            return array_of([Some(exact_value(value, ty)?)].into_iter(), to).ok();
        }
        Type::Nested(nested) => &**nested,
    };
    Some(match (nested, to) {
        (NestedType::Struct(members), DataType::Struct(fields)) => {
            let given = value.as_object()?;
            let columns = stored(&members.fields).zip(fields).map(|(member, field)| {
                let value = given.get(&member.id.to_string());
                let value = value.or(member.initial_default.as_ref());
                let value = value.unwrap_or(&Value::Null);
                from_json(value, &member.field_type, field.data_type())
            });
            let columns = columns.collect::<Option<_>>()?;
            Arc::new(StructArray::try_new(fields.clone(), columns, None).ok()?)
        }
        (NestedType::List(list), DataType::List(element)) => {
            let items = all_from_json(value, &list.element, element.data_type())?;
            let offsets = OffsetBuffer::from_lengths([items.len()]);
            Arc::new(ListArray::try_new(Arc::clone(element), offsets, items, None).ok()?)
        }
        (NestedType::Map(map), DataType::Map(entry, _)) => {
            let DataType::Struct(fields) = entry.data_type() else {
                return None;
            };
            let keys = all_from_json(&value["keys"], &map.key, fields.first()?.data_type())?;
            let values = all_from_json(&value["values"], &map.value, fields.last()?.data_type())?;
            let offsets = OffsetBuffer::from_lengths([keys.len()]);
            let entries = StructArray::try_new(fields.clone(), vec![keys, values], None).ok()?;
            Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, None, false).ok()?)
        }
        _ => return None,
    })
}

fn all_from_json(values: &Value, ty: &Type, to: &DataType) -> Option<ArrayRef> {
    let items = values.as_array()?.iter();
    let items = items.map(|item| from_json(item, ty, to));
    let items: Option<Vec<_>> = items.chain([Some(new_empty_array(to))]).collect();
    concat(&Vec::from_iter(items?.iter().map(AsRef::as_ref))).ok()
}
