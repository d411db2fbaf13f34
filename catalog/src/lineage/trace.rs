//! Builds a [`Lineage`] by following metadata logs, and reads as few files as it can.

use std::cmp::Reverse;
use std::collections::HashSet;

use nunatak_storage::{Location, Storage};

use super::archive::{Archive, FileKey};
use super::note::Note;
use super::read::{Content, Reader};
use super::{Branch, Depth, Lineage, MetadataFile, SideBranch, Stranger, is_newer};

use crate::pointers::version_of;
use crate::{Kind, Result};

/// How many files are fetched ahead at the first step back through a table's logs. The guess of
/// which files come next is nearly always right there.
const FIRST_REACH_IN_LOGS: usize = 15;

impl Lineage {
    /// Sorts the files of `archive` by how they relate to `pointer`.
    ///
    /// List the archive first and read the pointer afterwards. A commit that lands in between then
    /// does no harm. In the other order, it would make the pointer look as if it were behind.
    pub async fn trace(
        storage: &Storage,
        archive: &Archive,
        pointer: &MetadataFile,
        depth: Depth,
    ) -> Result<Self> {
        let history = read_history(storage, archive, pointer, depth).await?;

        // Only the latest choice of a head counts. The files that it gave up are ignored.
        let choice = archive
            .notes
            .iter()
            .filter(|note| note.uuid.as_deref() == pointer.document.uuid())
            .filter(|note| note.abandoned.is_some())
            .max_by_key(|note| note.id);
        let abandoned: HashSet<_> = choice.into_iter().flat_map(Note::abandoned_files).collect();
        let chosen_instead = if abandoned.contains(&FileKey::of(&pointer.path)) {
            choice.map(|note| note.head.clone())
        } else {
            None
        };

        // `None` sorts below every version, so it sets no limit.
        let lowest_version = match depth {
            Depth::Logged => history.iter().map(FileKey::version).min().flatten(),
            Depth::Whole => None,
        };
        let mut unclassified: Vec<_> = archive
            .keys()
            .filter(|key| !history.contains(*key) && !abandoned.contains(*key))
            .filter(|key| key.version() >= lowest_version)
            .collect();
        // The highest version comes first, so that the tip of a branch is met before its other
        // files. The tip's log then accounts for those, and they need not be read.
        unclassified.sort_by_key(|key| Reverse(key.version()));

        let mut classified = history.clone();
        let mut lineage = Self {
            pointer: pointer.clone(),
            history,
            continuation: None,
            side_branches: Vec::new(),
            strangers: Vec::new(),
            chosen_instead,
        };
        let mut reader = Reader::new(storage, archive, 0);

        for (index, &key) in unclassified.iter().enumerate() {
            let Some(file) = archive.get(key).filter(|_| !classified.contains(key)) else {
                continue;
            };
            let upcoming = |count| {
                let later = unclassified[index + 1..].iter().copied();
                later
                    .filter(|key| !classified.contains(*key))
                    .take(count)
                    .collect()
            };
            let path = Location::respell(file.as_str(), &pointer.path);
            match reader.read(file, upcoming).await? {
                Content::Readable(document) => {
                    let tip = MetadataFile { path, document };
                    lineage
                        .classify(storage, archive, tip, &mut classified)
                        .await?;
                }
                Content::Unreadable(error) => lineage.strangers.push(Stranger {
                    path,
                    document: Err(error),
                }),
                Content::Gone => {}
            }
        }
        Ok(lineage)
    }

    /// Traces one lineage for each table or view in an archive, for a caller that has no pointer.
    /// Each is traced from its file with the highest version.
    pub async fn of_each(storage: &Storage, archive: &Archive) -> Result<Vec<Self>> {
        let abandoned: HashSet<_> = archive
            .notes
            .iter()
            .flat_map(Note::abandoned_files)
            .collect();
        let mut keys: Vec<_> = archive.keys().collect();
        // A file that a choice of head has given up is tried only after all the others.
        keys.sort_by_key(|key| (abandoned.contains(*key), Reverse(key.version())));
        let mut reader = Reader::new(storage, archive, 0);
        for (index, key) in keys.iter().enumerate() {
            let Some(file) = archive.get(key) else {
                continue;
            };
            let upcoming = |count| keys[index + 1..].iter().copied().take(count).collect();
            let Content::Readable(document) = reader.read(file, upcoming).await? else {
                continue;
            };
            let newest = MetadataFile {
                path: Location::respell(file.as_str(), document.location()),
                document,
            };
            // The strangers of the first lineage lead to all the other tables.
            let first = Self::trace(storage, archive, &newest, Depth::Whole).await?;
            let other_tables = first.other_tables();
            let mut all = vec![first];
            for other in other_tables {
                all.push(Self::trace(storage, archive, &other, Depth::Whole).await?);
            }
            return Ok(all);
        }
        Ok(Vec::new())
    }

    /// Records a file as another table's, or as the tip of the continuation or of a side branch. It
    /// and its ancestors are added to `classified`.
    async fn classify(
        &mut self,
        storage: &Storage,
        archive: &Archive,
        tip: MetadataFile,
        classified: &mut HashSet<FileKey>,
    ) -> Result<()> {
        let Ancestry { mut files, base } = ancestry(storage, archive, &tip, classified).await?;
        files.insert(0, FileKey::of(&tip.path));
        classified.extend(files.iter().cloned());

        if tip.document.uuid() != self.pointer.document.uuid() {
            self.add_other_table(tip);
            return Ok(());
        }
        let is_continuation = match &base {
            Some(base) => *base == FileKey::of(&self.pointer.path),
            // The files that would link this run to the history have been deleted, so only the
            // time can tell whether it is later or is left over from long ago.
            None => is_newer(&tip.document, &self.pointer.document),
        };
        if is_continuation && self.continuation.is_none() {
            self.continuation = Some(Branch { tip, files });
        } else if is_continuation || base.is_some() {
            self.side_branches.push(SideBranch {
                tip: tip.path,
                files,
            });
        }
        Ok(())
    }

    /// Records a file of another table or view, unless one of its files is already recorded.
    fn add_other_table(&mut self, file: MetadataFile) {
        let is_same_table = |stranger: &Stranger| {
            stranger
                .document
                .as_ref()
                .is_ok_and(|document| document.uuid() == file.document.uuid())
        };
        if !self.strangers.iter().any(is_same_table) {
            self.strangers.push(Stranger {
                path: file.path,
                document: Ok(file.document),
            });
        }
    }

    /// The newest file of each other table or view.
    fn other_tables(&self) -> Vec<MetadataFile> {
        let readable = |stranger: &Stranger| {
            let document = stranger.document.clone().ok()?;
            Some(MetadataFile {
                path: stranger.path.clone(),
                document,
            })
        };
        self.strangers.iter().filter_map(readable).collect()
    }
}

/// Returns the pointer's file and its ancestors. Older logs are read only for [`Depth::Whole`], and
/// only if the pointer's own log does not account for every file in the archive.
async fn read_history(
    storage: &Storage,
    archive: &Archive,
    pointer: &MetadataFile,
    depth: Depth,
) -> Result<HashSet<FileKey>> {
    let none_known = HashSet::new();
    let mut history: HashSet<_> = logged_files(archive, pointer, &none_known)
        .into_iter()
        .collect();
    history.insert(FileKey::of(&pointer.path));
    if depth == Depth::Whole && archive.keys().any(|key| !history.contains(key)) {
        let ancestors = ancestry(storage, archive, pointer, &none_known).await?;
        history.extend(ancestors.files);
    }
    Ok(history)
}

/// The ancestors of a file, back to one that was already known.
struct Ancestry {
    /// The ancestors that were not known, newest first.
    files: Vec<FileKey>,
    /// The known file that they grow from, or `None` if the logs end before they reach one.
    base: Option<FileKey>,
}

/// Follows metadata logs back from `file` until one names a file in `known`.
///
/// A log holds only the latest entries. When it is used up, the walk goes on with the log of the
/// oldest file in it that storage still has.
async fn ancestry(
    storage: &Storage,
    archive: &Archive,
    file: &MetadataFile,
    known: &HashSet<FileKey>,
) -> Result<Ancestry> {
    let mut files = Vec::new();
    let mut seen = HashSet::from([FileKey::of(&file.path)]);
    let mut log = logged_files(archive, file, known);
    let mut reader = Reader::new(storage, archive, FIRST_REACH_IN_LOGS);
    loop {
        let start_of_log = files.len();
        for key in log {
            if known.contains(&key) {
                return Ok(Ancestry {
                    files,
                    base: Some(key),
                });
            }
            if seen.insert(key.clone()) {
                files.push(key);
            }
        }
        // For a view, the first list already had every earlier file.
        if file.document.kind() != Kind::Table {
            break;
        }
        let oldest = files[start_of_log..]
            .iter()
            .rev()
            .find_map(|key| archive.get(key));
        let Some(oldest) = oldest else {
            break;
        };
        let stride = files.len() - start_of_log;
        let upcoming = |count| likely_steps(archive, oldest, stride, known, count);
        let Content::Readable(document) = reader.read(oldest, upcoming).await? else {
            break;
        };
        let oldest = MetadataFile {
            path: oldest.to_string(),
            document,
        };
        log = logged_files(archive, &oldest, known);
    }
    Ok(Ancestry { files, base: None })
}

/// Guesses the next `count` files whose logs a walk will read after that of `file`, if each log
/// reaches `stride` versions back. The last step leads to the oldest file of all.
fn likely_steps<'a>(
    archive: &'a Archive,
    file: &Location,
    stride: usize,
    known: &HashSet<FileKey>,
    count: usize,
) -> Vec<&'a FileKey> {
    let Some(from) = version_of(file.as_str()).filter(|_| count > 0) else {
        return Vec::new();
    };
    let mut earlier: Vec<_> = archive
        .keys()
        .filter(|key| !known.contains(*key))
        .filter_map(|key| Some((from.checked_sub(key.version()?)?, key)))
        .filter(|(distance, _)| *distance > 0)
        .collect();
    let farthest = earlier.iter().map(|(distance, _)| *distance).max();
    earlier.retain(|(distance, _)| {
        distance.is_multiple_of(stride as u64) || Some(*distance) == farthest
    });
    earlier.sort();
    earlier
        .into_iter()
        .map(|(_, key)| key)
        .take(count)
        .collect()
}

/// Returns the files in the metadata log of `file`, newest first.
///
/// A view has no log, so every file in the archive with a lower version counts as its ancestor.
/// Among files of the same version, those in `known` come first.
fn logged_files(archive: &Archive, file: &MetadataFile, known: &HashSet<FileKey>) -> Vec<FileKey> {
    let mut log: Vec<_> = file.document.previous_files().map(FileKey::of).collect();
    if file.document.kind() == Kind::View {
        let earlier = archive
            .keys()
            .filter(|key| key.version() < version_of(&file.path));
        log.extend(earlier.cloned());
        log.sort_by_key(|key| (key.version(), known.contains(key)));
    }
    log.reverse();
    log
}
