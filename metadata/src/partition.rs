//! Partition specs, and the checks that a spec fits a schema.

use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::UnknownKeys;
use crate::error::{Result, ensure};
use crate::json::{null_as_default, unique_ids};
use crate::numbered::Numbered;
use crate::schema::Columns;
use crate::transform::{SourceTransform, TransformKey};

/// Iceberg numbers partition fields from here on.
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

impl Numbered for PartitionSpec {
    fn id(&self) -> i32 {
        self.spec_id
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

impl PartitionSpec {
    /// What makes two specs equal. The ids of their fields do not count.
    fn content(&self) -> impl Iterator<Item = (&str, TransformKey)> {
        self.fields
            .iter()
            .map(|field| (field.name.as_str(), field.source.key()))
    }

    pub(crate) fn field_ids(&self) -> impl Iterator<Item = i32> {
        self.fields.iter().filter_map(|field| field.field_id)
    }

    /// The highest id of any field, and at least the one before [`FIRST_FIELD_ID`].
    pub(crate) fn highest_field_id(&self) -> i32 {
        self.field_ids().fold(FIRST_FIELD_ID - 1, i32::max)
    }

    /// Gives each field that has no id the one that its position implies, as format version 1 does.
    pub(crate) fn number_by_position(&mut self) {
        for (field, id) in self.fields.iter_mut().zip(FIRST_FIELD_ID..) {
            field.field_id.get_or_insert(id);
        }
    }

    /// Checks that data can be written with this spec under the given schema. The default spec and
    /// any new spec must pass.
    pub(crate) fn check_usable(&self, columns: &Columns<'_>) -> Result<()> {
        self.check_names(columns)?;
        for field in &self.fields {
            field.check_sources(columns)?;
        }
        Ok(())
    }

    /// Checks what Java demands even of an old spec. Fields whose source columns have been dropped
    /// are passed over.
    pub(crate) fn check_readable(&self, columns: &Columns<'_>) -> Result<()> {
        self.check_names(columns)?;
        for field in &self.fields {
            if field.has_sources(columns) {
                field.check_sources(columns)?;
            }
        }
        Ok(())
    }

    /// Checks that the field names are unique and not empty. A field may have the name of a column
    /// only if that column is its source, or if its source has been dropped.
    pub(crate) fn check_names(&self, columns: &Columns<'_>) -> Result<()> {
        unique_ids(
            self.fields.iter().map(|field| field.name.as_str()),
            "partition field name",
        )?;
        for field in &self.fields {
            let name = &field.name;
            ensure!(!name.is_empty(), "A partition field has an empty name");
            if field.has_sources(columns)
                && let Some(column) = columns.by_name(name)
            {
                ensure!(
                    field.source.sources() == [column.id],
                    "Partition field {name} has the name of a column that is not its source"
                );
            }
        }
        Ok(())
    }
}

impl PartitionField {
    /// Whether all the field's source columns are still in the schema.
    fn has_sources(&self, columns: &Columns<'_>) -> bool {
        self.source
            .sources()
            .iter()
            .all(|id| columns.by_id(*id).is_some())
    }

    fn check_sources(&self, columns: &Columns<'_>) -> Result<()> {
        // Format version 1 drops a field by giving it the transform `void`. Its source column may
        // then be dropped too.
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
