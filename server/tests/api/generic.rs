//! Tests generic tables, which are tables of formats other than Iceberg.

use crate::support::*;

const ALL: &str = "namespaces/ns/generic-tables";
const ONE: &str = "namespaces/ns/generic-tables/g";

fn csv(name: &str, location: &str) -> Value {
    json!({
        "name": name,
        "format": "csv",
        "base-location": location,
        "doc": "Raw",
        "properties": {"a": "1"},
    })
}

#[test]
fn a_generic_table_is_stored_changed_and_dropped_without_its_files() {
    let server = Server::start();
    let body = csv("g", &server.site.location("g"));
    let file = server.site.warehouse().join("g/rows.csv");
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(&file, "1").unwrap();
    assert_eq!(server.post(ALL, body.clone()).ok()["table"], body);
    server
        .post(
            ALL,
            json!({"name": "bare", "format": "lance", "base-location": null, "properties": null}),
        )
        .ok();

    let server = server.restart();
    assert_eq!(server.get(ONE).ok()["table"], body);
    let first = server.get(&format!("{ALL}?pageSize=1&pageToken=")).ok();
    assert_eq!(
        server.names(&format!(
            "{ALL}?pageToken={}",
            text(&first["next-page-token"])
        )),
        json!(["g"])
    );

    server
        .post(
            ONE,
            json!({"doc": "", "updates": {"b": "2"}, "removals": ["a"]}),
        )
        .ok();
    let changed = server.get(ONE).ok();
    assert_eq!(
        (&changed["table"]["doc"], &changed["table"]["properties"]),
        (&Value::Null, &json!({"b": "2"}))
    );
    server
        .post(ONE, json!({"updates": {"path": "/elsewhere"}}))
        .refused(400, "cannot change");
    server
        .post(ONE, json!({"properties": {"b": "3"}}))
        .refused(400, "unknown field `properties`");

    server
        .delete("namespaces/ns")
        .refused(409, "NamespaceNotEmptyException");
    server.delete(ONE).expect(204);
    server.get(ONE).refused(404, "NoSuchTableException");
    assert!(file.exists());
    server
        .post(ALL, csv("again", &server.site.location("g")))
        .ok();
}

#[test]
fn generic_tables_share_names_and_storage_with_iceberg_tables_and_nothing_else() {
    let server = Server::start();
    server.create_table("t", json!({"location": server.site.location("t")}));
    server.post(ALL, csv("g", &server.site.location("g"))).ok();

    server
        .post(ALL, csv("t", &server.site.location("free")))
        .refused(409, "AlreadyExistsException");
    server
        .post("namespaces/ns/tables", table("g", json!({})))
        .refused(409, "AlreadyExistsException");
    server
        .post(ALL, csv("x", &server.site.location("t/data")))
        .refused(403, "overlaps");
    let inside = table("x", json!({"location": server.site.location("g/x")}));
    server
        .post("namespaces/ns/tables", inside)
        .refused(403, "overlaps");
    server
        .post(ALL, csv("x", "/etc"))
        .refused(403, "outside the catalog's allowed locations");
    server
        .post(ALL, json!({"name": "x", "format": " "}))
        .refused(400, "format");
    server
        .post(
            "namespaces/nope/generic-tables",
            json!({"name": "x", "format": "csv"}),
        )
        .refused(404, "NoSuchNamespaceException");

    assert_eq!(
        (server.names(ALL), server.names("namespaces/ns/tables")),
        (json!(["g"]), json!(["t"]))
    );
    for path in ["namespaces/ns/tables/g", "namespaces/ns/generic-tables/t"] {
        server.get(path).refused(404, "NoSuchTableException");
        server.delete(path).refused(404, "NoSuchTableException");
    }
}

#[test]
fn table_grants_cover_generic_tables() {
    let server = Server::start();
    for name in ["g", "hidden"] {
        server
            .post(ALL, csv(name, &server.site.location(name)))
            .ok();
    }
    let reader = server.user("reader", &[("ns/g", "TABLE_READ_PROPERTIES")]);
    reader.get(ONE).ok();
    assert_eq!(reader.names(ALL), json!(["g"]));
    reader
        .get(&format!("{ALL}/hidden"))
        .refused(403, "TABLE_READ_PROPERTIES");
    reader
        .post(ONE, json!({"doc": "x"}))
        .refused(403, "TABLE_WRITE_PROPERTIES");
    reader
        .post(ALL, json!({"name": "x", "format": "csv"}))
        .refused(403, "TABLE_CREATE");
    reader.delete(ONE).refused(403, "TABLE_DROP");
    reader
        .get(&format!("{ONE}/credentials"))
        .refused(403, "TABLE_READ_DATA");

    server.delete(ONE).expect(204);
    assert_eq!(server.get(&grants_of("reader")).ok()["grants"], json!([]));
}

#[test]
fn a_demand_for_credentials_that_cannot_be_met_creates_nothing() {
    let server = Server::start();
    let request = server.request("POST", ALL).header(
        "Polaris-Generic-Table-Access-Delegation",
        "vended-credentials",
    );
    Reply::of(request.json(&csv("g", &server.site.location("g"))))
        .refused(400, "local files have no credentials");
    assert_eq!(server.names(ALL), json!([]));
}
