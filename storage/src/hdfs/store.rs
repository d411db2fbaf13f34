//! A cluster as an object store: the library's own, within the cluster's deadlines.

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

fn generic(error: HdfsError) -> Error {
    Error::Generic {
        store: "HDFS",
        source: error.into(),
    }
}

impl Cluster {
    fn store(&self) -> Result<HdfsObjectStore> {
        self.client().map(HdfsObjectStore::new).map_err(generic)
    }

    async fn limited<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.in_time(work).await.map_err(generic)?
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
        self.limited(self.store()?.put_opts(path, payload, options))
            .await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.limited(self.store()?.put_multipart_opts(path, options))
            .await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.limited(self.store()?.get_opts(path, options)).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let cluster = self.clone();
        let deletes = paths.map_ok(move |path| {
            let cluster = cluster.clone();
            async move {
                cluster
                    .limited(cluster.store()?.delete(&path))
                    .await
                    .map(|()| path.clone())
            }
        });
        deletes.try_buffered(DELETES_AT_ONCE).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let files = self.store().map_or_else(
            |error| stream::iter([Err(error)]).boxed(),
            |store| store.list(prefix),
        );
        let next = |(cluster, mut files): (Self, BoxStream<'static, _>)| async move {
            Ok(cluster
                .limited(files.try_next())
                .await?
                .map(|file| (file, (cluster, files))))
        };
        stream::try_unfold((self.clone(), files), next).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.limited(self.store()?.list_with_delimiter(prefix))
            .await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.limited(self.store()?.copy_opts(from, to, options))
            .await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.limited(self.store()?.rename_opts(from, to, options))
            .await
    }
}
