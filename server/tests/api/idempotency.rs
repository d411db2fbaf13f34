use std::cell::RefCell;
use std::collections::BTreeSet;

use uuid::Uuid;

use crate::openapi::operations;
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

fn first_append() -> Value {
    let no_main = json!([{"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": null}]);
    commit(no_main, append("main", 1, 1, json!({})))
}

#[test]
fn every_changing_route_takes_effect_once_and_answers_again() {
    let server = Server::start();
    let receiver = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    assert_eq!(
        server.get("/v1/config").ok()["idempotency-key-lifetime"],
        "PT30M"
    );
    server.create_jdbc_catalog();
    let other = server.site.serve(&[]);
    let server = server.site.serve(&[("NUNATAK_ALLOW_HOSTS", "127.0.0.1")]);
    let covered = RefCell::new(BTreeSet::new());
    let thrice = |method: &str, path: &str, body: Value| {
        let key = Uuid::now_v7();
        let request_id = Uuid::new_v4().to_string();
        let ask = |client: &Client| {
            let request = client
                .request(method, path)
                .header("X-Request-ID", &request_id);
            Reply::of(
                request
                    .header("Idempotency-Key", key.to_string())
                    .json(&body),
            )
        };
        let first = ask(&server);
        let second = ask(&other);
        assert!(first.status < 300, "{method} {path}: {first:?}");
        assert_eq!(
            (second.status, &second.body),
            (first.status, &first.body),
            "{method} {path}"
        );

        // As if the server had died between its commit and keeping its reply.
        server
            .site
            .execute(r#"UPDATE request_keys SET progress = '{"state":"succeeded"}'"#);
        let third = ask(&other);
        if first.body.get("credentials").is_some()
            || [
                "imports",
                "maintenance",
                "plan",
                "recoveries",
                "unregister",
                "webhooks",
            ]
            .iter()
            .any(|end| path.ends_with(end))
        {
            third.refused(500, "succeeded, but its reply cannot be made again");
        } else {
            assert_eq!(
                (third.status, third.body.is_null()),
                (first.status, first.body.is_null()),
                "{method} {path}"
            );
        }
        let records = server
            .get(&format!("m/audit?requestId={request_id}&outcome=allowed"))
            .ok();
        assert_eq!(
            records["records"].as_array().unwrap().len(),
            usize::from(!path.contains("/plan")),
            "{method} {path}: {records}"
        );
        covered.borrow_mut().insert((
            method.to_owned(),
            server
                .request(method, path)
                .build()
                .unwrap()
                .url()
                .path()
                .to_owned(),
        ));
        first.body
    };
    let change = || commit(json!([]), set_property("k", &Uuid::new_v4().to_string()));
    let update = json!({"currentEntityVersion": 1, "properties": {"a": "1"}});

    thrice("POST", "namespaces", json!({"namespace": ["ns", "a b"]}));
    thrice(
        "POST",
        "namespaces/ns%1Fa%20b/properties",
        json!({"updates": {"a": "1"}}),
    );
    thrice("DELETE", "namespaces/ns%1Fa%20b", Value::Null);
    thrice("POST", "namespaces/ns/tables", table("t", json!({})));
    let plan = thrice("POST", &format!("{TABLE}/plan"), json!({}));
    thrice(
        "DELETE",
        &format!("{TABLE}/plan/{}", text(&plan["plan-id"])),
        Value::Null,
    );
    let jobs = format!("m/catalogs/default/{TABLE}/maintenance");
    let job = thrice(
        "POST",
        &jobs,
        json!({"operation": "remove-orphans", "dryRun": true}),
    );
    thrice(
        "DELETE",
        &format!("{jobs}/{}", text(&job["id"])),
        Value::Null,
    );
    let compaction = "namespaces/ns/policies/p";
    thrice(
        "POST",
        "namespaces/ns/policies",
        policy("p", "data-compaction", json!({"enable": false})),
    );
    thrice(
        "PUT",
        compaction,
        json!({"description": "Off", "current-policy-version": 0}),
    );
    for method in ["PUT", "POST"] {
        thrice(method, &format!("{compaction}/mappings"), target("ns"));
    }
    thrice("DELETE", compaction, Value::Null);
    for object in ["namespaces/ns", TABLE] {
        thrice(
            "PUT",
            &format!("m/catalogs/default/{object}/protection"),
            json!({"protected": false}),
        );
    }
    server.create_table("back", json!({}));
    server.post("namespaces/ns/views", view("seen")).ok();
    for path in ["tables/back", "views/seen"] {
        server.delete(&format!("namespaces/ns/{path}")).expect(204);
        thrice(
            "POST",
            &format!("m/catalogs/default/namespaces/ns/dropped-{path}/restore"),
            json!({}),
        );
    }
    server.delete("namespaces/ns/tables/back").expect(204);
    thrice(
        "DELETE",
        "m/catalogs/default/namespaces/ns/dropped-tables/back",
        Value::Null,
    );
    server.create_table("leaving", json!({}));
    thrice(
        "POST",
        "namespaces/ns/tables/leaving/unregister",
        Value::Null,
    );
    let committed = thrice("POST", TABLE, first_append());
    thrice(
        "POST",
        "transactions/commit",
        transaction(&[("ns.t", change())]),
    );
    thrice("POST", "tables/rename", rename("ns.t", "ns.u"));
    thrice("DELETE", "namespaces/ns/tables/u", Value::Null);
    thrice(
        "POST",
        "namespaces/ns/register",
        json!({"name": "a/b+c", "metadata-location": committed["metadata-location"]}),
    );
    let created = thrice("POST", "namespaces/ns/views", view("v"));
    thrice("POST", "namespaces/ns/views/v", change());
    thrice("POST", "views/rename", rename("ns.v", "ns.w"));
    thrice("DELETE", "namespaces/ns/views/w", Value::Null);
    thrice(
        "POST",
        "namespaces/ns/register-view",
        json!({"name": "v", "metadata-location": created["metadata-location"]}),
    );
    thrice(
        "POST",
        "namespaces/ns/generic-tables",
        json!({"name": "g", "format": "csv"}),
    );
    thrice(
        "POST",
        "namespaces/ns/generic-tables/g",
        json!({"doc": "Raw"}),
    );
    thrice("DELETE", "namespaces/ns/generic-tables/g", Value::Null);

    let principal_role = json!({"principalRole": {"name": "r"}});
    let catalog_role = json!({"catalogRole": {"name": "r"}});
    thrice(
        "POST",
        "m/catalogs",
        catalog("c", &server.site.location("c"), json!({})),
    );
    thrice("PUT", "m/catalogs/c", json!({"currentEntityVersion": 1}));
    thrice("POST", "m/catalogs/default/imports", json!({"from": "old"}));
    thrice(
        "POST",
        "m/catalogs/default/recoveries",
        json!({"dryRun": true}),
    );
    thrice(
        "POST",
        "m/webhooks",
        json!({"name": "w", "url": format!("http://{}", receiver.local_addr().unwrap())}),
    );
    thrice("DELETE", "m/webhooks/w", Value::Null);
    thrice("POST", "m/principals", json!({"principal": {"name": "p"}}));
    thrice("PUT", "m/principals/p", update.clone());
    thrice("POST", "m/principals/p/rotate", Value::Null);
    thrice("POST", "m/principals/p/reset", Value::Null);
    thrice("POST", "m/principal-roles", principal_role.clone());
    thrice("PUT", "m/principal-roles/r", update.clone());
    thrice("PUT", "m/principals/p/principal-roles", principal_role);
    thrice("POST", "m/catalogs/c/catalog-roles", catalog_role.clone());
    thrice("PUT", "m/catalogs/c/catalog-roles/r", update);
    thrice("PUT", "m/principal-roles/r/catalog-roles/c", catalog_role);
    for method in ["PUT", "POST"] {
        thrice(
            method,
            "m/catalogs/c/catalog-roles/r/grants",
            grant("", "TABLE_LIST"),
        );
    }
    for path in [
        "principal-roles/r/catalog-roles/c/r",
        "principals/p/principal-roles/r",
        "catalogs/c/catalog-roles/r",
        "principal-roles/r",
        "principals/p",
        "catalogs/c",
    ] {
        thrice("DELETE", &format!("m/{path}"), Value::Null);
    }

    // A webhook can be limited to any action that these have recorded.
    let actions = each(
        &each(&server.get("m/events").ok()["events"], "data"),
        "action",
    );
    server.post("m/webhooks", json!({"name": "all", "url": format!("http://{}", receiver.local_addr().unwrap()), "actions": actions})).expect(201);

    let document = server.get("/openapi.json").ok();
    for (method, template, operation) in operations(&document) {
        let fits = |path: &str| {
            path.split('/').count() == template.split('/').count()
                && path
                    .split('/')
                    .zip(template.split('/'))
                    .all(|(given, wanted)| given == wanted || wanted.starts_with('{'))
        };
        let is_covered = covered
            .borrow()
            .iter()
            .any(|(used, path)| *used == method && fits(path));
        assert_eq!(
            is_covered,
            operation["parameters"]
                .to_string()
                .contains("Idempotency-Key"),
            "{method} {template}"
        );
    }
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
    let [refused, idle, staged] = [(); 3].map(|()| Uuid::now_v7());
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
    let [creation, first_drop] = [(); 2].map(|()| Uuid::now_v7());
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

    // Its table is out of reach, and a 404 would tell the client that its commit had failed.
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
