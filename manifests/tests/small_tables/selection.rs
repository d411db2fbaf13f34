//! Which files are chosen for compaction, and what `health` advises.

use nunatak_manifests::{Limits, Selection, health};
use serde_json::json;

use crate::support::{ANY_TWO, File, Table, data, equality_deletes, position_deletes};

const TARGET_1000: Limits = Limits {
    target_bytes: Some(1000),
    ..ANY_TWO
};

async fn select(table: &Table, limits: Limits) -> Selection {
    let selection = Selection::of(table.document(), table.manifests(), limits);
    selection.await.unwrap()
}

/// Returns the number of files and of bytes in each group.
async fn groups(table: &Table, limits: Limits) -> Vec<(u64, u64)> {
    let groups = select(table, limits).await.groups;
    let sizes = groups.iter().map(|group| (group.files(), group.bytes()));
    sizes.collect()
}

async fn assert_obstacle(table: &Table, limits: Limits, files: u64, reason: &str) {
    let obstacles = select(table, limits).await.obstacles.0;
    assert_eq!(Vec::from_iter(obstacles), [(reason.to_owned(), files)]);
}

/// Commits one file of each size, in that order.
fn with_sizes(sizes: &[i64]) -> Table {
    let mut table = Table::simple(2);
    for (index, size) in sizes.iter().enumerate() {
        table.commit(&[data(index).sized(*size)]);
    }
    table
}

#[tokio::test]
async fn small_files_are_packed_up_to_the_target_in_the_order_of_writing() {
    let mut table = with_sizes(&[400, 500, 750, 300, 300, 400, 200]);
    assert_eq!(groups(&table, TARGET_1000).await, [(2, 900), (3, 1000)]);
    let three = Limits {
        min_input_files: 3,
        ..TARGET_1000
    };
    assert_eq!(groups(&table, three).await, [(3, 1000)]);

    assert_eq!(groups(&table, ANY_TWO).await, [(7, 2850)]);
    table.set("write.target-file-size-bytes", "1000");
    assert_eq!(groups(&table, ANY_TWO).await, [(2, 900), (3, 1000)]);
}

#[tokio::test]
async fn a_group_has_one_partition() {
    let mut table = Table::simple(2).partitioned(1, "identity", "int");
    table.commit(&[data("a").at(1), data("b").at(2), data("c").at(1)]);
    assert_eq!(groups(&table, ANY_TWO).await, [(2, 200)]);
}

#[tokio::test]
async fn a_large_file_is_not_rewritten_for_the_sake_of_tiny_ones() {
    let table = with_sizes(&[700, 10, 10]);
    assert_eq!(groups(&table, TARGET_1000).await, [(2, 20)]);
    let table = with_sizes(&[700, 100, 100]);
    assert_eq!(groups(&table, TARGET_1000).await, [(3, 900)]);
}

#[tokio::test]
async fn a_full_file_is_rewritten_once_it_has_many_deletes() {
    for (records, expected) in [(2, vec![]), (3, vec![(1, 1000)])] {
        let mut table = with_sizes(&[1000]);
        table.commit(&[File {
            records,
            ..position_deletes("pos", Some("0"))
        }]);
        assert_eq!(groups(&table, TARGET_1000).await, expected);
    }
    for (files, expected) in [(9, vec![]), (10, vec![(1, 1000)])] {
        let mut table = with_sizes(&[1000]);
        let deletes = (0..files).map(|index| position_deletes(&format!("pos{index}"), None));
        table.commit(&Vec::from_iter(deletes));
        assert_eq!(groups(&table, TARGET_1000).await, expected);
    }
    let mut table = with_sizes(&[1000]);
    table.commit(&[equality_deletes("eq", 1)]);
    assert_eq!(groups(&table, TARGET_1000).await, [(1, 1000)]);
}

#[tokio::test]
async fn groups_beyond_the_limit_of_a_job_are_counted() {
    let table = with_sizes(&[500; 4]);
    let limits = Limits {
        max_bytes: 1999,
        ..TARGET_1000
    };
    assert_eq!(groups(&table, limits).await, [(2, 1000)]);
    let reason = "they are beyond what one job of the server's takes on";
    assert_obstacle(&table, limits, 2, reason).await;
}

#[tokio::test]
async fn files_that_cannot_be_rewritten_are_counted_by_reason() {
    let orc = File {
        format: "ORC",
        ..data("orc")
    };
    let encrypted = File {
        key_metadata: Some(vec![1]),
        ..data("encrypted")
    };
    let huge = File {
        records: 2_000_001,
        ..equality_deletes("eq", 1)
    };
    let dropped = equality_deletes("eq", 99);
    for (file, files, reason) in [
        (orc, 1, "they, or their delete files, are not Parquet"),
        (encrypted, 1, "they are encrypted"),
        (
            dropped,
            2,
            "they have equality deletes on a nested or dropped column",
        ),
        (
            huge,
            2,
            "they have more equality deletes than the server holds in memory",
        ),
    ] {
        let mut table = with_sizes(&[100, 100]);
        table.commit(&[file]);
        assert_obstacle(&table, ANY_TWO, files, reason).await;
        let expected = if files == 1 { vec![(2, 200)] } else { vec![] };
        assert_eq!(groups(&table, ANY_TWO).await, expected);
    }
}

#[tokio::test]
async fn some_tables_are_not_compacted_at_all() {
    let mut table = with_sizes(&[100, 100]);
    table.evolve(|fields| {
        fields.push(json!({"id": 3, "name": "key", "type": "uuid", "required": false}));
    });
    assert_obstacle(&table, ANY_TWO, 2, "column key has the type uuid").await;

    table.set("write.format.default", "orc");
    let reason = "the table's write.format.default is not Parquet";
    assert_obstacle(&table, ANY_TWO, 2, reason).await;

    let by_id = json!({
        "source-id": 1, "transform": "identity", "direction": "asc", "null-order": "nulls-first",
    });
    table.json["sort-orders"] = json!([{"order-id": 1, "fields": [by_id]}]);
    table.json["default-sort-order-id"] = 1.into();
    assert_obstacle(&table, ANY_TWO, 2, "the table has a sort order").await;
    assert!(groups(&table, ANY_TWO).await.is_empty());
}

#[tokio::test]
async fn health_counts_files_and_advises_from_five_small_ones() {
    let mut table = with_sizes(&[100; 4]);
    table.set("history.expire.min-snapshots-to-keep", "4");
    let report = health(table.document(), table.manifests()).await.unwrap();
    assert!(report.advice.is_empty());

    table.commit(&[data("small"), data("large").sized(1 << 30)]);
    table.commit(&[position_deletes("pos", Some("large"))]);
    let report = health(table.document(), table.manifests()).await.unwrap();
    assert_eq!((report.data_files, report.small_files), (6, 5));
    assert_eq!((report.data_bytes, report.records), (500 + (1 << 30), 60));
    assert_eq!((report.manifests, report.delete_files), (6, 1));
    let reasons: Vec<_> = report.advice.iter().map(|advice| &advice.reason).collect();
    let expected = [
        "5 data file(s) are worth compacting",
        "5 manifests are small",
        "2 snapshot(s) are past their retention",
    ];
    assert_eq!(reasons, expected);
}

#[cfg(not(feature = "compaction"))]
#[tokio::test]
async fn without_the_feature_compaction_names_it() {
    let table = with_sizes(&[100, 100]);
    let group = select(&table, ANY_TWO).await.groups.remove(0);
    let result = table.rewriter().compact(&table.document(), group).await;
    let kind = nunatak_catalog::ErrorKind::Unsupported;
    crate::support::assert_fails(result, kind, "feature `compaction`");
}
