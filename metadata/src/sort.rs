//! Sort orders, and the check that an order fits a schema.

use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::UnknownKeys;
use crate::error::Result;
use crate::json::null_as_default;
use crate::numbered::Numbered;
use crate::schema::Columns;
use crate::transform::{SourceTransform, TransformKey};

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SortDirection {
    #[serde(alias = "ASC")]
    Asc,
    #[serde(alias = "DESC")]
    Desc,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NullOrder {
    #[serde(alias = "NULLS-FIRST")]
    NullsFirst,
    #[serde(alias = "NULLS-LAST")]
    NullsLast,
}

impl Numbered for SortOrder {
    fn id(&self) -> i32 {
        self.order_id
    }

    fn same_as(&self, other: &Self) -> bool {
        self.content().eq(other.content())
    }

    fn hash_content(&self, state: &mut impl Hasher) {
        for field in self.content() {
            field.hash(state);
        }
    }
}

impl SortOrder {
    /// What makes two orders equal.
    fn content(&self) -> impl Iterator<Item = (TransformKey, SortDirection, NullOrder)> {
        self.fields
            .iter()
            .map(|field| (field.source.key(), field.direction, field.null_order))
    }

    /// Checks that every source column is in the schema, and suits its transform.
    pub(crate) fn check_usable(&self, columns: &Columns<'_>) -> Result<()> {
        self.fields
            .iter()
            .try_for_each(|field| field.source.check_sources(columns, "the sort order"))
    }
}
