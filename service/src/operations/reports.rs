//! Keeps the reports that engines send on their scans and commits.

use nunatak_api_spec::iceberg::ReportMetricsRequest;
use nunatak_api_spec::management::{MetricsReport, ReportType};
use nunatak_catalog::{ErrorKind, Kind, Result, TableName, now_ms};
use serde_json::{Map, Value};

use super::CatalogSession;
use crate::catalogs::credential_names::looks_like_credential;
use crate::gate::{Action, DataCheck, Permit};

const MAX_REPORT_BYTES: usize = 16 << 10;
/// Those of the specification's two reports, in the order in which they get room.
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

pub fn report_type(text: &str) -> Result<ReportType> {
    let text = text.to_ascii_lowercase().replace('_', "-");
    let known = ReportType::ALL
        .into_iter()
        .find(|known| known.as_str() == text);
    known.ok_or_else(|| {
        ErrorKind::BadRequest.with("report-type must be scan-report or commit-report")
    })
}

/// Reports are kept in our own store, so nothing else would ask an external catalog whether it has the table.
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

/// What is kept, and the names of the fields that had no room.
fn trimmed(sent: &Map<String, Value>) -> (Map<String, Value>, Vec<String>) {
    let mut kept = Map::new();
    let mut omitted = Vec::new();
    let mut room = MAX_REPORT_BYTES;
    for (name, value) in KEPT_FIELDS
        .into_iter()
        .filter_map(|name| sent.get_key_value(name))
    {
        let mut value = value.clone();
        // Java copies a scan's options into it.
        if let Some(entries) = value.as_object_mut().filter(|_| name == "metadata") {
            entries.retain(|key, entry| {
                !looks_like_credential(key, entry.as_str().unwrap_or_default())
            });
        }
        // It is stored one level deeper than it came, where it must still be readable.
        let json = format!("[[{value}]]");
        match room
            .checked_sub(json.len())
            .filter(|_| serde_json::from_str::<Value>(&json).is_ok())
        {
            Some(left) => (room, _) = (left, kept.insert(name.clone(), value)),
            None => omitted.push(name.clone()),
        }
    }
    (kept, omitted)
}

pub async fn list(
    session: &CatalogSession,
    name: &TableName,
    only: Option<ReportType>,
) -> Result<Vec<MetricsReport>> {
    admit_if_exists(session, Action::ReadReports(name), name)
        .await?
        .reports()
        .list(only)
        .await
}
