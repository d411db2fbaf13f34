//! Tests a catalog's storage settings and the keys in them. The tests against real object stores
//! are in `tests/storage`.

use std::net::TcpListener;

use crate::support::*;

fn catalog_on(base: &str, storage: Value) -> Value {
    merged(
        catalog("c", base, json!({}))["catalog"].clone(),
        json!({"storageConfigInfo": storage}),
    )
}

fn s3(extra: Value) -> Value {
    merged(
        json!({
            "storageType": "S3",
            "credentials": {"accessKeyId": "id", "secretAccessKey": "hunter2"},
        }),
        extra,
    )
}

#[test]
fn an_address_that_the_operator_has_not_allowed_is_refused_and_never_dialled() {
    let server = Server::start();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let azure = |key: &str| {
        json!({
            "storageType": "AZURE",
            "tenantId": "t",
            key: url,
            "credentials": {"clientId": "i", "clientSecret": "s"},
        })
    };
    let container = "abfss://c@a.dfs.core.windows.net";
    for (base, storage) in [
        ("s3://b", s3(json!({"endpoint": url}))),
        ("s3://b", s3(json!({"endpointInternal": url}))),
        ("s3://b", s3(json!({"stsEndpoint": url}))),
        (container, azure("endpoint")),
        (container, azure("authorityHost")),
        ("gs://b", json!({"storageType": "GCS", "endpoint": url})),
    ] {
        server
            .post("m/catalogs", catalog_on(base, storage))
            .refused(400, "NUNATAK_ALLOW_HOSTS");
    }
    assert!(listener.accept().is_err());
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let server = Server::start();
    for (base, storage, cause) in [
        ("gs://b", s3(json!({})), "storageType S3"),
        (
            "s3://b",
            s3(json!({"endpoint": "minio:9000"})),
            "endpoint must be",
        ),
        (
            "s3://b",
            s3(json!({"endpoint": "https://me:hunter2@s3.example"})),
            "no user",
        ),
        ("s3://b", s3(json!({"roleArn": "role"})), "roleArn"),
        ("s3://b", s3(json!({"region": "x/y"})), "region"),
        (
            "s3://b",
            s3(json!({"credentials": {"accessKeyId": "id"}})),
            "both",
        ),
        (
            "s3://b",
            s3(json!({"credentials": {"password": "hunter2"}})),
            "no key password",
        ),
        (
            "s3://b",
            s3(json!({"credentials": "hunter2"})),
            "credentials",
        ),
        (
            "s3://b",
            s3(json!({"credentials": {"accessKeyId": "i\nd", "secretAccessKey": "hunter2"}})),
            "accessKeyId",
        ),
        (
            "abfss://c@a.dfs.core.windows.net",
            json!({"storageType": "AZURE"}),
            "tenantId",
        ),
        (
            "gs://b",
            json!({"storageType": "GCS", "credentials": {"serviceAccountKey": "hunter2"}}),
            "key file",
        ),
    ] {
        let reply = server.post("m/catalogs", catalog_on(base, storage));
        assert!(!reply.body.to_string().contains("hunter2"), "{reply:?}");
        reply.refused(400, cause);
    }
}

#[test]
fn keys_are_sealed_never_shown_and_survive_a_rotation_of_the_secret_key() {
    let old = "o".repeat(32);
    let new = "n".repeat(32);
    let server = Site::new().serve(&[("NUNATAK_SECRET_KEY", &old)]);
    let created = server
        .post(
            "m/catalogs",
            catalog_on("s3://b/wh", s3(json!({"region": "eu-west-1"}))),
        )
        .expect(201);
    let storage =
        json!({"storageType": "S3", "region": "eu-west-1", "allowedLocations": ["s3://b/wh"]});
    assert_eq!(created["storageConfigInfo"], storage);
    server
        .put("m/catalogs/c", json!({"storageConfigInfo": storage}))
        .ok();
    let elsewhere = merged(storage, json!({"endpoint": "https://s3.example"}));
    server
        .put("m/catalogs/c", json!({"storageConfigInfo": elsewhere}))
        .refused(400, "credentials again");
    let rows_with = |text| {
        server.site.execute(&format!(
            "UPDATE catalogs SET name = name WHERE definition LIKE '%{text}%'"
        ))
    };
    assert_eq!([rows_with("hunter2"), rows_with("\"keys\":\"v1.")], [0, 1]);

    // Signing a request shows that the server can read the keys, without contacting any store.
    server
        .put(
            "m/catalogs/c/catalog-roles/catalog_admin/grants",
            grant("", "CATALOG_MANAGE_CONTENT"),
        )
        .expect(201);
    server
        .post("/v1/c/namespaces", json!({"namespace": ["ns"]}))
        .ok();
    let request = json!({
        "method": "GET",
        "uri": "https://b.s3.eu-west-1.amazonaws.com/wh/t/f",
        "headers": {},
    });
    let sign = |server: &Server| {
        server.post(
            "/v1/c/namespaces/ns/tables/t/sign?staged=s3://b/wh/t",
            request.clone(),
        )
    };
    let signed = sign(&server).ok();
    assert!(text(&signed["headers"]["Authorization"][0]).contains("Credential=id/"));

    let too_early = server.site.serve(&[("NUNATAK_SECRET_KEY", &new)]);
    sign(&too_early).refused(503, "NUNATAK_PREVIOUS_SECRET_KEY");
    too_early.get("m/catalogs/c").ok();
    sign(&server.site.serve(&[
        ("NUNATAK_SECRET_KEY", &new),
        ("NUNATAK_PREVIOUS_SECRET_KEY", &old),
    ]))
    .ok();
    sign(&server.site.serve(&[("NUNATAK_SECRET_KEY", &new)])).ok();

    let shown = ["m/catalogs", "/v1/config?warehouse=c", "m/audit"]
        .map(|path| server.get(path).ok().to_string())
        .concat();
    assert!(
        ![
            shown,
            signed.to_string(),
            server.process.output(),
            too_early.process.output()
        ]
        .concat()
        .contains("hunter2")
    );
}

#[test]
fn local_storage_is_checked_and_has_nothing_to_delegate() {
    let server = Server::start();
    let check = server
        .post("m/catalogs/default/storage-check", json!({}))
        .ok();
    assert_eq!(
        each(&check["steps"], "status"),
        json!(["passed", "passed", "passed", "skipped", "skipped", "passed"])
    );
    assert_eq!(server.site.warehouse().read_dir().unwrap().count(), 0);
    server.create_table("t", json!({}));
    assert_eq!(
        server.get("namespaces/ns/tables/t/credentials").ok(),
        json!({"storage-credentials": []})
    );
}
