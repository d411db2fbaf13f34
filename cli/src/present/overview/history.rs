//! Summarizes a table's snapshots, branches and tags.
//!
//! Snapshot ids are strings here, because many JSON readers would round a 64-bit number.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;

use super::{Parts, shortened, text};

/// One snapshot. The counts come from its summary, and are `None` if its writer left them out.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub id: String,
    pub parent_id: Option<String>,
    #[serde(skip)]
    sequence_number: i64,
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

pub(super) fn refs(refs: &Value) -> Vec<Reference> {
    let Some(refs) = refs.as_object() else {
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

/// What one pass over a table's snapshots finds.
pub(super) struct History {
    /// Newest first.
    pub snapshots: Vec<Snapshot>,
    /// For each schema's id, the time of the oldest snapshot that was written with it.
    pub first_uses: HashMap<Option<i64>, Option<i64>>,
}

impl History {
    pub fn of(metadata: &Parts<'_>, refs: &[Reference], current_id: Option<i64>) -> Self {
        let mut names = HashMap::<&str, Vec<String>>::new();
        for reference in refs {
            let of_snapshot = names.entry(&reference.snapshot_id).or_default();
            of_snapshot.push(reference.name.clone());
        }
        let mut first_uses = HashMap::new();
        let mut snapshots = Vec::new();
        for entry in metadata.entries("snapshots") {
            // Snapshots are stored oldest first.
            first_uses
                .entry(entry["schema-id"].as_i64())
                .or_insert(entry["timestamp-ms"].as_i64());
            let mut snapshot = summarize(&entry);
            snapshot.refs = names.remove(snapshot.id.as_str()).unwrap_or_default();
            snapshots.push(snapshot);
        }
        // The sequence number decides the order where there is one, because writers' clocks differ.
        snapshots.sort_by_cached_key(|snapshot| (snapshot.sequence_number, snapshot.timestamp_ms));
        snapshots.reverse();
        mark_ancestors(&mut snapshots, current_id);
        Self {
            snapshots,
            first_uses,
        }
    }
}

fn summarize(snapshot: &Value) -> Snapshot {
    let parent_id = snapshot["parent-snapshot-id"].as_i64();
    let summary = &snapshot["summary"];
    let number = |key: &str| summary[key].as_str()?.parse().ok();
    let word = |key: &str| summary[key].as_str().map(|word| shortened(word).to_owned());
    Snapshot {
        id: shortened(&snapshot["snapshot-id"].to_string()).to_owned(),
        parent_id: parent_id.map(|id| id.to_string()),
        sequence_number: snapshot["sequence-number"].as_i64().unwrap_or(0),
        timestamp_ms: snapshot["timestamp-ms"].as_i64().unwrap_or(0),
        operation: word("operation"),
        is_current_ancestor: false,
        refs: Vec::new(),
        added_records: number("added-records"),
        deleted_records: number("deleted-records"),
        total_records: number("total-records"),
        total_bytes: number("total-files-size"),
        total_data_files: number("total-data-files"),
        engine: word("engine-name"),
    }
}

/// Marks the current snapshot and its ancestors.
fn mark_ancestors(snapshots: &mut [Snapshot], current_id: Option<i64>) {
    let mut positions: HashMap<i64, usize> = snapshots
        .iter()
        .enumerate()
        .filter_map(|(position, snapshot)| Some((snapshot.id.parse().ok()?, position)))
        .collect();
    let mut next = current_id;
    // Each snapshot is visited only once, since malformed metadata can have a cycle.
    while let Some(position) = next.and_then(|id| positions.remove(&id)) {
        let snapshot = &mut snapshots[position];
        snapshot.is_current_ancestor = true;
        next = snapshot.parent_id.as_ref().and_then(|id| id.parse().ok());
    }
}
