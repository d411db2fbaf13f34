//! Applies the updates of one commit. The rules for schemas, partition specs and sort orders are in
//! `structure.rs`, and those for snapshots, branches and tags are in `history.rs`.

use std::sync::Arc;

use uuid::Uuid;

use super::history::HistoryEdit;
use super::structure::StructureEdit;
use super::{
    DEFAULT_FORMAT_VERSION, EncryptionKey, MetadataLogEntry, TableMetadata, TableUpdate,
    supported_version,
};
use crate::error::{Result, ensure};
use crate::properties::{self, ENCRYPTION_KEY_ID, PropertyEdit};
use crate::removals::Removals;
use crate::{Applied, UnknownKeys, check_uuid};

/// The version of a table that a commit starts from.
#[derive(Debug, Clone, Copy)]
pub struct Base<'a> {
    pub metadata: &'a TableMetadata,
    /// The path of this version's metadata file, which goes into the next version's metadata log.
    pub file: &'a str,
}

/// The UUID and the location that a new table gets unless its updates set others.
#[derive(Debug, Clone)]
pub struct NewTable {
    pub uuid: Uuid,
    pub location: String,
}

impl Base<'_> {
    /// Applies the updates in order, and returns the next version. The commit's requirements must
    /// have been checked before.
    pub fn apply(self, updates: &[TableUpdate], now_ms: i64) -> Result<Applied<TableMetadata>> {
        let earlier = MetadataLogEntry {
            timestamp_ms: self.metadata.last_updated_ms,
            metadata_file: self.file.to_owned(),
            unknown: UnknownKeys::new(),
        };
        self.metadata.changed_by(updates, Some(earlier), now_ms)
    }
}

impl TableMetadata {
    /// Applies a further commit to a version that has no file yet. It works like [`Base::apply`], but
    /// the result takes the place of this version, which so does not go into the metadata log.
    pub fn amend(&self, updates: &[TableUpdate], now_ms: i64) -> Result<Applied<Self>> {
        self.changed_by(updates, None, now_ms)
    }

    fn changed_by(
        &self,
        updates: &[TableUpdate],
        to_log: Option<MetadataLogEntry>,
        now_ms: i64,
    ) -> Result<Applied<Self>> {
        let mut builder = Builder::new(self, now_ms);
        // The time never goes backwards, even if this replica's clock is behind another's, because
        // readers refuse a file whose logs are out of order.
        builder.table.last_updated_ms = now_ms.max(self.last_updated_ms);
        if !builder.apply_all(updates)? {
            return Ok(Applied::Unchanged);
        }
        let mut table = builder.finish()?;
        ensure!(
            table.properties.get(ENCRYPTION_KEY_ID) == self.properties.get(ENCRYPTION_KEY_ID),
            "Property {ENCRYPTION_KEY_ID} cannot be changed once the table exists"
        );
        table.metadata_log.extend(to_log.map(Arc::new));
        let max_entries = properties::previous_versions_max(&table.properties);
        let excess = table.metadata_log.len().saturating_sub(max_entries);
        table.metadata_log.drain(..excess);
        Ok(Applied::Changed(table))
    }
}

impl NewTable {
    /// Builds a table from updates alone, as the commit of a staged create does. Field ids stay as
    /// given, because the client has already written them into data files.
    pub fn apply(self, updates: &[TableUpdate], now_ms: i64) -> Result<TableMetadata> {
        let requested_version = updates.iter().find_map(|update| match update {
            TableUpdate::UpgradeFormatVersion { format_version } => Some(*format_version),
            _ => None,
        });
        let format_version = match requested_version {
            Some(version) => supported_version(version)?,
            None => DEFAULT_FORMAT_VERSION,
        };
        let empty = TableMetadata {
            format_version,
            location: self.location,
            last_updated_ms: now_ms,
            ..TableMetadata::default()
        };
        let mut builder = Builder::new(&empty, now_ms);
        builder.structure.require_check();
        builder.apply_all(updates)?;
        if builder.table.table_uuid.is_none() {
            builder.table.table_uuid = Some(self.uuid.to_string());
        }
        builder.finish()
    }
}

/// A table in the middle of a commit, with what the commit has done to it so far.
struct Builder<'a> {
    table: TableMetadata,
    structure: StructureEdit<'a>,
    history: HistoryEdit,
    properties: PropertyEdit<'a>,
    keys: Removals<EncryptionKey, String>,
}

impl<'a> Builder<'a> {
    fn new(base: &'a TableMetadata, now_ms: i64) -> Self {
        Self {
            table: base.clone(),
            structure: StructureEdit::new(base),
            history: HistoryEdit::new(base, now_ms),
            properties: PropertyEdit::default(),
            keys: Removals::new(|key| key.key_id.clone()),
        }
    }

    /// Returns whether anything changed. So does every function that applies a single update.
    fn apply_all(&mut self, updates: &'a [TableUpdate]) -> Result<bool> {
        let mut changed = false;
        for update in updates {
            changed |= self.apply(update)?;
        }
        Ok(changed)
    }

    fn apply(&mut self, update: &'a TableUpdate) -> Result<bool> {
        use TableUpdate as U;
        let Self {
            table,
            structure,
            history,
            properties,
            keys,
        } = self;
        match update {
            U::AssignUuid { uuid } => assign_uuid(table, uuid),
            U::UpgradeFormatVersion { format_version } => upgrade(table, *format_version),
            U::AddSchema { schema } => structure.add_schema(table, schema),
            U::SetCurrentSchema { schema_id } => structure.set_current_schema(table, *schema_id),
            U::RemoveSchemas { schema_ids } => structure.remove_schemas(table, schema_ids),
            U::AddSpec { spec } => structure.add_spec(table, spec),
            U::SetDefaultSpec { spec_id } => structure.set_default_spec(table, *spec_id),
            U::RemovePartitionSpecs { spec_ids } => structure.remove_specs(table, spec_ids),
            U::AddSortOrder { sort_order } => structure.add_sort_order(table, sort_order),
            U::SetDefaultSortOrder { sort_order_id } => {
                structure.set_default_sort_order(table, *sort_order_id)
            }
            U::AddSnapshot { snapshot } => history.add_snapshot(table, snapshot),
            U::SetSnapshotRef {
                ref_name,
                reference,
            } => history.set_ref(table, ref_name, reference),
            U::RemoveSnapshots { snapshot_ids } => {
                Ok(history.remove_snapshots(table, snapshot_ids))
            }
            U::RemoveSnapshotRef { ref_name } => Ok(history.remove_ref(table, ref_name)),
            U::SetLocation { location } => {
                let previous =
                    std::mem::replace(&mut table.location, crate::trimmed_location(location)?);
                Ok(previous != table.location)
            }
            U::SetProperties { updates } => properties.set(&mut table.properties, updates),
            U::RemoveProperties { removals } => Ok(properties.remove(removals)),
            U::SetStatistics { statistics } => {
                history.set_statistics(table, statistics);
                Ok(true)
            }
            U::RemoveStatistics { snapshot_id } => {
                Ok(history.remove_statistics(table, *snapshot_id))
            }
            U::SetPartitionStatistics {
                partition_statistics,
            } => {
                history.set_partition_statistics(table, partition_statistics);
                Ok(true)
            }
            U::RemovePartitionStatistics { snapshot_id } => {
                Ok(history.remove_partition_statistics(table, *snapshot_id))
            }
            U::AddEncryptionKey { encryption_key } => {
                add_encryption_key(table, keys, encryption_key)
            }
            U::RemoveEncryptionKey { key_id } => {
                Ok(keys.remove(&table.encryption_keys, key_id.clone()))
            }
        }
    }

    /// Makes the checks that have to wait for the last update.
    fn finish(self) -> Result<TableMetadata> {
        let Self {
            mut table,
            structure,
            history,
            properties,
            keys,
        } = self;
        ensure!(
            table.format_version == 1 || table.table_uuid.is_some(),
            "Format version {} needs a table UUID: add an assign-uuid update",
            table.format_version
        );
        history.finish(&mut table)?;
        structure.finish(&mut table)?;
        properties.finish(&mut table.properties);
        keys.apply(&mut table.encryption_keys);
        Ok(table)
    }
}

fn assign_uuid(table: &mut TableMetadata, uuid: &str) -> Result<bool> {
    if let Some(current) = &table.table_uuid {
        ensure!(
            current.eq_ignore_ascii_case(uuid),
            "Cannot change the table's UUID from {current} to {uuid}"
        );
        return Ok(false);
    }
    check_uuid(uuid)?;
    table.table_uuid = Some(uuid.to_owned());
    Ok(true)
}

fn upgrade(table: &mut TableMetadata, version: i64) -> Result<bool> {
    let current = table.format_version;
    let version = supported_version(version)?;
    ensure!(
        version >= current,
        "Cannot downgrade v{current} table to v{version}"
    );
    table.format_version = version;
    Ok(version > current)
}

fn add_encryption_key(
    table: &mut TableMetadata,
    keys: &mut Removals<EncryptionKey, String>,
    key: &EncryptionKey,
) -> Result<bool> {
    use base64::Engine;
    ensure!(
        base64::engine::general_purpose::STANDARD
            .decode(&key.encrypted_key_metadata)
            .is_ok(),
        "The encrypted-key-metadata of key {} is not base64",
        key.key_id
    );
    let is_new = !keys.contains(&table.encryption_keys, &key.key_id);
    if is_new {
        keys.push(&mut table.encryption_keys, key.clone());
    }
    Ok(is_new)
}
