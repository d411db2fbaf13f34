use serde::Deserialize;
use utoipa::ToSchema;

use super::TableMetadata;
use crate::error::{Error, Result};

/// Something that must hold for a commit to go ahead.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum TableRequirement {
    AssertCreate,
    AssertTableUuid {
        uuid: String,
    },
    #[serde(rename_all = "kebab-case")]
    AssertRefSnapshotId {
        #[serde(rename = "ref")]
        name: String,
        /// Null when the branch or tag must not exist.
        snapshot_id: Option<i64>,
    },
    #[serde(rename_all = "kebab-case")]
    AssertLastAssignedFieldId {
        last_assigned_field_id: i32,
    },
    #[serde(rename_all = "kebab-case")]
    AssertCurrentSchemaId {
        current_schema_id: i32,
    },
    #[serde(rename_all = "kebab-case")]
    AssertLastAssignedPartitionId {
        last_assigned_partition_id: i32,
    },
    #[serde(rename_all = "kebab-case")]
    AssertDefaultSpecId {
        default_spec_id: i32,
    },
    #[serde(rename_all = "kebab-case")]
    AssertDefaultSortOrderId {
        default_sort_order_id: i32,
    },
    /// The server's own: no branch or tag but these names any of the snapshots.
    #[serde(skip)]
    AssertOnlyNamedBy {
        snapshot_ids: Vec<i64>,
        refs: Vec<String>,
    },
}

impl TableRequirement {
    /// Fails with [`Error::Conflict`]. Clients and their tests match on the start of these messages.
    pub fn check(&self, table: &TableMetadata) -> Result<()> {
        let changed = |what: &str, expected: i32, actual: i32| {
            (expected != actual)
                .then(|| format!("{what} changed: expected id {expected} != {actual}"))
        };
        let failure = match self {
            Self::AssertCreate => Some("table already exists".to_owned()),
            Self::AssertTableUuid { uuid } => {
                let actual = table.table_uuid.as_deref().unwrap_or("none");
                (!uuid.eq_ignore_ascii_case(actual))
                    .then(|| format!("UUID does not match: expected {uuid} != {actual}"))
            }
            Self::AssertRefSnapshotId { name, snapshot_id } => {
                ref_failure(table, name, *snapshot_id)
            }
            Self::AssertLastAssignedFieldId {
                last_assigned_field_id: id,
            } => changed("last assigned field id", *id, table.last_column_id),
            Self::AssertCurrentSchemaId {
                current_schema_id: id,
            } => changed("current schema", *id, table.current_schema_id),
            Self::AssertLastAssignedPartitionId {
                last_assigned_partition_id: id,
            } => changed("last assigned partition id", *id, table.last_partition_id),
            Self::AssertDefaultSpecId {
                default_spec_id: id,
            } => changed("default partition spec", *id, table.default_spec_id),
            Self::AssertDefaultSortOrderId {
                default_sort_order_id: id,
            } => changed("default sort order", *id, table.default_sort_order_id),
            Self::AssertOnlyNamedBy { snapshot_ids, refs } => {
                let mut others = table.refs.iter().filter(|(name, _)| !refs.contains(name));
                let found =
                    others.find(|(_, reference)| snapshot_ids.contains(&reference.snapshot_id));
                found.map(|(name, reference)| {
                    format!("{name} now names snapshot {}", reference.snapshot_id)
                })
            }
        };
        failure.map_or(Ok(()), |failure| {
            Err(Error::Conflict(format!("Requirement failed: {failure}")))
        })
    }
}

fn ref_failure(table: &TableMetadata, name: &str, expected: Option<i64>) -> Option<String> {
    let actual = table
        .refs
        .get(name)
        .map(|found| (found.ref_type.name(), found.snapshot_id));
    match (actual, expected) {
        (None, None) => None,
        (None, Some(expected)) => Some(format!(
            "branch or tag {name} is missing, expected {expected}"
        )),
        (Some((kind, _)), None) => Some(format!("{kind} {name} was created concurrently")),
        (Some((kind, actual)), Some(expected)) => (actual != expected)
            .then(|| format!("{kind} {name} has changed: expected id {expected} != {actual}")),
    }
}
