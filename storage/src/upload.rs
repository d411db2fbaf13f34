//! Writes a file that is too large to hold in memory.

use bytes::Bytes;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;

use crate::{Error, Location, Result, Storage};

const PART_BYTES: usize = 10 << 20;
const PARTS_AT_ONCE: usize = 2;

/// A file that is being written in parts. The file appears whole when [`Self::finish`] succeeds,
/// and never in part.
pub struct Upload {
    file: Location,
    /// This is `None` once `finish` has been called.
    writer: Option<BufWriter>,
}

impl Storage {
    /// Starts to write a new file. The caller must choose a name that has never been used.
    pub fn upload(&self, file: &Location) -> Result<Upload> {
        self.upload_in_parts(file, PART_BYTES)
    }

    /// Works like [`Self::upload`], with parts of another size. S3 takes none below 5 MiB. Up to
    /// three parts are in memory at a time.
    pub fn upload_in_parts(&self, file: &Location, part_bytes: usize) -> Result<Upload> {
        let writer =
            BufWriter::with_capacity(self.store(file, "write")?, self.file_key(file)?, part_bytes);
        Ok(Upload {
            file: file.clone(),
            writer: Some(writer.with_max_concurrency(PARTS_AT_ONCE)),
        })
    }
}

impl Upload {
    /// Appends bytes to the file.
    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let writer = self
            .writer
            .as_mut()
            .ok_or_else(|| Error::invalid(&self.file, "it has been closed"))?;
        writer
            .put(bytes)
            .await
            .map_err(|error| Error::from_store(&self.file, &error))
    }

    /// Sends what is left and makes the file visible. Nothing can be written afterwards.
    pub async fn finish(&mut self) -> Result<()> {
        let mut writer = self
            .writer
            .take()
            .ok_or_else(|| Error::invalid(&self.file, "it has been closed"))?;
        writer
            .shutdown()
            .await
            .map_err(|error| match error.downcast::<object_store::Error>() {
                Ok(error) => Error::from_store(&self.file, &error),
                Err(error) => Error::from_transport(&self.file, &error),
            })
    }
}

/// Aborts an unfinished upload, because a store charges for its parts until then.
impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut writer) = self.writer.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { writer.abort().await });
        }
    }
}
