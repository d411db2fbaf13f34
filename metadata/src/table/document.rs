//! The table metadata document: its fields, its accessors, and how it is written. `read.rs` reads
//! it.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

use crate::error::{Error, Result};
use crate::json::unwritable;
use crate::partition::PartitionSpec;
use crate::schema::Schema;
use crate::snapshot::{MAIN_BRANCH, NO_SNAPSHOT, Snapshot, SnapshotRef, StoredSnapshot};
use crate::sort::SortOrder;
use crate::statistics::{PartitionStatisticsFile, StatisticsFile};
use crate::{Companion, Properties, UnknownKeys};

/// The content of a table's metadata file. One that others wrote is served as it is, and may lack most of this.
#[derive(Debug, Clone, Default, ToSchema)]
#[schema(rename_all = "kebab-case")]
pub struct TableMetadata {
    pub(super) format_version: u8,
    /// Absent only from old format version 1 files.
    pub(super) table_uuid: Option<String>,
    #[schema(required = false)]
    pub(super) location: String,
    #[schema(required = false)]
    pub(super) last_sequence_number: i64,
    #[schema(required = false)]
    pub(super) last_updated_ms: i64,
    #[schema(required = false)]
    pub(super) last_column_id: i32,
    #[schema(required = false)]
    pub(super) current_schema_id: i32,
    #[schema(required = false)]
    pub(super) schemas: Vec<Arc<Schema>>,
    #[schema(required = false)]
    pub(super) default_spec_id: i32,
    #[schema(required = false)]
    pub(super) partition_specs: Vec<PartitionSpec>,
    #[schema(required = false)]
    pub(super) last_partition_id: i32,
    #[schema(required = false)]
    pub(super) default_sort_order_id: i32,
    #[schema(required = false)]
    pub(super) sort_orders: Vec<SortOrder>,
    #[schema(value_type = HashMap<String, String>, required = false)]
    pub(super) properties: Properties,
    #[schema(required = false)]
    pub(super) next_row_id: i64,
    #[schema(required = false)]
    pub(super) encryption_keys: Vec<EncryptionKey>,
    /// `current-snapshot-id` is written from the `main` branch.
    #[schema(required = false)]
    pub(super) refs: IndexMap<String, SnapshotRef>,
    #[schema(value_type = Vec<Snapshot>, required = false)]
    pub(super) snapshots: Vec<StoredSnapshot>,
    #[schema(required = false)]
    pub(super) statistics: Vec<StatisticsFile>,
    #[schema(required = false)]
    pub(super) partition_statistics: Vec<PartitionStatisticsFile>,
    #[schema(required = false)]
    pub(super) snapshot_log: Vec<SnapshotLogEntry>,
    #[schema(required = false)]
    pub(super) metadata_log: Vec<Arc<MetadataLogEntry>>,
    #[schema(ignore)]
    pub(super) unknown: UnknownKeys,
    #[schema(ignore, value_type = bool)]
    pub(super) companion: Companion,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct SnapshotLogEntry {
    pub timestamp_ms: i64,
    pub snapshot_id: i64,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct MetadataLogEntry {
    pub timestamp_ms: i64,
    pub metadata_file: String,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct EncryptionKey {
    pub key_id: String,
    /// Base64.
    pub encrypted_key_metadata: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encrypted_by_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub properties: Option<Properties>,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

impl TableMetadata {
    pub fn format_version(&self) -> u8 {
        self.format_version
    }

    pub fn last_sequence_number(&self) -> i64 {
        self.last_sequence_number
    }

    /// The highest field id that the table has ever given out.
    pub fn last_column_id(&self) -> i32 {
        self.last_column_id
    }

    pub fn last_updated_ms(&self) -> i64 {
        self.last_updated_ms
    }

    pub fn next_row_id(&self) -> i64 {
        self.next_row_id
    }

    /// Whether the table has the property `encryption.key-id`.
    pub fn is_encrypted(&self) -> bool {
        self.properties
            .contains_key(crate::properties::ENCRYPTION_KEY_ID)
    }

    /// The table's UUID. Only old files of format version 1 have none.
    pub fn uuid(&self) -> Option<&str> {
        self.table_uuid.as_deref()
    }

    pub fn location(&self) -> &str {
        &self.location
    }

    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// The earlier metadata files that this one still lists, oldest first.
    pub fn previous_files(&self) -> impl Iterator<Item = &str> {
        self.metadata_log
            .iter()
            .map(|entry| entry.metadata_file.as_str())
    }

    /// Empties the metadata log.
    pub fn forget_previous_files(&mut self) {
        self.metadata_log.clear();
    }

    /// All the snapshots, except any that is malformed. Each one is parsed, which is too slow for
    /// the commit path.
    pub fn snapshots(&self) -> impl Iterator<Item = Snapshot> {
        self.snapshots.iter().filter_map(StoredSnapshot::parse)
    }

    pub fn snapshot_count(&self) -> usize {
        self.snapshots.len()
    }

    /// The head of the `main` branch.
    pub fn current_snapshot(&self) -> Option<Snapshot> {
        self.lineage(self.current_snapshot_id()?).next()
    }

    /// The snapshot `id` and then its ancestors, for as far as the table still has them.
    pub fn lineage(&self, id: i64) -> impl Iterator<Item = Snapshot> {
        let count = self.snapshots.len();
        let mut wanted = Some(id);
        let mut child_index = count;
        let next = move || {
            let id = wanted?;
            // A parent is usually stored just before its child. So the search goes backwards from
            // the child, and only then looks at the rest.
            let mut indexes = (0..child_index).rev().chain(child_index..count);
            child_index = indexes.find(|index| self.snapshots[*index].id == id)?;
            let snapshot = self.snapshots[child_index].parse()?;
            wanted = snapshot.parent_snapshot_id;
            Some(snapshot)
        };
        // The limit ends the walk if a damaged file has a cycle of parents.
        std::iter::from_fn(next).take(count)
    }

    /// The paths of all statistics and partition statistics files.
    pub fn statistics_files(&self) -> impl Iterator<Item = &str> {
        self.statistics_files_of(|_| true)
    }

    /// The paths of the statistics and partition statistics files of the snapshots whose ids pass
    /// the test `snapshots`.
    pub fn statistics_files_of(
        &self,
        snapshots: impl Fn(i64) -> bool,
    ) -> impl Iterator<Item = &str> {
        let of_partitions = self
            .partition_statistics
            .iter()
            .map(|file| (file.snapshot_id, &file.statistics_path));
        let all = self
            .statistics
            .iter()
            .map(|file| (file.snapshot_id, &file.statistics_path))
            .chain(of_partitions);
        all.filter(move |(id, _)| snapshots(*id))
            .map(|(_, path)| path.as_str())
    }

    pub fn current_snapshot_id(&self) -> Option<i64> {
        self.refs.get(MAIN_BRANCH).map(|main| main.snapshot_id)
    }

    /// Returns a copy with only the snapshots that a branch or tag names, for a load with
    /// `snapshots=refs`.
    ///
    /// Unlike Java, this keeps all statistics and the whole snapshot log. A client that loads the
    /// other snapshots later does not read those parts again.
    pub fn with_referenced_snapshots(&self) -> Self {
        let referenced: HashSet<i64> = self
            .refs
            .values()
            .map(|reference| reference.snapshot_id)
            .collect();
        let mut copy = self.clone();
        copy.snapshots
            .retain(|snapshot| referenced.contains(&snapshot.id));
        copy
    }

    /// Returns a copy that can be read only as the table is now: it has the current snapshot under
    /// the current schema, and no other snapshot, branch, tag, log or statistics.
    pub fn without_history(&self) -> Result<Self> {
        let mut copy = self.clone();
        copy.refs.retain(|name, _| name == MAIN_BRANCH);
        copy.snapshots.clear();
        if let Some(mut snapshot) = self.current_snapshot() {
            snapshot.schema_id = Some(self.current_schema_id);
            copy.snapshots.push(snapshot.accepted()?);
        }
        copy.snapshot_log.clear();
        copy.metadata_log.clear();
        copy.statistics.clear();
        copy.partition_statistics.clear();
        Ok(copy)
    }

    /// Returns the content of the metadata file.
    pub fn to_json(&self) -> Result<Vec<u8>> {
        // Snapshots make up most of a large file, so the buffer is sized by them in advance.
        let mut json = Vec::with_capacity(self.history_length() + 4096);
        serde_json::to_writer(&mut json, self).map_err(unwritable)?;
        Ok(json)
    }

    pub fn schemas(&self) -> impl Iterator<Item = &Schema> {
        self.schemas.iter().map(Arc::as_ref)
    }

    pub fn current_schema(&self) -> Result<&Schema> {
        let id = self.current_schema_id;
        let schema = self.schemas.iter().find(|schema| schema.schema_id == id);
        schema
            .map(Arc::as_ref)
            .ok_or_else(|| missing("current schema", id))
    }

    /// All the table's partition specs.
    pub fn specs(&self) -> &[PartitionSpec] {
        &self.partition_specs
    }

    pub fn default_spec(&self) -> Result<&PartitionSpec> {
        let id = self.default_spec_id;
        self.partition_specs
            .iter()
            .find(|spec| spec.spec_id == id)
            .ok_or_else(|| missing("default partition spec", id))
    }

    pub fn default_sort_order(&self) -> Result<&SortOrder> {
        let id = self.default_sort_order_id;
        self.sort_orders
            .iter()
            .find(|order| order.order_id == id)
            .ok_or_else(|| missing("default sort order", id))
    }
}

pub(super) fn missing(what: &str, id: i32) -> Error {
    Error::Invalid(format!("The table has no {what} with id {id}"))
}

/// Writes the keys that Java writes for this format version, in Java's order.
impl Serialize for TableMetadata {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        use serde::ser::Error as _;
        let version = self.format_version;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("format-version", &version)?;
        if let Some(uuid) = &self.table_uuid {
            map.serialize_entry("table-uuid", uuid)?;
        }
        map.serialize_entry("location", &self.location)?;
        if version > 1 {
            map.serialize_entry("last-sequence-number", &self.last_sequence_number)?;
        }
        map.serialize_entry("last-updated-ms", &self.last_updated_ms)?;
        map.serialize_entry("last-column-id", &self.last_column_id)?;
        if version == 1 {
            map.serialize_entry("schema", self.current_schema().map_err(S::Error::custom)?)?;
        }
        map.serialize_entry("current-schema-id", &self.current_schema_id)?;
        map.serialize_entry("schemas", &self.schemas)?;
        if version == 1 {
            map.serialize_entry(
                "partition-spec",
                &self.default_spec().map_err(S::Error::custom)?.fields,
            )?;
        }
        map.serialize_entry("default-spec-id", &self.default_spec_id)?;
        map.serialize_entry("partition-specs", &self.partition_specs)?;
        map.serialize_entry("last-partition-id", &self.last_partition_id)?;
        map.serialize_entry("default-sort-order-id", &self.default_sort_order_id)?;
        map.serialize_entry("sort-orders", &self.sort_orders)?;
        map.serialize_entry("properties", &self.properties)?;
        // Before format version 3, a table without a current snapshot says so with -1. From then on
        // the key is left out. Java writes a null, which the REST specification does not allow.
        match self.current_snapshot_id() {
            Some(id) => map.serialize_entry("current-snapshot-id", &id)?,
            None if version < 3 => map.serialize_entry("current-snapshot-id", &NO_SNAPSHOT)?,
            None => {}
        }
        if version >= 3 {
            map.serialize_entry("next-row-id", &self.next_row_id)?;
        }
        if !self.encryption_keys.is_empty() {
            map.serialize_entry("encryption-keys", &self.encryption_keys)?;
        }
        map.serialize_entry("refs", &self.refs)?;
        map.serialize_entry("snapshots", &self.snapshots)?;
        map.serialize_entry("statistics", &self.statistics)?;
        map.serialize_entry("partition-statistics", &self.partition_statistics)?;
        map.serialize_entry("snapshot-log", &self.snapshot_log)?;
        map.serialize_entry("metadata-log", &self.metadata_log)?;
        for (key, value) in &self.unknown {
            map.serialize_entry(key, value)?;
        }
        map.end()
    }
}
