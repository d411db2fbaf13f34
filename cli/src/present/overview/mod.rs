//! A table's or view's metadata, arranged for people. The console and the command line both show this.
//!
//! It reads plain JSON and refuses nothing, since an upstream may hold what our own commits would not accept.

mod history;
mod schema;

pub use history::{Reference, Snapshot};
pub use schema::{Column, SchemaVersion, columns};
use serde::Serialize;
use serde_json::Value;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Table {
    pub uuid: Option<String>,
    pub location: Option<String>,
    pub format_version: Option<i64>,
    pub last_updated_ms: Option<i64>,
    pub properties: Value,
    pub columns: Vec<Column>,
    /// Newest first.
    pub schemas: Vec<SchemaVersion>,
    pub partitioning: Vec<String>,
    pub earlier_partitionings: Vec<Vec<String>>,
    pub sort_order: Vec<String>,
    pub refs: Vec<Reference>,
    pub current_snapshot: Option<Snapshot>,
    pub snapshot_count: usize,
    /// Newest first. There can be thousands, so whoever shows them chooses which.
    #[serde(skip)]
    pub snapshots: Vec<Snapshot>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct View {
    pub uuid: Option<String>,
    pub location: Option<String>,
    pub properties: Value,
    pub columns: Vec<Column>,
    /// Newest first.
    pub versions: Vec<ViewVersion>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ViewVersion {
    pub id: Option<i64>,
    pub is_current: bool,
    pub timestamp_ms: Option<i64>,
    pub queries: Vec<Query>,
}

#[derive(Serialize)]
pub struct Query {
    pub dialect: Option<String>,
    pub sql: Option<String>,
}

pub fn items(array: &Value) -> std::slice::Iter<'_, Value> {
    array
        .as_array()
        .map(|items| items.iter())
        .unwrap_or_default()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn with_id<'a>(array: &'a Value, key: &str, id: &Value) -> Option<&'a Value> {
    items(array).find(|item| item[key] == *id)
}

impl Table {
    pub fn of(metadata: &Value) -> Self {
        let current = with_id(
            &metadata["schemas"],
            "schema-id",
            &metadata["current-schema-id"],
        )
        .unwrap_or(&metadata["schema"]);
        let columns = columns(current);
        let all_columns: Vec<_> = columns
            .iter()
            .cloned()
            .chain(items(&metadata["schemas"]).rev().flat_map(schema::columns))
            .collect();
        let terms = |fields: &Value| {
            items(fields)
                .map(|field| term(field, &all_columns))
                .collect::<Vec<_>>()
        };
        let specs = &metadata["partition-specs"];
        let default_spec = &metadata["default-spec-id"];
        let earlier = items(specs)
            .rev()
            .filter(|spec| spec["spec-id"] != *default_spec);
        let order = with_id(
            &metadata["sort-orders"],
            "order-id",
            &metadata["default-sort-order-id"],
        );
        let snapshots = history::snapshots(metadata);
        Self {
            uuid: text(&metadata["table-uuid"]),
            location: text(&metadata["location"]),
            format_version: metadata["format-version"].as_i64(),
            last_updated_ms: metadata["last-updated-ms"].as_i64(),
            properties: metadata["properties"].clone(),
            schemas: schema::history(metadata),
            partitioning: terms(
                with_id(specs, "spec-id", default_spec)
                    .map_or(&metadata["partition-spec"], |spec| &spec["fields"]),
            ),
            earlier_partitionings: earlier.map(|spec| terms(&spec["fields"])).collect(),
            sort_order: order
                .map(|order| terms(&order["fields"]))
                .unwrap_or_default(),
            refs: history::refs(metadata),
            snapshot_count: snapshots.len(),
            current_snapshot: snapshots
                .iter()
                .find(|snapshot| {
                    snapshot.id.parse().ok() == metadata["current-snapshot-id"].as_i64()
                })
                .cloned(),
            snapshots,
            columns,
        }
    }
}

/// A field of a partition spec or a sort order, such as `bucket(16, id)` or `day(at) desc`.
fn term(field: &Value, columns: &[Column]) -> String {
    let source = columns
        .iter()
        .find(|column| column.id.is_some() && column.id == field["source-id"].as_i64());
    let name = source.map_or(field["name"].as_str().unwrap_or("?"), |column| &column.name);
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
    pub fn of(metadata: &Value) -> Self {
        let current_id = &metadata["current-version-id"];
        let current = with_id(&metadata["versions"], "version-id", current_id);
        let schema = current
            .and_then(|version| with_id(&metadata["schemas"], "schema-id", &version["schema-id"]));
        let query = |form: &Value| Query {
            dialect: text(&form["dialect"]),
            sql: text(&form["sql"]),
        };
        let version = |version: &Value| ViewVersion {
            id: version["version-id"].as_i64(),
            is_current: version["version-id"] == *current_id,
            timestamp_ms: version["timestamp-ms"].as_i64(),
            queries: items(&version["representations"]).map(query).collect(),
        };
        let mut versions: Vec<_> = items(&metadata["versions"]).map(version).collect();
        versions.sort_by_key(|version| std::cmp::Reverse(version.id));
        Self {
            uuid: text(&metadata["view-uuid"]),
            location: text(&metadata["location"]),
            properties: metadata["properties"].clone(),
            columns: schema.map(columns).unwrap_or_default(),
            versions,
        }
    }
}
