//! Partition specs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::UnknownKeys;
use crate::error::{Result, ensure};
use crate::json::{null_as_default, unique_ids};
use crate::schema::Columns;
use crate::transform::SourceTransform;

pub(crate) const FIRST_FIELD_ID: i32 = 1000;

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionSpec {
    #[serde(default, deserialize_with = "null_as_default")]
    pub spec_id: i32,
    pub fields: Vec<PartitionField>,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionField {
    pub name: String,
    #[serde(flatten)]
    pub source: SourceTransform,
    /// Assigned by the server when absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_id: Option<i32>,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

impl PartitionSpec {
    /// Equal but for the ids of the spec and its fields.
    pub(crate) fn same_as(&self, other: &Self) -> bool {
        let same = |(a, b): (&PartitionField, &PartitionField)| {
            a.name == b.name && a.source.same_as(&b.source)
        };
        self.fields.len() == other.fields.len() && self.fields.iter().zip(&other.fields).all(same)
    }

    pub(crate) fn field_ids(&self) -> impl Iterator<Item = i32> {
        self.fields.iter().filter_map(|field| field.field_id)
    }

    pub(crate) fn highest_field_id(&self) -> i32 {
        self.field_ids().fold(FIRST_FIELD_ID - 1, i32::max)
    }

    /// Gives fields that have no id the one their position implies, as format version 1 does.
    pub(crate) fn number_by_position(&mut self) {
        for (field, id) in self.fields.iter_mut().zip(FIRST_FIELD_ID..) {
            field.field_id.get_or_insert(id);
        }
    }

    /// What the default spec must satisfy: data can be written with it under this schema.
    pub(crate) fn check_usable(&self, columns: &Columns<'_>) -> Result<()> {
        self.check_names(columns)?;
        self.fields
            .iter()
            .try_for_each(|field| field.check_sources(columns))
    }

    /// What Java demands even of an old spec, whose source columns may have been dropped.
    pub(crate) fn check_readable(&self, columns: &Columns<'_>) -> Result<()> {
        self.check_names(columns)?;
        let mut still_sourced = self
            .fields
            .iter()
            .filter(|field| field.has_sources(columns));
        still_sourced.try_for_each(|field| field.check_sources(columns))
    }

    pub(crate) fn check_names(&self, columns: &Columns<'_>) -> Result<()> {
        unique_ids(
            self.fields.iter().map(|field| field.name.as_str()),
            "partition field name",
        )?;
        for field in &self.fields {
            let name = &field.name;
            ensure!(!name.is_empty(), "A partition field has an empty name");
            let namesake = columns.by_name(name).filter(|_| field.has_sources(columns));
            ensure!(
                namesake.is_none_or(|column| field.source.sources() == [column.id]),
                "Partition field {name} has the name of a column that is not its source"
            );
        }
        Ok(())
    }
}

impl PartitionField {
    fn has_sources(&self, columns: &Columns<'_>) -> bool {
        self.source
            .sources()
            .iter()
            .all(|id| columns.by_id(*id).is_some())
    }

    fn check_sources(&self, columns: &Columns<'_>) -> Result<()> {
        // Format version 1 replaces a dropped field with `void`, and its column may be dropped too.
        if self.source.is_void() {
            return Ok(());
        }
        let role = format!("partition field {}", self.name);
        self.source.check_sources(columns, &role)?;
        let mut sources = self
            .source
            .sources()
            .iter()
            .filter_map(|id| columns.by_id(*id));
        ensure!(
            !sources.any(|column| column.repeated),
            "The source of {role} is inside a list or a map"
        );
        Ok(())
    }
}
