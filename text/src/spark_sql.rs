//! Quotes names and values for Spark SQL, so that they cannot change the statement around them.

use crate::dotted::quoted;

/// Writes text as a string literal.
///
/// Spark substitutes `${…}` before it parses a statement, even inside quotes. Escaping only the
/// quotes would not be enough, so every character is escaped unless it is known to be harmless.
pub fn literal(text: &str) -> String {
    let is_harmless =
        |character: char| character.is_ascii_alphanumeric() || " `._-/:".contains(character);
    let mut escaped = String::new();
    for unit in text.encode_utf16() {
        match u8::try_from(unit).map(char::from) {
            Ok(character) if is_harmless(character) => escaped.push(character),
            _ => escaped += &format!("\\u{unit:04X}"),
        }
    }
    format!("'{escaped}'")
}

/// Writes a name of several parts, each in backticks. Backticks do not stop Spark's substitution of
/// `${…}`, so the result is safe only inside a [`literal`].
pub fn dotted<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    parts
        .into_iter()
        .map(|part| quoted(part, "`"))
        .collect::<Vec<_>>()
        .join(".")
}
