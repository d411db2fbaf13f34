//! Polaris's notifications, with which another catalog keeps a read-only copy of its tables here.

use serde::Deserialize;
use utoipa::ToSchema;

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct NotificationRequest {
    pub notification_type: NotificationType,
    /// A `DROP` needs none.
    pub payload: Option<TableUpdateNotification>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum NotificationType {
    /// Points the table to a metadata file, and creates the table and its namespaces if need be.
    Create,
    /// The same as `CREATE`.
    Update,
    /// Removes the table, and leaves its files.
    Drop,
    /// Changes nothing, and checks the privileges and the location.
    Validate,
}

/// `table-name`, `table-uuid` and `metadata` are accepted and not used, as in Polaris.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct TableUpdateNotification {
    /// Must be later than that of the table's last notification. The unit is the sender's choice.
    pub timestamp: Option<i64>,
    /// For `VALIDATE`, a folder will do.
    pub metadata_location: Option<String>,
}
