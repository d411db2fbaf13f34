//! Tests of snapshots, branches, row ids and the logs.

use super::*;

#[test]
fn writers_clocks_cannot_disorder_the_logs() {
    let fast = json!({"timestamp-ms": NOW + 2 * MINUTE});
    let slow = json!({"timestamp-ms": NOW - 5 * MINUTE});
    let table = apply(&table(2), json!([snapshot(1, 1, fast), branch("main", 1)])).unwrap();
    let table = apply_at(NOW - 9 * MINUTE, &table, touch()).unwrap();
    let table = apply_at(
        NOW + 1,
        &table,
        json!([snapshot(2, 2, slow), branch("main", 2)]),
    )
    .unwrap();
    assert_eq!(
        field_of_each(&table["snapshots"], "timestamp-ms"),
        json!([NOW + 2 * MINUTE, NOW - 5 * MINUTE])
    );
    assert_eq!(
        field_of_each(&table["snapshot-log"], "timestamp-ms"),
        json!([NOW, NOW])
    );
    assert_eq!(
        field_of_each(&table["metadata-log"], "timestamp-ms"),
        json!([NOW, NOW, NOW])
    );
    assert_eq!(table["last-updated-ms"], NOW + 1);
    assert_invalid(
        apply(
            &table,
            json!([snapshot(3, 3, json!({"timestamp-ms": NOW * 1000}))]),
        ),
        "clock",
    );
}

#[test]
fn stale_row_ids_are_a_conflict() {
    let rows = |first: i64| json!({"first-row-id": first, "added-rows": 10});
    let table = apply(&table(3), json!([snapshot(1, 1, rows(0))])).unwrap();
    assert!(matches!(
        apply(&table, json!([snapshot(2, 2, rows(0))])),
        Err(Error::Conflict(_))
    ));
    assert_eq!(
        apply(&table, json!([snapshot(2, 2, rows(10))])).unwrap()["next-row-id"],
        20
    );
    assert_invalid(
        apply(&table, json!([snapshot(2, 2, json!({}))])),
        "first-row-id",
    );
    assert_invalid(
        apply(
            &table,
            json!([snapshot(
                2,
                2,
                json!({"first-row-id": 10, "added-rows": i64::MAX})
            )]),
        ),
        "overflows",
    );
}

#[test]
fn removing_snapshots_keeps_order_and_takes_their_statistics_and_refs() {
    let adds = (1..=10_000).map(|sequence| snapshot(20_000 - sequence, sequence, json!({})));
    let statistics = json!({
        "snapshot-id": 10_000,
        "statistics-path": "s",
        "file-size-in-bytes": 1,
        "file-footer-size-in-bytes": 1,
        "blob-metadata": [],
    });
    let rest = [
        branch("main", 10_000),
        branch("b", 19_999),
        json!({"action": "set-statistics", "statistics": statistics}),
    ];
    let table = apply(&table(2), adds.chain(rest).collect()).unwrap();
    let removals =
        (10_000..19_997).map(|id| json!({"action": "remove-snapshots", "snapshot-ids": [id]}));
    let table = apply(&table, removals.collect()).unwrap();
    assert_eq!(
        field_of_each(&table["snapshots"], "snapshot-id"),
        json!([19_999, 19_998, 19_997])
    );
    assert_eq!(
        table["refs"]
            .as_object()
            .unwrap()
            .keys()
            .collect::<Vec<_>>(),
        ["b"]
    );
    assert_eq!(
        json!([
            table["statistics"],
            table["snapshot-log"],
            table["current-snapshot-id"]
        ]),
        json!([[], [], -1])
    );
}
