//! The health of all the tables in a catalog or a namespace.
//!
//! A [`HealthReport`] is stored as JSON, so each further field needs a default.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{MaintenanceOperation, MaintenanceRecord, TableHealth};
use crate::iceberg::TableIdentifier;

/// A table's health. Its `advice` names only the jobs that will work.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct HealthReport {
    #[serde(flatten)]
    pub health: TableHealth,
    /// The jobs that the table needs and that would not work, or that have failed.
    #[serde(default)]
    pub obstacles: Vec<Obstacle>,
}

impl HealthReport {
    /// Whether there is nothing to run, and nothing to mend.
    pub fn is_healthy(&self) -> bool {
        self.health.advice.is_empty() && self.obstacles.is_empty()
    }
}

/// Why a job would not work on a table.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Obstacle {
    pub operation: MaintenanceOperation,
    pub reason: String,
    /// What to do about it.
    pub next_step: String,
}

impl Obstacle {
    pub fn new(operation: MaintenanceOperation, reason: String, next_step: String) -> Self {
        Self {
            operation,
            reason,
            next_step,
        }
    }
}

/// One table, as its last inspection found it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct InspectedTable {
    pub table: TableIdentifier,
    /// Absent until the table has been read for the first time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthReport>,
    /// Why the last inspection could not read the table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The table's latest maintenance job that was not a dry run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_job: Option<MaintenanceRecord>,
    /// Milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inspect_timestamp: Option<i64>,
    /// Whether the table is waiting for an inspection, so that `health` may be out of date.
    pub pending: bool,
}

impl InspectedTable {
    /// Returns a table about which nothing is known.
    pub fn new(table: TableIdentifier) -> Self {
        Self {
            table,
            health: None,
            problem: None,
            last_job: None,
            inspect_timestamp: None,
            pending: false,
        }
    }
}

/// One page of tables. The counts are of all pages, whatever `unhealthy` asks for.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Inspection {
    /// Worst first, and then by name.
    pub tables: Vec<InspectedTable>,
    pub total: u64,
    /// How many tables have advice, an obstacle or a problem.
    pub unhealthy: u64,
    /// How many tables are waiting for an inspection.
    pub pending: u64,
    /// Whether the caller's grants reach only some of the tables. The counts leave out the others.
    pub partial: bool,
    /// Why an external catalog may have other tables than these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// Null on the last page.
    pub next_page_token: Option<String>,
}
