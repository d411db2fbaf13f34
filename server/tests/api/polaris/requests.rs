//! The forms of a request that Polaris accepts beyond its specification.

use uuid::Uuid;

use crate::support::*;

#[test]
fn every_wrapper_may_be_left_out() {
    let server = Server::start();
    let principal = json!({"name": "ana", "properties": {"team": "a"}});
    let created = server.post("m/principals", principal).expect(201);
    assert_eq!(created["principal"]["properties"]["team"], "a");
    let (client_id, secret) = credential(&created);
    let role = json!({"name": "r"});
    for path in ["m/principal-roles", "m/catalogs/default/catalog-roles"] {
        assert_eq!(server.post(path, role.clone()).expect(201)["name"], "r");
    }
    for path in [
        "m/principals/ana/principal-roles",
        "m/principal-roles/r/catalog-roles/default",
    ] {
        server.put(path, role.clone()).expect(201);
    }
    let bare = json!({"type": "catalog", "privilege": "CATALOG_MANAGE_CONTENT"});
    server.put(&grants_of("r"), bare.clone()).expect(201);
    let ana = server.log_in(&client_id, &secret, "PRINCIPAL_ROLE:ALL");
    ana.create_table("t", json!({}));

    server.post(&grants_of("r"), bare).expect(201);
    assert_eq!(server.get(&grants_of("r")).ok()["grants"], json!([]));
    server
        .put(&grants_of("r"), json!({"type": "catalog"}))
        .refused(400, "privilege");
}

#[test]
fn a_bare_create_is_answered_again_after_its_reply_was_lost() {
    let server = Server::start();
    let bare_catalog = catalog("c", &server.site.location("c"), json!({}))["catalog"].take();
    for (path, body) in [
        ("m/catalogs", bare_catalog),
        ("m/principal-roles/", json!({"name": "c"})),
        ("m/catalogs/c/catalog-roles", json!({"name": "c"})),
    ] {
        let key = Uuid::now_v7().to_string();
        let ask = || {
            Reply::of(
                server
                    .request("POST", path)
                    .header("Idempotency-Key", &key)
                    .json(&body),
            )
        };
        ask().expect(201);
        server
            .site
            .execute(r#"UPDATE request_keys SET progress = '{"state":"succeeded"}'"#);
        assert_eq!(ask().expect(201)["name"], "c");
    }
}

#[test]
fn a_slash_may_end_any_route() {
    let server = Server::start();
    server
        .post("namespaces/ns/tables/", table("t", json!({})))
        .ok();
    for path in [
        "m/catalogs",
        "m/catalogs/default",
        "namespaces",
        "namespaces/ns/tables/t",
        "namespaces/ns/generic-tables",
        "/v1/config",
    ] {
        assert_eq!(
            server.get(&format!("{path}/")).ok(),
            server.get(path).ok(),
            "{path}"
        );
    }
    server.create_namespace(&["ns", "inner"]);
    let children = server.get("namespaces/?parent=ns").ok();
    assert_eq!(children["namespaces"], json!([["ns", "inner"]]));
    // A script whose variable for the table is empty must not reach the namespace.
    assert_eq!(server.delete("namespaces/ns/tables/").status, 405);
}

#[test]
fn the_probes_answer_at_quarkuss_paths() {
    let server = Server::start();
    for path in [
        "/q/health",
        "/q/health/live",
        "/q/health/ready",
        "/q/health/started",
    ] {
        assert_eq!(server.anonymous().get(path).ok()["status"], "UP");
    }
    let metrics = server.anonymous().request("GET", "/q/metrics").send();
    assert!(
        metrics
            .unwrap()
            .text()
            .unwrap()
            .contains("nunatak_database_up")
    );
}

#[test]
fn a_scalar_may_have_another_json_type() {
    let server = Server::start();
    let given = json!({"on": true, "count": 2, "share": 0.5, "whole": 1.0});
    let stored = json!({"on": "true", "count": "2", "share": "0.5", "whole": "1.0"});
    let has_them =
        |properties: &Value| assert_eq!(merged(properties.clone(), stored.clone()), *properties);

    let storage = json!({
        "storageType": "S3", "stsUnavailable": "true", "pathStyleAccess": "False", "externalId": 12345,
        "roleArn": "urn:ecs:iam::ns:role/x", "credentials": {"accessKeyId": "i", "secretAccessKey": "s"},
    });
    let body = catalog("ceph", "s3://b", given.clone())["catalog"].take();
    let body = merged(body, json!({"storageConfigInfo": storage}));
    let created = server.post("m/catalogs", body).expect(201);
    has_them(&created["properties"]);
    let storage = &created["storageConfigInfo"];
    assert_eq!(
        json!([
            storage["stsUnavailable"],
            storage["pathStyleAccess"],
            storage["externalId"]
        ]),
        json!([true, false, "12345"])
    );

    server
        .post("m/principal-roles", json!({"name": "r"}))
        .expect(201);
    let update = json!({"currentEntityVersion": "1", "properties": given});
    has_them(&server.put("m/principal-roles/r", update).ok()["properties"]);
    let namespace = json!({"namespace": ["n"], "properties": given});
    has_them(&server.post("namespaces", namespace).ok()["properties"]);
    let generic = json!({"name": "g", "format": "csv", "properties": given});
    has_them(&server.post("namespaces/ns/generic-tables", generic).ok()["table"]["properties"]);
    let table = server.create_table(
        "t",
        json!({"properties": {"format-version": 1}, "stage-create": "false"}),
    );
    assert_eq!(table["metadata"]["format-version"], 1);

    let content = json!({"enable": "true", "max_orphan_file_age_in_days": "30"});
    let policy = policy("p", "orphan-file-removal", content);
    server.post("namespaces/ns/policies", policy).ok();
    let mapping = |path| json!({"target": {"type": "catalog", "path": [path]}});
    let mappings = "namespaces/ns/policies/p/mappings";
    server
        .put(mappings, mapping("ns"))
        .refused(400, "target.path");
    server.put(mappings, mapping("default")).expect(204);

    for wrong in [json!({"k": ["v"]}), json!({"k": null})] {
        let namespace = json!({"namespace": ["other"], "properties": wrong});
        server
            .post("namespaces", namespace)
            .refused(400, "expected a string");
    }
    let update = json!({"currentEntityVersion": "two", "properties": {}});
    server
        .put("m/principal-roles/r", update)
        .refused(400, "a whole number");
}

#[test]
fn the_newer_lists_of_kms_keys_are_kept() {
    let server = Server::start();
    let storage = json!({
        "storageType": "S3", "allowedKmsKeys": ["old"], "encryptionKeys": ["e"], "decryptionKeys": ["e", "f"],
        "credentials": {"accessKeyId": "i", "secretAccessKey": "s"},
    });
    let body = catalog("c", "s3://b", json!({}))["catalog"].take();
    let body = merged(body, json!({"storageConfigInfo": storage}));
    let created = server.post("m/catalogs", body).expect(201);
    assert_eq!(
        created["storageConfigInfo"]["allowedKmsKeys"],
        json!(["old", "e", "f"])
    );
}

#[test]
fn allowing_every_local_folder_allows_those_of_the_server() {
    let server = Server::start();
    let outside = tempfile::tempdir().unwrap();
    let above = format!("file://{}", server.site.path("").display());
    for (name, allowed) in [("a", "file://"), ("b", "file:///"), ("c", above.as_str())] {
        let mut body = catalog(name, &server.site.location(name), json!({}));
        body["catalog"]["storageConfigInfo"]["allowedLocations"] = json!([allowed]);
        let created = server.post("m/catalogs", body).expect(201);
        assert_eq!(
            created["storageConfigInfo"]["allowedLocations"],
            json!([allowed])
        );

        let recoveries = format!("m/catalogs/{name}/recoveries");
        let started = server
            .post(&recoveries, json!({"dryRun": true}))
            .expect(202);
        let state = || {
            server
                .get(&format!("{recoveries}/{}", text(&started["id"])))
                .ok()
        };
        eventually("the recovery has ended", || {
            let recovery = state();
            assert_eq!(recovery["error"], Value::Null);
            recovery["state"] == "finished"
        });

        let client = server.at(name);
        client.create_namespace(&["ns"]);
        let beside = server.site.location(&format!("beside-{name}"));
        client.create_table("t", json!({"location": beside}));
        for forbidden in [outside.path().join("t"), server.site.path("t")] {
            client
                .post(
                    "namespaces/ns/tables",
                    table("u", json!({"location": forbidden})),
                )
                .refused(403, "outside the");
        }
    }
}

#[test]
fn the_policy_routes_are_advertised_as_polaris_spells_them() {
    let endpoints = Server::start().get("/v1/config").ok()["endpoints"].take();
    for endpoint in [
        "GET /polaris/v1/{prefix}/applicable-policies",
        "POST /polaris/v1/{prefix}/namespaces/{namespace}/policies",
        "PUT /polaris/v1/{prefix}/namespaces/{namespace}/policies/{policy-name}/mappings",
        "GET polaris/v1/{prefix}/namespaces/{namespace}/generic-tables",
    ] {
        assert!(
            endpoints.as_array().unwrap().contains(&json!(endpoint)),
            "{endpoint}"
        );
    }
}

#[test]
fn a_transaction_applies_the_changes_of_one_table_in_turn() {
    let server = Server::start();
    server.create_jdbc_catalog();
    server.at("old").create_namespace(&["ns"]);
    for client in [server.root.clone(), server.at("old")] {
        client.create_table("a", json!({}));
        client.create_table("b", json!({}));
        let main_is = |id: Value| json!([{"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": id}]);
        let with_second = |expected_head| {
            transaction(&[
                (
                    "ns.a",
                    commit(main_is(Value::Null), append("main", 1, 1, json!({}))),
                ),
                ("ns.b", commit(json!([]), set_property("k", "v"))),
                (
                    "ns.a",
                    commit(main_is(expected_head), append("main", 2, 2, json!({}))),
                ),
            ])
        };
        let before = [client.load("a"), client.load("b")];
        client
            .post("transactions/commit", with_second(Value::Null))
            .refused(409, "CommitFailedException");
        assert_eq!([client.load("a"), client.load("b")], before);

        client
            .post("transactions/commit", with_second(json!(1)))
            .expect(204);
        let a = client.load("a")["metadata"].take();
        assert_eq!(each(&a["snapshots"], "snapshot-id"), json!([1, 2]));
        assert_eq!(a["current-snapshot-id"], 2);
        assert_eq!(a["metadata-log"].as_array().unwrap().len(), 1);
        assert_eq!(client.load("b")["metadata"]["properties"]["k"], "v");
    }
}

#[test]
fn a_privilege_that_we_lack_is_refused_by_its_name() {
    let server = Server::start();
    let grants = grants_of("catalog_admin");
    server
        .put(&grants, grant("", "SEMANTIC_MODEL_READ"))
        .refused(
            400,
            "no privilege SEMANTIC_MODEL_READ, since it has no semantic models",
        );
    server
        .put(&grants, grant("", "TABLE_READ"))
        .refused(400, "no privilege TABLE_READ,");
}

#[test]
fn a_transaction_may_spell_one_table_in_two_ways() {
    let server = Server::start();
    let client = super::catalog_with(&server, "c", json!({"nunatak.case-sensitive": "false"}));
    client.create_table("t", json!({}));
    let setting = |key| commit(json!([]), set_property(key, "v"));
    let changes = transaction(&[("ns.t", setting("a")), ("NS.T", setting("b"))]);
    client.post("transactions/commit", changes).expect(204);
    let properties = client.load("t")["metadata"]["properties"].take();
    assert_eq!([&properties["a"], &properties["b"]], ["v", "v"]);
}
