//! Tests of the snapshots that an expiry keeps for streaming writers.

use nunatak_metadata::table::{
    DEFAULT_MAX_STREAMING_AGE_MS, MAX_STREAMING_AGE_PROPERTY, Retention,
};

use super::*;

const AT_ONCE: Retention = Retention {
    max_snapshot_age_ms: Some(0),
    min_snapshots_to_keep: None,
};

fn flink(job: &str, operator: &str) -> Value {
    json!({
        "flink.job-id": job,
        "flink.operator-id": operator,
        "flink.max-committed-checkpoint-id": "1",
    })
}

fn spark(query: &str) -> Value {
    json!({"spark.sql.streaming.queryId": query, "spark.sql.streaming.epochId": "1"})
}

fn kafka(group: &str) -> Value {
    json!({format!("kafka.connect.offsets.control.{group}"): "{}"})
}

/// A table whose branch `main` has a snapshot for each summary. Snapshot `n` was made `n`
/// milliseconds after `NOW`.
fn history(summaries: &[Value]) -> Value {
    let mut updates = Vec::new();
    for (summary, id) in summaries.iter().zip(1..) {
        let parent = (id > 1).then_some(id - 1);
        let fields =
            json!({"summary": summary, "parent-snapshot-id": parent, "timestamp-ms": NOW + id});
        updates.extend([snapshot(id, id, fields), branch("main", id)]);
    }
    apply(&table(2), updates.into()).unwrap()
}

/// Returns the snapshots that expire at a time, and those that are said to be kept for a writer.
fn expire_at(now: i64, table: &Value) -> (Vec<i64>, Vec<i64>) {
    let table = read(table).unwrap();
    let (expiry, kept) = table.explained_expiry(AT_ONCE, now).unwrap();
    let kept = kept.iter().map(|kept| kept.snapshot_id);
    (expiry.snapshot_ids(), kept.collect())
}

#[test]
fn a_branch_is_kept_back_to_the_last_snapshot_of_each_writer() {
    for (one, other) in [
        (flink("a", "x"), flink("b", "x")),
        (flink("a", "x"), flink("a", "y")),
        (spark("a"), spark("b")),
        (kafka("a"), kafka("b")),
    ] {
        let table = history(&[one.clone(), one, json!({}), other.clone(), other, json!({})]);
        assert_eq!(expire_at(NOW + MINUTE, &table), (vec![1], vec![5, 2]));
    }
}

#[test]
fn a_writer_at_the_head_holds_nothing_back() {
    let table = history(&[spark("a"), json!({}), spark("a")]);
    assert_eq!(expire_at(NOW + MINUTE, &table), (vec![1, 2], vec![]));
}

#[test]
fn a_tag_is_not_enough_because_the_writer_goes_from_parent_to_parent() {
    let table = history(&[spark("a"), json!({}), json!({})]);
    let mut tag = branch("t", 1);
    tag["type"] = "tag".into();
    let table = apply(&table, json!([tag])).unwrap();
    assert_eq!(expire_at(NOW + MINUTE, &table), (vec![], vec![1]));
}

#[test]
fn each_branch_has_its_own_last_snapshot() {
    let table = history(&[spark("a"), spark("a"), json!({}), spark("a"), spark("a")]);
    let table = apply(&table, json!([branch("side", 3)])).unwrap();
    assert_eq!(expire_at(NOW + MINUTE, &table), (vec![1, 4], vec![2]));
}

#[test]
fn a_writers_snapshot_goes_at_the_age_that_the_scheduler_waits_for() {
    let set_age = |table: &Value, age: &str| {
        let updates = json!({MAX_STREAMING_AGE_PROPERTY: age});
        apply(
            table,
            json!([{"action": "set-properties", "updates": updates}]),
        )
        .unwrap()
    };
    let kept_until = |table: &Value| read(table).unwrap().streaming_kept_until_ms().unwrap();
    let default = history(&[kafka("a"), json!({})]);
    let short = set_age(&default, "5000");
    for (table, age) in [(&default, DEFAULT_MAX_STREAMING_AGE_MS), (&short, 5000)] {
        assert_eq!(kept_until(table), Some(NOW + age + 1));
        assert_eq!(expire_at(NOW + age, table), (vec![], vec![1]));
        assert_eq!(expire_at(NOW + age + 1, table), (vec![1], vec![]));
    }
    assert_eq!(kept_until(&history(&[json!({})])), None);

    let malformed = read(&set_age(&default, "2w")).unwrap();
    let error = malformed.expiry(AT_ONCE, NOW).unwrap_err().to_string();
    assert!(error.contains(MAX_STREAMING_AGE_PROPERTY), "{error}");
}
