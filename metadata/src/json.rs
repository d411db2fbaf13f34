//! Helpers for reading, writing and checking the JSON of tables and views.

use std::collections::HashSet;
use std::hash::Hash;
use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::ser::Formatter;
use serde_json::{Serializer, Value};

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
    let mut depth = 0;
    let gauge = DepthGauge {
        current: 0,
        deepest: &mut depth,
    };
    object
        .serialize(&mut Serializer::with_formatter(io::sink(), gauge))
        .map_err(unwritable)?;
    ensure!(
        depth <= MAX_NESTING,
        "The {what} is nested {depth} JSON levels deep; the limit is {MAX_NESTING}"
    );
    Ok(())
}

/// Measures the depth of JSON as it is written, so that no copy of it is made.
struct DepthGauge<'a> {
    current: usize,
    deepest: &'a mut usize,
}

impl Formatter for DepthGauge<'_> {
    fn begin_array<W: ?Sized + io::Write>(&mut self, _: &mut W) -> io::Result<()> {
        self.current += 1;
        *self.deepest = self.current.max(*self.deepest);
        Ok(())
    }

    fn end_array<W: ?Sized + io::Write>(&mut self, _: &mut W) -> io::Result<()> {
        self.current -= 1;
        Ok(())
    }

    fn begin_object<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.begin_array(writer)
    }

    fn end_object<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.end_array(writer)
    }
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
