//! What local files need beyond an object store: symbolic links, and folders that really exist.
//!
//! The path look-ups here are made inline. They cost less than a hop to a blocking thread would.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Error, Location, Result};

/// The only local folders that the server lets any catalog use.
#[derive(Debug, Clone)]
pub struct LocalFolders {
    allowed: Arc<[Location]>,
    private_files: Arc<[Location]>,
}

impl LocalFolders {
    /// `private_files` are the server's own, such as its database. All paths must be absolute, and need not
    /// exist yet.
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

    /// Whether a real location is or holds a private file, or one named after it, as SQLite's journal is.
    fn is_private(&self, real: &Location) -> bool {
        self.private_files
            .iter()
            .any(|file| real.contains(file) || real.as_str().starts_with(file.as_str()))
    }

    /// As [`Self::resolve`], for a place whose content may leave the server or be deleted.
    pub fn resolve_shareable(&self, location: &Location) -> Result<Location> {
        let real = self.resolve(location)?;
        if self.is_private(&real) {
            return Err(Error::NotAllowed(format!(
                "Location {location} holds the server's own files"
            )));
        }
        Ok(real)
    }

    /// Where `location` really is, provided that this is inside one of the folders.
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

/// Follows the links in the part of the path that exists. Other locations are returned as they are.
fn follow_links(location: &Location) -> Result<Location> {
    let Some(path) = location.local_path() else {
        return Ok(location.clone());
    };
    for existing in path.ancestors() {
        match (existing.canonicalize(), path.strip_prefix(existing)) {
            (Ok(real), Ok(rest)) => return Location::from_local_path(&real.join(rest)),
            (Err(error), _) if error.kind() == ErrorKind::PermissionDenied => {
                return Err(Error::from_transport(location, &error));
            }
            (Err(error), _) if error.kind() != ErrorKind::NotFound => {
                return Err(Error::invalid(location, error));
            }
            _ if existing.is_symlink() => {
                return Err(Error::invalid(location, "it passes through a broken link"));
            }
            _ => {}
        }
    }
    Ok(location.clone())
}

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

/// Returns false if it exists.
pub(crate) fn create_new_folder(folder: &Path) -> io::Result<bool> {
    let parent = folder.parent().unwrap_or(folder);
    create_folders(parent)?;
    match std::fs::create_dir(folder) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        outcome => outcome
            .and_then(|()| std::fs::File::open(parent)?.sync_all())
            .map(|()| true),
    }
}

pub(crate) fn remove_empty_folders(folder: &Path) -> io::Result<()> {
    remove_below(folder, |_, _| false)
}

/// Durably, because a later write syncs only the folders that it creates itself.
pub(crate) fn create_folders(folder: &Path) -> io::Result<()> {
    let missing = folder
        .ancestors()
        .take_while(|ancestor| !ancestor.exists())
        .count();
    std::fs::create_dir_all(folder)?;
    folder
        .ancestors()
        .skip(1)
        .take(missing)
        .try_for_each(|parent| std::fs::File::open(parent)?.sync_all())
}

/// `object_store` keeps names that end in `#` and digits for its unfinished uploads, and hides such files.
pub(crate) fn is_reserved_name(path: &Path) -> bool {
    let suffix = path
        .file_name()
        .and_then(|name| name.to_str()?.split_once('#'));
    suffix.is_some_and(|(_, digits)| {
        !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
    })
}

/// Removes from a folder that is being purged all that a listing cannot handle: links, which it would
/// follow, entries that it cannot name, and empty folders, the given one included.
pub(crate) fn remove_unlistable(folder: &Path) -> io::Result<()> {
    remove_below(folder, |path, kind| {
        !kind.is_file() || is_reserved_name(path) || Location::from_local_path(path).is_err()
    })
}

/// Removes the chosen entries, and then every folder that is empty.
fn remove_below(folder: &Path, is_chosen: fn(&Path, std::fs::FileType) -> bool) -> io::Result<()> {
    let entries = match folder.read_dir() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(());
        }
        entries => entries?,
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
