//! What Iceberg's partition transforms make of a value.

use chrono::Datelike;
use nunatak_metadata::schema::Primitive;
use nunatak_metadata::transform::Transform;

use crate::datum::{Datum, SECONDS_PER_DAY, date_of, ticks_per_second, to_big_endian};

pub(crate) fn result_type(transform: Transform, source: &Primitive) -> Primitive {
    match transform {
        Transform::Identity | Transform::Truncate(_) | Transform::Void => source.clone(),
        Transform::Day => Primitive::Date,
        Transform::Bucket(_) | Transform::Year | Transform::Month | Transform::Hour => {
            Primitive::Int
        }
        Transform::Malformed | Transform::Unknown => Primitive::Unknown,
    }
}

pub(crate) fn is_of_time(transform: Transform) -> bool {
    matches!(
        transform,
        Transform::Year | Transform::Month | Transform::Day | Transform::Hour
    )
}

pub(crate) fn keeps_order(transform: Transform) -> bool {
    is_of_time(transform) || matches!(transform, Transform::Identity | Transform::Truncate(_))
}

/// `None` if there is no telling what a writer would have made of it.
pub(crate) fn apply<'a>(
    transform: Transform,
    source: &Primitive,
    value: Datum<'a>,
) -> Option<Datum<'a>> {
    let result = match (transform, value) {
        (Transform::Identity, value) => return Some(value),
        (Transform::Truncate(width), Datum::Bytes(bytes)) => {
            let width = usize::try_from(width).ok()?;
            let length = match source {
                Primitive::String => str::from_utf8(&bytes)
                    .ok()?
                    .chars()
                    .take(width)
                    .map(char::len_utf8)
                    .sum(),
                _ => width.min(bytes.len()),
            };
            return Some(Datum::Bytes(bytes.get(..length)?.to_vec().into()));
        }
        (Transform::Truncate(width), Datum::Integer(number)) => {
            number.checked_sub(number.rem_euclid(width.into()))?
        }
        (Transform::Bucket(count), value) => {
            i128::from(hash(source, &value)? & 0x7fff_ffff) % i128::from(count)
        }
        (Transform::Hour, Datum::Integer(ticks)) => {
            ticks.div_euclid(3600 * ticks_per_second(source)?)
        }
        (Transform::Year | Transform::Month | Transform::Day, Datum::Integer(moment)) => {
            let days = moment
                .div_euclid(ticks_per_second(source).map_or(1, |ticks| ticks * SECONDS_PER_DAY));
            let months = || {
                date_of(days)
                    .map(|date| i128::from(date.year() - 1970) * 12 + i128::from(date.month0()))
            };
            match transform {
                Transform::Year => months()?.div_euclid(12),
                Transform::Month => months()?,
                _ => days,
            }
        }
        _ => return None,
    };
    // Java's arithmetic wraps around here.
    let overflows = match result_type(transform, source) {
        Primitive::Int | Primitive::Date => i32::try_from(result).is_err(),
        Primitive::Long => i64::try_from(result).is_err(),
        _ => false,
    };
    (!overflows).then_some(Datum::Integer(result))
}

fn hash(source: &Primitive, value: &Datum<'_>) -> Option<u32> {
    let murmur = |mut bytes: &[u8]| murmur3::murmur3_32(&mut bytes, 0).ok();
    match (value, source) {
        (Datum::Bytes(bytes), _) => murmur(bytes),
        (Datum::Integer(unscaled), Primitive::Decimal { .. }) => murmur(&to_big_endian(*unscaled)),
        (Datum::Integer(number), _) => {
            let in_micros =
                number.div_euclid(ticks_per_second(source).map_or(1, |ticks| ticks / 1_000_000));
            murmur(&i64::try_from(in_micros).ok()?.to_le_bytes())
        }
        (Datum::Float(_), _) => None,
    }
}
