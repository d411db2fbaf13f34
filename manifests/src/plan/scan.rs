//! The context that all the steps of planning a page share.

use std::collections::HashMap;
use std::sync::Arc;

use nunatak_catalog::memory::{Allowance, Held};
use nunatak_catalog::{ErrorKind, Result};
use nunatak_metadata::partition::PartitionSpec;
use nunatak_metadata::schema::{Columns, Primitive};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use nunatak_metadata::transform::Transform;

use super::{Manifests, PinnedScan};
use crate::filter::{Filter, PartitionField, Projection};
use crate::manifest::{Entry, Manifest};
use crate::manifest_list::{ListedManifest, ManifestList};
use crate::transform::result_type;

/// How many files one page or one job fetches from storage at a time.
const CONCURRENT_READS: usize = 8;
/// About how many times larger a compressed manifest gets when it is parsed.
const EXPANSION: usize = 12;

/// A pinned scan, resolved against the table's metadata.
pub(super) struct Scan<'a> {
    pub pinned: &'a PinnedScan,
    pub table: &'a TableMetadata,
    pub snapshots: Held<Vec<Snapshot>>,
    manifests: &'a Manifests,
    /// What the page and the manifests that it has in use are charged to.
    pub allowance: &'a Allowance,
    pub filter: &'a Filter,
    specs: HashMap<i32, Spec<'a>>,
}

/// A partition spec, with the scan's filter projected onto it.
pub(crate) struct Spec<'a> {
    pub projection: Projection<'a>,
    field_ids: Vec<i32>,
    /// For each field, whether its values go to the client, which needs a type to read them by.
    /// Nulls are sent in place of the others.
    pub is_sent: Vec<bool>,
}

/// A data or delete file of a snapshot: its entry, and the row of the manifest list from which the
/// entry inherits.
#[derive(Clone)]
pub(crate) struct LiveFile {
    pub entry: Arc<Entry>,
    pub listed: Arc<ListedManifest>,
}

impl LiveFile {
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
    /// `columns` are those of the scan's schema, and `current` those of the table's current one.
    pub fn new(
        spec: &PartitionSpec,
        columns: &Columns<'_>,
        current: &Columns<'_>,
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
        // Java types partition values by the current schema, even in an older snapshot, so it
        // cannot read a value whose column has been dropped. An identity value is sent all the
        // same: Java would take a null there for the column's value, and it is better that it
        // fails.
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
        allowance: &'a Allowance,
    ) -> Result<Self> {
        let columns = pinned.schema(table)?.columns();
        let current = table.current_schema()?.columns();
        let specs = table
            .specs()
            .iter()
            .map(|spec| (spec.spec_id, Spec::new(spec, &columns, &current, filter)))
            .collect();
        Ok(Self {
            pinned,
            table,
            snapshots: pinned.snapshots(table, allowance)?,
            allowance,
            manifests,
            filter,
            specs,
        })
    }

    pub fn spec(&self, listed: &ListedManifest) -> Result<&Spec<'a>> {
        self.specs.get(&listed.spec_id).ok_or_else(|| {
            ErrorKind::BadRequest.with(format!(
                "Cannot read {}: the table has no partition spec {}",
                listed.path, listed.spec_id
            ))
        })
    }

    /// Whether a manifest may hold a file that matches. A manifest whose spec is missing passes, so
    /// that reading it reports the error.
    pub fn may_match_manifest(&self, listed: &ListedManifest) -> bool {
        listed.live_files != Some(0)
            && self.spec(listed).map_or(true, |spec| {
                spec.projection.may_match_manifest(&listed.summaries)
            })
    }

    /// Whether both a file's partition and its statistics leave room for a matching row.
    pub fn may_match(&self, spec: &Spec<'_>, entry: &Entry) -> bool {
        spec.projection.may_match_partition(&entry.partition) && self.filter.may_match_file(entry)
    }

    pub async fn list(&self, snapshot: &Snapshot) -> Result<Held<Arc<ManifestList>>> {
        self.manifests
            .held_list(self.table, snapshot, self.allowance)
            .await
    }

    pub async fn read(&self, listed: &Arc<ListedManifest>) -> Result<Held<Arc<Manifest>>> {
        let field_ids = &self.spec(listed)?.field_ids;
        self.manifests
            .held_manifest(listed, field_ids, self.allowance)
            .await
    }

    /// How many of a list's manifests to read at a time, so that those which are read ahead take
    /// only a small part of the memory.
    pub fn concurrent_reads(&self, list: &ManifestList) -> usize {
        if self.allowance.is_repeat() {
            return 1;
        }
        let largest = list.0.iter().map(|listed| listed.length).max();
        let largest = usize::try_from(largest.unwrap_or(0)).unwrap_or(0).max(1);
        (self.allowance.ceiling() / 4 / EXPANSION / largest).clamp(1, CONCURRENT_READS)
    }
}
