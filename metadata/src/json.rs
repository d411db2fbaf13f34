//! JSON helpers shared by the documents.

use std::collections::HashSet;
use std::hash::Hash;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::error::{Error, Result, ensure};

/// The keys of an object that this version does not know, kept for the newer client that wrote them.
pub type UnknownKeys = serde_json::Map<String, Value>;

/// Leaves room below the parser's limit of 128 for the file and the reply around an object.
const MAX_NESTING: usize = 100;

pub(crate) fn parse<T: DeserializeOwned>(json: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        // Tracking the path slows parsing, so only a second pass over a bad file pays for it.
        let tracked = serde_path_to_error::deserialize::<_, T>(
            &mut serde_json::Deserializer::from_slice(json),
        );
        let cause = tracked
            .err()
            .map_or_else(|| error.to_string(), |tracked| tracked.to_string());
        Error::Invalid(format!("Not valid {what}: {cause}"))
    })
}

pub(crate) fn unwritable(error: serde_json::Error) -> Error {
    Error::Invalid(format!("Cannot write the metadata as JSON: {error}"))
}

/// Reads `null` as the default value, as clients that write every optional field expect.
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
