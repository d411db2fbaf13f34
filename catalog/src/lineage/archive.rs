//! Lists the metadata files that storage holds for a table, with the notes that lie among them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures_util::TryStreamExt;
use nunatak_storage::{Location, Storage};

use super::note::Note;
use crate::memory::{Reservation, working};
use crate::pointers::version_of;
use crate::{ErrorKind, Result, is_metadata_file};

/// A file named like a metadata file plus this ending marks that file's commit as refused.
pub(crate) const REFUSED_ENDING: &str = ".refused";
/// A file name of at least this length is taken to hold a UUID, and so to be unique by itself.
const UNIQUE_NAME_LENGTH: usize = 32;
/// Limits how many folders notes can lead to, since anyone who can write to a table can write
/// notes.
const MAX_FOLDERS: usize = 100;
/// What a file takes apart from its path, in the archive and in a lineage that is traced from it.
const BYTES_FOR_EACH_FILE: usize = 500;

/// Identifies a metadata file, so that an entry of a listing can be matched with an entry of a log
/// although the two may spell the folder differently.
///
/// It is the file's name if that is unique. For a short name such as `v3.metadata.json`, it is the
/// path without the scheme and the bucket.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct FileKey(String);

impl FileKey {
    pub fn of(path: &str) -> Self {
        let name = path.rsplit('/').next().unwrap_or(path);
        match Location::parse(path) {
            Ok(file) if name.len() < UNIQUE_NAME_LENGTH => Self(file.key().to_owned()),
            _ => Self(name.to_owned()),
        }
    }

    /// Restores a key that was stored in a note as [`Self::as_str`].
    pub fn from_text(text: &str) -> Self {
        Self(text.to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The version number in the file's name, if it has one.
    pub fn version(&self) -> Option<u64> {
        version_of(&self.0)
    }
}

/// A listing of the metadata files in one or more folders, which may belong to several tables. It
/// holds the files' paths, and not their content.
#[derive(Debug, Default)]
pub struct Archive {
    files: BTreeMap<FileKey, Location>,
    /// The files that are marked as left from a refused commit.
    refused: HashSet<FileKey>,
    /// The names of the notes seen so far, so that one which is listed twice is read once.
    known_notes: HashSet<String>,
    unread_notes: Vec<Location>,
    pub(super) notes: Vec<Note>,
    listed_folders: BTreeSet<Location>,
    memory: Memory,
}

/// What an archive is charged to.
#[derive(Debug)]
struct Memory {
    listing: Reservation,
    listed_bytes: usize,
}

impl Memory {
    /// Waits for more memory if the listing has outgrown what it has.
    async fn grow(&mut self, bytes: usize) -> Result<()> {
        const WHAT: &str = "The listing of the table's metadata files";
        const LONGEST_STEP_BYTES: usize = 64 << 10;
        self.listed_bytes += bytes;
        let held = self.listing.bytes();
        if self.listed_bytes > held {
            // The steps start small, because a recovery keeps the listings of many small tables.
            let step_bytes = held.min(LONGEST_STEP_BYTES).max(self.listed_bytes - held);
            let step = working().extend(step_bytes, held, WHAT).await?;
            self.listing.resize(held + step.bytes());
        }
        Ok(())
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            listing: working().count(0),
            listed_bytes: 0,
        }
    }
}

impl Archive {
    /// Lists the folder that holds a metadata file, and any folder to which a note says that the
    /// table has moved.
    pub async fn around(storage: &Storage, file: &str) -> Result<Self> {
        let mut archive = Self::default();
        if let Some(folder) = Location::parse(file)?.parent() {
            archive.list(storage, folder).await?;
            archive.follow_notes(storage).await?;
        }
        Ok(archive)
    }

    /// Lists `folder`, and any folder to which a note there says that a table has moved.
    pub async fn of_folder(storage: &Storage, folder: Location) -> Result<Self> {
        let mut archive = Self::default();
        archive.list(storage, folder).await?;
        archive.follow_notes(storage).await?;
        Ok(archive)
    }

    /// Adds a file from a listing, and ignores it unless it is a metadata file, a note or the mark
    /// of a refused commit. Call [`Self::follow_notes`] after the last file.
    pub(crate) async fn add(&mut self, file: &Location) -> Result<()> {
        let name = file.name();
        let is_new = if let Some(refused) = file.as_str().strip_suffix(REFUSED_ENDING) {
            self.refused.insert(FileKey::of(refused))
        } else if Note::is_note_name(name) {
            let is_new = self.known_notes.insert(name.to_owned());
            if is_new {
                self.unread_notes.push(file.clone());
            }
            is_new
        } else if is_metadata_file(name) && !name.starts_with('.') {
            self.files
                .insert(FileKey::of(file.as_str()), file.clone())
                .is_none()
        } else {
            false
        };
        if is_new {
            self.memory
                .grow(BYTES_FOR_EACH_FILE + file.as_str().len())
                .await?;
        }
        Ok(())
    }

    /// Adds the files of a folder, unless it has been listed before or the limit is reached.
    async fn list(&mut self, storage: &Storage, folder: Location) -> Result<()> {
        if self.listed_folders.len() >= MAX_FOLDERS {
            return Ok(());
        }
        let is_new = self.listed_folders.insert(folder.clone());
        if !is_new {
            return Ok(());
        }
        // The folder also has every manifest, and an object store's listing of a folder's children is
        // held in memory whole. The other listing comes page by page, but descends into subfolders,
        // which is harmless only in a folder that is meant for metadata.
        let is_on_object_store =
            folder.local_path().is_none() && !folder.as_str().starts_with("hdfs:");
        if is_on_object_store && folder.name() == "metadata" {
            let mut files = storage.dated_files(&folder)?;
            while let Some(found) = files.try_next().await? {
                if found.file.parent().as_ref() == Some(&folder) {
                    self.add(&found.file).await?;
                }
            }
            return Ok(());
        }
        let children = storage.children(&folder).await?.unwrap_or_default();
        for name in &children.files {
            if let Ok(file) = folder.join(name) {
                self.add(&file).await?;
            }
        }
        Ok(())
    }

    /// Reads the notes that have been added, and lists the folders that they lead to. A note that
    /// cannot be read is skipped, unless storage is unavailable.
    pub(crate) async fn follow_notes(&mut self, storage: &Storage) -> Result<()> {
        while let Some(file) = self.unread_notes.pop() {
            let note = match Note::read(storage, &file).await {
                Err(error) if error.kind == ErrorKind::Unavailable => return Err(error),
                Err(_) => continue,
                Ok(note) => note,
            };
            let folder = Location::parse(&note.head)
                .ok()
                .and_then(|head| head.parent());
            if let Some(folder) = folder
                && storage.resolve(&folder).is_ok()
            {
                self.list(storage, folder).await?;
            }
            let abandoned = note.abandoned.iter().flatten();
            let bytes: usize = abandoned
                .map(|key| 2 * (size_of::<String>() + key.len()))
                .sum();
            self.memory.grow(bytes + note.head.len()).await?;
            self.notes.push(note);
        }
        Ok(())
    }

    /// How much of the working memory this listing holds.
    pub fn size_in_memory(&self) -> usize {
        self.memory.listing.bytes()
    }

    pub(super) fn get(&self, key: &FileKey) -> Option<&Location> {
        self.files.get(key)
    }

    /// All the metadata files, except those that are marked as refused.
    pub(super) fn keys(&self) -> impl Iterator<Item = &FileKey> {
        self.files.keys().filter(|key| !self.refused.contains(*key))
    }
}
