//! The requests about tables that are tried with each privilege.

use super::cases::{Cases, or_metadata, register};
use crate::support::*;

const TABLE: &str = "namespaces/ns/tables/t";
const TABLE_WRITERS: &str = "TABLE_FULL_METADATA TABLE_WRITE_DATA TABLE_WRITE_PROPERTIES";
pub const DATA_READERS: &str = "CATALOG_MANAGE_CONTENT TABLE_WRITE_DATA TABLE_READ_DATA";

/// The privileges that allow a table to be loaded.
pub fn table_readers() -> String {
    or_metadata(&format!(
        "{TABLE_WRITERS} TABLE_READ_DATA TABLE_READ_PROPERTIES"
    ))
}

pub fn tables(cases: &mut Cases) {
    let table_readers = table_readers();
    let creators = or_metadata("TABLE_FULL_METADATA TABLE_CREATE");
    cases.add("GET", TABLE, Value::Null, &table_readers);
    cases.add(
        "HEAD",
        TABLE,
        Value::Null,
        &format!("{table_readers} TABLE_CREATE TABLE_LIST"),
    );
    cases.add(
        "POST",
        "namespaces/ns/tables",
        table("t", json!({})),
        &creators,
    );
    cases.add(
        "POST",
        TABLE,
        commit(json!([{"type": "assert-create"}]), json!([])),
        &creators,
    );
    cases.add(
        "POST",
        "namespaces/ns/register",
        register("t", false),
        &creators,
    );
    cases.add(
        "POST",
        "namespaces/ns/register",
        register("t", true),
        &or_metadata("TABLE_FULL_METADATA"),
    );
    cases.add(
        "POST",
        "tables/rename",
        rename("ns.t", "ns.v"),
        &or_metadata("TABLE_FULL_METADATA"),
    );
    cases.add(
        "POST",
        &format!("{TABLE}/metrics"),
        json!({"report-type": "scan-report"}),
        "CATALOG_MANAGE_CONTENT TABLE_WRITE_DATA TABLE_READ_DATA",
    );
    cases.add(
        "POST",
        &format!("{TABLE}/metrics"),
        json!({"report-type": "commit-report"}),
        "CATALOG_MANAGE_CONTENT TABLE_WRITE_DATA",
    );
    cases.add("POST", &format!("{TABLE}/plan"), json!({}), DATA_READERS);
    cases.add(
        "POST",
        &format!("{TABLE}/tasks"),
        json!({"plan-task": "none"}),
        DATA_READERS,
    );
    for method in ["GET", "DELETE"] {
        cases.add(
            method,
            &format!("{TABLE}/plan/none"),
            Value::Null,
            DATA_READERS,
        );
    }
    cases.add(
        "GET",
        &format!("m/catalogs/default/{TABLE}/metrics"),
        Value::Null,
        &or_metadata("TABLE_FULL_METADATA"),
    );
    cases.add(
        "POST",
        "namespaces/ns/tables/doomed/unregister",
        Value::Null,
        &or_metadata("TABLE_FULL_METADATA"),
    );
}

pub fn maintenance(cases: &mut Cases) {
    let jobs = format!("m/catalogs/default/{TABLE}/maintenance");
    let data_writers = "CATALOG_MANAGE_CONTENT TABLE_WRITE_DATA";
    cases.add(
        "POST",
        &jobs,
        json!({"operation": "expire-snapshots", "retainLast": 0}),
        data_writers,
    );
    cases.add("DELETE", &format!("{jobs}/none"), Value::Null, data_writers);
    cases.add("GET", &jobs, Value::Null, DATA_READERS);
    cases.add("GET", &format!("{jobs}/none"), Value::Null, DATA_READERS);
    for path in [
        &format!("{TABLE}/health"),
        &format!("{TABLE}/commits"),
        "health",
        "maintenance?namespace=ns",
    ] {
        let path = format!("m/catalogs/default/{path}");
        cases.add("GET", &path, Value::Null, DATA_READERS);
    }
    for object in [TABLE, "namespaces/ns"] {
        cases.add(
            "POST",
            &format!("m/catalogs/default/{object}/rollback"),
            json!({"timestampMs": 0}),
            &or_metadata(TABLE_WRITERS),
        );
    }
}

pub fn restoring(cases: &mut Cases) {
    let table_readers = table_readers();
    let ns = "m/catalogs/default/namespaces/ns";
    let off = json!({"protected": false});
    cases.add(
        "GET",
        "m/catalogs/default/dropped-tables",
        Value::Null,
        &format!("{table_readers} TABLE_CREATE TABLE_LIST"),
    );
    cases.add(
        "POST",
        &format!("{ns}/dropped-tables/none/restore"),
        json!({}),
        &or_metadata("TABLE_FULL_METADATA"),
    );
    cases.add(
        "POST",
        &format!("{ns}/dropped-views/none/restore"),
        json!({}),
        &or_metadata("VIEW_FULL_METADATA"),
    );
    cases.add(
        "DELETE",
        &format!("{ns}/dropped-tables/none"),
        Value::Null,
        "CATALOG_MANAGE_CONTENT",
    );
    cases.add(
        "GET",
        &format!("{ns}/tables/t/protection"),
        Value::Null,
        &table_readers,
    );
    cases.add(
        "PUT",
        &format!("{ns}/tables/t/protection"),
        off.clone(),
        &or_metadata("TABLE_FULL_METADATA"),
    );
    cases.add(
        "PUT",
        &format!("{ns}/protection"),
        off,
        &or_metadata("NAMESPACE_FULL_METADATA"),
    );
}

pub fn dropping(cases: &mut Cases) {
    cases.add(
        "DELETE",
        "namespaces/ns/tables/doomed",
        Value::Null,
        &or_metadata("TABLE_FULL_METADATA TABLE_DROP"),
    );
    cases.add(
        "DELETE",
        "namespaces/ns/tables/doomed?purgeRequested=true",
        Value::Null,
        "CATALOG_MANAGE_CONTENT",
    );
}

/// Adds a commit for each kind of update. Each fails its requirement, and so changes nothing.
pub fn commits(cases: &mut Cases) {
    let file = json!({
        "snapshot-id": 1,
        "statistics-path": "p",
        "file-size-in-bytes": 1,
        "file-footer-size-in-bytes": 1,
        "blob-metadata": [],
    });
    // This has the fields of every kind of update, so that only the action needs to vary.
    let fields = json!({
        "uuid": "u",
        "format-version": 2,
        "schema": schema(),
        "schema-id": 0,
        "schema-ids": [],
        "spec": {"fields": []},
        "spec-id": 0,
        "spec-ids": [],
        "sort-order": {"fields": []},
        "sort-order-id": 0,
        "snapshot": append("main", 1, 1, json!({}))[0]["snapshot"],
        "ref-name": "r",
        "type": "tag",
        "snapshot-id": 1,
        "snapshot-ids": [],
        "location": "l",
        "updates": {},
        "removals": [],
        "statistics": file,
        "partition-statistics": file,
        "encryption-key": {"key-id": "k", "encrypted-key-metadata": ""},
        "key-id": "k",
    });
    let structural = [
        "assign-uuid",
        "upgrade-format-version",
        "add-schema",
        "set-current-schema",
        "add-sort-order",
        "set-default-sort-order",
        "remove-snapshots",
        "remove-snapshot-ref",
        "set-location",
        "set-properties",
        "remove-properties",
        "set-statistics",
        "remove-statistics",
        "remove-partition-specs",
    ];
    let structural = structural.map(|action| {
        (
            action,
            format!(
                "TABLE_MANAGE_STRUCTURE TABLE_{}",
                action.to_uppercase().replace('-', "_")
            ),
        )
    });
    let others = [
        (
            "add-spec",
            "TABLE_MANAGE_STRUCTURE TABLE_ADD_PARTITION_SPEC",
        ),
        ("add-snapshot", "TABLE_ADD_SNAPSHOT"),
        ("set-snapshot-ref", "TABLE_SET_SNAPSHOT_REF"),
        ("set-default-spec", ""),
        ("remove-schemas", ""),
        ("set-partition-statistics", ""),
        ("remove-partition-statistics", ""),
        ("add-encryption-key", ""),
        ("remove-encryption-key", ""),
    ];
    let others = others.map(|(action, narrow)| (action, narrow.to_owned()));
    // `narrow` lists the fine-grained privileges that allow this kind of update.
    for (action, narrow) in structural.into_iter().chain(others) {
        let change = commit(
            json!([{"type": "assert-table-uuid", "uuid": "other"}]),
            json!([merged(fields.clone(), json!({"action": action}))]),
        );
        let allowed = or_metadata(&format!("{TABLE_WRITERS} {narrow}"));
        if action == "add-snapshot" {
            cases.add(
                "POST",
                "transactions/commit",
                transaction(&[("ns.t", change.clone())]),
                &allowed,
            );
        }
        cases.add("POST", TABLE, change, &allowed);
    }
}

pub fn delegation(cases: &mut Cases) {
    let sign = json!({"uri": "u", "method": "GET", "headers": {}});
    cases.add(
        "GET",
        &format!("{TABLE}/credentials"),
        Value::Null,
        DATA_READERS,
    );
    cases.add("POST", &format!("{TABLE}/sign"), sign, DATA_READERS);
    cases.add(
        "GET",
        "namespaces/ns/tables/staged/credentials?staged=relative",
        Value::Null,
        "CATALOG_MANAGE_CONTENT",
    );
}
