//! Checks column defaults against their types. This matters because one bad default makes a whole
//! metadata file unreadable to Java.

use chrono::{NaiveDate, NaiveTime, Timelike};
use serde_json::Value;

use super::{Field, NestedType, Primitive, Type};
use crate::error::{Result, ensure};

/// Checks the defaults of `fields` and of everything nested in them, and rewrites those that Java
/// needs in another form.
pub(super) fn normalize(fields: &mut [Field]) -> Result<()> {
    for field in fields {
        let defaults = [&mut field.initial_default, &mut field.write_default];
        for default in defaults.into_iter().flatten() {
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
            normalize_within(&mut map.key)?;
            normalize_within(&mut map.value)
        }
    }
}

/// Whether `value` is of `value_type`. For a float or a double it also rewrites `1` as `1.0`, which
/// Java insists on.
fn fit(value: &mut Value, value_type: &Type) -> bool {
    match value_type {
        Type::Primitive(Primitive::Float | Primitive::Double) => {
            let Some(number) = value.as_f64() else {
                return false;
            };
            *value = Value::from(number);
            true
        }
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
                // A map's default is an array of keys and an array of values, of equal length.
                let key_count = all_fit(value.get_mut("keys"), &map.key);
                key_count.is_some() && key_count == all_fit(value.get_mut("values"), &map.value)
            }
        },
    }
}

/// Returns the length of `array`, provided that it is an array and that each item is null or fits.
fn all_fit(array: Option<&mut Value>, item_type: &Type) -> Option<usize> {
    let items = array?.as_array_mut()?;
    for item in items.iter_mut() {
        if !item.is_null() && !fit(item, item_type) {
            return None;
        }
    }
    Some(items.len())
}

/// Whether `text` is a valid default for a type whose values are written as JSON strings.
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

/// Returns the scale of a decimal number, such as 2 for `1.50`, or `None` if it is malformed.
fn decimal_scale(text: &str) -> Option<i64> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = digits.strip_prefix(['-', '+']).unwrap_or(digits);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let all_digits = whole
        .bytes()
        .chain(fraction.bytes())
        .all(|byte| byte.is_ascii_digit());
    let scale = i64::try_from(fraction.len()).ok()? - i64::from(exponent.parse::<i32>().ok()?);
    let has_digits = whole.len() + fraction.len() > 0;
    if all_digits && has_digits {
        Some(scale)
    } else {
        None
    }
}

/// Whether `text` matches the start of `shape`, in which `0` stands for any digit. This is needed
/// because chrono accepts missing zeros and stray spaces, and Java does not.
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
    if text.len() != 10 || !has_shape(text, "0000-00-00") {
        return None;
    }
    text.parse().ok()
}

fn time(text: &str) -> Option<NaiveTime> {
    // A time ends after its minutes, or has both digits of its seconds.
    let is_complete = text.len() == 5 || text.len() >= 8;
    if !is_complete || !has_shape(text, "00:00:00.000000000") {
        return None;
    }
    let time: NaiveTime = text.parse().ok()?;
    let is_leap_second = time.nanosecond() >= 1_000_000_000;
    if is_leap_second { None } else { Some(time) }
}

fn timestamp(text: &str) -> Option<chrono::NaiveDateTime> {
    let (day, time_of_day) = text.split_once('T')?;
    Some(date(day)?.and_time(time(time_of_day)?))
}
