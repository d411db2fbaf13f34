//! Builders for the JSON bodies of requests.

use super::{Value, json};

/// Adds the fields of the object `extra` to the object `base`, replacing those that are in both.
pub fn merged(mut base: Value, extra: Value) -> Value {
    base.as_object_mut()
        .unwrap()
        .extend(extra.as_object().unwrap().clone());
    base
}

pub fn catalog(name: &str, base: &str, properties: Value) -> Value {
    let properties = merged(json!({"default-base-location": base}), properties);
    json!({"catalog": {"type": "INTERNAL", "name": name, "properties": properties,
                       "storageConfigInfo": {"storageType": "FILE"}}})
}

pub fn schema() -> Value {
    json!({"type": "struct", "fields": [
        {"id": 1, "name": "id", "required": true, "type": "long"},
        {"id": 2, "name": "ts", "required": false, "type": "timestamptz"},
    ]})
}

pub fn table(name: &str, extra: Value) -> Value {
    merged(json!({"name": name, "schema": schema()}), extra)
}

pub fn view_version(sql: &str) -> Value {
    json!({
        "version-id": 1,
        "timestamp-ms": 1,
        "schema-id": 0,
        "summary": {},
        "default-namespace": ["ns"],
        "representations": [{"type": "sql", "dialect": "spark", "sql": sql}],
    })
}

pub fn view(name: &str) -> Value {
    json!({
        "name": name,
        "schema": schema(),
        "view-version": view_version("select 1"),
        "properties": {},
    })
}

pub fn policy(name: &str, kind: &str, content: Value) -> Value {
    json!({"name": name, "type": format!("system.{kind}"), "content": content.to_string()})
}

/// The body that attaches a policy to `object`, which is empty for the catalog, `a.b` for a
/// namespace and `a.b/t` for a table.
pub fn target(object: &str) -> Value {
    let level = if object.is_empty() {
        "catalog"
    } else if object.contains('/') {
        "table-like"
    } else {
        "namespace"
    };
    let path: Value = object.split_terminator(['.', '/']).collect();
    json!({"target": {"type": level, "path": path}})
}

pub fn identifier(dotted: &str) -> Value {
    let levels: Vec<_> = dotted.split('.').collect();
    let (name, namespace) = levels.split_last().unwrap();
    json!({"namespace": namespace, "name": name})
}

pub fn rename(from: &str, to: &str) -> Value {
    json!({"source": identifier(from), "destination": identifier(to)})
}

pub fn commit(requirements: Value, updates: Value) -> Value {
    json!({"requirements": requirements, "updates": updates})
}

pub fn set_property(key: &str, value: &str) -> Value {
    json!([{"action": "set-properties", "updates": {key: value}}])
}

/// Adds a snapshot and moves a branch to it. `extra` is merged into the snapshot.
pub fn append(branch: &str, id: i64, sequence: i64, extra: Value) -> Value {
    let parent = if sequence > 1 { Some(1) } else { None };
    let snapshot = json!({
        "snapshot-id": id, "sequence-number": sequence, "timestamp-ms": nunatak_catalog::now_ms(),
        "parent-snapshot-id": parent,
        "manifest-list": format!("snap-{id}.avro"), "summary": {"operation": "append"},
    });
    json!([{"action": "add-snapshot", "snapshot": merged(snapshot, extra)},
           {"action": "set-snapshot-ref", "ref-name": branch, "type": "branch", "snapshot-id": id}])
}

/// The commit that completes a staged create, as Java builds it from the staged metadata.
pub fn completion(staged: &Value) -> Value {
    commit(
        json!([{"type": "assert-create"}]),
        json!([
            {"action": "assign-uuid", "uuid": staged["table-uuid"]},
            {"action": "upgrade-format-version", "format-version": staged["format-version"]},
            {"action": "add-schema", "schema": staged["schemas"][0]},
            {"action": "set-current-schema", "schema-id": -1},
            {"action": "add-spec", "spec": staged["partition-specs"][0]},
            {"action": "set-default-spec", "spec-id": -1},
            {"action": "add-sort-order", "sort-order": staged["sort-orders"][0]},
            {"action": "set-default-sort-order", "sort-order-id": -1},
            {"action": "set-location", "location": staged["location"]},
            {"action": "set-properties", "updates": staged["properties"]},
        ]),
    )
}

/// A notification with every field that Polaris's specification requires.
pub fn notification(kind: &str, timestamp: i64, file: &Value) -> Value {
    let payload = json!({"table-name": "t", "table-uuid": "u", "timestamp": timestamp, "metadata-location": file});
    json!({"notification-type": kind, "payload": payload})
}

/// A transaction from pairs of a dotted name and a commit.
pub fn transaction(changes: &[(&str, Value)]) -> Value {
    let named = |(name, commit): &(&str, Value)| {
        merged(commit.clone(), json!({"identifier": identifier(name)}))
    };
    json!({"table-changes": changes.iter().map(named).collect::<Value>()})
}
