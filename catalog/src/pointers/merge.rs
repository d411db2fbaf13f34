//! What the commit loop needs in order to put an append on a branch that has moved on.
//!
//! That takes reading and writing manifests, which this crate cannot. So a catalog is given a
//! [`Merger`], and merges no appends without one.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_metadata::properties::merge_appends;
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::{Append, TableMetadata};
use nunatak_storage::{Draft, Location, TableReader};

use super::PointerCatalog;
use super::queue::Queue;
use crate::Result;

/// How one catalog merges appends.
pub struct Merging {
    merger: Box<dyn Merger>,
    is_default: bool,
}

/// Opens the manifests of a catalog's tables.
pub trait Merger: Send + Sync {
    /// Starts the merges of one attempt to commit. `reader` reaches only the table's folders.
    fn begin(&self, table: &TableMetadata, reader: TableReader) -> Box<dyn Merge>;
}

/// The merges of one attempt to commit to one table. It writes no file itself.
#[async_trait]
pub trait Merge: Send + Sync {
    /// Reads what [`Self::rebase`] will need for this append. Several calls may run at once. What
    /// one finds wrong is left for `rebase` to report.
    async fn prepare(&self, table: &TableMetadata, append: &Append<'_>);

    /// Proves that the append only adds files, and makes its snapshots anew on top of `parent`, which
    /// may be the result of an earlier call. The message of a `CommitFailed` error completes the
    /// sentence "The append was not merged, since …".
    async fn rebase(
        &mut self,
        table: &TableMetadata,
        append: &Append<'_>,
        parent: Snapshot,
    ) -> Result<Rebased>;

    /// Is called after the last merge, so that the next commit need not read what this one has made.
    async fn finish(&mut self);
}

/// The snapshots of an append on their new parent.
#[derive(Default)]
#[non_exhaustive]
pub struct Rebased {
    pub snapshots: Vec<Snapshot>,
    /// The manifest lists and manifests that the snapshots need, which have yet to be written.
    pub files: Vec<(Draft, Bytes)>,
}

impl Merging {
    /// `is_default` applies to the tables that have no property of their own to say whether to merge.
    pub fn new(merger: impl Merger + 'static, is_default: bool) -> Self {
        Self {
            merger: Box::new(merger),
            is_default,
        }
    }
}

impl PointerCatalog {
    pub(super) fn merges_appends_to(&self, table: &TableMetadata) -> bool {
        let merging = self.locks.merging.as_ref();
        merging.is_some_and(|merging| merge_appends(table.properties(), merging.is_default))
    }

    /// Returns a commit as an append, if it is one and the table allows merges.
    pub(super) fn mergeable<'a>(
        &self,
        table: &TableMetadata,
        request: &'a CommitTableRequest,
    ) -> Option<Append<'a>> {
        if !self.merges_appends_to(table) {
            return None;
        }
        Append::of(&request.requirements, &request.updates)
    }

    pub(super) fn begin_merge(
        &self,
        table: &TableMetadata,
        folders: Vec<Location>,
    ) -> Option<Box<dyn Merge>> {
        let reader = TableReader::new(Arc::clone(&self.storage), folders, Vec::new());
        Some(self.locks.merging.as_ref()?.merger.begin(table, reader))
    }

    /// Brings the manifests of an append that has to wait into the cache, so that its group need not
    /// read them while it has the turn.
    pub(super) async fn read_ahead(&self, queue: &Queue, request: &CommitTableRequest) {
        if let Some((document, folders)) = queue.recent_head()
            && let Ok(table) = document.table()
            && let Some(append) = self.mergeable(table, request)
            && let Some(merge) = self.begin_merge(table, folders)
        {
            merge.prepare(table, &append).await;
        }
    }
}
