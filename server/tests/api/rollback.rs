//! Tests the rollback of tables and namespaces, and the list of who has committed snapshots.

use crate::support::*;

const NAMESPACES: &str = "m/catalogs/default/namespaces";
const MINUTE: i64 = 60_000;

/// Creates a table with the snapshots 1, 2 and so on, which were made this many minutes ago. The
/// table is registered from a file, because a commit would put its own time into the snapshot log.
fn table_with_snapshots(server: &Server, client: &Client, name: &str, ages: &[i64]) {
    let (namespace, name) = name.rsplit_once('.').unwrap();
    let namespace = namespace.replace('.', "%1F");
    let tables = format!("namespaces/{namespace}/tables");
    let staged = table(name, json!({"stage-create": true}));
    let mut metadata = client.post(&tables, staged).ok()["metadata"].take();
    let mut snapshots = Vec::new();
    let mut log = Vec::new();
    for (id, age) in (1_i64..).zip(ages) {
        let entry = json!({"snapshot-id": id, "timestamp-ms": minutes_ago(*age)});
        let rest = json!({
            "sequence-number": id,
            "parent-snapshot-id": (id > 1).then_some(id - 1),
            "manifest-list": format!("snap-{id}.avro"),
            "summary": {"operation": "append"},
        });
        snapshots.push(merged(entry.clone(), rest));
        log.push(entry);
    }
    let last = ages.len();
    let main = json!({"snapshot-id": last, "type": "branch", "min-snapshots-to-keep": 7});
    metadata = merged(
        metadata,
        json!({
            "snapshots": snapshots,
            "snapshot-log": log,
            "current-snapshot-id": last,
            "last-sequence-number": last,
            "refs": {"main": main, "first": {"snapshot-id": 1, "type": "tag"}},
        }),
    );
    let file = local_path(&metadata["location"]).join("metadata/00000-a.metadata.json");
    assert!(file.starts_with(server.site.warehouse()));
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(&file, metadata.to_string()).unwrap();
    let request = json!({"name": name, "metadata-location": format!("file://{}", file.display())});
    client
        .post(&format!("namespaces/{namespace}/register"), request)
        .ok();
}

fn minutes_ago(minutes: i64) -> i64 {
    nunatak_catalog::now_ms() - minutes * MINUTE
}

fn current(client: &Client, path: &str) -> Value {
    client.get(&format!("namespaces/{path}")).ok()["metadata"]["current-snapshot-id"].take()
}

#[test]
fn a_table_goes_back_to_a_snapshot_a_time_or_a_tag_and_forward_again() {
    let server = Server::start();
    table_with_snapshots(&server, &server, "ns.t", &[30, 20, 10]);
    let roll_back = |body| server.post(&format!("{NAMESPACES}/ns/tables/t/rollback"), body);
    let before = server.load("t");

    let planned = roll_back(json!({"timestampMs": minutes_ago(15), "dryRun": true})).ok();
    let plan = &planned["tables"][0];
    assert_eq!(
        json!([
            plan["changed"],
            plan["fromSnapshotId"],
            plan["toSnapshotId"]
        ]),
        json!([true, "3", "2"])
    );
    assert_eq!(server.load("t"), before);

    for (body, snapshot) in [
        (json!({"timestampMs": minutes_ago(15)}), 2),
        (json!({"ref": "first"}), 1),
        (json!({"snapshotId": "3"}), 3),
    ] {
        assert_eq!(roll_back(body).ok()["tables"][0]["changed"], true);
        assert_eq!(current(&server, "ns/tables/t"), snapshot);
    }
    let after = server.load("t");
    for kept in ["refs", "snapshots"] {
        assert_eq!(after["metadata"][kept], before["metadata"][kept]);
    }

    let repeat = roll_back(json!({"snapshotId": "3"})).ok();
    assert_eq!(repeat["tables"][0]["changed"], false);
    assert_eq!(server.load("t"), after);
    let records = server.get("m/audit?action=commit-table").ok();
    assert_eq!(
        each(&records["records"], "detail"),
        json!(["rollback", "rollback", "rollback"])
    );
}

#[test]
fn a_rollback_that_cannot_be_made_says_why() {
    let server = Server::start();
    table_with_snapshots(&server, &server, "ns.t", &[30, 20, 10]);
    let roll_back = |body| server.post(&format!("{NAMESPACES}/ns/tables/t/rollback"), body);
    for (body, status, cause) in [
        (json!({}), 400, "exactly one"),
        (json!({"snapshotId": "1", "ref": "a"}), 400, "exactly one"),
        (json!({"snapshotId": "one"}), 400, "decimal digits"),
        (json!({"ref": "first", "dry-run": true}), 400, "dry-run"),
        (json!({"snapshotId": "9"}), 404, "no snapshot 9"),
        (json!({"ref": "nope"}), 404, "no tag or branch nope"),
        (json!({"timestampMs": 0}), 400, "no snapshot yet"),
    ] {
        roll_back(body).refused(status, cause);
    }
    let expiry = json!([{"action": "remove-snapshots", "snapshot-ids": [1]}]);
    server.commit("t", expiry).ok();
    roll_back(json!({"timestampMs": minutes_ago(25)})).refused(400, "goes back only to");
    server
        .post(&format!("{NAMESPACES}/ns/rollback"), json!({"ref": "main"}))
        .refused(400, "only to a time");
    server
        .post(
            &format!("{NAMESPACES}/nope/rollback"),
            json!({"timestampMs": 1}),
        )
        .refused(404, "NoSuchNamespaceException");
    assert_eq!(current(&server, "ns/tables/t"), 3);
}

#[test]
fn a_namespace_goes_back_as_a_whole_or_not_at_all() {
    let server = Server::start();
    server.create_namespace(&["ns", "inner"]);
    server.create_namespace(&["ns2"]);
    server.create_table("empty", json!({}));
    for (name, ages) in [
        ("ns.a", [30, 10]),
        ("ns.quiet", [40, 30]),
        ("ns.young", [10, 5]),
        ("ns.inner.b", [30, 10]),
        ("ns2.outside", [30, 10]),
    ] {
        table_with_snapshots(&server, &server, name, &ages);
    }
    let paths = [
        "ns/tables/a",
        "ns%1Finner/tables/b",
        "ns/tables/quiet",
        "ns/tables/young",
        "ns2/tables/outside",
    ];
    let states = || json!(paths.map(|path| current(&server, path)));
    let request = json!({"timestampMs": minutes_ago(20)});
    let roll_back =
        |client: &Client| client.post(&format!("{NAMESPACES}/ns/rollback"), request.clone());

    let user = server.user("user", &[("ns/a", "TABLE_WRITE_DATA")]);
    roll_back(&user).refused(403, "on namespace ns");
    // The last table's new metadata cannot be written, after the first one's has been.
    let inner = server.get(&format!("namespaces/{}", paths[1])).ok();
    let folder = local_path(&inner["metadata"]["location"]).join("metadata");
    let aside = folder.with_file_name("aside");
    std::fs::rename(&folder, &aside).unwrap();
    std::fs::write(&folder, "").unwrap();
    assert!(roll_back(&server).status >= 400);
    std::fs::remove_file(&folder).unwrap();
    std::fs::rename(&aside, &folder).unwrap();
    assert_eq!(states(), json!([2, 2, 2, 2, 2]));

    let tables = roll_back(&server).ok()["tables"].take();
    assert_eq!(
        each(&each(&tables, "table"), "name"),
        json!(["a", "empty", "quiet", "young", "b"])
    );
    assert_eq!(
        each(&tables, "toSnapshotId"),
        json!(["1", null, "2", null, "1"])
    );
    assert_eq!(states(), json!([1, 1, 2, 2, 2]));
}

#[test]
fn a_catalog_without_transactions_rolls_back_only_one_table_at_a_time() {
    let server = Server::start();
    let hadoop = json!({"connectionType": "HADOOP", "warehouse": server.site.location("old")});
    let body = catalog("old", &server.site.location("old"), json!({}))["catalog"].take();
    let external = json!({"type": "EXTERNAL", "connectionConfigInfo": hadoop});
    server
        .post("m/catalogs", merged(body, external))
        .expect(201);
    let old = server.at("old");
    old.create_namespace(&["ns"]);
    for name in ["a", "b"] {
        old.create_table(name, json!({}));
        old.commit(name, append("main", 1, 1, json!({}))).ok();
    }
    let between = nunatak_catalog::now_ms();
    eventually("time has passed", || nunatak_catalog::now_ms() > between);
    for name in ["a", "b"] {
        old.commit(name, append("main", 2, 2, json!({}))).ok();
    }
    let request = json!({"timestampMs": between});
    server
        .post("m/catalogs/old/namespaces/ns/rollback", request.clone())
        .refused(406, "one by one");
    server
        .post("m/catalogs/old/namespaces/ns/tables/a/rollback", request)
        .ok();
    assert_eq!(
        ["a", "b"].map(|name| current(&old, &format!("ns/tables/{name}"))),
        [1, 2]
    );
}

#[test]
fn the_commits_of_a_table_name_their_authors_across_a_rename() {
    let server = Server::start();
    server.create_jdbc_catalog();
    let ana = server.user("ana", &[("", "TABLE_WRITE_DATA")]);
    let authors = |catalog: &str, query: &str| {
        let page = server.get(&format!(
            "m/catalogs/{catalog}/namespaces/ns/tables/{query}"
        ));
        let page = page.ok();
        let commits = page["commits"].as_array().unwrap().iter();
        let pairs = commits.map(|commit| json!([commit["snapshotIds"], commit["principal"]]));
        (pairs.collect::<Value>(), page["nextPageToken"].clone())
    };
    // An earlier table had the later name.
    server.create_table("u", json!({}));
    server.commit("u", append("main", 2, 1, json!({}))).ok();
    server.delete("namespaces/ns/tables/u").expect(204);

    server.create_table("t", json!({}));
    server.commit("t", append("main", 1, 1, json!({}))).ok();
    ana.commit("t", append("main", 2, 2, json!({}))).ok();
    ana.commit("t", set_property("k", "v")).ok();
    server.rename("tables", "ns.t", "ns.u").expect(204);
    let change = commit(json!([]), append("main", 3, 3, json!({})));
    ana.post("transactions/commit", transaction(&[("ns.u", change)]))
        .expect(204);

    let (first, token) = authors("default", "u/commits?pageSize=2");
    assert_eq!(first, json!([[["3"], "ana"], [["2"], "ana"]]));
    let rest = authors("default", &format!("u/commits?pageToken={}", text(&token)));
    assert_eq!(rest, (json!([[["1"], "root"]]), Value::Null));

    server
        .site
        .execute("DELETE FROM audit WHERE principal = 'ana'");
    assert_eq!(authors("default", "u/commits").0, json!([[["1"], "root"]]));

    let grants = "m/catalogs/old/catalog-roles/catalog_admin/grants";
    server.put(grants, grant("", "TABLE_READ_DATA")).expect(201);
    let old = server.at("old");
    old.create_namespace(&["ns"]);
    old.create_table("t", json!({}));
    old.commit("t", append("main", 7, 1, json!({}))).ok();
    assert_eq!(authors("old", "t/commits").0, json!([[["7"], "root"]]));
}
