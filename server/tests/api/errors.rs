//! Tests the status, type and message with which bad requests are refused.

use crate::support::*;

#[test]
fn what_is_missing_is_named_by_its_kind() {
    let server = Server::start();
    for path in [
        "namespaces/nope",
        "namespaces/nope/tables",
        "namespaces/nope/views",
        "namespaces?parent=nope",
    ] {
        server.get(path).refused(404, "NoSuchNamespaceException");
    }
    server.create_table("t", json!({}));
    server.post("namespaces/ns/views", view("v")).ok();
    server
        .get("namespaces/ns/tables/v")
        .refused(404, "NoSuchTableException");
    server
        .delete("namespaces/ns/tables/v")
        .refused(404, "NoSuchTableException");
    server
        .commit("nope", set_property("k", "v"))
        .refused(404, "NoSuchTableException");
    server
        .get("namespaces/ns/views/t")
        .refused(404, "NoSuchViewException");
    for (path, status) in [
        ("", 204),
        ("x", 404),
        ("/tables/t", 204),
        ("/tables/v", 404),
        ("/views/v", 204),
    ] {
        assert_eq!(
            server.head(&format!("namespaces/ns{path}")),
            status,
            "{path}"
        );
    }
}

#[test]
fn only_an_empty_namespace_can_be_dropped() {
    let server = Server::start();
    server.create_namespace(&["ns", "child"]);
    server
        .delete("namespaces/ns")
        .refused(409, "NamespaceNotEmptyException");
    server.delete("namespaces/ns%1Fchild").expect(204);
    server.post("namespaces/ns/views", view("v")).ok();
    server
        .delete("namespaces/ns")
        .refused(409, "NamespaceNotEmptyException");
    server.delete("namespaces/ns/views/v").expect(204);
    server.delete("namespaces/ns").expect(204);
}

#[test]
fn a_rename_needs_a_free_name_in_a_namespace_that_exists() {
    let server = Server::start();
    let before = server.create_table("a", json!({}));
    server.create_table("b", json!({}));
    server.post("namespaces/ns/views", view("v")).ok();
    server
        .rename("tables", "ns.a", "ns.b")
        .refused(409, "Table already exists");
    server
        .rename("tables", "ns.a", "ns.v")
        .refused(409, "View already exists");
    server
        .rename("tables", "ns.a", "nope.a")
        .refused(404, "NoSuchNamespaceException");
    server
        .rename("tables", "ns.v", "ns.w")
        .refused(404, "NoSuchTableException");
    server
        .post("tables/rename", json!({"source": identifier("ns.a")}))
        .refused(400, "destination");
    assert_eq!(server.load("a"), before);
}

#[test]
fn the_frameworks_own_errors_use_the_envelope() {
    let server = Server::start();
    server
        .get("/v1/config?warehouse=nope")
        .refused(404, "NoSuchWarehouseException");
    server
        .get("/v1/nope/namespaces")
        .refused(404, "Catalog does not exist: nope");
    server.get("/nowhere").refused(404, "No route");
    for path in ["namespaces", "/v1/config", "m/catalogs", "/health/live"] {
        server.delete(path).refused(405, "DELETE");
    }
    let deep = format!(
        r#"{{"name":"t","schema":{{"fields":[],"x":{}"#,
        "[".repeat(100_000)
    );
    for (body, cause) in [
        ("", "JSON object"),
        ("[]", "JSON object"),
        ("{", "EOF"),
        (&deep, "recursion limit"),
    ] {
        Reply::of(
            server
                .request("POST", "namespaces/ns/tables")
                .body(body.to_owned()),
        )
        .refused(400, cause);
    }
    server
        .post(
            "namespaces",
            json!({"namespace": ["a"], "properties": {"k": [1]}}),
        )
        .refused(400, "properties.k");
}

#[test]
fn a_bad_commit_names_its_cause_and_changes_nothing() {
    let server = Server::start();
    let before = server.create_table("t", json!({}));
    for (update, cause) in [
        (json!({"action": "explode"}), "unknown variant `explode`"),
        (
            json!({"action": "set-current-schema"}),
            "missing field `schema-id`",
        ),
        (
            json!({"action": "set-current-schema", "schema-id": 7}),
            "schema with id 7",
        ),
        (
            json!({"action": "upgrade-format-version", "format-version": 4}),
            "format version 4",
        ),
        (
            json!({"action": "set-snapshot-ref", "ref-name": "x", "type": "tag", "snapshot-id": 9}),
            "unknown snapshot",
        ),
        (
            set_property("write.metadata.compression-codec", "zip")[0].clone(),
            "none or gzip",
        ),
    ] {
        server
            .commit("t", json!([set_property("k", "v")[0], update]))
            .refused(400, cause);
    }
    assert_eq!(server.load("t"), before);
    assert_eq!(files_below(&server.site.warehouse()).len(), 1);
}
