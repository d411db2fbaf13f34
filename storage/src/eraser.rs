//! The operations that destroy files. They are kept apart from [`Storage`], so that code which only
//! needs to read and create files cannot call them.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::sync::Arc;

use bytes::Bytes;
use object_store::ObjectStoreExt;

use crate::storage::count_operation;
use crate::{Error, Location, Result, Storage, local};

/// The permission to delete, move and overwrite a catalog's files.
///
/// Making an eraser consumes a `Storage` that nobody shares yet. All other code gets an
/// `Arc<Storage>` from [`Self::storage`], and so cannot make an eraser of its own.
pub struct Eraser(Arc<Storage>);

impl Eraser {
    /// Takes ownership of a storage that has just been opened.
    pub fn new(storage: Storage) -> Self {
        Self(Arc::new(storage))
    }

    /// Makes an eraser from a storage that is already shared.
    #[deprecated(note = "it lets anyone delete who can read; use `Eraser::new`")]
    pub fn of_shared(storage: Arc<Storage>) -> Self {
        Self(storage)
    }

    /// Returns the storage, to be shared with code that reads and creates files.
    pub fn storage(&self) -> &Arc<Storage> {
        &self.0
    }

    /// Deletes files. A file that is already gone is not an error.
    pub async fn delete(&self, files: &[Location]) -> Result<()> {
        if self.0.cloud().is_some() || files.is_empty() {
            return self.0.erase(files).await;
        }
        // `object_store` starts a task and syncs a folder for each local file. That takes long, and
        // on a busy machine it leaves hundreds of threads behind, each with memory of its own.
        count_operation("delete");
        let storage = Arc::clone(&self.0);
        let files = files.to_vec();
        let erased = tokio::task::spawn_blocking(move || storage.erase_local(&files)).await;
        erased.map_err(|error| Error::failed("local files", error))?
    }

    /// Lists up to `limit` of the files below a folder that is being emptied, apart from those in
    /// `except`.
    ///
    /// Call it, and delete what it returns, until it returns nothing. It removes the symbolic links
    /// and the empty folders that it finds.
    pub async fn next_files_to_purge(
        &self,
        folder: &Location,
        limit: usize,
        except: &HashSet<Location>,
    ) -> Result<Vec<Location>> {
        self.0.next_files_to_erase(folder, limit, except).await
    }

    /// Writes a file whole, whether or not it exists.
    pub async fn replace(&self, file: &Location, content: Bytes) -> Result<()> {
        self.0.overwrite(file, content).await
    }

    /// Moves a file within its bucket. An object store copies it and then deletes the original.
    pub async fn move_file(&self, from: &Location, to: &Location) -> Result<()> {
        self.0.rename(from, to).await
    }
}

impl Storage {
    /// Deletes local files durably, and blocks while it does.
    fn erase_local(&self, files: &[Location]) -> Result<()> {
        let real: Vec<_> = files
            .iter()
            .map(|file| self.resolve(file))
            .collect::<Result<_>>()?;
        let mut folders = HashSet::new();
        for path in real.iter().filter_map(Location::local_path) {
            match std::fs::remove_file(path) {
                Ok(()) => folders.extend(path.parent()),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(Error::from_transport(path.display(), &error)),
            }
        }
        for folder in folders {
            match local::sync_folder(folder) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(Error::from_transport(folder.display(), &error));
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn overwrite(&self, file: &Location, content: Bytes) -> Result<()> {
        let store = self.store(file, "write")?;
        let written = store.put(&self.file_key(file)?, content.into()).await;
        written.map_err(|error| Error::from_store(file, &error))?;
        Ok(())
    }

    async fn rename(&self, from: &Location, to: &Location) -> Result<()> {
        let store = self.store(from, "rename")?;
        let from_key = self.file_key(from)?;
        let to_key = self.file_key(to)?;
        let moved = store.rename(&from_key, &to_key).await;
        moved.map_err(|error| Error::from_store(from, &error))
    }

    #[deprecated(note = "use `Eraser::delete`")]
    pub async fn delete(&self, files: &[Location]) -> Result<()> {
        self.erase(files).await
    }

    #[deprecated(note = "use `Eraser::next_files_to_purge`")]
    pub async fn next_files_to_purge(
        &self,
        folder: &Location,
        limit: usize,
        except: &HashSet<Location>,
    ) -> Result<Vec<Location>> {
        self.next_files_to_erase(folder, limit, except).await
    }

    #[deprecated(note = "use `Eraser::replace`")]
    pub async fn replace(&self, file: &Location, content: Bytes) -> Result<()> {
        self.overwrite(file, content).await
    }

    #[deprecated(note = "use `Eraser::move_file`")]
    pub async fn move_file(&self, from: &Location, to: &Location) -> Result<()> {
        self.rename(from, to).await
    }
}
