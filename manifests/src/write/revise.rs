//! Writes the manifests of a new snapshot. Reads and writes overlap, as far as the memory allows.

use std::collections::{HashSet, VecDeque};
use std::pin::pin;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_metadata::table::TableMetadata;

use super::manifest::{EncodedManifest, ManifestWriter};
use super::merge::{self, Sizes};
use super::{Folder, OutputEntry, Revision, Rewriter, TypedSpec};
use crate::manifest::FileKey;
use crate::manifest_list::ListedManifest;
use crate::plan::LiveFile;

/// The most batches, and the most reads or writes of one batch, that are under way at a time.
const BATCHES_AT_ONCE: usize = 8;
const CALLS_AT_ONCE: usize = 48;

/// All that decides what a batch of manifests is rewritten to.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct BatchKey {
    format_version: u8,
    /// The path and the first row id of each manifest.
    sources: Vec<(String, Option<i64>)>,
    /// The files that are removed from those manifests, sorted.
    removed: Vec<FileKey>,
}

impl Rewriter {
    /// Writes the manifests of the added files, and those that replace the `old` ones.
    pub(super) async fn write_revision(
        &self,
        table: &TableMetadata,
        revision: &Revision,
        old: &[Arc<ListedManifest>],
        room: usize,
    ) -> Result<Vec<Arc<ListedManifest>>> {
        let sizes = Sizes::of(table)?;
        let batches = merge::batches(old.iter().cloned(), sizes, room);
        let bytes_of = |batch: &Vec<Arc<ListedManifest>>| {
            let each = batch.iter().map(|listed| sizes.parsed(listed));
            each.fold(0, usize::saturating_add)
        };
        let largest = batches.iter().map(bytes_of).max().unwrap_or(0);
        let at_once = (room / 2 / largest.max(1))
            .min(batches.len())
            .clamp(1, BATCHES_AT_ONCE);
        let room = room / at_once;
        let added = revision.added.iter().map(|(spec_id, outputs)| {
            self.write_manifests(table, *spec_id, false, outputs.clone(), room)
        });
        let revised = stream::iter(&batches)
            .map(|batch| self.revise(table, batch, &revision.removed, sizes, room));
        let revised = revised.buffered(at_once).try_concat();
        let (added, revised) = future::try_join(future::try_join_all(added), revised).await?;
        Ok(added.into_iter().flatten().chain(revised).collect())
    }

    /// Rewrites a batch of manifests, and marks the `removed` files in them as deleted.
    async fn revise(
        &self,
        table: &TableMetadata,
        batch: &[Arc<ListedManifest>],
        removed: &[LiveFile],
        sizes: Sizes,
        room: usize,
    ) -> Result<Vec<Arc<ListedManifest>>> {
        let Some(first) = batch.first() else {
            return Ok(Vec::new());
        };
        let paths: HashSet<_> = batch.iter().map(|listed| &listed.path).collect();
        let mut leaving: Vec<_> = removed
            .iter()
            .filter(|file| paths.contains(&file.listed.path))
            .map(|file| file.entry.key())
            .collect();
        leaving.sort_unstable();
        let sources = batch
            .iter()
            .map(|listed| (listed.path.clone(), listed.first_row_id));
        let key = BatchKey {
            format_version: table.format_version(),
            sources: sources.collect(),
            removed: leaving,
        };
        if let Some(revised) = self.state().revised.get(&key) {
            return Ok(revised.clone());
        }

        let ids = &TypedSpec::new(table, first.spec_id)?.field_ids();
        let write = |outputs| {
            self.write_manifests(table, first.spec_id, first.holds_deletes, outputs, room)
        };
        let largest = batch.iter().map(|listed| sizes.while_read(listed)).max();
        let at_once = (room / 2 / largest.unwrap_or(0).max(1)).clamp(1, CALLS_AT_ONCE);
        let mut revised = Vec::new();
        let mut outputs = Vec::new();
        let mut held = 0;
        let mut sources = 0;
        let read = |listed| async move {
            Ok::<_, Error>((self.manifests.manifest(listed, ids).await?, listed))
        };
        let mut manifests = pin!(stream::iter(batch).map(read).buffered(at_once));
        while let Some((manifest, listed)) = manifests.try_next().await? {
            // The batch was formed from guesses, and its entries may turn out to be larger. Two
            // manifests are merged even so, or every job would choose them again.
            if held > room / 4 * 3 && sources > 1 {
                revised.extend(write(std::mem::take(&mut outputs)).await?);
                held = 0;
                sources = 0;
            }
            sources += 1;
            for entry in &manifest.0 {
                held += entry.size_in_memory() + size_of::<OutputEntry>();
                let output = OutputEntry::kept(&LiveFile {
                    entry: Arc::clone(entry),
                    listed: Arc::clone(listed),
                })?;
                outputs.push(if key.removed.binary_search(&entry.key()).is_ok() {
                    output.removed_by(self.snapshot_id)
                } else {
                    output
                });
            }
        }
        revised.extend(write(outputs).await?);
        self.state().revised.insert(key, revised.clone());
        Ok(revised)
    }

    /// Writes entries into as many manifests as the table's target size needs. They are sorted by
    /// partition first, so that each manifest covers a narrow range and scans can skip it.
    pub(super) async fn write_manifests(
        &self,
        table: &TableMetadata,
        spec_id: i32,
        holds_deletes: bool,
        mut outputs: Vec<OutputEntry>,
        room: usize,
    ) -> Result<Vec<Arc<ListedManifest>>> {
        if table.is_encrypted() || table.format_version() > 3 {
            return Err(ErrorKind::Unsupported
                .with("The table is encrypted, or of a format version above 3"));
        }
        outputs.sort_by(|a, b| a.entry.partition.cmp(&b.entry.partition));
        let writer = ManifestWriter {
            spec: TypedSpec::new(table, spec_id)?,
            version: table.format_version(),
            snapshot_id: self.snapshot_id,
            holds_deletes,
            target_bytes: merge::target_bytes(table),
        };
        let mut written = Vec::new();
        let mut writes = VecDeque::new();
        let mut largest = 1;
        let mut remaining = &outputs[..];
        while !remaining.is_empty() {
            let path = self.new_path(table, Folder::Metadata, "", "-m0.avro")?;
            let EncodedManifest {
                listed,
                bytes,
                rest,
            } = writer.encode(path, remaining)?;
            largest = bytes.len().max(largest);
            writes.push_back(self.create(&listed.path, bytes)?);
            while writes.len() > (room / 4 / largest).min(CALLS_AT_ONCE)
                && let Some(oldest) = writes.pop_front()
            {
                oldest.await?;
            }
            written.push(Arc::new(listed));
            remaining = rest;
        }
        future::try_join_all(writes).await?;
        Ok(written)
    }
}
