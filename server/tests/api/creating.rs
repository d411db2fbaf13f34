//! Tests the ways to make a table: creating, staging and registering it.

use crate::support::*;

#[test]
fn a_name_and_a_schema_are_enough() {
    let server = Server::start();
    let created = server.create_table("t", json!({}));
    assert_eq!(created["metadata"]["format-version"], 2);
    assert_eq!(server.load("t"), created);
    let stored = std::fs::read(local_path(&created["metadata-location"])).unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&stored).unwrap(),
        created["metadata"]
    );
    let nulls =
        json!({"location": null, "partition-spec": null, "write-order": null, "properties": null});
    server.create_table("u", nulls);
}

#[test]
fn a_staged_table_is_invisible_until_committed_exactly_as_staged() {
    let root = Server::start();
    let server = root.user("writer", &[("ns", "TABLE_CREATE")]);
    let staged = server.create_table(
        "t",
        json!({
            "stage-create": true,
            "properties": {"format-version": "3"},
            "partition-spec": {"fields": [{"name": "b", "source-id": 1, "transform": "bucket[8]"}]},
            "write-order": {
                "order-id": 1,
                "fields": [
                    {
                        "source-id": 2,
                        "transform": "identity",
                        "direction": "desc",
                        "null-order": "nulls-last",
                    },
                ],
            },
        }),
    );
    assert_eq!(staged["metadata-location"], Value::Null);
    assert_eq!(server.head("namespaces/ns/tables/t"), 404);
    assert_eq!(files_below(&root.site.warehouse()).len(), 0);

    let committed = &server
        .post("namespaces/ns/tables/t", completion(&staged["metadata"]))
        .ok()["metadata"];
    let same_time = json!({"last-updated-ms": committed["last-updated-ms"]});
    assert_eq!(*committed, merged(staged["metadata"].clone(), same_time));
    assert_eq!(committed["format-version"], 3);
    server
        .post("namespaces/ns/tables/t", completion(&staged["metadata"]))
        .refused(409, "already exists");
    server
        .post(
            "namespaces/ns/tables",
            table("t", json!({"stage-create": true})),
        )
        .refused(409, "already exists");
}

#[test]
fn fifty_creates_of_one_name_have_one_winner() {
    let first = Server::start();
    let replicas = [first.site.serve(&[]), first];
    for (name, extra) in [
        ("t", json!({})),
        ("u", json!({"location": replicas[0].site.location("u")})),
    ] {
        let mut statuses = race(50, |index| {
            replicas[index % 2]
                .post("namespaces/ns/tables", table(name, extra.clone()))
                .status
        });
        statuses.sort_unstable();
        assert_eq!(statuses, [vec![200], vec![409; 49]].concat());
    }
    assert_eq!(
        files_below(&replicas[0].site.warehouse()).len(),
        2,
        "the losers' files are removed"
    );
}

#[test]
fn registering_replaces_a_table_only_with_overwrite() {
    let server = Server::start();
    let first = server.create_table("t", json!({}));
    server.commit("t", set_property("k", "v")).ok();
    server
        .register("t", &first["metadata-location"], false)
        .refused(409, "AlreadyExistsException");
    assert_eq!(
        server.register("t", &first["metadata-location"], true).ok(),
        first
    );
    assert_eq!(server.load("t"), first);

    let junk = json!(server.site.location("junk.metadata.json"));
    server
        .register("u", &junk, false)
        .refused(404, "junk.metadata.json");
    std::fs::write(local_path(&junk), "{}").unwrap();
    server
        .register("u", &junk, false)
        .refused(400, "Not valid table metadata");
}

#[test]
fn a_catalogs_table_defaults_yield_to_the_request() {
    let server = Server::start();
    let defaults = json!({
        "table-default.a": "1",
        "table-default.b": "1",
        "table-default.format-version": "3",
    });
    server
        .put("m/catalogs/default", json!({"properties": defaults}))
        .ok();
    let created = &server.create_table("t", json!({"properties": {"b": "2"}}))["metadata"];
    assert_eq!(
        json!([
            created["properties"]["a"],
            created["properties"]["b"],
            created["format-version"]
        ]),
        json!(["1", "2", 3])
    );
}
