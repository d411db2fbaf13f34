//! Bad settings are refused when a connection is opened, in words that name the setting.

use std::net::TcpListener;

use nunatak_catalog::ErrorKind::{BadRequest, Forbidden};
use serde_json::{Value, from_value, json};
use tempfile::TempDir;

use crate::support::{PRIVATE_FILE, Site, assert_refused, jdbc_at, with};

fn rest(more: Value) -> Value {
    with(
        json!({"connectionType": "ICEBERG_REST", "uri": "https://catalog.invalid"}),
        more,
    )
}

fn hive(more: Value) -> Value {
    with(
        json!({"connectionType": "HIVE", "uri": "thrift://hive.invalid"}),
        more,
    )
}

fn login(kind: &str) -> Value {
    json!({"authenticationParameters": {"authenticationType": kind}})
}

fn property(key: &str, value: &str) -> Value {
    json!({"properties": {key: value}})
}

#[test]
fn a_missing_or_malformed_setting_is_named() {
    let site = Site::new();
    let nessie = json!({"connectionType": "NESSIE", "uri": "https://nessie.invalid"});
    for (connection, words) in [
        (
            json!({"connectionType": "BIGQUERY"}),
            "use one of GLUE, HADOOP",
        ),
        (json!({"connectionType": "ICEBERG_REST"}), "needs uri"),
        (json!({"connectionType": "JDBC"}), "needs remoteCatalogName"),
        (
            json!({"connectionType": "UNITY", "uri": "https://unity.invalid"}),
            "needs remoteCatalogName",
        ),
        (
            with(nessie.clone(), json!({"reference": "a/../b"})),
            "a branch or a tag",
        ),
        (with(nessie, login("OAUTH")), "needs tokenUri"),
        (
            with(site.hadoop(), login("BEARER")),
            "authenticationType IMPLICIT",
        ),
        (
            with(site.hadoop(), property("suppress-permission-error", "yes")),
            "true or false",
        ),
        (
            with(site.jdbc(), property("jdbc.schema-version", "V2")),
            "V0 or V1",
        ),
        (hive(json!({"uri": "http://hive.invalid"})), "thrift://"),
        (hive(login("BASIC")), "IMPLICIT or KERBEROS"),
        (
            hive(json!({"properties": {
                "metastore.sasl.enabled": "true",
                "hadoop.rpc.protection": "secrecy",
            }})),
            "authentication, integrity or privacy",
        ),
        (
            hive(property("metastore.catalog.default", "spark")),
            "a Hive catalog other than the default one",
        ),
        (
            hive(property(
                "hive.metastore.client.thrift.transport.mode",
                "http",
            )),
            "Thrift over HTTP",
        ),
        (rest(json!({"preset": "other"})), "S3_TABLES"),
        (rest(property("header.Host", "x")), "header.Host"),
        (
            rest(property("nunatak.timeout-seconds", "0")),
            "nunatak.timeout-seconds",
        ),
        (
            rest(property("nunatak.max-concurrency", "65536")),
            "nunatak.max-concurrency",
        ),
        (
            rest(property("nunatak.pass-credentials-to", "all")),
            "writers, readers or nobody",
        ),
        (rest(login("OAUTH")), "clientSecret"),
        (
            rest(login("BEARER")),
            "either bearerToken or bearerTokenFile",
        ),
        (rest(login("BASIC")), "needs username"),
    ] {
        assert_refused(site.open(connection), BadRequest, words);
    }
}

#[test]
fn a_malformed_jdbc_address_is_refused() {
    let site = Site::new();
    for (uri, words) in [
        ("jdbc:sqlite::memory:", "uri must look like"),
        ("jdbc:sqlite:relative.db", "uri must look like"),
        ("jdbc:oracle://db.invalid/x", "uri must look like"),
        ("jdbc:mysql://db.invalid?user=u", "uri must look like"),
        (
            "jdbc:mysql:loadbalance://db.invalid/x",
            "uri must look like",
        ),
        ("jdbc:mysql://db.invalid/x", "needs username"),
        (
            "jdbc:mariadb://db.invalid/x?user=u&sslMode=perhaps",
            "unknown sslMode",
        ),
        (
            "mysql+pymysql://u@db.invalid/x?unix_socket=s",
            "not this unix_socket",
        ),
        (
            "jdbc:postgresql://a.invalid,b.invalid/x?user=u",
            "uri must look like",
        ),
        ("jdbc:postgresql://db.invalid/x", "needs username"),
        (
            "jdbc:postgresql://db.invalid/x?user=u&sslmode=perhaps",
            "unknown sslmode",
        ),
        (
            "jdbc:postgresql://db.invalid/x?user=u&sslkey=k",
            "not this sslkey",
        ),
        (
            "jdbc:postgresql://db.invalid/x?user=u&currentSchema=a%20b",
            "not this currentSchema",
        ),
    ] {
        assert_refused(site.open(jdbc_at(uri)), BadRequest, words);
    }
}

#[test]
fn a_password_in_an_address_is_refused_and_not_quoted() {
    let site = Site::new();
    for connection in [
        jdbc_at("jdbc:postgresql://db.invalid/x?password=hunter2"),
        jdbc_at("jdbc:mysql://db.invalid/x?password=hunter2"),
        rest(json!({"uri": "https://me:hunter2@catalog.invalid"})),
        hive(json!({"uri": "thrift://me:hunter2@hive.invalid"})),
    ] {
        let error = site.open(connection).err().unwrap();
        assert_eq!(error.kind, BadRequest);
        assert!(!error.message.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_loopback_address_has_to_be_allowed() {
    let site = Site::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    for connection in [
        jdbc_at(&format!("jdbc:postgresql://{address}/x?user=u")),
        jdbc_at(&format!("jdbc:mysql://{address}/x?user=u")),
        rest(json!({"uri": format!("http://{address}")})),
        hive(json!({"uri": format!("thrift://{address}")})),
    ] {
        assert_refused(site.open(connection), Forbidden, "NUNATAK_ALLOW_HOSTS");
    }
}

#[test]
fn a_file_has_to_be_in_an_allowed_folder_and_not_the_servers_own() {
    let site = Site::new();
    let outside = TempDir::new().unwrap();
    let file = outside.path().join("file").display().to_string();
    assert_refused(
        site.open(jdbc_at(&format!("sqlite:{file}"))),
        Forbidden,
        "NUNATAK_ALLOW_PATHS",
    );

    let token = json!({"authenticationType": "BEARER", "bearerTokenFile": file});
    let connection = rest(json!({"authenticationParameters": token}));
    assert_refused(site.open(connection), BadRequest, "NUNATAK_ALLOW_PATHS");

    let own = site.folder.path().join(PRIVATE_FILE);
    let connection = jdbc_at(&format!("sqlite:{}", own.display()));
    assert_refused(site.open(connection), Forbidden, "the server's own files");
}

#[test]
fn only_some_upstreams_ignore_case() {
    let ignores_case = |connection: Value| {
        let factory = nunatak_federation::factory(connection["connectionType"].as_str().unwrap());
        factory
            .unwrap()
            .ignores_case(&from_value(connection).unwrap())
    };
    for kind in ["GLUE", "HIVE", "UNITY"] {
        assert!(ignores_case(json!({"connectionType": kind})), "{kind}");
    }
    for kind in ["HADOOP", "JDBC", "NESSIE", "ICEBERG_REST"] {
        assert!(!ignores_case(json!({"connectionType": kind})), "{kind}");
    }
    assert!(ignores_case(rest(json!({"preset": "lakekeeper"}))));
    assert!(!ignores_case(rest(json!({"preset": "POLARIS"}))));
}
