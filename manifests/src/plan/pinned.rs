//! A request for a scan, tied to the snapshot and the schema that it meant when it was made.

use nunatak_api_spec::scan::PlanTableScanRequest;
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_metadata::schema::Schema;
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::filter::Filter;
use crate::names::Names;

/// Engines select these too, though no schema has them.
const METADATA_COLUMNS: [&str; 10] = [
    "_file",
    "_pos",
    "_deleted",
    "_spec_id",
    "_partition",
    "_row_id",
    "_last_updated_sequence_number",
    "_change_type",
    "_change_ordinal",
    "_commit_snapshot_id",
];

/// Stored as JSON while the plan lasts.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PinnedScan {
    /// `None` if the table had none.
    snapshot_id: Option<i64>,
    /// Set for an incremental scan.
    pub(super) after_snapshot_id: Option<i64>,
    schema_id: i32,
    filter: Option<Box<RawValue>>,
    is_case_sensitive: bool,
    pub(super) statistics_of: Vec<i32>,
}

fn invalid(problem: impl Into<String>) -> Error {
    ErrorKind::BadRequest.with(problem)
}

fn schema_with_id(table: &TableMetadata, id: i32) -> Result<&Schema> {
    table
        .schemas()
        .find(|schema| schema.schema_id == id)
        .ok_or_else(|| invalid(format!("Cannot find schema with ID {id}")))
}

fn find_snapshot(table: &TableMetadata, id: i64) -> Result<Snapshot> {
    table
        .lineage(id)
        .next()
        .ok_or_else(|| invalid(format!("Cannot find snapshot with ID {id}")))
}

impl PinnedScan {
    pub fn new(table: &TableMetadata, request: &PlanTableScanRequest) -> Result<Self> {
        let snapshot_id = match (
            request.snapshot_id,
            request.start_snapshot_id,
            request.end_snapshot_id,
        ) {
            (point, None, None) => point.or(table.current_snapshot_id()),
            (None, Some(_), end @ Some(_)) => end,
            (None, ..) => {
                return Err(invalid(
                    "An incremental scan needs both start-snapshot-id and end-snapshot-id",
                ));
            }
            _ => {
                return Err(invalid(
                    "Give snapshot-id, or start-snapshot-id and end-snapshot-id, but not both",
                ));
            }
        };
        let snapshot = snapshot_id.map(|id| find_snapshot(table, id)).transpose()?;
        let written_with = snapshot
            .and_then(|snapshot| snapshot.schema_id)
            .map(|id| schema_with_id(table, id));
        let schema = match &written_with {
            Some(schema) if request.use_snapshot_schema == Some(true) => schema.clone()?,
            _ => table.current_schema()?,
        };

        let is_case_sensitive = request.case_sensitive != Some(false);
        let names = Names::new(schema, is_case_sensitive);
        // PyIceberg selects from the snapshot's schema without saying so.
        let earlier = written_with
            .and_then(Result::ok)
            .map(|schema| Names::new(schema, is_case_sensitive));
        for name in request.select.iter().flatten() {
            let is_outside_schema = name == "*"
                || METADATA_COLUMNS
                    .iter()
                    .any(|column| name.split('.').next() == Some(column));
            if !is_outside_schema
                && earlier
                    .as_ref()
                    .is_none_or(|earlier| earlier.find(name).is_err())
            {
                names.find(name)?;
            }
        }
        let statistics_of = request
            .stats_fields
            .iter()
            .flatten()
            .map(|name| Ok(names.find(name)?.id));
        let mut statistics_of = statistics_of.collect::<Result<Vec<_>>>()?;
        statistics_of.sort_unstable();
        statistics_of.dedup();
        Ok(Self {
            snapshot_id,
            after_snapshot_id: request.start_snapshot_id,
            schema_id: schema.schema_id,
            filter: request.filter.clone(),
            is_case_sensitive,
            statistics_of,
        })
    }

    pub(super) fn schema<'a>(&self, table: &'a TableMetadata) -> Result<&'a Schema> {
        schema_with_id(table, self.schema_id)
    }

    pub(crate) fn filter(&self, table: &TableMetadata) -> Result<Filter> {
        Filter::parse(
            self.filter.as_deref(),
            &Names::new(self.schema(table)?, self.is_case_sensitive),
        )
    }

    /// Those whose manifest lists are read: one, or the appends of an incremental scan, newest first.
    pub(super) fn snapshots(&self, table: &TableMetadata) -> Result<Vec<Snapshot>> {
        let Some(end) = self.snapshot_id else {
            return Ok(Vec::new());
        };
        let last = find_snapshot(table, end)?;
        let Some(start) = self.after_snapshot_id else {
            return Ok(vec![last]);
        };
        let mut between: Vec<_> = table
            .lineage(end)
            .take_while(|snapshot| snapshot.snapshot_id != start)
            .collect();
        // The start itself may have expired.
        if between
            .last()
            .is_some_and(|oldest| oldest.parent_snapshot_id != Some(start))
        {
            return Err(invalid(format!(
                "Starting snapshot {start} is not an ancestor of end snapshot {end}"
            )));
        }
        between.retain(|snapshot| {
            snapshot
                .summary
                .as_ref()
                .and_then(|summary| summary.get("operation"))
                .is_some_and(|operation| operation == "append")
        });
        Ok(between)
    }
}
