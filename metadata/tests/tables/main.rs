//! The cases where implementations of table metadata have gone wrong, and those where we differ
//! from Java on purpose. The agreement with Java in general is tested in `tests/java`.
//!
//! This file has the helpers, and the tests of whole files and of requirements.
#![cfg(test)]

mod history;
mod long_commits;
mod streaming;
mod structure;

use nunatak_metadata::table::{
    Base, NewTable, TableDefinition, TableMetadata, TableRequirement, TableUpdate,
};
use nunatak_metadata::{Applied, Error, Result};
use serde_json::{Value, from_value, json};

const NOW: i64 = 1_800_000_000_000;
const MINUTE: i64 = 60_000;

fn column(id: i32, name: &str, column_type: impl Into<Value>) -> Value {
    json!({"id": id, "name": name, "required": false, "type": column_type.into()})
}

fn new_table() -> NewTable {
    NewTable {
        uuid: uuid::Uuid::from_u128(7),
        location: "file:///t".into(),
    }
}

fn to_value(table: &TableMetadata) -> Value {
    serde_json::from_slice(&table.to_json().unwrap()).unwrap()
}

/// Creates a table of a format version, and returns its metadata as JSON.
fn create(version: u8, fields: Value, partition_fields: Value) -> Result<Value> {
    let definition = TableDefinition {
        schema: from_value(json!({"fields": fields})).unwrap(),
        partition_spec: from_value(json!({"fields": partition_fields})).unwrap(),
        sort_order: Default::default(),
        properties: from_value(json!({"format-version": version.to_string(), "uuid": "x"}))
            .unwrap(),
    };
    new_table()
        .create(definition, NOW)
        .map(|table| to_value(&table))
}

/// An unpartitioned table with the columns `id` and `ts`.
fn table(version: u8) -> Value {
    create(
        version,
        json!([column(1, "id", "long"), column(2, "ts", "timestamp")]),
        json!([]),
    )
    .unwrap()
}

fn read(table: &Value) -> Result<TableMetadata> {
    TableMetadata::from_json(table.to_string().as_bytes())
}

/// Reads `table` as a file and applies the updates. The result is written and read back, to show
/// that it can be. Returns `Null` if nothing changed.
fn apply_at(now: i64, table: &Value, updates: Value) -> Result<Value> {
    let updates: Vec<TableUpdate> = from_value(updates).unwrap();
    let base = Base {
        metadata: &read(table)?,
        file: "previous",
    };
    match base.apply(&updates, now)? {
        Applied::Changed(next) => Ok(to_value(&read(&to_value(&next))?)),
        Applied::Unchanged => Ok(Value::Null),
    }
}

fn apply(table: &Value, updates: Value) -> Result<Value> {
    apply_at(NOW, table, updates)
}

/// An update that adds a snapshot. The keys of `extra` are added to it, or replace its own.
fn snapshot(id: i64, sequence: i64, extra: Value) -> Value {
    let mut snapshot = json!({
        "snapshot-id": id,
        "sequence-number": sequence,
        "timestamp-ms": NOW,
        "manifest-list": "m",
    });
    snapshot
        .as_object_mut()
        .unwrap()
        .extend(extra.as_object().unwrap().clone());
    json!({"action": "add-snapshot", "snapshot": snapshot})
}

/// An update that sets a branch to a snapshot.
fn branch(name: &str, id: i64) -> Value {
    json!({"action": "set-snapshot-ref", "ref-name": name, "type": "branch", "snapshot-id": id})
}

/// Updates that change only a property, and so make a new version.
fn touch() -> Value {
    json!([{"action": "set-properties", "updates": {"k": "v"}}])
}

fn field_of_each(array: &Value, field: &str) -> Value {
    array
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].clone())
        .collect()
}

#[track_caller]
fn assert_invalid(outcome: Result<impl std::fmt::Debug>, cause: &str) {
    assert!(
        matches!(&outcome, Err(Error::Invalid(message)) if message.contains(cause)),
        "no {cause:?} in {outcome:?}"
    );
}

#[test]
fn a_sparse_v1_file_is_completed_and_its_old_snapshots_kept() {
    let old_snapshot = json!({"snapshot-id": 5, "timestamp-ms": 1, "manifests": ["a.avro"]});
    let sparse = json!({
        "format-version": 1, "location": "/t", "last-updated-ms": 1, "last-column-id": 1,
        "schema": {"type": "struct", "fields": [column(1, "id", "LONG")]},
        "partition-spec": [{"name": "b", "transform": "bucket[2]", "source-id": 1}],
        "current-snapshot-id": 5, "snapshots": [old_snapshot],
    });
    let table = apply(&sparse, touch()).unwrap();
    assert_eq!(table["snapshots"], json!([old_snapshot]));
    assert_eq!(
        table["refs"],
        json!({"main": {"snapshot-id": 5, "type": "branch"}})
    );
    assert_eq!(table["schema"]["fields"][0]["type"], "long");
    assert_eq!(
        (&table["last-partition-id"], table.get("table-uuid")),
        (&json!(1000), None)
    );

    let upgrade = json!({"action": "upgrade-format-version", "format-version": 2});
    assert_invalid(apply(&table, json!([upgrade])), "assign-uuid");
    let assign = json!({"action": "assign-uuid", "uuid": uuid::Uuid::nil()});
    assert_eq!(
        apply(&table, json!([assign, upgrade])).unwrap()["snapshots"],
        json!([old_snapshot])
    );
}

#[test]
fn unknown_keys_survive_on_every_object() {
    let sort = json!([
        {"source-id": 1, "transform": "identity", "direction": "asc", "null-order": "nulls-last"},
    ]);
    let spec = json!({"fields": [{"name": "d", "source-id": 2, "transform": "day"}]});
    let key = json!({"key-id": "k", "encrypted-key-metadata": "AA=="});
    let statistics = json!({"snapshot-id": 1, "statistics-path": "p", "file-size-in-bytes": 1});
    let updates = json!([
        snapshot(1, 1, json!({})),
        branch("main", 1),
        {"action": "add-spec", "spec": spec},
        {"action": "add-sort-order", "sort-order": {"fields": sort}},
        {"action": "add-encryption-key", "encryption-key": key},
        {"action": "set-partition-statistics", "partition-statistics": statistics},
    ]);
    let mut table = apply(&table(2), updates).unwrap();
    let objects = [
        "",
        "/schemas/0",
        "/schemas/0/fields/0",
        "/partition-specs/1",
        "/partition-specs/1/fields/0",
        "/sort-orders/1",
        "/sort-orders/1/fields/0",
        "/snapshots/0",
        "/refs/main",
        "/snapshot-log/0",
        "/metadata-log/0",
        "/encryption-keys/0",
        "/partition-statistics/0",
    ];
    for object in objects {
        table.pointer_mut(object).unwrap()["from-the-future"] = json!({"at": [object]});
    }
    table["schemas"][0]["fields"][1]["type"] = json!("quaternion");
    assert_eq!(to_value(&read(&table).unwrap()), table);
    let next = apply(&table, touch()).unwrap();
    for object in objects {
        assert_eq!(
            next.pointer(object).unwrap()["from-the-future"],
            json!({"at": [object]})
        );
    }
}

#[test]
fn the_uuid_and_the_encryption_key_cannot_change() {
    assert_invalid(
        apply(
            &table(3),
            json!([{"action": "assign-uuid", "uuid": uuid::Uuid::nil()}]),
        ),
        "UUID",
    );
    let mut encrypted = table(3);
    encrypted["properties"]["encryption.key-id"] = json!("k");
    assert_invalid(
        apply(
            &encrypted,
            json!([{"action": "remove-properties", "removals": ["encryption.key-id"]}]),
        ),
        "cannot be changed",
    );
}

#[test]
fn files_that_do_not_hang_together_are_refused() {
    for (key, value, cause) in [
        ("format-version", json!(4), "format version 4"),
        ("current-schema-id", json!(9), "schema with id 9"),
        ("current-snapshot-id", json!(9), "missing snapshot"),
        ("snapshots", json!([{"timestamp-ms": 1}]), "snapshot-id"),
    ] {
        let mut table = table(2);
        table[key] = value;
        assert_invalid(read(&table), cause);
    }
}

#[test]
fn each_requirement_passes_on_the_current_value_only() {
    let updates = json!([snapshot(1, 1, json!({})), branch("main", 1)]);
    let table = read(&apply(&table(2), updates).unwrap()).unwrap();
    // Each row has the requirement's type, its key, a value that holds, and one that does not.
    for (name, key, current, stale) in [
        (
            "table-uuid",
            "uuid",
            json!(uuid::Uuid::from_u128(7)),
            json!(uuid::Uuid::nil()),
        ),
        ("ref-snapshot-id", "snapshot-id", json!(1), json!(2)),
        ("ref-snapshot-id", "snapshot-id", json!(1), Value::Null),
        (
            "last-assigned-field-id",
            "last-assigned-field-id",
            json!(2),
            json!(1),
        ),
        ("current-schema-id", "current-schema-id", json!(0), json!(1)),
        (
            "last-assigned-partition-id",
            "last-assigned-partition-id",
            json!(999),
            json!(1000),
        ),
        ("default-spec-id", "default-spec-id", json!(0), json!(1)),
        (
            "default-sort-order-id",
            "default-sort-order-id",
            json!(0),
            json!(1),
        ),
    ] {
        let check = |value| {
            let requirement = json!({"type": format!("assert-{name}"), "ref": "main", key: value});
            from_value::<TableRequirement>(requirement)
                .unwrap()
                .check(&table)
        };
        assert_eq!(check(current), Ok(()), "{name}");
        assert!(matches!(check(stale), Err(Error::Conflict(_))), "{name}");
    }
}
