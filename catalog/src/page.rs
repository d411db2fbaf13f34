//! Keyset pagination. A page starts after the last key of the previous page. So entries that are
//! added or removed between two requests never make another entry repeat or go missing.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use xxhash_rust::xxh3::xxh3_64;

use crate::{ErrorKind, Result};

const DEFAULT_SIZE: usize = 1000;
const MAX_SIZE: usize = 10_000;

/// Which part of a listing a client asks for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PageRequest {
    /// The last key of the previous page. It is empty for the first page.
    pub after: String,
    /// The most entries to return. `None` asks for everything.
    pub size: Option<usize>,
}

/// One page of a listing.
#[derive(Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The key that the next page starts after, or `None` if this is the last page.
    pub last_key: Option<String>,
}

impl PageRequest {
    /// Reads `pageToken` and `pageSize`. The protocol demands everything when there is no token,
    /// even if a size is given.
    pub fn parse(token: Option<&str>, size: Option<&str>) -> Result<Self> {
        let size = match size {
            None | Some("") => DEFAULT_SIZE,
            Some(text) => parse_size(text)?,
        };
        let after = match token {
            None => return Ok(Self::default()),
            Some("") => String::new(),
            Some(token) => decode(token).ok_or_else(|| {
                ErrorKind::BadRequest
                    .with("Invalid pageToken: send an empty one, or the last next-page-token")
            })?,
        };
        Ok(Self {
            after,
            size: Some(size.min(MAX_SIZE)),
        })
    }

    /// How many entries to fetch: one more than the page holds, to learn whether another follows.
    pub fn fetch_limit(&self) -> i64 {
        self.size
            .and_then(|size| i64::try_from(size + 1).ok())
            .unwrap_or(i64::MAX)
    }

    /// Makes the page from all the entries of a listing. Each comes with its key, and they may be
    /// in any order.
    pub fn cut<T>(&self, entries: impl IntoIterator<Item = (String, T)>) -> Page<T> {
        let sorted: BTreeMap<_, _> = entries
            .into_iter()
            .filter(|(key, _)| *key > self.after)
            .collect();
        self.page_of(sorted.into_iter().collect())
    }

    /// Makes the page from entries in key order that all come after [`Self::after`].
    pub fn page_of<T>(&self, entries: Vec<(String, T)>) -> Page<T> {
        let Page { items, last_key } = self.page_by(entries, |(key, _)| key.clone());
        Page {
            items: items.into_iter().map(|(_, item)| item).collect(),
            last_key,
        }
    }

    /// Like [`Self::page_of`], for items whose key `key` can work out.
    pub fn page_by<T>(&self, mut items: Vec<T>, key: impl FnOnce(&T) -> String) -> Page<T> {
        let size = self.size.unwrap_or(usize::MAX);
        let has_more = items.len() > size;
        items.truncate(size);
        let last_key = if has_more {
            items.last().map(key)
        } else {
            None
        };
        Page { items, last_key }
    }
}

impl<T> Page<T> {
    /// The `next-page-token` for the client, which is the last key behind a checksum.
    pub fn next_token(&self) -> Option<String> {
        let key = self.last_key.as_ref()?.as_bytes();
        Some(URL_SAFE_NO_PAD.encode([&checksum(key), key].concat()))
    }
}

/// Tells a mangled token from a real one. It needs no secret, because a forged token can only pick
/// a starting point.
fn checksum(key: &[u8]) -> [u8; 8] {
    xxh3_64(key).to_be_bytes()
}

/// Returns the key in a token, or `None` if the token is not one that we could have made.
fn decode(token: &str) -> Option<String> {
    let bytes = URL_SAFE_NO_PAD.decode(token).ok()?;
    let (sum, key) = bytes.split_first_chunk()?;
    // No name has a null character, and PostgreSQL would refuse one in a query.
    if *sum != checksum(key) || key.contains(&0) {
        return None;
    }
    String::from_utf8(key.to_vec()).ok()
}

fn parse_size(text: &str) -> Result<usize> {
    match text.parse::<usize>() {
        Ok(size) if size > 0 => Ok(size),
        _ => {
            let message = format!("pageSize must be a whole number above 0, not '{text}'");
            Err(ErrorKind::BadRequest.with(message))
        }
    }
}
