//! Tests how the server keeps the reports that engines send on their scans and commits.

use crate::support::*;

const SEND: &str = "namespaces/ns/tables/t/metrics";

fn read(client: &Client, catalog: &str, query: &str) -> Value {
    client
        .get(&format!("m/catalogs/{catalog}/{SEND}{query}"))
        .ok()["reports"]
        .take()
}

#[test]
fn the_latest_of_each_type_are_kept_until_the_table_is_dropped() {
    let server = Server::start();
    server.create_jdbc_catalog();
    server
        .put(
            "m/catalogs/old/catalog-roles/catalog_admin/grants",
            grant("", "TABLE_WRITE_DATA"),
        )
        .expect(201);
    server.at("old").create_namespace(&["ns"]);
    for catalog in ["default", "old"] {
        let client = server.at(catalog);
        client
            .post(SEND, json!({"report-type": "scan-report"}))
            .refused(404, "NoSuchTableException");
        client.create_table("t", json!({}));
        client
            .post(
                SEND,
                json!({"report-type": "commit-report", "operation": "append"}),
            )
            .expect(204);
        for id in 0..103 {
            client
                .post(
                    SEND,
                    json!({"report-type": "scan-report", "snapshot-id": i64::MAX - id}),
                )
                .expect(204);
        }
        let scans = each(
            &each(&read(&server, catalog, "?reportType=scan-report"), "report"),
            "snapshot-id",
        );
        assert_eq!(
            scans,
            (3..103).rev().map(|id| i64::MAX - id).collect::<Value>()
        );
        let oldest = &read(&server, catalog, "")[100];
        assert_eq!(
            [
                &oldest["principal"],
                &oldest["reportType"],
                &oldest["report"]
            ],
            [
                &json!("root"),
                &json!("commit-report"),
                &json!({"operation": "append"})
            ]
        );

        client.delete("namespaces/ns/tables/t").expect(204);
        server
            .get(&format!("m/catalogs/{catalog}/{SEND}"))
            .refused(404, "NoSuchTableException");
        client.create_table("t", json!({}));
        assert_eq!(read(&server, catalog, ""), json!([]));
    }
    server
        .post(SEND, json!({"report-type": "x"}))
        .refused(400, "report-type");
}

#[test]
fn a_report_is_kept_without_secrets_and_without_what_is_too_large() {
    let server = Server::start();
    server.create_table("t", json!({}));
    let metrics = json!({"result-data-files": {"unit": "count", "value": 3}});
    let report = json!({
        "report-type": "scan-report",
        "metrics": metrics,
        "metadata": {"engine-name": "a\0b", "s3.secret-access-key": "hush"},
        "filter": (0..126).fold(json!(true), |child, _| json!({"child": child})),
        "projected-field-names": vec!["column"; 5000],
    });
    server.post(SEND, report).expect(204);
    let kept = &read(&server, "default", "")[0];
    assert_eq!(
        kept["report"],
        json!({"metrics": metrics, "metadata": {"engine-name": "a\0b"}})
    );
    assert_eq!(kept["omitted"], json!(["filter", "projected-field-names"]));
}
