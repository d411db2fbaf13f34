//! What holds for every backend. Each test runs once on Hadoop's and once on JDBC's.

use futures_util::future::join_all;
use nunatak_api_spec::management::StepStatus;
use nunatak_catalog::ErrorKind::{
    AlreadyExists, CommitFailed, Forbidden, NamespaceNotEmpty, NoSuchNamespace, NoSuchTable,
};
use nunatak_catalog::{Kind, PageRequest, Purge};
use serde_json::{Value, json};

use crate::support::{Site, assert_refused, namespace, property_changes, table};

macro_rules! on_each_backend {
    ($($test:ident),+ $(,)?) => {
        on_each_backend!(@ hadoop: $($test),+);
        on_each_backend!(@ jdbc: $($test),+);
    };
    (@ $backend:ident: $($test:ident),+) => {
        mod $backend {
            $(#[tokio::test]
            async fn $test() {
                let site = super::Site::new();
                super::$test(&site, site.$backend()).await;
            })+
        }
    };
}

on_each_backend!(
    namespaces_nest_and_are_dropped_only_when_empty,
    namespace_properties_are_set_and_removed,
    a_commit_is_seen_by_another_replica,
    a_taken_name_or_a_missing_namespace_is_refused,
    a_failed_requirement_changes_nothing,
    racing_replicas_lose_no_commit,
    listings_come_in_pages,
    a_drop_frees_the_name_and_only_a_purge_is_recorded,
    the_ledger_hears_of_changes_and_not_of_reads,
    no_table_takes_the_folder_of_a_managed_one,
    the_connection_check_loads_a_table,
);

async fn namespaces_nest_and_are_dropped_only_when_empty(site: &Site, connection: Value) {
    let client = site.client(connection);
    for name in ["b", "a", "a.inner"] {
        client.create_namespace(name).await.unwrap();
    }
    assert_eq!(client.namespaces(None).await, ["a", "b"]);
    assert_eq!(client.namespaces(Some("a")).await, ["a.inner"]);
    assert_refused(client.create_namespace("a").await, AlreadyExists, "a");
    assert_refused(client.create_namespace("c.d").await, NoSuchNamespace, ": c");

    assert_refused(client.drop_namespace("a").await, NamespaceNotEmpty, "holds");
    client.drop_namespace("a.inner").await.unwrap();
    client.drop_namespace("a").await.unwrap();
    assert_eq!(client.namespaces(None).await, ["b"]);
    assert_refused(client.drop_namespace("a").await, NoSuchNamespace, ": a");
}

async fn namespace_properties_are_set_and_removed(site: &Site, connection: Value) {
    let client = site.client(connection);
    let directory = client.0.directory();
    let name = namespace("ns");
    let initial = [("old".into(), "1".into())].into();
    directory.create_namespace(&name, initial).await.unwrap();

    let changes = property_changes(json!({"updates": {"new": "2"}, "removals": ["old", "never"]}));
    let outcome = directory.update_namespace(&name, &changes).await.unwrap();
    assert_eq!(outcome.updated, ["new"]);
    assert_eq!(outcome.removed, ["old"]);
    assert_eq!(outcome.missing, ["never"]);

    let loaded = directory.load_namespace(&name).await.unwrap();
    let location = format!("{}/ns", site.warehouse);
    assert_eq!(
        json!(loaded.properties),
        json!({"location": location, "new": "2"})
    );
}

async fn a_commit_is_seen_by_another_replica(site: &Site, connection: Value) {
    let writer = site.client(connection.clone()).with_table().await;
    let reader = site.client(connection);
    let first = reader.file("ns.t").await;

    let committed = writer.set("ns.t", "k", "v").await.unwrap();

    assert_eq!(Some(reader.file("ns.t").await), committed.file);
    let metadata = reader.metadata("ns.t").await;
    assert_eq!(metadata["properties"]["k"], "v");
    assert_eq!(metadata["metadata-log"][0]["metadata-file"], first);
}

async fn a_taken_name_or_a_missing_namespace_is_refused(site: &Site, connection: Value) {
    let client = site.client(connection).with_table().await;
    assert_refused(client.create("ns.t").await, AlreadyExists, "ns.t");
    assert_refused(client.create("other.t").await, NoSuchNamespace, "other");
    assert_refused(client.load("ns.u").await, NoSuchTable, "ns.u");
    assert_refused(client.set("ns.u", "k", "v").await, NoSuchTable, "ns.u");
    assert_refused(
        client.drop_namespace("ns").await,
        NamespaceNotEmpty,
        "tables",
    );
}

async fn a_failed_requirement_changes_nothing(site: &Site, connection: Value) {
    let client = site.client(connection).with_table().await;
    let before = client.file("ns.t").await;
    let request = json!({
        "requirements": [{"type": "assert-current-schema-id", "current-schema-id": 7}],
        "updates": [{"action": "set-properties", "updates": {"k": "v"}}],
    });
    assert_refused(client.commit("ns.t", request).await, CommitFailed, "schema");
    assert_eq!(client.file("ns.t").await, before);
}

async fn racing_replicas_lose_no_commit(site: &Site, connection: Value) {
    let client = site.client(connection.clone()).with_table().await;
    let keys = ["a", "b", "c", "d"];
    let commit = async |key| {
        site.client(connection.clone())
            .set("ns.t", key, "set")
            .await
    };
    for outcome in join_all(keys.map(commit)).await {
        outcome.unwrap();
    }
    let metadata = client.metadata("ns.t").await;
    for key in keys {
        assert_eq!(metadata["properties"][key], "set", "{key}");
    }
}

async fn listings_come_in_pages(site: &Site, connection: Value) {
    let client = site.client(connection).with_table().await;
    client.create("ns.b").await.unwrap();
    client.create("ns.a").await.unwrap();
    client.create_namespace("ns.aa").await.unwrap();

    let mut request = PageRequest {
        after: String::new(),
        size: Some(2),
    };
    let mut pages = Vec::new();
    loop {
        let directory = client.0.directory();
        let page = directory
            .list(Kind::Table, &namespace("ns"), &request)
            .await
            .unwrap();
        let names: Vec<_> = page.items.iter().map(|name| name.as_str()).collect();
        pages.push(names.join(" "));
        let Some(last_key) = page.last_key else { break };
        request.after = last_key;
    }
    assert_eq!(pages, ["a b", "t"]);
}

async fn a_drop_frees_the_name_and_only_a_purge_is_recorded(site: &Site, connection: Value) {
    let client = site.client(connection).with_table().await;
    client.create("ns.purged").await.unwrap();
    let folder = client.metadata("ns.purged").await["location"].clone();
    let dropped = client.metadata("ns.t").await;

    client
        .0
        .remove(Kind::Table, &table("ns.t"), Purge::KeepFiles)
        .await
        .unwrap();
    assert!(site.ledger.purges.lock().unwrap().is_empty());
    client
        .0
        .remove(Kind::Table, &table("ns.purged"), Purge::DeleteFiles)
        .await
        .unwrap();
    let purges = site.ledger.purges.lock().unwrap().clone();
    assert_eq!(purges.len(), 1);
    assert_eq!(json!(purges[0].folders), json!([folder]));

    assert!(client.list(Kind::Table, "ns").await.is_empty());
    assert_refused(client.load("ns.t").await, NoSuchTable, "ns.t");
    client.create("ns.t").await.unwrap();
    assert_ne!(
        client.metadata("ns.t").await["table-uuid"],
        dropped["table-uuid"]
    );
}

async fn the_ledger_hears_of_changes_and_not_of_reads(site: &Site, connection: Value) {
    let client = site.client(connection).with_table().await;
    let expected = ["announced", "created ns", "announced", "replaced ns.t"];
    assert_eq!(site.ledger.take_lines(), expected);

    client.load("ns.t").await.unwrap();
    client
        .create_with("ns.staged", json!({"stage-create": true}))
        .await
        .unwrap();
    assert!(site.ledger.take_lines().is_empty());

    client.set("ns.t", "k", "v").await.unwrap();
    assert_eq!(site.ledger.take_lines(), ["announced", "changed"]);
    client.create("ns.t").await.unwrap_err();
    assert_eq!(site.ledger.take_lines(), ["announced", "withdrawn"]);
}

async fn no_table_takes_the_folder_of_a_managed_one(site: &Site, connection: Value) {
    let client = site.client(connection).with_table().await;
    let location = json!({"location": format!("{}/ns/managed", site.warehouse)});
    assert_refused(
        client.create_with("ns.managed", location).await,
        Forbidden,
        "overlaps",
    );
}

async fn the_connection_check_loads_a_table(site: &Site, connection: Value) {
    let upstream = site.open(connection.clone()).unwrap();
    let status_of_load = async || {
        let report = upstream.check(site.context()).await;
        assert!(report.ok, "{report:?}");
        report
            .steps
            .iter()
            .find(|step| step.step == "load-table")
            .unwrap()
            .status
    };
    assert_eq!(status_of_load().await, StepStatus::Skipped);
    site.client(connection).with_table().await;
    assert_eq!(status_of_load().await, StepStatus::Passed);
}
