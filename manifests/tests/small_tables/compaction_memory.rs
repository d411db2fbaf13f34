//! Compaction and the merging of manifests, with far less memory than their input takes.

use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::{
    ArrayRef, BooleanArray, FixedSizeBinaryArray, FixedSizeListArray, Float32Array, Int32Array,
    Int64Array, RecordBatch, StringArray,
};
use arrow_schema::{DataType, Schema};
use arrow_select::concat::concat_batches;
use futures_util::FutureExt;
use nunatak_catalog::memory::Budget;
use nunatak_manifests::{Compaction, Group, Merges, Passes, Workspace};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion,
};
use serde_json::json;

use crate::compaction::{append, delete_ids};
use crate::support::parquet::{AMPLE, Job, arrow_field as field, write_batch};
use crate::support::{ANY_TWO, Table, data};

const MB: usize = 1 << 20;
/// This leaves 8 MB for reading, so a page of 3 MB does not fit beside its decompressor's copy.
const TIGHT: usize = 24 * MB;
const OUT_OF_MEMORY: &str =
    "they need more memory than NUNATAK_MEMORY_LIMIT leaves for a compaction";

fn table_with_lists() -> Table {
    let mut table = Table::simple(2);
    let list =
        json!({"type": "list", "element-id": 4, "element": "string", "element-required": false});
    table.evolve(|fields| {
        fields.push(json!({"id": 3, "name": "tags", "type": list, "required": false}))
    });
    table
}

/// Rows for [`table_with_lists`]. `text` gives the `kind` of each row, and `tags` its list.
fn batch(
    rows: usize,
    text: impl Fn(usize) -> Option<String>,
    tags: impl Fn(usize) -> Option<Vec<Option<String>>>,
) -> RecordBatch {
    let element = field(4, "element", DataType::Utf8);
    let mut lists = ListBuilder::new(StringBuilder::new()).with_field(element);
    lists.extend((0..rows).map(tags));
    let columns: [ArrayRef; 3] = [
        Arc::new(Int32Array::from_iter_values(0..rows as i32)),
        Arc::new(StringArray::from_iter((0..rows).map(text))),
        Arc::new(lists.finish()),
    ];
    let names = ["id", "kind", "tags"].into_iter().zip(&columns).zip(1..);
    let fields = names.map(|((name, column), id)| field(id, name, column.data_type().clone()));
    RecordBatch::try_new(
        Schema::new(fields.collect::<Vec<_>>()).into(),
        columns.into(),
    )
    .unwrap()
}

/// A text that compresses well, and differs with `number` at both ends.
fn wide(number: usize, bytes: usize) -> Option<String> {
    Some(format!("{number}{}{number}", "ab".repeat(bytes / 2)))
}

/// Settings that put each column into one page, as pyarrow does with wide values.
fn one_page() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_write_batch_size(usize::MAX / 2)
        .set_data_page_size_limit(usize::MAX)
        .set_dictionary_page_size_limit(usize::MAX)
        .set_compression(Compression::ZSTD(Default::default()))
}

fn commit_file(
    table: &mut Table,
    name: &str,
    rows: &RecordBatch,
    settings: WriterPropertiesBuilder,
) {
    table.commit(&[write_batch(table, data(name), rows, Some(settings.build()))]);
}

async fn start(table: &Table, workspace: &Workspace) -> (Passes, Vec<Group>) {
    let mut passes = Passes::new(workspace, ANY_TWO);
    let selection = passes.next(table.document(), table.manifests()).await;
    (passes, selection.unwrap().groups)
}

/// Compacts a table within `bytes` of memory, and returns how many files were left for each reason.
async fn compact(table: &mut Table, memory: usize) -> Vec<(String, u64)> {
    let job = Job {
        memory,
        ..Job::default()
    };
    table.run(&job).await.obstacles
}

/// Returns the rows of the table's only data file, and the number of rows in each row group.
async fn stored(table: &Table) -> (RecordBatch, Vec<i64>) {
    let file = table.only_file().await;
    let sizes = file
        .footer
        .row_groups()
        .iter()
        .map(|group| group.num_rows());
    (file.batch, sizes.collect())
}

/// Compacts one file with the given rows and settings, and a small one after it.
async fn assert_rows_survive(
    case: &str,
    rows: &RecordBatch,
    settings: WriterPropertiesBuilder,
    bytes: usize,
) {
    let mut table = table_with_lists();
    let last = batch(1, |_| None, |_| None);
    commit_file(&mut table, "a", rows, settings);
    commit_file(&mut table, "b", &last, WriterProperties::builder());
    assert_eq!(compact(&mut table, bytes).await, [], "{case}");
    let expected = concat_batches(&rows.schema(), [rows, &last]).unwrap();
    assert!(
        stored(&table).await.0.columns() == expected.columns(),
        "{case}"
    );
}

#[tokio::test]
async fn pages_that_are_larger_than_the_memory_are_read_in_every_encoding() {
    let rows = batch(
        300,
        |row| wide(row % 200, 20_000).filter(|_| row % 7 != 0),
        |row| {
            Some(
                (0..row % 4)
                    .map(|tag| wide(row + tag, 15_000).filter(|_| tag != 1))
                    .collect(),
            )
            .filter(|_| row % 9 != 0)
        },
    );
    let plain = || one_page().set_dictionary_enabled(false);
    let version_2 = || plain().set_writer_version(WriterVersion::PARQUET_2_0);
    let lengths = version_2().set_column_encoding("kind".into(), Encoding::DELTA_LENGTH_BYTE_ARRAY);
    let cases = [
        ("dictionary", one_page()),
        (
            "dictionary, version 2",
            one_page().set_writer_version(WriterVersion::PARQUET_2_0),
        ),
        ("plain", plain()),
        ("snappy", plain().set_compression(Compression::SNAPPY)),
        (
            "gzip",
            plain().set_compression(Compression::GZIP(Default::default())),
        ),
        (
            "uncompressed",
            plain().set_compression(Compression::UNCOMPRESSED),
        ),
        ("prefixes", version_2()),
        ("lengths", lengths),
    ];
    for (case, settings) in cases {
        assert_rows_survive(case, &rows, settings, TIGHT).await;
    }
}

#[tokio::test]
async fn wide_rows_that_the_footer_does_not_show_are_read_in_smaller_batches() {
    // The wide rows come after the first batch, so some rows are read twice.
    let is_wide = |row: usize| (4500..4800).contains(&row);
    let text = |row| wide(row % 2, if is_wide(row) { 40_000 } else { 2 });
    let skewed = batch(6000, text, |_| None);
    let nested = batch(6000, |_| None, |row| Some(vec![text(row); row % 3]));
    for (case, rows) in [("flat", skewed), ("nested", nested)] {
        let without_sizes = one_page().set_statistics_enabled(EnabledStatistics::None);
        assert_rows_survive(case, &rows, without_sizes.clone(), TIGHT).await;
        assert_rows_survive(case, &rows, without_sizes, AMPLE).await;
    }
}

#[tokio::test]
async fn many_dictionaries_that_do_not_fit_together_are_read() {
    let names: Vec<_> = (1..=50).map(|id| format!("c{id}")).collect();
    let columns: Vec<_> = names.iter().map(|name| (name.as_str(), "string")).collect();
    let mut table = Table::new(2, &columns);
    // The last rows go back to earlier values of the dictionary, out of order.
    let number = |row: usize| if row < 3000 { row } else { row * 7919 % 3000 };
    let values = (0..3500).map(|row| wide(number(row), 60));
    let values: ArrayRef = Arc::new(StringArray::from_iter(values));
    let fields = names
        .iter()
        .zip(1..)
        .map(|(name, id)| field(id, name, DataType::Utf8));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let rows = RecordBatch::try_new(Arc::clone(&schema), vec![values; names.len()]).unwrap();
    commit_file(&mut table, "a", &rows, one_page());
    commit_file(&mut table, "b", &rows.slice(0, 1), one_page());
    assert_eq!(compact(&mut table, TIGHT).await, []);
    let expected = concat_batches(&schema, [&rows, &rows.slice(0, 1)]).unwrap();
    assert!(stored(&table).await.0.columns() == expected.columns());
}

#[tokio::test]
async fn long_lists_are_read_in_every_encoding_of_values_with_a_fixed_size() {
    const ROWS: usize = 450;
    const ITEMS: usize = 1001;
    let numbers = || {
        let number = |at: i64| (at % 1000).wrapping_mul(if at % 5000 < 9 { i64::MAX } else { -3 });
        (0..(ROWS * ITEMS) as i64).map(move |at| Some(number(at)).filter(|_| at % 11 != 0))
    };
    let booleans = numbers().map(|number| Some(number? % 7 < -2));
    let booleans: ArrayRef = Arc::new(BooleanArray::from_iter(booleans));
    let floats = Float32Array::from_iter(numbers().map(|number| Some(number? as f32)));
    let ints = Int32Array::from_iter(numbers().map(|number| Some(number? as i32)));
    let longs = Int64Array::from_iter(numbers());
    let fixed = numbers().map(|number| Some(number?.to_be_bytes()));
    let fixed = FixedSizeBinaryArray::try_from_sparse_iter_with_size(fixed, 8).unwrap();
    let cases = [
        ("boolean", Arc::clone(&booleans), Encoding::PLAIN),
        ("boolean", booleans, Encoding::RLE),
        ("float", Arc::new(floats), Encoding::BYTE_STREAM_SPLIT),
        ("int", Arc::new(ints), Encoding::DELTA_BINARY_PACKED),
        ("long", Arc::new(longs), Encoding::DELTA_BINARY_PACKED),
        ("fixed[8]", Arc::new(fixed), Encoding::DELTA_BYTE_ARRAY),
    ];
    for (ty, items, encoding) in cases {
        let mut table = Table::new(2, &[("id", "int")]);
        let list =
            json!({"type": "list", "element-id": 3, "element": ty, "element-required": false});
        table.evolve(|fields| {
            fields.push(json!({"id": 2, "name": "items", "type": list, "required": false}))
        });
        let element = Arc::new(field(3, "element", items.data_type().clone()));
        let lists = FixedSizeListArray::new(Arc::clone(&element), ITEMS as i32, items, None);
        let lists = arrow_cast::cast(&lists, &DataType::List(element)).unwrap();
        let schema = Schema::new(vec![field(2, "items", lists.data_type().clone())]);
        let rows = RecordBatch::try_new(schema.into(), vec![lists]).unwrap();
        let version = if encoding == Encoding::PLAIN {
            WriterVersion::PARQUET_1_0
        } else {
            WriterVersion::PARQUET_2_0
        };
        let settings = one_page()
            .set_writer_version(version)
            .set_dictionary_enabled(false)
            .set_encoding(encoding);
        commit_file(&mut table, "a", &rows, settings.clone());
        commit_file(&mut table, "b", &rows.slice(0, 1), settings);
        assert_eq!(compact(&mut table, TIGHT / 2).await, [], "{ty} {encoding}");
        let expected = concat_batches(&rows.schema(), [&rows, &rows.slice(0, 1)]).unwrap();
        let is_same = stored(&table).await.0.column(1) == expected.column(0);
        assert!(is_same, "{ty} {encoding}");
    }
}

#[tokio::test]
async fn only_the_files_with_a_row_that_cannot_fit_are_left() {
    let mut table = table_with_lists();
    // The reader cannot hold the first large row, and the writer cannot hold the second.
    for (name, bytes) in [10, 9 * MB, 10, 10, 2 * MB + MB / 8, 10].iter().enumerate() {
        let rows = batch(1, |_| wide(0, *bytes), |_| None);
        commit_file(&mut table, &name.to_string(), &rows, one_page());
    }
    let left = vec![(OUT_OF_MEMORY.to_owned(), 1); 2];
    assert_eq!(compact(&mut table, TIGHT).await, left);
    let files = table.deletes().await;
    assert_eq!(files.len(), 3);
    // The merged file has nothing left to be merged with, so it is not written again.
    assert_eq!(compact(&mut table, TIGHT).await, left);
    assert_eq!(table.deletes().await, files);
    assert_eq!(compact(&mut table, AMPLE).await, []);
    assert_eq!(stored(&table).await.0.num_rows(), 6);
}

#[tokio::test]
async fn equality_deletes_that_do_not_fit_are_named_as_the_reason() {
    let mut table = Table::simple(2);
    append(&mut table, "a", &[1, -1]);
    delete_ids(&mut table, "eq", &Vec::from_iter(0..100_000));
    assert_eq!(
        compact(&mut table, TIGHT).await,
        [(OUT_OF_MEMORY.into(), 1)]
    );
    assert_eq!(compact(&mut table, 4 * TIGHT).await, []);
    assert_eq!(stored(&table).await.0.num_rows(), 1);
}

#[tokio::test]
async fn with_enough_memory_row_groups_are_those_of_parquets_own_writer() {
    let noise = |row: usize| Some(format!("{:x}", row.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    let rows = batch(4000, noise, |_| None);
    let mut table = table_with_lists();
    table.set("write.parquet.row-group-size-bytes", "150000");
    // No value repeats within a file, so no column gets a dictionary.
    let settings = WriterProperties::builder()
        .set_max_row_group_bytes(Some(150_000))
        .set_dictionary_enabled(false);
    let mut own = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(settings.build())).unwrap();
    for file in 0..3 {
        let rows = batch(4000, |row| noise(row + file * 4000), |_| None);
        commit_file(&mut table, &file.to_string(), &rows, one_page());
        own.write(&rows).unwrap();
    }
    compact(&mut table, AMPLE).await;
    let footer = own.close().unwrap();
    let expected = footer.row_groups().iter().map(|group| group.num_rows());
    let sizes = stored(&table).await.1;
    assert!(
        sizes.len() > 1 && sizes.len() == expected.len(),
        "{sizes:?}"
    );
    for (size, expected) in sizes.iter().zip(expected) {
        assert!(size.abs_diff(expected) < 200, "{size} for {expected}");
    }
}

#[tokio::test]
async fn compactions_wait_for_memory_and_leave_an_eighth_to_other_jobs() {
    let mut table = Table::simple(2);
    append(&mut table, "a", &[1]);
    append(&mut table, "b", &[2]);
    let budget = Budget::new(TIGHT);
    let workspace = Workspace::new(budget.clone());
    let (_passes, groups) = start(&table, &workspace).await;
    let rewriter = table.rewriter().successor(&workspace);
    let mut compaction = Compaction::new(&rewriter, &table.document(), groups);

    // The group would fit, but only in the last eighth.
    let other = budget.try_reserve(TIGHT - 5 * MB).unwrap();
    for _ in 0..100 {
        assert!(compaction.next().now_or_never().is_none());
        tokio::task::yield_now().await;
    }
    assert!(
        budget
            .reserve(TIGHT / 8, "A purge")
            .now_or_never()
            .is_some()
    );
    assert_eq!(compaction.watch()().files, 0);
    drop(other);
    compaction.next().await.unwrap().unwrap();
    assert_eq!(compaction.watch()().files, 2);
}

#[tokio::test]
async fn a_list_that_does_not_fit_is_selected_in_passes_that_miss_no_file() {
    let mut table = Table::simple(2).partitioned(1, "identity", "int");
    // One partition is larger than a pass, and the others have three files each.
    let partition = |file: i32| if file < 900 { file % 300 } else { 150 };
    let files = (0..1800).map(|file| data(file).at(partition(file)));
    table.commit(&files.collect::<Vec<_>>());
    let mut passes = Passes::new(&Workspace::new(Budget::new(6 * MB)), ANY_TWO);
    let mut groups = Vec::new();
    let mut count = 0;
    while !passes.is_done() {
        let selection = passes
            .next(table.document(), table.manifests())
            .await
            .unwrap();
        assert!(selection.obstacles.0.is_empty());
        groups.extend(selection.groups.iter().map(Group::files));
        count += 1;
    }
    assert!(count > 3, "{count}");
    assert_eq!(groups.iter().sum::<u64>(), 1800);
    assert_eq!(groups.iter().filter(|files| **files == 3).count(), 299);
}

#[tokio::test]
async fn manifests_are_merged_in_batches_that_fit_and_then_left_alone() {
    let mut table = Table::simple(2);
    let manifest = |number| {
        (0..100)
            .map(|file| data(format!("{number}-{file}")))
            .collect()
    };
    table.commit_manifests(&(0..20).map(manifest).collect::<Vec<_>>());
    let before = table.deletes().await;
    let workspace = Workspace::new(Budget::new(MB));
    let mut counts = Vec::new();
    loop {
        let merges = Merges::select_within(&workspace, table.document(), table.manifests());
        let merges = merges.await.unwrap();
        if merges.count() == 0 {
            break;
        }
        let rewriter = table.rewriter().successor(&workspace);
        let proposal = rewriter.propose_merges(table.document(), merges).await;
        table.accept(&proposal.unwrap().unwrap());
        counts.push(table.listed.len());
        assert!(counts.len() < 5, "{counts:?}");
    }
    assert!((2..=5).contains(&counts[0]), "{counts:?}");
    assert_eq!(table.deletes().await, before);
}
