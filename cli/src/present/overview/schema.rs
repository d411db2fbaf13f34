//! Columns as a flat list, and what changed from one schema to the next.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;

use super::{items, text};

#[derive(Clone, Serialize)]
pub struct Column {
    /// Delta's columns have none.
    pub id: Option<i64>,
    /// With those of the columns around it, such as `address.city`.
    pub name: String,
    pub depth: usize,
    #[serde(rename = "type")]
    pub column_type: String,
    pub required: bool,
    pub comment: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SchemaVersion {
    pub id: Option<i64>,
    pub is_current: bool,
    /// Of the oldest snapshot that was written with it.
    pub first_used_ms: Option<i64>,
    pub changes: Vec<String>,
}

/// Reads Iceberg's form of a schema, and Delta's.
pub fn columns(schema: &Value) -> Vec<Column> {
    let mut columns = Vec::new();
    add_fields(schema, "", 0, &mut columns);
    columns
}

/// The types that a list or a map holds.
fn inner_types(kind: &Value) -> impl Iterator<Item = &Value> {
    [
        "element",
        "elementType",
        "key",
        "keyType",
        "value",
        "valueType",
    ]
    .into_iter()
    .filter_map(|key| kind.get(key))
}

fn add_fields(kind: &Value, prefix: &str, depth: usize, columns: &mut Vec<Column>) {
    inner_types(kind).for_each(|inner| add_fields(inner, prefix, depth, columns));
    for field in items(&kind["fields"]) {
        let name = format!("{prefix}{}", field["name"].as_str().unwrap_or_default());
        let inner_prefix = format!("{name}.");
        columns.push(Column {
            id: field["id"].as_i64(),
            name,
            depth,
            column_type: type_name(&field["type"]),
            required: field["required"] == true || field["nullable"] == false,
            comment: text(&field["doc"]).or_else(|| text(&field["metadata"]["comment"])),
        });
        add_fields(&field["type"], &inner_prefix, depth + 1, columns);
    }
}

fn type_name(kind: &Value) -> String {
    let own = kind.as_str().or(kind["type"].as_str()).unwrap_or("?");
    let inner: Vec<_> = inner_types(kind).map(type_name).collect();
    if inner.is_empty() {
        own.to_owned()
    } else {
        format!("{own}<{}>", inner.join(", "))
    }
}

/// Newest first.
pub(super) fn history(metadata: &Value) -> Vec<SchemaVersion> {
    let mut first_used = HashMap::new();
    for snapshot in items(&metadata["snapshots"]).rev() {
        first_used.insert(
            snapshot["schema-id"].as_i64(),
            snapshot["timestamp-ms"].as_i64(),
        );
    }
    let mut versions = Vec::new();
    let mut before = None::<Vec<Column>>;
    for schema in items(&metadata["schemas"]) {
        let id = schema["schema-id"].as_i64();
        let now = columns(schema);
        versions.push(SchemaVersion {
            id,
            is_current: schema["schema-id"] == metadata["current-schema-id"],
            first_used_ms: first_used.get(&id).copied().flatten(),
            changes: before.map_or_else(
                || vec![format!("Started with {} column(s)", now.len())],
                |before| changes(&before, &now),
            ),
        });
        before = Some(now);
    }
    versions.reverse();
    versions
}

fn changes(before: &[Column], after: &[Column]) -> Vec<String> {
    let mut unmatched: HashMap<_, _> = before.iter().map(|column| (column.id, column)).collect();
    let mut changes = Vec::new();
    for Column {
        id,
        name,
        column_type,
        required,
        comment,
        ..
    } in after
    {
        let Some(old) = unmatched.remove(id) else {
            changes.push(format!("Added {name} ({column_type})"));
            continue;
        };
        let differences = [
            (old.name != *name, format!("Renamed {} to {name}", old.name)),
            (
                old.column_type != *column_type,
                format!("Changed {name} from {} to {column_type}", old.column_type),
            ),
            (
                old.required != *required,
                format!(
                    "Made {name} {}",
                    if *required { "required" } else { "optional" }
                ),
            ),
            (
                old.comment != *comment,
                format!("Changed the comment on {name}"),
            ),
        ];
        changes.extend(
            differences
                .into_iter()
                .filter(|(differs, _)| *differs)
                .map(|(_, change)| change),
        );
    }
    changes.extend(
        before
            .iter()
            .filter(|old| unmatched.contains_key(&old.id))
            .map(|old| format!("Dropped {}", old.name)),
    );
    if changes.is_empty() {
        vec!["Changed only the order, the defaults or the identifier".into()]
    } else {
        changes
    }
}
