//! Names as people type them: parts joined by dots. A part that holds a dot goes in double quotes, as in SQL.

use nunatak_catalog::{ErrorKind, Name, Result};

pub fn split(text: &str) -> Result<Vec<Name>> {
    let mut parts = Vec::new();
    let mut rest = Some(text);
    let malformed = || {
        ErrorKind::BadRequest.with(format!(
            "A part of {text} has no closing quote, or more after it"
        ))
    };
    while let Some(text) = rest {
        let (part, after) = match text.strip_prefix('"') {
            Some(quoted) => unquote(quoted).ok_or_else(malformed)?,
            None => text
                .split_once('.')
                .map_or((text.to_owned(), None), |(part, after)| {
                    (part.to_owned(), Some(after))
                }),
        };
        parts.push(Name::new(part)?);
        rest = after;
    }
    Ok(parts)
}

/// The part up to the closing quote, and what follows the next dot.
fn unquote(mut text: &str) -> Option<(String, Option<&str>)> {
    let mut part = String::new();
    loop {
        let (before, after) = text.split_once('"')?;
        part.push_str(before);
        match after.strip_prefix('"') {
            Some(more) => (text, part) = (more, part + "\""),
            None if after.is_empty() => return Some((part, None)),
            None => return Some((part, Some(after.strip_prefix('.')?))),
        }
    }
}

/// As SQL quotes: any `quote` inside is doubled.
pub fn quoted(text: &str, quote: &str) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &quote.repeat(2)))
}

pub fn join<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let spelled = |part: &str| {
        if part.contains('.') || part.starts_with('"') {
            quoted(part, "\"")
        } else {
            part.to_owned()
        }
    };
    parts.into_iter().map(spelled).collect::<Vec<_>>().join(".")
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
