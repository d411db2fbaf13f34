//! Parses the server's replies without losing what this version does not understand.

use std::fmt;
use std::ops::Deref;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::output::wire_name;

/// A reply, or a part of one, parsed as `T`.
///
/// It dereferences to `T`, and serializes as the JSON that the server sent. That is how `--json`
/// keeps the fields that `T` does not have.
pub struct Reply<T> {
    parsed: T,
    json: Value,
}

impl<T> Reply<T> {
    /// The JSON that the server sent.
    pub fn json(&self) -> &Value {
        &self.json
    }
}

impl<T> Deref for Reply<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.parsed
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Reply<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(deserializer)?;
        let parsed = T::deserialize(&json).map_err(D::Error::custom)?;
        Ok(Self { parsed, json })
    }
}

impl<T> Serialize for Reply<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

/// An item of one of the server's listings.
pub trait Listed: DeserializeOwned {
    /// The field of the listing that holds the array of items.
    const FIELD: &'static str;
}

/// One page of a listing, or the whole of a listing that has no pages.
pub struct Page<T> {
    pub items: Vec<Reply<T>>,
    /// `None` on the last page.
    pub next_page_token: Option<String>,
}

impl<'de, T: Listed> Deserialize<'de> for Page<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Listing {
            // The management API uses the first spelling, and the Iceberg API the second.
            #[serde(rename = "nextPageToken", alias = "next-page-token")]
            next_page_token: Option<String>,
            #[serde(flatten)]
            other_fields: Map<String, Value>,
        }

        let mut listing = Listing::deserialize(deserializer)?;
        let items = match listing.other_fields.remove(T::FIELD) {
            Some(array) => Vec::deserialize(array).map_err(D::Error::custom)?,
            None => Vec::new(),
        };
        Ok(Self {
            items,
            next_page_token: listing.next_page_token,
        })
    }
}

/// A value of the enum `T`, or a value that a newer server has added to it.
#[derive(PartialEq, Deserialize)]
#[serde(untagged)]
pub enum OrUnknown<T> {
    Known(T),
    Unknown(String),
}

impl<T: Serialize> fmt::Display for OrUnknown<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(value) => f.write_str(&wire_name(value)),
            Self::Unknown(name) => f.write_str(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use nunatak_api_spec::iceberg::TableIdentifier;
    use serde_json::json;

    use super::*;

    #[test]
    fn items_serialize_as_the_server_sent_them() {
        let sent = json!([{"new": 1, "name": "t", "namespace": ["a"]}]);
        let page: Page<TableIdentifier> =
            serde_json::from_value(json!({"identifiers": sent})).unwrap();
        assert_eq!(page.items[0].name, "t");
        assert_eq!(json!(page.items).to_string(), sent.to_string());
        assert_eq!(page.next_page_token, None);
    }

    #[test]
    fn both_spellings_of_the_page_token_are_read() {
        for field in ["nextPageToken", "next-page-token"] {
            let page: Page<TableIdentifier> =
                serde_json::from_value(json!({"identifiers": [], field: "more"})).unwrap();
            assert_eq!(page.next_page_token.as_deref(), Some("more"));
        }
    }
}
