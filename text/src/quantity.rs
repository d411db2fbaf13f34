//! Parses times and sizes as people type them, such as `15m` and `256MB`.
//!
//! An error says what was expected. It never quotes the text, which may be a misplaced secret.

use std::time::Duration;

type Result<T> = std::result::Result<T, String>;

const NOT_A_TIME: &str = "expected a time such as 90s, 15m, 1h or 30d";

fn duration_or_zero(text: &str) -> Result<Duration> {
    let seconds = quantity(
        text,
        &[("", 1), ("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)],
    );
    seconds
        .map(Duration::from_secs)
        .ok_or_else(|| NOT_A_TIME.into())
}

/// For how long to keep data. Someone who leaves out the unit is unlikely to mean seconds.
pub fn duration_with_unit(text: &str) -> Result<Duration> {
    let time = duration_or_zero(text)?;
    if time.is_zero() || text.trim_end().ends_with(char::is_alphabetic) {
        Ok(time)
    } else {
        Err(format!("give it a unit, such as {}d", time.as_secs()))
    }
}

pub fn duration(text: &str) -> Result<Duration> {
    Some(duration_or_zero(text)?)
        .filter(|time| !time.is_zero())
        .ok_or_else(|| NOT_A_TIME.into())
}

pub fn byte_count(text: &str) -> Result<u64> {
    let units = [
        ("", 1),
        ("kb", 1 << 10),
        ("kib", 1 << 10),
        ("mb", 1 << 20),
        ("mib", 1 << 20),
        ("gb", 1 << 30),
        ("gib", 1 << 30),
    ];
    quantity(text, &units).ok_or_else(|| "expected a size such as 256MB or 2GB".into())
}

fn quantity(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let (digits, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let (_, factor) = units
        .iter()
        .find(|(name, _)| unit.trim().eq_ignore_ascii_case(name))?;
    digits.parse::<u64>().ok()?.checked_mul(*factor)
}
