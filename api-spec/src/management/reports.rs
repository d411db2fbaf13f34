//! The reports that engines have sent on a table's scans and commits.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ReportType {
    ScanReport,
    CommitReport,
}

impl ReportType {
    /// Every type of report.
    pub const ALL: [Self; 2] = [Self::ScanReport, Self::CommitReport];

    /// The name that the type has in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ScanReport => "scan-report",
            Self::CommitReport => "commit-report",
        }
    }
}

/// Stored as JSON, so its fields are a file format.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetricsReport {
    /// When it arrived, in milliseconds since 1970.
    pub timestamp: i64,
    pub principal: String,
    pub report_type: ReportType,
    /// As the engine sent it.
    #[schema(value_type = Object)]
    pub report: Map<String, Value>,
    /// The report's fields that were too large to keep.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub omitted: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct MetricsReports {
    /// Newest first.
    pub reports: Vec<MetricsReport>,
}
