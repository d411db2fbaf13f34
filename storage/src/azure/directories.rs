//! Removes the empty directories of an account that has a hierarchical namespace.
//!
//! There a directory outlives its files. A listing of files does not show it, but a listing of a
//! folder's children does, so a Hadoop catalog would take it for what is left of a table.

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStore;
use object_store::azure::AzureAuthorizer;
use object_store::client::{HttpRequest, HttpResponse, HttpService};
use object_store::path::Path as Key;
use reqwest::{Method, StatusCode, Url};

use super::{Azure, ContainerAddress};
use crate::cloud::Identity;
use crate::storage::key_of;
use crate::{Error, Location, Result};

const CALLS_AT_ONCE: usize = 32;

impl Azure {
    /// Removes `folder` and the directories below it, except for those that have a file below them.
    /// On any other account it makes one request, and removes nothing.
    pub(super) async fn remove_empty_directories(
        &self,
        store: &dyn ObjectStore,
        folder: &Location,
    ) -> Result<()> {
        let root = key_of(folder)?;
        if root.is_root() || !self.is_directory(folder, &root).await? {
            return Ok(());
        }
        let subdirectories = |parent: Key| async move {
            let listing = store.list_with_delimiter(Some(&parent)).await;
            let listing = listing.map_err(|error| Error::from_store(folder, &error))?;
            Ok::<_, Error>(listing.common_prefixes)
        };
        let mut levels = Vec::new();
        let mut level = vec![root];
        while !level.is_empty() {
            let listings = stream::iter(level.clone()).map(subdirectories);
            let below = listings
                .buffer_unordered(CALLS_AT_ONCE)
                .try_concat()
                .await?;
            levels.push(std::mem::replace(&mut level, below));
        }
        for level in levels.into_iter().rev() {
            let remove = |directory: Key| self.remove_if_empty(folder, directory);
            let directories = stream::iter(level).map(Ok);
            directories
                .try_for_each_concurrent(CALLS_AT_ONCE, remove)
                .await?;
        }
        Ok(())
    }

    async fn is_directory(&self, folder: &Location, key: &Key) -> Result<bool> {
        let url = self.url_of(folder, key)?;
        let reply = self.send(folder, Method::HEAD, url).await?;
        let kind = reply.headers().get("x-ms-resource-type");
        Ok(kind.is_some_and(|kind| kind == "directory"))
    }

    /// This goes to the Data Lake API, because the Blob API refuses it on some accounts. The delete
    /// is not recursive, so Azure refuses it if a file has appeared since the listing.
    async fn remove_if_empty(&self, folder: &Location, directory: Key) -> Result<()> {
        let mut url = self.url_of(folder, &directory)?;
        let host = url.host_str().unwrap_or_default();
        url.set_host(Some(&host.replacen(".blob.", ".dfs.", 1)))
            .map_err(|error| Error::invalid(folder, error))?;
        url.set_query(Some("recursive=false"));
        self.send(folder, Method::DELETE, url).await?;
        Ok(())
    }

    /// Returns the Blob address of a key in the container of `folder`.
    fn url_of(&self, folder: &Location, key: &Key) -> Result<Url> {
        let address = ContainerAddress::of(folder)?;
        let mut url = self.account_url(&address)?;
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push(address.container);
            path.extend(key.as_ref().split('/'));
        }
        Ok(url)
    }

    /// Sends a request as the server. A path that is missing or not empty is no failure.
    async fn send(&self, folder: &Location, method: Method, url: Url) -> Result<HttpResponse> {
        let mut request = HttpRequest::new(Vec::new().into());
        *request.method_mut() = method;
        let uri = url.as_str().parse();
        *request.uri_mut() = uri.map_err(|error| Error::invalid(folder, error))?;
        let credential = self.login.credential().await?;
        AzureAuthorizer::new(&credential, ContainerAddress::of(folder)?.account)
            .try_authorize(&mut request)
            .map_err(|error| Error::from_store(folder, &error))?;
        let reply = HttpService::call(&self.http, request).await;
        let reply = reply.map_err(|error| Error::from_transport(folder, &error))?;
        match reply.status() {
            status if status.is_success() => Ok(reply),
            StatusCode::NOT_FOUND | StatusCode::CONFLICT => Ok(reply),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Error::Denied {
                location: folder.to_string(),
                code: String::new(),
            }),
            status => Err(Error::failed(folder, format!("it answered {status}"))),
        }
    }
}
