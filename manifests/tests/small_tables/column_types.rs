//! Compaction of files that were not written for their table, and of the rarer types.

use std::sync::Arc;

use arrow_array::builder::{Int32Builder, ListBuilder, MapBuilder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::{TimestampMicrosecondType, TimestampNanosecondType};
use arrow_array::{
    Array, ArrayRef, BinaryArray, Date32Array, Decimal128Array, DictionaryArray,
    FixedSizeBinaryArray, Int8Array, Int64Array, ListArray, NullArray, RecordBatch, StructArray,
    TimestampMillisecondArray,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::DataType;
use parquet::basic::{LogicalType, Type as Physical};
use parquet::data_type::{Int96, Int96Type};
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::{Value, json};

use crate::compaction::append;
use crate::support::parquet::{Job, arrow_field, ints, store, strings, write, write_batch};
use crate::support::{File, Table, data, equality_deletes, local};

const NAME_MAPPING: &str = "schema.name-mapping.default";

fn optional(id: i32, name: &str, ty: impl Into<Value>) -> Value {
    json!({"id": id, "name": name, "type": ty.into(), "required": false})
}

fn with_default(mut field: Value, default: impl Into<Value>) -> Value {
    field["initial-default"] = default.into();
    field
}

fn struct_of(fields: &[Value]) -> Value {
    json!({"type": "struct", "fields": fields})
}

fn list_of(id: i32, element: impl Into<Value>) -> Value {
    json!({"type": "list", "element-id": id, "element": element.into(), "element-required": false})
}

fn map_of(key_id: i32, value: &str) -> Value {
    json!({
        "type": "map", "key-id": key_id, "key": "string",
        "value-id": key_id + 1, "value": value, "value-required": false,
    })
}

fn table_of(version: u8, fields: &[Value]) -> Table {
    let mut table = Table::new(version, &[]);
    table.json["schemas"][0]["fields"] = fields.into();
    table
}

/// A struct of members that are each given with their id and name. `present` is false for a null.
fn record(members: &[(i32, &str, ArrayRef)], present: &[bool]) -> ArrayRef {
    let fields = members.iter();
    let fields =
        fields.map(|(id, name, values)| arrow_field(*id, name, values.data_type().clone()));
    let values = members.iter().map(|(.., values)| Arc::clone(values));
    let nulls = Some(present.to_vec().into());
    Arc::new(StructArray::new(fields.collect(), values.collect(), nulls))
}

fn without_ids(table: &Table, file: File, columns: &[(&str, ArrayRef)]) -> File {
    let batch = RecordBatch::try_from_iter(columns.iter().cloned()).unwrap();
    write_batch(table, file, &batch, None)
}

/// Commits a file twice, so that there is something to merge.
fn commit_twice(table: &mut Table, file: impl Fn(&Table, File) -> File) {
    table.commit(&[file(table, data("a")), file(table, data("b"))]);
}

#[tokio::test]
async fn a_file_without_ids_is_read_through_the_name_mapping_at_every_depth() {
    let place = struct_of(&[optional(5, "town", "string"), optional(6, "added", "int")]);
    let mut table = table_of(
        2,
        &[
            optional(1, "id", "long"),
            optional(2, "place", place),
            optional(3, "tags", list_of(7, "string")),
            optional(4, "counts", map_of(8, "long")),
        ],
    );
    let named = |id: i32, name: &str| json!({"field-id": id, "names": [name]});
    let mapping = json!([
        {"field-id": 1, "names": ["id", "number"]},
        {"field-id": 2, "names": ["place"], "fields": [named(5, "city")]},
        {"field-id": 3, "names": ["tags"], "fields": [named(7, "element")]},
        {"field-id": 4, "names": ["counts"], "fields": [named(8, "key"), named(9, "value")]},
        {"names": ["dropped"]},
    ]);
    table.set(NAME_MAPPING, &mapping.to_string());
    let mut tags = ListBuilder::new(StringBuilder::new());
    tags.append_value([Some("x"), None]);
    let mut counts = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    counts.keys().append_value("k");
    counts.values().append_value(3);
    counts.append(true).unwrap();
    let place = [(0, "zip", ints(&[150])), (0, "city", strings(&["Oslo"]))];
    let columns: [(_, ArrayRef); 6] = [
        ("dropped", ints(&[0])),
        ("counts", Arc::new(counts.finish())),
        ("unmapped", strings(&["u"])),
        ("place", record(&place, &[true])),
        ("number", ints(&[7])),
        ("tags", Arc::new(tags.finish())),
    ];
    commit_twice(&mut table, |table, file| without_ids(table, file, &columns));
    let rows = table.compacted().await.rows();
    assert_eq!(rows, ["7,{town: Oslo, added: },[x, ],{k: 3}"; 2]);
}

#[tokio::test]
async fn a_column_that_engines_would_map_differently_is_an_obstacle() {
    let mut table = Table::simple(2);
    table.set(NAME_MAPPING, r#"[{"field-id": 1, "names": ["id"]}]"#);
    commit_twice(&mut table, |table, file| {
        without_ids(table, file, &[("ID", ints(&[1]))])
    });
    let reason = "the name mapping has one of their columns only in another case";
    assert_eq!(
        table.run(&Job::default()).await.obstacles,
        [(reason.into(), 2)]
    );
}

#[tokio::test]
async fn an_identity_partition_value_counts_before_the_name_mapping_and_the_default() {
    let day = with_default(optional(2, "day", "date"), "2000-01-01");
    let mut table = table_of(
        3,
        &[optional(1, "id", "int"), day, optional(3, "kind", "string")],
    )
    .partitioned(2, "identity", "int")
    .partitioned(3, "identity", "string");
    let mapping = json!([{"field-id": 1, "names": ["id"]}, {"field-id": 3, "names": ["kind"]}]);
    table.set(NAME_MAPPING, &mapping.to_string());
    let placed = |file: File| file.at(1).at("k");
    let stale = [("id", ints(&[1])), ("kind", strings(&["stale"]))];
    table.commit(&[
        without_ids(&table, placed(data("hive")), &stale),
        write(&table, placed(data("ids")), &[(1, ints(&[2, 3]))]),
    ]);
    let keys = [(1, ints(&[3])), (3, strings(&["k"]))];
    let delete = File {
        equality_ids: vec![1, 3],
        ..placed(equality_deletes("eq", 1))
    };
    table.commit(&[write(&table, delete, &keys)]);
    let rows = table.compacted().await.rows();
    assert_eq!(rows, ["1,1970-01-02,k,0,1", "2,1970-01-02,k,1,1"]);
}

#[tokio::test]
async fn int96_keeps_the_years_that_nanoseconds_cannot_hold() {
    const JULIAN_1970: u32 = 2_440_588;
    const DAYS_TO_9999: u32 = 2_932_896;
    let columns = [("far", "timestamptz"), ("fine", "timestamp_ns")];
    let mut table = Table::new(3, &columns);
    let schema = "message m { required int96 far = 1; required int96 fine = 2; }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut row_group = writer.next_row_group().unwrap();
    for day in [JULIAN_1970 + DAYS_TO_9999, JULIAN_1970] {
        let mut column = row_group.next_column().unwrap().unwrap();
        let value = Int96::from(vec![2001, 0, day]);
        column
            .typed::<Int96Type>()
            .write_batch(&[value], None, None)
            .unwrap();
        column.close().unwrap();
    }
    row_group.close().unwrap();
    let bytes = writer.into_inner().unwrap();
    commit_twice(&mut table, |table, file| store(table, file, &bytes, 1));
    let batch = table.compacted().await.batch;
    let far = batch.column(0).as_primitive::<TimestampMicrosecondType>();
    assert_eq!(far.value(1), i64::from(DAYS_TO_9999) * 86_400_000_000 + 2);
    assert_eq!(
        batch
            .column(1)
            .as_primitive::<TimestampNanosecondType>()
            .value(1),
        2001
    );
}

#[tokio::test]
async fn types_that_iceberg_lacks_and_arrows_hints_are_converted() {
    let dictionary = DictionaryArray::new(Int8Array::from(vec![0]), strings(&["d"]));
    let cases: [(&str, ArrayRef); 6] = [
        ("int", Arc::new(Int8Array::from(vec![-8]))),
        ("string", Arc::new(dictionary)),
        ("string", Arc::new(BinaryArray::from(vec!["é".as_bytes()]))),
        (
            "timestamp",
            Arc::new(TimestampMillisecondArray::from(vec![1500]).with_timezone("+02:00")),
        ),
        ("timestamp_ns", Arc::new(Date32Array::from(vec![1]))),
        ("long", Arc::new(NullArray::new(1))),
    ];
    let fields = cases
        .iter()
        .zip(1..)
        .map(|((ty, _), id)| optional(id, &format!("c{id}"), *ty));
    let mut table = table_of(3, &Vec::from_iter(fields));
    let columns = Vec::from_iter((1..).zip(cases.map(|(_, values)| values)));
    commit_twice(&mut table, |table, file| write(table, file, &columns));
    let expected = "-8,d,é,1970-01-01T00:00:01.500,1970-01-02T00:00:00,,0,1";
    assert_eq!(table.compacted().await.rows()[0], expected);
}

#[tokio::test]
async fn each_type_is_stored_as_the_specification_says() {
    let fixed = Physical::FIXED_LEN_BYTE_ARRAY;
    let decimals = [
        (1, Physical::INT32),
        (9, Physical::INT32),
        (10, Physical::INT64),
    ];
    let decimals = decimals
        .into_iter()
        .chain((19..=38).map(|precision| (precision, fixed)));
    let mut fields = vec![
        optional(1, "nothing", "unknown"),
        optional(2, "shape", "geometry(srid:3857)"),
        optional(3, "place", "geography(srid:4269, karney)"),
    ];
    let point: ArrayRef = Arc::new(BinaryArray::from(vec![&[1u8; 21][..]]));
    let mut columns = vec![(2, Arc::clone(&point)), (3, point)];
    for ((precision, _), id) in decimals.clone().zip(4..) {
        fields.push(optional(
            id,
            &format!("d{precision}"),
            format!("decimal({precision},0)"),
        ));
        let least = Decimal128Array::from(vec![1 - 10i128.pow(precision.into())]);
        columns.push((
            id,
            Arc::new(least.with_precision_and_scale(precision, 0).unwrap()),
        ));
    }
    let mut table = table_of(3, &fields);
    commit_twice(&mut table, |table, file| write(table, file, &columns));
    let file = table.compacted().await;
    for ((id, values), stored) in columns.iter().zip(file.batch.columns()) {
        assert_eq!(&stored.slice(1, 1), values, "{id}");
    }
    let leaves = file.footer.file_metadata().schema_descr().columns();
    let crs = Some("srid:3857".into());
    assert_eq!(
        leaves[0].logical_type_ref(),
        Some(&LogicalType::Geometry { crs })
    );
    assert!(format!("{:?}", leaves[1].logical_type_ref()).contains("KARNEY"));
    for ((precision, physical), leaf) in decimals.zip(&leaves[2..]) {
        assert_eq!(leaf.physical_type(), physical, "{precision}");
    }
    assert_eq!(json!(file.entry)["lower-bounds"]["keys"][0], 4);
}

#[tokio::test]
async fn uuids_are_annotated_and_have_only_bounds_that_java_reads_right() {
    for (first_bytes, has_bounds) in [([0x10, 0x70], true), ([0x10, 0xf0], false)] {
        let mut table = Table::new(2, &[("key", "uuid")]);
        for byte in first_bytes {
            let keys = FixedSizeBinaryArray::try_from_iter([[byte; 16]].into_iter()).unwrap();
            table.commit(&[write(&table, data(byte), &[(1, Arc::new(keys))])]);
        }
        let file = table.compacted().await;
        assert_eq!(file.rows(), first_bytes.map(|byte| hex::encode([byte; 16])));
        let chunk = file.footer.row_group(0).column(0);
        assert_eq!(
            chunk.column_descr().logical_type_ref(),
            Some(&LogicalType::Uuid)
        );
        let statistics = chunk.statistics().unwrap();
        assert_eq!(statistics.null_count_opt(), Some(0));
        assert_eq!(statistics.max_bytes_opt().is_some(), has_bounds);
        assert_eq!(json!(file.entry)["upper-bounds"].is_object(), has_bounds);
    }
}

#[tokio::test]
async fn a_shredded_variant_joins_a_plain_one() {
    const NO_NAMES: &[u8] = &[1, 0, 0];
    const TRUE: &[u8] = &[4];
    let bytes =
        |values: &[Option<&[u8]>]| -> ArrayRef { Arc::new(BinaryArray::from(values.to_vec())) };
    let mut table = Table::new(3, &[("v", "variant")]);
    let plain = [
        (0, "value", bytes(&[Some(TRUE)])),
        (0, "metadata", bytes(&[Some(NO_NAMES)])),
    ];
    table.commit(&[write(
        &table,
        data("plain"),
        &[(1, record(&plain, &[true]))],
    )]);
    let shredded: [(_, _, ArrayRef); 3] = [
        (0, "metadata", bytes(&[Some(NO_NAMES); 4])),
        (0, "value", bytes(&[None, Some(TRUE), None, None])),
        (
            0,
            "typed_value",
            Arc::new(Int64Array::from(vec![Some(5), None, None, None])),
        ),
    ];
    let shredded = record(&shredded, &[true, true, true, false]);
    table.commit(&[write(&table, data("shredded"), &[(1, shredded)])]);
    let file = table.compacted().await;
    let variants = file.batch.column(0).as_struct();
    let values = variants.column(1).as_binary::<i32>();
    let values: Vec<_> = (0..4).map(|row| hex::encode(values.value(row))).collect();
    assert_eq!(values, ["04", "180500000000000000", "04", "00"]);
    assert_eq!((variants.null_count(), variants.is_null(4)), (1, true));
    let root = file.footer.file_metadata().schema();
    let annotation = root.get_fields()[0].get_basic_info().logical_type_ref();
    assert!(matches!(annotation, Some(LogicalType::Variant { .. })));
}

#[tokio::test]
async fn a_shredded_variant_may_be_required_in_a_null_struct_and_one_that_is_refused_is_sparks() {
    let variant = json!({"id": 2, "name": "v", "type": "variant", "required": true});
    let mut table = table_of(3, &[optional(1, "outer", struct_of(&[variant]))]);
    let file = |table: &Table, file, metadata: &[u8]| {
        let metadata: ArrayRef = Arc::new(BinaryArray::from(vec![metadata, &[]]));
        let parts = [("metadata", metadata), ("typed_value", ints(&[5, 0]))];
        let variants = StructArray::try_from(parts.to_vec()).unwrap();
        let member = arrow_field(2, "v", variants.data_type().clone()).with_nullable(false);
        let nulls = Some(vec![true, false].into());
        let outer = StructArray::new(vec![member].into(), vec![Arc::new(variants)], nulls);
        write(table, file, &[(1, Arc::new(outer))])
    };
    commit_twice(&mut table, |table, entry| file(table, entry, &[1, 0, 0]));
    let rows = table.compacted().await.rows();
    assert_eq!(
        rows[..2],
        ["{v: {metadata: 010000, value: 1405000000}},0,1", ",1,1"]
    );

    let empty_key_last = [1, 2, 0, 1, 1, b'b'];
    table.commit(&[file(&table, data("odd"), &empty_key_last)]);
    let reason = "they have shredded variants that the server cannot join";
    assert_eq!(
        table.run(&Job::default()).await.obstacles,
        [(reason.into(), 1)]
    );
}

#[tokio::test]
async fn an_index_beyond_a_dictionary_of_fixed_values_is_damage() {
    let mut table = Table::new(2, &[("key", "uuid")]);
    let keys = FixedSizeBinaryArray::try_from_iter([[1; 16], [2; 16], [3; 16]].into_iter());
    let rows = record(&[(1, "key", Arc::new(keys.unwrap()))], &[true; 3]);
    let rows = RecordBatch::from(rows.as_struct());
    // Only this version of the writer gives such values a dictionary.
    let settings = WriterProperties::builder().set_writer_version(WriterVersion::PARQUET_2_0);
    let settings = Some(settings.build());
    commit_twice(&mut table, |table, file| {
        write_batch(table, file, &rows, settings.clone())
    });
    let path = local(&table.path("a"));
    let mut bytes = std::fs::read(&path).unwrap();
    // These are the width of an index, the start of a packed run, and the indexes 0, 1 and 2.
    let indexes = bytes.windows(3).position(|part| part == [2, 3, 0b10_01_00]);
    bytes[indexes.unwrap() + 2] = 0xff;
    std::fs::write(path, bytes).unwrap();
    let unreadable = table.run(&Job::default()).await.unreadable;
    assert_eq!(unreadable[0].path, table.path("a"));
}

#[tokio::test]
async fn defaults_are_filled_in_at_every_depth_and_of_every_kind() {
    let point = |x| {
        struct_of(&[
            optional(x, "x", "int"),
            with_default(optional(x + 1, "y", "int"), 7),
        ])
    };
    let key = "f79c3e09-677c-4bbd-a479-3f349cb785e7";
    let mut table = table_of(
        3,
        &[
            optional(1, "one", point(10)),
            optional(2, "many", list_of(20, point(21))),
            with_default(optional(3, "new", point(30)), json!({"30": 1})),
            with_default(
                optional(4, "tags", list_of(40, "string")),
                json!(["a", "b"]),
            ),
            with_default(
                optional(5, "counts", map_of(50, "int")),
                json!({"keys": ["k"], "values": [2]}),
            ),
            with_default(optional(6, "key", "uuid"), key),
            with_default(optional(7, "clock", "time"), "01:02:03"),
            with_default(optional(8, "ratio", "float"), 0.5),
        ],
    );
    let items = record(&[(21, "x", ints(&[3, 0]))], &[true, false]);
    let element = Arc::new(arrow_field(20, "element", items.data_type().clone()));
    let lists = ListArray::new(element, OffsetBuffer::from_lengths([2, 0]), items, None);
    let columns: [(_, ArrayRef); 2] = [
        (1, record(&[(10, "x", ints(&[1, 0]))], &[true, false])),
        (2, Arc::new(lists)),
    ];
    commit_twice(&mut table, |table, file| write(table, file, &columns));
    let added = format!(
        "{{x: 1, y: 7}},[a, b],{{k: 2}},{},01:02:03,0.5",
        key.replace('-', "")
    );
    let expected = [
        format!("{{x: 1, y: 7}},[{{x: 3, y: 7}}, ],{added},0,1"),
        format!(",[],{added},1,1"),
    ];
    assert_eq!(table.compacted().await.rows()[..2], expected);
}

#[tokio::test]
async fn equality_deletes_apply_by_a_nested_column() {
    let place = struct_of(&[optional(2, "zip", "int"), optional(3, "city", "string")]);
    let mut table = table_of(2, &[optional(1, "place", place)]);
    let members = [
        (2, "zip", ints(&[1, 2, 3])),
        (3, "city", strings(&["a", "b", "b"])),
    ];
    let places = record(&members, &[true, true, false]);
    table.commit(&[write(&table, data("a"), &[(1, places)])]);
    let keys = record(&[(3, "city", strings(&["b"]))], &[true]);
    table.commit(&[write(&table, equality_deletes("eq", 3), &[(1, keys)])]);
    assert_eq!(table.compacted().await.rows(), ["{zip: 1, city: a}", ""]);
}

#[tokio::test]
async fn equality_deletes_apply_by_a_column_that_has_been_dropped() {
    let mut table = Table::simple(2);
    append(&mut table, "gone", &[1]);
    append(&mut table, "stays", &[2]);
    table.commit(&[write(
        &table,
        equality_deletes("eq", 2),
        &[(2, strings(&["gone"]))],
    )]);
    table.evolve(|fields| drop(fields.pop()));
    table.commit(&[write(&table, data("later"), &[(1, ints(&[3]))])]);
    let file = table.compacted().await;
    assert_eq!(file.rows(), ["2", "3"]);
    assert_eq!(*file.batch.column(0).data_type(), DataType::Int32);
}
