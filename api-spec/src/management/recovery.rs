//! Recoveries, which are jobs that compare each table's current metadata file in the database with
//! the files in storage. After the database is restored from a backup, they catch its tables up.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Also stored, so its fields are a file format.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RecoveryRequest {
    /// Only report what would happen. An external catalog takes nothing else.
    #[serde(default)]
    pub dry_run: bool,
    /// Register the tables and views that storage holds and the database does not know.
    #[serde(default)]
    pub register: bool,
    /// The folders to search for those. Left out, all the catalog's allowed locations. If empty, none.
    pub search: Option<Vec<String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RecoveryState {
    Running,
    /// The recovery has ended, and its list of items is complete.
    Finished,
    /// The recovery could not go on, for the reason in `error`.
    Failed,
}

/// Also stored, so its fields are a file format.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    pub id: String,
    pub request: RecoveryRequest,
    pub principal: String,
    /// Milliseconds since 1970.
    pub create_timestamp: i64,
    pub state: RecoveryState,
    /// Why it has failed, or why it is about to try again.
    pub error: Option<String>,
    /// How many of the catalog's tables and views it has looked at.
    pub checked: u64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Recoveries {
    /// Newest first.
    pub recoveries: Vec<Recovery>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RecoveryOutcome {
    /// The table or view now points at the metadata file in `metadataLocation`.
    CaughtUp,
    /// Storage has later commits, up to `metadataLocation`. A dry run reports this where a real run
    /// would report `caught-up`.
    Behind,
    /// Any of the files in `candidates` may be the latest commit, so nothing was changed.
    Undecided,
    /// The metadata file or the current manifest list cannot be read.
    Unreadable,
    /// The files in `candidates` are single commits that are not part of the history. A crash
    /// leaves such files.
    Stray,
    /// Storage holds a table or view that the database does not know.
    Unknown,
    /// The database did not know the table or view, and the recovery has registered it.
    Registered,
    /// The database has the table or view as dropped, but storage shows that it was restored later.
    Dropped,
    /// The table or view was dropped with a purge after the backup was made. It is live again, and
    /// that purge has been cancelled.
    Revived,
}

/// A table or view that is not simply as the database says. Also stored, so its fields are a file format.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecoveryItem {
    /// `table` or `view`.
    pub kind: String,
    /// For one that the database does not know, this and `name` are read from its folder.
    pub namespace: Vec<String>,
    pub name: String,
    pub outcome: RecoveryOutcome,
    pub metadata_location: Option<String>,
    /// Metadata files.
    pub candidates: Vec<String>,
    pub reason: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecoveryItems {
    pub items: Vec<RecoveryItem>,
    /// Null on the last page.
    pub next_page_token: Option<String>,
}
