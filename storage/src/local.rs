//! What local files need beyond an object store: symbolic links, and folders that really exist.
//!
//! The path look-ups here are made inline. They cost less than a hop to a blocking thread would.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Error, Location, Result};

/// The only local folders that the server lets any catalog use.
#[derive(Debug, Clone)]
pub struct LocalFolders(Arc<[Location]>);

impl LocalFolders {
    /// The folders must be absolute, and need not exist yet.
    pub fn new(folders: &[PathBuf]) -> Result<Self> {
        let resolve = |folder: &PathBuf| follow_links(&Location::from_local_path(folder)?);
        folders.iter().map(resolve).collect::<Result<_>>().map(Self)
    }

    /// Where `location` really is, provided that this is inside one of the folders.
    pub fn resolve(&self, location: &Location) -> Result<Location> {
        let real = follow_links(location)?;
        if self.0.iter().any(|folder| folder.contains(&real)) {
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
    let Some(path) = location.local_path() else { return Ok(location.clone()) };
    for existing in path.ancestors() {
        match (existing.canonicalize(), path.strip_prefix(existing)) {
            (Ok(real), Ok(rest)) => return Location::from_local_path(&real.join(rest)),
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

pub(crate) async fn off_thread(folder: &Path, work: fn(&Path) -> io::Result<()>) -> Result<()> {
    let owned = folder.to_owned();
    let outcome = tokio::task::spawn_blocking(move || work(&owned)).await;
    outcome.unwrap_or_else(|error| Err(error.into())).map_err(|error| Error::failed(folder.display(), error))
}

/// Durably, because a later write syncs only the folders that it creates itself.
pub(crate) fn create_folders(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    std::fs::create_dir_all(folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(|parent| std::fs::File::open(parent)?.sync_all())
}

/// Removes every link and every empty folder at or below `folder`, following no link.
pub(crate) fn remove_links_and_empty_folders(folder: &Path) -> io::Result<()> {
    let entries = match folder.read_dir() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let kind = entry.file_type()?;
        if kind.is_symlink() {
            std::fs::remove_file(entry.path())?;
        } else if kind.is_dir() {
            remove_links_and_empty_folders(&entry.path())?;
        }
    }
    match std::fs::remove_dir(folder) {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
        outcome => outcome,
    }
}
