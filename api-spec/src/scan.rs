//! The bodies of server-side scan planning, in which the server reads a table's manifests and tells
//! the engine which files to read.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::delegation::StorageCredential;

/// The key that says who plans a scan: `client` or `server`. It is the name of a catalog property,
/// of a table property and of a client setting.
pub const PLANNING_MODE: &str = "scan-planning-mode";

#[derive(Debug, Clone, Default, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct PlanTableScanRequest {
    /// Left out, the head of `main`.
    pub snapshot_id: Option<i64>,
    pub select: Option<Vec<String>>,
    /// A predicate, in the specification's present form or its deprecated one.
    #[schema(value_type = Option<Value>)]
    pub filter: Option<Box<RawValue>>,
    /// A hint that changes nothing: a plan always covers the whole scan.
    pub min_rows_requested: Option<i64>,
    /// True by default.
    pub case_sensitive: Option<bool>,
    pub use_snapshot_schema: Option<bool>,
    /// Exclusive. With `end-snapshot-id`, it asks for the files that were appended between the two.
    pub start_snapshot_id: Option<i64>,
    pub end_snapshot_id: Option<i64>,
    /// The columns whose statistics are to be sent.
    pub stats_fields: Option<Vec<String>>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct FetchScanTasksRequest {
    pub plan_task: String,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "status", rename_all = "kebab-case")]
pub enum PlanningResult {
    Completed(CompletedPlan),
    Cancelled,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct CompletedPlan {
    pub plan_id: String,
    #[serde(flatten)]
    pub tasks: ScanTasks,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub storage_credentials: Vec<StorageCredential>,
}

#[derive(Debug, Default, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ScanTasks {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub delete_files: Vec<ContentFile>,
    pub file_scan_tasks: Vec<FileScanTask>,
    /// Each gets more of the plan from the `tasks` route.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub plan_tasks: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct FileScanTask {
    pub data_file: ContentFile,
    /// Places in `delete-files`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub delete_file_references: Vec<usize>,
    /// The request's filter, without the parts that the file's partition settles.
    #[schema(value_type = Value)]
    pub residual_filter: Box<RawValue>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Content {
    #[default]
    Data,
    PositionDeletes,
    EqualityDeletes,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FileFormat {
    Avro,
    Orc,
    #[default]
    Parquet,
    Puffin,
}

/// A data file or a delete file.
#[derive(Debug, Default, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ContentFile {
    pub spec_id: i32,
    pub content: Content,
    pub file_path: String,
    pub file_format: FileFormat,
    pub partition: Vec<Value>,
    pub file_size_in_bytes: i64,
    pub record_count: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_metadata: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub split_offsets: Vec<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sort_order_id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub equality_ids: Vec<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub referenced_data_file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_offset: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_size_in_bytes: Option<i64>,
    #[serde(flatten)]
    pub statistics: FileStatistics,
}

#[derive(Debug, Default, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct FileStatistics {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column_sizes: Option<ColumnMap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_counts: Option<ColumnMap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub null_value_counts: Option<ColumnMap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nan_value_counts: Option<ColumnMap>,
    /// Each bound is its binary form in hex, which is all that Java reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lower_bounds: Option<ColumnMap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upper_bounds: Option<ColumnMap>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ColumnMap {
    pub keys: Vec<i32>,
    pub values: Vec<Value>,
}
