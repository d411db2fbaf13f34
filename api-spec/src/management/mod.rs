//! The bodies of the management API, with which administrators define catalogs and access.
//!
//! Catalogs, principals, roles and grants have the same shapes as in Apache Polaris, so that its
//! clients work. A principal holds principal roles, a principal role holds catalog roles, and a
//! catalog role holds grants, each of which is one [`Privilege`] on one object.
//!
//! The rest is Nunatak's own: the audit trail, events and webhooks, search, checks of a catalog's
//! settings, engines' reports, restrictions, the undoing of drops, rollbacks, the health of tables, and the
//! jobs for maintenance, imports and recovery.

mod audit;
mod catalogs;
mod check;
mod compaction;
mod connection;
mod events;
mod grants;
mod health;
mod imports;
mod job_records;
mod maintenance;
mod policies;
mod presets;
mod principals;
mod privilege;
mod recovery;
mod reports;
mod restrictions;
mod roles;
mod rollback;
mod search;
mod storage;
mod superseded;
mod undo;
mod updates;
mod wrapper;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use audit::*;
pub use catalogs::*;
pub use check::*;
pub use compaction::*;
pub use connection::*;
pub use events::*;
pub use grants::*;
pub use health::*;
pub use imports::*;
pub use job_records::*;
pub use maintenance::*;
pub use policies::*;
pub use presets::*;
pub use principals::*;
pub use privilege::Privilege;
pub use recovery::*;
pub use reports::*;
pub use restrictions::*;
pub use roles::*;
pub use rollback::*;
pub use search::*;
pub use storage::*;
pub use superseded::*;
pub use undo::*;
pub use updates::*;

/// What the server records about each managed object. Ignored in requests.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    /// Milliseconds since 1970.
    #[serde(skip_deserializing)]
    pub create_timestamp: i64,
    #[serde(skip_deserializing)]
    pub last_update_timestamp: i64,
    /// Starts at 1 and rises with each update.
    #[serde(skip_deserializing)]
    pub entity_version: i64,
}

/// Declares a struct of settings in which every field is an `Option` that is left out of the JSON
/// when it is `None`.
macro_rules! optional_fields {
    ($name:ident { $($(#[$doc:meta])* $field:ident: $kind:ty,)+ }) => {
        #[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            $(
                $(#[$doc])*
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $field: Option<$kind>,
            )+
        }
    };
}
use optional_fields;
