//! Tests what the audit trail records, who may read it, and how long it is kept.

use crate::support::*;

fn trail(client: &Client, query: &str) -> Value {
    client.get(&format!("m/audit?{query}")).ok()["records"].clone()
}

#[test]
fn changes_and_refusals_are_recorded_with_their_request_id() {
    let server = Server::start();
    server.create_table("t", json!({}));
    let alice = server.user("alice", &[("ns/t", "TABLE_WRITE_DATA")]);
    let request = alice
        .request("POST", "namespaces/ns/tables/t")
        .header("X-Request-ID", "job-7");
    assert_eq!(
        Reply::of(request.json(&commit(json!([]), append("main", 1, 1, json!({})))))
            .header("x-request-id"),
        "job-7"
    );
    alice.load("t");
    alice
        .commit("t", append("main", 2, 1, json!({"parent-snapshot-id": 1})))
        .expect(409);
    let refusal = alice.delete("namespaces/ns/tables/t");

    let records = trail(&server, "principal=alice");
    assert_eq!(
        each(&records, "action"),
        json!(["drop-table", "commit-table", "log-in"])
    );
    assert_eq!(
        each(&records, "outcome"),
        json!(["refused", "allowed", "allowed"])
    );
    assert_eq!(records[0]["requestId"], refusal.header("x-request-id"));
    assert_eq!(records[0]["detail"], refusal.body["error"]["message"]);
    assert_eq!(
        records[1],
        json!({
            "timestamp": records[1]["timestamp"],
            "requestId": "job-7",
            "principal": "alice",
            "action": "commit-table",
            "catalog": "default",
            "object": "table ns.t",
            "outcome": "allowed",
            "detail": "add-snapshot, set-snapshot-ref",
            "target": {
                "namespace": ["ns"],
                "name": "t",
                "metadataLocation": server.load("t")["metadata-location"],
            },
        })
    );
    for query in [
        "requestId=job-7",
        "action=commit-table",
        "object=table+ns.t&principal=alice&outcome=allowed",
    ] {
        assert_eq!(trail(&server, query), json!([records[1]]), "{query}");
    }
    let time = records[1]["timestamp"].as_i64().unwrap();
    assert_eq!(
        trail(
            &server,
            &format!("requestId=job-7&since={time}&until={}", time + 1)
        ),
        json!([records[1]])
    );
    assert_eq!(
        trail(&server, &format!("requestId=job-7&until={time}")),
        json!([])
    );
    assert_eq!(
        trail(&server, "action=add-grant&object=table+ns.t")[0]["detail"],
        "TABLE_WRITE_DATA to catalog role alice"
    );
    server.get("m/audit?outcome=maybe").refused(400, "outcome");
}

#[test]
fn a_change_that_cannot_be_recorded_is_not_made() {
    let server = Server::start();
    let before = server.create_table("t", json!({}));
    server.get("m/audit").ok();
    server.site.execute("ALTER TABLE audit RENAME TO elsewhere");
    server.commit("t", set_property("k", "v")).expect(503);
    server
        .post("m/principals", json!({"principal": {"name": "alice"}}))
        .expect(503);
    assert_eq!(server.load("t"), before);
    server.get("m/principals/alice").expect(404);
}

#[test]
fn the_trail_is_paged_and_a_catalogs_administrator_sees_its_part() {
    let server = Server::start();
    server.create_catalog("other", &server.site.location("other"), json!({}));
    let steward = server.user("steward", &[("", "CATALOG_MANAGE_ACCESS")]);
    let mut paged = Vec::new();
    let mut token = json!("");
    while !token.is_null() {
        let page = steward
            .get(&format!(
                "m/catalogs/default/audit?pageSize=2&catalog=other&pageToken={}",
                text(&token)
            ))
            .ok();
        paged.extend(page["records"].as_array().unwrap().clone());
        token = page["nextPageToken"].clone();
    }
    assert!(paged.len() > 2 && paged.iter().all(|record| record["catalog"] == "default"));
    assert_eq!(
        json!(paged),
        server.get("m/catalogs/default/audit").ok()["records"]
    );
    steward
        .get("m/catalogs/other/audit")
        .refused(403, "no grant");
}

#[test]
fn strangers_cannot_fill_the_trail_or_crowd_others_out_of_it() {
    let mut server = Server::start();
    race(4, |_| {
        for _ in 0..100 {
            server.anonymous().get("namespaces").expect(401);
        }
    });
    server.try_log_in("root", "wrong", "").expect(401);
    server
        .try_log_in("a-secret-in-the-wrong-field", "wrong", "")
        .expect(401);
    assert_eq!(
        trail(&server, "action=authenticate")
            .as_array()
            .unwrap()
            .len(),
        200
    );
    assert_eq!(
        each(
            &trail(&server, "action=log-in&outcome=refused"),
            "principal"
        ),
        json!([null, "root"])
    );
    assert!(!trail(&server, "").to_string().contains("wrong-field"));

    assert!(server.process.terminate().success());
    assert_eq!(
        trail(&server.restart(), "action=summary")[0]["detail"],
        "200 more were not recorded one by one"
    );
}

#[test]
fn records_past_their_retention_are_deleted() {
    let server = Server::start();
    assert_ne!(trail(&server, "action=create-namespace"), json!([]));
    let _forgetful = server.site.serve(&[("NUNATAK_AUDIT_RETENTION", "1s")]);
    eventually("the record is gone", || {
        trail(&server, "action=create-namespace") == json!([])
    });
}

#[test]
fn a_refused_transaction_is_recorded_under_the_table_that_was_refused() {
    let server = Server::start();
    server.create_table("allowed", json!({}));
    let staged = server.create_table("new", json!({"stage-create": true}));
    let ana = server.user("ana", &[("", "TABLE_WRITE_PROPERTIES")]);
    let changes = [
        ("ns.allowed", commit(json!([]), set_property("a", "1"))),
        ("ns.new", completion(&staged["metadata"])),
    ];
    // The refusal names the namespace, so its words do not tell which table it is about.
    ana.post("transactions/commit", transaction(&changes))
        .refused(403, "TABLE_CREATE on namespace ns");
    let trail = server.get("m/audit?principal=ana&outcome=refused").ok();
    assert_eq!(each(&trail["records"], "object"), json!(["table ns.new"]));
}
