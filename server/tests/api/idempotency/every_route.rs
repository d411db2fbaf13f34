//! Repeats a request to every route that takes an `Idempotency-Key`. The test fails if the OpenAPI
//! document has such a route that it does not try.

use std::cell::RefCell;
use std::collections::BTreeSet;

use uuid::Uuid;

use super::{TABLE, first_append};
use crate::openapi::operations;
use crate::support::*;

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
    // This sends one request three times with one key: to the first replica, to the other, and to
    // the other again once the stored reply has been lost. It returns the first reply's body.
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

        // This is the state that a server leaves if it dies between its commit and storing its
        // reply.
        server
            .site
            .execute(r#"UPDATE request_keys SET progress = '{"state":"succeeded"}'"#);
        let third = ask(&other);
        let unrepeatable = [
            "imports",
            "maintenance",
            "plan",
            "recoveries",
            "rollback",
            "unregister",
            "webhooks",
        ];
        let has_secret = first.body.get("credentials").is_some();
        if has_secret || unrepeatable.iter().any(|end| path.ends_with(end)) {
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
        let request = server.request(method, path).build().unwrap();
        let full_path = request.url().path().to_owned();
        covered.borrow_mut().insert((method.to_owned(), full_path));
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
    let restriction = format!("m/catalogs/default/{TABLE}/restrictions/r");
    thrice("PUT", &restriction, json!({"rowFilter": false}));
    thrice("DELETE", &restriction, Value::Null);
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
    let between = nunatak_catalog::now_ms();
    eventually("time has passed", || nunatak_catalog::now_ms() > between);
    for (id, object) in [(2, TABLE), (3, "namespaces/ns")] {
        server.commit("t", append("main", id, id, json!({}))).ok();
        let path = format!("m/catalogs/default/{object}/rollback");
        thrice("POST", &path, json!({"timestampMs": between}));
    }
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
    let url = format!("http://{}/other", receiver.local_addr().unwrap());
    thrice(
        "PUT",
        "m/webhooks/w",
        json!({"url": url, "catalog": "default", "actions": ["protect"]}),
    );
    thrice("DELETE", "m/webhooks/w", Value::Null);
    thrice("POST", "m/principals", json!({"principal": {"name": "p"}}));
    thrice("PUT", "m/principals/p", update.clone());
    thrice("POST", "m/principals/p/rotate", Value::Null);
    thrice("DELETE", "m/principals/p/secrets/previous", Value::Null);
    thrice(
        "PUT",
        "m/principals/p/secrets",
        json!({"clientSecret": "s"}),
    );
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

    let mirror = server.create_mirror("copy", &server.site.location("theirs"));
    mirror.create_namespace(&["ns"]);
    let theirs = json!({"location": server.site.location("theirs/t")});
    let file = server.create_table("theirs", theirs)["metadata-location"].take();
    server.delete("namespaces/ns/tables/theirs").expect(204);
    let path = format!("/api/catalog/v1/copy/{TABLE}/notifications");
    thrice("POST", &path, notification("CREATE", 1, &file));

    // A webhook can be limited to any of the actions that the requests above have recorded.
    let actions = each(
        &each(&server.get("m/events").ok()["events"], "data"),
        "action",
    );
    let url = format!("http://{}", receiver.local_addr().unwrap());
    let webhook = json!({"name": "all", "url": url, "actions": actions});
    server.post("m/webhooks", webhook).expect(201);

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
