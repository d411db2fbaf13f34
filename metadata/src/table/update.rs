//! The updates that a table commit can have, as the REST protocol sends them. `builder.rs` applies
//! them.

use serde::Deserialize;
use utoipa::ToSchema;

use super::EncryptionKey;
use crate::Properties;
use crate::partition::PartitionSpec;
use crate::schema::Schema;
use crate::snapshot::{Snapshot, SnapshotRef};
use crate::sort::SortOrder;
use crate::statistics::{PartitionStatisticsFile, StatisticsFile};

/// One change to a table. Where an id is set, -1 means the object that this commit added last.
#[derive(Debug, Clone, Deserialize, ToSchema)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum TableUpdate {
    AssignUuid {
        uuid: String,
    },
    #[serde(rename_all = "kebab-case")]
    UpgradeFormatVersion {
        format_version: i64,
    },
    AddSchema {
        schema: Schema,
    },
    #[serde(rename_all = "kebab-case")]
    SetCurrentSchema {
        schema_id: i32,
    },
    #[serde(rename_all = "kebab-case")]
    RemoveSchemas {
        schema_ids: Vec<i32>,
    },
    AddSpec {
        spec: PartitionSpec,
    },
    #[serde(rename_all = "kebab-case")]
    SetDefaultSpec {
        spec_id: i32,
    },
    #[serde(rename_all = "kebab-case")]
    RemovePartitionSpecs {
        spec_ids: Vec<i32>,
    },
    #[serde(rename_all = "kebab-case")]
    AddSortOrder {
        sort_order: SortOrder,
    },
    #[serde(rename_all = "kebab-case")]
    SetDefaultSortOrder {
        sort_order_id: i32,
    },
    AddSnapshot {
        snapshot: Box<Snapshot>,
    },
    #[serde(rename_all = "kebab-case")]
    SetSnapshotRef {
        ref_name: String,
        #[serde(flatten)]
        reference: SnapshotRef,
    },
    #[serde(rename_all = "kebab-case")]
    RemoveSnapshots {
        snapshot_ids: Vec<i64>,
    },
    #[serde(rename_all = "kebab-case")]
    RemoveSnapshotRef {
        ref_name: String,
    },
    SetLocation {
        location: String,
    },
    SetProperties {
        #[schema(value_type = HashMap<String, String>)]
        updates: Properties,
    },
    RemoveProperties {
        removals: Vec<String>,
    },
    SetStatistics {
        statistics: StatisticsFile,
    },
    #[serde(rename_all = "kebab-case")]
    RemoveStatistics {
        snapshot_id: i64,
    },
    #[serde(rename_all = "kebab-case")]
    SetPartitionStatistics {
        partition_statistics: PartitionStatisticsFile,
    },
    #[serde(rename_all = "kebab-case")]
    RemovePartitionStatistics {
        snapshot_id: i64,
    },
    #[serde(rename_all = "kebab-case")]
    AddEncryptionKey {
        encryption_key: EncryptionKey,
    },
    #[serde(rename_all = "kebab-case")]
    RemoveEncryptionKey {
        key_id: String,
    },
}

impl TableUpdate {
    /// The update's `action` in the protocol.
    pub fn action(&self) -> &'static str {
        match self {
            Self::AssignUuid { .. } => "assign-uuid",
            Self::UpgradeFormatVersion { .. } => "upgrade-format-version",
            Self::AddSchema { .. } => "add-schema",
            Self::SetCurrentSchema { .. } => "set-current-schema",
            Self::RemoveSchemas { .. } => "remove-schemas",
            Self::AddSpec { .. } => "add-spec",
            Self::SetDefaultSpec { .. } => "set-default-spec",
            Self::RemovePartitionSpecs { .. } => "remove-partition-specs",
            Self::AddSortOrder { .. } => "add-sort-order",
            Self::SetDefaultSortOrder { .. } => "set-default-sort-order",
            Self::AddSnapshot { .. } => "add-snapshot",
            Self::SetSnapshotRef { .. } => "set-snapshot-ref",
            Self::RemoveSnapshots { .. } => "remove-snapshots",
            Self::RemoveSnapshotRef { .. } => "remove-snapshot-ref",
            Self::SetLocation { .. } => "set-location",
            Self::SetProperties { .. } => "set-properties",
            Self::RemoveProperties { .. } => "remove-properties",
            Self::SetStatistics { .. } => "set-statistics",
            Self::RemoveStatistics { .. } => "remove-statistics",
            Self::SetPartitionStatistics { .. } => "set-partition-statistics",
            Self::RemovePartitionStatistics { .. } => "remove-partition-statistics",
            Self::AddEncryptionKey { .. } => "add-encryption-key",
            Self::RemoveEncryptionKey { .. } => "remove-encryption-key",
        }
    }
}
