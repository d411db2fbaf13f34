//! Secrets in request bodies, which must never appear in a reply, a log or an error message.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use utoipa::ToSchema;

/// A write-only value. It cannot be serialized, it prints as a placeholder, and not even an error about
/// its type quotes it.
#[derive(Debug, Clone, ToSchema)]
#[schema(value_type = String, format = Password)]
pub struct Secret(pub SecretString);

impl Secret {
    /// Returns the secret as plain text.
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) if !text.is_empty() => Ok(Self(text.into())),
            _ => Err(D::Error::custom(
                "a secret must be a string that is not empty",
            )),
        }
    }
}

/// Reads a map of secrets by name. It replaces serde's error, which would quote a secret that was
/// given in place of the map.
pub(crate) fn unquoted<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<BTreeMap<String, Secret>>, D::Error> {
    let json = serde_json::Value::deserialize(deserializer)?;
    serde_json::from_value(json).map_err(|_| {
        D::Error::custom("expected an object whose values are strings that are not empty")
    })
}
