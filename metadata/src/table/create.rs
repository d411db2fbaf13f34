//! Builds the first metadata of a table from the definition in a create request.

use super::{DEFAULT_FORMAT_VERSION, NewTable, TableMetadata, TableUpdate};
use crate::error::{Error, Result, ensure};
use crate::partition::PartitionSpec;
use crate::properties::{ENCRYPTION_KEY_ID, FORMAT_VERSION, RESERVED};
use crate::schema::Schema;
use crate::sort::SortOrder;
use crate::{LAST_ADDED, Properties};

/// Java stores this property in every new table. That makes zstd the default for new tables, while
/// older tables without the property keep gzip.
const DEFAULT_PARQUET_CODEC: (&str, &str) = ("write.parquet.compression-codec", "zstd");

/// A table as a client asks for it. The ids in it serve only to tie the partition spec and the sort
/// order to the schema. The table gets fresh ones.
#[derive(Debug, Clone)]
pub struct TableDefinition {
    pub schema: Schema,
    pub partition_spec: PartitionSpec,
    pub sort_order: SortOrder,
    pub properties: Properties,
}

impl NewTable {
    /// Gives the columns and partition fields fresh ids, as Java does, and builds the table.
    pub fn create(self, definition: TableDefinition, now_ms: i64) -> Result<TableMetadata> {
        let TableDefinition {
            schema: sent,
            partition_spec: mut spec,
            mut sort_order,
            mut properties,
        } = definition;

        let mut schema = sent.accepted()?;
        drop(sent);
        let new_ids = schema.renumber();
        for field in &mut spec.fields {
            field.field_id = None;
            field.source.renumber(&new_ids)?;
        }
        for field in &mut sort_order.fields {
            field.source.renumber(&new_ids)?;
        }

        let format_version = match properties.get(FORMAT_VERSION) {
            None => i64::from(DEFAULT_FORMAT_VERSION),
            Some(text) => text.parse().map_err(|_| {
                Error::Invalid(format!(
                    "Property {FORMAT_VERSION} must be an integer, not '{text}'"
                ))
            })?,
        };
        ensure!(
            format_version >= 3 || !properties.contains_key(ENCRYPTION_KEY_ID),
            "Property {ENCRYPTION_KEY_ID} needs format version 3"
        );
        properties.retain(|key, _| !RESERVED.contains(&key.as_str()));
        let (codec_key, codec) = DEFAULT_PARQUET_CODEC;
        properties
            .entry(codec_key.into())
            .or_insert_with(|| codec.into());

        let updates = [
            TableUpdate::UpgradeFormatVersion { format_version },
            TableUpdate::SetLocation {
                location: self.location.clone(),
            },
            TableUpdate::AddSchema { schema },
            TableUpdate::SetCurrentSchema {
                schema_id: LAST_ADDED,
            },
            TableUpdate::AddSpec { spec },
            TableUpdate::SetDefaultSpec {
                spec_id: LAST_ADDED,
            },
            TableUpdate::AddSortOrder { sort_order },
            TableUpdate::SetDefaultSortOrder {
                sort_order_id: LAST_ADDED,
            },
            TableUpdate::SetProperties {
                updates: properties,
            },
        ];
        self.apply(&updates, now_ms)
    }
}
