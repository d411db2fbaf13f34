//! Tests the replacement of a view's current version.

#![cfg(test)]

use nunatak_metadata::view::{ViewMetadata, ViewUpdate};
use nunatak_metadata::{Applied, Result};
use serde_json::{Value, from_value, json};

fn version(representations: Value) -> Value {
    json!({
        "version-id": 1,
        "timestamp-ms": 5_000_000,
        "schema-id": 0,
        "summary": {},
        "default-namespace": [],
        "representations": representations,
    })
}

/// Replaces the version of a view that has one Spark query, and returns the new metadata.
fn replace(representations: Value) -> Result<Value> {
    let stored = json!({
        "view-uuid": "u",
        "format-version": 1,
        "location": "/v",
        "current-version-id": 1,
        "from-the-future": 1,
        "schemas": [{"type": "struct", "schema-id": 0, "fields": []}],
        "versions": [version(json!([{"type": "sql", "dialect": "Spark", "sql": "select 1"}]))],
        "version-log": [{"timestamp-ms": 9_000_000, "version-id": 1}],
    });
    let updates: Vec<ViewUpdate> = from_value(json!([
        {"action": "add-view-version", "view-version": version(representations)},
        {"action": "set-current-view-version", "view-version-id": -1},
    ]))
    .unwrap();
    match ViewMetadata::from_json(stored.to_string().as_bytes())?.apply(&updates, 0)? {
        Applied::Changed(view) => Ok(serde_json::to_value(view).unwrap()),
        Applied::Unchanged => panic!("a new version is a change"),
    }
}

#[test]
fn unknown_representations_and_slow_clocks_are_tolerated() {
    let representations = json!([
        {"type": "sql", "dialect": "spark", "sql": "select 2"},
        {"type": "substrait", "plan": [1]},
    ]);
    let view = replace(representations.clone()).unwrap();
    assert_eq!(view["versions"][1]["representations"], representations);
    assert_eq!(
        (&view["current-version-id"], &view["from-the-future"]),
        (&json!(2), &json!(1))
    );
}

#[test]
fn a_replacement_must_be_complete_and_keep_its_dialects() {
    for (representations, cause) in [
        (
            json!([{"type": "sql", "dialect": "trino", "sql": "select 2"}]),
            "loss of view dialects",
        ),
        (
            json!([{"type": "sql", "dialect": "spark"}]),
            "needs sql and dialect",
        ),
        (json!([]), "no representation"),
    ] {
        assert!(
            replace(representations)
                .unwrap_err()
                .to_string()
                .contains(cause),
            "{cause}"
        );
    }
}

#[test]
fn the_last_added_id_also_means_what_the_view_already_had() {
    let schema = |name: &str| {
        let fields = json!([{"id": 1, "name": name, "required": false, "type": "int"}]);
        json!({"type": "struct", "schema-id": 0, "fields": fields})
    };
    let select = |sql: &str| version(json!([{"type": "sql", "dialect": "spark", "sql": sql}]));
    let stored = json!({
        "view-uuid": "u",
        "format-version": 1,
        "location": "/v",
        "current-version-id": 1,
        "schemas": [schema("a")],
        "versions": [select("select 1 a")],
        "version-log": [{"timestamp-ms": 0, "version-id": 1}],
    });
    let mut view = ViewMetadata::from_json(stored.to_string().as_bytes()).unwrap();
    for (sql, column, expected_id) in [
        ("select 2 a", None, 2),
        ("select 1 a", None, 1),
        ("select 1 b", Some("b"), 3),
        ("select 2 a", Some("a"), 2),
    ] {
        let mut version = select(sql);
        let mut updates = Vec::new();
        if let Some(column) = column {
            version["schema-id"] = (-1).into();
            updates.push(json!({"action": "add-schema", "schema": schema(column)}));
        }
        updates.push(json!({"action": "add-view-version", "view-version": version}));
        updates.push(json!({"action": "set-current-view-version", "view-version-id": -1}));
        let updates: Vec<ViewUpdate> = from_value(updates.into()).unwrap();
        let Applied::Changed(next) = view.apply(&updates, 0).unwrap() else {
            panic!("{sql} has changed nothing");
        };
        view = next;
        assert_eq!(json!(view)["current-version-id"], expected_id, "{sql}");
        assert!(matches!(view.apply(&updates, 0), Ok(Applied::Unchanged)));
    }
}
