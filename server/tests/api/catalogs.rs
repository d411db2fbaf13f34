//! Tests the creation, change and deletion of catalogs through the management API.

use crate::support::*;

#[test]
fn a_catalog_is_created_used_updated_and_deleted() {
    let server = Server::start();
    let base = server.site.location("sales");
    let created = server
        .post("m/catalogs", catalog("my sales", &base, json!({"a": "1"})))
        .expect(201);
    assert_eq!(
        created["storageConfigInfo"]["allowedLocations"],
        json!([base])
    );
    assert_eq!(server.get("m/catalogs/my%20sales").ok(), created);
    server
        .post("m/catalogs", catalog("my sales", &base, json!({})))
        .refused(409, "AlreadyExistsException");
    assert_eq!(
        each(
            &server.get("/management/v1/catalogs").ok()["catalogs"],
            "name"
        ),
        json!(["default", "my sales"])
    );

    let replica = server.site.serve(&[]);
    let config = replica.get("/v1/config?warehouse=my+sales").ok();
    assert_eq!(
        (&config["overrides"]["prefix"], &config["defaults"]["a"]),
        (&json!("my%20sales"), &json!("1"))
    );
    server
        .post(
            "/v1/my%20sales/namespaces",
            json!({"namespace": ["only-here"]}),
        )
        .ok();
    assert_eq!(server.get("namespaces").ok()["namespaces"], json!([["ns"]]));

    let update = json!({"currentEntityVersion": 1, "properties": {"b": "2"}});
    assert_eq!(
        server.put("m/catalogs/my%20sales", update.clone()).ok()["entityVersion"],
        2
    );
    server
        .put("m/catalogs/my%20sales", update)
        .refused(409, "entityVersion 2");
    assert_eq!(
        replica.get("/v1/config?warehouse=my+sales").ok()["defaults"],
        json!({"b": "2", "default-base-location": base})
    );

    server
        .delete("m/catalogs/my%20sales")
        .refused(400, "not empty");
    server
        .delete("/v1/my%20sales/namespaces/only-here")
        .expect(204);
    server.delete("m/catalogs/my%20sales").expect(204);
    replica
        .get("/v1/config?warehouse=my+sales")
        .refused(404, "NoSuchWarehouseException");
    replica
        .get("m/catalogs/my%20sales")
        .refused(404, "NotFoundException");
}

#[test]
fn the_body_may_be_bare() {
    let server = Server::start();
    let bare = catalog("bare", &server.site.location("bare"), json!({}))["catalog"].clone();
    assert_eq!(
        server.post("/management/v1/catalogs", bare).expect(201)["name"],
        "bare"
    );
}

#[test]
fn a_catalog_that_could_not_work_is_refused() {
    let server = Server::start();
    let with = |fields| {
        merged(
            catalog("c", &server.site.location("c"), json!({}))["catalog"].clone(),
            fields,
        )
    };
    for (body, cause) in [
        (
            catalog("c", "file:///etc", json!({})),
            "NUNATAK_ALLOW_PATHS",
        ),
        (catalog("c", "s3://bucket", json!({})), "storageType FILE"),
        (
            with(json!({
                "storageConfigInfo": {"storageType": "FILE", "allowedLocations": ["file:///etc"]},
            })),
            "NUNATAK_ALLOW_PATHS",
        ),
        (
            with(json!({"storageConfigInfo": {"storageType": "TAPE"}})),
            "TAPE",
        ),
        (with(json!({"properties": {}})), "default-base-location"),
        (with(json!({"name": ""})), "Invalid name"),
    ] {
        server.post("m/catalogs", body).refused(400, cause);
    }
    assert_eq!(
        each(&server.get("m/catalogs").ok()["catalogs"], "name"),
        json!(["default"])
    );
}

#[test]
fn tables_of_different_catalogs_cannot_share_a_location() {
    let server = Server::start();
    server.create_catalog("other", &server.site.location(""), json!({}));
    server
        .post("/v1/other/namespaces", json!({"namespace": ["ns"]}))
        .ok();
    let at = json!({"location": server.create_table("t", json!({}))["metadata"]["location"]});
    server
        .post("/v1/other/namespaces/ns/tables", table("t", at))
        .refused(403, "overlaps");
}

#[test]
fn a_property_that_looks_like_a_credential_is_refused_unquoted() {
    let server = Server::start();
    let keys = [
        "s3.secret-access-key",
        "token",
        "credential",
        "adls.sas-token.acct",
        "header.Authorization",
        "jdbc.password",
    ];
    let url = ("uri", "jdbc:postgresql://me:hunter2@127.0.0.1/db");
    for (key, value) in keys.map(|key| (key, "hunter2")).into_iter().chain([url]) {
        let create = server.post(
            "m/catalogs",
            catalog("c", &server.site.location("c"), json!({key: value})),
        );
        for reply in [
            create,
            server.put("m/catalogs/default", json!({"properties": {key: value}})),
        ] {
            assert!(!reply.body.to_string().contains("hunter2"));
            reply.refused(400, "storageConfigInfo");
        }
    }
    let harmless = json!({
        "token-refresh-enabled": "false",
        "s3.endpoint": "http://127.0.0.1:1",
        "client.credentials-provider": "x",
    });
    server
        .put("m/catalogs/default", json!({"properties": harmless}))
        .ok();
}
