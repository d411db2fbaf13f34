//! Keyset pagination. A page starts after the last key of the one before, so entries that come and go
//! in between never make another repeat or go missing.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use xxhash_rust::xxh3::xxh3_64;

use crate::{ErrorKind, Result};

const DEFAULT_SIZE: usize = 1000;
const MAX_SIZE: usize = 10_000;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PageRequest {
    /// The last key of the previous page. Empty for the first.
    pub after: String,
    /// `None` asks for everything.
    pub size: Option<usize>,
}

#[derive(Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// What the next page starts after, if there is one.
    pub last_key: Option<String>,
}

impl PageRequest {
    /// Reads `pageToken` and `pageSize`. The protocol demands everything when there is no token, even
    /// if a size is given.
    pub fn parse(token: Option<&str>, size: Option<&str>) -> Result<Self> {
        let size = size
            .filter(|size| !size.is_empty())
            .map_or(Ok(DEFAULT_SIZE), |size| {
                let positive = size.parse::<usize>().ok().filter(|size| *size > 0);
                positive.ok_or_else(|| {
                    ErrorKind::BadRequest.with(format!(
                        "pageSize must be a whole number above 0, not '{size}'"
                    ))
                })
            })?;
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

    /// Cuts the page from all the entries that there are, in any order.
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

    /// As [`Self::page_of`], for items whose keys can be worked out.
    pub fn page_by<T>(&self, mut items: Vec<T>, key: impl FnOnce(&T) -> String) -> Page<T> {
        let size = self.size.unwrap_or(usize::MAX);
        let more = items.len() > size;
        items.truncate(size);
        Page {
            last_key: items.last().filter(|_| more).map(key),
            items,
        }
    }
}

impl<T> Page<T> {
    pub fn next_token(&self) -> Option<String> {
        let key = self.last_key.as_ref()?.as_bytes();
        Some(URL_SAFE_NO_PAD.encode([&checksum(key), key].concat()))
    }
}

/// Tells a mangled token from a real one. It is no secret: a token only picks a starting point.
fn checksum(key: &[u8]) -> [u8; 8] {
    xxh3_64(key).to_be_bytes()
}

fn decode(token: &str) -> Option<String> {
    let bytes = URL_SAFE_NO_PAD.decode(token).ok()?;
    let (sum, key) = bytes.split_first_chunk()?;
    (*sum == checksum(key) && !key.contains(&0)).then(|| String::from_utf8(key.to_vec()).ok())?
}
