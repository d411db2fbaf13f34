//! A manifest that cannot be trusted gives an error, and never a plan that lacks files.

use std::fs;

use nunatak_catalog::ErrorKind;
use nunatak_manifests::{health, missing_manifest};
use serde_json::json;

use crate::support::{
    EXISTING, File, Table, assert_fails, cut_last_block, data, deletion_vector, equality_deletes,
    join_blocks, local,
};

async fn assert_unreadable(table: &Table, cause: &str) {
    assert_fails(table.pages(json!({})).await, ErrorKind::BadRequest, cause);
}

#[tokio::test]
async fn a_manifest_that_is_cut_off_or_garbled_is_named() {
    let mut table = Table::simple(2);
    table.commit(&[data("a"), data("b"), data("c")]);
    let manifest = table.manifest_path(1, 0);
    let whole = fs::read(local(&manifest)).unwrap();

    cut_last_block(&manifest);
    let cause = format!("{manifest}: it has 2 files, and its list says 3");
    assert_unreadable(&table, &cause).await;

    for content in [&whole[..whole.len() - 20], b"junk", b""] {
        fs::write(local(&manifest), content).unwrap();
        assert_unreadable(&table, &format!("{manifest}: it is not valid Avro")).await;
    }

    fs::copy(local(&table.list_path(1)), local(&manifest)).unwrap();
    assert_unreadable(&table, "its status (field 0) is missing or malformed").await;

    fs::remove_file(local(&manifest)).unwrap();
    assert_unreadable(&table, &format!("{manifest}: it does not exist")).await;
}

#[tokio::test]
async fn an_entry_that_breaks_the_specification_is_refused() {
    let edited = |mut file: File, edit: fn(&mut File)| {
        edit(&mut file);
        vec![file]
    };
    let delete = || equality_deletes("eq", 1);
    for (files, cause) in [
        (
            vec![
                data("b"),
                File {
                    status: 7,
                    ..data("c")
                },
            ],
            "unknown status 7",
        ),
        (
            edited(delete(), |file| file.content = 9),
            "unknown content 9",
        ),
        (
            edited(data("b"), |file| file.format = "CSV"),
            "unknown format csv",
        ),
        (
            vec![data("b"), delete()],
            "mixes up data files and delete files",
        ),
        (
            edited(delete(), |file| file.equality_ids.clear()),
            "has no columns",
        ),
        (
            edited(deletion_vector("dv", "a", 4), |file| file.target = None),
            "names no data file",
        ),
        // Only an added entry may inherit its sequence number.
        (
            edited(delete(), |file| file.status = EXISTING),
            "has no sequence number",
        ),
    ] {
        let mut table = Table::simple(3);
        table.commit(&[data("a")]);
        table.commit(&files);
        assert_unreadable(&table, cause).await;
    }
}

#[tokio::test]
async fn a_manifest_has_to_fit_a_spec_of_the_table() {
    let mut table = Table::simple(2).with_unpartitioned_spec();
    table.commit(&[File {
        spec_id: 1,
        ..data("a")
    }]);
    table.json["partition-specs"][1]["fields"] =
        json!([{"source-id": 1, "field-id": 1000, "name": "id", "transform": "identity"}]);
    assert_unreadable(&table, "its partition field 1000 is missing").await;
    table.json["partition-specs"].as_array_mut().unwrap().pop();
    assert_unreadable(&table, "the table has no partition spec 1").await;

    let mut table = Table::simple(2).partitioned(1, "identity", "string");
    table.commit(&[data("a").at("not an int")]);
    assert_unreadable(&table, "does not fit its spec").await;
}

#[tokio::test]
async fn a_list_that_is_encrypted_or_outside_the_table_is_not_read() {
    let mut table = Table::simple(3);
    table.commit(&[data("a")]);
    let outside = format!("{}-list.avro", table.location);
    fs::copy(local(&table.list_path(1)), local(&outside)).unwrap();
    table.json["snapshots"][0]["manifest-list"] = outside.into();
    let result = table.pages(json!({})).await;
    assert_fails(result, ErrorKind::Forbidden, "outside the table's folders");

    table.json["snapshots"][0]["key-id"] = "k".into();
    let result = table.pages(json!({})).await;
    assert_fails(result, ErrorKind::Unsupported, "encrypted");
}

#[tokio::test]
async fn only_a_file_that_does_not_exist_counts_as_missing() {
    let mut table = Table::simple(2);
    table.commit(&[data("a")]);
    let snapshot = table.snapshot();
    let missing = async || missing_manifest(&table.storage, &snapshot).await.unwrap();
    assert_eq!(missing().await, None);
    for file in [table.manifest_path(1, 0), table.list_path(1)] {
        fs::write(local(&file), "junk").unwrap();
        assert_eq!(missing().await, None);
        fs::remove_file(local(&file)).unwrap();
        assert_eq!(missing().await, Some(file));
    }
}

#[tokio::test]
async fn a_list_that_is_cut_off_gives_neither_a_plan_nor_a_report() {
    let mut table = Table::simple(2);
    table.commit(&[data("a")]);
    table.commit(&[data("b")]);
    let list = table.list_path(2);
    let whole = fs::read(local(&list)).unwrap();
    let manifests = table.manifests();

    cut_last_block(&list);
    let cause = "lists 1 files, and its snapshot's summary says 2";
    let plan = table.pages_through(&manifests, json!({})).await;
    assert_fails(plan, ErrorKind::BadRequest, cause);
    let report = health(table.document(), manifests.clone()).await;
    assert_fails(report, ErrorKind::BadRequest, cause);

    // The damaged list has not been cached, so a repair takes effect.
    fs::write(local(&list), whole).unwrap();
    let report = health(table.document(), manifests).await.unwrap();
    assert_eq!(report.data_files, 2);
}

#[tokio::test]
async fn a_whole_list_is_planned_although_its_writer_has_miscounted() {
    let mut table = Table::simple(2);
    table.commit(&[data("a")]);
    table.commit(&[data("b")]);
    join_blocks(&table.list_path(2));
    table.json["snapshots"][1]["summary"]["total-delete-files"] = "1".into();
    assert_eq!(table.plan(json!({})).await.file_scan_tasks.len(), 2);
}
