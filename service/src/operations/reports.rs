//! Keeps the reports that engines send on their scans and commits.

use std::borrow::Cow;

use nunatak_api_spec::iceberg::ReportMetricsRequest;
use nunatak_api_spec::management::{MetricsReport, ReportType};
use nunatak_catalog::{ErrorKind, Kind, Result, TableName, now_ms};
use nunatak_text::credential_names::looks_like_credential;
use serde_json::{Map, Value};

use super::CatalogSession;
use crate::gate::{Action, DataCheck, Permit};

const MAX_REPORT_BYTES: usize = 16 << 10;
/// The fields of the specification's scan and commit reports. If a report is too large, the earlier
/// fields in this list get the room first.
const KEPT_FIELDS: [&str; 10] = [
    "snapshot-id",
    "sequence-number",
    "schema-id",
    "operation",
    "table-name",
    "metrics",
    "metadata",
    "filter",
    "projected-field-ids",
    "projected-field-names",
];

/// Parses a report's type, in any case and with either `_` or `-`.
pub fn report_type(text: &str) -> Result<ReportType> {
    let text = text.to_ascii_lowercase().replace('_', "-");
    let known = ReportType::ALL
        .into_iter()
        .find(|known| known.as_str() == text);
    known.ok_or_else(|| {
        ErrorKind::BadRequest.with("report-type must be scan-report or commit-report")
    })
}

/// Admits an action and checks that the table exists. Reports are kept in our own database, so
/// nothing else would ask an external catalog whether it has the table.
async fn admit_if_exists(
    session: &CatalogSession,
    action: Action<'_>,
    name: &TableName,
) -> Result<Permit> {
    let check = |permit: Permit| async move {
        permit.backend()?.check_exists(Kind::Table, name).await?;
        Ok(permit)
    };
    session.admit_and_run(action, DataCheck::Skip, check).await
}

/// Stores as much of an engine's report as fits.
pub async fn add(
    session: &CatalogSession,
    name: &TableName,
    request: &ReportMetricsRequest,
) -> Result<()> {
    let report_type = report_type(&request.report_type)?;
    let action = match report_type {
        ReportType::ScanReport => Action::ReportScan(name),
        ReportType::CommitReport => Action::ReportCommit(name),
    };
    let permit = admit_if_exists(session, action, name).await?;
    let (report, omitted) = trimmed(&request.content);
    let principal = permit.principal().to_owned();
    permit
        .reports()
        .add(&MetricsReport {
            timestamp: now_ms(),
            principal,
            report_type,
            report,
            omitted,
        })
        .await
}

/// Returns the fields to keep, and the names of those that were too large or too deeply nested.
fn trimmed(sent: &Map<String, Value>) -> (Map<String, Value>, Vec<String>) {
    let mut kept = Map::new();
    let mut omitted = Vec::new();
    let mut room = MAX_REPORT_BYTES;
    for field in KEPT_FIELDS {
        let Some((name, value)) = sent.get_key_value(field) else {
            continue;
        };
        let mut value = Cow::Borrowed(value);
        // The Java client copies a scan's options into `metadata`, and they can hold credentials.
        if name == "metadata"
            && let Some(entries) = value.to_mut().as_object_mut()
        {
            entries.retain(|key, entry| {
                !looks_like_credential(key, entry.as_str().unwrap_or_default())
            });
        }
        // The value is stored one level deeper than it was sent, and must still be within the
        // parser's limit on nesting there. The brackets put it at that depth.
        let json = format!("[[{value}]]");
        if json.len() <= room && serde_json::from_str::<Value>(&json).is_ok() {
            room -= json.len();
            kept.insert(name.clone(), value.into_owned());
        } else {
            omitted.push(name.clone());
        }
    }
    (kept, omitted)
}

/// Returns the stored reports on a table, of one type or of both.
pub async fn list(
    session: &CatalogSession,
    name: &TableName,
    only: Option<ReportType>,
) -> Result<Vec<MetricsReport>> {
    let permit = admit_if_exists(session, Action::ReadReports(name), name).await?;
    permit.reports().list(only).await
}
