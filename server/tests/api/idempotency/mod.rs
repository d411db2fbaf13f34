//! Tests that a request which is repeated with the same `Idempotency-Key` takes effect once.

mod every_route;

use uuid::Uuid;

use crate::support::*;

const TABLE: &str = "namespaces/ns/tables/t";

fn send(client: &Client, key: Uuid, method: &str, path: &str, body: &Value) -> Reply {
    Reply::of(
        client
            .request(method, path)
            .header("Idempotency-Key", key.to_string())
            .json(body),
    )
}

/// A commit that can succeed only once, since it requires that the table has no main branch.
fn first_append() -> Value {
    let no_main = json!([{"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": null}]);
    commit(no_main, append("main", 1, 1, json!({})))
}

#[test]
fn concurrent_duplicates_on_two_replicas_make_one_snapshot() {
    let first = Server::start();
    first.create_jdbc_catalog();
    first.at("old").create_namespace(&["ns"]);
    let replicas = [first.site.serve(&[]), first];
    for catalog in ["default", "old"] {
        replicas[0].at(catalog).create_table("t", json!({}));
        let key = Uuid::now_v7();
        let body = first_append();
        race(12, |index| {
            eventually("the duplicate is answered", || {
                let reply = send(&replicas[index % 2].at(catalog), key, "POST", TABLE, &body);
                assert!(
                    reply.status == 200
                        || (reply.status, reply.header("retry-after")) == (503, "1"),
                    "{reply:?}"
                );
                reply.status == 200
            })
        });
        let metadata = &replicas[0].at(catalog).load("t")["metadata"];
        assert_eq!(
            [&metadata["snapshots"], &metadata["metadata-log"]]
                .map(|list| list.as_array().unwrap().len()),
            [1, 1]
        );
        assert_eq!(files_below(&local_path(&metadata["location"])).len(), 2);
    }
}

#[test]
fn a_key_belongs_to_one_principal_and_one_request() {
    let server = Server::start();
    server.create_table("t", json!({}));
    let key = Uuid::now_v7();
    let body = first_append();
    let writer = server.user("w", &[("", "TABLE_WRITE_DATA")]);
    let other = server.user("o", &[("", "TABLE_WRITE_DATA")]);
    let committed = send(&writer, key, "POST", TABLE, &body).ok();
    assert_eq!(
        send(&writer, key, "POST", &format!("/v1/default/{TABLE}"), &body).ok(),
        committed
    );

    send(&other, key, "POST", TABLE, &body).refused(409, "CommitFailedException");
    send(
        &writer,
        key,
        "POST",
        TABLE,
        &commit(json!([]), set_property("k", "v")),
    )
    .refused(422, "a different request");
    send(&writer, key, "DELETE", TABLE, &body).refused(422, "a different request");
    server.delete("m/principals/w").expect(204);
    send(&writer, key, "POST", TABLE, &body).refused(401, "revoked");
    send(&server.anonymous(), key, "POST", TABLE, &body).refused(401, "Authorization");
    for bad in ["", "abc", &key.simple().to_string()] {
        Reply::of(
            server
                .request("DELETE", TABLE)
                .header("Idempotency-Key", bad),
        )
        .refused(400, "must be a UUID");
    }
    assert_eq!(server.load("t"), committed);
}

#[test]
fn a_refusal_is_final_and_so_is_a_request_that_changed_nothing() {
    let server = Server::start();
    let refused = Uuid::now_v7();
    let idle = Uuid::now_v7();
    let staged = Uuid::now_v7();
    let set = commit(json!([]), set_property("k", "v"));
    send(&server, refused, "POST", TABLE, &set).refused(404, "NoSuchTableException");
    server.create_table("t", json!({"properties": {"k": "v"}}));
    send(&server, idle, "POST", TABLE, &set).ok();
    let latest = server.commit("t", set_property("k", "later")).ok();

    send(&server, refused, "POST", TABLE, &set).refused(404, "NoSuchTableException");
    assert_eq!(send(&server, idle, "POST", TABLE, &set).ok(), latest);
    let stage = || {
        send(
            &server,
            staged,
            "POST",
            "namespaces/ns/tables",
            &table("s", json!({"stage-create": true})),
        )
        .ok()
    };
    assert_eq!(stage(), stage());
    assert_eq!(server.load("t"), latest);
}

#[test]
fn a_repeat_changes_nothing_in_storage() {
    let server = Server::start();
    let create = table("t", json!({"location": server.site.location("t")}));
    let purge = format!("{TABLE}?purgeRequested=true");
    let creation = Uuid::now_v7();
    let first_drop = Uuid::now_v7();
    let writes = || server.metric(r#"nunatak_storage_operations_total{operation="write""#);

    send(&server, creation, "POST", "namespaces/ns/tables", &create).ok();
    send(&server, first_drop, "DELETE", &purge, &Value::Null).expect(204);
    let condemned = files_below(&server.site.warehouse());
    send(&server, creation, "POST", "namespaces/ns/tables", &create).refused(500, "succeeded");
    assert_eq!(
        server.get("m/catalogs/default/dropped-tables").ok()["dropped"][0]["purge"],
        true
    );
    assert_eq!(files_below(&server.site.warehouse()), condemned);

    server
        .post(
            "m/catalogs/default/namespaces/ns/dropped-tables/t/restore",
            json!({}),
        )
        .expect(204);
    let before = writes();
    assert!(before > 0);
    send(&server, first_drop, "DELETE", &purge, &Value::Null).expect(204);
    assert_eq!((writes(), server.head(TABLE)), (before, 204));
}

#[test]
fn a_kept_reply_is_withheld_from_a_caller_who_has_lost_the_right_to_it() {
    let server = Server::start();
    server.create_table("t", json!({}));
    let creator = server.user("c", &[("", "TABLE_CREATE")]);
    let key = Uuid::now_v7();
    let stage = || {
        send(
            &creator,
            key,
            "POST",
            "namespaces/ns/tables",
            &table("s", json!({"stage-create": true})),
        )
    };
    stage().ok();
    server
        .post(
            "m/catalogs/default/catalog-roles/c/grants",
            grant("", "TABLE_CREATE"),
        )
        .expect(201);
    stage().refused(500, "its reply cannot be made again");
}

#[test]
fn the_key_and_the_change_stand_or_fall_together() {
    let server = Server::start();
    let created = server.create_table("t", json!({}));
    let key = Uuid::now_v7();
    let body = first_append();
    for broken in ["request_keys", "audit"] {
        server
            .site
            .execute(&format!("ALTER TABLE {broken} RENAME TO away"));
        send(&server, key, "POST", TABLE, &body).refused(503, "not available");
        server
            .site
            .execute(&format!("ALTER TABLE away RENAME TO {broken}"));
        assert_eq!(server.load("t"), created);
    }
    send(&server, key, "POST", TABLE, &body).ok();

    // After the rename, the repeat cannot find its table. A 404 would wrongly tell the client that
    // its commit had failed.
    server.rename("tables", "ns.t", "ns.u").expect(204);
    send(&server, key, "POST", TABLE, &body).refused(500, "CommitStateUnknownException");
}

#[test]
fn a_kept_secret_is_sealed_and_old_keys_are_deleted() {
    let server = Server::start();
    let created = send(
        &server,
        Uuid::now_v7(),
        "POST",
        "m/principals",
        &json!({"principal": {"name": "p"}}),
    );
    let (_, secret) = credential(&created.expect(201));
    // An update that changes nothing counts the rows that match.
    let touch = |server: &Server, rows: &str| {
        server.site.execute(&format!(
            "UPDATE request_keys SET attempt = attempt WHERE {rows}"
        ))
    };
    assert_eq!(
        touch(
            &server,
            &format!("progress LIKE '%answered%' AND progress NOT LIKE '%{secret}%'")
        ),
        1
    );

    server
        .site
        .execute("UPDATE request_keys SET created_ms = created_ms - 3700000");
    send(
        &server,
        Uuid::now_v7(),
        "DELETE",
        "m/principals/p",
        &Value::Null,
    )
    .expect(204);
    let server = server.restart();
    eventually("only the new key is left", || touch(&server, "TRUE") == 1);
}
