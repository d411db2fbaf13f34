//! Formats numbers, times and other users' text for the console and the command line.

use std::borrow::Cow;

use chrono::DateTime;

/// Escapes the characters that would act on a terminal, or that would reorder the text around them.
/// Line breaks and tabs are kept.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, |character| {
        (character.is_control() && !matches!(character, '\n' | '\t'))
            || is_direction_mark(character)
    })
}

/// Escapes what [`printable`] does, and also line breaks and tabs, so the text stays on one line.
pub fn one_line(text: &str) -> Cow<'_, str> {
    escape(text, |character| {
        character.is_control() || is_direction_mark(character)
    })
}

/// Whether this is one of Unicode's controls that embed, override or isolate a writing direction.
fn is_direction_mark(character: char) -> bool {
    matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, is_escaped: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.chars().any(&is_escaped) {
        return text.into();
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if is_escaped(character) {
            // This is JSON's form of an escape, so a JSON document is still valid afterwards.
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

/// Quotes a name for a command that the reader may paste into a shell, unless it needs no quotes.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    let is_plain = |character: char| character.is_alphanumeric() || "._-".contains(character);
    if text.chars().all(is_plain) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''")).into()
}

/// Formats a number with commas between the thousands, as in `1,234,567`.
pub fn count(number: u64) -> String {
    let mut text = number.to_string();
    let mut ungrouped_digits = text.len();
    while ungrouped_digits > 3 {
        ungrouped_digits -= 3;
        text.insert(ungrouped_digits, ',');
    }
    text
}

/// Formats a number of bytes, as in `1.5 MB`. Each unit is 1,024 times the one before it, as in the
/// server's settings.
pub fn size(bytes: u64) -> String {
    const UNITS: [&str; 6] = ["B", "KB", "MB", "GB", "TB", "PB"];
    let exponent = bytes.checked_ilog(1024).unwrap_or(0) as usize;
    let exponent = exponent.min(UNITS.len() - 1);
    let amount = bytes as f64 / 1024u64.pow(exponent as u32) as f64;
    let decimals = if exponent == 0 { 0 } else { 1 };
    format!("{amount:.decimals$} {}", UNITS[exponent])
}

/// Formats milliseconds since 1970 as a time in UTC, to the second. A number that is out of range
/// is shown as it is.
pub fn time(millis: i64) -> String {
    match DateTime::from_timestamp_millis(millis) {
        Some(time) => time.format("%Y-%m-%d %H:%M:%S").to_string(),
        None => millis.to_string(),
    }
}

/// Formats a length of time in the largest unit that holds it exactly, as in `3 days` or
/// `36 hours`.
pub fn span(millis: u64) -> String {
    const UNITS: [(&str, u64); 4] = [
        ("day", 86_400_000),
        ("hour", 3_600_000),
        ("minute", 60_000),
        ("second", 1000),
    ];
    let mut units = UNITS.into_iter();
    let exact = units.find(|(_, length)| millis.is_multiple_of(*length));
    let (unit, length) = exact.unwrap_or(("millisecond", 1));
    match millis / length {
        1 => format!("1 {unit}"),
        amount => format!("{} {unit}s", count(amount)),
    }
}

/// Returns the message of the innermost cause of an error. An HTTP client's own message says only
/// that a request failed, and not why.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    match error.source() {
        Some(source) => root_cause(source),
        None => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_and_scaled() {
        assert_eq!(
            [0, 999, 1000, 123_456, 1_234_567].map(count),
            ["0", "999", "1,000", "123,456", "1,234,567"]
        );
        assert_eq!(
            [0, 1023, 1536, u64::MAX].map(size),
            ["0 B", "1023 B", "1.5 KB", "16384.0 PB"]
        );
    }

    #[test]
    fn a_shell_reads_a_name_as_one_word() {
        assert_eq!(shell_word("lake.année_1"), "lake.année_1");
        assert_eq!(shell_word("a.\"b's $(c)\""), r#"'a."b'\''s $(c)"'"#);
    }

    #[test]
    fn a_length_of_time_has_its_largest_exact_unit() {
        assert_eq!(
            [86_400_000, 129_600_000, 1500].map(span),
            ["1 day", "36 hours", "1,500 milliseconds"]
        );
    }

    #[test]
    fn escapes_are_written_out() {
        assert_eq!(
            printable("a\u{1b}[2J\u{9b}\r\n\u{202e}"),
            "a\\u001b[2J\\u009b\\u000d\n\\u202e"
        );
        assert_eq!(one_line("a\nb"), "a\\u000ab");
    }
}
