//! A filter's JSON values, as values of a column's type.
//!
//! Clients send what their users wrote, before it has met the column, so more is accepted than the specification lists.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use nunatak_metadata::schema::Primitive;
use serde_json::Value;

use crate::datum::{Datum, is_float, ticks_per_second};

/// A larger number is likely to be in nanoseconds, and would silently rule out every file.
const YEAR_10000_MICROS: u64 = 253_402_300_800_000_000;

pub(super) enum Literal {
    Exact(Datum<'static>),
    /// Above all values of the type if true, and below them if false.
    OutOfRange(bool),
    /// Clients differ on what it means for this type, so nothing may be concluded from it.
    Unclear,
}

/// `declared` is the type that the client gave it. `None` if it cannot be compared with the column.
pub(super) fn convert(
    value: &Value,
    declared: Option<&Primitive>,
    of: &Primitive,
) -> Option<Literal> {
    use Primitive as P;
    let is_binary = |of: &P| matches!(of, P::Binary | P::Fixed(_));
    if declared.is_some_and(|declared| is_binary(declared) != is_binary(of)) {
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
    Some(match (of, value) {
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
            match (
                declared.filter(|declared| is_float(declared)).unwrap_or(of) == &P::Float,
                double as f32,
            ) {
                (false, _) => Literal::Exact(Datum::Float(double)),
                (true, float) if float.is_finite() => Literal::Exact(Datum::Float(float.into())),
                _ => Literal::Unclear,
            }
        }
        (P::String, Value::String(text)) => bytes(text.clone().into()),
        (P::Uuid, Value::String(text)) => bytes(uuid::Uuid::try_parse(text).ok()?.into()),
        (P::Binary | P::Fixed(_), Value::String(text)) => bytes(hex::decode(text).ok()?),
        // Java sends a number for microseconds and nanoseconds alike, and for a timestamp that is to become a date.
        (P::TimestampNs | P::TimestamptzNs, Value::Number(_)) => Literal::Unclear,
        (P::Date, Value::Number(days)) => {
            i32::try_from(days.as_i64()?).map_or(Literal::Unclear, |days| integer(days.into()))
        }
        (P::Time | P::Timestamp | P::Timestamptz, Value::Number(micros)) => integer(
            micros
                .as_i64()
                .filter(|micros| micros.unsigned_abs() <= YEAR_10000_MICROS)?
                .into(),
        ),
        (P::Date, Value::String(text)) => match text.parse::<NaiveDate>() {
            Ok(date) => integer(date.to_epoch_days().into()),
            Err(_) => moment(text).map(|_| Literal::Unclear)?,
        },
        (P::Time, Value::String(text)) => {
            let time: NaiveTime = text.parse().ok()?;
            ticks(
                time.num_seconds_from_midnight().into(),
                time.nanosecond(),
                of,
            )?
        }
        (
            P::Timestamp | P::Timestamptz | P::TimestampNs | P::TimestamptzNs,
            Value::String(text),
        ) => {
            let moment = moment(text)?.and_utc();
            ticks(moment.timestamp(), moment.nanosecond(), of)?
        }
        _ => return None,
    })
}

fn within<T: TryFrom<i128>>(literal: Literal) -> Literal {
    match literal {
        Literal::Exact(Datum::Integer(number)) if T::try_from(number).is_err() => {
            Literal::OutOfRange(number > 0)
        }
        other => other,
    }
}

/// A number's text, times ten to the `scale`. It is unclear if that leaves a fraction, which clients round or keep.
fn unscaled(text: &str, scale: u32) -> Option<Literal> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    text.parse::<f64>().ok().filter(|number| !number.is_nan())?;
    let exact = || {
        let shift = i64::from(scale) + i64::from(exponent.parse::<i32>().ok()?)
            - i64::try_from(fraction.len()).ok()?;
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let factor = 10i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
        if shift >= 0 {
            digits.checked_mul(factor)
        } else {
            (digits % factor == 0).then_some(digits / factor)
        }
    };
    Some(exact().map_or(Literal::Unclear, |number| {
        Literal::Exact(Datum::Integer(number))
    }))
}

/// In UTC, which is also what no offset means.
fn moment(text: &str) -> Option<NaiveDateTime> {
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

fn ticks(seconds: i64, nanos: u32, of: &Primitive) -> Option<Literal> {
    let total = i128::from(seconds) * 1_000_000_000 + i128::from(nanos);
    let tick = 1_000_000_000 / ticks_per_second(of)?;
    Some(if total % tick == 0 {
        Literal::Exact(Datum::Integer(total / tick))
    } else {
        Literal::Unclear
    })
}
