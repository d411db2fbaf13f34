//! The metadata files that storage holds, and the notes that lie among them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use nunatak_storage::{Location, Storage};

use super::note::Note;
use crate::{ErrorKind, Result, is_metadata_file};

/// A file of this ending beside a metadata file says that its commit was refused.
pub(crate) const REFUSED_ENDING: &str = ".refused";
/// Writers put a UUID in a file's name, so a name this long tells a file however its folder is spelled.
const TELLING_NAME_LENGTH: usize = 32;
/// Anyone who can write to a table can write notes, so only so many folders are looked into.
const MOST_FOLDERS: usize = 100;

/// What a metadata file is known by, in a listing and in another file's log.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct FileKey(String);

impl FileKey {
    pub fn of(path: &str) -> Self {
        let name = path.rsplit('/').next().unwrap_or(path);
        match Location::parse(path) {
            Ok(file) if name.len() < TELLING_NAME_LENGTH => Self(file.key().to_owned()),
            _ => Self(name.to_owned()),
        }
    }

    /// For the text of a key that a note holds.
    pub fn from_text(text: &str) -> Self {
        Self(text.to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Debug, Default)]
pub struct Archive {
    files: BTreeMap<FileKey, Location>,
    refused: HashSet<FileKey>,
    known_notes: HashSet<String>,
    unread_notes: Vec<Location>,
    pub(super) notes: Vec<Note>,
    listed_folders: BTreeSet<Location>,
}

impl Archive {
    /// The folder that holds a metadata file, and any to which the table has moved since.
    pub async fn around(storage: &Storage, file: &str) -> Result<Self> {
        match Location::parse(file)?.parent() {
            Some(folder) => Self::of_folder(storage, folder).await,
            None => Ok(Self::default()),
        }
    }

    pub async fn of_folder(storage: &Storage, folder: Location) -> Result<Self> {
        let mut archive = Self::default();
        archive.list(storage, folder).await?;
        archive.follow_notes(storage).await?;
        Ok(archive)
    }

    /// Takes in any file of a listing. [`Self::follow_notes`] has to come after the last.
    pub(crate) fn add(&mut self, file: &Location) {
        let name = file.name();
        if let Some(refused) = file.as_str().strip_suffix(REFUSED_ENDING) {
            self.refused.insert(FileKey::of(refused));
        } else if Note::has_name(name) {
            if self.known_notes.insert(name.to_owned()) {
                self.unread_notes.push(file.clone());
            }
        } else if is_metadata_file(name) && !name.starts_with('.') {
            self.files.insert(FileKey::of(file.as_str()), file.clone());
        }
    }

    async fn list(&mut self, storage: &Storage, folder: Location) -> Result<()> {
        if self.listed_folders.len() < MOST_FOLDERS && self.listed_folders.insert(folder.clone()) {
            let names = storage.children(&folder).await?.unwrap_or_default().files;
            names
                .iter()
                .filter_map(|name| folder.join(name).ok())
                .for_each(|file| self.add(&file));
        }
        Ok(())
    }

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
            if let Some(folder) = folder.filter(|folder| storage.resolve(folder).is_ok()) {
                self.list(storage, folder).await?;
            }
            self.notes.push(note);
        }
        Ok(())
    }

    pub(super) fn get(&self, key: &FileKey) -> Option<&Location> {
        self.files.get(key)
    }

    /// Without those of refused commits.
    pub(super) fn keys(&self) -> impl Iterator<Item = &FileKey> {
        self.files.keys().filter(|key| !self.refused.contains(*key))
    }
}
