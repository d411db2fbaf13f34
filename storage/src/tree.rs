//! Treats storage as a tree of folders, for catalogs whose only record is the files themselves and
//! for jobs that walk a table's files.
//!
//! Most operations have three cases. Local files use the `local` module. A remote file system such
//! as HDFS has real folders too. An object store has only keys, so a folder exists there as long as
//! some key starts with its name.

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, future};
use object_store::{ObjectMeta, ObjectStoreExt, PutMode};

use crate::storage::key_of;
use crate::{Error, Location, Result, Storage, local, odd_keys};

/// An object store has no empty folders, so a file of this name is written to make one exist.
const FOLDER_MARKER: &str = ".nunatak-folder";
/// Pruning leaves a folder alone if it has more marker files below it than this.
const MAX_MARKERS_TO_PRUNE: usize = 16;
const EXCLUSIVE_ATTEMPTS: u32 = 3;
/// The pause before each repeat of an exclusive write grows by this much.
const EXCLUSIVE_PAUSE: Duration = Duration::from_millis(100);

/// The names of the folders and files that are directly in a folder.
#[derive(Debug, Default)]
pub struct Children {
    pub folders: Vec<String>,
    pub files: Vec<String>,
}

/// A file, and when it was last modified.
#[derive(Debug, Clone)]
pub struct DatedFile {
    pub file: Location,
    /// The time by the store's clock, in microseconds since 1970.
    pub modified_us: i64,
}

/// One entry in a listing of all that lies below a folder.
#[derive(Debug, Clone)]
pub enum Listed {
    File(DatedFile),
    /// A file that can be neither read nor deleted, because its path is not a valid [`Location`].
    /// The text is that path, for messages.
    Unreachable(String),
}

impl Listed {
    pub(crate) fn unreachable(path: &str) -> Self {
        Self::Unreachable(odd_keys::readable(path))
    }
}

/// The outcome of [`Storage::create_exclusively`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Exclusive {
    /// The file now exists with the given content.
    Created,
    /// The file already exists with other content.
    Taken,
    /// The write may have happened, or may still happen. The text describes the last failure.
    Unknown(String),
}

impl Storage {
    /// Lists the names directly in a folder, or returns `None` if there is no such folder.
    pub async fn children(&self, folder: &Location) -> Result<Option<Children>> {
        let real = self.resolve(folder)?;
        if let Some(path) = real.local_path() {
            return local::off_thread(path, local::read_children).await;
        }
        if let Some(folders) = self.real_folders() {
            return folders.children(&real).await;
        }
        let key = key_of(&real)?;
        let listing = self
            .store(&real, "list")?
            .list_with_delimiter(Some(&key))
            .await;
        let listing = listing.map_err(|error| Error::from_store(folder, &error))?;
        if listing.common_prefixes.is_empty() && listing.objects.is_empty() {
            return Ok(None);
        }
        let name_of = |child: &object_store::path::Path| {
            // Hadoop marks a folder with an object whose key ends in a slash. That object is listed
            // under the folder's own key, and is not a child.
            if *child == key {
                return None;
            }
            let name = child.filename()?;
            (!odd_keys::is_respelled(name)).then(|| name.to_owned())
        };
        let folders = listing.common_prefixes.iter().filter_map(name_of).collect();
        let files = listing
            .objects
            .iter()
            .filter_map(|object| name_of(&object.location))
            .filter(|name| name != FOLDER_MARKER)
            .collect();
        Ok(Some(Children { folders, files }))
    }

    /// Returns text that changes whenever the file does, or `None` if there is no such file.
    pub async fn stamp(&self, file: &Location) -> Result<Option<String>> {
        let found = self.store(file, "head")?.head(&self.file_key(file)?).await;
        match found.map_err(|error| Error::from_store(file, &error)) {
            Ok(meta) => Ok(Some(format!(
                "{} {} {}",
                meta.e_tag.unwrap_or_default(),
                meta.size,
                meta.last_modified
            ))),
            Err(Error::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Lists up to `limit` of the files below a folder that are older than the file `reference`.
    /// Both times come from the store's own clock. No symbolic link is followed.
    pub async fn files_older_than(
        &self,
        reference: &Location,
        folder: &Location,
        limit: usize,
    ) -> Result<Vec<Location>> {
        let found = self
            .store(reference, "head")?
            .head(&self.file_key(reference)?)
            .await;
        let cutoff = found
            .map_err(|error| Error::from_store(folder, &error))?
            .last_modified
            .timestamp_micros();
        let older = self
            .dated_files(folder)?
            .try_filter(|found| future::ready(found.modified_us < cutoff))
            .map_ok(|found| found.file);
        older.take(limit).try_collect().await
    }

    /// Lists the files anywhere below a folder, with their times. No symbolic link is followed, and
    /// a file whose name is not a valid location is left out.
    pub fn dated_files(&self, folder: &Location) -> Result<BoxStream<'_, Result<DatedFile>>> {
        let files = self.listing(folder)?.try_filter_map(|listed| {
            future::ok(match listed {
                Listed::File(file) => Some(file),
                Listed::Unreachable(_) => None,
            })
        });
        Ok(files.boxed())
    }

    /// Works like [`Self::dated_files`], and also names the files that it leaves out.
    pub fn listing(&self, folder: &Location) -> Result<BoxStream<'_, Result<Listed>>> {
        let folder = self.resolve(folder)?;
        let store = self.store(&folder, "list")?;
        if let Some(path) = folder.local_path() {
            return Ok(local::walk(path.to_owned()).boxed());
        }
        let root = folder.root().to_owned();
        let listing = store
            .list(Some(&key_of(&folder)?))
            .map_err(move |error| Error::from_store(&folder, &error));
        let dated = move |found: ObjectMeta| {
            let path = format!("{root}/{}", found.location);
            let Ok(file) = Location::parse(&path) else {
                return future::ok(Some(Listed::unreachable(&path)));
            };
            let is_allowed = self.resolve(&file).is_ok();
            let modified_us = found.last_modified.timestamp_micros();
            future::ok(is_allowed.then_some(Listed::File(DatedFile { file, modified_us })))
        };
        Ok(listing.try_filter_map(dated).boxed())
    }

    /// Writes a file unless it exists. An `Err` means that the file was certainly not written.
    ///
    /// A write that is retried can clash with its own first attempt, so after every failure the
    /// file is read to see whose content it has. If there is no file, a write may still be on its
    /// way to the store, and only another attempt can tell.
    pub async fn create_exclusively(&self, file: &Location, content: Bytes) -> Result<Exclusive> {
        let store = self.store(file, "write")?;
        let key = self.file_key(file)?;
        let mut cause = String::new();
        for attempt in 0..EXCLUSIVE_ATTEMPTS {
            tokio::time::sleep(EXCLUSIVE_PAUSE * attempt).await;
            let written = store
                .put_opts(&key, content.clone().into(), PutMode::Create.into())
                .await;
            let write_error = match written {
                Ok(_) => return Ok(Exclusive::Created),
                Err(error) => Error::from_store(file, &error),
            };
            // Only on the first attempt is it certain that no earlier write is still on its way.
            let refused_outright = attempt == 0 && matches!(write_error, Error::Denied { .. });
            match self.read(file, content.len()).await {
                Ok(found) if found == content => return Ok(Exclusive::Created),
                Ok(_) | Err(Error::TooLarge { .. }) => return Ok(Exclusive::Taken),
                Err(Error::NotFound(_)) if refused_outright => return Err(write_error),
                Err(_) => cause = write_error.to_string(),
            }
        }
        Ok(Exclusive::Unknown(cause))
    }

    /// Creates a folder, and returns false if another caller has already created it. On an object
    /// store, that is known only from the marker file that this method writes.
    pub async fn create_folder(&self, folder: &Location) -> Result<bool> {
        let real = self.resolve_for_table(folder)?;
        if let Some(path) = real.local_path() {
            return local::off_thread(path, local::create_new_folder).await;
        }
        if let Some(folders) = self.real_folders() {
            return folders.create_folder(&real).await;
        }
        // Random content tells this caller's marker from that of any other.
        let unique = format!("{:032x}\n", fastrand::u128(..));
        let marker = real.join(FOLDER_MARKER)?;
        match self.create_exclusively(&marker, unique.into()).await? {
            Exclusive::Created => Ok(true),
            Exclusive::Taken => Ok(false),
            Exclusive::Unknown(cause) => Err(Error::failed(folder, cause)),
        }
    }

    /// Removes a folder and the folders below it, except for those that have a file below them.
    ///
    /// On an object store, it deletes the marker files, and only if there is no other file at all.
    pub async fn prune(&self, folder: &Location) -> Result<()> {
        let real = self.resolve(folder)?;
        if let Some(path) = real.local_path() {
            return local::off_thread(path, local::remove_empty_folders).await;
        }
        if self.real_folders().is_some() {
            return self.remove_empty_remote_folders(folder).await;
        }
        let files = self
            .files_below(folder, MAX_MARKERS_TO_PRUNE + 1, &HashSet::new())
            .await?;
        let saw_all_files = files.len() <= MAX_MARKERS_TO_PRUNE;
        if saw_all_files && files.iter().all(|file| file.name() == FOLDER_MARKER) {
            self.erase(&files).await?;
            self.remove_empty_remote_folders(folder).await?;
        }
        Ok(())
    }

    /// Removes a folder that has no children.
    pub async fn remove_folder(&self, folder: &Location) -> Result<()> {
        self.prune(folder).await?;
        // On an Azure account without real folders, Hadoop marks one with a blob of its name.
        if folder.root().starts_with("abfss:") {
            self.erase(std::slice::from_ref(folder)).await
        } else {
            Ok(())
        }
    }
}
