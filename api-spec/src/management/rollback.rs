//! The rollback of tables to earlier snapshots, and who committed each snapshot.
//!
//! Snapshot ids are strings here, because many JSON readers would round a 64-bit number.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::iceberg::TableIdentifier;

/// Takes exactly one of `snapshotId`, `timestampMs` and `ref`. A namespace takes only
/// `timestampMs`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct RollbackRequest {
    /// Any snapshot that the table still has, in decimal digits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_id: Option<String>,
    /// Milliseconds since 1970. It stands for the snapshot that was current then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp_ms: Option<i64>,
    /// The name of a tag, or of a branch.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// Only say what would change.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Rollback {
    pub dry_run: bool,
    pub tables: Vec<TableRollback>,
}

impl Rollback {
    pub fn new(dry_run: bool, tables: Vec<TableRollback>) -> Self {
        Self { dry_run, tables }
    }
}

/// What a rollback does to one table.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TableRollback {
    pub table: TableIdentifier,
    /// False if the table was at the snapshot already, or had none at the time.
    pub changed: bool,
    /// The current snapshot before the rollback. A rollback to it undoes this one.
    pub from_snapshot_id: Option<String>,
    /// Null if the table got its first snapshot after the time. It is then left as it is.
    pub to_snapshot_id: Option<String>,
    /// When that snapshot was made, in milliseconds since 1970.
    pub to_timestamp_ms: Option<i64>,
}

impl TableRollback {
    /// Returns a rollback that leaves the table as it is.
    pub fn new(table: TableIdentifier) -> Self {
        Self {
            table,
            changed: false,
            from_snapshot_id: None,
            to_snapshot_id: None,
            to_timestamp_ms: None,
        }
    }
}

/// A commit that added snapshots, as the audit trail has it.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AuditedCommit {
    /// Those of its snapshots that the table still has.
    pub snapshot_ids: Vec<String>,
    pub principal: Option<String>,
    /// Milliseconds since 1970.
    pub timestamp: i64,
    /// The request's `X-Request-ID`, or the id of the maintenance job that made the commit.
    pub request_id: String,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AuditedCommits {
    /// Newest first. A page can be short, or empty, without being the last.
    pub commits: Vec<AuditedCommit>,
    /// Null on the last page.
    pub next_page_token: Option<String>,
}

impl AuditedCommits {
    pub fn new(commits: Vec<AuditedCommit>, next_page_token: Option<String>) -> Self {
        Self {
            commits,
            next_page_token,
        }
    }
}
