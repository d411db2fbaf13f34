//! Which files a table still needs, and which an expired snapshot releases.

use std::fs;

use nunatak_catalog::ErrorKind;
use nunatak_manifests::{Reachable, files_in, manifests_in};
use nunatak_storage::Location;
use serde_json::json;

use crate::support::{DELETED, File, Table, assert_fails, cut_last_block, data, local};

/// Snapshot 1 adds `gone` and `moved`, and snapshot 2 adds `kept`. Snapshot 3 replaces the first
/// manifest with one that marks `gone` as deleted.
fn overwritten() -> Table {
    let mut table = Table::simple(2);
    table.commit(&[data("gone"), data("moved")]);
    table.commit(&[data("kept")]);
    table.listed.pop();
    let gone = File {
        status: DELETED,
        ..data("gone")
    };
    table.commit(&[gone, data("moved")]);
    table
}

#[tokio::test]
async fn an_expired_snapshot_releases_once_what_no_other_needs() {
    let table = overwritten();
    let reader = table.reader();
    let mut reachable = Reachable::new(&reader);
    reachable.add_snapshot(&table.snapshot()).await.unwrap();

    let released = reachable.release(&table.list_path(2)).await.unwrap();
    assert_eq!(released.content, [table.path("gone")]);
    assert_eq!(released.manifests, [table.manifest_path(1, 0)]);
    assert_eq!(released.list, Some(table.list_path(2)));

    let released = reachable.release(&table.list_path(1)).await.unwrap();
    assert!(released.content.is_empty() && released.manifests.is_empty());
    assert_eq!(released.list, Some(table.list_path(1)));

    let released = reachable.release(&table.list_path(3)).await.unwrap();
    assert!(released.content.is_empty() && released.list.is_none());
}

#[tokio::test]
async fn an_interrupted_clean_up_goes_on_without_the_files_that_are_gone() {
    let table = overwritten();
    fs::remove_file(local(&table.manifest_path(1, 0))).unwrap();
    fs::remove_file(local(&table.list_path(1))).unwrap();
    let reader = table.reader();
    let mut reachable = Reachable::new(&reader);
    reachable.add_snapshot(&table.snapshot()).await.unwrap();

    let released = reachable.release(&table.list_path(1)).await.unwrap();
    assert_eq!(released.list, None);
    let released = reachable.release(&table.list_path(2)).await.unwrap();
    assert!(released.content.is_empty() && released.manifests.is_empty());
    assert_eq!(released.list, Some(table.list_path(2)));
}

#[tokio::test]
async fn a_needed_list_or_manifest_that_is_incomplete_is_an_error() {
    let table = overwritten();
    let reader = table.reader();
    let add = async || {
        Reachable::new(&reader)
            .add_snapshot(&table.snapshot())
            .await
    };
    cut_last_block(&table.manifest_path(3, 0));
    assert_fails(add().await, ErrorKind::BadRequest, "its list says 1");
    fs::remove_file(local(&table.manifest_path(3, 0))).unwrap();
    assert_fails(add().await, ErrorKind::NotFound, "m-3-0.avro");
    cut_last_block(&table.list_path(3));
    assert_fails(add().await, ErrorKind::BadRequest, "summary says 2");
}

#[tokio::test]
async fn a_file_is_recognised_however_its_folder_is_spelled() {
    let long = "00000-0-f79c3e09-677c-4bbd-a479-3f349cb785e7.parquet";
    let mut table = Table::simple(2);
    let elsewhere = format!("{}-alias/foreign", table.location);
    table.commit(&[data(long), data("day=1/short"), data(elsewhere)]);
    let reader = table.reader();
    let mut reachable = Reachable::new(&reader);
    reachable.add_snapshot(&table.snapshot()).await.unwrap();

    assert!(reachable.holds(&table.path(&format!("other/{long}"))));
    assert!(reachable.holds(&table.path("day=1/short").replace("file://", "file:")));
    assert!(!reachable.holds(&table.path("day=2/short")));
    // A path outside the table's folders may be another spelling of any of them.
    assert!(reachable.holds(&table.path("day=2/foreign")));

    let orphan = table.path("orphan");
    assert_eq!(reachable.claim(&orphan), Some(orphan.clone()));
    assert_eq!(reachable.claim(&orphan), None);
}

#[test]
fn metadata_keeps_its_own_file_and_those_in_its_log() {
    let mut table = Table::simple(2);
    let [old, new, stray] = ["old", "new", "stray"].map(|name| table.path(name));
    table.json["metadata-log"] = json!([{"metadata-file": old, "timestamp-ms": 0}]);
    let reader = table.reader();
    let mut reachable = Reachable::new(&reader);
    reachable.add_metadata(&table.metadata(), &new);
    assert!(reachable.holds(&old) && reachable.holds(&new));
    assert!(!reachable.holds(&stray));
}

#[tokio::test]
async fn the_paths_in_a_manifest_include_removed_files() {
    let table = overwritten();
    let list = Location::parse(&table.list_path(3)).unwrap();
    let manifests = manifests_in(&table.storage, &list).await.unwrap();
    assert_eq!(manifests, [3, 2].map(|id| table.manifest_path(id, 0)));
    let manifest = Location::parse(&manifests[0]).unwrap();
    let files = files_in(&table.storage, &manifest).await.unwrap();
    assert_eq!(files, ["gone", "moved"].map(|name| table.path(name)));
}
