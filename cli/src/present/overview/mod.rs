//! Summarizes the metadata of a table or a view for people.
//!
//! This reads the metadata as plain JSON and never fails, because an upstream catalog may hold
//! metadata that our own commits would not accept. What is missing or malformed is left empty.

mod history;
mod parts;
mod schema;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde_json::Value;

use history::History;
pub use history::{Reference, Snapshot};
pub use parts::{LONG_LISTS, Parts};
pub use schema::{Column, SchemaVersion, columns};

/// The summary of an Iceberg table.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Table {
    pub uuid: Option<String>,
    pub location: Option<String>,
    pub format_version: Option<i64>,
    pub last_updated_ms: Option<i64>,
    pub properties: Value,
    /// The columns of the current schema.
    pub columns: Vec<Column>,
    /// Every schema that the metadata holds, newest first.
    pub schemas: Vec<SchemaVersion>,
    /// The fields of the default partition spec, each written as in `bucket(16, id)`.
    pub partitioning: Vec<String>,
    /// The other partition specs, newest first.
    pub earlier_partitionings: Vec<Vec<String>>,
    /// The fields of the default sort order, each written as in `day(at) desc`.
    pub sort_order: Vec<String>,
    pub refs: Vec<Reference>,
    pub current_snapshot: Option<Snapshot>,
    pub snapshot_count: usize,
    /// Every snapshot, newest first. There can be thousands, so they are not serialized with the
    /// table, and the caller chooses which to show.
    #[serde(skip)]
    pub snapshots: Vec<Snapshot>,
}

/// The summary of an Iceberg view.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct View {
    pub uuid: Option<String>,
    pub location: Option<String>,
    pub properties: Value,
    /// The columns of the current version.
    pub columns: Vec<Column>,
    /// Every version that the metadata holds, newest first.
    pub versions: Vec<ViewVersion>,
}

/// One version of a view's definition.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ViewVersion {
    pub id: Option<i64>,
    pub is_current: bool,
    pub timestamp_ms: Option<i64>,
    pub queries: Vec<Query>,
}

/// A view's SQL in one engine's dialect.
#[derive(Serialize)]
pub struct Query {
    pub dialect: Option<String>,
    pub sql: Option<String>,
}

/// Iterates over a JSON array. Any other value counts as an empty array.
pub fn items(array: &Value) -> std::slice::Iter<'_, Value> {
    array
        .as_array()
        .map(|items| items.iter())
        .unwrap_or_default()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

/// Cuts a name that is to be repeated many times, so that the summary stays about as small as the
/// metadata.
fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(512)]
}

/// Finds the object in `array` whose field `key` equals `id`.
fn with_id<'a>(array: &'a Value, key: &str, id: &Value) -> Option<&'a Value> {
    items(array).find(|item| item[key] == *id)
}

impl Table {
    /// Summarizes a table's metadata, in any format version.
    pub fn of(metadata: &Parts<'_>) -> Self {
        // Format version 1 may have only `schema` and `partition-spec`, in place of the lists.
        let current_schema = metadata
            .entry_with_id("schemas", "schema-id", &metadata.get("current-schema-id"))
            .unwrap_or_else(|| metadata.get("schema"));
        let specs = metadata.get("partition-specs");
        let default_spec_id = metadata.get("default-spec-id");
        let partition_fields = match with_id(&specs, "spec-id", &default_spec_id) {
            Some(spec) => spec["fields"].clone(),
            None => metadata.get("partition-spec"),
        };
        let earlier_specs = items(&specs)
            .rev()
            .filter(|spec| spec["spec-id"] != default_spec_id);
        let sort_order_id = metadata.get("default-sort-order-id");
        let sort_order = metadata.entry_with_id("sort-orders", "order-id", &sort_order_id);

        // An earlier spec may use a column that was dropped, so older schemas are searched too.
        let columns = columns(&current_schema);
        let older = metadata
            .entries("schemas")
            .rev()
            .flat_map(|schema| schema::columns(&schema));
        let sort_fields = sort_order.iter().flat_map(|order| items(&order["fields"]));
        let sources: HashSet<_> = items(&specs)
            .flat_map(|spec| items(&spec["fields"]))
            .chain(items(&partition_fields))
            .chain(sort_fields)
            .map(|field| field["source-id"].as_i64())
            .collect();
        let mut names = HashMap::new();
        for column in columns.iter().cloned().chain(older) {
            if let Some(id) = column.id
                && sources.contains(&column.id)
            {
                names.entry(id).or_insert(column.name);
            }
        }
        let terms = |fields: &Value| -> Vec<String> {
            items(fields).map(|field| term(field, &names)).collect()
        };

        let refs = history::refs(&metadata.get("refs"));
        let current_snapshot_id = metadata.get("current-snapshot-id").as_i64();
        let history = History::of(metadata, &refs, current_snapshot_id);
        let snapshots = history.snapshots;
        let current_snapshot = snapshots
            .iter()
            .find(|snapshot| snapshot.id.parse().ok() == current_snapshot_id)
            .cloned();

        Self {
            uuid: text(&metadata.get("table-uuid")),
            location: text(&metadata.get("location")),
            format_version: metadata.get("format-version").as_i64(),
            last_updated_ms: metadata.get("last-updated-ms").as_i64(),
            properties: metadata.get("properties"),
            columns,
            schemas: schema::history(metadata, &history.first_uses),
            partitioning: terms(&partition_fields),
            earlier_partitionings: earlier_specs.map(|spec| terms(&spec["fields"])).collect(),
            sort_order: sort_order
                .map(|order| terms(&order["fields"]))
                .unwrap_or_default(),
            refs,
            current_snapshot,
            snapshot_count: snapshots.len(),
            snapshots,
        }
    }
}

/// Writes a field of a partition spec or a sort order, as in `bucket(16, id)` or `day(at) desc`.
fn term(field: &Value, names: &HashMap<i64, String>) -> String {
    let source = field["source-id"].as_i64().and_then(|id| names.get(&id));
    let name = match source {
        Some(name) => shortened(name),
        None => field["name"].as_str().unwrap_or("?"),
    };
    // The metadata writes a transform's argument in brackets, as in `bucket[16]`.
    let transform = field["transform"].as_str().unwrap_or_default();
    let term = match transform.trim_end_matches(']').split_once('[') {
        Some((function, argument)) => format!("{function}({argument}, {name})"),
        None if transform == "identity" => name.to_owned(),
        None => format!("{transform}({name})"),
    };
    if field["direction"] == "desc" {
        term + " desc"
    } else {
        term
    }
}

impl View {
    /// Summarizes a view's metadata.
    pub fn of(metadata: &Parts<'_>) -> Self {
        let current_id = &metadata.get("current-version-id");
        let current = metadata.entry_with_id("versions", "version-id", current_id);
        let schema = current.and_then(|version| {
            metadata.entry_with_id("schemas", "schema-id", &version["schema-id"])
        });
        let query = |representation: &Value| Query {
            dialect: text(&representation["dialect"]),
            sql: text(&representation["sql"]),
        };
        let version = |version: Value| ViewVersion {
            id: version["version-id"].as_i64(),
            is_current: version["version-id"] == *current_id,
            timestamp_ms: version["timestamp-ms"].as_i64(),
            queries: items(&version["representations"]).map(query).collect(),
        };
        let mut versions: Vec<_> = metadata.entries("versions").map(version).collect();
        versions.sort_by_key(|version| Reverse(version.id));
        Self {
            uuid: text(&metadata.get("view-uuid")),
            location: text(&metadata.get("location")),
            properties: metadata.get("properties"),
            columns: schema.as_ref().map(columns).unwrap_or_default(),
            versions,
        }
    }
}
