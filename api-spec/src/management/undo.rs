//! Dropped tables and views that can be restored, and protection against a drop.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::iceberg::TableIdentifier;

/// The property that says for how long a managed catalog can restore a dropped table or view. Its
/// value is a time such as `7d`, or `0`.
pub const DROP_HOLD: &str = "nunatak.drop-hold";

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dropped {
    pub id: String,
    pub namespace: Vec<String>,
    pub name: String,
    /// Absent for a generic table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata_location: Option<String>,
    /// Whether its files are deleted when the hold ends.
    pub purge: bool,
    pub drop_timestamp: i64,
    pub expiry_timestamp: i64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DroppedList {
    /// Newest first.
    pub dropped: Vec<Dropped>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UndropRequest {
    /// Which of those that had the name. The last to be dropped by default.
    pub id: Option<String>,
    /// Its old name by default.
    pub to: Option<TableIdentifier>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Protection {
    pub protected: bool,
}
