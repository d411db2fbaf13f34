//! One value of a column or a partition field, and its three encodings: the binary form of bounds,
//! Avro in manifests, and JSON in the REST protocol.

use std::borrow::Cow;
use std::cmp::Ordering;

use apache_avro::types::Value as Avro;
use chrono::{DateTime, NaiveDate};
use nunatak_metadata::schema::Primitive;
use serde_json::Value;

pub(crate) const SECONDS_PER_DAY: i128 = 86_400;

/// A value without its Iceberg type. Leaving the type out makes a value that was written before its
/// column was widened equal to the same value written afterwards.
#[derive(Debug, Clone)]
pub(crate) enum Datum<'a> {
    /// An int or a long, a boolean as 0 or 1, a decimal's unscaled value, or a date, time or
    /// timestamp counted in its unit.
    Integer(i128),
    Float(f64),
    /// A binary or fixed value, a string in UTF-8, or the 16 bytes of a UUID.
    Bytes(Cow<'a, [u8]>),
}

/// Returns how many of a time or timestamp type's units make a second, and `None` for other types.
pub(crate) fn ticks_per_second(ty: &Primitive) -> Option<i128> {
    match ty {
        Primitive::Time | Primitive::Timestamp | Primitive::Timestamptz => Some(1_000_000),
        Primitive::TimestampNs | Primitive::TimestamptzNs => Some(1_000_000_000),
        _ => None,
    }
}

pub(crate) fn is_float(ty: &Primitive) -> bool {
    matches!(ty, Primitive::Float | Primitive::Double)
}

pub(crate) fn date_of(days: i128) -> Option<NaiveDate> {
    NaiveDate::from_epoch_days(days.try_into().ok()?)
}

/// Reads a two's-complement number of 1 to 16 bytes.
fn from_big_endian(bytes: &[u8]) -> Option<i128> {
    let is_negative = *bytes.first()? >= 0x80;
    let mut extended = if is_negative { [0xff; 16] } else { [0; 16] };
    let start = extended.len().checked_sub(bytes.len())?;
    extended.get_mut(start..)?.copy_from_slice(bytes);
    Some(i128::from_be_bytes(extended))
}

/// Writes a number in two's complement, in as few bytes as hold it.
pub(crate) fn to_big_endian(number: i128) -> Vec<u8> {
    let sign_bits = if number < 0 {
        number.leading_ones()
    } else {
        number.leading_zeros()
    };
    number
        .to_be_bytes()
        .into_iter()
        .skip((sign_bits as usize - 1) / 8)
        .collect()
}

impl<'a> Datum<'a> {
    pub fn is_nan(&self) -> bool {
        matches!(self, Self::Float(number) if number.is_nan())
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self {
            Some(bytes)
        } else {
            None
        }
    }

    /// Decodes a lower or upper bound. Its length tells whether it was written before the column
    /// was widened from int, float or date. Returns `None` if it cannot be decoded as that type.
    pub fn from_bound(bytes: &'a [u8], ty: &Primitive) -> Option<Self> {
        use Primitive as P;
        let int = || {
            bytes
                .try_into()
                .ok()
                .map(|bytes| i128::from(i32::from_le_bytes(bytes)))
        };
        let long = || {
            bytes
                .try_into()
                .ok()
                .map(|bytes| i128::from(i64::from_le_bytes(bytes)))
        };
        match ty {
            P::Boolean => bytes.first().map(|byte| Self::Integer((*byte != 0).into())),
            P::Int | P::Long | P::Time => int().or_else(long).map(Self::Integer),
            P::Date => int().map(Self::Integer),
            P::Timestamp | P::Timestamptz | P::TimestampNs | P::TimestamptzNs => long()
                .or_else(|| Some(int()? * SECONDS_PER_DAY * ticks_per_second(ty)?))
                .map(Self::Integer),
            P::Float | P::Double => {
                let float = bytes
                    .try_into()
                    .ok()
                    .map(|bytes| f32::from_le_bytes(bytes).into());
                float
                    .or_else(|| bytes.try_into().ok().map(f64::from_le_bytes))
                    .map(Self::Float)
            }
            P::Decimal { .. } => from_big_endian(bytes).map(Self::Integer),
            P::String | P::Uuid | P::Fixed(_) | P::Binary => Some(Self::Bytes(bytes.into())),
            P::Unknown
            | P::Variant
            | P::Geometry { .. }
            | P::Geography { .. }
            | P::Unrecognized(_) => None,
        }
    }

    /// Encodes the value as a bound. Returns `None` if it is out of the type's range.
    pub fn to_bound(&self, ty: &Primitive) -> Option<Vec<u8>> {
        use Primitive as P;
        Some(match (self, ty) {
            (Self::Integer(flag), P::Boolean) => vec![(*flag != 0).into()],
            (Self::Integer(number), P::Int | P::Date) => {
                i32::try_from(*number).ok()?.to_le_bytes().into()
            }
            (Self::Integer(unscaled), P::Decimal { .. }) => to_big_endian(*unscaled),
            (Self::Integer(number), _) => i64::try_from(*number).ok()?.to_le_bytes().into(),
            (Self::Float(number), P::Float) => (*number as f32).to_le_bytes().into(),
            (Self::Float(number), _) => number.to_le_bytes().into(),
            (Self::Bytes(bytes), _) => bytes.to_vec(),
        })
    }

    /// Converts a partition value. Returns `None` for a kind of value that no partition field has.
    pub fn from_avro(value: &Avro) -> Option<Datum<'static>> {
        let bytes = |bytes: &[u8]| Datum::Bytes(bytes.to_vec().into());
        Some(match value {
            Avro::Boolean(flag) => Datum::Integer((*flag).into()),
            Avro::Int(number) | Avro::Date(number) => Datum::Integer((*number).into()),
            Avro::Long(number)
            | Avro::TimeMicros(number)
            | Avro::TimestampMicros(number)
            | Avro::TimestampNanos(number)
            | Avro::LocalTimestampMicros(number)
            | Avro::LocalTimestampNanos(number) => Datum::Integer((*number).into()),
            Avro::Float(number) => Datum::Float((*number).into()),
            Avro::Double(number) => Datum::Float(*number),
            Avro::Decimal(number) => Datum::Integer(from_big_endian(&Vec::try_from(number).ok()?)?),
            Avro::String(text) => bytes(text.as_bytes()),
            Avro::Bytes(value) | Avro::Fixed(_, value) => bytes(value),
            Avro::Uuid(id) => bytes(id.as_bytes()),
            _ => return None,
        })
    }

    /// Returns the value's JSON form, or `None` if it is not a value of that type.
    pub fn to_json(&self, ty: &Primitive) -> Option<Value> {
        use Primitive as P;
        let moment = |ticks: i128, format: &str| {
            let per_second = ticks_per_second(ty)?;
            let nanos = ticks.rem_euclid(per_second) * (1_000_000_000 / per_second);
            let moment = DateTime::from_timestamp(
                ticks.div_euclid(per_second).try_into().ok()?,
                nanos.try_into().ok()?,
            );
            Some(moment?.format(format).to_string())
        };
        Some(match (self, ty) {
            (Self::Integer(flag), P::Boolean) => (*flag != 0).into(),
            (Self::Integer(number), P::Int | P::Long) => i64::try_from(*number).ok()?.into(),
            (Self::Integer(unscaled), P::Decimal { scale, .. }) => {
                decimal_text(*unscaled, *scale)?.into()
            }
            (Self::Integer(days), P::Date) => date_of(*days)?.to_string().into(),
            (Self::Integer(ticks), P::Time) => moment(*ticks, "%T%.6f")?.into(),
            (Self::Integer(ticks), P::Timestamp) => moment(*ticks, "%FT%T%.6f")?.into(),
            (Self::Integer(ticks), P::Timestamptz) => moment(*ticks, "%FT%T%.6f+00:00")?.into(),
            (Self::Integer(ticks), P::TimestampNs) => moment(*ticks, "%FT%T%.9f")?.into(),
            (Self::Integer(ticks), P::TimestamptzNs) => moment(*ticks, "%FT%T%.9f+00:00")?.into(),
            // JSON has no numbers for NaN and the infinities, and Java writes them as text.
            (Self::Float(number), P::Float | P::Double) if !number.is_finite() => {
                number.to_string().replace("inf", "Infinity").into()
            }
            (Self::Float(number), P::Float | P::Double) => (*number).into(),
            (Self::Bytes(bytes), P::String) => str::from_utf8(bytes).ok()?.into(),
            (Self::Bytes(bytes), P::Uuid) => uuid::Uuid::from_slice(bytes).ok()?.to_string().into(),
            (Self::Bytes(bytes), P::Fixed(_) | P::Binary) => hex::encode_upper(bytes).into(),
            _ => return None,
        })
    }
}

fn decimal_text(unscaled: i128, scale: u32) -> Option<String> {
    let one = 10u128.checked_pow(scale)?;
    let sign = if unscaled < 0 { "-" } else { "" };
    let whole = unscaled.unsigned_abs() / one;
    let fraction = unscaled.unsigned_abs() % one;
    let width = scale as usize;
    Some(if scale == 0 {
        unscaled.to_string()
    } else {
        format!("{sign}{whole}.{fraction:0width$}")
    })
}

/// Floats are ordered as in Java: NaN is above every number, and -0 is below 0.
impl Ord for Datum<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) if a.is_nan() || b.is_nan() => {
                a.is_nan().cmp(&b.is_nan())
            }
            (Self::Float(a), Self::Float(b)) => a.total_cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            (Self::Integer(_), _) | (_, Self::Bytes(_)) => Ordering::Less,
            _ => Ordering::Greater,
        }
    }
}

impl PartialOrd for Datum<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Datum<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Datum<'_> {}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn decode<'a>(bytes: &'a [u8], ty: &str) -> Option<Datum<'a>> {
        Datum::from_bound(bytes, &Primitive::from_name(ty))
    }

    #[test]
    fn each_type_has_its_binary_and_its_json_form() {
        let time = 81_068_123_456i64.to_le_bytes();
        let micros = 1_510_871_468_123_456i64.to_le_bytes();
        let nanos = 1_510_871_468_123_456_789i64.to_le_bytes();
        let uuid = 0xf79c3e09_677c_4bbd_a479_3f349cb785e7_u128.to_be_bytes();
        let cases: &[(&str, &[u8], Value)] = &[
            ("boolean", &[1], json!(true)),
            ("int", &[34, 0, 0, 0], json!(34)),
            ("long", &[255; 8], json!(-1)),
            ("float", &[0, 0, 0x80, 0x3f], json!(1.0)),
            ("float", &[0, 0, 0x80, 0xff], json!("-Infinity")),
            ("double", &[0, 0, 0, 0, 0, 0, 0xf0, 0x3f], json!(1.0)),
            ("decimal(9,2)", &[0x05, 0x8c], json!("14.20")),
            ("decimal(9,2)", &[0xfb], json!("-0.05")),
            ("decimal(9,0)", &[0], json!("0")),
            ("decimal(9,0)", &[0, 0x80], json!("128")),
            ("decimal(9,0)", &[0x80], json!("-128")),
            ("date", &[0x4e, 0x44, 0, 0], json!("2017-11-16")),
            ("time", &time, json!("22:31:08.123456")),
            ("timestamp", &micros, json!("2017-11-16T22:31:08.123456")),
            ("timestamp", &[255; 8], json!("1969-12-31T23:59:59.999999")),
            (
                "timestamptz",
                &micros,
                json!("2017-11-16T22:31:08.123456+00:00"),
            ),
            (
                "timestamp_ns",
                &nanos,
                json!("2017-11-16T22:31:08.123456789"),
            ),
            (
                "timestamptz_ns",
                &nanos,
                json!("2017-11-16T22:31:08.123456789+00:00"),
            ),
            ("string", b"iceberg", json!("iceberg")),
            ("uuid", &uuid, json!("f79c3e09-677c-4bbd-a479-3f349cb785e7")),
            ("fixed[4]", &[0, 1, 2, 255], json!("000102FF")),
            ("binary", &[], json!("")),
        ];
        for (ty, bytes, json) in cases {
            let value = decode(bytes, ty).unwrap();
            let ty = Primitive::from_name(ty);
            assert_eq!(value.to_json(&ty).as_ref(), Some(json), "{ty}");
            assert_eq!(value.to_bound(&ty).as_deref(), Some(*bytes), "{ty}");
        }
    }

    #[test]
    fn a_bound_from_before_its_column_was_widened_keeps_its_value() {
        let minus_two = (-2i32).to_le_bytes();
        let two_days = 2 * 86_400_000_000;
        assert_eq!(decode(&minus_two, "long"), Some(Datum::Integer(-2)));
        assert_eq!(
            decode(&minus_two, "timestamp"),
            Some(Datum::Integer(-two_days))
        );
        assert_eq!(
            decode(&1.5f32.to_le_bytes(), "double"),
            Some(Datum::Float(1.5))
        );
    }

    #[test]
    fn a_value_that_does_not_fit_its_type_has_no_form() {
        assert_eq!(decode(&[1, 2, 3], "int"), None);
        assert_eq!(decode(&[], "decimal(9,2)"), None);
        assert_eq!(decode(&[1; 17], "decimal(38,0)"), None);
        assert_eq!(decode(&[1], "variant"), None);
        assert_eq!(Datum::Integer(1 << 31).to_bound(&Primitive::Int), None);
        assert_eq!(
            Datum::Bytes(vec![255].into()).to_json(&Primitive::String),
            None
        );
    }

    #[test]
    fn floats_are_ordered_as_in_java() {
        let ascending = [f64::NEG_INFINITY, -1.0, -0.0, 0.0, f64::INFINITY, f64::NAN];
        assert!(ascending.map(Datum::Float).is_sorted_by(|a, b| a < b));
        assert_eq!(Datum::Float(-f64::NAN), Datum::Float(f64::NAN));
    }
}
