//! What is particular to Hadoop's directory layout.

use std::fs;
use std::io::Write;

use flate2::write::GzEncoder;
use nunatak_catalog::ErrorKind::{
    AlreadyExists, BadRequest, Forbidden, NamespaceNotEmpty, NoSuchNamespace, NoSuchTable,
    NoSuchView, Unsupported,
};
use nunatak_catalog::{Kind, Purge, Snapshots};
use serde_json::json;

use crate::support::{Client, Site, assert_refused, table};

/// The name of the current metadata file of `ns.t`.
async fn version(client: &Client) -> String {
    let file = client.file("ns.t").await;
    file.rsplit('/').next().unwrap().to_owned()
}

#[tokio::test]
async fn a_stale_missing_or_edited_hint_changes_nothing() {
    let site = Site::new();
    let client = site.client(site.hadoop()).with_table().await;
    for key in ["a", "b", "c"] {
        client.set("ns.t", key, "v").await.unwrap();
    }
    let metadata = site.path("ns/t/metadata");
    let hint = metadata.join("version-hint.text");
    assert_eq!(fs::read_to_string(&hint).unwrap(), "4");

    // This leaves a gap, at which probing upward from the hint would stop.
    fs::remove_file(metadata.join("v3.metadata.json")).unwrap();
    let hints: [&[u8]; 9] = [
        b"1",
        b"3",
        b"99",
        b"0",
        b"-1",
        b"",
        b"four",
        b"\xef\xbb\xbf 4\r\n",
        &[0xff; 5000],
    ];
    for text in hints {
        fs::write(&hint, text).unwrap();
        assert_eq!(version(&client).await, "v4.metadata.json", "{text:?}");
    }

    fs::remove_file(&hint).unwrap();
    let compressed = fs::File::create(metadata.join("v5.metadata.json.gz")).unwrap();
    let mut encoder = GzEncoder::new(compressed, flate2::Compression::default());
    encoder
        .write_all(&fs::read(metadata.join("v4.metadata.json")).unwrap())
        .unwrap();
    encoder.finish().unwrap();
    assert_eq!(version(&client).await, "v5.metadata.json.gz");

    client.set("ns.t", "d", "v").await.unwrap();
    assert_eq!(version(&client).await, "v6.metadata.json");
    assert_eq!(fs::read_to_string(&hint).unwrap(), "6");
}

#[tokio::test]
async fn files_that_others_replace_are_never_served_from_memory_or_unchecked() {
    let site = Site::new();
    let client = site.client(site.hadoop()).with_table().await;
    let file = site.path("ns/t/metadata/v1.metadata.json");
    let mut metadata = client.metadata("ns.t").await;
    metadata["properties"] = json!({"edited": "yes"});
    fs::write(&file, metadata.to_string()).unwrap();
    assert_eq!(
        client.metadata("ns.t").await["properties"],
        json!({"edited": "yes"})
    );

    fs::write(&file, r#"{"half": "#).unwrap();
    let error = client.load("ns.t").await.unwrap_err();
    assert!(error.message.contains("damaged"), "{error}");

    fs::rename(&file, file.with_file_name("00000-a.metadata.json")).unwrap();
    assert_refused(
        client.load("ns.t").await,
        BadRequest,
        "another kind of catalog",
    );
    assert_refused(
        client.create("ns.t").await,
        BadRequest,
        "another kind of catalog",
    );
}

#[tokio::test]
async fn a_name_cannot_leave_its_folder_or_take_anothers() {
    let site = Site::new();
    let client = site.client(site.hadoop()).with_table().await;
    for name in ["ns.full", "ns.empty", "ns.empty.data"] {
        client.create_namespace(name).await.unwrap();
    }
    client.create("ns.full.inner").await.unwrap();

    for name in ["ns.full", "ns.empty"] {
        assert_refused(
            client.create(name).await,
            AlreadyExists,
            "Namespace with same name",
        );
    }
    for name in [
        "ns.a/b",
        "ns/full.x",
        "ns.metadata",
        "ns._delta_log",
        "ns._nunatak-check-0123456789abcdef",
    ] {
        assert_refused(client.create(name).await, BadRequest, "Invalid name");
    }
    assert_refused(client.create("ns.t.x").await, NoSuchNamespace, "ns.t");
    assert_refused(client.load("ns.full/inner").await, NoSuchTable, "inner");
    assert_refused(
        client.create_namespace("ns.t").await,
        AlreadyExists,
        "a table's files",
    );
}

#[tokio::test]
async fn a_table_writes_only_in_its_own_folder() {
    let site = Site::new();
    let client = site.client(site.hadoop()).with_table().await;
    let elsewhere = format!("{}/elsewhere", site.warehouse);

    let created = client
        .create_with("ns.u", json!({"location": elsewhere}))
        .await;
    assert_refused(created, BadRequest, "cannot choose its location");
    let relocation = json!({"updates": [{"action": "set-location", "location": elsewhere}]});
    assert_refused(
        client.commit("ns.t", relocation).await,
        BadRequest,
        "cannot choose its location",
    );
    assert_refused(
        client.set("ns.t", "write.metadata.path", &elsewhere).await,
        BadRequest,
        "cannot set",
    );
    assert_refused(
        client.set("ns.t", "write.data.path", &elsewhere).await,
        Forbidden,
        "outside",
    );

    let inside = format!("{}/ns/t/files", site.warehouse);
    client
        .set("ns.t", "write.data.path", &inside)
        .await
        .unwrap();
}

#[tokio::test]
async fn a_drop_without_purge_sets_the_versions_aside() {
    let site = Site::new();
    let client = site.client(site.hadoop()).with_table().await;
    client.set("ns.t", "k", "v").await.unwrap();
    client
        .0
        .remove(Kind::Table, &table("ns.t"), Purge::KeepFiles)
        .await
        .unwrap();

    let mut left = fs::read_dir(site.path("ns/t/metadata")).unwrap();
    let aside = left.next().unwrap().unwrap();
    assert!(left.next().is_none());
    assert!(aside.file_name().to_string_lossy().starts_with("dropped-"));
    for name in ["v1.metadata.json", "v2.metadata.json"] {
        assert!(aside.path().join(name).is_file(), "{name}");
    }
    assert!(client.namespaces(Some("ns")).await.is_empty());
    assert_refused(
        client.drop_namespace("ns").await,
        NamespaceNotEmpty,
        "a dropped table",
    );
}

#[tokio::test]
async fn a_purge_sweeps_the_folder_unless_an_earlier_table_left_files_there() {
    let site = Site::new();
    let client = site.client(site.hadoop()).with_table().await;
    client.create("ns.alone").await.unwrap();
    client
        .0
        .remove(Kind::Table, &table("ns.t"), Purge::KeepFiles)
        .await
        .unwrap();
    client.create("ns.t").await.unwrap();
    for name in ["ns.alone", "ns.t"] {
        client
            .0
            .remove(Kind::Table, &table(name), Purge::DeleteFiles)
            .await
            .unwrap();
    }

    let purges = site.ledger.purges.lock().unwrap();
    let swept: Vec<_> = purges
        .iter()
        .map(|purge| purge.sweep.clone().unwrap().folders)
        .collect();
    let alone = format!("{}/ns/alone", site.warehouse);
    assert_eq!(
        swept,
        [
            vec![format!("{alone}/data"), format!("{alone}/metadata")],
            vec![]
        ]
    );
}

#[tokio::test]
async fn a_folder_with_a_delta_log_is_a_generic_table() {
    let site = Site::new();
    let client = site.client(site.hadoop()).with_table().await;
    fs::create_dir_all(site.path("ns/d/_delta_log")).unwrap();
    fs::write(site.path("ns/d/_delta_log/00000000000000000000.json"), "{}").unwrap();

    assert_eq!(client.list(Kind::Generic, "ns").await, ["d"]);
    assert_eq!(client.list(Kind::Table, "ns").await, ["t"]);
    assert!(client.namespaces(Some("ns")).await.is_empty());
    assert_refused(client.create("ns.d").await, AlreadyExists, "ns.d");

    let generic = client.0.directory().generic_tables().unwrap();
    let loaded = generic.load_generic(&table("ns.d")).await.unwrap();
    assert_eq!(
        loaded.record.base_location,
        Some(format!("{}/ns/d", site.warehouse))
    );
    assert_refused(
        generic.drop_generic(&table("ns.d")).await,
        Unsupported,
        "cannot",
    );
}

#[tokio::test]
async fn what_the_layout_cannot_do_is_refused_in_the_catalogs_name() {
    let site = Site::new();
    let client = site.client(site.hadoop()).with_table().await;
    assert_refused(
        client.rename("ns.t", "ns.u").await,
        Unsupported,
        "Catalog ext: ",
    );
    assert_refused(
        client.0.unregister(&table("ns.t")).await,
        Unsupported,
        "Catalog ext: ",
    );
    // Engines look for a view whenever they find no table, so this is no error of the catalog's.
    let view = client
        .0
        .load(Kind::View, &table("ns.v"), Snapshots::All)
        .await;
    assert_refused(view, NoSuchView, "has no views");
}
