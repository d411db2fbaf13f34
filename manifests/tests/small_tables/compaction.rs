//! Compaction of real Parquet files, from the selection to the new snapshot.

use std::fs;
use std::sync::Arc;

use arrow_array::{ArrayRef, Decimal128Array, Float64Array, Int64Array};
use nunatak_catalog::Result;
use nunatak_manifests::{Compacted, Limits, Proposal, Rewriter, Selection, health};
use parquet::basic::Compression;
use serde_json::json;

use crate::support::parquet::{Job, ints, strings, write};
use crate::support::{ANY_TWO, File, Table, data, equality_deletes, local, position_deletes};

/// Commits a data file whose rows all have the file's name as their `kind`.
pub fn append(table: &mut Table, name: &str, ids: &[i32]) {
    let columns = [(1, ints(ids)), (2, strings(&vec![name; ids.len()]))];
    table.commit(&[write(table, data(name), &columns)]);
}

pub fn delete_ids(table: &mut Table, name: &str, ids: &[i32]) {
    table.commit(&[write(table, equality_deletes(name, 1), &[(1, ints(ids))])]);
}

fn delete_position(table: &mut Table, target: &str, position: i64) {
    let columns = [
        (2_147_483_546, strings(&[&table.path(target)])),
        (2_147_483_545, Arc::new(Int64Array::from(vec![position]))),
    ];
    let file = position_deletes("pos", Some(target));
    table.commit(&[write(table, file, &columns)]);
}

fn two_files(version: u8) -> Table {
    let mut table = Table::simple(version);
    append(&mut table, "a", &[1, 2]);
    append(&mut table, "b", &[3, 4]);
    table
}

/// Rewrites the table's only group.
async fn rewrite(table: &Table, rewriter: &Arc<Rewriter>) -> Result<Compacted> {
    let mut selection = Selection::of(table.document(), table.manifests(), ANY_TWO).await?;
    assert_eq!(selection.groups.len(), 1);
    let group = selection.groups.remove(0);
    rewriter.compact(&table.document(), group).await
}

async fn commit(table: &mut Table, rewriter: &Arc<Rewriter>, group: Compacted) -> Proposal {
    let proposed = rewriter.propose_compaction(table.document(), [group].into());
    let (proposal, given_up) = proposed.await.unwrap();
    assert_eq!(given_up, 0);
    let proposal = proposal.unwrap();
    table.accept(&proposal);
    rewriter.clean_up(Some(&proposal)).await.unwrap();
    proposal
}

async fn compact(table: &mut Table) -> Proposal {
    let rewriter = table.rewriter();
    let group = rewrite(table, &rewriter).await.unwrap();
    commit(table, &rewriter, group).await
}

async fn rows(table: &Table) -> Vec<String> {
    table.only_file().await.rows()
}

#[tokio::test]
async fn small_files_become_one_with_the_same_rows() {
    for version in [1, 2] {
        let mut table = two_files(version);
        let proposal = compact(&mut table).await;
        let mut rows = rows(&table).await;
        rows.sort();
        assert_eq!(rows, ["1,a", "2,a", "3,b", "4,b"]);
        let summary = proposal.snapshot.summary.unwrap();
        assert_eq!(summary["deleted-data-files"], "2");
        assert_eq!(summary["added-records"], "4");
        assert_eq!(summary["total-data-files"], "1");
        // Older snapshots still need the inputs.
        assert!(local(&table.path("a")).exists());
    }
}

#[tokio::test]
async fn rows_keep_their_ids_and_sequence_numbers_in_format_version_3() {
    let mut table = two_files(3);
    delete_ids(&mut table, "eq", &[1]);
    compact(&mut table).await;
    assert_eq!(rows(&table).await, ["2,a,1,1", "3,b,2,2", "4,b,3,2"]);
}

#[tokio::test]
async fn deletes_are_applied_to_older_rows_only_and_then_dropped() {
    let mut table = two_files(2);
    delete_position(&mut table, "a", 1);
    delete_ids(&mut table, "eq", &[3]);
    append(&mut table, "c", &[3]);
    let proposal = compact(&mut table).await;
    assert_eq!(rows(&table).await, ["1,a", "4,b", "3,c"]);
    assert_eq!(proposal.rewritten.delete_files, 2);
    assert!(table.plan(json!({})).await.delete_files.is_empty());
}

#[tokio::test]
async fn a_delete_file_stays_while_a_file_outside_the_group_needs_it() {
    let mut table = two_files(2);
    table.commit(&[File {
        format: "ORC",
        ..data("large").sized(1 << 30)
    }]);
    delete_ids(&mut table, "eq", &[3]);
    let proposal = compact(&mut table).await;
    assert_eq!(proposal.rewritten.delete_files, 0);
    let deletes = table.deletes().await;
    assert!(deletes[0].ends_with(".parquet:"), "{deletes:?}");
    assert_eq!(deletes[1..], ["large: eq"]);
}

#[tokio::test]
async fn a_delete_file_that_applies_to_nothing_is_dropped_with_or_without_a_group() {
    for has_group in [true, false] {
        let mut table = Table::simple(2);
        delete_ids(&mut table, "older-than-all-rows", &[1]);
        append(&mut table, "a", &[1, 2]);
        delete_position(&mut table, "gone", 0);
        let proposal = if has_group {
            append(&mut table, "b", &[3]);
            compact(&mut table).await
        } else {
            let rewriter = table.rewriter();
            let proposed = rewriter.propose_compaction(table.document(), Arc::new([]));
            let proposal = proposed.await.unwrap().0.unwrap();
            table.accept(&proposal);
            proposal
        };
        assert_eq!(proposal.rewritten.delete_files, 2);
        assert_eq!(rows(&table).await[..2], ["1,a", "2,a"]);
        let health = health(table.document(), table.manifests()).await.unwrap();
        assert_eq!(health.delete_files, 0);
        let rewriter = table.rewriter();
        let again = rewriter.propose_compaction(table.document(), Arc::new([]));
        assert!(again.await.unwrap().0.is_none());
    }
}

#[tokio::test]
async fn a_file_that_was_appended_twice_keeps_its_rows_twice() {
    let mut table = two_files(2);
    delete_position(&mut table, "a", 0);
    delete_ids(&mut table, "eq", &[2, 3]);
    append(&mut table, "a", &[1, 2]);
    append(&mut table, "b", &[3, 4]);
    let proposal = compact(&mut table).await;
    assert_eq!(rows(&table).await, ["4,b", "1,a", "2,a", "3,b", "4,b"]);
    assert_eq!(proposal.rewritten.data_files, 4);
    assert_eq!(proposal.snapshot.summary.unwrap()["total-data-files"], "1");
}

#[tokio::test]
async fn a_group_whose_rows_are_all_deleted_leaves_no_file() {
    let mut table = two_files(2);
    delete_ids(&mut table, "eq", &[1, 2, 3, 4]);
    let proposal = compact(&mut table).await;
    assert_eq!(proposal.rewritten.new_data_files, 0);
    assert!(table.deletes().await.is_empty());
}

#[tokio::test]
async fn an_equality_delete_that_is_committed_meanwhile_applies_to_the_new_file() {
    let mut table = two_files(2);
    let rewriter = table.rewriter();
    let group = rewrite(&table, &rewriter).await.unwrap();
    delete_ids(&mut table, "late", &[1]);
    commit(&mut table, &rewriter, group).await;
    let deletes = table.deletes().await;
    assert_eq!(deletes.len(), 1);
    assert!(deletes[0].ends_with(".parquet: late"), "{deletes:?}");
}

#[tokio::test]
async fn a_delete_by_a_dropped_column_that_is_committed_meanwhile_gives_the_group_up() {
    let mut table = two_files(2);
    table.evolve(|fields| drop(fields.remove(0)));
    let rewriter = table.rewriter();
    let group = rewrite(&table, &rewriter).await.unwrap();
    delete_ids(&mut table, "late", &[1]);
    let proposed = rewriter.propose_compaction(table.document(), [group].into());
    assert!(matches!(proposed.await.unwrap(), (None, 2)));
}

#[tokio::test]
async fn a_full_file_that_was_appended_again_after_a_delete_is_rewritten_with_both_entries() {
    let mut table = Table::simple(2);
    append(&mut table, "a", &[1, 2]);
    delete_ids(&mut table, "eq", &[1]);
    append(&mut table, "a", &[1, 2]);
    table.set("write.target-file-size-bytes", "4");
    assert_eq!(table.run(&Job::default()).await.rewritten_files, 2);
    let files = table.read_files().await;
    let rows = files.iter().flat_map(|file| file.rows());
    assert_eq!(Vec::from_iter(rows), ["2,a", "1,a", "2,a"]);
}

#[tokio::test]
async fn any_other_change_to_its_files_gives_the_group_up() {
    let changes: [fn(&mut Table); 3] = [
        |table| append(table, "a", &[1, 2]),
        |table| delete_position(table, "a", 0),
        |table| {
            table.listed.pop();
            append(table, "c", &[5]);
        },
    ];
    for change in changes {
        let mut table = two_files(2);
        let rewriter = table.rewriter();
        let group = rewrite(&table, &rewriter).await.unwrap();
        change(&mut table);
        let proposed = rewriter.propose_compaction(table.document(), [group].into());
        let (proposal, given_up) = proposed.await.unwrap();
        assert!(proposal.is_none());
        assert_eq!(given_up, 2);

        let before = table.stored_files().len();
        rewriter.clean_up(None).await.unwrap();
        assert_eq!(table.stored_files().len(), before - 1);
    }
}

#[tokio::test]
async fn columns_are_matched_by_id_and_widened() {
    let mut table = two_files(2);
    table.evolve(|fields| {
        fields[0]["type"] = "long".into();
        fields[0]["name"] = "kind".into();
        fields[1]["name"] = "id".into();
        fields.swap(0, 1);
        fields.push(json!({"id": 3, "name": "new", "type": "int", "required": false}));
    });
    compact(&mut table).await;
    assert_eq!(rows(&table).await, ["a,1,", "a,2,", "b,3,", "b,4,"]);
    let schema = table.only_file().await.batch.schema();
    let widened = schema.field_with_name("kind").unwrap();
    assert_eq!(*widened.data_type(), arrow_schema::DataType::Int64);
}

#[tokio::test]
async fn statistics_and_compression_follow_the_tables_properties() {
    let mut table = Table::simple(2);
    table.set("write.metadata.metrics.column.id", "none");
    table.set("write.parquet.compression-codec", "GZIP");
    append(&mut table, &"a".repeat(100), &[1]);
    append(&mut table, &"z".repeat(100), &[2]);
    compact(&mut table).await;

    let plan = table.plan(json!({"stats-fields": ["id", "kind"]})).await;
    let file = json!(plan.file_scan_tasks[0].data_file);
    let bound = |text: String| json!({"keys": [2], "values": [hex::encode_upper(text)]});
    assert_eq!(file["lower-bounds"], bound("a".repeat(16)));
    assert_eq!(file["upper-bounds"], bound("z".repeat(15) + "{"));
    assert_eq!(file["value-counts"], json!({"keys": [2], "values": [2]}));
    let codec = table
        .only_file()
        .await
        .footer
        .row_group(0)
        .column(0)
        .compression();
    assert!(matches!(codec, Compression::GZIP(_)));
}

#[tokio::test]
async fn files_that_turn_out_to_be_unsuitable_stay_and_are_counted() {
    let mut table = two_files(2);
    let outside = data(format!("{}-outside", table.location));
    let miscounted = write(&table, data("miscounted"), &[(1, ints(&[7]))]);
    table.commit(&[
        write(&table, data("no-ids"), &[(0, ints(&[7]))]),
        write(&table, data("text"), &[(1, strings(&["7"]))]),
        write(&table, outside, &[(1, ints(&[7]))]),
        File {
            records: 2,
            ..miscounted
        },
    ]);
    let rewriter = table.rewriter();
    let group = rewrite(&table, &rewriter).await.unwrap();
    let expected = json!({
        "they have no field ids, and the table has no name mapping": 1,
        "they store a column in a way that the server cannot convert": 1,
        "they, or their delete files, are outside the table's folders": 1,
        "their manifests give another number of rows": 1,
    });
    assert_eq!(json!(group.obstacles.0), expected);
    let proposal = commit(&mut table, &rewriter, group).await;
    assert_eq!(proposal.rewritten.data_files, 2);
    assert_eq!(table.deletes().await.len(), 5);
}

#[tokio::test]
async fn a_damaged_file_is_named_and_the_others_are_compacted() {
    type Damage = fn(Vec<u8>) -> Option<Vec<u8>>;
    let cases: [(Damage, &str); 5] = [
        (|_| None, "it is not in storage"),
        (
            |_| Some(Vec::new()),
            "it has 0 bytes, and its manifest says",
        ),
        (
            |whole| Some(whole[..100].into()),
            "it has 100 bytes, and its manifest says",
        ),
        (
            |whole| Some([&[0; 9], &whole[..]].concat()),
            " bytes, and its manifest says",
        ),
        (
            |whole| Some([&whole[..4], &[0xff; 8], &whole[12..]].concat()),
            "is damaged",
        ),
    ];
    for (damage, cause) in cases {
        for name in ["c", "pos"] {
            let mut table = two_files(2);
            append(&mut table, "c", &[5, 6]);
            delete_position(&mut table, "c", 0);
            append(&mut table, "d", &[7]);
            let path = local(&table.path(name));
            match damage(fs::read(&path).unwrap()) {
                Some(bytes) => fs::write(path, bytes).unwrap(),
                None => fs::remove_file(path).unwrap(),
            }
            // The second run has one sound file, and does not copy that.
            for rewritten in [3, 0] {
                let outcome = table.run(&Job::default()).await;
                assert_eq!(outcome.rewritten_files, rewritten, "{name}: {cause}");
                let [file] = &outcome.unreadable[..] else {
                    panic!("{outcome:?}");
                };
                assert!(
                    file.path == table.path(name) && file.cause.contains(cause),
                    "{file:?}"
                );
            }
            assert_eq!(table.deletes().await[0], "c: pos");
            assert_eq!(table.snapshot().summary.unwrap()["added-records"], "5");
        }
    }
}

#[tokio::test]
async fn new_files_are_laid_out_and_compressed_as_java_would() {
    let mut table = two_files(2);
    table.json["properties"] = json!({
        "write.object-storage.enabled": "TRUE",
        "write.parquet.bloom-filter-enabled.column.id": "true",
        "write.parquet.bloom-filter-enabled.column.kind": "true",
        "write.parquet.bloom-filter-ndv.column.kind": "10",
        "write.parquet.bloom-filter-max-bytes": "1500",
    });
    append(&mut table, "many", &Vec::from_iter(0..5000));
    let file = table.compacted().await;
    let below_data = file.entry.file_path.strip_prefix(&table.path("")).unwrap();
    let shape = below_data.replace('1', "0");
    assert!(
        shape.starts_with("0000/0000/0000/00000000/compacted-"),
        "{shape}"
    );
    let chunks = file.footer.row_group(0).columns();
    assert!(matches!(chunks[0].compression(), Compression::GZIP(_)));
    // A filter is a power of two of bytes, and a header.
    let sizes = chunks
        .iter()
        .map(|chunk| chunk.bloom_filter_length().unwrap() / 32 * 32);
    assert_eq!(Vec::from_iter(sizes), [1024, 32]);
}

#[tokio::test]
async fn only_a_column_whose_values_repeat_gets_a_dictionary() {
    let mut table = two_files(2);
    append(&mut table, "many", &Vec::from_iter(0..100_000));
    let file = table.compacted().await;
    let chunks = file.footer.row_group(0).columns().iter();
    let has_dictionary = chunks.map(|chunk| chunk.dictionary_page_offset().is_some());
    assert_eq!(Vec::from_iter(has_dictionary), [false, true]);
}

#[tokio::test]
async fn a_column_that_was_added_later_gets_its_initial_default() {
    let mut table = two_files(3);
    table.evolve(|fields| {
        let defaults = [
            ("string", json!("x")),
            ("date", json!("2020-02-03")),
            ("decimal(9,2)", json!("1.50")),
            ("timestamp", json!("2020-02-03T04:05:06")),
            ("boolean", json!(true)),
        ];
        for ((ty, value), id) in defaults.into_iter().zip(3..) {
            let name = format!("c{id}");
            let mut field = json!({"id": id, "name": name, "type": ty, "required": true});
            field["initial-default"] = value;
            fields.push(field);
        }
    });
    compact(&mut table).await;
    assert_eq!(
        rows(&table).await[3],
        "4,b,x,2020-02-03,1.50,2020-02-03T04:05:06,true,3,2"
    );
}

#[tokio::test]
async fn bounds_and_nans_cover_every_row_group() {
    let columns = [
        ("small", "decimal(9,2)"),
        ("large", "decimal(38,2)"),
        ("real", "double"),
    ];
    let mut table = Table::new(2, &columns);
    table.set("write.parquet.row-group-size-bytes", "1");
    for (name, number, real) in [("a", 5, f64::NAN), ("b", -129, 2.5), ("c", 128, -1.0)] {
        let decimal = |precision| -> ArrayRef {
            let values = Decimal128Array::from(vec![number]);
            Arc::new(values.with_precision_and_scale(precision, 2).unwrap())
        };
        let real: ArrayRef = Arc::new(Float64Array::from(vec![real]));
        table.commit(&[write(
            &table,
            data(name),
            &[(1, decimal(9)), (2, decimal(38)), (3, real)],
        )]);
    }
    compact(&mut table).await;
    assert_eq!(table.only_file().await.footer.num_row_groups(), 3);
    let plan = table
        .plan(json!({"stats-fields": ["small", "large", "real"]}))
        .await;
    let file = json!(plan.file_scan_tasks[0].data_file);
    let hex_of = |real: f64| hex::encode_upper(real.to_le_bytes());
    assert_eq!(
        file["lower-bounds"]["values"],
        json!(["FF7F", "FF7F", hex_of(-1.0)])
    );
    assert_eq!(
        file["upper-bounds"]["values"],
        json!(["0080", "0080", hex_of(2.5)])
    );
    assert_eq!(
        file["nan-value-counts"],
        json!({"keys": [3], "values": [1]})
    );
}

#[tokio::test]
async fn groups_that_are_committed_one_by_one_end_with_no_delete_file() {
    let mut table = Table::simple(2);
    for (name, ids) in [("a", [1, 2]), ("b", [3, 4]), ("c", [5, 6]), ("d", [7, 8])] {
        append(&mut table, name, &ids);
    }
    let columns = [
        (
            2_147_483_546,
            strings(&[&table.path("a"), &table.path("d")]),
        ),
        (2_147_483_545, Arc::new(Int64Array::from(vec![0, 1]))),
    ];
    table.commit(&[write(&table, position_deletes("pos", None), &columns)]);
    let size = fs::metadata(local(&table.path("a"))).unwrap().len();
    let limits = Limits {
        target_bytes: Some(2 * size + 10),
        ..ANY_TWO
    };
    let selected_in = table.document();
    let selection = Selection::of(Arc::clone(&selected_in), table.manifests(), limits);
    let mut removed = Vec::new();
    for group in selection.await.unwrap().groups {
        let rewriter = table.rewriter();
        let group = rewriter.compact(&selected_in, group).await.unwrap();
        let proposal = commit(&mut table, &rewriter, group).await;
        removed.push(proposal.rewritten.delete_files);
    }
    assert_eq!(removed, [0, 1]);
    let plan = table.plan(json!({})).await;
    let tasks = plan.file_scan_tasks.iter();
    let rows: Vec<_> = tasks.map(|task| task.data_file.record_count).collect();
    assert_eq!((rows, plan.delete_files.len()), (vec![3, 3], 0));
}
