//! Writing manifests and manifest lists, and reading them back.

use std::fs;

use apache_avro::types::Value as Avro;
use nunatak_catalog::ErrorKind;
use nunatak_manifests::{Merges, Proposal};
use serde_json::{Value, json};

use crate::support::{
    Column, File, Table, assert_fails, cut_last_block, data, deletion_vector, equality_deletes,
    field, local, number, position_deletes, read_avro, term, text,
};

async fn select(table: &Table) -> Merges {
    let metadata = table.metadata();
    Merges::select(&metadata, &table.manifests()).await.unwrap()
}

async fn merge(table: &mut Table) -> Proposal {
    let merges = select(table).await;
    let proposed = table
        .rewriter()
        .propose_merges(table.document(), merges)
        .await;
    let proposal = proposed.unwrap().unwrap();
    table.accept(&proposal);
    proposal
}

/// Returns all that a plan says about each data file and its delete files, by the file's path.
async fn described(table: &Table) -> Value {
    let plan = table.plan(json!({"stats-fields": ["id"]})).await;
    let tasks = plan.file_scan_tasks.iter().map(|task| {
        let references = task.delete_file_references.iter();
        let mut deletes: Vec<_> = references.map(|index| &plan.delete_files[*index]).collect();
        deletes.sort_by_key(|file| &file.file_path);
        (&task.data_file.file_path, json!([task.data_file, deletes]))
    });
    Value::from_iter(tasks)
}

#[tokio::test]
async fn a_merge_changes_nothing_that_a_reader_sees_in_any_format_version() {
    for version in 1..=3 {
        let mut table = Table::simple(version).partitioned(2, "identity", "string");
        table.commit(&[data("a").at("y").with(1, Column::ints(1, 5))]);
        if version > 1 {
            table.commit(&[equality_deletes("eq", 1).at("y")]);
            table.commit(&[position_deletes("pos", Some("a")).at("y")]);
        }
        table.commit(&[data("b").at("y"), data("c").at(Avro::Null)]);
        if version > 2 {
            table.commit(&[deletion_vector("dv", "b", 4).at("y")]);
        }
        table.commit(&[File {
            key_metadata: Some(vec![1, 2]),
            ..data("d").at("x")
        }]);
        let before = described(&table).await;
        let parent = table.snapshot();
        let manifests = table.listed.len() as u64;

        let proposal = merge(&mut table).await;
        assert_eq!(described(&table).await, before, "version {version}");
        assert_eq!(table.matching(&term("kind", "eq", "x")).await, "d");
        assert_eq!(proposal.rewritten.manifests, manifests);
        // Data files and delete files never share a manifest.
        assert_eq!(table.listed.len(), if version > 1 { 2 } else { 1 });
        let snapshot = proposal.snapshot;
        assert_eq!(snapshot.parent_snapshot_id, Some(parent.snapshot_id));
        let next = parent.sequence_number.map(|number| number + 1);
        assert_eq!(snapshot.sequence_number, next);
        let summary = snapshot.summary.unwrap();
        assert_eq!(summary["operation"], "replace");
        assert_eq!(summary["total-data-files"], "4");
    }
}

#[tokio::test]
async fn a_merged_manifest_is_sorted_and_spells_out_what_its_entries_inherited() {
    let mut table = Table::simple(2).partitioned(1, "identity", "int");
    table.commit(&[data("a").at(-1), data("b").at(Avro::Null)]);
    table.commit(&[data("c").at(300)]);
    let proposal = merge(&mut table).await;

    let listed = &table.listed[0];
    let path = text(listed, "manifest_path");
    let length = fs::metadata(local(path)).unwrap().len() as i64;
    for (name, expected) in [
        ("manifest_length", length),
        ("added_snapshot_id", proposal.snapshot.snapshot_id),
        ("sequence_number", 3),
        ("min_sequence_number", 1),
        ("added_files_count", 0),
        ("existing_files_count", 3),
        ("existing_rows_count", 30),
    ] {
        assert_eq!(number(listed, name), expected, "{name}");
    }
    let Avro::Array(summaries) = field(listed, "partitions") else {
        panic!("the list has no partition summaries");
    };
    let summary = |name| field(&summaries[0], name).clone();
    assert_eq!(summary("contains_null"), Avro::Boolean(true));
    assert_eq!(summary("lower_bound"), Avro::Bytes(vec![255; 4]));
    assert_eq!(summary("upper_bound"), Avro::Bytes(vec![44, 1, 0, 0]));

    let entries = read_avro(path);
    assert_eq!(entries.len(), 3);
    for (entry, (name, commit)) in entries.iter().zip([("b", 1), ("a", 1), ("c", 2)]) {
        assert_eq!(
            text(field(entry, "data_file"), "file_path"),
            table.path(name)
        );
        assert_eq!(number(entry, "status"), 0);
        for inherited in ["snapshot_id", "sequence_number", "file_sequence_number"] {
            assert_eq!(number(entry, inherited), commit);
        }
    }
    let partition = field(field(&entries[2], "data_file"), "partition");
    assert_eq!(number(partition, "_1000_x20part"), 300);
}

#[tokio::test]
async fn a_partition_value_of_each_type_survives_a_merge() {
    let fixed = |size| json!({"type": "fixed", "name": "f", "size": size});
    let mut decimal = fixed(4);
    decimal["logicalType"] = "decimal".into();
    decimal["precision"] = 9.into();
    decimal["scale"] = 2.into();
    let cents = Avro::Fixed(4, (-1420i32).to_be_bytes().into());
    let uuid = "07070707-0707-0707-0707-070707070707";
    let long = || json!("long");
    let cases = [
        (
            "boolean",
            json!("boolean"),
            Avro::Boolean(true),
            json!(true),
        ),
        ("long", long(), Avro::Long(i64::MIN), json!(i64::MIN)),
        ("float", json!("float"), Avro::Float(1.5), json!(1.5)),
        (
            "double",
            json!("double"),
            Avro::Double(f64::NAN),
            json!("NaN"),
        ),
        ("date", json!("int"), Avro::Int(-1), json!("1969-12-31")),
        ("time", long(), Avro::Long(1), json!("00:00:00.000001")),
        (
            "timestamp",
            long(),
            Avro::Long(1),
            json!("1970-01-01T00:00:00.000001"),
        ),
        (
            "timestamp_ns",
            long(),
            Avro::Long(1),
            json!("1970-01-01T00:00:00.000000001"),
        ),
        ("decimal(9,2)", decimal, cents, json!("-14.20")),
        ("uuid", fixed(16), Avro::Fixed(16, vec![7; 16]), json!(uuid)),
        (
            "fixed[2]",
            fixed(2),
            Avro::Fixed(2, vec![0, 255]),
            json!("00FF"),
        ),
        (
            "binary",
            json!("bytes"),
            Avro::Bytes(vec![171]),
            json!("AB"),
        ),
    ];
    for (of, avro_type, value, expected) in cases {
        let mut table = Table::new(3, &[("id", of)]).partitioned(1, "identity", avro_type);
        table.commit(&[data("a").at(value)]);
        table.commit(&[data("b").at(Avro::Null)]);
        let before = described(&table).await;
        assert_eq!(before[table.path("a")][0]["partition"], json!([expected]));
        merge(&mut table).await;
        assert_eq!(described(&table).await, before, "{of}");
        // This goes through the bounds that the new list gives for the manifest.
        let filter = if expected == "NaN" {
            json!({"type": "is-nan", "term": "id"})
        } else {
            json!({"type": "not-null", "term": "id"})
        };
        assert_eq!(table.matching(&filter).await, "a", "{of}");
    }
}

#[tokio::test]
async fn only_small_manifests_with_a_partner_of_their_spec_and_content_are_merged() {
    let mut table = Table::simple(2).with_unpartitioned_spec();
    assert_eq!(select(&table).await.count(), 0);
    table.commit(&[data("a")]);
    table.commit(&[equality_deletes("eq", 1)]);
    table.commit(&[File {
        spec_id: 1,
        ..data("b")
    }]);
    assert_eq!(select(&table).await.count(), 0);
    table.commit(&[data("c")]);
    assert_eq!(select(&table).await.count(), 2);
    table.set("commit.manifest.target-size-bytes", "100");
    assert_eq!(select(&table).await.count(), 0);
}

#[tokio::test]
async fn a_second_attempt_reuses_manifests_and_the_clean_up_keeps_only_what_was_committed() {
    let mut table = Table::simple(2);
    table.commit(&[data("a")]);
    table.commit(&[data("b")]);
    let merges = select(&table).await;
    let rewriter = table.rewriter();
    let first = rewriter.propose_merges(table.document(), merges.clone());
    let first_list = first
        .await
        .unwrap()
        .unwrap()
        .snapshot
        .manifest_list
        .unwrap();

    table.commit(&[data("c")]);
    let before = table.stored_files().len();
    let second = rewriter.propose_merges(table.document(), merges.clone());
    let second = second.await.unwrap().unwrap();
    assert_eq!(table.stored_files().len(), before + 1);
    table.accept(&second);
    rewriter.clean_up(Some(&second)).await.unwrap();
    assert!(!local(&first_list).exists());
    assert_eq!(table.deletes().await, ["a:", "b:", "c:"]);

    let again = table
        .rewriter()
        .propose_merges(table.document(), merges)
        .await;
    assert!(again.unwrap().is_none());
}

#[tokio::test]
async fn a_list_that_was_cut_off_is_not_made_permanent() {
    let mut table = Table::simple(2);
    for name in ["a", "b", "c"] {
        table.commit(&[data(name)]);
    }
    let merges = select(&table).await;
    cut_last_block(&table.list_path(3));
    let result = table
        .rewriter()
        .propose_merges(table.document(), merges)
        .await;
    assert_fails(result, ErrorKind::BadRequest, "summary says 3");
}
