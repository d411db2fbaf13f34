use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};

use crate::local;
use crate::{Error, LocalFolders, Location, Result};

/// One catalog's storage: the area that it may use, and the store behind that area.
#[derive(Debug)]
pub struct Storage {
    allowed: Vec<Location>,
    local_folders: LocalFolders,
    store: Arc<dyn ObjectStore>,
}

/// A location that passed the checks, and its key in the store.
struct Object {
    location: Location,
    key: Key,
}

impl Storage {
    pub fn local(mut allowed: Vec<Location>, local_folders: LocalFolders) -> Self {
        // An allowed location may itself be reached through a link; both spellings count.
        let real: Vec<_> =
            allowed.iter().filter_map(|location| local_folders.resolve(location).ok()).collect();
        allowed.extend(real);
        allowed.sort();
        allowed.dedup();
        // Without fsync, a durable pointer could name a file that a power cut lost.
        Self { allowed, local_folders, store: Arc::new(LocalFileSystem::new().with_fsync(true)) }
    }

    /// Where `location` really is, provided that the catalog may use it.
    pub fn resolve(&self, location: &Location) -> Result<Location> {
        self.check_allowed(location, location)?;
        let real = self.local_folders.resolve(location)?;
        self.check_allowed(&real, location)?;
        Ok(real)
    }

    /// As [`Self::resolve`], for a place that a table is to own, and that a purge may one day empty.
    pub fn resolve_for_table(&self, location: &Location) -> Result<Location> {
        let real = self.resolve(location)?;
        if self.local_folders.is_private(&real) {
            return Err(Error::NotAllowed(format!("Location {location} holds the server's own files")));
        }
        Ok(real)
    }

    /// Checks that a file read earlier could still be read, as far as that is free: a local file is
    /// looked for, since people move those by hand.
    pub fn check_still_readable(&self, file: &Location) -> Result<()> {
        self.check_allowed(file, file)?;
        match file.local_path().map(std::path::Path::try_exists) {
            Some(Ok(false)) => Err(Error::NotFound(file.to_string())),
            _ => Ok(()),
        }
    }

    pub async fn read(&self, file: &Location, limit: usize) -> Result<Bytes> {
        let key = self.file_key(file)?;
        let found = self.store.get(&key).await.map_err(|error| translate(file, error))?;
        if usize::try_from(found.meta.size).map_or(true, |size| size > limit) {
            return Err(Error::TooLarge { location: file.to_string(), limit });
        }
        found.bytes().await.map_err(|error| translate(file, error))
    }

    /// Writes a new file, durably and whole. It never replaces one.
    pub async fn create(&self, file: &Location, content: Bytes) -> Result<()> {
        let key = self.file_key(file)?;
        let written = self.store.put_opts(&key, content.into(), PutMode::Create.into()).await;
        written.map(drop).map_err(|error| translate(file, error))
    }

    /// Creates the folders above a file, on storage that has folders.
    pub async fn prepare_folder_of(&self, file: &Location) -> Result<()> {
        let real = self.resolve(file)?;
        let Some(folder) = real.local_path().and_then(std::path::Path::parent) else { return Ok(()) };
        local::off_thread(folder, local::create_folders).await
    }

    /// Deletes files. One that is already gone is no error.
    pub async fn delete(&self, files: &[Location]) -> Result<()> {
        let Some(first) = files.first() else { return Ok(()) };
        let keys = files.iter().map(|file| self.file_key(file)).collect::<Result<Vec<_>>>()?;
        let mut outcomes = self.store.delete_stream(stream::iter(keys).map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(translate(first, error)),
            }
        }
        Ok(())
    }

    /// Up to `limit` of the files below a folder that is being emptied. Call it, and delete what it
    /// returns, until it returns nothing; the folder is then gone too.
    ///
    /// Links are removed rather than followed, so nothing outside the folder is ever returned.
    pub async fn next_files_to_purge(&self, folder: &Location, limit: usize) -> Result<Vec<Location>> {
        let Object { location, key } = self.object(folder)?;
        if location != *folder {
            return Err(Error::NotAllowed(format!("Folder {folder} has become a link to another place")));
        }
        if let Some(path) = folder.local_path() {
            local::off_thread(path, local::remove_unlistable).await?;
        }
        let listing = self.store.list(Some(&key)).take(limit).try_collect::<Vec<_>>().await;
        let files = listing.map_err(|error| translate(folder, error))?;
        files.iter().map(|file| Location::parse(&format!("{}/{}", folder.root(), file.location))).collect()
    }

    fn file_key(&self, file: &Location) -> Result<Key> {
        if file.local_path().is_some_and(local::is_reserved_name) {
            return Err(Error::invalid(file, "a local file's name cannot end in '#' and digits"));
        }
        Ok(self.object(file)?.key)
    }

    fn object(&self, location: &Location) -> Result<Object> {
        let real = self.resolve(location)?;
        let key = Key::parse(real.key()).map_err(|error| Error::invalid(location, error))?;
        Ok(Object { location: real, key })
    }

    /// The error names `asked`, so that it does not reveal where a link leads.
    fn check_allowed(&self, location: &Location, asked: &Location) -> Result<()> {
        if self.allowed.iter().any(|area| area.contains(location)) {
            return Ok(());
        }
        let allowed: Vec<_> = self.allowed.iter().map(Location::to_string).collect();
        Err(Error::NotAllowed(format!(
            "Location {asked} is outside the catalog's allowed locations: {}",
            allowed.join(", ")
        )))
    }
}

fn translate(location: &Location, error: object_store::Error) -> Error {
    match error {
        object_store::Error::NotFound { .. } => Error::NotFound(location.to_string()),
        object_store::Error::PermissionDenied { .. } => {
            Error::NotAllowed(format!("The storage denied the server access to {location}"))
        }
        other => Error::failed(location, other),
    }
}
