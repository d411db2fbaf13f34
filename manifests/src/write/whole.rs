//! Writes a snapshot that has no parent, for a table that keeps no history. It reuses the manifests
//! of an earlier one wherever all their files stay.

use std::collections::BTreeMap;
use std::sync::Arc;

use nunatak_catalog::{Result, now_ms};
use nunatak_metadata::Properties;
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;

use super::{Folder, OutputEntry, Rewriter, TypedSpec, list};
use crate::manifest::Entry;
use crate::manifest_list::ListedManifest;

/// Manifests with fewer files than this are merged, once there are that many of them.
const SMALL_MANIFEST_FILES: i64 = 1000;
const MAX_SMALL_MANIFESTS: usize = 16;
/// The most files in one new manifest. A change to any of them has it written anew.
const MAX_MANIFEST_FILES: usize = 5000;
/// The memory for the manifests that are on their way to storage.
const WRITING_BYTES: usize = 16 << 20;

pub(crate) struct WholeSnapshot<'a> {
    rewriter: &'a Rewriter,
    table: &'a TableMetadata,
    earlier: Vec<Arc<ListedManifest>>,
    /// The files that are in no manifest yet, by the id of their partition spec.
    unlisted: BTreeMap<i32, Vec<Arc<Entry>>>,
    manifests: Vec<Arc<ListedManifest>>,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    files: i64,
    rows: i64,
    bytes: i64,
}

impl Totals {
    fn count(&mut self, file: &Entry) {
        self.files += 1;
        self.rows = self.rows.saturating_add(file.records);
        self.bytes = self.bytes.saturating_add(file.size);
    }
}

fn is_small(listed: &ListedManifest) -> bool {
    listed.live_files.unwrap_or(0) < SMALL_MANIFEST_FILES
}

impl<'a> WholeSnapshot<'a> {
    pub fn new(rewriter: &'a Rewriter, table: &'a TableMetadata) -> Self {
        Self {
            rewriter,
            table,
            earlier: Vec::new(),
            unlisted: BTreeMap::new(),
            manifests: Vec::new(),
            totals: Totals::default(),
        }
    }

    /// Takes over a manifest, with those of its files that [`Self::write`] is told to keep.
    pub fn start_from(&mut self, listed: &Arc<ListedManifest>) {
        self.earlier.push(Arc::clone(listed));
    }

    pub fn add(&mut self, spec_id: i32, file: Arc<Entry>) {
        self.totals.count(&file);
        self.unlisted.entry(spec_id).or_default().push(file);
    }

    fn sequence_number(&self) -> i64 {
        self.table.last_sequence_number().saturating_add(1)
    }

    /// Writes the manifests of each spec that has at least `least` unlisted files.
    async fn list_files(&mut self, least: usize) -> Result<()> {
        let id = self.rewriter.snapshot_id;
        let sequence_number = self.sequence_number();
        let as_output =
            |file: &Arc<Entry>| OutputEntry::added(Arc::clone(file), id, sequence_number);
        for (spec_id, files) in &mut self.unlisted {
            if files.len() < least {
                continue;
            }
            files.sort_by(|a, b| a.partition.cmp(&b.partition));
            for chunk in std::mem::take(files).chunks(MAX_MANIFEST_FILES) {
                let outputs = chunk.iter().map(as_output).collect();
                let write = self.rewriter.write_manifests(
                    self.table,
                    *spec_id,
                    false,
                    outputs,
                    WRITING_BYTES,
                );
                self.manifests.extend(write.await?);
            }
        }
        Ok(())
    }

    /// Writes the manifests and their list. `note` is one more entry for the summary.
    pub async fn write(
        mut self,
        stays: impl Fn(&Entry) -> bool,
        note: Option<(&str, i64)>,
    ) -> Result<Snapshot> {
        let earlier = std::mem::take(&mut self.earlier);
        let merges = earlier.iter().filter(|listed| is_small(listed)).count() > MAX_SMALL_MANIFESTS;
        for listed in earlier {
            let ids = TypedSpec::new(self.table, listed.spec_id)?.field_ids();
            let manifest = self.rewriter.manifests.manifest(&listed, &ids).await?;
            let is_intact = manifest.0.iter().all(|file| stays(file));
            if is_intact && !(merges && is_small(&listed)) {
                manifest.0.iter().for_each(|file| self.totals.count(file));
                self.manifests.push(listed);
                continue;
            }
            for file in manifest.0.iter().filter(|file| stays(file)) {
                self.add(listed.spec_id, Arc::clone(file));
            }
            self.list_files(MAX_MANIFEST_FILES).await?;
        }
        self.list_files(1).await?;

        let Self {
            rewriter, table, ..
        } = self;
        let id = rewriter.snapshot_id;
        let path = rewriter.new_path(table, Folder::Metadata, &format!("snap-{id}-"), ".avro")?;
        let mut snapshot = Snapshot {
            sequence_number: Some(self.sequence_number()),
            snapshot_id: id,
            parent_snapshot_id: None,
            timestamp_ms: now_ms(),
            summary: Some(self.summary(note)),
            manifest_list: Some(path.clone()),
            manifests: None,
            schema_id: Some(table.current_schema()?.schema_id),
            first_row_id: (table.format_version() > 2).then(|| table.next_row_id()),
            added_rows: None,
            key_id: None,
            unknown: Default::default(),
        };
        let (_, bytes) = list::encode(table, &self.manifests, &mut snapshot)?;
        rewriter.create(&path, bytes)?.await?;
        Ok(snapshot)
    }

    fn summary(&self, note: Option<(&str, i64)>) -> Properties {
        let numbers = [
            ("total-records", self.totals.rows),
            ("total-files-size", self.totals.bytes),
            ("total-data-files", self.totals.files),
            ("total-delete-files", 0),
            ("total-position-deletes", 0),
            ("total-equality-deletes", 0),
        ];
        let mut summary = Properties::default();
        summary.insert("operation".into(), "overwrite".into());
        for (key, number) in numbers.into_iter().chain(note) {
            summary.insert(key.into(), number.to_string());
        }
        summary
    }
}
