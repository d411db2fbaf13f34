//! Splits and joins names as people type them, with dots between the parts: `lake.shop.orders`.
//!
//! A part that holds a dot goes in double quotes, as in SQL: `lake.shop."v1.2"`.

use nunatak_catalog::{ErrorKind, Name, Result};

/// Splits a dotted name into its parts, and checks that each is a valid name. The result is never
/// empty.
pub fn split(text: &str) -> Result<Vec<Name>> {
    let mut parts = Vec::new();
    let mut rest = Some(text);
    while let Some(remaining) = rest {
        let Some((part, after)) = first_part(remaining) else {
            return Err(ErrorKind::BadRequest.with(format!(
                "A part of {text} has no closing quote, or more after it"
            )));
        };
        parts.push(Name::new(part)?);
        rest = after;
    }
    Ok(parts)
}

/// Returns the first part of a name, and what follows its dot unless it is the last part. Returns
/// `None` if the part's quotes are malformed.
fn first_part(text: &str) -> Option<(String, Option<&str>)> {
    if let Some(after_quote) = text.strip_prefix('"') {
        return quoted_part(after_quote);
    }
    match text.split_once('.') {
        Some((part, after)) => Some((part.to_owned(), Some(after))),
        None => Some((text.to_owned(), None)),
    }
}

/// Does the work of [`first_part`] for a quoted part. `text` starts after the opening quote.
fn quoted_part(mut text: &str) -> Option<(String, Option<&str>)> {
    let mut part = String::new();
    loop {
        let (before, after) = text.split_once('"')?;
        part.push_str(before);
        if let Some(more) = after.strip_prefix('"') {
            // Two quotes in a row stand for one quote inside the part.
            part.push('"');
            text = more;
        } else if after.is_empty() {
            return Some((part, None));
        } else {
            let after_dot = after.strip_prefix('.')?;
            return Some((part, Some(after_dot)));
        }
    }
}

/// Puts `quote` around the text, and doubles any `quote` inside it, as SQL does.
pub fn quoted(text: &str, quote: &str) -> String {
    let escaped = text.replace(quote, &quote.repeat(2));
    format!("{quote}{escaped}{quote}")
}

/// Joins parts into a name that [`split`] reads back. Only the parts that need quotes get them.
pub fn join<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let quote_if_needed = |part: &str| {
        if part.contains('.') || part.starts_with('"') {
            quoted(part, "\"")
        } else {
            part.to_owned()
        }
    };
    let parts: Vec<_> = parts.into_iter().map(quote_if_needed).collect();
    parts.join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_joined_splits_again() {
        let parts = ["lake", "a.b", "\"q\".", "x\"y", "t"];
        assert_eq!(join(parts), r#"lake."a.b"."""q"".".x"y.t"#);
        assert_eq!(
            split(&join(parts)).unwrap(),
            parts.map(|part| Name::new(part).unwrap())
        );
        assert!(
            ["", "a..b", "a.", "\"a", "\"a\"b"]
                .iter()
                .all(|text| split(text).is_err())
        );
    }
}
