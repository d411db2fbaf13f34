//! Tests how many SQL statements and storage operations a request costs, by the server's own
//! counters. These counts are the causes of speed, and `bench/run` measures the speed itself.

use crate::support::*;

const TABLE: &str = "namespaces/ns/tables/t";

/// Counts the SQL statements, including BEGIN and COMMIT, and the storage operations that `work`
/// causes.
fn cost<T>(server: &Server, work: impl FnOnce() -> T) -> (u64, u64) {
    let counts = || {
        let statements = server.metric(r#"nunatak_database_statements_total{source="request"}"#);
        (
            statements,
            server.metric("nunatak_storage_operations_total"),
        )
    };
    let before = counts();
    work();
    let after = counts();
    (after.0 - before.0, after.1 - before.1)
}

#[test]
fn each_request_has_a_fixed_cost_once_its_caller_is_known() {
    let server = Server::start();
    let user = server.user(
        "user",
        &[("ns", "TABLE_CREATE"), ("ns", "TABLE_WRITE_DATA")],
    );
    user.create_table("first", json!({}));
    user.commit("first", set_property("k", "v")).ok();

    assert_eq!(cost(&server, || user.create_table("t", json!({}))), (15, 1));
    assert_eq!(cost(&server, || user.load("t")), (1, 0));
    assert_eq!(
        cost(&server, || user
            .get(&format!("{TABLE}?snapshots=refs"))
            .ok()),
        (1, 0)
    );
    assert_eq!(cost(&server, || user.head(TABLE)), (1, 0));
    assert_eq!(
        cost(&server, || user
            .names("namespaces/ns/tables?pageToken=&pageSize=1")),
        (2, 0)
    );
    for id in 1..=3 {
        assert_eq!(
            cost(&server, || user
                .commit("t", append("main", id, id, json!({})))
                .ok()),
            (5, 1)
        );
        assert_eq!(cost(&server, || user.load("t")), (1, 0));
    }
    let keyed = user
        .request("POST", TABLE)
        .header("Idempotency-Key", uuid::Uuid::now_v7().to_string());
    let keyed = keyed.json(&commit(json!([]), set_property("k", "v")));
    assert_eq!(cost(&server, || Reply::of(keyed).ok()), (7, 1));
    let expiry =
        json!([1, 2].map(|id| json!({"action": "remove-snapshots", "snapshot-ids": [id]})));
    assert_eq!(cost(&server, || user.commit("t", expiry).ok()), (5, 1));
}

#[test]
fn restrictions_cost_nothing_to_those_whom_they_do_not_restrict() {
    let server = Server::start();
    let user = server.user("user", &[("ns", "TABLE_READ_DATA")]);
    for name in ["t", "restricted"] {
        server.create_table(name, json!({}));
    }
    let path = "m/catalogs/default/namespaces/ns/tables/restricted/restrictions/r";
    server
        .put(path, json!({"rowFilter": false, "except": ["user"]}))
        .ok();
    for name in ["t", "restricted"] {
        user.load(name);
        assert_eq!(cost(&server, || user.load(name)), (1, 0), "{name}");
    }
}

#[test]
fn concurrent_loads_of_an_uncached_table_read_its_file_once() {
    let first = Server::start();
    first.create_table("t", json!({"properties": {"big": "x".repeat(1 << 20)}}));
    let second = first.site.serve(&[]);
    assert_eq!(cost(&second, || race(16, |_| second.load("t"))).1, 1);
    assert_eq!(
        cost(&second, || second.commit("t", set_property("k", "v")).ok()).1,
        1
    );
}

#[test]
fn a_grant_change_costs_other_callers_two_statements_however_many_tables_they_read() {
    let server = Server::start();
    let names: Vec<_> = (0..10).map(|number| format!("t{number}")).collect();
    let user = server.user("user", &[]);
    server.user("other", &[]);
    for name in &names {
        server.create_table(name, json!({}));
        server
            .put(
                &grants_of("user"),
                grant(&format!("ns/{name}"), "TABLE_READ_PROPERTIES"),
            )
            .expect(201);
    }
    let load_all = || {
        for name in &names {
            user.load(name);
        }
    };
    load_all();
    assert_eq!(cost(&server, load_all), (10, 0));
    server
        .put(&grants_of("other"), grant("", "TABLE_LIST"))
        .expect(201);
    assert_eq!(cost(&server, load_all), (12, 0));
}

#[test]
fn a_first_load_costs_the_same_however_many_catalog_roles_its_caller_holds() {
    let server = Server::start();
    let user = server.user("user", &[]);
    for name in (0..20).map(|number| format!("t{number}")) {
        let role = json!({"catalogRole": {"name": name}});
        server.create_table(&name, json!({}));
        server
            .post("m/catalogs/default/catalog-roles", role.clone())
            .expect(201);
        server
            .put("m/principal-roles/user/catalog-roles/default", role)
            .expect(201);
        server
            .put(
                &grants_of(&name),
                grant(&format!("ns/{name}"), "TABLE_READ_PROPERTIES"),
            )
            .expect(201);
    }
    user.load("t0");
    assert_eq!(cost(&server, || user.load("t19")), (2, 0));
}

#[test]
fn the_cache_holds_no_more_than_its_budget() {
    let server = Site::new().serve(&[("NUNATAK_CACHE_SIZE", "1MB")]);
    let names: Vec<_> = (0..50).map(|number| format!("t{number}")).collect();
    for name in &names {
        server.create_table(name, json!({"properties": {"big": "x".repeat(200 << 10)}}));
    }
    let (_, reads) = cost(&server, || {
        for name in &names {
            server.load(name);
        }
    });
    assert!((45..=50).contains(&reads), "{reads}");
}

#[test]
fn metadata_is_compressed_once_for_each_version() {
    let server = Server::start();
    server.create_table("t", json!({"properties": {"big": "x".repeat(1 << 20)}}));
    let load = || {
        server
            .request("GET", TABLE)
            .header("Accept-Encoding", "gzip")
            .send()
            .unwrap()
            .bytes()
            .unwrap()
    };
    for version in 1..=2 {
        assert!(race(8, |_| load().len()).iter().all(|size| *size < 20_000));
        assert_eq!(
            server.metric("nunatak_compressed_bytes_total") >> 20,
            version
        );
        server
            .commit("t", set_property("version", &version.to_string()))
            .ok();
    }
}
