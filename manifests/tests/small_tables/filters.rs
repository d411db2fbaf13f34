//! Which files a filter leaves, and what remains of the filter for each.

use apache_avro::types::Value as Avro;
use nunatak_catalog::ErrorKind;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::support::{Column, File, Table, assert_fails, data, name, term};

/// 2024-03-01, in days and in microseconds since 1970.
const MARCH_DAYS: i32 = 19_783;
const MARCH_MICROS: i64 = MARCH_DAYS as i64 * 86_400_000_000;
const KEYS: [Uuid; 3] = [
    Uuid::from_u128(1),
    Uuid::from_u128(1 << 127),
    Uuid::from_u128(3),
];

fn reference(name: &str) -> Value {
    json!({"type": "reference", "name": name})
}

fn call(function: impl Into<Value>, arguments: Value) -> Value {
    json!({"type": "apply", "function": function.into(), "arguments": arguments})
}

fn compare(left: impl Into<Value>, operator: &str, right: impl Into<Value>) -> Value {
    // `json!` would copy the operands, which is slow for a deep tree.
    Value::from_iter([
        ("type", operator.into()),
        ("left", left.into()),
        ("right", right.into()),
    ])
}

fn unary(operator: &str, column: &str) -> Value {
    json!({"type": operator, "child": reference(column)})
}

fn among(column: &str, operator: &str, values: Value) -> Value {
    json!({"type": operator, "child": reference(column), "values": values})
}

fn not(child: Value) -> Value {
    json!({"type": "not", "child": child})
}

fn typed(value: impl Into<Value>, of: &str) -> Value {
    json!({"type": "literal", "value": value.into(), "data-type": of})
}

/// `id = 2 or id = 3 or …`, nested as engines nest it.
fn chain(depth: i32) -> Value {
    let terms = (2..depth + 3).map(|value| term("id", "eq", value));
    terms
        .reduce(|left, right| compare(left, "or", right))
        .unwrap()
}

/// A shallow tree of `or` with this many predicates.
fn balanced(predicates: usize) -> Value {
    if predicates == 1 {
        return term("id", "eq", 1);
    }
    let half = predicates / 2;
    compare(balanced(half), "or", balanced(predicates - half))
}

/// Three files, named after the `id` in them, with one distinct row each.
fn lake() -> Table {
    let columns = [
        ("id", "int"),
        ("kind", "string"),
        ("at", "timestamptz"),
        ("price", "decimal(9,2)"),
        ("ratio", "double"),
        ("key", "uuid"),
        ("tags", "string"),
    ];
    let mut table = Table::new(2, &columns)
        .partitioned(1, "bucket[4]", "int")
        .partitioned(2, "identity", "string")
        .partitioned(3, "day", "int");
    table.json["schemas"][0]["fields"][6]["type"] =
        json!({"type": "list", "element-id": 8, "element": "string", "element-required": false});
    let first = data(1).at(0).at("a").at(MARCH_DAYS - 1);
    table.commit(&[first
        .with(1, Column::ints(1, 1))
        .with(2, Column::only("a"))
        .with(3, Column::only((MARCH_MICROS - 1).to_le_bytes()))
        .with(4, Column::only(150i16.to_be_bytes()))
        .with(5, Column::only((-0.0f64).to_le_bytes()))
        .with(6, Column::only(KEYS[0].into_bytes()))
        .with(8, Column::only("x"))]);
    let second = data(2).at(0).at("b").at(MARCH_DAYS);
    table.commit(&[second
        .with(1, Column::ints(2, 2))
        .with(2, Column::only("b"))
        .with(3, Column::only(MARCH_MICROS.to_le_bytes()))
        .with(4, Column::only((-225i16).to_be_bytes()))
        .with(5, Column::all_nan())
        .with(6, Column::only(KEYS[1].into_bytes()))]);
    let third = data(3).at(3).at(Avro::Null).at(Avro::Null);
    table.commit(&[third
        .with(1, Column::ints(3, 3))
        .with(2, Column::all_null())
        .with(3, Column::all_null())
        .with(4, Column::all_null())
        .with(5, Column::only(2.5f64.to_le_bytes()))
        .with(6, Column::only(KEYS[2].into_bytes()))]);
    table
}

async fn check(table: &Table, cases: &[(Value, &str)]) {
    for (filter, expected) in cases {
        assert_eq!(table.matching(filter).await, *expected, "{filter}");
    }
}

#[tokio::test]
async fn each_form_of_filter_leaves_the_files_that_may_match() {
    let month = json!({"catalog": "iceberg_functions", "identifier": ["month"]});
    let truncated = json!({"type": "transform", "transform": "truncate[2]", "term": "id"});
    let literals = json!({"type": "literals", "values": ["b"], "data-type": "string"});
    let old_reference = json!({"type": "reference", "term": "kind"});
    let day = call("day", json!([reference("at")]));
    let bucket = call(["bucket"], json!([4, reference("id")]));
    let cases = [
        (json!(true), "1 2 3"),
        (json!({"type": "false"}), ""),
        (json!({"type": "literal", "value": false}), ""),
        (compare(reference("id"), "gt", 1), "2 3"),
        (compare(reference("id"), "GT_EQ", 3), "3"),
        (compare(2, "gt", json!({"type": "reference", "id": 1})), "1"),
        (compare(reference("id"), "gt-eq", typed(3.0, "double")), "3"),
        (compare(reference("kind"), "eq", "kind"), ""),
        (unary("is-null", "kind"), "3"),
        (json!({"type": "not-null", "term": old_reference}), "1 2"),
        (among("kind", "in", literals), "2"),
        (among("kind", "in", json!([])), ""),
        (
            among("kind", "not-in", json!(["a", typed("b", "string")])),
            "3",
        ),
        (compare(day, "eq", "2024-03-01"), "2"),
        (
            compare(call(month, json!([reference("at")])), "lt", 650),
            "1",
        ),
        (compare(bucket, "eq", 3), "3"),
        (term(truncated, "eq", 2), "2 3"),
        (term("at", "lt", "2024-03-01T01:00:00+01:00"), "1"),
        (term("at", "eq", "2024-03-01"), "2"),
        (term("at", "gt-eq", MARCH_MICROS), "2"),
        (term("price", "eq", "1.5"), "1"),
        (term("price", "eq", "-225e-2"), "2"),
        (term("key", "eq", KEYS[1].to_string()), "2"),
        (
            compare(term("id", "gt", 1), "and", term("id", "lt", 3)),
            "2",
        ),
        (
            compare(term("id", "eq", 1), "or", term("id", "eq", 3)),
            "1 3",
        ),
        (not(compare(term("id", "eq", 1), "or", json!(false))), "2 3"),
        (term("id", "lt", 1i64 << 40), "1 2 3"),
        (term("id", "gt", 1i64 << 40), ""),
        (term("id", "eq", 1i64 << 40), ""),
    ];
    check(&lake(), &cases).await;
}

#[tokio::test]
async fn nulls_nans_and_zeros_are_kept_wherever_a_client_could_match_them() {
    let cases = [
        // A null is not below anything, so in the present form it passes the negation.
        (not(compare(reference("price"), "lt", "0.00")), "1 3"),
        (not(term("price", "lt", "0.00")), "1"),
        (not(compare(reference("ratio"), "lt", 1)), "2 3"),
        (not(term("ratio", "lt", 1)), "3"),
        (term("kind", "not-eq", "a"), "2 3"),
        (unary("is-nan", "ratio"), "2"),
        (unary("not-nan", "ratio"), "1 3"),
        // The first file holds -0.
        (term("ratio", "eq", 0.0), "1"),
        (term("ratio", "gt-eq", 0.0), "1 3"),
        (term("ratio", "lt", 0.0), "1"),
    ];
    check(&lake(), &cases).await;
}

#[tokio::test]
async fn a_predicate_that_is_not_understood_rules_out_nothing_even_when_negated() {
    let table = lake();
    for filter in [
        compare(call(["sales", "day"], json!([reference("at")])), "eq", 1),
        compare(reference("id"), "eq", reference("ratio")),
        compare(reference("id"), "lt", 1i64 << 40),
        term("price", "eq", "1.499"),
        term("at", "eq", "2024-03-01T00:00:00.000000001"),
        term("key", "gt", KEYS[2].to_string()),
        term("tags.element", "eq", "y"),
    ] {
        check(&table, &[(not(filter.clone()), "1 2 3"), (filter, "1 2 3")]).await;
    }
}

#[tokio::test]
async fn the_residual_is_what_the_partition_leaves_open_as_the_client_wrote_it() {
    let unknown = compare(call(["my", "f"], json!([reference("id")])), "eq", 1);
    let since = compare(reference("at"), "gt-eq", "2024-02-29T12:00:00+00:00");
    let either = compare(term("KIND", "not-eq", "a"), "or", since.clone());
    let filter = compare(either, "and", unknown.clone());
    let request = json!({"filter": filter, "case-sensitive": false});
    let plan = lake().plan(request).await;
    let residuals = plan.file_scan_tasks.iter().map(|task| {
        let residual: Value = serde_json::from_str(task.residual_filter.get()).unwrap();
        (name(&task.data_file), residual)
    });
    let expected = json!({
        "1": compare(since, "and", unknown.clone()),
        "2": unknown,
        // Clients differ on whether a null is unequal to a value.
        "3": filter,
    });
    assert_eq!(Value::from_iter(residuals), expected);
}

#[tokio::test]
async fn a_wrong_filter_is_refused_with_its_cause() {
    let table = lake();
    let hour = call("hour", json!([reference("kind")]));
    let bucket = call("bucket", json!([0, reference("id")]));
    let missing = json!({"type": "reference", "id": 99});
    for (filter, cause) in [
        (term("KIND", "eq", "a"), "Cannot find field 'KIND'"),
        (
            term("id", "eq", "one"),
            "\"one\" does not fit id, of type int",
        ),
        (term("id", "eq", Value::Null), "use is-null"),
        (term("id", "eq", [1]), "is not a literal"),
        (term("ratio", "eq", "NaN"), "does not fit ratio"),
        (term("id", "like", 1), "no predicate of type 'like'"),
        (term("id", "starts-with", 1), "does not fit id"),
        (
            term("kind", "eq", typed("61", "binary")),
            "does not fit kind",
        ),
        (
            json!({"type": "is-nan", "term": "kind"}),
            "does not fit kind",
        ),
        (json!({"type": "and", "left": true}), "'right' is missing"),
        (among("id", "in", json!(1)), "'values' must be a list"),
        (compare("id", "eq", 1), "a column needs a reference"),
        (compare(missing, "eq", 1), "no field with id 99"),
        (compare(hour, "eq", 1), "hour cannot take kind"),
        (compare(bucket, "eq", 1), "bucket[0] is not a transform"),
        (
            term("at", "gt", 1_700_000_000_000_000_000i64),
            "does not fit at",
        ),
        (json!("id = 1"), "'type' is missing"),
        (term("kind", "eq", "x".repeat(1 << 20)), "longer than"),
        (balanced(10_001), "more than 10000 predicates"),
    ] {
        let result = table.pages(json!({"filter": filter})).await;
        assert_fails(result, ErrorKind::BadRequest, cause);
    }
}

#[tokio::test]
async fn a_filter_may_be_500_levels_deep() {
    let table = lake();
    assert_eq!(table.matching(&chain(500)).await, "2 3");
    let result = table.pages(json!({"filter": chain(501)})).await;
    assert_fails(result, ErrorKind::BadRequest, "levels deep");
}

/// Checks that each comparison leaves exactly the files in which some `id` could pass it. The files
/// are named 0 to 3, and hold the ten ids from -20, -10, 0 and 10.
async fn check_comparisons(mut table: Table, describe: fn(File, i32) -> File) {
    let starts = [-20, -10, 0, 10];
    for (index, start) in starts.into_iter().enumerate() {
        table.commit(&[describe(data(index), start)]);
    }
    for operator in ["lt", "lt-eq", "gt", "gt-eq", "eq", "not-eq"] {
        for limit in [-21, -20, -11, -10, -1, 0, 5, 9, 10, 19, 20] {
            let passes = |id: i32| match operator {
                "lt" => id < limit,
                "lt-eq" => id <= limit,
                "gt" => id > limit,
                "gt-eq" => id >= limit,
                "eq" => id == limit,
                _ => id != limit,
            };
            let expected: Vec<_> = (0..starts.len())
                .filter(|index| (starts[*index]..starts[*index] + 10).any(passes))
                .map(|index| index.to_string())
                .collect();
            let filter = term("id", operator, limit);
            check(&table, &[(filter, &expected.join(" "))]).await;
        }
    }
}

#[tokio::test]
async fn bounds_alone_rule_out_exactly_the_files_without_a_match() {
    check_comparisons(Table::simple(2), |file, start| {
        file.with(1, Column::ints(start, start + 9))
    })
    .await;
}

#[tokio::test]
async fn truncated_partitions_alone_rule_out_exactly_the_files_without_a_match() {
    let table = Table::simple(2).partitioned(1, "truncate[10]", "int");
    check_comparisons(table, |file, start| file.at(start)).await;
}

#[tokio::test]
async fn buckets_serve_only_equality_and_null_tests() {
    let mut table = Table::simple(2).partitioned(1, "bucket[16]", "int");
    // The specification's hash of 34 is 2017239379, which leaves 3.
    table.commit(&[data(3).at(3), data(4).at(4), data("null").at(Avro::Null)]);
    let cases = [
        (term("id", "eq", 34), "3"),
        (among("id", "in", json!([34, 34])), "3"),
        (unary("is-null", "id"), "null"),
        (term("id", "not-eq", 34), "3 4 null"),
        (term("id", "gt", 34), "3 4 null"),
    ];
    check(&table, &cases).await;
}

#[tokio::test]
async fn void_and_unknown_transforms_rule_out_nothing() {
    for transform in ["void", "zorder"] {
        let mut table = Table::simple(2).partitioned(1, transform, "int");
        table.commit(&[data("a").at(Avro::Null)]);
        check(&table, &[(term("id", "eq", 1), "a")]).await;
    }
}

#[tokio::test]
async fn a_time_before_1970_is_also_sought_where_old_java_put_it() {
    let mut table = Table::new(2, &[("at", "timestamp")]).partitioned(1, "month", "int");
    let files = [("nov", -2), ("dec", -1), ("jan", 0), ("feb", 1)];
    table.commit(&files.map(|(name, month)| data(name).at(month)));
    let cases = [
        (term("at", "eq", "1969-11-15T00:00:00"), "dec nov"),
        (term("at", "lt", "1970-01-01T00:00:00"), "dec jan nov"),
        (term("at", "eq", "1970-01-15T00:00:00"), "jan"),
        (term("at", "lt", "1970-02-01T00:00:00"), "dec jan nov"),
        (term("at", "gt", "1970-01-31T23:59:59.999999"), "feb"),
    ];
    check(&table, &cases).await;
}

#[tokio::test]
async fn prefixes_are_compared_with_truncated_partitions_and_with_bounds() {
    let mut table = Table::simple(2).partitioned(2, "truncate[2]", "string");
    table.commit(&[data("ab").at("ab"), data("ac").at("ac"), data("b").at("b")]);
    let cases = [
        (term("kind", "starts-with", "a"), "ab ac"),
        (term("kind", "starts-with", "abc"), "ab"),
        (term("kind", "not-starts-with", "ab"), "ac b"),
        (term("kind", "not-starts-with", "abc"), "ab ac b"),
    ];
    check(&table, &cases).await;

    let mut table = Table::simple(2);
    table.commit(&[
        data("narrow").with(2, Column::between("abc", "abz")),
        data("wide").with(2, Column::between("a", "c")),
    ]);
    let cases = [
        (term("kind", "starts-with", "ab"), "narrow wide"),
        (term("kind", "starts-with", "b"), "wide"),
        (term("kind", "starts-with", "d"), ""),
        (term("kind", "not-starts-with", "ab"), "wide"),
    ];
    check(&table, &cases).await;
}

#[tokio::test]
async fn statistics_that_are_missing_or_unreliable_keep_a_file() {
    let mut table = Table::new(2, &[("ratio", "double"), ("key", "uuid")]);
    let nan_bound = Column::between(f64::NAN.to_le_bytes(), 1f64.to_le_bytes());
    let keys = Column::between(KEYS[0].into_bytes(), KEYS[2].into_bytes());
    table.commit(&[
        data("bare"),
        data("garbled").with(1, Column::only([1, 2, 3])),
        data("nan").with(1, nan_bound).with(2, keys),
        File {
            records: -1,
            ..data("uncounted")
        },
        File {
            records: 0,
            ..data("empty")
        },
    ]);
    let all = "bare garbled nan uncounted";
    let cases = [
        (term("ratio", "gt", 5), all),
        (term("key", "eq", KEYS[1].to_string()), all),
    ];
    check(&table, &cases).await;
}

#[tokio::test]
async fn a_float_literal_is_rounded_to_the_type_that_the_client_declares() {
    let mut table = Table::new(2, &[("ratio", "float")]);
    table.commit(&[data("a").with(1, Column::only(0.1f32.to_le_bytes()))]);
    // The float nearest to 0.1 is above the double nearest to it.
    let cases = [
        (term("ratio", "gt", 0.1), ""),
        (term("ratio", "gt", typed(0.1, "float")), ""),
        (term("ratio", "gt", typed(0.1, "double")), "a"),
    ];
    check(&table, &cases).await;
}
