//! Imports, which are jobs that adopt another catalog's tables without copying a file.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Also stored, so its fields are a file format.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ImportRequest {
    /// The catalog to take tables from.
    pub from: String,
    /// Each as its levels, and with all below it. Left out, the whole catalog.
    #[serde(default)]
    pub namespaces: Vec<Vec<String>>,
    /// Only report what would happen.
    #[serde(default)]
    pub dry_run: bool,
    /// Refuse commits to the imported tables until the source has let go of them.
    #[serde(default)]
    pub read_only: bool,
    #[serde(default)]
    pub source_entries: SourceEntries,
}

/// What becomes of the source's entries. Its files are never touched.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SourceEntries {
    /// The source's entries stay, and the imported tables are protected.
    #[default]
    Keep,
    /// Each entry is removed from the source if it has not changed since it was imported. That ends
    /// the imported table's protection.
    Remove,
    /// The source's entries stay, but the caller confirms that nothing uses them any more. That
    /// ends the imported tables' protection.
    Retired,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ImportState {
    /// The import is finding out what the source holds.
    Listing,
    Running,
    /// Every item has its outcome, though some may have failed.
    Finished,
    /// The import could not go on, for the reason in `error`.
    Failed,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Import {
    pub id: String,
    pub request: ImportRequest,
    pub principal: String,
    /// Milliseconds since 1970.
    pub create_timestamp: i64,
    pub state: ImportState,
    /// Why it has failed, or why it is about to try again.
    pub error: Option<String>,
    /// How many items it has.
    pub total: i64,
    /// How many of them have their outcome.
    pub done: i64,
    /// How many of those have failed.
    pub failed: i64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Imports {
    /// Newest first.
    pub imports: Vec<Import>,
}

/// In a dry run, what the outcome would be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ImportOutcome {
    Pending,
    /// The source has been asked to remove its entry.
    Releasing,
    Imported,
    /// The item was imported earlier, and has now been updated with a change in the source.
    Updated,
    Unchanged,
    /// The item is imported, and its entry in the source has been removed or retired.
    Released,
    Failed,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ImportItem {
    /// `namespace`, `table`, `view` or `generic-table`.
    pub kind: String,
    pub namespace: Vec<String>,
    /// Null for a namespace.
    pub name: Option<String>,
    pub outcome: ImportOutcome,
    /// Why it failed.
    pub reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImportItems {
    /// In the order in which they are worked on.
    pub items: Vec<ImportItem>,
    /// Null on the last page.
    pub next_page_token: Option<String>,
}
