//! A table's snapshots, branches and tags. Ids are text, because many readers of JSON would round them.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde_json::Value;

use super::{items, text};

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub id: String,
    pub parent_id: Option<String>,
    pub timestamp_ms: i64,
    pub operation: Option<String>,
    /// It is the current snapshot, or leads to it.
    pub is_current_ancestor: bool,
    /// The branches and tags that name it.
    pub refs: Vec<String>,
    pub added_records: Option<u64>,
    pub deleted_records: Option<u64>,
    /// Before delete files are applied.
    pub total_records: Option<u64>,
    pub total_bytes: Option<u64>,
    pub total_data_files: Option<u64>,
    pub engine: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub snapshot_id: String,
}

pub(super) fn refs(metadata: &Value) -> Vec<Reference> {
    let reference = |(name, reference): (&String, &Value)| Reference {
        name: name.clone(),
        kind: text(&reference["type"]),
        snapshot_id: reference["snapshot-id"].to_string(),
    };
    metadata["refs"]
        .as_object()
        .into_iter()
        .flatten()
        .map(reference)
        .collect()
}

/// Newest first.
pub(super) fn snapshots(metadata: &Value) -> Vec<Snapshot> {
    let stored = || items(&metadata["snapshots"]);
    let parents: HashMap<_, _> = stored()
        .map(|one| {
            (
                one["snapshot-id"].as_i64(),
                one["parent-snapshot-id"].as_i64(),
            )
        })
        .collect();
    let mut ancestors = HashSet::new();
    let mut next = metadata["current-snapshot-id"].as_i64();
    while next.is_some() && ancestors.insert(next) {
        next = parents.get(&next).copied().flatten();
    }
    let mut names = HashMap::<_, Vec<_>>::new();
    refs(metadata).into_iter().for_each(|reference| {
        names
            .entry(reference.snapshot_id)
            .or_default()
            .push(reference.name)
    });
    let snapshot = |one: &Value| {
        let id = one["snapshot-id"].to_string();
        let summary = &one["summary"];
        let number = |key: &str| summary[key].as_str()?.parse().ok();
        Snapshot {
            refs: names.remove(&id).unwrap_or_default(),
            id,
            parent_id: one["parent-snapshot-id"].as_i64().map(|id| id.to_string()),
            timestamp_ms: one["timestamp-ms"].as_i64().unwrap_or(0),
            operation: text(&summary["operation"]),
            is_current_ancestor: ancestors.contains(&one["snapshot-id"].as_i64()),
            added_records: number("added-records"),
            deleted_records: number("deleted-records"),
            total_records: number("total-records"),
            total_bytes: number("total-files-size"),
            total_data_files: number("total-data-files"),
            engine: text(&summary["engine-name"]),
        }
    };
    // By sequence number where there is one, since writers' clocks differ.
    let mut ordered: Vec<_> = stored().collect();
    ordered.sort_by_key(|one| {
        (
            one["sequence-number"].as_i64().unwrap_or(0),
            one["timestamp-ms"].as_i64(),
        )
    });
    ordered.into_iter().rev().map(snapshot).collect()
}
