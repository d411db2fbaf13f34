//! Puts names into Spark's SQL as text.

use crate::dotted::quoted;

/// Spark substitutes `${…}` before it parses, also inside quotes, so all that could mean anything is escaped.
pub fn literal(text: &str) -> String {
    let escaped = text
        .encode_utf16()
        .map(|unit| match u8::try_from(unit).map(char::from) {
            Ok(plain) if plain.is_ascii_alphanumeric() || " `._-/:".contains(plain) => plain.into(),
            _ => format!("\\u{unit:04X}"),
        });
    format!("'{}'", escaped.collect::<String>())
}

/// A name of several parts. It is safe only inside a [`literal`].
pub fn dotted<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    parts
        .into_iter()
        .map(|part| quoted(part, "`"))
        .collect::<Vec<_>>()
        .join(".")
}
