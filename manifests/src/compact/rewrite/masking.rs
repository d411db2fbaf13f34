//! Applies a policy's masks to a batch of rows, as Iceberg's specification defines each action.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, ListArray, MapArray, RecordBatch, StructArray, UInt32Array, new_empty_array,
    new_null_array,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{ArrowError, DataType, Field, TimeUnit};
use arrow_select::take::take;
use aws_lc_rs::digest::{Context, SHA256};
use chrono::Datelike;
use nunatak_api_spec::management::MaskAction;

use super::conform::id_of;
use super::values::{array_of, map_values};
use super::variant::is_variant;
use crate::compact::Cleaning;
use crate::datum::{Datum, SECONDS_PER_DAY, date_of};

/// How many code points `show-first-4` and `show-last-4` spare.
const SHOWN: usize = 4;
const FIXED_TEXT: &[u8] = b"XXXXXXXX";
/// The metadata and the value of a variant that is an empty object.
const EMPTY_VARIANT: [&[u8]; 2] = [&[1, 0, 0], &[2, 0, 0]];

type Masked = Result<ArrayRef, ArrowError>;

pub(super) fn mask(batch: RecordBatch, cleaning: &Cleaning) -> Result<RecordBatch, ArrowError> {
    mask_members(&batch.into(), cleaning).map(RecordBatch::from)
}

fn mask_members(members: &StructArray, cleaning: &Cleaning) -> Result<StructArray, ArrowError> {
    let fields = members.fields().iter();
    let columns = fields.zip(members.columns());
    let columns = columns.map(|(field, column)| mask_field(field, column, cleaning));
    let columns = columns.collect::<Result<_, _>>()?;
    StructArray::try_new(members.fields().clone(), columns, members.nulls().cloned())
}

fn mask_field(field: &Field, column: &ArrayRef, cleaning: &Cleaning) -> Masked {
    if let Some(action) = id_of(field).and_then(|id| cleaning.policy.masks().get(&id)) {
        return apply(*action, column, &cleaning.salt);
    }
    Ok(match column.data_type() {
        DataType::Struct(_) => Arc::new(mask_members(column.as_struct(), cleaning)?),
        DataType::List(_) => {
            let (element, offsets, values, nulls) = column.as_list::<i32>().clone().into_parts();
            let values = mask_field(&element, &values, cleaning)?;
            Arc::new(ListArray::try_new(element, offsets, values, nulls)?)
        }
        DataType::Map(..) => {
            let (entry, offsets, entries, nulls, is_sorted) = column.as_map().clone().into_parts();
            let entries = mask_members(&entries, cleaning)?;
            Arc::new(MapArray::try_new(
                entry, offsets, entries, nulls, is_sorted,
            )?)
        }
        _ => Arc::clone(column),
    })
}

fn apply(action: MaskAction, column: &ArrayRef, salt: &[u8]) -> Masked {
    let ty = column.data_type();
    match action {
        MaskAction::ReplaceWithNull => Ok(new_null_array(ty, column.len())),
        MaskAction::MaskToFixedValue => {
            let first_for_all = UInt32Array::from_value(0, column.len());
            take(&fixed_value(ty)?, &first_for_all, None)
        }
        MaskAction::MaskAlphanum | MaskAction::ShowFirst4 | MaskAction::ShowLast4 => {
            map_values(column, ty, |text| redacted(&text, action))
        }
        MaskAction::TruncateToYear | MaskAction::TruncateToMonth => {
            // A moment at the very end of a type's range may have no start of its year in it.
            let start = |value: &Datum<'_>| truncated(value, ty, action).unwrap_or(0);
            map_values(column, ty, |value| Datum::Integer(start(&value).into()))
        }
        MaskAction::Sha256Global => map_values(column, ty, |value| hashed(&value, ty, &[])),
        MaskAction::Sha256QueryLocal => map_values(column, ty, |value| hashed(&value, ty, salt)),
        _ => Err(ArrowError::NotYetImplemented(action.to_string())),
    }
}

fn redacted(text: &Datum<'_>, action: MaskAction) -> Datum<'static> {
    let text = String::from_utf8_lossy(text.bytes().unwrap_or_default());
    let length = text.chars().count();
    let is_shown = |index: usize| match action {
        MaskAction::ShowFirst4 => index < SHOWN,
        MaskAction::ShowLast4 => index + SHOWN >= length,
        _ => false,
    };
    let redact = |(index, character)| match character {
        _ if is_shown(index) => character,
        '0'..='9' => 'n',
        '(' | ')' | ',' | '.' | '-' | '@' => character,
        _ => 'x',
    };
    let redacted: String = text.chars().enumerate().map(redact).collect();
    Datum::Bytes(redacted.into_bytes().into())
}

fn truncated(value: &Datum<'_>, ty: &DataType, action: MaskAction) -> Option<i64> {
    let Datum::Integer(ticks) = value else {
        return None;
    };
    let ticks_per_day = match ty {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => SECONDS_PER_DAY * 1_000_000_000,
        DataType::Timestamp(..) => SECONDS_PER_DAY * 1_000_000,
        _ => 1,
    };
    let mut start = date_of(ticks.div_euclid(ticks_per_day))?.with_day(1)?;
    if action == MaskAction::TruncateToYear {
        start = start.with_month(1)?;
    }
    (i128::from(start.to_epoch_days()) * ticks_per_day)
        .try_into()
        .ok()
}

fn hashed(value: &Datum<'_>, ty: &DataType, salt: &[u8]) -> Datum<'static> {
    let width = ty.primitive_width().unwrap_or(0);
    let mut context = Context::new(&SHA256);
    context.update(salt);
    match value {
        Datum::Integer(number) => context.update(&number.to_le_bytes()[..width]),
        _ => context.update(value.bytes().unwrap_or_default()),
    }
    let digest = context.finish();
    let digest = digest.as_ref();
    let start = digest.first_chunk().copied().unwrap_or_default();
    match ty {
        DataType::Utf8 => Datum::Bytes(hex::encode(digest).into_bytes().into()),
        DataType::Int32 => Datum::Integer((i64::from_le_bytes(start) as i32).into()),
        DataType::Int64 => Datum::Integer(i64::from_le_bytes(start).into()),
        _ => Datum::Bytes(digest.to_vec().into()),
    }
}

/// Returns an array of one value: the text `XXXXXXXX`, or else zero, the epoch or nothing.
fn fixed_value(ty: &DataType) -> Masked {
    let one = |value: Datum<'_>, ty: &DataType| array_of([Some(value)].into_iter(), ty);
    let no_items = || OffsetBuffer::from_lengths([0]);
    Ok(match ty {
        DataType::Struct(fields) => {
            let columns = if is_variant(fields) {
                let part = |bytes: &[u8]| one(Datum::Bytes(bytes.into()), &DataType::Binary);
                EMPTY_VARIANT
                    .into_iter()
                    .map(part)
                    .collect::<Result<_, _>>()
            } else {
                let types = fields.iter().map(|field| field.data_type());
                types.map(fixed_value).collect()
            };
            Arc::new(StructArray::try_new(fields.clone(), columns?, None)?)
        }
        DataType::List(element) => {
            let values = new_empty_array(element.data_type());
            Arc::new(ListArray::try_new(
                Arc::clone(element),
                no_items(),
                values,
                None,
            )?)
        }
        DataType::Map(entry, is_sorted) => {
            let entries = new_empty_array(entry.data_type()).as_struct().clone();
            let entry = Arc::clone(entry);
            Arc::new(MapArray::try_new(
                entry,
                no_items(),
                entries,
                None,
                *is_sorted,
            )?)
        }
        DataType::Utf8 => one(Datum::Bytes(FIXED_TEXT.into()), ty)?,
        DataType::Binary => one(Datum::Bytes(Vec::new().into()), ty)?,
        DataType::FixedSizeBinary(width) => {
            let zeros = vec![0; width.unsigned_abs() as usize];
            one(Datum::Bytes(zeros.into()), ty)?
        }
        DataType::Float32 | DataType::Float64 => one(Datum::Float(0.0), ty)?,
        _ => one(Datum::Integer(0), ty)?,
    })
}
