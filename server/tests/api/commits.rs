//! Tests commits and multi-table transactions, alone and in races between replicas.

use crate::support::*;

#[test]
fn a_stale_sequence_number_is_a_conflict() {
    let server = Server::start();
    server.create_table("t", json!({}));
    server.commit("t", append("main", 1, 1, json!({}))).ok();
    server.commit("t", append("x", 2, 2, json!({}))).ok();
    server
        .commit("t", append("y", 3, 2, json!({})))
        .refused(409, "CommitFailedException");
    server.commit("t", append("y", 3, 3, json!({}))).ok();
}

#[test]
fn every_acknowledged_commit_is_kept_when_two_replicas_race() {
    let first = Server::start();
    first.create_table("t", json!({}));
    let replicas = [first.site.serve(&[]), first];
    let statuses = race(20, |index| {
        replicas[index % 2]
            .commit("t", set_property(&index.to_string(), "v"))
            .status
    });
    for replica in &replicas {
        let properties = &replica.load("t")["metadata"]["properties"];
        for (index, status) in statuses.iter().enumerate() {
            assert!([200, 409].contains(status));
            assert_eq!(properties.get(index.to_string()).is_some(), *status == 200);
        }
    }
    let committed = statuses.iter().filter(|status| **status == 200).count();
    // A group of commits shares one file, and one that lost the race leaves none behind.
    let earlier_versions = replicas[0].load("t")["metadata"]["metadata-log"]
        .as_array()
        .unwrap()
        .len();
    assert!((1..=committed).contains(&earlier_versions));
    assert_eq!(
        files_below(&replicas[0].site.warehouse()).len(),
        1 + earlier_versions
    );
}

#[test]
fn writers_to_one_replica_all_succeed_unless_a_requirement_fails() {
    let server = Server::start();
    server.create_table("t", json!({}));
    assert_eq!(
        race(32, |index| server
            .commit("t", set_property(&index.to_string(), "v"))
            .status),
        [200; 32]
    );

    let no_main = json!([{"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": null}]);
    let first_append = |index| commit(no_main.clone(), append("main", index as i64, 1, json!({})));
    let mut statuses = race(8, |index| {
        server
            .post("namespaces/ns/tables/t", first_append(index))
            .status
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [vec![200], vec![409; 7]].concat());
}

#[test]
fn a_commit_that_changes_nothing_writes_nothing() {
    let server = Server::start();
    let created = server.create_table("t", json!({}));
    assert_eq!(
        server
            .commit(
                "t",
                json!([{"action": "set-current-schema", "schema-id": 0}])
            )
            .ok(),
        created
    );
    assert_eq!(files_below(&server.site.warehouse()).len(), 1);
}

#[test]
fn a_transaction_commits_all_its_tables_or_none() {
    let server = Server::start();
    let before = server.create_table("a", json!({}));
    let untouched = server.create_table("b", json!({}));
    let staged = server.create_table("c", json!({"stage-create": true}));
    let changes = |schema_id| {
        transaction(&[
            ("ns.a", commit(json!([]), set_property("k", "v"))),
            ("ns.c", completion(&staged["metadata"])),
            (
                "ns.b",
                commit(
                    json!([{"type": "assert-current-schema-id", "current-schema-id": schema_id}]),
                    json!([]),
                ),
            ),
        ])
    };
    server
        .post("transactions/commit", changes(5))
        .refused(409, "current schema changed");
    assert_eq!(
        (server.load("a"), server.head("namespaces/ns/tables/c")),
        (before, 404)
    );

    server.post("transactions/commit", changes(0)).expect(204);
    assert_eq!(server.load("a")["metadata"]["properties"]["k"], "v");
    assert_eq!(
        server.load("c")["metadata"]["table-uuid"],
        staged["metadata"]["table-uuid"]
    );
    assert_eq!(server.load("b"), untouched);
}

#[test]
fn a_malformed_transaction_is_refused() {
    let server = Server::start();
    server.create_table("a", json!({}));
    let change = commit(json!([]), set_property("k", "v"));
    let run = |body| server.post("transactions/commit", body);
    run(transaction(&[])).refused(400, "table-changes");
    run(json!({"table-changes": [change]})).refused(400, "identifier");
    let staged = server.create_table("new", json!({"stage-create": true}));
    let create = completion(&staged["metadata"]);
    run(transaction(&[
        ("ns.new", create.clone()),
        ("ns.new", create),
    ]))
    .refused(400, "twice");
    run(transaction(&[
        ("ns.a", change.clone()),
        ("ns.nope", change),
    ]))
    .refused(404, "NoSuchTableException");
}

#[test]
fn racing_transactions_never_apply_by_halves() {
    let first = Server::start();
    first.create_table("a", json!({}));
    first.create_table("b", json!({}));
    let replicas = [first.site.serve(&[]), first];
    let statuses = race(16, |index| {
        let change = commit(
            json!([]),
            json!([
                {
                    "action": "set-properties",
                    "updates": {index.to_string(): "v", "last": index.to_string()},
                },
            ]),
        );
        let mut changes = [("ns.a", change.clone()), ("ns.b", change)];
        changes.rotate_left(index / 2 % 2);
        replicas[index % 2]
            .post("transactions/commit", transaction(&changes))
            .status
    });
    let a = replicas[0].load("a")["metadata"]["properties"].clone();
    let b = replicas[0].load("b")["metadata"]["properties"].clone();
    assert_eq!(a, b);
    for (index, status) in statuses.iter().enumerate() {
        assert_eq!(
            *status,
            if a.get(index.to_string()).is_some() {
                204
            } else {
                409
            }
        );
    }
}
