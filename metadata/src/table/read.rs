//! Reads a metadata file of any format version, filling in what old writers left out.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;

use super::{EncryptionKey, MetadataLogEntry, SnapshotLogEntry, TableMetadata, supported_version};
use crate::error::{Error, Result, ensure, refuse};
use crate::json::{self, unique_ids};
use crate::partition::{FIRST_FIELD_ID, PartitionField, PartitionSpec};
use crate::schema::Schema;
use crate::snapshot::{MAIN_BRANCH, NO_SNAPSHOT, SnapshotRef, StoredSnapshot};
use crate::sort::{SortOrder, UNSORTED_ID};
use crate::statistics::{PartitionStatisticsFile, StatisticsFile};
use crate::{Companion, Properties, UnknownKeys};

/// A metadata file as it is stored. Most keys are optional in at least one format version.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", expecting = "a JSON object")]
struct File {
    format_version: i64,
    table_uuid: Option<String>,
    location: Option<String>,
    last_sequence_number: Option<i64>,
    last_updated_ms: i64,
    last_column_id: i32,
    schema: Option<Arc<Schema>>,
    current_schema_id: Option<i32>,
    schemas: Option<Vec<Arc<Schema>>>,
    partition_spec: Option<Vec<PartitionField>>,
    default_spec_id: Option<i32>,
    partition_specs: Option<Vec<PartitionSpec>>,
    last_partition_id: Option<i32>,
    default_sort_order_id: Option<i32>,
    sort_orders: Option<Vec<SortOrder>>,
    properties: Option<Properties>,
    current_snapshot_id: Option<i64>,
    next_row_id: Option<i64>,
    encryption_keys: Option<Vec<EncryptionKey>>,
    refs: Option<IndexMap<String, SnapshotRef>>,
    snapshots: Option<Vec<StoredSnapshot>>,
    statistics: Option<Vec<StatisticsFile>>,
    partition_statistics: Option<Vec<PartitionStatisticsFile>>,
    snapshot_log: Option<Vec<SnapshotLogEntry>>,
    metadata_log: Option<Vec<Arc<MetadataLogEntry>>>,
    #[serde(flatten)]
    unknown: UnknownKeys,
}

impl TableMetadata {
    /// Parses a metadata file of any supported format version, and checks that it is consistent.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        let table = json::parse::<File>(json, "table metadata")?.complete()?;
        table.check_references()?;
        Ok(table)
    }

    /// Checks that ids are unique, that the current schema, the default spec and sort order and the
    /// refs' snapshots exist, and that no snapshot is ahead of the table's last sequence number.
    fn check_references(&self) -> Result<()> {
        unique_ids(
            self.schemas.iter().map(|schema| schema.schema_id),
            "schema id",
        )?;
        unique_ids(
            self.partition_specs.iter().map(|spec| spec.spec_id),
            "partition spec id",
        )?;
        unique_ids(
            self.sort_orders.iter().map(|order| order.order_id),
            "sort order id",
        )?;
        self.current_schema()?;
        self.default_spec()?;
        self.default_sort_order()?;
        let snapshot_ids = unique_ids(
            self.snapshots.iter().map(|snapshot| snapshot.id),
            "snapshot id",
        )?;
        for (name, SnapshotRef { snapshot_id, .. }) in &self.refs {
            ensure!(
                snapshot_ids.contains(snapshot_id),
                "Reference {name} names a missing snapshot: {snapshot_id}"
            );
        }
        let last = self.last_sequence_number;
        if let Some(snapshot) = self
            .snapshots
            .iter()
            .find(|snapshot| snapshot.sequence_number > last)
        {
            refuse!(
                "Snapshot {} has a sequence number above the table's last, {last}",
                snapshot.id
            );
        }
        Ok(())
    }
}

impl File {
    /// Fills in what the file's format version may leave out, and fails if a key that it requires
    /// is missing.
    fn complete(self) -> Result<TableMetadata> {
        let version = supported_version(self.format_version)?;
        let missing = |key: &str| {
            Error::Invalid(format!(
                "Not valid table metadata: v{version} requires {key}"
            ))
        };
        ensure!(
            version == 1 || self.table_uuid.is_some(),
            "{}",
            missing("table-uuid")
        );

        let (current_schema_id, schemas) = match (self.schemas, self.current_schema_id, self.schema)
        {
            (Some(schemas), Some(id), _) => (id, schemas),
            (None, _, Some(schema)) if version == 1 => (schema.schema_id, vec![schema]),
            _ => return Err(missing("schemas and current-schema-id")),
        };
        let (default_spec_id, mut partition_specs) =
            match (self.partition_specs, self.default_spec_id) {
                (Some(specs), Some(id)) => (id, specs),
                (None, _) if version == 1 => {
                    let fields = self
                        .partition_spec
                        .ok_or_else(|| missing("partition-spec"))?;
                    let spec = PartitionSpec {
                        fields,
                        ..PartitionSpec::default()
                    };
                    (0, vec![spec])
                }
                _ => return Err(missing("partition-specs and default-spec-id")),
            };
        for spec in &mut partition_specs {
            spec.number_by_position();
        }
        let highest_field_id = partition_specs
            .iter()
            .map(PartitionSpec::highest_field_id)
            .max();
        let (default_sort_order_id, sort_orders) =
            match (self.sort_orders, self.default_sort_order_id) {
                (Some(orders), Some(id)) => (id, orders),
                (None, _) if version == 1 => (UNSORTED_ID, vec![SortOrder::default()]),
                _ => return Err(missing("sort-orders and default-sort-order-id")),
            };

        // Old files have no `refs`, so the main branch is made from `current-snapshot-id`.
        let mut refs = self.refs.unwrap_or_default();
        let current = self.current_snapshot_id.filter(|id| *id != NO_SNAPSHOT);
        if let Some(id) = current {
            refs.entry(MAIN_BRANCH.into())
                .or_insert_with(|| SnapshotRef::branch(id));
        }
        let main = refs.get(MAIN_BRANCH).map(|main| main.snapshot_id);
        ensure!(
            main == current,
            "Not valid table metadata: current-snapshot-id and the main branch differ"
        );

        Ok(TableMetadata {
            format_version: version,
            table_uuid: self.table_uuid,
            location: self.location.ok_or_else(|| missing("location"))?,
            last_sequence_number: match version {
                1 => 0,
                _ => self
                    .last_sequence_number
                    .ok_or_else(|| missing("last-sequence-number"))?,
            },
            last_updated_ms: self.last_updated_ms,
            last_column_id: self.last_column_id,
            current_schema_id,
            schemas,
            default_spec_id,
            partition_specs,
            last_partition_id: self
                .last_partition_id
                .or(highest_field_id)
                .unwrap_or(FIRST_FIELD_ID - 1),
            default_sort_order_id,
            sort_orders,
            properties: self.properties.unwrap_or_default(),
            next_row_id: match version {
                1 | 2 => 0,
                _ => self.next_row_id.ok_or_else(|| missing("next-row-id"))?,
            },
            encryption_keys: self.encryption_keys.unwrap_or_default(),
            refs,
            snapshots: self.snapshots.unwrap_or_default(),
            statistics: self.statistics.unwrap_or_default(),
            partition_statistics: self.partition_statistics.unwrap_or_default(),
            snapshot_log: self.snapshot_log.unwrap_or_default(),
            metadata_log: self.metadata_log.unwrap_or_default(),
            unknown: self.unknown,
            companion: Companion::default(),
        })
    }
}
