//! Within one commit, removals are put off and lists are found through indexes. These tests show
//! that the result is what the same updates give one commit at a time.

use super::*;

/// An update that concerns the `n`th of a few objects, so that updates often meet.
fn update(kind: u64, n: i64, sequence: i64) -> Value {
    let id = n + 1;
    let wider = json!([
        column(1, "id", "long"),
        column(2, "ts", "timestamp"),
        column(3, &format!("c{n}"), "int")
    ]);
    let bucket = format!("bucket[{}]", n % 2 + 1);
    let file = json!({
        "snapshot-id": id,
        "statistics-path": sequence.to_string(),
        "file-size-in-bytes": 1,
        "file-footer-size-in-bytes": 1,
        "blob-metadata": [],
    });
    let key = json!({"key-id": n.to_string(), "encrypted-key-metadata": format!("{sequence:04}")});
    let partition = json!({"name": format!("p{n}"), "source-id": 1, "transform": bucket});
    let sort = json!({"source-id": 1, "transform": bucket, "direction": "asc", "null-order": "nulls-first"});
    match kind {
        0 => json!({"action": "add-schema", "schema": {"fields": wider}}),
        1 => json!({"action": "remove-schemas", "schema-ids": [n]}),
        2 => json!({"action": "set-current-schema", "schema-id": n}),
        3 => json!({"action": "add-spec", "spec": {"fields": [partition]}}),
        4 => json!({"action": "remove-partition-specs", "spec-ids": [n]}),
        5 => json!({"action": "add-sort-order", "sort-order": {"fields": [sort]}}),
        6 => snapshot(id, sequence, json!({})),
        7 => json!({"action": "remove-snapshots", "snapshot-ids": [id]}),
        8 => branch(&format!("b{}", sequence % 3), id),
        9 => json!({"action": "remove-snapshot-ref", "ref-name": format!("b{n}")}),
        10 => json!({"action": "set-statistics", "statistics": file}),
        11 => json!({"action": "remove-statistics", "snapshot-id": id}),
        12 => json!({"action": "set-partition-statistics", "partition-statistics": file}),
        13 => json!({"action": "remove-partition-statistics", "snapshot-id": id}),
        14 => json!({"action": "add-encryption-key", "encryption-key": key}),
        15 => json!({"action": "remove-encryption-key", "key-id": n.to_string()}),
        16 => json!({"action": "set-properties", "updates": {n.to_string(): sequence.to_string()}}),
        _ => json!({"action": "remove-properties", "removals": [n.to_string()]}),
    }
}

#[test]
fn one_long_commit_gives_what_its_updates_give_one_at_a_time() {
    let mut accepted_in_all = 0;
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut stepwise = table(2);
        let mut base = stepwise.clone();
        let mut accepted = Vec::new();
        for sequence in 1..=150 {
            // The long commit starts from a table that already has something of everything.
            if sequence == 50 {
                base = stepwise.clone();
                accepted.clear();
            }
            let update = update(random.u64(..18), random.i64(0..4), sequence);
            if let Ok(next) = apply(&stepwise, json!([update])) {
                accepted.push(update);
                if !next.is_null() {
                    stepwise = next;
                }
            }
        }
        accepted_in_all += accepted.len();
        let mut at_once = apply(&base, accepted.into()).unwrap();
        at_once["metadata-log"] = stepwise["metadata-log"].clone();
        assert_eq!(at_once, stepwise, "seed {seed}");
    }
    assert!(accepted_in_all > 1500, "{accepted_in_all}");
}

#[test]
fn a_commit_cannot_go_back_and_forth_between_schemas_without_end() {
    let other = json!({"action": "add-schema", "schema": {"fields": [column(1, "id", "long")]}});
    let table = apply(&table(2), json!([other])).unwrap();
    let toggles = |count: i64| -> Value {
        let toggle = |number: i64| {
            [
                json!({"action": "set-current-schema", "schema-id": number % 2}),
                update(3, number % 4, 0),
            ]
        };
        (1..=count).flat_map(toggle).collect()
    };
    apply(&table, toggles(100)).unwrap();
    let error = apply(&table, toggles(110)).unwrap_err();
    assert!(error.to_string().contains("split it"), "{error}");
}

#[test]
fn the_last_of_many_schemas_in_a_commit_is_still_checked_against_the_specs() {
    let partition = json!([{"name": "p", "source-id": 1, "transform": "bucket[2]"}]);
    let table = create(2, json!([column(1, "id", "long")]), partition).unwrap();
    let change_to = |name: &str| {
        let fields = json!([column(1, "id", "long"), column(2, name, "int")]);
        [
            json!({"action": "add-schema", "schema": {"fields": fields}}),
            json!({"action": "set-current-schema", "schema-id": -1}),
        ]
    };
    let harmless = (0..20).flat_map(|number| change_to(&number.to_string()));
    let error = apply(&table, harmless.chain(change_to("p")).collect()).unwrap_err();
    assert!(
        error.to_string().contains("has the name of a column"),
        "{error}"
    );
}
