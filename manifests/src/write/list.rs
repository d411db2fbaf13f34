//! Writes a manifest list.

use std::sync::Arc;

use apache_avro::types::Value;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;

use super::container::{Shape, list_of};
use super::manifest::UNASSIGNED;
use crate::avro::Field;
use crate::manifest_list::{Count, FILE_COUNTS, Listed, MANIFEST_PATH, ROW_COUNTS, Summary};

struct Row<'a> {
    listed: &'a Listed,
    added_by: i64,
    counts: [Count; 3],
    first_row_id: Option<i64>,
    is_partitioned: bool,
}

fn summary_shape() -> Shape<'static, Summary> {
    let mut shape = Shape::<Summary>::new("r508");
    shape.required(Field(509, "contains_null"), "boolean", |summary| {
        summary.has_null
    });
    shape.optional(Field(518, "contains_nan"), "boolean", |summary| {
        summary.has_nan
    });
    shape.optional(Field(510, "lower_bound"), "bytes", |summary| {
        summary.lower.as_deref().map(Value::from)
    });
    shape.optional(Field(511, "upper_bound"), "bytes", |summary| {
        summary.upper.as_deref().map(Value::from)
    });
    shape
}

fn shape<'a>(version: u8, sequence_number: i64) -> Shape<'a, Row<'a>> {
    let mut shape = Shape::<Row<'a>>::new("manifest_file");
    shape.required(MANIFEST_PATH, "string", |row| row.listed.path.clone());
    shape.required(Field(501, "manifest_length"), "long", |row| {
        row.listed.length
    });
    shape.required(Field(502, "partition_spec_id"), "int", |row| {
        row.listed.spec_id
    });
    if version > 1 {
        let assigned = move |number: i64| {
            if number == UNASSIGNED {
                sequence_number
            } else {
                number
            }
        };
        shape.required(Field(517, "content"), "int", |row| {
            i32::from(row.listed.holds_deletes)
        });
        shape.required(Field(515, "sequence_number"), "long", move |row| {
            assigned(row.listed.sequence_number)
        });
        shape.required(Field(516, "min_sequence_number"), "long", move |row| {
            assigned(row.listed.min_sequence_number)
        });
    }
    shape.required(Field(503, "added_snapshot_id"), "long", |row| row.added_by);
    for (place, field) in FILE_COUNTS.into_iter().enumerate() {
        shape.required(field, "int", move |row| row.counts[place].files);
    }
    for (place, field) in ROW_COUNTS.into_iter().enumerate() {
        shape.required(field, "long", move |row| row.counts[place].rows);
    }
    let summary = summary_shape();
    shape.optional(
        Field(507, "partitions"),
        list_of(508, summary.schema()),
        move |row| {
            // A manifest that said nothing of its partitions still says nothing.
            let summaries: Option<Vec<_>> = row
                .listed
                .summaries
                .iter()
                .map(|each| summary.record(each))
                .collect();
            summaries
                .filter(|summaries| !summaries.is_empty() || !row.is_partitioned)
                .map(Value::Array)
        },
    );
    shape.optional(Field(519, "key_metadata"), "bytes", |_| None::<Value>);
    if version > 2 {
        shape.optional(Field(520, "first_row_id"), "long", |row| row.first_row_id);
    }
    shape
}

/// Also numbers the rows that have no ids yet, and puts their count in the snapshot.
pub(super) fn encode(
    table: &TableMetadata,
    manifests: &[Arc<Listed>],
    snapshot: &mut Snapshot,
) -> Result<Vec<u8>> {
    let mut rows = Vec::new();
    let mut numbered = 0i64;
    for listed in manifests {
        let beyond_us = || {
            ErrorKind::Unsupported.with(format!(
                "Manifest {} is encrypted, or listed without its counts",
                listed.path
            ))
        };
        let (counts, added_by) = listed
            .counts
            .zip(listed.added_by)
            .filter(|_| !listed.is_encrypted)
            .ok_or_else(beyond_us)?;
        let mut first_row_id = listed.first_row_id;
        if let (Some(start), None, false) =
            (snapshot.first_row_id, first_row_id, listed.holds_deletes)
        {
            first_row_id = Some(start.saturating_add(numbered));
            numbered = numbered
                .saturating_add(counts[0].rows)
                .saturating_add(counts[1].rows);
        }
        let is_partitioned = table
            .specs()
            .iter()
            .any(|spec| spec.spec_id == listed.spec_id && !spec.fields.is_empty());
        rows.push(Row {
            listed,
            added_by,
            counts,
            first_row_id,
            is_partitioned,
        });
    }
    snapshot.added_rows = snapshot.first_row_id.map(|_| numbered);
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
    let shape = shape(
        table.format_version(),
        snapshot.sequence_number.unwrap_or(0),
    );
    Ok(shape.file(&header, &rows, u64::MAX / 2)?.0)
}
