//! Reads a whole file in two steps, so that the caller learns its size before it takes any memory.

use bytes::Bytes;
use object_store::path::Path as Key;
use object_store::{GetResult, ObjectStore, ObjectStoreExt};

use crate::{Error, Location, Result, Storage};

/// A file that the store has begun to send. Dropping this gives the file up.
pub struct Download {
    file: Location,
    size: usize,
    found: GetResult,
}

impl Download {
    /// Asks for the object at `key`, and fails if it has more than `limit` bytes. Errors name
    /// `file`.
    pub(crate) async fn start(
        store: &dyn ObjectStore,
        key: &Key,
        file: &Location,
        limit: usize,
    ) -> Result<Self> {
        let _span = tracing::trace_span!("storage read");
        let found = store.get(key).await;
        let found = found.map_err(|error| Error::from_store(file, &error))?;
        match usize::try_from(found.meta.size) {
            Ok(size) if size <= limit => Ok(Self {
                file: file.clone(),
                size,
                found,
            }),
            _ => Err(Error::TooLarge {
                location: file.to_string(),
                limit,
            }),
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Receives the content.
    pub async fn bytes(self) -> Result<Bytes> {
        let bytes = self.found.bytes().await;
        bytes.map_err(|error| Error::from_store(&self.file, &error))
    }
}

impl Storage {
    /// Begins to read a whole file. One of more than `limit` bytes fails with [`Error::TooLarge`].
    pub async fn download(&self, file: &Location, limit: usize) -> Result<Download> {
        let key = self.file_key(file)?;
        Download::start(self.store(file, "read")?.as_ref(), &key, file, limit).await
    }
}
