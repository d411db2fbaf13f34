//! Tests that the audit trail follows a table through its names, says what an update has changed,
//! and sums reads.

use crate::support::*;

/// Each record's action and object, oldest first. It reads pages of two, to cross every period's
/// edge.
fn history(client: &Client, object: &str, filter: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut token = json!("");
    while let Some(after) = token.as_str() {
        let query = format!("object={object}&follow=true&pageSize=2&pageToken={after}{filter}");
        let mut page = client
            .get(&format!("m/catalogs/default/audit?{query}"))
            .ok();
        for record in page["records"].as_array().unwrap() {
            let name = text(&record["object"]).rsplit('.').next().unwrap();
            lines.insert(0, format!("{} {name}", text(&record["action"])));
        }
        token = page["nextPageToken"].take();
    }
    lines
}

fn details(client: &Client, action: &str) -> Value {
    let page = client.get(&format!("m/audit?action={action}")).ok();
    each(&page["records"], "detail")
}

fn drop_table(client: &Client, name: &str) {
    client
        .delete(&format!("namespaces/ns/tables/{name}"))
        .expect(204);
}

fn restore(client: &Client, name: &str, body: Value) {
    let path = format!("m/catalogs/default/namespaces/ns/dropped-tables/{name}/restore");
    client.post(&path, body).expect(204);
}

#[test]
fn a_table_is_followed_through_renames_and_restores_and_its_namesakes_are_not() {
    let server = Server::start();
    server.create_table("a", json!({}));
    server.rename("tables", "ns.a", "ns.b").expect(204);
    server.commit("b", set_property("k", "v")).ok();
    drop_table(&server, "b");
    let dropped = server.get("m/catalogs/default/dropped-tables").ok();
    // Other tables take both of its names, and one of them is dropped later than it was.
    server.create_table("a", json!({}));
    server.create_table("b", json!({}));
    drop_table(&server, "b");
    let older = json!({"id": dropped["dropped"][0]["id"], "to": identifier("ns.c")});
    restore(&server, "b", older);
    drop_table(&server, "c");
    restore(&server, "c", json!({}));

    let whole = [
        "create-table a",
        "rename-table a",
        "commit-table b",
        "drop-table b",
        "undrop-table b",
        "drop-table c",
        "undrop-table c",
    ];
    assert_eq!(history(&server, "table+ns.c", ""), whole);
    assert_eq!(history(&server, "table+ns.a", ""), ["create-table a"]);
    assert_eq!(
        history(&server, "table+ns.c", "&action=commit-table"),
        ["commit-table b"]
    );
    assert_eq!(
        history(&server, "table+ns.c", "&since=1h&until=2999-01-01"),
        whole
    );
    assert!(history(&server, "table+ns.c", "&until=2020-01-01T12:00").is_empty());

    // A table that is gone is still found under its last name.
    drop_table(&server, "c");
    assert_eq!(history(&server, "table+ns.c", "")[..7], whole);
    server
        .get("m/audit?object=table+ns.c&follow=true")
        .refused(400, "needs a catalog");
    server
        .get("m/audit?since=yesterday")
        .refused(400, "since must be");
}

#[test]
fn tables_that_swap_names_keep_their_own_records_and_so_does_a_view() {
    let server = Server::start();
    server.create_table("live", json!({}));
    server.create_table("next", json!({}));
    server.rename("tables", "ns.live", "ns.old").expect(204);
    server.rename("tables", "ns.next", "ns.live").expect(204);
    assert_eq!(
        history(&server, "table+ns.live", ""),
        ["create-table next", "rename-table next"]
    );
    assert_eq!(
        history(&server, "table+ns.old", ""),
        ["create-table live", "rename-table live"]
    );

    server.post("namespaces/ns/views", view("v")).ok();
    server.rename("views", "ns.v", "ns.next").expect(204);
    assert_eq!(
        history(&server, "view+ns.next", ""),
        ["create-view v", "rename-view v"]
    );
    assert_eq!(
        history(&server, "table+ns.next", ""),
        ["create-table next", "rename-table next"]
    );
}

#[test]
fn an_update_says_what_it_has_changed_and_quotes_no_secret() {
    let server = Server::start();
    server.hold_drops_for("2h");
    server.hold_drops_for("0");
    assert_eq!(
        details(&server, "update-catalog"),
        json!([
            r#"properties.nunatak.drop-hold changed from "2h" to "0""#,
            r#"properties.nunatak.drop-hold set to "2h""#
        ])
    );
    let storage = |secret| {
        let keys = json!({"accessKeyId": "id", "secretAccessKey": secret});
        json!({"storageConfigInfo": {"storageType": "S3", "credentials": keys}})
    };
    let cloud = catalog("cloud", "s3://b/wh", json!({}))["catalog"].take();
    server
        .post("m/catalogs", merged(cloud, storage("first")))
        .expect(201);
    server.put("m/catalogs/cloud", storage("hunter2")).ok();
    assert_eq!(
        details(&server, "update-catalog")[0],
        "storageConfigInfo.credentials replaced"
    );

    let changes = json!({"updates": {"owner": "hunter2"}, "removals": ["old"]});
    server.post("namespaces/ns/properties", changes).ok();
    assert_eq!(
        details(&server, "update-namespace"),
        json!(["properties.owner set; properties.old removed"])
    );
    let properties = json!({"currentEntityVersion": 1, "properties": {"team": "hunter2"}});
    server.put("m/principals/root", properties).ok();
    assert_eq!(
        details(&server, "update-principal"),
        json!(["properties.team set"])
    );

    let enabled = policy("p", "snapshot-expiry", json!({"enable": true}));
    server.post("namespaces/ns/policies", enabled).ok();
    let disabled = json!({"content": r#"{"enable": false}"#});
    server.put("namespaces/ns/policies/p", disabled).ok();
    assert_eq!(
        details(&server, "update-policy"),
        json!(["content.enable changed from true to false"])
    );
    server.post("namespaces/ns/views", view("v")).ok();
    let change = commit(json!([]), set_property("k", "hunter2"));
    server.post("namespaces/ns/views/v", change).ok();
    assert_eq!(details(&server, "commit-view"), json!(["set-properties"]));
    assert!(!server.get("m/audit").ok().to_string().contains("hunter2"));
}

#[test]
fn reads_are_summed_for_each_principal_and_table_and_cost_no_statement() {
    let site = Site::new();
    let mut counting = site.serve(&[("NUNATAK_AUDIT_READS", "1h")]);
    let other = site.serve(&[]);
    counting.create_table("t", json!({}));
    counting.create_table("u", json!({}));
    let ana = counting.user("ana", &[("ns", "TABLE_READ_DATA")]);
    let statements = || counting.metric("nunatak_database_statements_total{source=\"request\"}");

    ana.load("t");
    let before = statements();
    for _ in 0..4 {
        ana.load("t");
    }
    assert_eq!(statements() - before, 4);
    ana.load("u");
    ana.post("namespaces/ns/tables/t/plan", json!({})).ok();
    assert_eq!(ana.head("namespaces/ns/tables/t"), 204);
    counting.load("t");
    other.load("u");
    assert_eq!(details(&other, "load-table"), json!([]));

    assert!(counting.process.terminate().success());
    let sums = |query: &str| {
        let page = other.get(&format!("m/audit?outcome=allowed&{query}")).ok();
        each(&page["records"], "detail")
    };
    assert_eq!(
        sums("action=load-table&principal=ana&object=table+ns.t"),
        json!(["5 requests"])
    );
    assert_eq!(
        sums("action=load-table&object=table+ns.u"),
        json!(["1 request"])
    );
    assert_eq!(
        sums("action=load-table&principal=root"),
        json!(["1 request"])
    );
    assert_eq!(sums("action=plan-scan&principal=ana"), json!(["1 request"]));
    assert!(
        !other
            .get("m/events")
            .ok()
            .to_string()
            .contains("load-table")
    );

    let hasty = site.serve(&[("NUNATAK_AUDIT_READS", "1s")]);
    hasty.load("u");
    eventually("the sum is written by itself", || {
        sums("action=load-table&principal=root") == json!(["1 request", "1 request"])
    });
}

#[test]
fn reads_after_a_rename_are_filed_under_the_new_name() {
    let site = Site::new();
    let server = site.serve(&[("NUNATAK_AUDIT_READS", "1h")]);
    server.create_table("a", json!({}));
    server.load("a");
    server.rename("tables", "ns.a", "ns.b").expect(204);
    server.load("b");
    assert_eq!(
        history(&server, "table+ns.b", "&action=load-table"),
        ["load-table a", "load-table b"]
    );
}
