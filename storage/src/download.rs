//! Reads a file in two steps, so that the caller can make room for it once its size is known.

use bytes::Bytes;
use object_store::{GetResult, ObjectStore, ObjectStoreExt};

use crate::{Error, Location, Result};

/// A file whose store has begun to answer.
pub struct Download<'a> {
    file: &'a Location,
    found: GetResult,
    size: usize,
}

impl<'a> Download<'a> {
    /// Asks for a file. One of more than `limit` bytes fails with [`Error::TooLarge`].
    pub(crate) async fn start(
        store: &dyn ObjectStore,
        key: &object_store::path::Path,
        file: &'a Location,
        limit: usize,
    ) -> Result<Self> {
        let found = store.get(key).await;
        let found = found.map_err(|error| Error::from_store(file, &error))?;
        match usize::try_from(found.meta.size) {
            Ok(size) if size <= limit => Ok(Self { file, found, size }),
            _ => Err(Error::TooLarge {
                location: file.to_string(),
                limit,
            }),
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub async fn bytes(self) -> Result<Bytes> {
        let bytes = self.found.bytes().await;
        bytes.map_err(|error| Error::from_store(self.file, &error))
    }
}
