//! Summarizes a table's snapshots, branches and tags.
//!
//! Snapshot ids are strings here, because many JSON readers would round a 64-bit number.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde_json::Value;

use super::{items, text};

/// One snapshot. The counts come from its summary, and are `None` if its writer left them out.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub id: String,
    pub parent_id: Option<String>,
    pub timestamp_ms: i64,
    pub operation: Option<String>,
    /// Whether this is the current snapshot or one of its ancestors.
    pub is_current_ancestor: bool,
    /// The branches and tags that point at this snapshot.
    pub refs: Vec<String>,
    pub added_records: Option<u64>,
    pub deleted_records: Option<u64>,
    /// The number of rows in the data files, before delete files are applied.
    pub total_records: Option<u64>,
    pub total_bytes: Option<u64>,
    pub total_data_files: Option<u64>,
    /// The engine that wrote the snapshot.
    pub engine: Option<String>,
}

/// A branch or a tag.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    pub name: String,
    /// `branch` or `tag`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub snapshot_id: String,
}

pub(super) fn refs(metadata: &Value) -> Vec<Reference> {
    let Some(refs) = metadata["refs"].as_object() else {
        return Vec::new();
    };
    refs.iter()
        .map(|(name, reference)| Reference {
            name: name.clone(),
            kind: text(&reference["type"]),
            snapshot_id: reference["snapshot-id"].to_string(),
        })
        .collect()
}

/// Lists the snapshots, newest first.
pub(super) fn snapshots(metadata: &Value) -> Vec<Snapshot> {
    let ancestors = current_ancestors(metadata);
    let mut refs_by_snapshot = HashMap::<String, Vec<String>>::new();
    for reference in refs(metadata) {
        let names = refs_by_snapshot.entry(reference.snapshot_id).or_default();
        names.push(reference.name);
    }

    // The sequence number decides the order where there is one, because writers' clocks differ.
    let mut oldest_first: Vec<_> = items(&metadata["snapshots"]).collect();
    oldest_first.sort_by_key(|snapshot| {
        let sequence_number = snapshot["sequence-number"].as_i64().unwrap_or(0);
        (sequence_number, snapshot["timestamp-ms"].as_i64())
    });

    let summarize = |snapshot: &Value| {
        let id = &snapshot["snapshot-id"];
        let parent_id = snapshot["parent-snapshot-id"].as_i64();
        let summary = &snapshot["summary"];
        let number = |key: &str| summary[key].as_str()?.parse().ok();
        Snapshot {
            id: id.to_string(),
            parent_id: parent_id.map(|id| id.to_string()),
            timestamp_ms: snapshot["timestamp-ms"].as_i64().unwrap_or(0),
            operation: text(&summary["operation"]),
            is_current_ancestor: id.as_i64().is_some_and(|id| ancestors.contains(&id)),
            refs: refs_by_snapshot.remove(&id.to_string()).unwrap_or_default(),
            added_records: number("added-records"),
            deleted_records: number("deleted-records"),
            total_records: number("total-records"),
            total_bytes: number("total-files-size"),
            total_data_files: number("total-data-files"),
            engine: text(&summary["engine-name"]),
        }
    };
    oldest_first.into_iter().rev().map(summarize).collect()
}

/// Collects the ids of the current snapshot and its ancestors.
fn current_ancestors(metadata: &Value) -> HashSet<i64> {
    let mut parents = HashMap::new();
    for snapshot in items(&metadata["snapshots"]) {
        if let Some(id) = snapshot["snapshot-id"].as_i64() {
            parents.insert(id, snapshot["parent-snapshot-id"].as_i64());
        }
    }
    let mut ancestors = HashSet::new();
    let mut next = metadata["current-snapshot-id"].as_i64();
    // An id that has been seen before ends the walk, since malformed metadata can have a cycle.
    while let Some(id) = next
        && ancestors.insert(id)
    {
        next = parents.get(&id).copied().flatten();
    }
    ancestors
}
