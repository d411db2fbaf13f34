//! Lets `delta_kernel` read from one of our stores.
//!
//! The kernel is built against an older `object_store` than the rest of Nunatak, so the two
//! `ObjectStore` traits are different types. This adapter passes reads and listings through. It
//! refuses every write, so the kernel cannot change a table.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use delta_kernel::object_store as kernel;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, future, stream};
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectMeta, ObjectStore};

use crate::meter::Meter;

/// One of our stores, as the kernel's `ObjectStore`.
#[derive(Debug)]
pub(crate) struct ReadOnlyStore {
    pub store: Arc<dyn ObjectStore>,
    pub meter: Meter,
}

impl fmt::Display for ReadOnlyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(f)
    }
}

#[async_trait]
impl kernel::ObjectStore for ReadOnlyStore {
    async fn get_opts(
        &self,
        location: &kernel::path::Path,
        options: kernel::GetOptions,
    ) -> kernel::Result<kernel::GetResult> {
        let location = our_path(location)?;
        let is_head = options.head;
        let found = self.store.get_opts(&location, our_options(options)).await;
        let found = found.map_err(kernel_error)?;
        let length = if is_head {
            0
        } else {
            found.range.end - found.range.start
        };
        let mut file = self
            .meter
            .open(location.as_ref(), length)
            .map_err(out_of_memory)?;
        Ok(kernel::GetResult {
            meta: kernel_meta(found.meta.clone())?,
            range: found.range.clone(),
            attributes: kernel::Attributes::new(),
            payload: kernel::GetResultPayload::Stream(
                found
                    .into_stream()
                    .map(move |piece| {
                        let piece = piece.map_err(kernel_error)?;
                        file.receive(&piece).map_err(out_of_memory)?;
                        Ok(piece)
                    })
                    .boxed(),
            ),
        })
    }

    fn list(
        &self,
        prefix: Option<&kernel::path::Path>,
    ) -> BoxStream<'static, kernel::Result<kernel::ObjectMeta>> {
        kernel_listing(self.meter.clone(), || {
            let prefix = prefix.map(our_path).transpose()?;
            Ok(self.store.list(prefix.as_ref()))
        })
    }

    fn list_with_offset(
        &self,
        prefix: Option<&kernel::path::Path>,
        offset: &kernel::path::Path,
    ) -> BoxStream<'static, kernel::Result<kernel::ObjectMeta>> {
        kernel_listing(self.meter.clone(), || {
            let prefix = prefix.map(our_path).transpose()?;
            Ok(self
                .store
                .list_with_offset(prefix.as_ref(), &our_path(offset)?))
        })
    }

    async fn list_with_delimiter(
        &self,
        _: Option<&kernel::path::Path>,
    ) -> kernel::Result<kernel::ListResult> {
        Err(refused("list_with_delimiter"))
    }

    async fn put_opts(
        &self,
        _: &kernel::path::Path,
        _: kernel::PutPayload,
        _: kernel::PutOptions,
    ) -> kernel::Result<kernel::PutResult> {
        Err(refused("put"))
    }

    async fn put_multipart_opts(
        &self,
        _: &kernel::path::Path,
        _: kernel::PutMultipartOptions,
    ) -> kernel::Result<Box<dyn kernel::MultipartUpload>> {
        Err(refused("put_multipart"))
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, kernel::Result<kernel::path::Path>>,
    ) -> BoxStream<'static, kernel::Result<kernel::path::Path>> {
        locations.map(|_| Err(refused("delete"))).boxed()
    }

    async fn copy_opts(
        &self,
        _: &kernel::path::Path,
        _: &kernel::path::Path,
        _: kernel::CopyOptions,
    ) -> kernel::Result<()> {
        Err(refused("copy"))
    }
}

/// Returns the error of our own store that caused one of the kernel's errors, if there is one.
pub(crate) fn original_error(error: &kernel::Error) -> Option<&object_store::Error> {
    std::error::Error::source(error)?.downcast_ref()
}

fn refused(operation: &str) -> kernel::Error {
    kernel::Error::NotImplemented {
        operation: operation.to_owned(),
        implementer: "the reader of Delta logs".to_owned(),
    }
}

/// Stops the kernel. Its caller learns the cause from the allowance, and not from this error.
fn out_of_memory(error: nunatak_catalog::Error) -> kernel::Error {
    kernel::Error::Generic {
        store: "the reader of Delta logs",
        source: Box::new(error),
    }
}

fn our_path(path: &kernel::path::Path) -> kernel::Result<Path> {
    Path::parse(path).map_err(|error| kernel_error(error.into()))
}

fn our_options(options: kernel::GetOptions) -> GetOptions {
    let range = options.range.map(|range| match range {
        kernel::GetRange::Bounded(range) => GetRange::Bounded(range),
        kernel::GetRange::Offset(start) => GetRange::Offset(start),
        kernel::GetRange::Suffix(length) => GetRange::Suffix(length),
    });
    GetOptions {
        if_match: options.if_match,
        if_none_match: options.if_none_match,
        if_modified_since: options.if_modified_since,
        if_unmodified_since: options.if_unmodified_since,
        range,
        version: options.version,
        head: options.head,
        extensions: options.extensions,
    }
}

/// Starts a listing and translates its entries. A failure to start becomes the only item.
fn kernel_listing(
    meter: Meter,
    start: impl FnOnce() -> kernel::Result<BoxStream<'static, object_store::Result<ObjectMeta>>>,
) -> BoxStream<'static, kernel::Result<kernel::ObjectMeta>> {
    match start() {
        Ok(files) => files
            .map(move |file| {
                let file = file.map_err(kernel_error)?;
                meter.list(file.location.as_ref()).map_err(out_of_memory)?;
                kernel_meta(file)
            })
            .boxed(),
        Err(error) => stream::once(future::err(error)).boxed(),
    }
}

fn kernel_meta(meta: ObjectMeta) -> kernel::Result<kernel::ObjectMeta> {
    Ok(kernel::ObjectMeta {
        location: kernel::path::Path::parse(meta.location)?,
        last_modified: meta.last_modified,
        size: meta.size,
        e_tag: meta.e_tag,
        version: meta.version,
    })
}

/// Translates an error for the kernel. A missing file keeps its kind, because the kernel acts on
/// that, as for `_last_checkpoint`. Any other error is wrapped, for [`original_error`] to find.
fn kernel_error(error: object_store::Error) -> kernel::Error {
    match error {
        object_store::Error::NotFound { path, source } => kernel::Error::NotFound { path, source },
        other => kernel::Error::Generic {
            store: "the table's storage",
            source: Box::new(other),
        },
    }
}
