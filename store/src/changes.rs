//! Describes what an update alters, for the audit trail and for a dry run.
//!
//! Of the properties of a namespace, a principal or a role, only the keys are given, because people
//! put anything into their values, secrets included.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use nunatak_api_spec::StringMap;
use serde::Serialize;
use serde_json::{Value, json};

use crate::records::storable;

/// What an update alters, as one short phrase for each part.
#[derive(Debug, Default)]
pub struct Changes(Vec<String>);

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_phrases(self) -> Vec<String> {
        self.0
    }

    /// Notes that something has been replaced whose value must not be shown.
    pub fn replaced_if(&mut self, differs: bool, name: &str) {
        if differs {
            self.0.push(format!("{name} replaced"));
        }
    }

    /// Notes the keys of the properties that are set and of those that are removed.
    pub fn property_keys<'a>(
        &mut self,
        set: impl IntoIterator<Item = &'a String>,
        removed: impl IntoIterator<Item = &'a String>,
    ) {
        for key in set {
            self.0.push(format!("properties.{key} set"));
        }
        for key in removed {
            self.0.push(format!("properties.{key} removed"));
        }
    }

    pub fn properties(&mut self, before: &StringMap, after: &StringMap) {
        let set = after
            .keys()
            .filter(|key| before.get(*key) != after.get(*key));
        let removed = before.keys().filter(|key| !after.contains_key(*key));
        self.property_keys(set, removed);
    }

    /// Notes each field that differs, with both values. The settings must hold no secret.
    pub fn settings<T: Serialize>(&mut self, name: &str, before: &T, after: &T) {
        let before = fields(name, json!(before));
        let after = fields(name, json!(after));
        let paths: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        for path in paths {
            match (before.get(path), after.get(path)) {
                (None, Some(new)) => self.0.push(format!("{path} set to {new}")),
                (Some(old), None) => self.0.push(format!("{path} removed, was {old}")),
                (Some(old), Some(new)) if old != new => {
                    self.0.push(format!("{path} changed from {old} to {new}"));
                }
                _ => {}
            }
        }
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("nothing changed");
        }
        f.write_str(&storable(&self.0.join("; ")))
    }
}

/// Returns the values in a document that are neither objects nor null, by their dotted paths.
fn fields(path: &str, document: Value) -> BTreeMap<String, Value> {
    match document {
        Value::Null => BTreeMap::new(),
        Value::Object(object) => object
            .into_iter()
            .flat_map(|(key, value)| fields(&format!("{path}.{key}"), value))
            .collect(),
        value => BTreeMap::from([(path.to_owned(), value)]),
    }
}
