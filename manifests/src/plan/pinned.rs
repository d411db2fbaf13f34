//! Checks a scan request, and ties it to the snapshot and the schema that it means at that moment.

use nunatak_api_spec::scan::PlanTableScanRequest;
use nunatak_catalog::memory::{Allowance, Held};
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_metadata::schema::Schema;
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::completeness::Promise;
use crate::filter::{Filter, MAX_FILTER_BYTES};
use crate::names::Names;

/// About what a parsed snapshot takes once its summary has been trimmed.
const SNAPSHOT_BYTES: usize = 1400;

/// About how many times larger a filter's JSON can get while it is parsed.
const FILTER_EXPANSION: usize = 40;

/// Engines may select these columns too, although no schema has them.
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

/// A scan request that later commits cannot change. The server stores it as JSON for as long as the
/// plan lasts.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PinnedScan {
    /// The snapshot to read, or the last of an incremental scan. `None` if the table had none.
    snapshot_id: Option<i64>,
    /// The snapshot after which an incremental scan starts. `None` for any other scan.
    after_snapshot_id: Option<i64>,
    schema_id: i32,
    filter: Option<Box<RawValue>>,
    is_case_sensitive: bool,
    /// The sorted ids of the columns whose statistics the client has asked for.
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
    pub fn snapshot_id(&self) -> Option<i64> {
        self.snapshot_id
    }

    /// Checks the snapshots and the columns that the request names. The filter is checked later,
    /// when a page is planned.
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
        // PyIceberg selects columns from the snapshot's schema without saying so, and therefore a
        // name from either schema is accepted.
        let earlier = written_with
            .and_then(Result::ok)
            .map(|schema| Names::new(schema, is_case_sensitive));
        for name in request.select.iter().flatten() {
            let is_outside_schema = name == "*"
                || METADATA_COLUMNS
                    .iter()
                    .any(|column| name.split('.').next() == Some(column));
            let is_in_earlier = || {
                earlier
                    .as_ref()
                    .is_some_and(|earlier| earlier.find(name).is_ok())
            };
            if !is_outside_schema && !is_in_earlier() {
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

    pub(super) fn is_incremental(&self) -> bool {
        self.after_snapshot_id.is_some()
    }

    pub(super) fn schema<'a>(&self, table: &'a TableMetadata) -> Result<&'a Schema> {
        schema_with_id(table, self.schema_id)
    }

    pub(super) fn filter_size_in_memory(&self) -> usize {
        let length = self.filter.as_ref().map_or(0, |json| json.get().len());
        length.min(MAX_FILTER_BYTES) * FILTER_EXPANSION
    }

    pub(crate) fn filter(&self, table: &TableMetadata) -> Result<Filter> {
        Filter::parse(
            self.filter.as_deref(),
            &Names::new(self.schema(table)?, self.is_case_sensitive),
        )
    }

    /// Returns the snapshots whose manifest lists are read: the pinned one, or for an incremental
    /// scan the appends in its range, newest first.
    pub(super) fn snapshots(
        &self,
        table: &TableMetadata,
        allowance: &Allowance,
    ) -> Result<Held<Vec<Snapshot>>> {
        let mut charge = allowance.charge(0)?;
        let Some(end) = self.snapshot_id else {
            return Ok(Held {
                value: Vec::new(),
                charge,
            });
        };
        let last = find_snapshot(table, end)?;
        let Some(start) = self.after_snapshot_id else {
            return Ok(Held {
                value: vec![last],
                charge,
            });
        };
        let mut between = Vec::new();
        for mut snapshot in table
            .lineage(end)
            .take_while(|snapshot| snapshot.snapshot_id != start)
        {
            if let Some(summary) = &mut snapshot.summary {
                summary.retain(|key, _| key == "operation" || Promise::needs(key));
                summary.shrink_to_fit();
            }
            charge.grow(SNAPSHOT_BYTES)?;
            between.push(snapshot);
        }
        // The start may have expired, so it is recognised as the oldest snapshot's parent.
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
        Ok(Held {
            value: between,
            charge,
        })
    }
}
