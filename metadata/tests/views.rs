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
