//! Compaction in a table's sort order and in a z-order, and the options that choose the files.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, Decimal128Array, Float64Array, Int32Array, StringArray, StructArray,
    TimestampMicrosecondArray,
};
use nunatak_catalog::ErrorKind;
use nunatak_catalog::memory::Budget;
use nunatak_manifests::{Limits, Options, Passes, Workspace};
use serde_json::{Value, json};

use crate::compaction::{append, delete_ids};
use crate::support::parquet::{AMPLE, Job, Stored, arrow_field, ints, strings, write};
use crate::support::{ANY_TWO, Column, Table, assert_fails, data, equality_deletes, name, term};

fn by(source: i32, transform: &str, direction: &str, nulls: &str) -> Value {
    json!({
        "source-id": source, "transform": transform, "direction": direction,
        "null-order": format!("nulls-{nulls}"),
    })
}

fn ascending(source: i32) -> Value {
    by(source, "identity", "asc", "first")
}

fn with_target(bytes: u64) -> Job {
    let limits = Limits {
        target_bytes: Some(bytes),
        ..ANY_TWO
    };
    Job {
        limits,
        ..Job::default()
    }
}

fn z_order(columns: &[&str]) -> Options {
    let mut options = Options::default();
    options.z_order = Some(columns.iter().map(ToString::to_string).collect());
    options
}

fn int_column(file: &Stored, index: usize) -> &[i32] {
    file.batch
        .column(index)
        .as_primitive::<Int32Type>()
        .values()
}

/// Each number below `count` once, in no order. `count` has no factor in common with the step.
fn shuffled(count: i32) -> Vec<i32> {
    let at = |index| (i64::from(index) * 7919 % i64::from(count)) as i32;
    (0..count).map(at).collect()
}

/// Sorts a table whose column 2 has the given values, and returns the index of each row.
async fn order_of(ty: Value, values: ArrayRef, fields: &[Value]) -> Vec<i32> {
    let mut table = Table::simple(2);
    table.json["schemas"][0]["fields"][1]["type"] = ty;
    table.sort_by(fields);
    let indexes = Vec::from_iter(0..values.len() as i32);
    table.commit(&[write(
        &table,
        data("a"),
        &[(1, ints(&indexes)), (2, values)],
    )]);
    int_column(&table.compacted().await, 0).into()
}

#[tokio::test]
async fn directions_and_null_orders_are_kept_and_every_nan_is_above_every_number() {
    let values = [
        Some(0.0),
        Some(-f64::NAN),
        None,
        Some(-0.0),
        Some(f64::INFINITY),
    ];
    let values: ArrayRef = Arc::new(Float64Array::from(values.to_vec()));
    for (direction, nulls, expected) in [
        ("asc", "first", [2, 3, 0, 4, 1]),
        ("asc", "last", [3, 0, 4, 1, 2]),
        ("desc", "first", [2, 1, 4, 0, 3]),
        ("desc", "last", [1, 4, 0, 3, 2]),
    ] {
        let fields = [by(2, "identity", direction, nulls)];
        let order = order_of("double".into(), Arc::clone(&values), &fields).await;
        assert_eq!(order, expected, "{direction} {nulls}");
    }
}

#[tokio::test]
async fn rows_go_by_the_transformed_value_before_the_next_field() {
    const HOUR: i64 = 3_600_000_000;
    let times = TimestampMicrosecondArray::from(vec![25 * HOUR, HOUR, -1, 2 * HOUR]);
    let times: ArrayRef = Arc::new(times.with_timezone("+00:00"));
    let prices = Decimal128Array::from(vec![1050, -1, 1099, 1049]);
    let prices: ArrayRef = Arc::new(prices.with_precision_and_scale(9, 2).unwrap());
    // Modulo 4, the hashes of 0, 3 and 34 are 0, 3 and 3.
    let cases = [
        ("timestamptz", "day", times, vec![2, 3, 1, 0]),
        ("decimal(9,2)", "truncate[50]", prices, vec![1, 3, 2, 0]),
        (
            "string",
            "truncate[1]",
            strings(&["éa", "b", "éz", "ab"]),
            vec![3, 1, 2, 0],
        ),
        (
            "int",
            "truncate[10]",
            ints(&[9, i32::MIN, 0, -1]),
            vec![1, 3, 2, 0],
        ),
        ("int", "bucket[4]", ints(&[34, 0, 34, 3]), vec![1, 3, 2, 0]),
    ];
    for (ty, transform, values, expected) in cases {
        let fields = [
            by(2, transform, "asc", "first"),
            by(1, "identity", "desc", "last"),
        ];
        let order = order_of(ty.into(), values, &fields).await;
        assert_eq!(order, expected, "{transform} of {ty}");
    }
}

#[tokio::test]
async fn a_nested_key_is_null_where_its_struct_is() {
    let member = arrow_field(3, "floor", arrow_schema::DataType::Int32).with_nullable(false);
    let nulls = Some(vec![true, false, true].into());
    let places = StructArray::new(vec![member].into(), vec![ints(&[5, 0, -5])], nulls);
    let floor = json!({"id": 3, "name": "floor", "type": "int", "required": true});
    let ty = json!({"type": "struct", "fields": [floor]});
    let order = order_of(ty, Arc::new(places), &[by(3, "identity", "asc", "last")]).await;
    assert_eq!(order, [2, 0, 1]);
}

#[tokio::test]
async fn sorted_rows_keep_their_lineage_and_the_file_names_the_order() {
    let mut table = Table::simple(3);
    table.set("write.metadata.metrics.default", "none");
    append(&mut table, "a", &[4, 1, 9]);
    append(&mut table, "b", &[3, 2]);
    delete_ids(&mut table, "eq", &[9]);
    table.sort_by(&[ascending(1)]);
    let file = table.compacted().await;
    assert_eq!(file.rows(), ["1,a,1,1", "2,b,4,2", "3,b,3,2", "4,a,0,1"]);
    let entry = json!(file.entry);
    assert_eq!(entry["sort-order-id"], 1);
    assert_eq!(
        entry["upper-bounds"],
        json!({"keys": [1], "values": ["04000000"]})
    );
    assert_eq!(table.run(&Job::default()).await.rewritten_files, 0);

    table.sort_by(&[by(1, "identity", "desc", "last")]);
    assert_eq!(int_column(&table.compacted().await, 0), [4, 3, 2, 1]);
}

#[tokio::test]
async fn files_of_the_target_size_have_bounds_that_do_not_touch_and_are_then_left_alone() {
    let mut table = Table::simple(2);
    table.sort_by(&[ascending(1)]);
    for (index, part) in shuffled(6000).chunks(1000).enumerate() {
        let ids: Vec<_> = part.iter().map(|number| number / 7).collect();
        let hash = |number: &i32| number.wrapping_mul(0x2545_f491).to_string();
        let texts = Arc::new(StringArray::from_iter_values(part.iter().map(hash)));
        table.commit(&[write(&table, data(index), &[(1, ints(&ids)), (2, texts)])]);
    }
    let job = with_target(12_000);
    assert_eq!(table.run(&job).await.rewritten_files, 6);
    let files = table.read_files().await;
    assert!(files.len() > 2, "{}", files.len());
    for pair in files.windows(2) {
        assert!(int_column(&pair[0], 0).last() < int_column(&pair[1], 0).first());
        assert!((9_000..18_000).contains(&pair[0].entry.file_size_in_bytes));
    }
    let ids = files.iter().flat_map(|file| int_column(file, 0));
    assert!(ids.copied().eq((0..6000).map(|number| number / 7)));
    assert_eq!(table.run(&job).await.rewritten_files, 0);
}

#[tokio::test]
async fn rows_that_take_many_times_the_memory_are_sorted_through_temporary_files() {
    // Some 60 MB are more runs than 12 MB can merge at once. The widest rows sort together.
    const ROWS: i32 = 20_000;
    let text = |id: i32| format!("{id}{}", "x".repeat(if id < 100 { 200_000 } else { 2000 }));
    let mut table = Table::simple(2);
    table.sort_by(&[ascending(1)]);
    for (index, ids) in shuffled(ROWS).chunks(500).enumerate() {
        let texts = Arc::new(StringArray::from_iter_values(ids.iter().copied().map(text)));
        table.commit(&[write(&table, data(index), &[(1, ints(ids)), (2, texts)])]);
    }
    let job = Job {
        memory: 12 << 20,
        ..Job::default()
    };
    assert_eq!(table.run(&job).await.obstacles, []);
    let file = table.only_file().await;
    assert!(int_column(&file, 0).iter().copied().eq(0..ROWS));
    let texts = file.batch.column(1).as_string::<i32>().iter().flatten();
    assert!(texts.eq((0..ROWS).map(text)));
}

#[tokio::test]
async fn a_z_order_narrows_every_column_whatever_its_range_and_is_then_left_alone() {
    // `y` differs only in its last bits, and would have no say if the values' own bits were used.
    let mut table = Table::new(2, &[("x", "int"), ("Y", "int"), ("noise", "int")]);
    for (index, part) in shuffled(128 * 128).chunks(4096).enumerate() {
        let column = |value: fn(&i32) -> i32| -> ArrayRef {
            Arc::new(Int32Array::from_iter_values(part.iter().map(value)))
        };
        let columns = [
            (1, column(|cell| (cell / 128 - 64) << 24)),
            (2, column(|cell| 20_260_000 + cell % 128)),
            (3, column(|cell| cell.wrapping_mul(0x2545_f491))),
        ];
        table.commit(&[write(&table, data(index), &columns)]);
    }
    let mut job = with_target(8_000);
    job.options = z_order(&["x", " y"]);
    assert_eq!(table.run(&job).await.rewritten_files, 4);
    let files = table.read_files().await;
    let noise = files.iter().flat_map(|file| int_column(file, 2));
    assert_eq!(HashSet::<&i32>::from_iter(noise).len(), 128 * 128);
    assert!(files.len() >= 12, "{}", files.len());
    for filter in [term("x", "eq", 30 << 24), term("Y", "eq", 20_260_020)] {
        let matching = table
            .plan(json!({"filter": filter}))
            .await
            .file_scan_tasks
            .len();
        assert!(2 * matching <= files.len(), "{matching} of {}", files.len());
    }
    assert!(files.iter().all(|file| file.entry.sort_order_id.is_none()));

    assert_eq!(table.run(&job).await.rewritten_files, 0);
    job.options = Options::default();
    table.set("nunatak.compaction.z-order", "x, Y,");
    assert_eq!(table.run(&job).await.rewritten_files, 0);
    table.set("nunatak.compaction.z-order", "Y,noise");
    assert_eq!(table.run(&job).await.rewritten_files, files.len() as u64);
}

#[tokio::test]
async fn an_order_that_cannot_be_kept_is_named() {
    let mut table = Table::new(3, &[("id", "int"), ("kind", "string"), ("v", "variant")]);
    append(&mut table, "a", &[1]);
    append(&mut table, "b", &[2]);
    for (columns, cause) in [
        (&["nope"][..], "Cannot find field 'nope'"),
        (
            &["v"],
            "cannot be ordered by v, which is of the type variant",
        ),
        (&[], "takes 1 to 16 columns"),
    ] {
        assert_fails(
            z_order(columns).check(&table.metadata()),
            ErrorKind::BadRequest,
            cause,
        );
    }
    let select = async |table: &Table| {
        let mut passes = Passes::new(&Workspace::new(Budget::new(AMPLE)), ANY_TWO);
        passes.next(table.document(), table.manifests()).await
    };
    table.sort_by(&[by(1, "hilbert", "asc", "first")]);
    assert_fails(
        select(&table).await,
        ErrorKind::Unsupported,
        "transform hilbert",
    );
    table.set("nunatak.compaction.z-order", "id;kind");
    let cause = "nunatak.compaction.z-order: Cannot find field 'id;kind'";
    assert_fails(select(&table).await, ErrorKind::InvalidMetadata, cause);
}

#[tokio::test]
async fn jobs_that_each_take_a_part_of_a_table_get_round_to_all_of_it() {
    let mut table = Table::simple(2).partitioned(1, "identity", "int");
    let file = |id| write(&table, data(id).at(id), &[(1, ints(&[id]))]);
    let files = [1, 2, 3].map(file);
    table.commit(&files);
    table.commit(&[write(&table, data(4).at(4), &[(1, ints(&[4]))])]);
    let mut job = Job::default();
    job.options.all = true;
    job.limits.max_bytes = 2 * files[0].size as u64;
    for _ in 0..2 {
        table.run(&job).await;
    }
    let files = table.read_files().await;
    let is_old = |file: &&Stored| !name(&file.entry).starts_with("compacted-");
    let old = files.iter().filter(is_old).map(|file| name(&file.entry));
    assert!(
        old.clone().all(|name| name == "4"),
        "{:?}",
        Vec::from_iter(old)
    );
}

#[tokio::test]
async fn full_files_that_one_job_cannot_sort_are_left_to_the_next_and_not_to_spark() {
    let mut table = Table::simple(2);
    table.sort_by(&[ascending(1)]);
    table.commit(&Vec::from_iter((0..5).map(|index| data(index).sized(1000))));
    let limits = Limits {
        max_bytes: 3000,
        ..with_target(1000).limits
    };
    let mut passes = Passes::new(&Workspace::new(Budget::new(AMPLE)), limits);
    let selection = passes
        .next(table.document(), table.manifests())
        .await
        .unwrap();
    let [group] = &selection.groups[..] else {
        panic!("{} groups", selection.groups.len());
    };
    assert_eq!(
        (group.files(), group.new_files(), passes.left_for_later()),
        (3, 3, 2)
    );
    assert!(selection.obstacles.0.is_empty());
}

#[tokio::test]
async fn a_filter_chooses_files_and_still_applies_the_deletes_of_their_other_rows() {
    let mut table = Table::simple(2).partitioned(2, "identity", "string");
    for (index, kind) in ["a", "a", "b", "b"].into_iter().enumerate() {
        let columns = [(1, ints(&[1, 9])), (2, strings(&[kind, kind]))];
        table.commit(&[write(&table, data(index).at(kind), &columns)]);
    }
    let delete = equality_deletes("eq", 1).at("a");
    table.commit(&[write(
        &table,
        delete.with(1, Column::ints(9, 9)),
        &[(1, ints(&[9]))],
    )]);
    let filter =
        json!({"type": "and", "left": term("KIND", "eq", "a"), "right": term("id", "lt", 5)});
    let mut job = Job::default();
    job.options.filter = Some(serde_json::value::to_raw_value(&filter).unwrap());
    assert_eq!(table.run(&job).await.rewritten_files, 2);
    let files = table.read_files().await;
    assert_eq!(files[0].rows(), ["1,a", "1,a"]);
    assert_eq!(files.len(), 3);
}

#[tokio::test]
async fn all_rewrites_even_a_full_file_without_its_dropped_column_and_spares_the_jobs_own() {
    let mut table = Table::simple(2);
    append(&mut table, "secret", &[1]);
    table.evolve(|fields| drop(fields.pop()));
    let mut job = with_target(4);
    assert_eq!(table.run(&job).await.rewritten_files, 0);
    job.options.all = true;
    assert_eq!(table.run(&job).await.rewritten_files, 1);
    let file = table.only_file().await;
    assert_eq!(file.rows(), ["1"]);
    assert!(name(&file.entry).starts_with("compacted-"));
    job.options
        .own_snapshots
        .insert(table.snapshot().snapshot_id);
    assert_eq!(table.run(&job).await.rewritten_files, 0);
}
