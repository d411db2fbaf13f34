//! Parses times and sizes as people type them, such as `15m` and `256MB`.
//!
//! An error says what was expected. It never quotes the text, which may be a misplaced secret.

use std::time::Duration;

type Result<T> = std::result::Result<T, String>;

const NOT_A_TIME: &str = "expected a time such as 90s, 15m, 1h or 30d";

/// Each unit of time, with its length in seconds. A number without a unit is in seconds.
const TIME_UNITS: &[(&str, u64)] = &[("", 1), ("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)];

/// Each unit of size, with its number of bytes. `MB`, `MiB`, Docker's `m` and Kubernetes's `Mi`
/// mean the same.
const SIZE_UNITS: &[(&str, u64)] = &[
    ("", 1),
    ("k", 1 << 10),
    ("kb", 1 << 10),
    ("ki", 1 << 10),
    ("kib", 1 << 10),
    ("m", 1 << 20),
    ("mb", 1 << 20),
    ("mi", 1 << 20),
    ("mib", 1 << 20),
    ("g", 1 << 30),
    ("gb", 1 << 30),
    ("gi", 1 << 30),
    ("gib", 1 << 30),
];

/// Parses a time that is longer than zero. A number without a unit is in seconds.
pub fn duration(text: &str) -> Result<Duration> {
    let time = duration_or_zero(text)?;
    if time.is_zero() {
        return Err(NOT_A_TIME.into());
    }
    Ok(time)
}

/// Parses a time that must have a unit, unless it is zero.
///
/// This is for times that say how long to keep data. Someone who writes `7` there is unlikely to
/// mean seconds, and the mistake would delete the data early.
pub fn duration_with_unit(text: &str) -> Result<Duration> {
    let time = duration_or_zero(text)?;
    let has_unit = text.trim_end().ends_with(char::is_alphabetic);
    if has_unit || time.is_zero() {
        Ok(time)
    } else {
        Err(format!("give it a unit, such as {}d", time.as_secs()))
    }
}

fn duration_or_zero(text: &str) -> Result<Duration> {
    let seconds = quantity(text, TIME_UNITS).ok_or(NOT_A_TIME)?;
    Ok(Duration::from_secs(seconds))
}

/// Parses a size into bytes. A number without a unit is in bytes.
pub fn byte_count(text: &str) -> Result<u64> {
    quantity(text, SIZE_UNITS).ok_or_else(|| "expected a size such as 256MB or 2GB".into())
}

/// Multiplies a whole number by the factor of the unit that follows it, whatever the unit's case.
/// Returns `None` if the text is malformed or the result overflows.
fn quantity(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let unit_start = text.find(|character: char| !character.is_ascii_digit());
    let (digits, unit) = text.split_at(unit_start.unwrap_or(text.len()));
    let (_, factor) = units
        .iter()
        .find(|(name, _)| unit.trim().eq_ignore_ascii_case(name))?;
    let number: u64 = digits.parse().ok()?;
    number.checked_mul(*factor)
}
