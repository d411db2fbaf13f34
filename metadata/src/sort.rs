//! Sort orders, and the check that an order fits a schema.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::UnknownKeys;
use crate::error::Result;
use crate::json::null_as_default;
use crate::schema::Columns;
use crate::transform::SourceTransform;

/// The id that Iceberg reserves for the sort order with no fields.
pub(crate) const UNSORTED_ID: i32 = 0;

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct SortOrder {
    #[serde(default, deserialize_with = "null_as_default")]
    pub order_id: i32,
    pub fields: Vec<SortField>,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct SortField {
    #[serde(flatten)]
    pub source: SourceTransform,
    pub direction: SortDirection,
    pub null_order: NullOrder,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SortDirection {
    #[serde(alias = "ASC")]
    Asc,
    #[serde(alias = "DESC")]
    Desc,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NullOrder {
    #[serde(alias = "NULLS-FIRST")]
    NullsFirst,
    #[serde(alias = "NULLS-LAST")]
    NullsLast,
}

impl SortOrder {
    /// Whether the two orders are equal, apart from their ids.
    pub(crate) fn same_as(&self, other: &Self) -> bool {
        let same = |(a, b): (&SortField, &SortField)| {
            a.source.same_as(&b.source)
                && a.direction == b.direction
                && a.null_order == b.null_order
        };
        self.fields.len() == other.fields.len() && self.fields.iter().zip(&other.fields).all(same)
    }

    /// Checks that every source column is in the schema, and suits its transform.
    pub(crate) fn check_usable(&self, columns: &Columns<'_>) -> Result<()> {
        self.fields
            .iter()
            .try_for_each(|field| field.source.check_sources(columns, "the sort order"))
    }
}
