//! What is particular to JDBC catalogs.

use nunatak_catalog::ErrorKind::{
    AlreadyExists, BadGateway, BadRequest, CommitFailed, Forbidden, NamespaceNotEmpty,
    NoSuchNamespace, NoSuchTable,
};
use nunatak_catalog::{Kind, Namespace, Operation, PageRequest};
use serde_json::{Value, from_value, json};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Executor, SqliteConnection};

use crate::support::{
    Client, Site, assert_refused, jdbc_at, namespace, property_changes, schema, set_property,
    table, with,
};

/// Connects as another engine that uses the catalog's tables would.
async fn direct(site: &Site) -> SqliteConnection {
    let options = SqliteConnectOptions::new().filename(site.database());
    options.connect().await.unwrap()
}

fn with_property(connection: Value, key: &str, value: &str) -> Value {
    with(connection, json!({"properties": {key: value}}))
}

async fn has_views(client: &Client) -> bool {
    let lacking = client.0.unsupported().await.unwrap();
    !lacking.contains(&Operation::List(Kind::View))
}

#[tokio::test]
async fn a_row_names_the_current_and_the_previous_file() {
    let site = Site::new();
    let client = site.client(site.jdbc()).with_table().await;
    let first = client.file("ns.t").await;
    client.set("ns.t", "k", "v").await.unwrap();

    let sql = "SELECT metadata_location, previous_metadata_location FROM iceberg_tables
               WHERE catalog_name = 'c' AND table_namespace = 'ns' AND table_name = 't'
               AND iceberg_type = 'TABLE'";
    let files: (String, String) = sqlx::query_as(sql)
        .fetch_one(&mut direct(&site).await)
        .await
        .unwrap();
    assert_eq!(files, (client.file("ns.t").await, first));
}

#[tokio::test]
async fn a_rename_moves_the_row_and_no_file() {
    let site = Site::new();
    let client = site.client(site.jdbc()).with_table().await;
    client.create_namespace("other").await.unwrap();
    client.create("other.taken").await.unwrap();
    let file = client.file("ns.t").await;

    assert_refused(
        client.rename("ns.t", "other.taken").await,
        AlreadyExists,
        "Cannot rename",
    );
    assert_refused(
        client.rename("ns.t", "absent.t").await,
        NoSuchNamespace,
        "absent",
    );
    site.ledger.take_lines();
    client.rename("ns.t", "other.u").await.unwrap();

    assert_eq!(
        site.ledger.take_lines(),
        ["announced", "renamed ns.t to other.u"]
    );
    assert_eq!(client.file("other.u").await, file);
    assert_refused(client.rename("ns.t", "ns.v").await, NoSuchTable, "ns.t");
}

#[tokio::test]
async fn a_transaction_commits_to_all_tables_or_to_none() {
    let site = Site::new();
    let client = site.client(site.jdbc()).with_table().await;
    client.create("ns.u").await.unwrap();
    let changes = ["ns.t", "ns.u"].map(|name| (table(name), set_property("k", "v")));

    // The second row cannot be updated, as if another writer always got there first.
    let mut database = direct(&site).await;
    let trigger = "CREATE TRIGGER contended BEFORE UPDATE ON iceberg_tables
                   WHEN old.table_name = 'u' BEGIN SELECT RAISE(IGNORE); END";
    database.execute(trigger).await.unwrap();
    let before = client.file("ns.t").await;
    assert_refused(
        client.0.commit_transaction(&changes).await,
        CommitFailed,
        "",
    );
    assert_eq!(client.file("ns.t").await, before);

    database.execute("DROP TRIGGER contended").await.unwrap();
    client.0.commit_transaction(&changes).await.unwrap();
    for name in ["ns.t", "ns.u"] {
        assert_eq!(client.metadata(name).await["properties"]["k"], "v");
    }
}

#[tokio::test]
async fn views_and_tables_share_names_and_are_listed_apart() {
    let site = Site::new();
    let client = site.client(site.jdbc()).with_table().await;
    let version = json!({
        "version-id": 1, "timestamp-ms": 1, "schema-id": 0, "summary": {},
        "default-namespace": ["ns"],
        "representations": [{"type": "sql", "sql": "SELECT 1", "dialect": "spark"}],
    });
    let request = json!({"name": "v", "schema": schema(), "view-version": version});
    client
        .0
        .create_view(&table("ns.v"), &from_value(request).unwrap())
        .await
        .unwrap();

    assert_eq!(client.list(Kind::View, "ns").await, ["v"]);
    assert_eq!(client.list(Kind::Table, "ns").await, ["t"]);
    assert_refused(
        client.create("ns.v").await,
        AlreadyExists,
        "View with same name",
    );
}

#[tokio::test]
async fn no_table_takes_the_folder_of_a_table_a_namespace_or_the_catalog() {
    let site = Site::new();
    let client = site.client(site.jdbc()).with_table().await;
    let metadata = client.metadata("ns.t").await;
    let taken = metadata["location"].as_str().unwrap();
    let create_at = async |location: String| {
        client
            .create_with("ns.u", json!({"location": location}))
            .await
    };

    assert_refused(
        create_at(format!("{taken}/data")).await,
        Forbidden,
        "overlaps",
    );
    assert_refused(
        create_at(format!("{}/ns", site.warehouse)).await,
        Forbidden,
        "overlaps",
    );
    assert_refused(
        create_at(site.warehouse.to_string()).await,
        Forbidden,
        "whole catalog",
    );
    create_at(format!("{}/free", site.warehouse)).await.unwrap();
}

#[tokio::test]
async fn v0_stays_v0_until_someone_upgrades_it() {
    let site = Site::new();
    let file = site.database().display().to_string();
    let old = site.client(with_property(site.jdbc(), "jdbc.schema-version", "V0"));
    let old = old.with_table().await;
    let plain = site.client(jdbc_at(&format!("sqlite:///{file}")));
    assert!(!has_views(&old).await);
    assert!(!has_views(&plain).await);

    // A backend serves one request and asks for the version once, so each look takes a new one.
    let running = site.open(site.jdbc()).unwrap();
    let request = || Client(running.catalog(site.context()));
    assert!(!has_views(&request()).await);
    let new = with_property(
        jdbc_at(&format!("sqlite:{file}")),
        "jdbc.schema-version",
        "V1",
    );
    assert!(has_views(&site.client(new)).await);
    assert!(has_views(&request()).await);
    request().load("ns.t").await.unwrap();

    let still_v0 = with_property(site.jdbc(), "jdbc.schema-version", "V0");
    assert!(has_views(&site.client(still_v0)).await);
}

#[tokio::test]
async fn the_tables_are_not_created_if_the_connection_says_so() {
    let site = Site::new();
    let client = site.client(with_property(
        site.jdbc(),
        "jdbc.init-catalog-tables",
        "false",
    ));
    assert_refused(
        client.create_namespace("ns").await,
        BadGateway,
        "no table iceberg_tables",
    );
}

#[tokio::test]
async fn namespaces_are_implied_and_catalogs_kept_apart() {
    let site = Site::new();
    let client = site.client(site.jdbc());
    let directory = client.0.directory();
    client.create_namespace("a_").await.unwrap();
    let rows =
        "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location)
                VALUES ('c', 'ab.c.d', 't', '/x'), ('another', 'theirs', 't', '/y')";
    direct(&site).await.execute(rows).await.unwrap();

    assert_eq!(client.namespaces(None).await, ["a_", "ab"]);
    assert_eq!(client.namespaces(Some("ab")).await, ["ab.c"]);
    assert!(client.namespaces(Some("a_")).await.is_empty());
    for level in ["ab.c", "AB", "a%"] {
        let name = Namespace::new([level]).unwrap();
        assert_refused(
            directory.load_namespace(&name).await,
            NoSuchNamespace,
            level,
        );
    }
    assert_refused(
        client.drop_namespace("ab").await,
        NamespaceNotEmpty,
        "holds",
    );

    let dotted = Namespace::new(["x.y"]).unwrap();
    assert_refused(
        directory.create_namespace(&dotted, [].into()).await,
        BadRequest,
        "cannot hold a dot",
    );
    let long = property_changes(json!({"updates": {"k": "v".repeat(1001)}}));
    assert_refused(
        directory.update_namespace(&namespace("a_"), &long).await,
        BadRequest,
        "at most 1000",
    );
}

#[cfg(unix)]
#[tokio::test]
async fn the_path_is_checked_again_for_a_new_connection() {
    let site = Site::new();
    let link = site.folder.path().join("later-a-link");
    let client = site.client(jdbc_at(&format!("sqlite:{}/catalog.db", link.display())));

    let outside = tempfile::TempDir::new().unwrap();
    std::os::unix::fs::symlink(outside.path(), &link).unwrap();

    let listing = client
        .0
        .directory()
        .list_namespaces(None, &PageRequest::default())
        .await;
    assert_refused(listing, Forbidden, "NUNATAK_ALLOW_PATHS");
    assert!(!outside.path().join("catalog.db").exists());
}
