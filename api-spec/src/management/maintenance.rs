//! Maintenance jobs, which compact a table, expire its snapshots or remove its orphan files, and
//! the report on a table's health.
//!
//! Jobs are stored in the database as JSON, so a change to their fields must still read old jobs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::iceberg::TableIdentifier;

/// The catalog property that lets the server maintain the tables of an external catalog.
pub const ALLOW_MAINTENANCE: &str = "nunatak.allow-maintenance";
/// The catalog property by which an administrator confirms that every writer of the catalog's Delta
/// tables uses the same LogStore, and that this LogStore is safe across Spark drivers.
pub const SHARED_DELTA_LOG_STORE: &str = "nunatak.delta-shared-log-store";

/// In the order in which they are best run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MaintenanceOperation {
    Compact,
    RewriteManifests,
    ExpireSnapshots,
    RemoveOrphans,
}

impl MaintenanceOperation {
    /// Every operation, in the order in which they are best run.
    pub const ALL: [Self; 4] = [
        Self::Compact,
        Self::RewriteManifests,
        Self::ExpireSnapshots,
        Self::RemoveOrphans,
    ];

    /// The name that the operation has in JSON and on the command line.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Compact => "compact",
            Self::RewriteManifests => "rewrite-manifests",
            Self::ExpireSnapshots => "expire-snapshots",
            Self::RemoveOrphans => "remove-orphans",
        }
    }

    /// The type of the policies that start this operation.
    pub fn policy_type(self) -> &'static str {
        match self {
            Self::Compact => "system.data-compaction",
            Self::RewriteManifests => "system.metadata-compaction",
            Self::ExpireSnapshots => "system.snapshot-expiry",
            Self::RemoveOrphans => "system.orphan-file-removal",
        }
    }

    /// Returns the operation that policies of this type start.
    pub fn of_policy_type(policy_type: &str) -> Option<Self> {
        let mut operations = Self::ALL.into_iter();
        operations.find(|operation| operation.policy_type() == policy_type)
    }

    /// Whether the operation deletes files. The others only write new files and commit them.
    pub fn deletes_files(self) -> bool {
        matches!(self, Self::ExpireSnapshots | Self::RemoveOrphans)
    }
}

/// A misspelled field is refused, since this deletes data.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MaintenanceRequest {
    pub operation: MaintenanceOperation,
    /// Only say what would change.
    #[serde(default)]
    pub dry_run: bool,
    /// Of snapshots, the table's `history.expire.max-snapshot-age-ms` by default. Of orphans, three days.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub older_than_ms: Option<u64>,
    /// On each branch. The table's `history.expire.min-snapshots-to-keep` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1)]
    pub retain_last: Option<u32>,
    /// Limits `remove-orphans` to these folders. It never looks outside the table's location.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locations: Option<Vec<String>>,
    /// For `compact`. The table's `write.target-file-size-bytes` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1)]
    pub target_file_size_bytes: Option<u64>,
    /// For `compact`: fewer small files in a partition stay as they are, unless they have deletes. 2 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 2)]
    pub min_input_files: Option<u32>,
}

impl From<MaintenanceOperation> for MaintenanceRequest {
    fn from(operation: MaintenanceOperation) -> Self {
        Self {
            operation,
            dry_run: false,
            older_than_ms: None,
            retain_last: None,
            locations: None,
            target_file_size_bytes: None,
            min_input_files: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MaintenanceState {
    Running,
    Finished,
    Failed,
    Cancelled,
}

impl MaintenanceState {
    pub const ALL: [Self; 4] = [Self::Running, Self::Finished, Self::Failed, Self::Cancelled];

    /// The name that the state has in JSON and on the command line.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MaintenanceJob {
    pub id: String,
    pub request: MaintenanceRequest,
    /// Who asked for it, or who attached its policy.
    pub principal: String,
    /// The policy that started it, with its namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    pub create_timestamp: i64,
    pub state: MaintenanceState,
    /// What it is doing, or was doing when it stopped.
    pub progress: String,
    /// Why it failed, or why it is going to try again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// So far. In a dry run, what would have been.
    pub changes: MaintenanceChanges,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MaintenanceChanges {
    pub expired_snapshots: u64,
    pub removed_refs: Vec<String>,
    pub deleted_files: u64,
    /// The first 100 of them.
    pub sample: Vec<String>,
    pub rewritten: Rewritten,
    /// The statement that was handed to Spark, whose work the counts leave out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spark_statement: Option<String>,
    /// What was left alone, and why.
    pub notes: Vec<String>,
}

/// What a new snapshot has replaced. The old files stay until their snapshots expire.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rewritten {
    pub data_files: u64,
    /// Of those data files.
    pub bytes: u64,
    pub new_data_files: u64,
    /// Those that nothing needs any more.
    pub delete_files: u64,
    pub manifests: u64,
    pub new_manifests: u64,
}

/// Files and manifests are those of the current snapshot.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TableHealth {
    pub data_files: u64,
    pub data_bytes: u64,
    /// Before deletes.
    pub records: u64,
    /// Below three quarters of the table's target size.
    pub small_files: u64,
    pub delete_files: u64,
    pub snapshots: u64,
    pub manifests: u64,
    pub manifest_bytes: u64,
    /// Of the metadata file, uncompressed.
    pub metadata_bytes: u64,
    /// What to run, in order.
    pub advice: Vec<Advice>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Advice {
    pub operation: MaintenanceOperation,
    pub reason: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct MaintenanceJobs {
    /// Newest first.
    pub jobs: Vec<MaintenanceJob>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TableJob {
    pub table: TableIdentifier,
    #[serde(flatten)]
    pub job: MaintenanceJob,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TableJobs {
    /// Newest first.
    pub jobs: Vec<TableJob>,
}
