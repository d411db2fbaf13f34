//! What local files need beyond an object store: the operator's list of folders, symbolic links,
//! and folders that really exist.
//!
//! Symbolic links are resolved on the calling thread, since that costs less than a hop to a
//! blocking thread would. Work on whole folders goes through [`off_thread`].

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use crate::{Children, DatedFile, Error, Listed, Location, Result};

/// The only local folders that the server lets any catalog use.
#[derive(Debug, Clone)]
pub struct LocalFolders {
    allowed: Arc<[Location]>,
    private_files: Arc<[Location]>,
}

impl LocalFolders {
    /// Allows the folders in `allowed`. `private_files` are the server's own files, such as its
    /// database, which no table may own. All paths must be absolute, and need not exist yet.
    pub fn new(allowed: &[PathBuf], private_files: &[PathBuf]) -> Result<Self> {
        let resolve = |paths: &[PathBuf]| {
            paths
                .iter()
                .map(|path| follow_links(&Location::from_local_path(path)?))
                .collect::<Result<_>>()
        };
        Ok(Self {
            allowed: resolve(allowed)?,
            private_files: resolve(private_files)?,
        })
    }

    /// Whether a real location is a private file or contains one. A path that starts with a private
    /// file's path counts too, which covers SQLite's journal.
    fn is_private(&self, real: &Location) -> bool {
        self.private_files
            .iter()
            .any(|file| real.contains(file) || real.as_str().starts_with(file.as_str()))
    }

    /// Works like [`Self::resolve`], but also refuses the server's private files. Use it for a
    /// location whose content may leave the server or be deleted.
    pub fn resolve_shareable(&self, location: &Location) -> Result<Location> {
        let real = self.resolve(location)?;
        if self.is_private(&real) {
            return Err(Error::NotAllowed(format!(
                "Location {location} holds the server's own files"
            )));
        }
        Ok(real)
    }

    /// Follows the symbolic links in `location`, and returns the result if it lies inside one of
    /// the allowed folders.
    pub fn resolve(&self, location: &Location) -> Result<Location> {
        let real = follow_links(location)?;
        if self.allowed.iter().any(|folder| folder.contains(&real)) {
            return Ok(real);
        }
        Err(Error::NotAllowed(format!(
            "Location {location} is outside the local folders that this server may use; \
             an operator can add it to NUNATAK_ALLOW_PATHS"
        )))
    }
}

/// Follows the symbolic links in the part of a local path that exists. A remote location is
/// returned as it is.
fn follow_links(location: &Location) -> Result<Location> {
    let Some(path) = location.local_path() else {
        return Ok(location.clone());
    };
    for existing in path.ancestors() {
        match existing.canonicalize() {
            Ok(real) => {
                if let Ok(rest) = path.strip_prefix(existing) {
                    return Location::from_local_path(&real.join(rest));
                }
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Err(Error::from_transport(location, &error));
            }
            Err(error) => return Err(Error::invalid(location, error)),
        }
        // A link whose target is missing could lead anywhere once that target has been created.
        if existing.is_symlink() {
            return Err(Error::invalid(location, "it passes through a broken link"));
        }
    }
    Ok(location.clone())
}

/// Runs blocking `work` on a folder, in a thread where it does not hold up other tasks.
pub(crate) async fn off_thread<T: Send + 'static>(
    folder: &Path,
    work: fn(&Path) -> io::Result<T>,
) -> Result<T> {
    let owned = folder.to_owned();
    let outcome = tokio::task::spawn_blocking(move || work(&owned)).await;
    outcome
        .unwrap_or_else(|error| Err(error.into()))
        .map_err(|error| Error::from_transport(folder.display(), &error))
}

/// Durably creates a folder and any missing folders above it. Returns false if the folder exists.
pub(crate) fn create_new_folder(folder: &Path) -> io::Result<bool> {
    let parent = folder.parent().unwrap_or(folder);
    create_folders(parent)?;
    match std::fs::create_dir(folder) {
        Ok(()) => {
            sync_folder(parent)?;
            Ok(true)
        }
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    }
}

/// Removes `folder` and the folders below it, except for those that have a file below them.
pub(crate) fn remove_empty_folders(folder: &Path) -> io::Result<()> {
    remove_below(folder, |_, _| false)
}

/// Creates a folder and any missing folders above it. They are synced here, because a later write
/// syncs only the folders that it creates itself.
pub(crate) fn create_folders(folder: &Path) -> io::Result<()> {
    let missing = folder
        .ancestors()
        .take_while(|ancestor| !ancestor.exists())
        .count();
    std::fs::create_dir_all(folder)?;
    for parent in folder.ancestors().skip(1).take(missing) {
        sync_folder(parent)?;
    }
    Ok(())
}

/// Makes a folder's list of entries survive a power cut.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    std::fs::File::open(folder)?.sync_all()
}

/// Whether a file's name ends in `#` and digits. `object_store` reserves such names for its
/// unfinished uploads, and hides the files.
pub(crate) fn is_reserved_name(path: &Path) -> bool {
    let suffix = path
        .file_name()
        .and_then(|name| name.to_str()?.split_once('#'));
    suffix.is_some_and(|(_, digits)| {
        !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
    })
}

/// Prepares a folder that is being purged for a listing by `object_store`, by removing all that
/// such a listing cannot handle. That means symbolic links, which it would follow, entries that it
/// cannot name, and empty folders, including `folder` itself.
pub(crate) fn remove_unlistable(folder: &Path) -> io::Result<()> {
    remove_below(folder, |path, kind| {
        !kind.is_file() || is_reserved_name(path) || Location::from_local_path(path).is_err()
    })
}

/// Removes the chosen entries anywhere below a folder, and then every folder that is empty.
fn remove_below(folder: &Path, is_chosen: fn(&Path, std::fs::FileType) -> bool) -> io::Result<()> {
    let Some(entries) = entries_of(folder)? else {
        return Ok(());
    };
    for entry in entries {
        let entry = entry?;
        let path = entry.path();
        let kind = entry.file_type()?;
        if kind.is_dir() {
            remove_below(&path, is_chosen)?;
        } else if is_chosen(&path, kind) {
            std::fs::remove_file(path)?;
        }
    }
    match std::fs::remove_dir(folder) {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
        outcome => outcome,
    }
}

/// Lists the plain files anywhere below a folder. The listing of `object_store` is not used, since
/// it follows symbolic links, and fails on a loop of links or on a name that it cannot spell.
pub(crate) fn walk(top: PathBuf) -> impl Stream<Item = Result<Listed>> {
    let step = |mut pending: Vec<PathBuf>| async move {
        let Some(folder) = pending.pop() else {
            return Ok(None);
        };
        let (files, folders) = off_thread(&folder, read_dated).await?;
        pending.extend(folders);
        Result::Ok(Some((stream::iter(files).map(Ok), pending)))
    };
    stream::try_unfold(vec![top], step).try_flatten()
}

/// Returns the plain files and the folders directly in a folder, without any symbolic links.
fn read_dated(folder: &Path) -> io::Result<(Vec<Listed>, Vec<PathBuf>)> {
    let mut files = Vec::new();
    let mut folders = Vec::new();
    let Some(entries) = entries_of(folder)? else {
        return Ok((files, folders));
    };
    for entry in entries {
        let entry = entry?;
        let path = entry.path();
        let metadata = match entry.metadata() {
            // The entry has been deleted since it was listed.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            metadata => metadata?,
        };
        if metadata.is_dir() {
            folders.push(path);
        } else if metadata.is_file() && !is_reserved_name(&path) {
            let modified = chrono::DateTime::<chrono::Utc>::from(metadata.modified()?);
            let modified_us = modified.timestamp_micros();
            files.push(match Location::from_local_path(&path) {
                Ok(file) => Listed::File(DatedFile { file, modified_us }),
                Err(_) => Listed::unreachable(&path.to_string_lossy()),
            });
        }
    }
    Ok((files, folders))
}

/// Lists the names directly in a folder, or returns `None` if there is no such folder. A symbolic
/// link to a folder counts as a folder, and a name that is not UTF-8 is left out.
pub(crate) fn read_children(folder: &Path) -> io::Result<Option<Children>> {
    let Some(entries) = entries_of(folder)? else {
        return Ok(None);
    };
    let mut children = Children::default();
    for entry in entries {
        let entry = entry?;
        let kind = entry.file_type()?;
        let Ok(name) = entry.file_name().into_string() else {
            continue;
        };
        if kind.is_dir() || (kind.is_symlink() && entry.path().is_dir()) {
            children.folders.push(name);
        } else {
            children.files.push(name);
        }
    }
    Ok(Some(children))
}

/// Opens a folder for listing, or returns `None` if there is no such folder.
fn entries_of(folder: &Path) -> io::Result<Option<std::fs::ReadDir>> {
    match folder.read_dir() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        entries => entries.map(Some),
    }
}
