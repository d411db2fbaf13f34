//! Converts the JSON literals of a filter to values of a column's type.
//!
//! Clients send what their users wrote, before it has been bound to the column, so more forms are
//! accepted than the specification lists.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use nunatak_metadata::schema::Primitive;
use serde_json::Value;

use crate::datum::{Datum, is_float, ticks_per_second};

/// A timestamp beyond this is refused. It is likely to be in nanoseconds, and would silently rule
/// out every file.
const YEAR_10000_MICROS: u64 = 253_402_300_800_000_000;

pub(super) enum Literal {
    Exact(Datum<'static>),
    /// The literal is above all values of the type if this is true, and below them all if false.
    OutOfRange(bool),
    /// Clients differ on what the literal means for this type, so nothing may be concluded from it.
    Unclear,
}

/// Converts `value` to the type `ty`. `declared` is the type that the client gave the literal, if
/// any. Returns `None` if the literal cannot be compared with values of `ty`.
pub(super) fn convert(
    value: &Value,
    declared: Option<&Primitive>,
    ty: &Primitive,
) -> Option<Literal> {
    use Primitive as P;
    let is_binary = |ty: &P| matches!(ty, P::Binary | P::Fixed(_));
    if declared.is_some_and(|declared| is_binary(declared) != is_binary(ty)) {
        return None;
    }
    let integer = |number: i128| Literal::Exact(Datum::Integer(number));
    let bytes = |bytes: Vec<u8>| Literal::Exact(Datum::Bytes(bytes.into()));
    let number = || {
        value
            .as_str()
            .map(str::to_owned)
            .or_else(|| value.as_number().map(ToString::to_string))
    };
    Some(match (ty, value) {
        (P::Boolean, Value::Bool(flag)) => integer((*flag).into()),
        (P::Boolean, Value::String(text)) => {
            integer(text.to_ascii_lowercase().parse::<bool>().ok()?.into())
        }
        (P::Int, _) => within::<i32>(unscaled(&number()?, 0)?),
        (P::Long, _) => within::<i64>(unscaled(&number()?, 0)?),
        (P::Decimal { scale, .. }, _) => unscaled(&number()?, *scale)?,
        (P::Float | P::Double, _) => {
            let double = number()?
                .parse::<f64>()
                .ok()
                .filter(|double| !double.is_nan())?;
            // The client's declared type decides the precision, and otherwise the column's does.
            let precision = declared.filter(|declared| is_float(declared)).unwrap_or(ty);
            let float = double as f32;
            if *precision != P::Float {
                Literal::Exact(Datum::Float(double))
            } else if float.is_finite() {
                Literal::Exact(Datum::Float(float.into()))
            } else {
                Literal::Unclear
            }
        }
        (P::String, Value::String(text)) => bytes(text.clone().into()),
        (P::Uuid, Value::String(text)) => bytes(uuid::Uuid::try_parse(text).ok()?.into()),
        (P::Binary | P::Fixed(_), Value::String(text)) => bytes(hex::decode(text).ok()?),
        // Java sends a bare number for microseconds and nanoseconds alike, so the unit is unknown.
        // It also does so for a timestamp that is compared with a date, which is then too large for
        // days.
        (P::TimestampNs | P::TimestamptzNs, Value::Number(_)) => Literal::Unclear,
        (P::Date, Value::Number(days)) => {
            i32::try_from(days.as_i64()?).map_or(Literal::Unclear, |days| integer(days.into()))
        }
        (P::Time | P::Timestamp | P::Timestamptz, Value::Number(micros)) => {
            let micros = micros.as_i64()?;
            if micros.unsigned_abs() > YEAR_10000_MICROS {
                return None;
            }
            integer(micros.into())
        }
        (P::Date, Value::String(text)) => match text.parse::<NaiveDate>() {
            Ok(date) => integer(date.to_epoch_days().into()),
            Err(_) if parse_timestamp(text).is_some() => Literal::Unclear,
            Err(_) => return None,
        },
        (P::Time, Value::String(text)) => {
            let time: NaiveTime = text.parse().ok()?;
            ticks(
                time.num_seconds_from_midnight().into(),
                time.nanosecond(),
                ty,
            )?
        }
        (
            P::Timestamp | P::Timestamptz | P::TimestampNs | P::TimestamptzNs,
            Value::String(text),
        ) => {
            let moment = parse_timestamp(text)?.and_utc();
            ticks(moment.timestamp(), moment.nanosecond(), ty)?
        }
        _ => return None,
    })
}

/// Reads a value in the JSON form of its type, such as a column's default.
pub(crate) fn exact_value(value: &Value, ty: &Primitive) -> Option<Datum<'static>> {
    match convert(value, None, ty)? {
        Literal::Exact(value) => Some(value),
        Literal::OutOfRange(_) | Literal::Unclear => None,
    }
}

/// Marks an integer that `T` cannot hold as out of range.
fn within<T: TryFrom<i128>>(literal: Literal) -> Literal {
    match literal {
        Literal::Exact(Datum::Integer(number)) if T::try_from(number).is_err() => {
            Literal::OutOfRange(number > 0)
        }
        other => other,
    }
}

/// Parses a number and multiplies it by ten to the power of `scale`. The result is unclear if a
/// fraction remains, because some clients round it and others keep it. Returns `None` if the text
/// is not a number.
fn unscaled(text: &str, scale: u32) -> Option<Literal> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if text.parse::<f64>().ok()?.is_nan() {
        return None;
    }
    let exact = || {
        let shift = i64::from(scale) + i64::from(exponent.parse::<i32>().ok()?)
            - i64::try_from(fraction.len()).ok()?;
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let factor = 10i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
        if shift >= 0 {
            digits.checked_mul(factor)
        } else if digits % factor == 0 {
            Some(digits / factor)
        } else {
            None
        }
    };
    Some(exact().map_or(Literal::Unclear, |number| {
        Literal::Exact(Datum::Integer(number))
    }))
}

/// Parses an ISO 8601 timestamp or date, and returns it in UTC. Text without an offset is taken to
/// be in UTC. As in SQL, a space may stand for the `T`.
fn parse_timestamp(text: &str) -> Option<NaiveDateTime> {
    let text = &text.replacen(' ', "T", 1);
    let with_offset = |format| {
        DateTime::parse_from_str(text, format)
            .ok()
            .map(|moment| moment.naive_utc())
    };
    let without = |format| NaiveDateTime::parse_from_str(text, format).ok();
    let mut forms = ["%FT%T%.f%#z", "%FT%R%#z"]
        .into_iter()
        .filter_map(with_offset)
        .chain(["%FT%T%.f", "%FT%R"].into_iter().filter_map(without));
    forms
        .next()
        .or_else(|| Some(text.parse::<NaiveDate>().ok()?.into()))
}

/// Counts a time in the unit of `ty`. The result is unclear if the time is finer than that unit.
fn ticks(seconds: i64, nanos: u32, ty: &Primitive) -> Option<Literal> {
    let total = i128::from(seconds) * 1_000_000_000 + i128::from(nanos);
    let tick = 1_000_000_000 / ticks_per_second(ty)?;
    Some(if total % tick == 0 {
        Literal::Exact(Datum::Integer(total / tick))
    } else {
        Literal::Unclear
    })
}
