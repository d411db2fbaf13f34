//! Helpers for reading, writing and checking the JSON of tables and views.

use std::collections::HashSet;
use std::hash::Hash;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::error::{Error, Result, ensure};

/// The keys of an object that this version does not know. They are kept for the newer client that
/// wrote them.
pub type UnknownKeys = serde_json::Map<String, Value>;

/// How deep the JSON of one object, such as a schema, may be. The parser's limit is 128, and the
/// rest is left for the metadata file and the reply around the object.
const MAX_NESTING: usize = 100;

/// Parses JSON. An error names `what` was expected, and the path to the value that is wrong.
pub(crate) fn parse<T: DeserializeOwned>(json: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        // Tracking the path slows parsing down, so it is done only in a second pass over a bad
        // file.
        let mut deserializer = serde_json::Deserializer::from_slice(json);
        let cause = match serde_path_to_error::deserialize::<_, T>(&mut deserializer) {
            Err(error_with_path) => error_with_path.to_string(),
            Ok(_) => error.to_string(),
        };
        Error::Invalid(format!("Not valid {what}: {cause}"))
    })
}

pub(crate) fn unwritable(error: serde_json::Error) -> Error {
    Error::Invalid(format!("Cannot write the metadata as JSON: {error}"))
}

/// Reads `null` as the default value. Some clients send `null` for every optional field that they
/// have no value for.
pub(crate) fn null_as_default<'de, D, T>(deserializer: D) -> std::result::Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Refuses an object that, once inside a metadata file, would be too deep to read back.
pub(crate) fn check_nesting(object: &impl Serialize, what: &str) -> Result<()> {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(entries) => 1 + entries.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    let depth = depth(&serde_json::to_value(object).map_err(unwritable)?);
    ensure!(
        depth <= MAX_NESTING,
        "The {what} is nested {depth} JSON levels deep; the limit is {MAX_NESTING}"
    );
    Ok(())
}

/// Collects ids, refusing one that appears twice.
pub(crate) fn unique_ids<T>(ids: impl Iterator<Item = T>, what: &str) -> Result<HashSet<T>>
where
    T: Copy + Eq + Hash + std::fmt::Display,
{
    let mut seen = HashSet::with_capacity(ids.size_hint().0);
    for id in ids {
        ensure!(seen.insert(id), "Duplicate {what}: {id}");
    }
    Ok(seen)
}
