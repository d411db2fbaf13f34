//! Applies Iceberg's partition transforms to single values, so that a filter on a column can be
//! compared with partition values.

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

pub(crate) fn is_temporal(transform: Transform) -> bool {
    matches!(
        transform,
        Transform::Year | Transform::Month | Transform::Day | Transform::Hour
    )
}

/// Whether `a <= b` implies the same of the transformed values.
pub(crate) fn preserves_order(transform: Transform) -> bool {
    is_temporal(transform) || matches!(transform, Transform::Identity | Transform::Truncate(_))
}

/// Transforms a value of the type `source`. Returns `None` if it is not certain what a writer would
/// have made of the value.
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
            // A date is counted in days already.
            let per_day = ticks_per_second(source).map_or(1, |ticks| ticks * SECONDS_PER_DAY);
            let days = moment.div_euclid(per_day);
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
    // Java's arithmetic wraps around on overflow, so such a result says nothing about the partition
    // that a row was written to.
    let overflows = match result_type(transform, source) {
        Primitive::Int | Primitive::Date => i32::try_from(result).is_err(),
        Primitive::Long => i64::try_from(result).is_err(),
        _ => false,
    };
    if overflows {
        None
    } else {
        Some(Datum::Integer(result))
    }
}

/// The 32-bit hash from Appendix B of Iceberg's specification. Floats cannot be bucketed.
fn hash(source: &Primitive, value: &Datum<'_>) -> Option<u32> {
    let murmur = |mut bytes: &[u8]| murmur3::murmur3_32(&mut bytes, 0).ok();
    match (value, source) {
        (Datum::Bytes(bytes), _) => murmur(bytes),
        (Datum::Integer(unscaled), Primitive::Decimal { .. }) => murmur(&to_big_endian(*unscaled)),
        (Datum::Integer(number), _) => {
            // Nanoseconds are hashed as microseconds, and every other integer as it is.
            let divisor = ticks_per_second(source).map_or(1, |ticks| ticks / 1_000_000);
            let in_micros = number.div_euclid(divisor);
            murmur(&i64::try_from(in_micros).ok()?.to_le_bytes())
        }
        (Datum::Float(_), _) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2017-11-16, 22:31:08 and the two together, as Iceberg stores them.
    const DAYS: i128 = 17_486;
    const TIME: i128 = 81_068_000_000;
    const MICROS: i128 = 1_510_871_468_000_000;

    fn bytes(value: &[u8]) -> Datum<'_> {
        Datum::Bytes(value.into())
    }

    fn of_integer(transform: Transform, source: &str, value: i128) -> Option<i128> {
        match apply(
            transform,
            &Primitive::from_name(source),
            Datum::Integer(value),
        )? {
            Datum::Integer(result) => Some(result),
            other => panic!("{other:?} is not an integer"),
        }
    }

    /// The values are those of Appendix B of Iceberg's specification.
    #[test]
    fn hashes_and_buckets_are_those_of_the_specification() {
        let uuid = 0xf79c3e09_677c_4bbd_a479_3f349cb785e7_u128.to_be_bytes();
        let nanos = MICROS * 1000;
        for (source, value, expected) in [
            ("int", Datum::Integer(34), 2017239379),
            ("long", Datum::Integer(34), 2017239379),
            ("decimal(9,2)", Datum::Integer(1420), -500754589),
            ("date", Datum::Integer(DAYS), -653330422),
            ("time", Datum::Integer(TIME), -662762989),
            ("timestamp", Datum::Integer(MICROS), -2047944441),
            ("timestamptz", Datum::Integer(MICROS + 1), -1207196810),
            ("timestamp_ns", Datum::Integer(nanos), -2047944441),
            ("timestamptz_ns", Datum::Integer(nanos + 1001), -1207196810),
            ("string", bytes(b"iceberg"), 1210000089),
            ("uuid", bytes(&uuid), 1488055340),
            ("fixed[4]", bytes(&[0, 1, 2, 3]), -188683207),
            ("binary", bytes(&[0, 1, 2, 3]), -188683207),
        ] {
            let source = Primitive::from_name(source);
            let hashed = hash(&source, &value).map(u32::cast_signed);
            assert_eq!(hashed, Some(expected), "{source}");
            let bucket = Datum::Integer(((expected & i32::MAX) % 100).into());
            assert_eq!(apply(Transform::Bucket(100), &source, value), Some(bucket));
        }
    }

    #[test]
    fn numbers_are_truncated_downwards() {
        for source in ["int", "long"] {
            assert_eq!(of_integer(Transform::Truncate(10), source, 1), Some(0));
            assert_eq!(of_integer(Transform::Truncate(10), source, -1), Some(-10));
        }
        let truncated = of_integer(Transform::Truncate(50), "decimal(9,2)", 1065);
        assert_eq!(truncated, Some(1050));
    }

    #[test]
    fn text_is_truncated_by_code_points_and_binary_by_bytes() {
        for (source, value, expected) in [
            (Primitive::String, "iceberg", "ice"),
            (Primitive::String, "ab", "ab"),
            (Primitive::String, "éaéa", "éaé"),
            (Primitive::Binary, "éaéa", "éa"),
        ] {
            let truncated = apply(Transform::Truncate(3), &source, bytes(value.as_bytes()));
            assert_eq!(truncated, Some(bytes(expected.as_bytes())));
        }
    }

    #[test]
    fn times_are_counted_from_1970_and_rounded_downwards() {
        for (transform, expected) in [
            (Transform::Year, 47),
            (Transform::Month, 47 * 12 + 10),
            (Transform::Day, DAYS),
            (Transform::Hour, DAYS * 24 + 22),
        ] {
            let values = [
                ("date", DAYS),
                ("timestamp", MICROS),
                ("timestamptz_ns", MICROS * 1000),
            ];
            for (source, value) in values {
                if transform == Transform::Hour && source == "date" {
                    assert_eq!(of_integer(transform, source, value), None);
                    continue;
                }
                assert_eq!(of_integer(transform, source, value), Some(expected));
                assert_eq!(of_integer(transform, source, 0), Some(0));
                assert_eq!(of_integer(transform, source, -1), Some(-1));
            }
        }
    }

    #[test]
    fn there_is_no_result_where_java_would_overflow() {
        let truncate = Transform::Truncate(10);
        assert_eq!(of_integer(truncate, "int", i32::MIN.into()), None);
        assert_eq!(of_integer(truncate, "long", i64::MIN.into()), None);
        assert_eq!(
            of_integer(Transform::Hour, "timestamp", i64::MAX.into()),
            None
        );
    }
}
