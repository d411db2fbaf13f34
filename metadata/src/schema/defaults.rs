//! Checks column defaults against their types. One bad default makes a whole file unreadable to Java.

use chrono::{NaiveDate, NaiveTime, Timelike};
use serde_json::Value;

use super::{Field, NestedType, Primitive, Type};
use crate::error::{Result, ensure};

/// Checks the defaults of `fields` and of everything nested in them.
pub(super) fn normalize(fields: &mut [Field]) -> Result<()> {
    for field in fields {
        for default in [&mut field.initial_default, &mut field.write_default]
            .into_iter()
            .flatten()
        {
            let name = &field.name;
            let field_type = &field.field_type;
            ensure!(
                fit(default, field_type),
                "Invalid default for column {name} of type {field_type}: {default}"
            );
        }
        normalize_within(&mut field.field_type)?;
    }
    Ok(())
}

fn normalize_within(field_type: &mut Type) -> Result<()> {
    let Type::Nested(nested) = field_type else {
        return Ok(());
    };
    match &mut **nested {
        NestedType::Struct(members) => normalize(&mut members.fields),
        NestedType::List(list) => normalize_within(&mut list.element),
        NestedType::Map(map) => {
            normalize_within(&mut map.key).and_then(|()| normalize_within(&mut map.value))
        }
    }
}

/// Whether `value` is of `value_type`. Rewrites a whole number as a float where Java insists on one.
fn fit(value: &mut Value, value_type: &Type) -> bool {
    match value_type {
        Type::Primitive(Primitive::Float | Primitive::Double) => value
            .as_f64()
            .map(|number| *value = Value::from(number))
            .is_some(),
        Type::Primitive(Primitive::Boolean) => value.is_boolean(),
        Type::Primitive(Primitive::Int) => value
            .as_i64()
            .is_some_and(|number| i32::try_from(number).is_ok()),
        Type::Primitive(Primitive::Long) => value.is_i64(),
        Type::Primitive(primitive) => value
            .as_str()
            .is_some_and(|text| text_fits(text, primitive)),
        Type::Nested(nested) => match &**nested {
            NestedType::Struct(_) => value.is_object(),
            NestedType::List(list) => all_fit(Some(value), &list.element).is_some(),
            NestedType::Map(map) => {
                let keys = all_fit(value.get_mut("keys"), &map.key);
                keys.is_some() && keys == all_fit(value.get_mut("values"), &map.value)
            }
        },
    }
}

/// The length of the array, if it is one and its items fit.
fn all_fit(array: Option<&mut Value>, item_type: &Type) -> Option<usize> {
    let items = array?.as_array_mut()?;
    items
        .iter_mut()
        .all(|item| item.is_null() || fit(item, item_type))
        .then_some(items.len())
}

fn text_fits(text: &str, primitive: &Primitive) -> bool {
    let is_hex =
        || text.len().is_multiple_of(2) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let in_utc = || {
        text.strip_suffix("+00:00")
            .or_else(|| text.strip_suffix('Z'))
    };
    let nanoseconds = |text: &str| timestamp(text)?.and_utc().timestamp_nanos_opt();
    match primitive {
        Primitive::String => true,
        Primitive::Uuid => crate::check_uuid(text).is_ok(),
        Primitive::Binary => is_hex(),
        Primitive::Fixed(length) => is_hex() && u32::try_from(text.len() / 2) == Ok(*length),
        Primitive::Decimal { scale, .. } => decimal_scale(text) == Some(i64::from(*scale)),
        Primitive::Date => date(text).is_some(),
        Primitive::Time => time(text).is_some(),
        Primitive::Timestamp => timestamp(text).is_some(),
        Primitive::Timestamptz => in_utc().and_then(timestamp).is_some(),
        Primitive::TimestampNs => nanoseconds(text).is_some(),
        Primitive::TimestamptzNs => in_utc().and_then(nanoseconds).is_some(),
        _ => false,
    }
}

fn decimal_scale(text: &str) -> Option<i64> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = digits.strip_prefix(['-', '+']).unwrap_or(digits);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let all_digits = whole
        .bytes()
        .chain(fraction.bytes())
        .all(|byte| byte.is_ascii_digit());
    let scale = i64::try_from(fraction.len()).ok()? - i64::from(exponent.parse::<i32>().ok()?);
    (all_digits && whole.len() + fraction.len() > 0).then_some(scale)
}

/// chrono accepts missing zeros and stray spaces, which Java does not.
fn has_shape(text: &str, shape: &str) -> bool {
    let matches = |(byte, wanted): (u8, u8)| {
        if wanted == b'0' {
            byte.is_ascii_digit()
        } else {
            byte == wanted
        }
    };
    text.len() <= shape.len() && text.bytes().zip(shape.bytes()).all(matches)
}

fn date(text: &str) -> Option<NaiveDate> {
    (text.len() == 10 && has_shape(text, "0000-00-00")).then(|| text.parse().ok())?
}

fn time(text: &str) -> Option<NaiveTime> {
    let complete = text.len() == 5 || text.len() >= 8;
    let time: NaiveTime =
        (complete && has_shape(text, "00:00:00.000000000")).then(|| text.parse().ok())??;
    let leap_second = time.nanosecond() >= 1_000_000_000;
    (!leap_second).then_some(time)
}

fn timestamp(text: &str) -> Option<chrono::NaiveDateTime> {
    let (day, time_of_day) = text.split_once('T')?;
    Some(date(day)?.and_time(time(time_of_day)?))
}
