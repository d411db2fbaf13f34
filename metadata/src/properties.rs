//! The table and view properties that a catalog has to act on: how they are read, and which values
//! a commit may set.

use std::collections::HashSet;

use indexmap::IndexMap;

use crate::error::{Result, ensure, refuse};

/// Properties by key, in the order in which they were written.
pub type Properties = IndexMap<String, String>;

/// The property that sends metadata files to a folder other than the table's `metadata` folder.
pub const METADATA_PATH: &str = "write.metadata.path";
/// Every property that sends files somewhere other than the table's location. Java still honours
/// the last two, which are deprecated.
pub const LOCATION_KEYS: [&str; 4] = [
    METADATA_PATH,
    "write.data.path",
    "write.object-storage.path",
    "write.folder-storage.path",
];

pub(crate) const FORMAT_VERSION: &str = "format-version";
pub(crate) const ENCRYPTION_KEY_ID: &str = "encryption.key-id";
/// Keys under which clients show other parts of the metadata as if they were properties. They are
/// removed from the properties of a new table.
pub(crate) const RESERVED: [&str; 9] = [
    FORMAT_VERSION,
    "uuid",
    "snapshot-count",
    "current-snapshot-id",
    "current-snapshot-summary",
    "current-snapshot-timestamp-ms",
    "current-schema",
    "default-partition-spec",
    "default-sort-order",
];

const COMPRESSION: &str = "write.metadata.compression-codec";
const PREVIOUS_VERSIONS_MAX: &str = "write.metadata.previous-versions-max";
/// The property that asks for metadata files to be deleted once they drop out of the metadata log.
pub const DELETE_AFTER_COMMIT: &str = "write.metadata.delete-after-commit.enabled";
/// The property that, when false, forbids deleting the table's files.
pub const GC_ENABLED: &str = "gc.enabled";
/// The table or catalog property that lets the server put an append on a branch that has moved on.
pub const MERGE_APPENDS: &str = "nunatak.merge-appends";
const VERSION_HISTORY_SIZE: &str = "version.history.num-entries";
const DROP_DIALECT_ALLOWED: &str = "replace.drop-dialect.allowed";

/// Whether new metadata files are to be compressed.
pub fn gzip_metadata(properties: &Properties) -> bool {
    properties
        .get(COMPRESSION)
        .is_some_and(|codec| codec.eq_ignore_ascii_case("gzip"))
}

/// Whether metadata files are to be deleted once they drop out of the metadata log.
pub fn delete_after_commit(properties: &Properties) -> bool {
    flag(properties, DELETE_AFTER_COMMIT, false)
}

/// Returns the folder that the properties set for new data files, and then the one for new
/// manifests. `None` means the usual folder below the table's location.
pub fn write_paths(properties: &Properties) -> [Option<&str>; 2] {
    let get = |key: &str| properties.get(key).map(String::as_str);
    // Every key after the first is for data files, and the first of them that is set wins.
    let data_path = LOCATION_KEYS[1..].iter().find_map(|key| get(key));
    [data_path, get(METADATA_PATH)]
}

/// Reads a property that holds a size in bytes or rows. A value that is not a number above 0 counts
/// as unset.
pub fn size(properties: &Properties, key: &str) -> Option<u64> {
    properties
        .get(key)?
        .trim()
        .parse()
        .ok()
        .filter(|size| *size > 0)
}

/// Whether the table's files may be deleted. Owners turn this off when another table may share the
/// files.
pub fn gc_enabled(properties: &Properties) -> bool {
    flag(properties, GC_ENABLED, true)
}

/// Whether appends may be merged. `default` is the catalog's setting.
pub fn merge_appends(properties: &Properties, default: bool) -> bool {
    flag(properties, MERGE_APPENDS, default)
}

/// The number of manifests at which a client's append merges them, unless the table forbids that.
pub fn manifests_to_merge(properties: &Properties) -> Option<usize> {
    let is_enabled = flag(properties, "commit.manifest-merge.enabled", true);
    is_enabled.then(|| count(properties, "commit.manifest.min-count-to-merge", 100))
}

/// Whether a view's new version may lack a SQL dialect that the current one has.
pub(crate) fn drop_dialect_allowed(properties: &Properties) -> bool {
    flag(properties, DROP_DIALECT_ALLOWED, false)
}

/// How many entries a table's metadata log keeps.
pub(crate) fn previous_versions_max(properties: &Properties) -> usize {
    count(properties, PREVIOUS_VERSIONS_MAX, 100)
}

/// How many versions a view keeps.
pub(crate) fn version_history_size(properties: &Properties) -> usize {
    count(properties, VERSION_HISTORY_SIZE, 10)
}

/// Reads a boolean property. As in Java, any value but `true` is false.
fn flag(properties: &Properties, key: &str, default: bool) -> bool {
    properties
        .get(key)
        .map_or(default, |value| value.eq_ignore_ascii_case("true"))
}

/// Reads a count, and raises it to at least 1. A value that is not a number counts as unset, since
/// a registered file may hold one.
fn count(properties: &Properties, key: &str, default: usize) -> usize {
    let value = properties
        .get(key)
        .and_then(|value| value.parse::<i32>().ok());
    value.map_or(default, |count| usize::try_from(count).unwrap_or(0).max(1))
}

/// Refuses values that would break later commits, here or in a Java client.
pub(crate) fn check_values(updates: &Properties) -> Result<()> {
    for (key, value) in updates {
        match key.as_str() {
            COMPRESSION => check_either(key, value, "none", "gzip")?,
            GC_ENABLED | DELETE_AFTER_COMMIT | DROP_DIALECT_ALLOWED | MERGE_APPENDS => {
                check_either(key, value, "true", "false")?
            }
            PREVIOUS_VERSIONS_MAX => check_integer(key, value, i32::MIN)?,
            VERSION_HISTORY_SIZE => check_integer(key, value, 1)?,
            "commit.retry.num-retries"
            | "commit.retry.min-wait-ms"
            | "commit.retry.max-wait-ms"
            | "commit.retry.total-timeout-ms" => check_integer(key, value, 0)?,
            _ => {}
        }
    }
    Ok(())
}

fn check_either(key: &str, value: &str, one: &str, other: &str) -> Result<()> {
    let is_known = value.eq_ignore_ascii_case(one) || value.eq_ignore_ascii_case(other);
    ensure!(
        is_known,
        "Property {key} must be {one} or {other}, not '{value}'"
    );
    Ok(())
}

fn check_integer(key: &str, value: &str, minimum: i32) -> Result<()> {
    let Ok(number) = value.parse::<i32>() else {
        refuse!("Property {key} must be an integer, not '{value}'");
    };
    ensure!(
        number >= minimum,
        "Property {key} must be at least {minimum}, not {number}"
    );
    Ok(())
}

/// What one commit has done to the properties so far.
#[derive(Default)]
pub(crate) struct PropertyEdit<'a> {
    /// The keys to take out at the end, all in one pass.
    removed: HashSet<&'a String>,
}

impl<'a> PropertyEdit<'a> {
    /// Checks and sets properties, and returns whether that counts as a change. As in Java, any
    /// update counts, even if the property already had that value.
    pub fn set(&mut self, properties: &mut Properties, updates: &Properties) -> Result<bool> {
        check_values(updates)?;
        for (key, value) in updates {
            self.removed.remove(key);
            properties.insert(key.clone(), value.clone());
        }
        Ok(!updates.is_empty())
    }

    /// Removes properties, and returns whether that counts as a change. As in Java, any removal
    /// counts, even if the property was not set.
    pub fn remove(&mut self, removals: &'a [String]) -> bool {
        self.removed.extend(removals);
        !removals.is_empty()
    }

    pub fn finish(self, properties: &mut Properties) {
        if !self.removed.is_empty() {
            properties.retain(|key, _| !self.removed.contains(key));
        }
    }
}
