//! Adapts our storage to the `iceberg` crate's `Storage` trait. The adapter reaches only the
//! table's folders, and can only read ranges and write new files.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use iceberg::io::{
    FileIO, FileIOBuilder, FileMetadata, FileRead, FileWrite, InputFile, OutputFile, Storage,
    StorageConfig, StorageFactory,
};
use nunatak_catalog::{Error, ErrorKind};
use nunatak_storage::{Location, Upload};
use serde::{Deserialize, Serialize};

use crate::Rewriter;

/// The files of the table that is being compacted. The `iceberg` crate requires this type to be
/// serializable, but nothing ever serializes it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TableFiles {
    /// This is `None` only in a deserialized value.
    #[serde(skip)]
    rewriter: Option<Arc<Rewriter>>,
    /// The path and content of the small file that is being read, which was fetched in advance.
    #[serde(skip)]
    fetched: Arc<Mutex<Option<(String, Bytes)>>>,
}

/// Wraps one of our errors for the `iceberg` crate, so that [`failure`] can find it again.
fn storage_error(error: impl Into<Error>) -> iceberg::Error {
    iceberg::Error::new(iceberg::ErrorKind::Unexpected, "storage failed").with_source(error.into())
}

fn unsupported<T>() -> iceberg::Result<T> {
    Err(iceberg::Error::new(
        iceberg::ErrorKind::FeatureUnsupported,
        "compaction only reads ranges and writes new files",
    ))
}

/// Converts an error from the `iceberg` crate, Arrow or Parquet. If our storage caused it, the
/// original error is returned, because its kind tells the job whether to try again.
pub(super) fn failure(what: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    let own = causes
        .find_map(|cause| cause.downcast_ref::<Error>())
        .cloned();
    own.unwrap_or_else(|| ErrorKind::BadRequest.with(format!("Cannot {what}: {error}")))
}

impl TableFiles {
    pub fn new(rewriter: &Arc<Rewriter>) -> Self {
        Self {
            rewriter: Some(Arc::clone(rewriter)),
            fetched: Arc::default(),
        }
    }

    pub fn io(&self) -> FileIO {
        FileIOBuilder::new(Arc::new(self.clone())).build()
    }

    /// Serves reads of `path` from `content`, until the next call.
    pub fn hold(&self, path: &str, content: Bytes) {
        *self.fetched.lock().unwrap_or_else(PoisonError::into_inner) = Some((path.into(), content));
    }

    fn locate(&self, path: &str) -> iceberg::Result<(Arc<nunatak_storage::Storage>, Location)> {
        let Some(rewriter) = &self.rewriter else {
            return unsupported();
        };
        Ok((
            Arc::clone(&rewriter.storage),
            rewriter.manifests.locate(path).map_err(storage_error)?,
        ))
    }
}

impl std::fmt::Debug for TableFiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("TableFiles")
    }
}

#[typetag::serde]
impl StorageFactory for TableFiles {
    fn build(&self, _: &StorageConfig) -> iceberg::Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
#[typetag::serde]
impl Storage for TableFiles {
    async fn reader(&self, path: &str) -> iceberg::Result<Box<dyn FileRead>> {
        let fetched = self
            .fetched
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        if let Some((held, content)) = fetched
            && held == path
        {
            return Ok(Box::new(Source::Fetched(content)));
        }
        let (storage, file) = self.locate(path)?;
        Ok(Box::new(Source::Stored(storage, file)))
    }

    async fn writer(&self, path: &str) -> iceberg::Result<Box<dyn FileWrite>> {
        let (storage, file) = self.locate(path)?;
        Ok(Box::new(Sink {
            upload: storage.upload(&file).map_err(storage_error)?,
            size: 0,
        }))
    }

    fn new_input(&self, path: &str) -> iceberg::Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), path.into()))
    }

    fn new_output(&self, path: &str) -> iceberg::Result<OutputFile> {
        Ok(OutputFile::new(Arc::new(self.clone()), path.into()))
    }

    async fn exists(&self, _: &str) -> iceberg::Result<bool> {
        unsupported()
    }

    async fn metadata(&self, _: &str) -> iceberg::Result<FileMetadata> {
        unsupported()
    }

    async fn read(&self, _: &str) -> iceberg::Result<Bytes> {
        unsupported()
    }

    async fn write(&self, _: &str, _: Bytes) -> iceberg::Result<()> {
        unsupported()
    }

    async fn delete(&self, _: &str) -> iceberg::Result<()> {
        unsupported()
    }

    async fn delete_prefix(&self, _: &str) -> iceberg::Result<()> {
        unsupported()
    }

    async fn delete_stream(&self, _: BoxStream<'static, String>) -> iceberg::Result<()> {
        unsupported()
    }
}

enum Source {
    Fetched(Bytes),
    Stored(Arc<nunatak_storage::Storage>, Location),
}

#[async_trait]
impl FileRead for Source {
    async fn read(&self, range: Range<u64>) -> iceberg::Result<Bytes> {
        let part = match self {
            Self::Fetched(content) => content
                .get(range.start as usize..range.end as usize)
                .map(|part| content.slice_ref(part)),
            Self::Stored(storage, file) => Some(
                storage
                    .read_range(file, range.clone())
                    .await
                    .map_err(storage_error)?,
            ),
        };
        let short = || {
            iceberg::Error::new(
                iceberg::ErrorKind::DataInvalid,
                "it is shorter than its manifest says",
            )
        };
        part.filter(|part| range.start + part.len() as u64 == range.end)
            .ok_or_else(short)
    }
}

struct Sink {
    upload: Upload,
    size: u64,
}

#[async_trait]
impl FileWrite for Sink {
    async fn write(&mut self, bytes: Bytes) -> iceberg::Result<()> {
        self.size += bytes.len() as u64;
        self.upload.write(bytes).await.map_err(storage_error)
    }

    async fn close(&mut self) -> iceberg::Result<FileMetadata> {
        self.upload.finish().await.map_err(storage_error)?;
        Ok(FileMetadata { size: self.size })
    }
}
