//! Tests of schemas, column defaults, partition specs and transforms.

use super::*;

#[test]
fn a_dropped_v1_partition_field_may_keep_its_columns_name() {
    let field = |transform| {
        json!([
            {"name": "id", "source-id": 1, "field-id": 1000, "transform": transform},
        ])
    };
    let table = create(1, json!([column(1, "id", "long")]), field("identity")).unwrap();
    let drop_field = json!([
        {"action": "add-spec", "spec": {"fields": field("void")}},
        {"action": "set-default-spec", "spec-id": -1},
    ]);
    assert_eq!(
        apply(&table, drop_field).unwrap()["partition-spec"],
        field("void")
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
    assert_eq!(
        field_of_each(&created["schemas"][0]["fields"], "id"),
        json!([1, 2])
    );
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
    let staged = to_value(&new_table().apply(&updates, NOW).unwrap());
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
        field_of_each(&table["partition-specs"][2]["fields"], "field-id"),
        json!([1001, 1000])
    );
}

#[test]
fn identifier_fields_compare_as_a_set_and_case_distinguishes_columns() {
    let required = |id, name| json!({"id": id, "name": name, "required": true, "type": "int"});
    let add = |ids| {
        let fields = [required(3, "a"), required(4, "A")];
        json!([{"action": "add-schema", "schema": {"fields": fields, "identifier-field-ids": ids}}])
    };
    let table = apply(&table(2), add([3, 4])).unwrap();
    assert_eq!(apply(&table, add([4, 3])).unwrap(), Value::Null);
}

#[test]
fn defaults_are_checked_and_nulls_dropped() {
    let stored_default = |column_type: Value, default: Value| {
        let mut field = column(1, "c", column_type);
        field["write-default"] = default;
        field["initial-default"] = Value::Null;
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
