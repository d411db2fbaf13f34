//! Finds the files that a table still needs, and those that only its expired snapshots needed.
//!
//! The caller first adds to a [`Reachable`] all that stays: the metadata and each remaining
//! snapshot. It can then ask whether a file is needed, or have an expired snapshot release the
//! files that nothing else leads to.
//!
//! Files are deleted on the strength of these answers. So this module reads storage and never the
//! cache, and in any doubt it says that a file is needed.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use nunatak_storage::{Location, TableReader};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::avro::{self, MAX_FILE_BYTES};
use crate::manifest::Manifest;
use crate::manifest_list::{ListedManifest, ManifestList};
use crate::plan::CONCURRENT_READS;

/// Writers put a UUID in a file's name, so a name of this length identifies a file however its
/// folder is spelled.
const UNIQUE_NAME_LENGTH: usize = 32;

/// The set of files that must not be deleted. It holds hashes, so that it stays small for a large
/// table.
pub struct Reachable<'a> {
    reader: &'a TableReader,
    /// The hashes of the names and paths of needed files. A collision only keeps a file that could
    /// have been deleted.
    marks: HashSet<u64>,
    /// The hashes of the paths of the lists and manifests that have been read.
    walked: HashSet<u128>,
}

/// The files that only one expired snapshot led to.
///
/// Delete them in the order of the fields. Each file then goes after all the files that it names,
/// so a clean-up that was interrupted can find the remaining ones again.
#[derive(Default)]
pub struct Released {
    /// The data files and delete files.
    pub content: Vec<String>,
    pub manifests: Vec<String>,
    /// The manifest list.
    pub list: Option<String>,
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn hash(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

fn none_if_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn read_list(reader: &TableReader, path: &str) -> Result<ManifestList> {
    let bytes = reader.read(path, MAX_FILE_BYTES).await?;
    avro::off_thread(path, move || ManifestList::parse(&bytes)).await
}

async fn read_manifest(reader: &TableReader, listed: Arc<ListedManifest>) -> Result<Manifest> {
    let bytes = reader.read(&listed.path, MAX_FILE_BYTES).await?;
    let path = listed.path.clone();
    avro::off_thread(&path, move || Manifest::parse(&bytes, &listed, &[])).await
}

impl<'a> Reachable<'a> {
    pub fn new(reader: &'a TableReader) -> Self {
        Self {
            reader,
            marks: HashSet::new(),
            walked: HashSet::new(),
        }
    }

    /// Marks as needed the metadata file `file`, the earlier ones in its log, and its statistics
    /// files. Its snapshots have to be added one by one.
    pub fn add_metadata(&mut self, table: &TableMetadata, file: &str) {
        for path in table.previous_files().chain(table.statistics_files()) {
            self.mark(path);
        }
        self.mark(file);
    }

    /// Marks as needed a snapshot's list, its manifests and their live files. It reads only the
    /// manifests that it has not read before.
    ///
    /// After an error the set is incomplete, and nothing may be deleted by it.
    pub async fn add_snapshot(&mut self, snapshot: &Snapshot) -> Result<()> {
        let no_list = || {
            ErrorKind::Unsupported.with(format!(
                "Snapshot {} has no manifest list",
                snapshot.snapshot_id
            ))
        };
        let list = snapshot.manifest_list.as_deref().ok_or_else(no_list)?;
        let reader = self.reader;
        if !self.first_visit(list) {
            return Ok(());
        }
        self.mark(list);
        let listed = read_list(reader, list).await?;
        check_complete(&listed, snapshot)?;
        let mut unseen = listed.0;
        unseen.retain(|listed| self.first_visit(&listed.path));
        for listed in &unseen {
            self.mark(&listed.path);
        }
        let mut manifests = pin!(
            stream::iter(unseen)
                .map(|listed| read_manifest(reader, listed))
                .buffered(CONCURRENT_READS)
        );
        while let Some(manifest) = manifests.try_next().await? {
            for entry in &manifest.0 {
                self.mark(&entry.path);
            }
        }
        Ok(())
    }

    /// Returns the files that an expired snapshot's manifest list leads to, and that are not
    /// needed. No file is returned twice, even by different calls. A list or a manifest that no
    /// longer exists is passed over.
    pub async fn release(&mut self, list: &str) -> Result<Released> {
        let reader = self.reader;
        let mut released = Released::default();
        if self.holds(list) {
            return Ok(released);
        }
        let Some(ManifestList(mut unneeded)) = none_if_missing(read_list(reader, list).await)?
        else {
            return Ok(released);
        };
        unneeded.retain(|listed| !self.holds(&listed.path));
        let read = |listed: Arc<ListedManifest>| async move {
            let path = listed.path.clone();
            let manifest = none_if_missing(read_manifest(reader, listed).await)?;
            Ok::<_, Error>((path, manifest))
        };
        let mut manifests = pin!(stream::iter(unneeded).map(read).buffered(CONCURRENT_READS));
        while let Some((path, manifest)) = manifests.try_next().await? {
            let Some(manifest) = manifest else { continue };
            for entry in &manifest.0 {
                released.content.extend(self.claim(&entry.path));
            }
            released.manifests.extend(self.claim(&path));
        }
        released.list = self.claim(list);
        Ok(released)
    }

    /// Claims a file for deletion. Returns its path, unless it is needed or was claimed before.
    pub fn claim(&mut self, path: &str) -> Option<String> {
        if self.holds(path) {
            return None;
        }
        self.mark(path);
        Some(path.to_owned())
    }

    /// Whether a file may be needed, or has been claimed.
    pub fn holds(&self, path: &str) -> bool {
        let is_marked = |mark: &u64| self.marks.contains(mark);
        self.marks_of(path).iter().any(is_marked) || is_marked(&hash(name_of(path)))
    }

    /// Records a visit to a list or a manifest, and returns whether it is the first.
    fn first_visit(&mut self, path: &str) -> bool {
        self.walked.insert(xxh3_128(path.as_bytes()))
    }

    fn mark(&mut self, path: &str) {
        self.marks.extend(self.marks_of(path));
    }

    /// Returns the hashes that stand for a file: one for the path as written, and one for the path
    /// with its symbolic links resolved.
    ///
    /// A long name is hashed alone. A short name is hashed with its folder, but without the scheme
    /// and the host. If a path cannot be parsed, or does not lead into the table's folders as we
    /// spell them, the name alone is hashed, which keeps every file of that name.
    fn marks_of(&self, path: &str) -> [u64; 2] {
        let written = Location::parse(path).ok();
        let real = written
            .as_ref()
            .and_then(|written| self.reader.locate(written).ok());
        [written, real].map(|file| match file {
            Some(file) if file.name().len() < UNIQUE_NAME_LENGTH => hash(file.key()),
            Some(file) => hash(file.name()),
            None => hash(name_of(path)),
        })
    }
}

/// Checks that a list has as many files as its snapshot's summary says. Parsing cannot tell that a
/// list is incomplete, because an Avro file that was cut off between two blocks is still valid.
pub(crate) fn check_complete(list: &ManifestList, snapshot: &Snapshot) -> Result<()> {
    let path = snapshot.manifest_list.as_deref().unwrap_or_default();
    let total = |key: &str| snapshot.summary.as_ref()?.get(key)?.parse::<i64>().ok();
    let promised = ["total-data-files", "total-delete-files"]
        .into_iter()
        .filter_map(total)
        .fold(0, i64::saturating_add);
    let found: Option<i64> = list.0.iter().map(|listed| listed.live_files).sum();
    match found {
        Some(found) if found < promised => Err(ErrorKind::BadRequest.with(format!(
            "{path} lists {found} files, and its snapshot's summary says {promised}"
        ))),
        _ => Ok(()),
    }
}
