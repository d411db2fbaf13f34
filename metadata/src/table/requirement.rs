//! The requirements of a table commit, which say what the client assumed about the table.

use std::collections::HashSet;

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
    // Clients cannot send this one. A snapshot expiry uses it: see `Expiry::guard`.
    /// The server's own: no branch or tag but these names any of the snapshots.
    #[serde(skip)]
    AssertOnlyNamedBy {
        snapshot_ids: Vec<i64>,
        refs: Vec<String>,
    },
}

impl TableRequirement {
    /// Fails with [`Error::Conflict`] unless the requirement holds. Clients and their tests match
    /// on the start of these messages.
    pub fn check(&self, table: &TableMetadata) -> Result<()> {
        match self {
            Self::AssertCreate => fail("table already exists"),
            Self::AssertTableUuid { uuid } => {
                let actual = table.table_uuid.as_deref().unwrap_or("none");
                if uuid.eq_ignore_ascii_case(actual) {
                    return Ok(());
                }
                fail(format!("UUID does not match: expected {uuid} != {actual}"))
            }
            Self::AssertRefSnapshotId { name, snapshot_id } => check_ref(table, name, *snapshot_id),
            Self::AssertLastAssignedFieldId {
                last_assigned_field_id: id,
            } => check_id("last assigned field id", *id, table.last_column_id),
            Self::AssertCurrentSchemaId {
                current_schema_id: id,
            } => check_id("current schema", *id, table.current_schema_id),
            Self::AssertLastAssignedPartitionId {
                last_assigned_partition_id: id,
            } => check_id("last assigned partition id", *id, table.last_partition_id),
            Self::AssertDefaultSpecId {
                default_spec_id: id,
            } => check_id("default partition spec", *id, table.default_spec_id),
            Self::AssertDefaultSortOrderId {
                default_sort_order_id: id,
            } => check_id("default sort order", *id, table.default_sort_order_id),
            Self::AssertOnlyNamedBy { snapshot_ids, refs } => {
                let snapshot_ids: HashSet<_> = snapshot_ids.iter().collect();
                let refs: HashSet<_> = refs.iter().collect();
                for (name, reference) in &table.refs {
                    let id = reference.snapshot_id;
                    if !refs.contains(name) && snapshot_ids.contains(&id) {
                        return fail(format!("{name} now names snapshot {id}"));
                    }
                }
                Ok(())
            }
        }
    }
}

fn fail(reason: impl std::fmt::Display) -> Result<()> {
    Err(Error::Conflict(format!("Requirement failed: {reason}")))
}

fn check_id(what: &str, expected: i32, actual: i32) -> Result<()> {
    if expected == actual {
        return Ok(());
    }
    fail(format!(
        "{what} changed: expected id {expected} != {actual}"
    ))
}

/// Checks that a branch or tag names the snapshot `expected`, or does not exist if that is `None`.
fn check_ref(table: &TableMetadata, name: &str, expected: Option<i64>) -> Result<()> {
    let Some(reference) = table.refs.get(name) else {
        return match expected {
            None => Ok(()),
            Some(expected) => fail(format!(
                "branch or tag {name} is missing, expected {expected}"
            )),
        };
    };
    let kind = reference.ref_type.name();
    let actual = reference.snapshot_id;
    match expected {
        None => fail(format!("{kind} {name} was created concurrently")),
        Some(expected) if expected == actual => Ok(()),
        Some(expected) => fail(format!(
            "{kind} {name} has changed: expected id {expected} != {actual}"
        )),
    }
}
