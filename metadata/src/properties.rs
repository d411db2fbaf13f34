//! The table and view properties that a catalog has to act on.

use indexmap::IndexMap;

use crate::error::{Result, ensure, refuse};

pub type Properties = IndexMap<String, String>;

pub const METADATA_PATH: &str = "write.metadata.path";
/// Every property that sends files somewhere other than the table's location. Java still honours the
/// last two, which are deprecated.
pub const LOCATION_KEYS: [&str; 4] = [
    METADATA_PATH,
    "write.data.path",
    "write.object-storage.path",
    "write.folder-storage.path",
];

pub(crate) const FORMAT_VERSION: &str = "format-version";
pub(crate) const ENCRYPTION_KEY_ID: &str = "encryption.key-id";
/// Views of other metadata that clients show as properties. They are dropped from a new table.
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
pub const DELETE_AFTER_COMMIT: &str = "write.metadata.delete-after-commit.enabled";
pub const GC_ENABLED: &str = "gc.enabled";
const VERSION_HISTORY_SIZE: &str = "version.history.num-entries";
const DROP_DIALECT_ALLOWED: &str = "replace.drop-dialect.allowed";

pub fn gzip_metadata(properties: &Properties) -> bool {
    properties
        .get(COMPRESSION)
        .is_some_and(|codec| codec.eq_ignore_ascii_case("gzip"))
}

pub fn delete_after_commit(properties: &Properties) -> bool {
    flag(properties, DELETE_AFTER_COMMIT, false)
}

/// Where writers put new data files, and new manifests, if not below the table's location.
pub fn write_paths(properties: &Properties) -> [Option<&str>; 2] {
    let [metadata, data @ ..] = LOCATION_KEYS.map(|key| properties.get(key).map(String::as_str));
    [data.into_iter().flatten().next(), metadata]
}

/// A size in bytes or rows. One that is no number above 0 counts as unset.
pub fn size(properties: &Properties, key: &str) -> Option<u64> {
    properties
        .get(key)?
        .trim()
        .parse()
        .ok()
        .filter(|size| *size > 0)
}

/// False when the table's files may be shared with another table.
pub fn gc_enabled(properties: &Properties) -> bool {
    flag(properties, GC_ENABLED, true)
}

pub(crate) fn drop_dialect_allowed(properties: &Properties) -> bool {
    flag(properties, DROP_DIALECT_ALLOWED, false)
}

pub(crate) fn previous_versions_max(properties: &Properties) -> usize {
    count(properties, PREVIOUS_VERSIONS_MAX, 100)
}

pub(crate) fn version_history_size(properties: &Properties) -> usize {
    count(properties, VERSION_HISTORY_SIZE, 10)
}

/// As in Java, anything but `true` is false.
fn flag(properties: &Properties, key: &str, default: bool) -> bool {
    properties
        .get(key)
        .map_or(default, |value| value.eq_ignore_ascii_case("true"))
}

/// At least one. A registered file may hold a value that is no number; that counts as unset.
fn count(properties: &Properties, key: &str, default: usize) -> usize {
    let value = properties
        .get(key)
        .and_then(|value| value.parse::<i32>().ok());
    value.map_or(default, |count| usize::try_from(count).unwrap_or(0).max(1))
}

/// Refuses values that would break later commits, here or in a Java client.
pub(crate) fn check_values(updates: &Properties) -> Result<()> {
    for (key, value) in updates {
        let minimum = match key.as_str() {
            COMPRESSION | GC_ENABLED | DELETE_AFTER_COMMIT | DROP_DIALECT_ALLOWED => {
                let [one, other] = if key == COMPRESSION {
                    ["none", "gzip"]
                } else {
                    ["true", "false"]
                };
                let known = value.eq_ignore_ascii_case(one) || value.eq_ignore_ascii_case(other);
                ensure!(
                    known,
                    "Property {key} must be {one} or {other}, not '{value}'"
                );
                continue;
            }
            PREVIOUS_VERSIONS_MAX => i32::MIN,
            VERSION_HISTORY_SIZE => 1,
            "commit.retry.num-retries"
            | "commit.retry.min-wait-ms"
            | "commit.retry.max-wait-ms"
            | "commit.retry.total-timeout-ms" => 0,
            _ => continue,
        };
        let Ok(number) = value.parse::<i32>() else {
            refuse!("Property {key} must be an integer, not '{value}'");
        };
        ensure!(
            number >= minimum,
            "Property {key} must be at least {minimum}, not {number}"
        );
    }
    Ok(())
}

/// Returns whether this counts as a change. As in Java, it does even if the values were already so.
pub(crate) fn set(properties: &mut Properties, updates: &Properties) -> Result<bool> {
    check_values(updates)?;
    properties.extend(
        updates
            .iter()
            .map(|(key, value)| (key.clone(), value.clone())),
    );
    Ok(!updates.is_empty())
}

/// Returns whether this counts as a change, by the same rule as [`set`].
pub(crate) fn remove(properties: &mut Properties, removals: &[String]) -> bool {
    let doomed: std::collections::HashSet<&String> = removals.iter().collect();
    properties.retain(|key, _| !doomed.contains(key));
    !removals.is_empty()
}
