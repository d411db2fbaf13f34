//! The result of searching a catalog for namespaces, tables and views by a part of their name.

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct Match {
    pub namespace: Vec<String>,
    /// Null for a namespace.
    pub name: Option<String>,
    /// `namespace`, `table`, `view` or `generic-table`.
    pub kind: &'static str,
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Matches {
    pub matches: Vec<Match>,
    /// The search ended at its limit on matches or on time, so there may be more.
    pub truncated: bool,
}
