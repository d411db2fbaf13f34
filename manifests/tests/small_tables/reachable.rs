//! Which files a table still needs, and which an expired snapshot releases.

use std::collections::HashSet;
use std::fs;

use nunatak_catalog::ErrorKind;
use nunatak_manifests::{Reachable, Unneeded, files_in, manifests_in};
use nunatak_storage::Location;
use serde_json::json;
use tokio::sync::mpsc;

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

/// Returns the files that the snapshots release, in order, and the number of unreadable ones.
async fn release(
    table: &Table,
    reachable: &Reachable<'_>,
    snapshots: impl Iterator<Item = i64>,
    is_dropped: bool,
) -> (Vec<String>, usize) {
    let lists: Vec<_> = snapshots.map(|id| table.list_path(id)).collect();
    let (batches, mut received) = mpsc::channel(1);
    let send = async {
        if is_dropped {
            reachable.release_dropped(&lists, &[], batches).await
        } else {
            reachable.release_expired(&lists, batches).await
        }
    };
    let mut files = Vec::new();
    let mut unreadable = 0;
    let receive = async {
        while let Some(batch) = received.recv().await {
            match batch {
                Unneeded::Content(batch) | Unneeded::Manifests(batch) | Unneeded::Lists(batch) => {
                    assert!(batch.len() <= 1000);
                    files.extend(batch);
                }
                Unneeded::Unreadable(_) => unreadable += 1,
            }
        }
    };
    tokio::join!(send, receive).0.unwrap();
    (files, unreadable)
}

#[tokio::test]
async fn each_file_is_released_once_and_only_after_all_that_it_names() {
    let mut table = Table::simple(2);
    table.commit(&(0..2100).map(data).collect::<Vec<_>>());
    // There are more lists than one round takes. Each shares a manifest with the next, and each
    // manifest shares a file with the next.
    for number in 2..=1010 {
        table.listed.truncate(1);
        table.commit(&[data(format!("n{number}")), data(format!("n{}", number + 1))]);
    }
    let reader = table.reader();
    let reachable = Reachable::new(&reader);
    let leaving = (1..1010).collect();
    reachable
        .add_snapshots(&table.document(), leaving)
        .await
        .unwrap();
    let (files, _) = release(&table, &reachable, 1..1010, false).await;

    let mut gone = HashSet::new();
    for file in &files {
        let location = Location::parse(file).unwrap();
        let named = match location.name().split_once('-') {
            Some(("list", _)) => manifests_in(&table.storage, &location).await.unwrap(),
            Some(("m", _)) => files_in(&table.storage, &location).await.unwrap(),
            _ => Vec::new(),
        };
        let mut left = named;
        left.retain(|named| !gone.contains(named));
        let unneeded = reachable.without_needed(left).await.unwrap();
        assert!(unneeded.is_empty(), "{file} goes before {unneeded:?}");
        assert!(gone.insert(file.clone()), "{file} is released twice");
    }
    // The last two manifests stay, with their three files.
    assert_eq!(files.len(), 1009 + 1008 + 2100 + 1007);
}

#[tokio::test]
async fn an_unreadable_manifest_stays_with_its_lists_unless_the_table_is_dropped() {
    let table = overwritten();
    fs::write(local(&table.manifest_path(2, 0)), "junk").unwrap();
    let reader = table.reader();
    let expired = release(&table, &Reachable::new(&reader), 1..=2, false).await;
    let first = [
        table.path("gone"),
        table.path("moved"),
        table.manifest_path(1, 0),
        table.list_path(1),
    ];
    assert_eq!(expired, (first.to_vec(), 1));

    let (mut files, unreadable) = release(&table, &Reachable::new(&reader), 3..=3, true).await;
    files.sort();
    // The manifest marks `gone` as removed, and that is deleted too.
    let all = [
        table.path("gone"),
        table.path("moved"),
        table.list_path(3),
        table.manifest_path(2, 0),
        table.manifest_path(3, 0),
    ];
    assert_eq!((files, unreadable), (all.to_vec(), 1));
}

#[tokio::test]
async fn files_of_one_long_name_in_two_partitions_are_both_released() {
    let name = "part-00000-f79c3e09-677c-4bbd-a479-3f349cb785e7.parquet";
    let mut table = Table::simple(2);
    table.commit(&[1, 2].map(|day| data(format!("day={day}/{name}"))));
    let reader = table.reader();
    let released = Reachable::new(&reader).release(&table.list_path(1)).await;
    assert_eq!(released.unwrap().content.len(), 2);
}

#[tokio::test]
async fn a_released_file_is_needed_again_once_its_snapshot_is_back() {
    let table = overwritten();
    let reader = table.reader();
    let reachable = Reachable::new(&reader);
    let (files, _) = release(&table, &reachable, 1..=2, false).await;
    assert_eq!(
        reachable.without_needed(files.clone()).await.unwrap().len(),
        7
    );
    reachable.add_table(&table.document(), "v1").await.unwrap();
    assert!(reachable.without_needed(files).await.unwrap().is_empty());
}

#[tokio::test]
async fn damage_that_a_stray_commit_may_have_still_fails_a_real_one() {
    let table = overwritten();
    fs::remove_file(local(&table.manifest_path(2, 0))).unwrap();
    let reader = table.reader();
    let mut reachable = Reachable::new(&reader);
    reachable.add_remains(&[table.snapshot()]).await.unwrap();
    assert!(reachable.holds(&table.path("moved")));
    let added = reachable.add_snapshot(&table.snapshot()).await;
    assert_fails(added, ErrorKind::NotFound, "m-2-0.avro");
}
