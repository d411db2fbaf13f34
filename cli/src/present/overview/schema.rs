//! Flattens a schema into a list of columns, and describes what changed between schemas.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;

use super::{Parts, items, shortened, text};

/// Beyond this much text, the changes between schemas are only counted. Each repeats its column's
/// full name, so together they can be far longer than the metadata.
const MAX_BYTES_OF_CHANGES: usize = 256 << 10;

/// A column, or a field nested inside one.
#[derive(Clone, Serialize)]
pub struct Column {
    /// The Iceberg field id. The columns of a Delta table have none.
    pub id: Option<i64>,
    /// The name, after the names of the columns that enclose it, as in `address.city`.
    pub name: String,
    /// How many columns enclose this one.
    pub depth: usize,
    #[serde(rename = "type")]
    pub column_type: String,
    pub required: bool,
    pub comment: Option<String>,
}

/// One of a table's schemas, described by how it differs from the one before it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SchemaVersion {
    pub id: Option<i64>,
    pub is_current: bool,
    /// The time of the oldest snapshot that was written with this schema.
    pub first_used_ms: Option<i64>,
    /// A sentence for each change.
    pub changes: Vec<String>,
}

/// Lists the columns of an Iceberg or a Delta schema, each followed by the fields nested in it.
pub fn columns(schema: &Value) -> Vec<Column> {
    let mut columns = Vec::new();
    add_fields(schema, "", 0, &mut columns);
    columns
}

/// Returns the types that a list or a map holds. Each key has an Iceberg and a Delta spelling.
fn inner_types(data_type: &Value) -> impl Iterator<Item = &Value> {
    [
        "element",
        "elementType",
        "key",
        "keyType",
        "value",
        "valueType",
    ]
    .into_iter()
    .filter_map(|key| data_type.get(key))
}

/// Appends the fields of a struct, or of any struct inside a list or a map, at every depth.
fn add_fields(data_type: &Value, prefix: &str, depth: usize, columns: &mut Vec<Column>) {
    for inner in inner_types(data_type) {
        add_fields(inner, prefix, depth, columns);
    }
    for field in items(&data_type["fields"]) {
        let name = format!("{prefix}{}", field["name"].as_str().unwrap_or_default());
        let inner_prefix = format!("{}.", shortened(&name));
        columns.push(Column {
            id: field["id"].as_i64(),
            name,
            depth,
            column_type: type_name(&field["type"]),
            // In each of these two, the first form is Iceberg's and the second is Delta's.
            required: field["required"] == true || field["nullable"] == false,
            comment: text(&field["doc"]).or_else(|| text(&field["metadata"]["comment"])),
        });
        add_fields(&field["type"], &inner_prefix, depth + 1, columns);
    }
}

/// Writes a type as in `long`, `struct` or `map<string, long>`.
fn type_name(data_type: &Value) -> String {
    let outer = data_type
        .as_str()
        .or(data_type["type"].as_str())
        .unwrap_or("?");
    let inner: Vec<_> = inner_types(data_type).map(type_name).collect();
    if inner.is_empty() {
        outer.to_owned()
    } else {
        format!("{outer}<{}>", inner.join(", "))
    }
}

/// Lists the table's schemas, newest first.
pub(super) fn history(
    metadata: &Parts<'_>,
    first_used: &HashMap<Option<i64>, Option<i64>>,
) -> Vec<SchemaVersion> {
    let current_id = metadata.get("current-schema-id");
    let mut schemas = metadata
        .entries("schemas")
        .rev()
        .map(|schema| (schema["schema-id"].clone(), columns(&schema)))
        .peekable();
    let mut versions = Vec::new();
    let mut room = MAX_BYTES_OF_CHANGES;
    while let Some((id, columns)) = schemas.next() {
        let mut changes = match schemas.peek() {
            Some((_, previous)) => changes(previous, &columns),
            None => vec![format!("Started with {} column(s)", columns.len())],
        };
        let length: usize = changes.iter().map(String::len).sum();
        if length <= room {
            room -= length;
        } else {
            changes = vec![format!("{} change(s)", changes.len())];
        }
        versions.push(SchemaVersion {
            id: id.as_i64(),
            is_current: id == current_id,
            first_used_ms: first_used.get(&id.as_i64()).copied().flatten(),
            changes,
        });
    }
    versions
}

/// Describes the differences between two schemas, whose columns are matched by field id.
fn changes(before: &[Column], after: &[Column]) -> Vec<String> {
    let mut unmatched: HashMap<_, _> = before.iter().map(|column| (column.id, column)).collect();
    let mut changes = Vec::new();
    for new in after {
        match unmatched.remove(&new.id) {
            Some(old) => changes.extend(column_changes(old, new)),
            None => changes.push(format!("Added {} ({})", new.name, new.column_type)),
        }
    }
    for old in before {
        if unmatched.contains_key(&old.id) {
            changes.push(format!("Dropped {}", old.name));
        }
    }
    if changes.is_empty() {
        changes.push("Changed only the order, the defaults or the identifier".into());
    }
    changes
}

fn column_changes(old: &Column, new: &Column) -> Vec<String> {
    let name = &new.name;
    let mut changes = Vec::new();
    if old.name != new.name {
        changes.push(format!("Renamed {} to {name}", old.name));
    }
    if old.column_type != new.column_type {
        changes.push(format!(
            "Changed {name} from {} to {}",
            old.column_type, new.column_type
        ));
    }
    if old.required != new.required {
        let state = if new.required { "required" } else { "optional" };
        changes.push(format!("Made {name} {state}"));
    }
    if old.comment != new.comment {
        changes.push(format!("Changed the comment on {name}"));
    }
    changes
}
