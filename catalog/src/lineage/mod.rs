//! How a pointer stands to the metadata files in storage.
//!
//! Each of a table's metadata files logs those before it, so the files form a tree, and a pointer names one node. After
//! a restore from a backup, the tree goes on beyond that node. A file is written before its commit is decided, so one
//! that has no successor may also be left from a crash. One that has a successor was committed for certain.

mod archive;
mod note;

use std::collections::HashSet;
use std::sync::Arc;

pub use archive::Archive;
use archive::FileKey;
pub(crate) use archive::REFUSED_ENDING;
use note::Note;
pub use note::note_choice;
pub(crate) use note::note_move;
use nunatak_storage::{Location, Storage};

pub use crate::pointers::CommitId;
use crate::pointers::version_of;
use crate::{Document, Error, ErrorKind, Kind, Result};

#[derive(Debug, Clone)]
pub struct MetadataFile {
    pub path: String,
    pub document: Arc<Document>,
}

/// How far back to look for a fork.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// As far as the pointer's own log goes. That reads no file unless something is amiss.
    Logged,
    /// To the first file, which costs one read for each log's length of history.
    Whole,
}

/// A run of commits that grows from the pointer itself.
#[derive(Debug)]
pub struct Branch {
    pub tip: MetadataFile,
    /// Newest first, so starting with the tip.
    files: Vec<FileKey>,
}

/// Any other run of the table's commits. Some writers leave one for each race that they lose, so it keeps no metadata.
#[derive(Debug)]
struct SideBranch {
    tip: String,
    files: Vec<FileKey>,
}

impl Branch {
    pub fn commit_count(&self) -> usize {
        self.files.len()
    }

    pub fn ends_in(&self, path: &str) -> bool {
        self.files.first() == Some(&FileKey::of(path))
    }

    /// The file names, newest first.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(FileKey::as_str)
    }
}

/// A metadata file of another table or view, or one that cannot be read.
#[derive(Debug)]
pub struct Stranger {
    pub path: String,
    pub document: Result<Arc<Document>>,
}

#[derive(Debug)]
pub enum Standing<'a> {
    Current,
    /// Storage holds one run of later commits.
    Behind(&'a Branch),
    /// Any of these files may be the head, and storage does not say which.
    Undecided(Vec<String>),
}

#[derive(Debug)]
pub struct Lineage {
    pointer: MetadataFile,
    /// The pointer's file and its ancestors.
    history: HashSet<FileKey>,
    /// Of those that grow from the pointer, that with the highest version.
    continuation: Option<Branch>,
    side_branches: Vec<SideBranch>,
    /// The newest file of each.
    pub strangers: Vec<Stranger>,
    /// The head that someone has chosen in place of the pointer's file.
    chosen_instead: Option<String>,
}

/// `None` if the file has gone, as that of a commit which lost its race does.
async fn read(storage: &Storage, file: &Location) -> Result<Option<Result<Arc<Document>>>> {
    match Document::read_any(storage, file.as_str()).await {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        Err(error) if error.kind.is_dependency_failure() => Err(error),
        outcome => Ok(Some(outcome.map(Arc::new))),
    }
}

fn version(key: &FileKey) -> Option<u64> {
    version_of(key.as_str())
}

/// The files before `file`, newest first, until one that is `known`. That one is returned apart.
async fn ancestry(
    storage: &Storage,
    archive: &Archive,
    file: &MetadataFile,
    known: &HashSet<FileKey>,
) -> Result<(Vec<FileKey>, Option<FileKey>)> {
    let mut found = Vec::new();
    let mut seen = HashSet::from([FileKey::of(&file.path)]);
    let mut log = logged(archive, file, known);
    loop {
        let found_before = found.len();
        for key in log {
            if known.contains(&key) {
                return Ok((found, Some(key)));
            }
            if seen.insert(key.clone()) {
                found.push(key);
            }
        }
        let oldest = found[found_before..]
            .iter()
            .rev()
            .find_map(|key| archive.get(key));
        let Some(oldest) = oldest.filter(|_| file.document.kind() == Kind::Table) else {
            return Ok((found, None));
        };
        let Some(Ok(document)) = read(storage, oldest).await? else {
            return Ok((found, None));
        };
        log = logged(
            archive,
            &MetadataFile {
                path: oldest.to_string(),
                document,
            },
            known,
        );
    }
}

/// Newest first. A view has no log, so every file of a lower version counts as one of its ancestors.
fn logged(archive: &Archive, file: &MetadataFile, known: &HashSet<FileKey>) -> Vec<FileKey> {
    let mut log: Vec<_> = file.document.previous_files().map(FileKey::of).collect();
    if file.document.kind() == Kind::View {
        log.extend(
            archive
                .keys()
                .filter(|key| version(key) < version_of(&file.path))
                .cloned(),
        );
        log.sort_by_key(|key| (version(key), known.contains(key)));
    }
    log.reverse();
    log
}

fn is_newer(file: &Document, than: &Document) -> bool {
    match (file, than) {
        (Document::Table(file), Document::Table(than)) => {
            file.last_updated_ms() > than.last_updated_ms()
        }
        _ => false,
    }
}

impl Lineage {
    /// A commit that lands between the listing and the reading of the pointer does no harm. The other way round, it
    /// makes the pointer look as if it were behind.
    pub async fn trace(
        storage: &Storage,
        archive: &Archive,
        pointer: &MetadataFile,
        depth: Depth,
    ) -> Result<Self> {
        let own_key = FileKey::of(&pointer.path);
        let nothing = HashSet::new();
        let mut history: HashSet<_> = logged(archive, pointer, &nothing).into_iter().collect();
        history.insert(own_key.clone());
        if depth == Depth::Whole && archive.keys().any(|key| !history.contains(key)) {
            history.extend(ancestry(storage, archive, pointer, &nothing).await?.0);
        }

        let own_notes = archive
            .notes
            .iter()
            .filter(|note| note.uuid.as_deref() == pointer.document.uuid());
        let choice = own_notes
            .filter(|note| note.abandoned.is_some())
            .max_by_key(|note| note.id);
        let abandoned: HashSet<_> = choice.into_iter().flat_map(Note::abandoned_files).collect();

        let horizon = history
            .iter()
            .map(version)
            .min()
            .flatten()
            .filter(|_| depth == Depth::Logged);
        let is_open = |key: &&FileKey| {
            !history.contains(*key) && !abandoned.contains(*key) && version(key) >= horizon
        };
        let mut unexplained: Vec<_> = archive.keys().filter(is_open).collect();
        unexplained.sort_by_key(|key| std::cmp::Reverse(version(key)));

        let mut explained = history.clone();
        let mut lineage = Self {
            pointer: pointer.clone(),
            history,
            continuation: None,
            side_branches: Vec::new(),
            strangers: Vec::new(),
            chosen_instead: choice
                .filter(|_| abandoned.contains(&own_key))
                .map(|note| note.head.clone()),
        };
        for key in unexplained {
            if let Some(file) = archive.get(key).filter(|_| !explained.contains(key)) {
                lineage
                    .explain(storage, archive, file, &mut explained)
                    .await?;
            }
        }
        Ok(lineage)
    }

    /// Finds the place of a file, and so of all its ancestors.
    async fn explain(
        &mut self,
        storage: &Storage,
        archive: &Archive,
        file: &Location,
        explained: &mut HashSet<FileKey>,
    ) -> Result<()> {
        let path = Location::respell(file.as_str(), &self.pointer.path);
        let document = match read(storage, file).await? {
            None => return Ok(()),
            Some(Ok(document)) => document,
            Some(unreadable) => {
                self.strangers.push(Stranger {
                    path,
                    document: unreadable,
                });
                return Ok(());
            }
        };
        let tip = MetadataFile { path, document };
        let (mut files, base) = ancestry(storage, archive, &tip, explained).await?;
        files.insert(0, FileKey::of(&tip.path));
        explained.extend(files.iter().cloned());

        if tip.document.uuid() != self.pointer.document.uuid() {
            let is_same = |known: &Stranger| {
                known
                    .document
                    .as_ref()
                    .is_ok_and(|known| known.uuid() == tip.document.uuid())
            };
            if !self.strangers.iter().any(is_same) {
                self.strangers.push(Stranger {
                    path: tip.path,
                    document: Ok(tip.document),
                });
            }
            return Ok(());
        }
        // Where files have been deleted in between, only the time tells a successor from an old remnant.
        let is_continuation = match &base {
            Some(base) => *base == FileKey::of(&self.pointer.path),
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

    /// One lineage for each table or view in an archive, traced from its file with the highest version.
    pub async fn of_each(storage: &Storage, archive: &Archive) -> Result<Vec<Self>> {
        let abandoned: HashSet<_> = archive
            .notes
            .iter()
            .flat_map(Note::abandoned_files)
            .collect();
        let mut keys: Vec<_> = archive.keys().collect();
        keys.sort_by_key(|key| (abandoned.contains(*key), std::cmp::Reverse(version(key))));
        for file in keys.into_iter().filter_map(|key| archive.get(key)) {
            let Some(Ok(document)) = read(storage, file).await? else {
                continue;
            };
            let newest = MetadataFile {
                path: Location::respell(file.as_str(), document.location()),
                document,
            };
            let mut all = vec![Self::trace(storage, archive, &newest, Depth::Whole).await?];
            for other in all[0].other_tables() {
                all.push(Self::trace(storage, archive, &other, Depth::Whole).await?);
            }
            return Ok(all);
        }
        Ok(Vec::new())
    }

    /// The newest file of each other table or view.
    fn other_tables(&self) -> Vec<MetadataFile> {
        let readable = self
            .strangers
            .iter()
            .filter_map(|Stranger { path, document }| {
                Some(MetadataFile {
                    path: path.clone(),
                    document: document.clone().ok()?,
                })
            });
        readable.collect()
    }

    pub fn pointer(&self) -> &MetadataFile {
        &self.pointer
    }

    pub fn is_at(&self, path: &str) -> bool {
        FileKey::of(path) == FileKey::of(&self.pointer.path)
    }

    /// Whether a file is the pointer's or one of its ancestors.
    pub fn has_in_history(&self, path: &str) -> bool {
        self.history.contains(&FileKey::of(path))
    }

    /// The names of the pointer's file and of its ancestors.
    pub fn history(&self) -> impl Iterator<Item = &str> {
        self.history.iter().map(FileKey::as_str)
    }

    /// The names of the table's files that are not in the pointer's history.
    pub fn other_commits(&self) -> impl Iterator<Item = &str> {
        let aside = self
            .side_branches
            .iter()
            .flat_map(|branch| &branch.files)
            .map(FileKey::as_str);
        self.continuation
            .iter()
            .flat_map(Branch::files)
            .chain(aside)
    }

    /// Single files beside the history, from which nothing has grown. A crash leaves such a file. So does a restore
    /// that loses one commit, if the table is written to before it is recovered.
    pub fn dead_ends(&self) -> impl Iterator<Item = &str> {
        self.side_branches
            .iter()
            .filter(|branch| branch.files.len() == 1)
            .map(|branch| branch.tip.as_str())
    }

    /// Those of the dead ends that Nunatak wrote.
    pub(crate) fn stray_commits(&self) -> impl Iterator<Item = &str> {
        self.dead_ends().filter(|file| CommitId::of(file).is_some())
    }

    pub fn standing(&self) -> Standing<'_> {
        let main = self.continuation.as_ref();
        let is_rival = |branch: &&SideBranch| {
            let ties_with = |main: &Branch| {
                // Nothing says which of two files a view's next one was built on.
                version_of(&branch.tip) >= version_of(&main.tip.path)
                    || main.tip.document.kind() == Kind::View
            };
            // What has grown from a head that was chosen in the pointer's place is a side branch of any length.
            branch.files.len() > 1 || main.is_some_and(ties_with) || self.chosen_instead.is_some()
        };
        let mut rivals: Vec<_> = self
            .side_branches
            .iter()
            .filter(is_rival)
            .map(|branch| branch.tip.clone())
            .collect();
        if main.is_none() {
            rivals.extend(self.chosen_instead.clone());
        }
        if rivals.is_empty() {
            return main.map_or(Standing::Current, Standing::Behind);
        }
        rivals.insert(0, main.map_or(&self.pointer, |main| &main.tip).path.clone());
        Standing::Undecided(rivals)
    }

    /// For a lineage that [`Self::of_each`] has traced from a guess: all the files that may be the head, if several may.
    pub fn rival_heads(&self) -> Option<Vec<String>> {
        let ties = self
            .dead_ends()
            .filter(|file| version_of(file) >= version_of(&self.pointer.path));
        let rivals: Vec<_> = match self.standing() {
            Standing::Undecided(candidates) => return Some(candidates),
            Standing::Behind(branch) => vec![branch.tip.path.as_str()],
            Standing::Current => ties.collect(),
        };
        let all = [self.pointer.path.as_str()]
            .into_iter()
            .chain(rivals.iter().copied());
        (!rivals.is_empty()).then(|| all.map(str::to_owned).collect())
    }

    /// Whether every file in the history has a higher version than this one.
    pub fn starts_after(&self, file: &str) -> bool {
        self.history
            .iter()
            .all(|key| version(key) > version_of(file))
    }

    /// The heads of the other tables that have been written to since this one was.
    pub fn newer_strangers(&self) -> impl Iterator<Item = &str> {
        let is_later = |stranger: &&Stranger| {
            stranger
                .document
                .as_ref()
                .is_ok_and(|document| is_newer(document, &self.pointer.document))
        };
        self.strangers
            .iter()
            .filter(is_later)
            .map(|stranger| stranger.path.as_str())
    }
}

impl Stranger {
    pub fn problem(&self) -> Option<&Error> {
        self.document.as_ref().err()
    }
}
