//! Restrictions, which hide some of a table's rows and values, and the engines that are trusted to
//! apply them.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::iceberg::TableIdentifier;

/// The principal property that marks a trusted engine. Its values are those of [`EngineTrust`].
pub const TRUSTED_ENGINE: &str = "nunatak.trusted-engine";
/// A principal property with this prefix names one of Trino's catalogs. Its value is the catalog
/// here that Trino's stands for. Without it, the two have the same name.
pub const TRINO_CATALOG_PREFIX: &str = "nunatak.trino-catalog.";
/// The principal property that lists, with commas, those of Trino's catalogs that have nothing to do
/// with this server, and in which everything is allowed.
pub const TRINO_OPEN_CATALOGS: &str = "nunatak.trino-open-catalogs";
/// The principal property that lists, with commas, the users who may read Trino's metrics and shut
/// its workers down.
pub const TRINO_OPERATORS: &str = "nunatak.trino-operators";
/// The catalog property that says for how long a cleaned table is kept after its last load.
pub const KEEP_UNUSED_CLEANED: &str = "nunatak.cleaned.keep-unused";
/// The catalog property that says for how long queries can finish on a replaced version of a cleaned
/// table.
pub const KEEP_REPLACED_CLEANED: &str = "nunatak.cleaned.keep-replaced";
/// The property of a cleaned table, and of its snapshot, that gives the source's snapshot.
pub const SOURCE_SNAPSHOT: &str = "nunatak.source-snapshot-id";

/// What an engine is trusted to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum EngineTrust {
    /// It says truthfully who its users are. Those who are restricted get cleaned tables.
    Users,
    /// It also applies restrictions itself, and so gets the tables' own files.
    UsersAndRestrictions,
}

impl EngineTrust {
    pub const ALL: [Self; 2] = [Self::Users, Self::UsersAndRestrictions];

    /// The value of [`TRUSTED_ENGINE`].
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Users => "users",
            Self::UsersAndRestrictions => "users-and-restrictions",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|trust| trust.as_str() == name)
    }
}

/// What a mask does to a value. The actions are in order, from the one that shows least.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum MaskAction {
    ReplaceWithNull,
    MaskToFixedValue,
    #[serde(rename = "sha-256-query-local")]
    Sha256QueryLocal,
    MaskAlphanum,
    #[serde(rename = "sha-256-global")]
    Sha256Global,
    #[serde(rename = "show-first-4")]
    ShowFirst4,
    #[serde(rename = "show-last-4")]
    ShowLast4,
    TruncateToYear,
    TruncateToMonth,
}

/// Writes the name that the action has in JSON.
impl fmt::Display for MaskAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Also stored, so its fields are a file format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Mask {
    /// A nested field's name has dots, as in `address.street`.
    pub column: String,
    pub action: MaskAction,
}

/// An unknown field is refused, because a misspelt filter would otherwise hide nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Restriction {
    /// Ignored in requests, whose path gives the name.
    pub name: String,
    /// An Iceberg predicate, which is true of the rows that may be seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row_filter: Option<Value>,
    pub masks: Vec<Mask>,
    /// The catalog roles whose holders it does not apply to.
    pub except: Vec<String>,
    /// Why it does not work as one would expect. Ignored in requests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Restrictions {
    pub restrictions: Vec<Restriction>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct RestrictedTables {
    pub tables: Vec<TableIdentifier>,
}

/// What one person sees of a table.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ViewAs {
    /// Whether their grants let them read the table's data at all.
    pub may_read: bool,
    /// The names of the restrictions that apply to them.
    pub restrictions: Vec<String>,
    /// All those restrictions' filters together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row_filter: Option<Value>,
    /// The one mask that counts for each masked column.
    pub masks: Vec<Mask>,
    /// Why the table is closed to them, if a restriction no longer fits it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed_because: Option<String>,
    /// Absent until someone with these restrictions has loaded the table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleaned_table: Option<CleanedTableStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CleanedTableStatus {
    pub location: String,
    /// Whether it can be loaded.
    pub is_ready: bool,
    /// Whether it shows the source's latest version.
    pub is_current: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_snapshot_id: Option<i64>,
    /// Why the last attempt to make or refresh it has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

/// What a trusted engine has to apply before it shows a table's rows to anyone.
#[derive(Debug, Clone, Default, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct ReadRestrictions {
    /// A predicate that names columns by their ids, and sees their values unmasked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required_row_filter: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub required_column_projections: Vec<ColumnProjection>,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ColumnProjection {
    pub field_id: i32,
    pub action: MaskAction,
}

/// Where Trino asks its questions on access. It has no `Debug`, since the path holds a secret.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct OpaAddress {
    /// To be followed by `/allow`, `/batch`, `/row-filters` or `/column-masks`.
    pub path: String,
}
