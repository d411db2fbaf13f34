//! Lets a listing get past the keys that `object_store` cannot represent.
//!
//! An object store takes almost any text as a key, such as `t//data/x.parquet` from a writer that
//! joined two paths carelessly. `object_store` refuses an empty segment, `.`, `..` and ASCII control
//! characters, and one such key fails a whole page of a listing. So those keys are respelled in the
//! store's reply, before `object_store` sees it.
//!
//! The new spelling holds a [`MARK`], which `object_store` accepts and [`crate::Location`] refuses.
//! So it can never be taken for the name of a file to read or to delete.

use std::borrow::Cow;

use object_store::client::{HttpError, HttpRequest, HttpResponse};
use object_store::path::Path as Key;
use quick_xml::escape::{escape, unescape};
use reqwest::{Method, StatusCode};

/// A control character outside ASCII.
const MARK: char = '\u{91}';
/// The elements that hold a key: two of S3 and Google Cloud, and one of Azure.
const KEY_ELEMENTS: [&str; 3] = ["Key>", "Prefix>", "Name>"];

/// Respells the odd keys in the reply to a listing, and returns any other reply as it is.
pub(crate) async fn respell_in_reply(
    request: &HttpRequest,
    response: HttpResponse,
) -> Result<HttpResponse, HttpError> {
    let mut parameters = request.uri().query().unwrap_or_default().split('&');
    let is_listing = request.method() == Method::GET
        && parameters.any(|parameter| matches!(parameter, "list-type=2" | "comp=list"));
    if !is_listing || response.status() != StatusCode::OK {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let mut body = body.bytes().await?;
    if let Ok(xml) = str::from_utf8(&body)
        && xml.split('<').any(|piece| respelled(piece).is_some())
    {
        body = respell_all(xml).into();
    }
    Ok(HttpResponse::from_parts(head, body.into()))
}

fn respell_all(xml: &str) -> String {
    let pieces: Vec<_> = xml
        .split('<')
        .map(|piece| respelled(piece).map_or(Cow::Borrowed(piece), Cow::Owned))
        .collect();
    pieces.join("<")
}

/// Takes the XML between one `<` and the next. Returns `None` unless that is an odd key's element.
fn respelled(piece: &str) -> Option<String> {
    let element = KEY_ELEMENTS.iter().find(|name| piece.starts_with(**name))?;
    let key = unescape(piece.strip_prefix(element)?).ok()?;
    if Key::parse(&key).is_ok() {
        return None;
    }
    // A folder's name ends in a slash, and no segment follows that.
    let path = key.strip_suffix('/').unwrap_or(&key);
    let segments: Vec<_> = path.split('/').map(respell_segment).collect();
    Some(format!("{element}{}", escape(segments.join("/"))))
}

fn respell_segment(segment: &str) -> String {
    if matches!(segment, "" | "." | "..") {
        return format!("{MARK}{segment}");
    }
    let mut spelled = String::new();
    for character in segment.chars() {
        if character.is_ascii_control() {
            spelled.push(MARK);
            spelled.extend(character.escape_default());
        } else {
            spelled.push(character);
        }
    }
    spelled
}

/// Whether a name from a listing may have been respelled.
pub(crate) fn is_respelled(name: &str) -> bool {
    name.contains(MARK)
}

/// Returns a listed path in the form for messages: as the store has it, but with escapes in place
/// of control characters.
pub(crate) fn readable(path: &str) -> String {
    let mut text = String::new();
    for character in path.chars().filter(|character| *character != MARK) {
        if character.is_control() {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Location;

    #[test]
    fn an_odd_key_becomes_one_that_can_be_listed_but_not_used() {
        for (sent, shown) in [
            ("t//data/x.parquet", "t//data/x.parquet"),
            ("t/../a&amp;b", "t/../a&b"),
            ("t/./x", "t/./x"),
            ("t//", "t/"),
            ("t/a&#13;b", "t/a\\rb"),
        ] {
            for element in ["Key", "Prefix", "Name"] {
                let xml = respell_all(&format!("<{element}>{sent}</{element}>"));
                let key = unescape(xml.split(['<', '>']).nth(2).unwrap()).unwrap();
                assert!(Key::parse(&key).is_ok(), "{sent}");
                assert!(Location::parse(&format!("s3://b/{key}")).is_err(), "{sent}");
                assert_eq!(readable(&key), shown);
            }
        }
    }

    #[test]
    fn the_rest_of_a_listing_stays_as_it_is() {
        let xml = "<Prefix></Prefix><Key>t/a&amp;b/</Key><NextContinuationToken>a//b</Next>";
        assert_eq!(respell_all(xml), xml);
    }
}
