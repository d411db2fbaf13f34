//! The interface between [`crate::Storage`] and the remote storage types, and helpers that they
//! share.
//!
//! Each storage type other than local files implements [`Cloud`]. A `Cloud` holds one catalog's
//! settings and the identity under which the server acts for that catalog. It opens an
//! `ObjectStore` for a bucket, and vends credentials. It does not check the catalog's allowed
//! locations, which is the job of `Storage`.
//!
//! Abilities that only some types have are separate traits: [`RequestSigner`] and [`RealFolders`].
//! Shared code asks the `Cloud` for them, and so needs no knowledge of the type behind it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::{RemoteSignRequest, RemoteSignResult, StorageCredential};
use nunatak_api_spec::management::StorageKeys;
use object_store::{CredentialProvider, ObjectStore, RetryConfig};

use crate::expiring::Expires;
use crate::{Children, Error, GuardedHttp, LocalFolders, Location, Result, Scope};

/// How long the server's own sessions last. An hour is the most that every cloud grants without
/// further set-up.
pub(crate) const OWN_SESSION: Duration = Duration::from_secs(3600);

/// The operator's settings, which apply to the storage of every catalog.
#[derive(Debug, Clone)]
pub struct Environment {
    /// The local folders that catalogs may use.
    pub local_folders: LocalFolders,
    /// The client for every address in a catalog's settings.
    pub http: GuardedHttp,
    /// How long a vended credential lasts.
    pub credential_lifetime: Duration,
}

/// One remote storage type, set up with one catalog's settings.
#[async_trait]
pub(crate) trait Cloud: Send + Sync {
    /// Refuses a location of another storage type, or one that these settings cannot serve.
    fn check_location(&self, location: &Location) -> Result<()>;

    /// Whether [`Self::open`] would act with these vended settings, and not as the server. Only then
    /// may a caller skip the check of the catalog's allowed locations.
    fn acts_with(&self, _vended: &StringMap) -> bool {
        false
    }

    /// Opens the bucket or container that holds `location`. The store acts as the server itself,
    /// unless [`Self::acts_with`] accepts `vended`.
    fn open(
        self: Arc<Self>,
        location: &Location,
        vended: Option<&StringMap>,
    ) -> Result<Arc<dyn ObjectStore>>;

    /// How many files one request can delete.
    fn deletes_per_request(&self) -> usize {
        1
    }

    /// Removes `folder` and the folders below it, except for those that have a file below them. By
    /// default a folder goes with its last file, and there is nothing to do.
    async fn remove_empty_folders(self: Arc<Self>, _folder: &Location) -> Result<()> {
        Ok(())
    }

    /// Returns the settings that a client needs in order to find the store. None of them is secret.
    fn client_config(&self) -> StringMap;

    /// Returns the reason why no credentials can be vended, or `None` if they can be.
    fn obstacle_to_vending(&self) -> Option<&'static str>;

    /// Whether a vended credential reaches only its scope's folders.
    fn confines_to_folders(&self) -> bool {
        true
    }

    /// Whether the store takes a request to delete several files from a credential that is confined
    /// to the scope.
    async fn lets_credentials_delete_in_bulk(&self, _scope: &Scope) -> Result<bool> {
        Ok(true)
    }

    /// Issues new credentials for the scope. The caller caches them.
    async fn vend(&self, scope: &Scope) -> Result<Expires<Vec<StorageCredential>>>;

    /// Returns the name of the client setting that says where to renew a vended credential.
    fn refresh_property(&self) -> &'static str;

    /// Returns the advice to show when the storage check cannot write, read, list or delete.
    fn permissions_hint(&self) -> &'static str;

    /// Returns the advice to show when the storage check cannot vend a working credential.
    fn vending_hint(&self) -> &'static str;

    /// Returns the signer, if this storage type supports remote signing.
    fn signer(&self) -> Option<&dyn RequestSigner> {
        None
    }

    /// Returns the folder operations, if this storage type is a file system. Without them, folders
    /// are emulated with key prefixes and marker files.
    fn real_folders(&self) -> Option<&dyn RealFolders> {
        None
    }
}

/// Remote signing, in which a client holds no credential and has the server sign each request.
#[async_trait]
pub(crate) trait RequestSigner: Send + Sync {
    /// Signs a client's request, or refuses it if it reaches outside `scope`.
    async fn sign(&self, request: &RemoteSignRequest, scope: &Scope) -> Result<RemoteSignResult>;

    /// Writes a file in the scope as a client would, with a request that has been signed for it.
    async fn upload_as_client(&self, file: &Location, content: Bytes, scope: &Scope) -> Result<()>;
}

/// The operations of a remote file system, in which a folder exists even when it holds no file.
#[async_trait]
pub(crate) trait RealFolders: Send + Sync {
    /// Lists the names directly in a folder, or returns `None` if there is no such folder.
    async fn children(&self, folder: &Location) -> Result<Option<Children>>;

    /// Creates a folder and any missing folders above it. Returns false if the folder exists.
    async fn create_folder(&self, folder: &Location) -> Result<bool>;
}

/// Returns the retry policy of every store. A client is waiting, so an outage is reported after
/// seconds and not minutes.
pub(crate) fn retries() -> RetryConfig {
    RetryConfig {
        max_retries: 3,
        retry_timeout: Duration::from_secs(15),
        ..RetryConfig::default()
    }
}

/// Reports that `object_store` could not build a store from a catalog's settings.
pub(crate) fn unusable(error: object_store::Error) -> Error {
    Error::InvalidSetting(format!("The storage settings cannot be used: {error}"))
}

/// Builds a map of the entries that have a value.
pub(crate) fn string_map<const N: usize>(entries: [(&str, Option<String>); N]) -> StringMap {
    entries
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)))
        .collect()
}

/// Returns the trimmed values of a catalog's keys, in the order of `names`. A key with any other
/// name is refused.
pub(crate) fn named_keys<const N: usize>(
    keys: &StorageKeys,
    names: [&str; N],
) -> Result<[Option<String>; N]> {
    if let Some(unknown) = keys.keys().find(|key| !names.contains(&key.as_str())) {
        return Err(Error::InvalidSetting(format!(
            "credentials has no key {unknown}; it takes {}",
            names.join(", ")
        )));
    }
    Ok(names.map(|name| {
        keys.get(name)
            .map(|secret| secret.expose().trim().to_owned())
    }))
}

/// Refuses a value that is empty, or holds anything but ASCII letters, digits and `also_allowed`.
///
/// Call it for text that will go into a header, a host name or a path. `object_store` panics on a
/// bad header value.
pub(crate) fn check_token(setting: &str, value: Option<&str>, also_allowed: &str) -> Result<()> {
    let Some(value) = value else {
        return Ok(());
    };
    let is_allowed =
        |byte: u8| byte.is_ascii_alphanumeric() || also_allowed.as_bytes().contains(&byte);
    if value.is_empty() || !value.bytes().all(is_allowed) {
        return Err(Error::InvalidSetting(format!(
            "{setting} must consist of letters, digits and any of {also_allowed}"
        )));
    }
    Ok(())
}

/// The punctuation that keys and tokens may hold, which is all of ASCII's.
pub(crate) const TOKEN_PUNCTUATION: &str = r##"!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~"##;

/// A source of the credential with which the server itself reaches a store.
#[async_trait]
pub(crate) trait Identity: Send + Sync + 'static {
    type Credential: Send + Sync;

    async fn credential(&self) -> Result<Arc<Self::Credential>>;
}

/// Adapts an [`Identity`] to the `CredentialProvider` trait of `object_store`.
pub(crate) struct Provider<T>(pub Arc<T>);

impl<T> std::fmt::Debug for Provider<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the server's identity")
    }
}

#[async_trait]
impl<T: Identity> CredentialProvider for Provider<T> {
    type Credential = T::Credential;

    async fn get_credential(&self) -> object_store::Result<Arc<T::Credential>> {
        self.0
            .credential()
            .await
            .map_err(|error| object_store::Error::Generic {
                store: "credentials",
                source: error.into(),
            })
    }
}
