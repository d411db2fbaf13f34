//! The operations that destroy files.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use object_store::ObjectStoreExt;

use crate::{Error, Location, Result, Storage};

/// The power to delete, move and overwrite a catalog's files.
///
/// Making one uses up a `Storage` that nobody shares yet. Everyone else has an `Arc<Storage>`, and so cannot make one.
pub struct Eraser(Arc<Storage>);

impl Eraser {
    pub fn new(storage: Storage) -> Self {
        Self(Arc::new(storage))
    }

    #[deprecated(note = "it lets anyone delete who can read; use `Eraser::new`")]
    pub fn of_shared(storage: Arc<Storage>) -> Self {
        Self(storage)
    }

    pub fn storage(&self) -> &Arc<Storage> {
        &self.0
    }

    /// A file that is already gone is no error.
    pub async fn delete(&self, files: &[Location]) -> Result<()> {
        self.0.erase(files).await
    }

    /// The next batch of a folder that is being emptied. It removes the links and the empty folders that it meets.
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

    /// Moves a file within its bucket. On an object store that is a copy, and then a delete.
    pub async fn move_file(&self, from: &Location, to: &Location) -> Result<()> {
        self.0.rename(from, to).await
    }
}

impl Storage {
    async fn overwrite(&self, file: &Location, content: Bytes) -> Result<()> {
        let store = self.store(file, "write")?;
        let written = store.put(&self.file_key(file)?, content.into()).await;
        written.map_err(|error| Error::from_store(file, &error))?;
        Ok(())
    }

    async fn rename(&self, from: &Location, to: &Location) -> Result<()> {
        let store = self.store(from, "rename")?;
        let moved = store
            .rename(&self.file_key(from)?, &self.file_key(to)?)
            .await;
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
