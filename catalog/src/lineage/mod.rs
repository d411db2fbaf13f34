//! Compares a table's pointer with the metadata files in storage.
//!
//! The database can be wrong about a table. After a restore from a backup it points to an old
//! version, while storage still holds the later ones. The custody check has to notice that before
//! it deletes anything, and a recovery has to find the true latest version, the *head*. Both ask
//! this module.
//!
//! # The model
//!
//! Each metadata file lists the files before it in its metadata log. So a table's files form a
//! tree, and the pointer names one node of that tree:
//!
//! ```text
//! v0 ── v1 ── v2 ── v3 ── v4
//!        │    ^ pointer
//!        └── v2'
//! ```
//!
//! - The *history* is the pointer's file and its ancestors: `v0` to `v2`.
//! - The *continuation* is the [`Branch`] that grows from the pointer's own file: `v3` and `v4`. If
//!   there is one, the pointer is behind.
//! - A *side branch* is any other run of the table's commits. One that has a single file, such as
//!   `v2'`, is a *dead end*.
//! - A [`Stranger`] is a file that belongs to another table or view, or that cannot be read.
//!
//! A commit writes its file before it is decided, so a file without a successor may be left from a
//! crash or a lost race. A file that has a successor was committed for certain. That is why a dead
//! end is usually harmless, while a longer side branch means that the history has forked.
//!
//! An [`Archive`] is the listing of the files. [`Lineage::trace`] sorts them into the groups above,
//! and [`Lineage::standing`] gives the verdict. Some facts do not show in the metadata files, so
//! small files beside them record those: that a commit was refused, that the table has moved to
//! another folder, and that someone has chosen a head by hand.

mod archive;
mod note;
mod read;
mod trace;

use std::collections::HashSet;
use std::sync::Arc;

pub use archive::Archive;
use archive::FileKey;
pub(crate) use archive::REFUSED_ENDING;
pub use note::note_choice;
pub(crate) use note::note_move;

pub use crate::pointers::CommitId;
use crate::pointers::version_of;
use crate::{Document, Error, Kind, Result};

/// A parsed metadata file, with the path that it is stored at.
#[derive(Debug, Clone)]
pub struct MetadataFile {
    pub path: String,
    pub document: Arc<Document>,
}

/// How far back in a table's history to look for a fork.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// As far as the metadata log of the pointer's file goes. This reads no file unless the listing
    /// has one that the log does not account for.
    Logged,
    /// Back to the table's first file. Each log is limited in length, so this costs one read for
    /// each log's worth of history.
    Whole,
}

/// A run of commits that grows from the pointer's own file.
#[derive(Debug)]
pub struct Branch {
    /// The newest file of the run.
    pub tip: MetadataFile,
    /// All the files of the run, newest first, so starting with the tip.
    files: Vec<FileKey>,
}

/// A run of the table's commits that is neither the history nor the continuation. Some writers
/// leave one behind for each race that they lose, so to save memory it holds only names.
#[derive(Debug)]
struct SideBranch {
    tip: String,
    files: Vec<FileKey>,
}

impl Branch {
    pub fn commit_count(&self) -> usize {
        self.files.len()
    }

    /// Whether `path` is the tip.
    pub fn ends_in(&self, path: &str) -> bool {
        self.files.first() == Some(&FileKey::of(path))
    }

    /// The names of the files, newest first.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(FileKey::as_str)
    }
}

/// A metadata file of another table or view, or one that cannot be read.
#[derive(Debug)]
pub struct Stranger {
    pub path: String,
    /// The file's content, or the reason that it cannot be read.
    pub document: Result<Arc<Document>>,
}

/// How a pointer relates to the head that storage shows.
#[derive(Debug)]
pub enum Standing<'a> {
    /// The pointer names the head.
    Current,
    /// Storage holds one run of later commits, whose tip is the head.
    Behind(&'a Branch),
    /// Any of these files may be the head, and storage does not say which.
    Undecided(Vec<String>),
}

/// The metadata files of an [`Archive`], sorted by how they relate to one pointer.
#[derive(Debug)]
pub struct Lineage {
    pointer: MetadataFile,
    /// The pointer's file and its ancestors.
    history: HashSet<FileKey>,
    /// The branch that grows from the pointer's file. If several do, this is the one with the
    /// highest version, and the others are side branches.
    continuation: Option<Branch>,
    side_branches: Vec<SideBranch>,
    /// The newest file of each other table or view, and every file that cannot be read.
    pub strangers: Vec<Stranger>,
    /// The head that someone has chosen by hand, if that choice gave up the pointer's file.
    chosen_instead: Option<String>,
}

/// Whether `file` was written after `than`. Views have no such timestamp, so this is false for
/// them.
fn is_newer(file: &Document, than: &Document) -> bool {
    match (file, than) {
        (Document::Table(file), Document::Table(than)) => {
            file.last_updated_ms() > than.last_updated_ms()
        }
        _ => false,
    }
}

impl Lineage {
    /// The file that this lineage was traced from.
    pub fn pointer(&self) -> &MetadataFile {
        &self.pointer
    }

    /// Whether `path` is the pointer's file, however its folder is spelled.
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
        let on_side_branches = self
            .side_branches
            .iter()
            .flat_map(|branch| &branch.files)
            .map(FileKey::as_str);
        self.continuation
            .iter()
            .flat_map(Branch::files)
            .chain(on_side_branches)
    }

    /// The paths of the side branches that have only one file.
    ///
    /// A crash in the middle of a commit leaves such a file. So does a database restore that loses
    /// one commit, if the table is written to before it is recovered.
    pub fn dead_ends(&self) -> impl Iterator<Item = &str> {
        self.side_branches
            .iter()
            .filter(|branch| branch.files.len() == 1)
            .map(|branch| branch.tip.as_str())
    }

    /// The dead ends that Nunatak wrote, as their names show.
    pub(crate) fn stray_commits(&self) -> impl Iterator<Item = &str> {
        self.dead_ends().filter(|file| CommitId::of(file).is_some())
    }

    /// Says whether the pointer is current, is behind, or cannot be judged because of a fork.
    pub fn standing(&self) -> Standing<'_> {
        let mut candidates: Vec<_> = self
            .side_branches
            .iter()
            .filter(|branch| self.may_hold_head(branch))
            .map(|branch| branch.tip.clone())
            .collect();
        match &self.continuation {
            Some(continuation) => {
                if candidates.is_empty() {
                    return Standing::Behind(continuation);
                }
                candidates.insert(0, continuation.tip.path.clone());
            }
            None => {
                candidates.extend(self.chosen_instead.clone());
                if candidates.is_empty() {
                    return Standing::Current;
                }
                candidates.insert(0, self.pointer.path.clone());
            }
        }
        Standing::Undecided(candidates)
    }

    /// Whether the tip of a side branch may be the table's true head.
    fn may_hold_head(&self, branch: &SideBranch) -> bool {
        // A file that has a successor was committed for certain.
        if branch.files.len() > 1 {
            return true;
        }
        // If another head was chosen in the pointer's place, what has grown from that head shows
        // up as a side branch, and counts whatever its length.
        if self.chosen_instead.is_some() {
            return true;
        }
        // A single file counts if the continuation has not got past its version. For a view it
        // always counts, because nothing says which of two files the next one was built on.
        self.continuation.as_ref().is_some_and(|continuation| {
            version_of(&branch.tip) >= version_of(&continuation.tip.path)
                || continuation.tip.document.kind() == Kind::View
        })
    }

    /// Returns all the files that may be the head, or `None` if only the pointer's file can be.
    ///
    /// This is for a lineage from [`Self::of_each`], whose pointer is a guess. It is stricter than
    /// [`Self::standing`], since a dead end whose version is no lower is as good a guess.
    pub fn rival_heads(&self) -> Option<Vec<String>> {
        let rivals: Vec<&str> = match self.standing() {
            Standing::Undecided(candidates) => return Some(candidates),
            Standing::Behind(branch) => vec![branch.tip.path.as_str()],
            Standing::Current => self
                .dead_ends()
                .filter(|file| version_of(file) >= version_of(&self.pointer.path))
                .collect(),
        };
        if rivals.is_empty() {
            return None;
        }
        let mut heads = vec![self.pointer.path.clone()];
        heads.extend(rivals.into_iter().map(str::to_owned));
        Some(heads)
    }

    /// Whether every file in the history has a higher version than `file`.
    pub fn starts_after(&self, file: &str) -> bool {
        self.history
            .iter()
            .all(|key| key.version() > version_of(file))
    }

    /// The newest file of each other table that has been written to later than the pointer's file.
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
    /// The reason that the file cannot be read, if it cannot.
    pub fn problem(&self) -> Option<&Error> {
        self.document.as_ref().err()
    }
}
