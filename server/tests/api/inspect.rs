//! Tests the list of all tables' health. `tests/maintenance/test_inspect.py` has the tests that need
//! real data files.

use crate::support::*;

/// Waits until no table is pending, and returns the list.
#[track_caller]
fn inspect(client: &Client, catalog: &str, query: &str) -> Value {
    let mut inspection = Value::Null;
    eventually("all tables have been inspected", || {
        inspection = client
            .get(&format!("m/catalogs/{catalog}/health?{query}"))
            .ok();
        inspection["pending"] == 0 && inspection.get("warning").is_none()
    });
    inspection
}

fn names(inspection: &Value) -> Value {
    each(&each(&inspection["tables"], "table"), "name")
}

#[test]
fn the_list_has_the_worst_first_in_pages_and_follows_each_change() {
    let server = Server::start();
    server.create_namespace(&["ns", "inner"]);
    server.create_namespace(&["ns2"]);
    for (namespace, name) in [("ns", "b"), ("ns", "Z"), ("ns%1Finner", "c"), ("ns2", "d")] {
        let path = format!("namespaces/{namespace}/tables");
        server.post(&path, table(name, json!({}))).ok();
    }
    server.post("namespaces/ns/views", view("v")).ok();
    server.create_table("worst", json!({}));
    assert_eq!(inspect(&server, "default", "")["unhealthy"], 0);

    server.damage("worst");
    let all = inspect(&server, "default", "");
    assert_eq!(names(&all), json!(["worst", "Z", "b", "c", "d"]));
    assert_eq!(json!([all["total"], all["unhealthy"]]), json!([5, 1]));
    assert!(text(&all["tables"][0]["problem"]).contains("gone.avro"));
    assert_eq!(all["tables"][1]["health"]["dataFiles"], 0);

    let mut paged = Vec::new();
    let mut token = json!("");
    while !token.is_null() {
        let query = format!("pageSize=2&pageToken={}", text(&token));
        let mut page = inspect(&server, "default", &query);
        paged.append(page["tables"].as_array_mut().unwrap());
        token = page["nextPageToken"].take();
    }
    assert_eq!(json!(paged), all["tables"]);
    let within = inspect(&server, "default", "namespace=ns");
    assert_eq!(names(&within), json!(["worst", "Z", "b", "c"]));

    server.rename("tables", "ns.worst", "ns2.moved").expect(204);
    let unhealthy = inspect(&server, "default", "unhealthy=true");
    assert_eq!(names(&unhealthy), json!(["moved"]));
    server.delete("namespaces/ns2/tables/moved").expect(204);
    let left = inspect(&server, "default", "unhealthy=true");
    assert_eq!(json!([left["tables"], left["total"]]), json!([[], 4]));

    let listing = server
        .get("namespaces/ns/tables?pageToken=&pageSize=1")
        .ok();
    let foreign_token = format!("pageToken={}", text(&listing["next-page-token"]));
    for (query, status, cause) in [
        ("namespace=nope", 404, "NoSuchNamespaceException"),
        ("unhealthy=very", 400, "unhealthy"),
        (&foreign_token, 400, "another listing"),
    ] {
        server
            .get(&format!("m/catalogs/default/health?{query}"))
            .refused(status, cause);
    }
}

#[test]
fn the_list_has_only_the_tables_whose_data_the_caller_may_read() {
    let server = Server::start();
    for levels in [&["a"][..], &["a", "inner"], &["a b"]] {
        server.create_namespace(levels);
    }
    for (namespace, name) in [
        ("a%1Finner", "below"),
        ("a%20b", "beside"),
        ("ns", "granted"),
        ("ns", "hidden"),
    ] {
        let path = format!("namespaces/{namespace}/tables");
        server.post(&path, table(name, json!({}))).ok();
    }
    server.damage("hidden");
    let grants = [
        ("a", "TABLE_READ_DATA"),
        ("ns/granted", "TABLE_WRITE_DATA"),
        ("", "TABLE_READ_PROPERTIES"),
    ];
    let seen = inspect(&server.user("reader", &grants), "default", "");
    assert_eq!(names(&seen), json!(["below", "granted"]));
    assert_eq!(
        json!([seen["total"], seen["unhealthy"], seen["partial"]]),
        json!([2, 0, true])
    );
    server
        .user("browser", &grants[2..])
        .get("m/catalogs/default/health")
        .refused(403, "TABLE_READ_DATA");
}

#[test]
fn tables_are_inspected_unasked_by_the_processes_that_take_that_work() {
    let site = Site::new();
    let interval = ("NUNATAK_MAINTENANCE_INTERVAL", "1s");
    let front = site.serve(&[interval, ("NUNATAK_JOBS", "none")]);
    // Replicas of different sizes must accept each other's findings.
    let smaller = ("NUNATAK_MEMORY_LIMIT", "512MB");
    let worker = site.serve(&[interval, smaller, ("NUNATAK_JOBS", "inspection")]);
    let stored = |condition: &str| {
        site.execute(&format!(
            "UPDATE table_health SET severity = severity WHERE {condition}"
        ))
    };
    front.create_table("t", json!({}));
    eventually("it is found healthy", || stored("severity = 0") == 1);
    front.damage("t");
    eventually("the change is found", || stored("severity > 0") == 1);

    drop(worker);
    site.execute("UPDATE table_health SET inspected_ms = 1, due_ms = 99999999999999");
    let listed = inspect(&front, "default", "");
    assert_eq!(listed["tables"][0]["inspectTimestamp"], 1);
}

#[test]
fn an_external_catalog_is_walked_and_loses_the_tables_that_have_gone() {
    let server = Server::start();
    server.create_jdbc_catalog();
    let grants = "m/catalogs/old/catalog-roles/catalog_admin/grants";
    server.put(grants, grant("", "TABLE_READ_DATA")).expect(201);
    let old = server.at("old");
    old.create_namespace(&["ns"]);
    for name in ["a", "b", "c"] {
        old.create_table(name, json!({}));
    }
    assert_eq!(names(&inspect(&server, "old", "")), json!(["a", "b", "c"]));
    old.damage("c");
    old.delete("namespaces/ns/tables/a").expect(204);
    old.rename("tables", "ns.b", "ns.d").expect(204);
    assert_eq!(names(&inspect(&server, "old", "")), json!(["c", "d"]));
    server.delete("m/catalogs/old").expect(204);
}
