//! Reads the files that a table's metadata names, on behalf of one client of that table.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use nunatak_api_spec::delegation::StorageCredential;
use object_store::ObjectStore;

use crate::storage::key_of;
use crate::{Download, Error, Location, Result, Storage};

/// Reads files for one table, and refuses those that belong elsewhere.
///
/// Whoever writes a table's metadata can make it name any file at all. So this reader reaches only
/// what the client's own credentials would: the table's folders, and whatever an upstream catalog
/// has vended a credential for.
pub struct TableReader {
    storage: Arc<Storage>,
    folders: Vec<Location>,
    /// The credentials that an upstream catalog has vended for this table.
    upstream_credentials: Vec<StorageCredential>,
    /// The stores that use those credentials, keyed by the credential's prefix and the bucket.
    upstream_stores: Mutex<HashMap<(String, String), Arc<dyn ObjectStore>>>,
}

impl Clone for TableReader {
    fn clone(&self) -> Self {
        Self::new(
            Arc::clone(&self.storage),
            self.folders.clone(),
            self.upstream_credentials.clone(),
        )
    }
}

impl TableReader {
    /// Makes a reader for the table that owns `folders`. `lent` holds any credentials that an
    /// upstream catalog has vended for the table.
    pub fn new(
        storage: Arc<Storage>,
        folders: Vec<Location>,
        lent: Vec<StorageCredential>,
    ) -> Self {
        Self {
            storage,
            folders,
            upstream_credentials: lent,
            upstream_stores: Mutex::default(),
        }
    }

    /// The table's folders.
    pub fn folders(&self) -> &[Location] {
        &self.folders
    }

    /// Reads a whole file of at most `limit` bytes. It uses an upstream's credential if one covers
    /// the path, and otherwise the catalog's own storage.
    pub async fn read(&self, path: &str, limit: usize) -> Result<Bytes> {
        self.download(path, limit).await?.bytes().await
    }

    /// Begins to read a file as [`Self::read`] does.
    pub async fn download(&self, path: &str, limit: usize) -> Result<Download> {
        let file = Location::parse(path)?;
        if let Some(store) = self.upstream_store(path, &file)? {
            return Download::start(store.as_ref(), &key_of(&file)?, &file, limit).await;
        }
        self.storage.download(&self.locate(&file)?, limit).await
    }

    /// Whether the table's files are on a file system of this machine.
    pub fn is_local(&self) -> bool {
        self.storage.cloud().is_none()
    }

    /// Returns a file's real location, provided that this lies inside the table's folders.
    pub fn locate(&self, file: &Location) -> Result<Location> {
        let real = self.storage.resolve_for_table(file)?;
        let mut folders = self
            .folders
            .iter()
            .filter_map(|folder| self.storage.resolve(folder).ok());
        if folders.any(|folder| folder.contains(&real) && folder != real) {
            Ok(real)
        } else {
            Err(Error::NotAllowed(format!(
                "File {file} is outside the table's folders"
            )))
        }
    }

    /// Returns a store that uses the upstream's credential with the longest prefix that matches the
    /// file, or `None` if no prefix does. A prefix may match either the `path` as the metadata
    /// spells it, or the canonical location.
    fn upstream_store(&self, path: &str, file: &Location) -> Result<Option<Arc<dyn ObjectStore>>> {
        let Some(cloud) = self.storage.cloud() else {
            return Ok(None);
        };
        let matching = self.upstream_credentials.iter().filter(|credential| {
            let covers = path.starts_with(&credential.prefix)
                || file.as_str().starts_with(&credential.prefix);
            covers && cloud.acts_with(&credential.config)
        });
        let Some(credential) = matching.max_by_key(|credential| credential.prefix.len()) else {
            return Ok(None);
        };
        cloud.check_location(file)?;

        let mut stores = self
            .upstream_stores
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let key = (credential.prefix.clone(), file.root().to_owned());
        if let Some(store) = stores.get(&key) {
            return Ok(Some(Arc::clone(store)));
        }
        let store = Arc::clone(cloud).open(file, Some(&credential.config))?;
        stores.insert(key, Arc::clone(&store));
        Ok(Some(store))
    }
}
