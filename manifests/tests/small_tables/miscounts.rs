//! A summary's totals may be wrong, and a list that was cut off must be noticed all the same.

use std::collections::HashSet;
use std::fs;

use nunatak_catalog::{ErrorKind, Result};
use nunatak_manifests::{Merges, Proposal, Reachable};
use serde_json::json;

use crate::support::{Table, assert_fails, cut_last_block, data, join_blocks, local};

/// Each snapshot adds one file. From the second on, the totals count one file too many.
fn miscounted(snapshots: usize) -> Table {
    let mut table = Table::simple(2);
    for index in 0..snapshots {
        table.commit(&[data(index)]);
        let summary = &mut table.json["snapshots"][index]["summary"];
        summary["added-data-files"] = "1".into();
        summary["total-files-size"] = "1".into();
        if index > 0 {
            summary["total-data-files"] = (index + 2).to_string().into();
        }
    }
    table
}

/// Reads what an expiry of all snapshots but the last would keep.
async fn keep_last(table: &Table) -> Result<()> {
    let leaving: HashSet<_> = (1..table.snapshot().snapshot_id).collect();
    let reader = table.reader();
    let reachable = Reachable::new(&reader);
    reachable.add_snapshots(&table.document(), leaving).await
}

async fn merge(table: &Table) -> Result<Option<Proposal>> {
    let merges = Merges::select(&table.metadata(), &table.manifests()).await?;
    let rewriter = table.rewriter();
    rewriter.propose_merges(table.document(), merges).await
}

/// Takes the oldest manifest out of the current list, and out of those of later commits.
fn cut_current_list(table: &mut Table) {
    cut_last_block(&table.list_path(table.snapshot().snapshot_id));
    table.listed.pop();
}

#[tokio::test]
async fn a_miscount_is_cleared_by_the_parents_lists_and_ends_with_our_commit() {
    let table = miscounted(20);
    keep_last(&table).await.unwrap();
    let summary = merge(&table).await.unwrap().unwrap().snapshot.summary;
    let summary = summary.unwrap();
    assert_eq!(summary["total-data-files"], "20");
    assert!(!summary.contains_key("total-files-size"));
}

#[tokio::test]
async fn a_commit_on_top_of_a_cut_off_list_is_no_reason_to_delete() {
    let mut table = miscounted(3);
    cut_current_list(&mut table);
    for index in 3..20 {
        table.commit(&[data(index)]);
        let totals = json!({"total-data-files": (index + 2).to_string()});
        table.json["snapshots"][index]["summary"] = totals;
    }
    let cause = "list-3.avro lists 2 files";
    assert_fails(keep_last(&table).await, ErrorKind::BadRequest, cause);
    assert_fails(merge(&table).await, ErrorKind::BadRequest, cause);

    table.set("nunatak.whole-manifest-lists", "99, 3");
    keep_last(&table).await.unwrap();
}

#[tokio::test]
async fn without_the_parents_list_only_the_last_block_or_the_owner_can_clear_a_miscount() {
    let mut table = miscounted(3);
    fs::remove_file(local(&table.list_path(2))).unwrap();
    let cause = "add 3 to the table property nunatak.whole-manifest-lists";
    assert_fails(keep_last(&table).await, ErrorKind::BadRequest, cause);
    assert_fails(merge(&table).await, ErrorKind::BadRequest, cause);

    table.set("nunatak.whole-manifest-lists", "3");
    assert!(merge(&table).await.unwrap().is_some());

    table.set("nunatak.whole-manifest-lists", "");
    join_blocks(&table.list_path(3));
    keep_last(&table).await.unwrap();
}

#[tokio::test]
async fn doubt_about_the_oldest_snapshot_holds_for_those_on_top_of_it() {
    for has_parent_id in [true, false] {
        let mut table = miscounted(3);
        table.json["snapshots"].as_array_mut().unwrap().remove(0);
        if !has_parent_id {
            table.json["snapshots"][0]["parent-snapshot-id"].take();
        }
        let cause = "list-2.avro lists 2 files";
        assert_fails(keep_last(&table).await, ErrorKind::BadRequest, cause);
        assert_fails(merge(&table).await, ErrorKind::BadRequest, cause);
        join_blocks(&table.list_path(2));
        keep_last(&table).await.unwrap();
    }
}
