//! The options of a compaction, and the request that carries them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{MaintenanceOperation, MaintenanceRequest};

/// The table property that names the columns of a z-order, with commas between them.
pub const Z_ORDER: &str = "nunatak.compaction.z-order";

/// Which files a compaction rewrites, and how it orders their rows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CompactionOptions {
    /// The columns of the z-order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub z_order: Option<Vec<String>>,
    /// Only the files that may have such rows are compacted.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    /// Every file is rewritten, whatever its size.
    #[serde(default)]
    pub all: bool,
}

impl CompactionOptions {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// A misspelled field is refused, since this deletes data.
// This has all the fields of `MaintenanceRequest`, which cannot grow without breaking the programs
// that build or parse one. Flattening that into this would take the fields' names out of errors.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct StartMaintenanceRequest {
    pub operation: MaintenanceOperation,
    /// Only say what would change.
    #[serde(default)]
    pub dry_run: bool,
    /// For `expire-snapshots`, in place of the table's `history.expire.max-snapshot-age-ms`. For
    /// `remove-orphans`, in place of three days.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub older_than_ms: Option<u64>,
    /// For `expire-snapshots`, in place of the table's `history.expire.min-snapshots-to-keep`.
    #[schema(minimum = 1)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retain_last: Option<u32>,
    /// For `remove-orphans`: the only folders to search, within the table's location.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locations: Option<Vec<String>>,
    /// For `compact`, in place of the table's `write.target-file-size-bytes`.
    #[schema(minimum = 1)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_file_size_bytes: Option<u64>,
    /// For `compact`: the fewest small files without deletes that are merged. 2 by default.
    #[schema(minimum = 2)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_input_files: Option<u32>,
    /// For `compact`: the columns of a z-order, in place of the table's sort order and of its
    /// property `nunatak.compaction.z-order`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub z_order: Option<Vec<String>>,
    /// For `compact`: a condition as in SQL, such as `day >= '2026-01-01'`. Only the files that
    /// may have such rows, by their partitions and their bounds, are compacted.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    /// For `compact`: rewrite every file, whatever its size.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
}

impl From<MaintenanceOperation> for StartMaintenanceRequest {
    fn from(operation: MaintenanceOperation) -> Self {
        Self {
            operation,
            dry_run: false,
            older_than_ms: None,
            retain_last: None,
            locations: None,
            target_file_size_bytes: None,
            min_input_files: None,
            z_order: None,
            condition: None,
            all: false,
        }
    }
}

impl StartMaintenanceRequest {
    /// Returns the request in the two parts in which a job shows it.
    pub fn parts(&self) -> (MaintenanceRequest, CompactionOptions) {
        let request = MaintenanceRequest {
            operation: self.operation,
            dry_run: self.dry_run,
            older_than_ms: self.older_than_ms,
            retain_last: self.retain_last,
            locations: self.locations.clone(),
            target_file_size_bytes: self.target_file_size_bytes,
            min_input_files: self.min_input_files,
        };
        let options = CompactionOptions {
            z_order: self.z_order.clone(),
            condition: self.condition.clone(),
            all: self.all,
        };
        (request, options)
    }
}
