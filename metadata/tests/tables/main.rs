//! The cases where implementations of table metadata have gone wrong, and those where we differ from
//! Java on purpose. The agreement with Java in general is tested in `tests/java`.
#![cfg(test)]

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

fn document(table: &TableMetadata) -> Value {
    serde_json::from_slice(&table.to_json().unwrap()).unwrap()
}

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
        .map(|table| document(&table))
}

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

/// Goes through a file both ways. `Null` stands for no change.
fn apply_at(now: i64, table: &Value, updates: Value) -> Result<Value> {
    let updates: Vec<TableUpdate> = from_value(updates).unwrap();
    Ok(
        match (Base {
            metadata: &read(table)?,
            file: "previous",
        })
        .apply(&updates, now)?
        {
            Applied::Changed(next) => document(&read(&document(&next))?),
            Applied::Unchanged => Value::Null,
        },
    )
}

fn apply(table: &Value, updates: Value) -> Result<Value> {
    apply_at(NOW, table, updates)
}

fn snapshot(id: i64, sequence: i64, extra: Value) -> Value {
    let mut snapshot = json!({"snapshot-id": id, "sequence-number": sequence, "timestamp-ms": NOW, "manifest-list": "m"});
    snapshot
        .as_object_mut()
        .unwrap()
        .extend(extra.as_object().unwrap().clone());
    json!({"action": "add-snapshot", "snapshot": snapshot})
}

fn branch(name: &str, id: i64) -> Value {
    json!({"action": "set-snapshot-ref", "ref-name": name, "type": "branch", "snapshot-id": id})
}

fn touch() -> Value {
    json!([{"action": "set-properties", "updates": {"k": "v"}}])
}

fn each(array: &Value, field: &str) -> Value {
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
fn writers_clocks_cannot_disorder_the_logs() {
    let fast = json!({"timestamp-ms": NOW + 2 * MINUTE});
    let slow = json!({"timestamp-ms": NOW - 5 * MINUTE});
    let table = apply(&table(2), json!([snapshot(1, 1, fast), branch("main", 1)])).unwrap();
    let table = apply_at(NOW - 9 * MINUTE, &table, touch()).unwrap();
    let table = apply_at(
        NOW + 1,
        &table,
        json!([snapshot(2, 2, slow), branch("main", 2)]),
    )
    .unwrap();
    assert_eq!(
        each(&table["snapshots"], "timestamp-ms"),
        json!([NOW + 2 * MINUTE, NOW - 5 * MINUTE])
    );
    assert_eq!(
        each(&table["snapshot-log"], "timestamp-ms"),
        json!([NOW, NOW])
    );
    assert_eq!(
        each(&table["metadata-log"], "timestamp-ms"),
        json!([NOW, NOW, NOW])
    );
    assert_eq!(table["last-updated-ms"], NOW + 1);
    assert_invalid(
        apply(
            &table,
            json!([snapshot(3, 3, json!({"timestamp-ms": NOW * 1000}))]),
        ),
        "clock",
    );
}

#[test]
fn a_dropped_v1_partition_field_may_keep_its_columns_name() {
    let field = |transform| json!([{"name": "id", "source-id": 1, "field-id": 1000, "transform": transform}]);
    let table = create(1, json!([column(1, "id", "long")]), field("identity")).unwrap();
    let drop_field = json!([{"action": "add-spec", "spec": {"fields": field("void")}}, {"action": "set-default-spec", "spec-id": -1}]);
    assert_eq!(
        apply(&table, drop_field).unwrap()["partition-spec"],
        field("void")
    );
}

#[test]
fn stale_row_ids_are_a_conflict() {
    let rows = |first: i64| json!({"first-row-id": first, "added-rows": 10});
    let table = apply(&table(3), json!([snapshot(1, 1, rows(0))])).unwrap();
    assert!(matches!(
        apply(&table, json!([snapshot(2, 2, rows(0))])),
        Err(Error::Conflict(_))
    ));
    assert_eq!(
        apply(&table, json!([snapshot(2, 2, rows(10))])).unwrap()["next-row-id"],
        20
    );
    assert_invalid(
        apply(&table, json!([snapshot(2, 2, json!({}))])),
        "first-row-id",
    );
    assert_invalid(
        apply(
            &table,
            json!([snapshot(
                2,
                2,
                json!({"first-row-id": 10, "added-rows": i64::MAX})
            )]),
        ),
        "overflows",
    );
}

#[test]
fn a_create_renumbers_columns_but_a_staged_create_keeps_their_ids() {
    let list =
        json!({"type": "list", "element-id": 30, "element": "int", "element-required": true});
    let fields = json!([column(20, "a", list), column(10, "b", "int")]);
    let created = create(
        2,
        fields.clone(),
        json!([{"name": "b", "source-id": 10, "transform": "identity"}]),
    )
    .unwrap();
    assert_eq!(each(&created["schemas"][0]["fields"], "id"), json!([1, 2]));
    assert_eq!(created["partition-specs"][0]["fields"][0]["source-id"], 2);
    assert_eq!(
        created["properties"],
        json!({"write.parquet.compression-codec": "zstd"})
    );

    let updates = json!([
        {"action": "add-schema", "schema": {"fields": fields}},
        {"action": "add-spec", "spec": {"fields": []}},
        {"action": "add-sort-order", "sort-order": {"fields": []}},
    ]);
    let updates: Vec<TableUpdate> = from_value(updates).unwrap();
    let staged = document(&new_table().apply(&updates, NOW).unwrap());
    assert_eq!(
        (&staged["schemas"][0]["fields"], &staged["last-column-id"]),
        (&fields, &json!(30))
    );
    assert_invalid(new_table().apply(&updates[..2], NOW), "sort order");
}

#[test]
fn unknown_transforms_are_kept_and_may_be_added_from_v3_on() {
    let fields =
        json!([{"name": "z", "transform": "zorder", "source-ids": [1, 2], "field-id": 1000}]);
    let add = json!([{"action": "add-spec", "spec": {"fields": fields}}]);
    assert_invalid(apply(&table(2), add.clone()), "Unknown transform");
    let table = apply(&apply(&table(3), add).unwrap(), touch()).unwrap();
    assert_eq!(table["partition-specs"][1]["fields"], fields);
    let bad = json!([{"name": "b", "transform": "bucket[0]", "source-id": 1}]);
    assert_invalid(
        create(3, json!([column(1, "id", "long")]), bad),
        "bucket[0]",
    );
}

#[test]
fn a_partition_field_without_an_id_does_not_take_anothers() {
    let field = |name, transform| json!({"name": name, "source-id": 2, "transform": transform});
    let add = |fields| json!([{"action": "add-spec", "spec": {"fields": fields}}]);
    let table = apply(&table(2), add(json!([field("d", "day")]))).unwrap();
    let table = apply(&table, add(json!([field("h", "hour"), field("d", "day")]))).unwrap();
    assert_eq!(
        each(&table["partition-specs"][2]["fields"], "field-id"),
        json!([1001, 1000])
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
    let sort = json!([{"source-id": 1, "transform": "identity", "direction": "asc", "null-order": "nulls-last"}]);
    let mut table = apply(&table(2), json!([
        snapshot(1, 1, json!({})), branch("main", 1),
        {"action": "add-spec", "spec": {"fields": [{"name": "d", "source-id": 2, "transform": "day"}]}},
        {"action": "add-sort-order", "sort-order": {"fields": sort}},
        {"action": "add-encryption-key", "encryption-key": {"key-id": "k", "encrypted-key-metadata": "AA=="}},
        {"action": "set-partition-statistics", "partition-statistics": {"snapshot-id": 1, "statistics-path": "p", "file-size-in-bytes": 1}},
    ])).unwrap();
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
    assert_eq!(document(&read(&table).unwrap()), table);
    let next = apply(&table, touch()).unwrap();
    for object in objects {
        assert_eq!(
            next.pointer(object).unwrap()["from-the-future"],
            json!({"at": [object]})
        );
    }
}

#[test]
fn identifier_fields_compare_as_a_set_and_case_distinguishes_columns() {
    let required = |id, name| json!({"id": id, "name": name, "required": true, "type": "int"});
    let add = |ids| json!([{"action": "add-schema", "schema": {"fields": [required(3, "a"), required(4, "A")], "identifier-field-ids": ids}}]);
    let table = apply(&table(2), add([3, 4])).unwrap();
    assert_eq!(apply(&table, add([4, 3])).unwrap(), Value::Null);
}

#[test]
fn removing_snapshots_keeps_order_and_takes_their_statistics_and_refs() {
    let adds = (1..=10_000).map(|sequence| snapshot(20_000 - sequence, sequence, json!({})));
    let statistics = json!({"snapshot-id": 10_000, "statistics-path": "s", "file-size-in-bytes": 1, "file-footer-size-in-bytes": 1, "blob-metadata": []});
    let rest = [
        branch("main", 10_000),
        branch("b", 19_999),
        json!({"action": "set-statistics", "statistics": statistics}),
    ];
    let table = apply(&table(2), adds.chain(rest).collect()).unwrap();
    let removals =
        (10_000..19_997).map(|id| json!({"action": "remove-snapshots", "snapshot-ids": [id]}));
    let table = apply(&table, removals.collect()).unwrap();
    assert_eq!(
        each(&table["snapshots"], "snapshot-id"),
        json!([19_999, 19_998, 19_997])
    );
    assert_eq!(
        table["refs"]
            .as_object()
            .unwrap()
            .keys()
            .collect::<Vec<_>>(),
        ["b"]
    );
    assert_eq!(
        json!([
            table["statistics"],
            table["snapshot-log"],
            table["current-snapshot-id"]
        ]),
        json!([[], [], -1])
    );
}

#[test]
fn defaults_are_checked_and_nulls_dropped() {
    let stored_default = |column_type: Value, default: Value| {
        let mut field = column(1, "c", column_type);
        (field["write-default"], field["initial-default"]) = (default, Value::Null);
        let field = create(3, json!([field]), json!([]))?["schemas"][0]["fields"][0].clone();
        assert_eq!(field.get("initial-default"), None);
        Ok(field["write-default"].clone())
    };
    let nested = json!({"type": "struct", "fields": [column(2, "x", "int")]});
    assert_eq!(stored_default(nested, json!({})), Ok(json!({})));
    assert_eq!(
        stored_default(json!("double"), json!(1))
            .unwrap()
            .to_string(),
        "1.0"
    );
    for (column_type, good, bad) in [
        ("int", json!(1), json!(1_i64 << 40)),
        ("decimal(9, 2)", json!("1.50"), json!("1.5")),
        ("date", json!("2024-02-29"), json!("2023-02-29")),
        ("time", json!("23:59:59.5"), json!("23:59:60")),
        (
            "timestamptz",
            json!("2024-01-01T00:00:00+00:00"),
            json!("2024-01-01T00:00:00+01:00"),
        ),
        ("fixed[2]", json!("0aFF"), json!("0a")),
    ] {
        assert_eq!(stored_default(json!(column_type), good.clone()), Ok(good));
        assert_invalid(stored_default(json!(column_type), bad), "Invalid default");
    }
    let table = apply(
        &table(2),
        json!([snapshot(1, 1, json!({"parent-snapshot-id": null}))]),
    )
    .unwrap();
    assert_eq!(table["snapshots"][0].get("parent-snapshot-id"), None);
}

#[test]
fn schemas_that_no_reader_could_use_are_refused() {
    let deep = (0..40).fold(
        json!("int"),
        |inner, id| json!({"type": "struct", "fields": [column(id + 2, "s", inner)]}),
    );
    for (fields, cause) in [
        (
            json!([column(1, "a", "int"), column(1, "b", "int")]),
            "Duplicate field id",
        ),
        (
            json!([column(1, "a", "int"), column(2, "a", "int")]),
            "Duplicate column name",
        ),
        (json!([column(1, "a", "integer")]), "invalid type: integer"),
        (json!([column(1, "a", "decimal(39, 0)")]), "invalid type"),
        (
            json!([column(1, "a", "variant")]),
            "variant is not supported until v3",
        ),
        (json!([column(1, "a", deep)]), "nested"),
    ] {
        assert_invalid(create(2, fields, json!([])), cause);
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
    let table = read(
        &apply(
            &table(2),
            json!([snapshot(1, 1, json!({})), branch("main", 1)]),
        )
        .unwrap(),
    )
    .unwrap();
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
