//! Writes a file that is too large to hold in memory.

use bytes::Bytes;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;

use crate::{Error, Location, Result, Storage};

const PARTS_AT_ONCE: usize = 2;

/// The file appears whole when this is finished, or not at all.
pub struct Upload {
    file: Location,
    writer: Option<BufWriter>,
}

impl Storage {
    /// For a name that has never been used.
    pub fn upload(&self, file: &Location) -> Result<Upload> {
        let writer = BufWriter::new(self.store(file, "write")?, self.file_key(file)?);
        Ok(Upload {
            file: file.clone(),
            writer: Some(writer.with_max_concurrency(PARTS_AT_ONCE)),
        })
    }
}

impl Upload {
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

/// A store charges for the parts of an upload until it is called off.
impl Drop for Upload {
    fn drop(&mut self) {
        if let (Some(mut writer), Ok(runtime)) =
            (self.writer.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move { writer.abort().await });
        }
    }
}
