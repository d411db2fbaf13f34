//! Tests the parts that a build can leave out. `tests/run` runs these on a full build, and on one
//! with no features.

use crate::support::*;

#[track_caller]
fn expect_unless_left_out(reply: Reply, status: u16, feature: &str, is_built: bool) {
    if is_built {
        reply.expect(status);
    } else {
        reply.refused(406, &format!("built without the feature '{feature}'"));
    }
}

#[test]
fn compaction_needs_its_feature_and_other_maintenance_does_not() {
    let server = Server::start();
    let start = |table: &str, operation: &str| {
        server.create_table(table, json!({}));
        let jobs = format!("m/catalogs/default/namespaces/ns/tables/{table}/maintenance");
        server.post(&jobs, json!({"operation": operation}))
    };
    let is_built = cfg!(feature = "compaction");
    expect_unless_left_out(start("a", "compact"), 202, "compaction", is_built);
    start("b", "rewrite-manifests").expect(202);

    let body = policy("p", "data-compaction", json!({"enable": true}));
    let reply = server.post("namespaces/ns/policies", body);
    expect_unless_left_out(reply, 200, "compaction", is_built);
}

#[test]
fn a_delta_table_needs_its_feature_and_other_generic_tables_do_not() {
    let server = Server::start();
    let tables = "namespaces/ns/generic-tables";
    let create = |format: &str| {
        let location = server.site.location(format);
        let body = json!({"name": format, "format": format, "base-location": location});
        server.post(tables, body)
    };
    let is_built = cfg!(feature = "delta");
    expect_unless_left_out(create("delta"), 200, "delta", is_built);
    create("csv").ok();
    let expected = if is_built {
        json!(["csv", "delta"])
    } else {
        json!(["csv"])
    };
    assert_eq!(server.names(tables), expected);
}

#[test]
fn a_catalog_on_hdfs_needs_its_feature() {
    // Creating a catalog only checks its settings, so nothing has to listen there.
    let server = Site::new().serve(&[("NUNATAK_ALLOW_HOSTS", "127.0.0.1")]);
    let mut body = catalog("lake", "hdfs://127.0.0.1:8020/lake", json!({}));
    body["catalog"]["storageConfigInfo"] = json!({"storageType": "HDFS"});
    let reply = server.post("m/catalogs", body);
    expect_unless_left_out(reply, 201, "hdfs", cfg!(feature = "hdfs"));
}
