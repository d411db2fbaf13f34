//! Encodes a manifest list, in format version 1, 2 or 3.

use std::sync::Arc;

use apache_avro::types::Value;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;

use super::container::{RecordEncoder, list_of};
use super::manifest::UNASSIGNED;
use crate::avro::Field;
use crate::manifest_list::{
    Count, FILE_COUNTS, ListedManifest, MANIFEST_PATH, ManifestList, ROW_COUNTS, Summary,
};

/// A manifest, with the values that a new list must give although an old one might not.
struct Row<'a> {
    listed: &'a ListedManifest,
    added_by: i64,
    counts: [Count; 3],
    is_partitioned: bool,
}

fn summary_encoder() -> RecordEncoder<'static, Summary> {
    let mut encoder = RecordEncoder::<Summary>::new("r508");
    encoder.required(Field(509, "contains_null"), "boolean", |summary| {
        summary.has_null
    });
    encoder.optional(Field(518, "contains_nan"), "boolean", |summary| {
        summary.has_nan
    });
    encoder.optional(Field(510, "lower_bound"), "bytes", |summary| {
        summary.lower.as_deref().map(Value::from)
    });
    encoder.optional(Field(511, "upper_bound"), "bytes", |summary| {
        summary.upper.as_deref().map(Value::from)
    });
    encoder
}

fn encoder<'a>(version: u8) -> RecordEncoder<'a, Row<'a>> {
    let mut encoder = RecordEncoder::<Row<'a>>::new("manifest_file");
    encoder.required(MANIFEST_PATH, "string", |row| row.listed.path.clone());
    encoder.required(Field(501, "manifest_length"), "long", |row| {
        row.listed.length
    });
    encoder.required(Field(502, "partition_spec_id"), "int", |row| {
        row.listed.spec_id
    });
    if version > 1 {
        encoder.required(Field(517, "content"), "int", |row| {
            i32::from(row.listed.holds_deletes)
        });
        encoder.required(Field(515, "sequence_number"), "long", |row| {
            row.listed.sequence_number
        });
        encoder.required(Field(516, "min_sequence_number"), "long", |row| {
            row.listed.min_sequence_number
        });
    }
    encoder.required(Field(503, "added_snapshot_id"), "long", |row| row.added_by);
    for (index, field) in FILE_COUNTS.into_iter().enumerate() {
        encoder.required(field, "int", move |row| row.counts[index].files);
    }
    for (index, field) in ROW_COUNTS.into_iter().enumerate() {
        encoder.required(field, "long", move |row| row.counts[index].rows);
    }
    let summary = summary_encoder();
    encoder.optional(
        Field(507, "partitions"),
        list_of(508, summary.schema()),
        move |row| {
            // A manifest that was listed without partition summaries stays without them.
            if row.is_partitioned && row.listed.summaries.is_empty() {
                return None;
            }
            let summaries = row.listed.summaries.iter().map(|each| summary.record(each));
            summaries.collect::<Option<_>>().map(Value::Array)
        },
    );
    encoder.optional(Field(519, "key_metadata"), "bytes", |_| None::<Value>);
    if version > 2 {
        encoder.optional(Field(520, "first_row_id"), "long", |row| {
            row.listed.first_row_id
        });
    }
    encoder
}

/// Gives the manifests the numbers that they get from `snapshot`: its sequence number and, in format
/// version 3, a first row id for each data manifest that has none. It sets the snapshot's
/// `added_rows` to the number of ids that this takes.
fn number(manifests: &[Arc<ListedManifest>], snapshot: &mut Snapshot) -> ManifestList {
    let sequence_number = snapshot.sequence_number.unwrap_or(0);
    let mut added_rows = 0i64;
    let mut numbered = manifests.to_vec();
    for listed in &mut numbered {
        if listed.sequence_number == UNASSIGNED {
            Arc::make_mut(listed).sequence_number = sequence_number;
        }
        if listed.min_sequence_number == UNASSIGNED {
            Arc::make_mut(listed).min_sequence_number = sequence_number;
        }
        if let Some(start) = snapshot.first_row_id
            && listed.first_row_id.is_none()
            && !listed.holds_deletes
        {
            Arc::make_mut(listed).first_row_id = Some(start.saturating_add(added_rows));
            let [added, existing, _] = listed.counts.unwrap_or_default();
            added_rows = added_rows
                .saturating_add(added.rows)
                .saturating_add(existing.rows);
        }
    }
    snapshot.added_rows = snapshot.first_row_id.map(|_| added_rows);
    ManifestList(numbered)
}

/// Makes the manifest list of `snapshot`, as [`number`] describes, and encodes it.
pub(super) fn encode(
    table: &TableMetadata,
    manifests: &[Arc<ListedManifest>],
    snapshot: &mut Snapshot,
) -> Result<(ManifestList, Vec<u8>)> {
    let list = number(manifests, snapshot);
    let mut rows = Vec::new();
    for listed in &list.0 {
        let unsupported = || {
            ErrorKind::Unsupported.with(format!(
                "Manifest {} is encrypted, or listed without its counts",
                listed.path
            ))
        };
        if listed.is_encrypted {
            return Err(unsupported());
        }
        let counts = listed.counts.ok_or_else(unsupported)?;
        let added_by = listed.added_by.ok_or_else(unsupported)?;
        let is_partitioned = table
            .specs()
            .iter()
            .any(|spec| spec.spec_id == listed.spec_id && !spec.fields.is_empty());
        rows.push(Row {
            listed,
            added_by,
            counts,
            is_partitioned,
        });
    }
    let numbers = [
        ("format-version", Some(table.format_version().into())),
        ("snapshot-id", Some(snapshot.snapshot_id)),
        ("parent-snapshot-id", snapshot.parent_snapshot_id),
        ("sequence-number", snapshot.sequence_number),
        ("first-row-id", snapshot.first_row_id),
    ];
    let header: Vec<_> = numbers
        .into_iter()
        .filter_map(|(key, number)| Some((key, number?.to_string())))
        .collect();
    // A list is never split, so its size has no limit.
    let (bytes, _) = encoder(table.format_version()).file(&header, &rows, u64::MAX / 2)?;
    Ok((list, bytes))
}
