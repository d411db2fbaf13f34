//! Reads the files that a table's metadata names, on behalf of one of its readers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use nunatak_api_spec::delegation::StorageCredential;
use object_store::ObjectStore;

use crate::storage::{key_of, read_whole};
use crate::{Error, Location, Result, Storage};

/// Metadata can name any file at all, so this reaches only what the reader's own credentials would.
pub struct TableReader {
    storage: Arc<Storage>,
    folders: Vec<Location>,
    /// What an upstream has given for this reader.
    lent: Vec<StorageCredential>,
    /// By the credential's prefix and the location's root.
    lent_stores: Mutex<HashMap<(String, String), Arc<dyn ObjectStore>>>,
}

impl TableReader {
    pub fn new(
        storage: Arc<Storage>,
        folders: Vec<Location>,
        lent: Vec<StorageCredential>,
    ) -> Self {
        Self {
            storage,
            folders,
            lent,
            lent_stores: Mutex::default(),
        }
    }

    pub async fn read(&self, path: &str, limit: usize) -> Result<Bytes> {
        let file = Location::parse(path)?;
        if let Some(store) = self.lent_store(path, &file)? {
            return read_whole(store.as_ref(), &key_of(&file)?, &file, limit).await;
        }
        self.storage.read(&self.locate(&file)?, limit).await
    }

    /// Where a file really is, provided that this is inside the table's folders.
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

    fn lent_store(&self, path: &str, file: &Location) -> Result<Option<Arc<dyn ObjectStore>>> {
        let reaching = self.lent.iter().filter(|lent| {
            [path, file.as_str()]
                .iter()
                .any(|spelled| spelled.starts_with(&lent.prefix))
        });
        let Some((cloud, lent)) = self
            .storage
            .cloud()
            .zip(reaching.max_by_key(|lent| lent.prefix.len()))
        else {
            return Ok(None);
        };
        cloud.check_location(file)?;
        let mut stores = self
            .lent_stores
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let key = (lent.prefix.clone(), file.root().to_owned());
        if !stores.contains_key(&key) {
            stores.insert(
                key.clone(),
                Arc::clone(cloud).open(file, Some(&lent.config))?,
            );
        }
        Ok(stores.get(&key).cloned())
    }
}
