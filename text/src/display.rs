//! Values as people read them, in the console and on the command line.

use std::borrow::Cow;

use chrono::DateTime;

/// Writes out the characters that would act on a terminal, or reorder the text around them. Line breaks and tabs stay.
pub fn printable(text: &str) -> Cow<'_, str> {
    escaping(text, |letter| {
        (letter.is_control() && !matches!(letter, '\n' | '\t')) || is_direction_mark(letter)
    })
}

/// As [`printable`], for text that has to keep to one line.
pub fn one_line(text: &str) -> Cow<'_, str> {
    escaping(text, |letter| {
        letter.is_control() || is_direction_mark(letter)
    })
}

fn is_direction_mark(letter: char) -> bool {
    matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaping(text: &str, is_escaped: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.chars().any(&is_escaped) {
        return text.into();
    }
    // As JSON writes them, so this can be applied to JSON too.
    let escape = |letter: char| {
        if is_escaped(letter) {
            format!("\\u{:04x}", u32::from(letter))
        } else {
            letter.into()
        }
    };
    text.chars().map(escape).collect()
}

/// Such as `1,234,567`.
pub fn count(number: u64) -> String {
    let mut text = number.to_string();
    (1..text.len())
        .rev()
        .skip(2)
        .step_by(3)
        .for_each(|place| text.insert(place, ','));
    text
}

/// Such as `1.5 MB`, in steps of 1,024 as the settings are.
pub fn size(bytes: u64) -> String {
    let step = bytes.checked_ilog(1024).unwrap_or(0).min(5);
    let unit = ["B", "KB", "MB", "GB", "TB", "PB"]
        .get(step as usize)
        .unwrap_or(&"");
    format!(
        "{:.*} {unit}",
        usize::from(step > 0),
        bytes as f64 / 1024u64.pow(step) as f64
    )
}

/// In UTC, to the second.
pub fn time(millis: i64) -> String {
    DateTime::from_timestamp_millis(millis).map_or_else(
        || millis.to_string(),
        |time| time.format("%Y-%m-%d %H:%M:%S").to_string(),
    )
}

/// An HTTP client's own message says only that a request failed.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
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
    fn escapes_are_written_out() {
        assert_eq!(
            printable("a\u{1b}[2J\u{9b}\r\n\u{202e}"),
            "a\\u001b[2J\\u009b\\u000d\n\\u202e"
        );
        assert_eq!(one_line("a\nb"), "a\\u000ab");
    }
}
