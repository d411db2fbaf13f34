//! Makes a [`Cluster`] an `ObjectStore`. Each method calls the client library's own store, within
//! the cluster's deadline.

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use hdfs_native::HdfsError;
use hdfs_native_object_store::HdfsObjectStore;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult,
    RenameOptions, Result,
};

use super::Cluster;

const DELETES_AT_ONCE: usize = 10;

fn store_error(error: HdfsError) -> Error {
    Error::Generic {
        store: "HDFS",
        source: error.into(),
    }
}

impl Cluster {
    fn store(&self) -> Result<HdfsObjectStore> {
        self.client().map(HdfsObjectStore::new).map_err(store_error)
    }

    /// Runs an operation of the library's store within the deadline.
    async fn store_call<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.with_timeout(work).await.map_err(store_error)?
    }
}

#[async_trait]
impl ObjectStore for Cluster {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.store_call(self.store()?.put_opts(path, payload, options))
            .await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.store_call(self.store()?.put_multipart_opts(path, options))
            .await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.store_call(self.store()?.get_opts(path, options)).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let cluster = self.clone();
        let deletes = paths.map_ok(move |path| {
            let cluster = cluster.clone();
            async move {
                let store = cluster.store()?;
                cluster.store_call(store.delete(&path)).await?;
                Ok(path)
            }
        });
        deletes.try_buffered(DELETES_AT_ONCE).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let files = match self.store() {
            Ok(store) => store.list(prefix),
            Err(error) => stream::iter([Err(error)]).boxed(),
        };
        // The deadline applies to each entry, since a whole listing may rightly take much longer.
        let next = |(cluster, mut files): (Self, BoxStream<'static, _>)| async move {
            let file = cluster.store_call(files.try_next()).await?;
            Ok(file.map(|file| (file, (cluster, files))))
        };
        stream::try_unfold((self.clone(), files), next).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.store_call(self.store()?.list_with_delimiter(prefix))
            .await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.store_call(self.store()?.copy_opts(from, to, options))
            .await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.store_call(self.store()?.rename_opts(from, to, options))
            .await
    }
}
