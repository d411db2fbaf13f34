//! The metadata of a cleaned table, which has of its source's only what any reader may know.
//!
//! It has the current schema, with the same field ids, so a change of schema needs no new file. It
//! has no history, statistics or sort order, and of the properties only the comment.

use nunatak_api_spec::management::SOURCE_SNAPSHOT;
use nunatak_catalog::{ErrorKind, Result, now_ms};
use nunatak_metadata::Properties;
use nunatak_metadata::partition::{PartitionField, PartitionSpec};
use nunatak_metadata::schema::{Columns, Field, NestedType, Type};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use nunatak_metadata::transform::Transform;
use serde_json::json;
use uuid::Uuid;

use crate::restrict::Policy;

const COMMENT: &str = "comment";

pub(super) struct Layout<'a> {
    pub source: &'a TableMetadata,
    pub policy: &'a Policy,
    pub id: Uuid,
    pub location: &'a str,
}

/// A default is the value of a column in older rows, so a mask has to hide it too.
fn remove_hidden_defaults(fields: &mut [Field], policy: &Policy) -> bool {
    let mut has_hidden = false;
    for field in fields {
        if remove_hidden_defaults_within(&mut field.field_type, policy) || policy.hides(field.id) {
            field.initial_default = None;
            field.write_default = None;
            has_hidden = true;
        }
    }
    has_hidden
}

/// Returns whether anything in the type is hidden.
fn remove_hidden_defaults_within(ty: &mut Type, policy: &Policy) -> bool {
    let Type::Nested(nested) = ty else {
        return false;
    };
    let (id, inner) = match &mut **nested {
        NestedType::Struct(members) => return remove_hidden_defaults(&mut members.fields, policy),
        NestedType::List(list) => (list.element_id, &mut list.element),
        NestedType::Map(map) => (map.value_id, &mut map.value),
    };
    remove_hidden_defaults_within(inner, policy) || policy.hides(id)
}

impl Layout<'_> {
    /// A partition value tells of its column, so only those of unmasked columns stay.
    fn keeps(&self, field: &PartitionField, columns: &Columns<'_>) -> bool {
        let is_understood = !matches!(
            field.source.kind(),
            Transform::Void | Transform::Unknown | Transform::Malformed
        );
        let is_shown = |id: &i32| columns.by_id(*id).is_some() && !self.policy.hides(*id);
        is_understood && field.field_id.is_some() && field.source.sources().iter().all(is_shown)
    }

    fn properties(&self) -> Properties {
        let mut properties = Properties::default();
        properties.insert("write.parquet.compression-codec".into(), "zstd".into());
        if let Some(comment) = self.source.properties().get(COMMENT) {
            properties.insert(COMMENT.into(), comment.clone());
        }
        if let Some(id) = self.source.current_snapshot_id() {
            properties.insert(SOURCE_SNAPSHOT.into(), id.to_string());
        }
        properties
    }

    /// Returns the table with `snapshot` as its only one. The numbers that it has given out so far
    /// are `sequence_number` and those below `next_row_id`.
    pub fn table(
        &self,
        snapshot: Option<&Snapshot>,
        sequence_number: i64,
        next_row_id: i64,
    ) -> Result<TableMetadata> {
        let mut schema = self.source.current_schema()?.clone();
        schema.identifier_field_ids.clear();
        remove_hidden_defaults(&mut schema.fields, self.policy);
        let columns = schema.columns();
        let cleaned = |spec: &PartitionSpec| {
            let mut spec = spec.clone();
            spec.fields.retain(|field| self.keeps(field, &columns));
            spec
        };
        let specs: Vec<_> = self.source.specs().iter().map(cleaned).collect();
        let fields = self.source.specs().iter().flat_map(|spec| &spec.fields);
        let log_entry = |snapshot: &Snapshot| json!({"snapshot-id": snapshot.snapshot_id, "timestamp-ms": snapshot.timestamp_ms});
        let json = json!({
            "format-version": self.source.format_version().max(2),
            "table-uuid": self.id,
            "location": self.location,
            "last-sequence-number": sequence_number,
            "last-updated-ms": now_ms().max(snapshot.map_or(0, |snapshot| snapshot.timestamp_ms)),
            "last-column-id": columns.all.iter().map(|column| column.id).max().unwrap_or(0),
            "current-schema-id": schema.schema_id,
            "schemas": [&schema],
            "default-spec-id": self.source.default_spec()?.spec_id,
            "partition-specs": specs,
            "last-partition-id": fields.filter_map(|field| field.field_id).max().unwrap_or(999),
            "default-sort-order-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": self.properties(),
            "next-row-id": next_row_id,
            "current-snapshot-id": snapshot.map(|snapshot| snapshot.snapshot_id),
            "snapshots": Vec::from_iter(snapshot),
            "snapshot-log": Vec::from_iter(snapshot.map(log_entry)),
        });
        TableMetadata::from_json(json.to_string().as_bytes()).map_err(|error| {
            ErrorKind::Internal.with(format!("Cannot describe the cleaned table: {error}"))
        })
    }
}
