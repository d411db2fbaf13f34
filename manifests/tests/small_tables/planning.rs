//! Which snapshot a scan reads, which deletes go with each file, and where pages end.

use std::fs;

use nunatak_catalog::{ContentHash, ErrorKind};
use nunatak_manifests::{Cursor, Manifests, keeps_to_its_folders};
use serde_json::{Value, json};

use crate::support::{
    Column, DELETED, File, Table, assert_fails, data, deletion_vector, equality_deletes, local,
    name, names, position_deletes, term,
};

#[tokio::test]
async fn a_table_without_snapshots_has_an_empty_plan() {
    assert!(names(&Table::simple(2).plan(json!({})).await).is_empty());
}

#[tokio::test]
async fn a_task_describes_its_file_with_the_statistics_that_were_asked_for() {
    let mut table = Table::simple(3).partitioned(2, "identity", "string");
    let removed = File {
        status: DELETED,
        ..data("removed").at("x")
    };
    let file = data("b").at("x").with(1, Column::ints(1, 255));
    table.commit(&[data("a").at("x"), removed, file.with(2, Column::only("x"))]);
    let plan = table.plan(json!({"stats-fields": ["id", "id"]})).await;
    assert_eq!(names(&plan), ["a", "b"]);
    let expected = json!({
        "spec-id": 0,
        "content": "data",
        "file-path": table.path("b"),
        "file-format": "parquet",
        "partition": ["x"],
        "file-size-in-bytes": 100,
        "record-count": 10,
        "split-offsets": [4],
        "first-row-id": 10,
        "value-counts": {"keys": [1], "values": [10]},
        "null-value-counts": {"keys": [1], "values": [0]},
        "nan-value-counts": {"keys": [1], "values": [0]},
        "lower-bounds": {"keys": [1], "values": ["01000000"]},
        "upper-bounds": {"keys": [1], "values": ["FF000000"]},
    });
    assert_eq!(json!(plan.file_scan_tasks[1].data_file), expected);
}

#[tokio::test]
async fn a_manifest_whose_partitions_cannot_match_is_not_read() {
    let mut table = Table::simple(2).partitioned(1, "identity", "int");
    table.commit(&[data("a").at(1), data("b").at(3)]);
    table.commit(&[data("c").at(5), data("d").at(7)]);
    fs::remove_file(local(&table.manifest_path(1, 0))).unwrap();
    assert_eq!(table.matching(&term("id", "gt", 5)).await, "d");
    let result = table.pages(json!({"filter": term("id", "eq", 2)})).await;
    assert_fails(result, ErrorKind::BadRequest, "does not exist");
}

#[tokio::test]
async fn a_cached_manifest_serves_only_the_table_that_it_was_read_for() {
    let mut table = Table::simple(2);
    table.commit(&[data("a")]);
    let own = table.manifests();
    table.pages_through(&own, json!({})).await.unwrap();
    fs::remove_file(local(&table.manifest_path(1, 0))).unwrap();
    let pages = table.pages_through(&own, json!({})).await.unwrap();
    assert_eq!(names(&pages[0]), ["a"]);

    let other = Manifests {
        table: ContentHash::of(b"another table"),
        ..own
    };
    let result = table.pages_through(&other, json!({})).await;
    assert_fails(result, ErrorKind::BadRequest, "does not exist");
}

#[tokio::test]
async fn position_deletes_apply_within_their_own_commit_and_equality_deletes_do_not() {
    let mut table = Table::simple(2);
    table.commit(&[data("before")]);
    table.commit_manifests(&[
        vec![data("during")],
        vec![position_deletes("pos", None), equality_deletes("eq", 1)],
    ]);
    table.commit(&[data("later")]);
    let expected = ["before: eq pos", "during: pos", "later:"];
    assert_eq!(table.deletes().await, expected);
}

#[tokio::test]
async fn deletes_keep_to_their_partition_unless_they_are_unpartitioned_equality_deletes() {
    let mut table = Table::simple(2)
        .partitioned(2, "identity", "string")
        .with_unpartitioned_spec();
    table.commit(&[data("x1").at("x"), data("x2").at("x"), data("y").at("y")]);
    // Equal bounds on the reserved column `file_path` name a data file too.
    let bounded = position_deletes("bounded", None).at("x");
    table.commit(&[
        position_deletes("named", Some("x1")).at("x"),
        bounded.with(2_147_483_546, Column::only(table.path("x2"))),
        position_deletes("pos", None).at("x"),
        equality_deletes("eq", 1).at("y"),
    ]);
    let unpartitioned = [equality_deletes("all", 1), position_deletes("none", None)];
    table.commit(&unpartitioned.map(|file| File { spec_id: 1, ..file }));
    let expected = ["x1: all named pos", "x2: all bounded pos", "y: all eq"];
    assert_eq!(table.deletes().await, expected);
}

#[tokio::test]
async fn an_equality_delete_applies_only_where_its_keys_may_occur() {
    let mut table = Table::simple(2);
    table.commit(&[
        data("bare"),
        data("high").with(1, Column::ints(10, 19)),
        data("low").with(1, Column::ints(0, 9)),
        data("null").with(1, Column::all_null()),
    ]);
    table.commit(&[
        equality_deletes("nine", 1).with(1, Column::ints(9, 9)),
        equality_deletes("nulls", 1).with(1, Column::all_null()),
    ]);
    let expected = ["bare: nine nulls", "high:", "low: nine", "null: nulls"];
    assert_eq!(table.deletes().await, expected);

    // The deletes outlive their column.
    table.evolve(|fields| fields.retain(|field| field["name"] != "id"));
    assert_eq!(table.deletes().await, expected);
}

#[tokio::test]
async fn an_equality_delete_is_ruled_out_by_its_key_but_not_by_its_other_columns() {
    let mut table = Table::simple(2);
    table.commit(&[data("a")]);
    let delete = equality_deletes("eq", 1).with(1, Column::ints(1, 1));
    table.commit(&[delete.with(2, Column::only("x"))]);
    let plan = table.plan(json!({"filter": term("kind", "eq", "y")})).await;
    assert_eq!(plan.file_scan_tasks[0].delete_file_references, [0]);
    let plan = table.plan(json!({"filter": term("id", "eq", 2)})).await;
    assert_eq!(names(&plan), ["a"]);
    assert!(plan.delete_files.is_empty());
}

#[tokio::test]
async fn a_deletion_vector_replaces_position_deletes_and_must_be_the_only_one() {
    let mut table = Table::simple(3);
    table.commit(&[data("a"), data("b")]);
    table.commit(&[position_deletes("pos", None), equality_deletes("eq", 1)]);
    table.commit(&[deletion_vector("dv", "a", 4)]);
    assert_eq!(table.deletes().await, ["a: dv eq", "b: eq pos"]);

    table.commit(&[deletion_vector("second", "a", 4)]);
    let result = table.pages(json!({})).await;
    assert_fails(result, ErrorKind::BadRequest, "several deletion vectors");
}

#[tokio::test]
async fn pages_hold_2000_files_and_together_each_file_once() {
    let mut table = Table::simple(2);
    let manifests = [(0..1500).map(data), (1500..2100).map(data)];
    table.commit_manifests(&manifests.map(Vec::from_iter));
    let pages = table.pages(json!({})).await.unwrap();
    let pages: Vec<_> = pages.iter().map(names).collect();
    assert_eq!(pages.iter().map(Vec::len).collect::<Vec<_>>(), [2000, 100]);
    let expected: Vec<_> = (0..2100).map(|index| index.to_string()).collect();
    assert_eq!(pages.concat(), expected);
}

#[tokio::test]
async fn a_page_ends_after_1000_manifests_however_little_it_has_found() {
    let mut table = Table::simple(2);
    let manifest = |id| vec![data(id).with(1, Column::ints(id, id))];
    table.commit_manifests(&Vec::from_iter((0..1003).map(manifest)));
    let filter = json!({"type": "in", "term": "id", "values": [999, 1000, 1002]});
    let pages = table.pages(json!({"filter": filter})).await.unwrap();
    let pages: Vec<_> = pages.iter().map(names).collect();
    assert_eq!(pages, [vec!["999"], vec!["1000", "1002"]]);
}

#[tokio::test]
async fn a_page_shrinks_to_fit_its_deletes() {
    let mut table = Table::simple(2);
    table.commit(&Vec::from_iter((0..1000).map(data)));
    let deletes = Vec::from_iter((0..600).map(|index| equality_deletes(format!("eq{index}"), 1)));
    table.commit(&deletes);
    let pages = table.pages(json!({})).await.unwrap();
    assert_eq!(pages.len(), 2);
    for (page, range) in pages.iter().zip([0..500, 500..1000]) {
        let expected: Vec<_> = range.map(|index| index.to_string()).collect();
        assert_eq!(names(page), expected);
        let sent = page.delete_files.iter().map(name);
        assert!(sent.eq(deletes.iter().map(|file| &file.name)));
        for task in &page.file_scan_tasks {
            assert_eq!(task.delete_file_references, Vec::from_iter(0..600));
        }
    }
}

#[test]
fn a_cursor_is_three_numbers() {
    assert_eq!(Cursor::parse("1.20.300").unwrap().to_string(), "1.20.300");
    for text in ["", "1.2", "1.2.3.4", "1.2.x", "1.2.-3"] {
        assert_eq!(Cursor::parse(text), None, "{text}");
    }
}

#[tokio::test]
async fn snapshots_are_chosen_as_asked_and_a_wrong_choice_is_named() {
    let mut table = Table::simple(2);
    table.commit(&[data("a")]);
    table.commit(&[data("b")]);
    table.commit(&[equality_deletes("eq", 1)]);
    table.commit(&[data("c")]);
    let plan = table.plan(json!({"snapshot-id": 2})).await;
    assert_eq!(names(&plan), ["b", "a"]);

    // Snapshot 1 expires, and can still be the start of an incremental scan.
    table.json["snapshots"].as_array_mut().unwrap().remove(0);
    let between = |start, end| json!({"start-snapshot-id": start, "end-snapshot-id": end});
    for (start, expected) in [(1, vec!["c", "b"]), (2, vec!["c"]), (4, vec![])] {
        let plan = table.plan(between(start, 4)).await;
        assert_eq!(names(&plan), expected);
        assert!(plan.delete_files.is_empty());
    }

    let mut both = between(2, 4);
    both["snapshot-id"] = 2.into();
    for (request, cause) in [
        (json!({"snapshot-id": 1}), "Cannot find snapshot with ID 1"),
        (json!({"start-snapshot-id": 2}), "needs both"),
        (both, "not both"),
        (between(4, 2), "not an ancestor"),
        (
            json!({"select": ["id", "_file", "*", "nope"]}),
            "field 'nope'",
        ),
        (json!({"stats-fields": ["ID"]}), "Cannot find field 'ID'"),
    ] {
        assert_fails(table.pages(request).await, ErrorKind::BadRequest, cause);
    }
}

#[tokio::test]
async fn a_name_that_fits_two_columns_is_refused() {
    let table = Table::new(2, &[("id", "int"), ("ID", "int")]);
    assert!(table.pages(json!({"select": ["ID"]})).await.is_ok());
    let request = json!({"select": ["ID"], "case-sensitive": false});
    let result = table.pages(request).await;
    assert_fails(result, ErrorKind::BadRequest, "fits several fields");
}

#[tokio::test]
async fn a_partition_whose_column_was_dropped_is_sent_only_where_java_can_use_it() {
    let mut table = Table::new(2, &[("id", "int"), ("kind", "string"), ("other", "int")])
        .partitioned(1, "bucket[4]", "int")
        .partitioned(2, "identity", "string");
    table.commit(&[data("a").at(0).at("a")]);
    let partition = async |table: &Table, request: Value| {
        json!(
            table.plan(request).await.file_scan_tasks[0]
                .data_file
                .partition
        )
    };
    assert_eq!(partition(&table, json!({})).await, json!([0, "a"]));

    table.evolve(|fields| fields.retain(|field| field["name"] == "other"));
    assert_eq!(partition(&table, json!({})).await, json!([null, null]));
    let earlier = json!({"snapshot-id": 1, "use-snapshot-schema": true});
    assert_eq!(partition(&table, earlier).await, json!([null, "a"]));
}

#[tokio::test]
async fn a_delete_file_elsewhere_means_that_a_table_leaves_its_folders() {
    let mut table = Table::simple(2);
    let keeps = async |table: &Table| {
        let answer = keeps_to_its_folders(table.document(), table.manifests());
        answer.await.unwrap()
    };
    table.commit(&[data("a")]);
    assert!(keeps(&table).await);
    table.commit(&[equality_deletes(format!("{}2/eq", table.location), 1)]);
    assert!(!keeps(&table).await);
}
