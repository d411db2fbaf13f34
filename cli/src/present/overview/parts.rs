//! Splits metadata into its parts without building a tree of the whole, which would take ten times
//! the memory of a file that may have hundreds of megabytes.

use std::collections::HashMap;

use serde_json::Value;
use serde_json::value::RawValue;

/// The lists in a table's metadata that are parsed one entry at a time, or not at all.
pub const LONG_LISTS: [&str; 6] = [
    "snapshots",
    "schemas",
    "snapshot-log",
    "metadata-log",
    "statistics",
    "partition-statistics",
];

/// The members of a metadata file, still as text.
pub struct Parts<'a>(HashMap<String, &'a RawValue>);

impl<'a> Parts<'a> {
    /// Fails unless `json` is a JSON object.
    pub fn of(json: &'a [u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json).map(Self)
    }

    /// Parses one member. It is null if the metadata lacks it.
    pub fn get(&self, key: &str) -> Value {
        self.0.get(key).map_or(Value::Null, |part| tree(part))
    }

    /// Parses the entries of a list one at a time. Any other value counts as an empty list.
    pub(super) fn entries(&self, key: &str) -> impl DoubleEndedIterator<Item = Value> {
        let list = self.0.get(key).map_or("[]", |list| list.get());
        let entries: Vec<&RawValue> = serde_json::from_str(list).unwrap_or_default();
        entries.into_iter().map(tree)
    }

    /// Finds the entry of a list whose field `key` equals `id`. It looks from the end, where the
    /// current one usually is.
    pub(super) fn entry_with_id(&self, list: &str, key: &str, id: &Value) -> Option<Value> {
        self.entries(list).rfind(|entry| entry[key] == *id)
    }
}

fn tree(part: &RawValue) -> Value {
    serde_json::from_str(part.get()).unwrap_or_default()
}
