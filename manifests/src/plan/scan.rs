//! What the steps of planning a page share.

use std::collections::HashMap;
use std::sync::Arc;

use nunatak_catalog::{ErrorKind, Result};
use nunatak_metadata::partition::PartitionSpec;
use nunatak_metadata::schema::{Columns, Primitive};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use nunatak_metadata::transform::Transform;

use super::{Manifests, PinnedScan};
use crate::filter::{Filter, PartitionField, Projection};
use crate::manifest::{Entry, Manifest};
use crate::manifest_list::Listed;
use crate::transform::result_type;

/// How many files one page fetches at a time.
pub(crate) const READS_AT_ONCE: usize = 8;

pub(super) struct Scan<'a> {
    pub pinned: &'a PinnedScan,
    pub table: &'a TableMetadata,
    pub snapshots: Vec<Snapshot>,
    pub manifests: &'a Manifests,
    pub filter: &'a Filter,
    specs: HashMap<i32, Spec<'a>>,
}

pub(super) struct Spec<'a> {
    pub projection: Projection<'a>,
    field_ids: Vec<i32>,
    /// Whether each field's values go to the client, which needs a type to read them by.
    pub is_sent: Vec<bool>,
}

/// A live file, with the manifest that it inherits from.
#[derive(Clone)]
pub(crate) struct File {
    pub entry: Arc<Entry>,
    pub listed: Arc<Listed>,
}

impl File {
    pub fn sequence_number(&self) -> Result<i64> {
        let lost = || {
            format!(
                "Cannot read {}: file {} has no sequence number",
                self.listed.path, self.entry.path
            )
        };
        self.entry
            .sequence_number(&self.listed)
            .ok_or_else(|| ErrorKind::BadRequest.with(lost()))
    }
}

impl<'a> Spec<'a> {
    fn new(
        spec: &PartitionSpec,
        [columns, current]: [&Columns<'_>; 2],
        filter: &'a Filter,
    ) -> Self {
        let fields = spec.fields.iter().map(|field| {
            let transform = field.source.kind();
            let column = if let [only] = field.source.sources() {
                columns.by_id(*only)
            } else {
                None
            };
            let source = column.and_then(|column| column.column_type.as_primitive());
            let result = source.map_or(Primitive::Unknown, |source| result_type(transform, source));
            PartitionField {
                transform,
                source: column.map(|column| column.id),
                result,
            }
        });
        let fields: Vec<_> = fields.collect();
        // Java goes by the current schema even in an older snapshot. There it would take a null in an identity field
        // for the column's value, so it is left to fail on the real one.
        let is_sent = |field: &PartitionField| {
            let is_current = field.source.is_some_and(|id| current.by_id(id).is_some());
            field.result != Primitive::Unknown
                && (is_current || field.transform == Transform::Identity)
        };
        Self {
            is_sent: fields.iter().map(is_sent).collect(),
            projection: Projection::new(filter, fields),
            field_ids: spec
                .fields
                .iter()
                .filter_map(|field| field.field_id)
                .collect(),
        }
    }

    pub fn is_unpartitioned(&self) -> bool {
        self.projection
            .fields
            .iter()
            .all(|field| field.transform == Transform::Void)
    }
}

impl<'a> Scan<'a> {
    pub fn new(
        pinned: &'a PinnedScan,
        table: &'a TableMetadata,
        filter: &'a Filter,
        manifests: &'a Manifests,
    ) -> Result<Self> {
        let columns = [
            pinned.schema(table)?.columns(),
            table.current_schema()?.columns(),
        ];
        let specs = table
            .specs()
            .iter()
            .map(|spec| (spec.spec_id, Spec::new(spec, columns.each_ref(), filter)))
            .collect();
        Ok(Self {
            pinned,
            table,
            snapshots: pinned.snapshots(table)?,
            manifests,
            filter,
            specs,
        })
    }

    pub fn spec(&self, listed: &Listed) -> Result<&Spec<'a>> {
        self.specs.get(&listed.spec_id).ok_or_else(|| {
            ErrorKind::BadRequest.with(format!(
                "Cannot read {}: the table has no partition spec {}",
                listed.path, listed.spec_id
            ))
        })
    }

    /// A manifest whose spec is missing is let through, to fail when it is read.
    pub fn admits_manifest(&self, listed: &Listed) -> bool {
        listed.live_files != Some(0)
            && self.spec(listed).map_or(true, |spec| {
                spec.projection.admits_manifest(&listed.summaries)
            })
    }

    pub fn admits(&self, spec: &Spec<'_>, entry: &Entry) -> bool {
        spec.projection.admits(&entry.partition) && self.filter.admits(entry)
    }

    pub async fn read(&self, listed: &Arc<Listed>) -> Result<Arc<Manifest>> {
        self.manifests
            .manifest(listed, &self.spec(listed)?.field_ids)
            .await
    }
}
