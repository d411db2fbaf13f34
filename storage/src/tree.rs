//! Storage as a tree of folders, for catalogs whose only record is the files themselves.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt, future, stream};
use object_store::{ObjectMeta, ObjectStoreExt, PutMode};

use crate::storage::key_of;
use crate::{Error, Location, Result, Storage, local};

/// An object store has no empty folders, so a file of this name keeps one in being.
const FOLDER_MARKER: &str = ".nunatak-folder";
const MARKERS_PRUNED: usize = 16;
const EXCLUSIVE_ATTEMPTS: u32 = 3;
const EXCLUSIVE_PAUSE: Duration = Duration::from_millis(100);

/// The names directly in a folder.
#[derive(Debug, Default)]
pub struct Children {
    pub folders: Vec<String>,
    pub files: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct DatedFile {
    pub file: Location,
    /// By the store's clock, in microseconds since 1970.
    pub modified_us: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Exclusive {
    Created,
    /// The file exists, with other content.
    Taken,
    /// The write may have happened, or may yet.
    Unknown(String),
}

impl Storage {
    /// `None` if there is no such folder.
    pub async fn children(&self, folder: &Location) -> Result<Option<Children>> {
        let real = self.resolve(folder)?;
        if let Some(path) = real.local_path() {
            return local::off_thread(path, read_folder).await;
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
        let exists = !listing.common_prefixes.is_empty() || !listing.objects.is_empty();
        // Hadoop marks a folder with an object whose key ends in a slash, which is listed as the folder itself.
        let name = |child: &object_store::path::Path| {
            child
                .filename()
                .filter(|_| *child != key)
                .map(str::to_owned)
        };
        let files = listing
            .objects
            .iter()
            .filter_map(|object| name(&object.location));
        Ok(exists.then(|| Children {
            folders: listing.common_prefixes.iter().filter_map(name).collect(),
            files: files.filter(|file| file != FOLDER_MARKER).collect(),
        }))
    }

    /// Text that changes whenever the file does, or `None` if there is no such file.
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

    /// Up to `limit` of the files below a folder that are older than `reference`, by the store's own clock.
    /// None of them is reached through a link.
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
            .try_filter_map(|found| future::ok((found.modified_us < cutoff).then_some(found.file)));
        older.take(limit).try_collect().await
    }

    /// The files anywhere below a folder. None of them is reached through a link.
    pub fn dated_files(&self, folder: &Location) -> Result<BoxStream<'_, Result<DatedFile>>> {
        let folder = self.resolve(folder)?;
        let store = self.store(&folder, "list")?;
        if let Some(path) = folder.local_path() {
            return Ok(walk(path.to_owned()).boxed());
        }
        let root = folder.root().to_owned();
        let listing = store
            .list(Some(&key_of(&folder)?))
            .map_err(move |error| Error::from_store(&folder, &error));
        let dated = move |found: ObjectMeta| {
            let file = Location::parse(&format!("{root}/{}", found.location)).ok();
            let usable = file.filter(|file| self.resolve(file).is_ok());
            future::ok(usable.map(|file| DatedFile {
                file,
                modified_us: found.last_modified.timestamp_micros(),
            }))
        };
        Ok(listing.try_filter_map(dated).boxed())
    }

    /// Writes a file unless it exists. An `Err` means that it was not written, for certain.
    ///
    /// A repeated write can clash with its own success, so every failure is settled by reading the file. If
    /// there is none, a write may still be on its way, and only another attempt can tell.
    pub async fn create_exclusively(&self, file: &Location, content: Bytes) -> Result<Exclusive> {
        let store = self.store(file, "write")?;
        let key = self.file_key(file)?;
        let mut cause = String::new();
        for attempt in 0..EXCLUSIVE_ATTEMPTS {
            tokio::time::sleep(EXCLUSIVE_PAUSE * attempt).await;
            let Err(error) = store
                .put_opts(&key, content.clone().into(), PutMode::Create.into())
                .await
            else {
                return Ok(Exclusive::Created);
            };
            match (
                Error::from_store(file, &error),
                self.read(file, content.len()).await,
            ) {
                (_, Ok(found)) if found == content => return Ok(Exclusive::Created),
                (_, Ok(_) | Err(Error::TooLarge { .. })) => return Ok(Exclusive::Taken),
                (error @ Error::Denied { .. }, Err(Error::NotFound(_))) if attempt == 0 => {
                    return Err(error);
                }
                (error, Err(_)) => cause = error.to_string(),
            }
        }
        Ok(Exclusive::Unknown(cause))
    }

    /// Returns false if another caller has just made the same folder.
    pub async fn create_folder(&self, folder: &Location) -> Result<bool> {
        let real = self.resolve_for_table(folder)?;
        if let Some(path) = real.local_path() {
            return local::off_thread(path, local::create_new_folder).await;
        }
        if let Some(folders) = self.real_folders() {
            return folders.create_folder(&real).await;
        }
        let unique = format!("{:032x}\n", fastrand::u128(..));
        match self
            .create_exclusively(&real.join(FOLDER_MARKER)?, unique.into())
            .await?
        {
            Exclusive::Unknown(cause) => Err(Error::failed(folder, cause)),
            outcome => Ok(outcome == Exclusive::Created),
        }
    }

    /// Removes a folder, with any folders in it, as far as they hold no files.
    pub async fn prune(&self, folder: &Location) -> Result<()> {
        match (self.resolve(folder)?.local_path(), self.real_folders()) {
            (Some(path), _) => local::off_thread(path, local::remove_empty_folders).await,
            (None, Some(folders)) => folders.remove_empty_folders(folder).await,
            (None, None) => {
                let files = self
                    .files_below(folder, MARKERS_PRUNED + 1, &Default::default())
                    .await?;
                let is_empty = files.len() <= MARKERS_PRUNED
                    && files.iter().all(|file| file.name() == FOLDER_MARKER);
                if is_empty {
                    self.erase(&files).await
                } else {
                    Ok(())
                }
            }
        }
    }

    /// Removes a folder that has no children.
    pub async fn remove_folder(&self, folder: &Location) -> Result<()> {
        self.prune(folder).await?;
        // A hierarchical Azure account has real folders, which are deleted like files.
        if folder.root().starts_with("abfss:") {
            self.erase(std::slice::from_ref(folder)).await
        } else {
            Ok(())
        }
    }
}

/// `object_store`'s own listing follows links, and fails on a loop of them or on a name that it cannot spell.
fn walk(top: PathBuf) -> impl Stream<Item = Result<DatedFile>> {
    let step = |mut pending: Vec<PathBuf>| async move {
        let Some(folder) = pending.pop() else {
            return Ok(None);
        };
        let (files, folders) = local::off_thread(&folder, read_dated).await?;
        pending.extend(folders);
        Result::Ok(Some((stream::iter(files).map(Ok), pending)))
    };
    stream::try_unfold(vec![top], step).try_flatten()
}

/// The plain files and the real folders directly in a folder.
fn read_dated(folder: &Path) -> io::Result<(Vec<DatedFile>, Vec<PathBuf>)> {
    let mut files = Vec::new();
    let mut folders = Vec::new();
    for entry in entries_of(folder)?.into_iter().flatten() {
        let entry = entry?;
        let path = entry.path();
        let facts = match entry.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            facts => facts?,
        };
        if facts.is_dir() {
            folders.push(path);
        } else if facts.is_file()
            && !local::is_reserved_name(&path)
            && let Ok(file) = Location::from_local_path(&path)
        {
            let modified = chrono::DateTime::<chrono::Utc>::from(facts.modified()?);
            files.push(DatedFile {
                file,
                modified_us: modified.timestamp_micros(),
            });
        }
    }
    Ok((files, folders))
}

/// `None` if there is no such folder.
fn entries_of(folder: &Path) -> io::Result<Option<std::fs::ReadDir>> {
    match folder.read_dir() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        entries => entries.map(Some),
    }
}

fn read_folder(folder: &Path) -> io::Result<Option<Children>> {
    let Some(entries) = entries_of(folder)? else {
        return Ok(None);
    };
    let mut children = Children::default();
    for entry in entries {
        let entry = entry?;
        let kind = entry.file_type()?;
        let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
        let names = if is_folder {
            &mut children.folders
        } else {
            &mut children.files
        };
        names.extend(entry.file_name().into_string().ok());
    }
    Ok(Some(children))
}
