//! Parses a point in time as people type it.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};

use crate::quantity::duration_with_unit;

/// Milliseconds since 1970 have this many digits from 2001 to 2286.
const DIGITS_OF_MILLIS: usize = 13;

/// Returns the milliseconds since 1970 that `text` stands for, or `None` if it is no time.
///
/// It takes a date, a date with a time of day, milliseconds since 1970, or an age such as `2h`,
/// which is counted back from `now_ms`. A time without an offset is in UTC.
pub fn parse(text: &str, now_ms: i64) -> Option<i64> {
    let text = text.trim();
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return text.parse().ok().filter(|_| text.len() == DIGITS_OF_MILLIS);
    }
    if let Ok(age) = duration_with_unit(text) {
        return now_ms.checked_sub(age.as_millis().try_into().ok()?);
    }
    if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        return Some(time.timestamp_millis());
    }
    let spaced = text.trim_end_matches('Z').replacen('T', " ", 1);
    let time = NaiveDateTime::parse_from_str(&spaced, "%Y-%m-%d %H:%M:%S%.f")
        .or_else(|_| NaiveDateTime::parse_from_str(&spaced, "%Y-%m-%d %H:%M"))
        .or_else(|_| NaiveDate::parse_from_str(text, "%Y-%m-%d").map(midnight));
    Some(time.ok()?.and_utc().timestamp_millis())
}

fn midnight(date: NaiveDate) -> NaiveDateTime {
    date.and_time(NaiveTime::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_time_is_read() {
        const NOON: i64 = 1_767_268_800_000;
        for (text, expected) in [
            ("2026-01-01T12:00:00Z", Some(NOON)),
            ("2026-01-01T14:00:00+02:00", Some(NOON)),
            ("2026-01-01 12:00:00.250", Some(NOON + 250)),
            ("2026-01-01T12:00", Some(NOON)),
            ("2026-01-01", Some(NOON - 12 * 3_600_000)),
            ("1767268800000", Some(NOON)),
            ("90m", Some(NOON - 90 * 60_000)),
            ("1767268800", None),
            ("2026-13-01", None),
            ("yesterday", None),
            ("", None),
        ] {
            assert_eq!(parse(text, NOON), expected, "{text}");
        }
    }
}
