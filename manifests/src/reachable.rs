//! The files that a table still needs, and those that only its expired snapshots did.
//!
//! Files are deleted on the word of this module. It reads storage and never the cache, and every doubt counts for
//! keeping a file.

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
use crate::manifest_list::{Listed, ManifestList};
use crate::plan::READS_AT_ONCE;

/// Writers put a UUID in a file's name, so a name this long tells a file however its folder is spelled.
const TELLING_NAME_LENGTH: usize = 32;

pub struct Reachable<'a> {
    reader: &'a TableReader,
    /// Hashes of names and paths. Two that collide only keep a file.
    marks: HashSet<u64>,
    /// The lists and manifests that have been gone through.
    walked: HashSet<u128>,
}

/// The files that one expired snapshot led to, in the order in which they can go: a file goes only after all that it
/// leads to, so that an interrupted clean-up finds the way again.
#[derive(Default)]
pub struct Released {
    pub content: Vec<String>,
    pub manifests: Vec<String>,
    pub list: Option<String>,
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn mark(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

fn unless_gone<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn read_list(reader: &TableReader, path: &str) -> Result<ManifestList> {
    let bytes = reader.read(path, MAX_FILE_BYTES).await?;
    avro::off_thread(path, move || ManifestList::parse(&bytes)).await
}

async fn read_manifest(reader: &TableReader, listed: Arc<Listed>) -> Result<Manifest> {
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

    /// Adds what a version of the table needs, besides its manifests' content.
    pub fn add_metadata(&mut self, table: &TableMetadata, file: &str) {
        table
            .previous_files()
            .chain(table.statistics_files())
            .chain([file])
            .for_each(|path| self.mark(path));
    }

    /// Reads only the manifests that it has not seen. After an error, nothing may be concluded from it.
    pub async fn add_snapshot(&mut self, snapshot: &Snapshot) -> Result<()> {
        let no_list = || {
            ErrorKind::Unsupported.with(format!(
                "Snapshot {} has no manifest list",
                snapshot.snapshot_id
            ))
        };
        let list = snapshot.manifest_list.as_deref().ok_or_else(no_list)?;
        let reader = self.reader;
        if !self.is_new(list) {
            return Ok(());
        }
        self.mark(list);
        let listed = read_list(reader, list).await?;
        check_whole(&listed, snapshot)?;
        let mut unseen = listed.0;
        unseen.retain(|listed| self.is_new(&listed.path));
        unseen.iter().for_each(|listed| self.mark(&listed.path));
        let mut manifests = pin!(
            stream::iter(unseen)
                .map(|listed| read_manifest(reader, listed))
                .buffered(READS_AT_ONCE)
        );
        while let Some(manifest) = manifests.try_next().await? {
            manifest.0.iter().for_each(|entry| self.mark(&entry.path));
        }
        Ok(())
    }

    /// What an expired snapshot's list leads to and nothing else does. Each file is given once, and none that is
    /// known to be gone.
    pub async fn release(&mut self, list: &str) -> Result<Released> {
        let reader = self.reader;
        let mut released = Released::default();
        let manifests = if self.holds(list) {
            None
        } else {
            unless_gone(read_list(reader, list).await)?
        };
        let Some(ManifestList(mut unneeded)) = manifests else {
            return Ok(released);
        };
        unneeded.retain(|listed| !self.holds(&listed.path));
        let read = |listed: Arc<Listed>| async move {
            Ok::<_, Error>((
                listed.path.clone(),
                unless_gone(read_manifest(reader, listed).await)?,
            ))
        };
        let mut manifests = pin!(stream::iter(unneeded).map(read).buffered(READS_AT_ONCE));
        while let Some((path, manifest)) = manifests.try_next().await? {
            let Some(manifest) = manifest else { continue };
            released.content.extend(
                manifest
                    .0
                    .iter()
                    .filter_map(|entry| self.claim(&entry.path)),
            );
            released.manifests.extend(self.claim(&path));
        }
        Ok(Released {
            list: self.claim(list),
            ..released
        })
    }

    /// The path, unless it is needed or has been claimed before.
    pub fn claim(&mut self, path: &str) -> Option<String> {
        (!self.holds(path))
            .then(|| path.to_owned())
            .inspect(|path| self.mark(path))
    }

    pub fn holds(&self, path: &str) -> bool {
        self.marks_of(path)
            .iter()
            .chain([&mark(name_of(path))])
            .any(|mark| self.marks.contains(mark))
    }

    fn is_new(&mut self, path: &str) -> bool {
        self.walked.insert(xxh3_128(path.as_bytes()))
    }

    fn mark(&mut self, path: &str) {
        self.marks.extend(self.marks_of(path));
    }

    /// For the path as written, and past any link. A short name counts with its folder, whatever the scheme and the
    /// host. Where that does not lead into the table's folders as we spell them, the name alone has to do.
    fn marks_of(&self, path: &str) -> [u64; 2] {
        let written = Location::parse(path).ok();
        let real = written
            .as_ref()
            .and_then(|written| self.reader.locate(written).ok());
        let telling = |file: Location| {
            mark(if file.name().len() < TELLING_NAME_LENGTH {
                file.key()
            } else {
                file.name()
            })
        };
        [written, real].map(|file| file.map_or_else(|| mark(name_of(path)), telling))
    }
}

/// An Avro file that was cut off between two blocks is still valid Avro.
pub(crate) fn check_whole(list: &ManifestList, snapshot: &Snapshot) -> Result<()> {
    let path = snapshot.manifest_list.as_deref().unwrap_or_default();
    let total = |key: &str| snapshot.summary.as_ref()?.get(key)?.parse::<i64>().ok();
    let promised = ["total-data-files", "total-delete-files"]
        .into_iter()
        .filter_map(total)
        .fold(0, i64::saturating_add);
    match list
        .0
        .iter()
        .map(|listed| listed.live_files)
        .sum::<Option<i64>>()
    {
        Some(found) if found < promised => Err(ErrorKind::BadRequest.with(format!(
            "{path} lists {found} files, and its snapshot's summary says {promised}"
        ))),
        _ => Ok(()),
    }
}
