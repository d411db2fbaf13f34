//! What differs between the clouds.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::{RemoteSignRequest, RemoteSignResult, StorageCredential};
use nunatak_api_spec::management::StorageKeys;
use object_store::{CredentialProvider, ObjectStore, RetryConfig};

use crate::expiring::Expires;
use crate::{Children, Error, GuardedHttp, LocalFolders, Location, Result, Scope};

/// How long the server's own sessions last: the most that every cloud grants without further set-up.
pub(crate) const OWN_SESSION: Duration = Duration::from_secs(3600);

/// What the operator has decided for all catalogs.
#[derive(Debug, Clone)]
pub struct Environment {
    pub local_folders: LocalFolders,
    pub http: GuardedHttp,
    /// Of vended credentials.
    pub credential_lifetime: Duration,
}

#[async_trait]
pub(crate) trait Cloud: Send + Sync {
    /// Requires a location to be of this cloud, and in a place that these settings can serve.
    fn check_location(&self, location: &Location) -> Result<()>;

    /// The bucket or container of a location, as the server itself, or with a vended credential's settings.
    fn open(
        self: Arc<Self>,
        location: &Location,
        vended: Option<&StringMap>,
    ) -> Result<Arc<dyn ObjectStore>>;

    /// What a client needs in order to find the store. Nothing in it is secret.
    fn client_config(&self) -> StringMap;

    /// Why credentials cannot be vended, if they cannot.
    fn obstacle_to_vending(&self) -> Option<&'static str>;

    /// Whether a vended credential reaches only its scope's folders.
    fn confines_to_folders(&self) -> bool {
        true
    }

    async fn vend(&self, scope: &Scope) -> Result<Expires<Vec<StorageCredential>>>;

    /// The client setting that says where to renew a vended credential.
    fn refresh_property(&self) -> &'static str;

    /// What the server's identity needs, for someone whose storage check failed.
    fn permissions_hint(&self) -> &'static str;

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
}

/// The operations of a remote file system, in which a folder exists even when it holds no file.
#[async_trait]
pub(crate) trait RealFolders: Send + Sync {
    /// Lists the names directly in a folder, or returns `None` if there is no such folder.
    async fn children(&self, folder: &Location) -> Result<Option<Children>>;

    /// Creates a folder and any missing folders above it. Returns false if the folder exists.
    async fn create_folder(&self, folder: &Location) -> Result<bool>;

    /// Removes `folder` and the folders below it, except for those that have a file below them.
    async fn remove_empty_folders(&self, folder: &Location) -> Result<()>;
}

/// A client is waiting, so an outage is reported after seconds and not minutes.
pub(crate) fn retries() -> RetryConfig {
    RetryConfig {
        max_retries: 3,
        retry_timeout: Duration::from_secs(15),
        ..RetryConfig::default()
    }
}

pub(crate) fn unusable(error: object_store::Error) -> Error {
    Error::InvalidSetting(format!("The storage settings cannot be used: {error}"))
}

pub(crate) fn string_map<const N: usize>(entries: [(&str, Option<String>); N]) -> StringMap {
    entries
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)))
        .collect()
}

/// The values of the known keys, in the order of `names`. Any other key is refused.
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

/// Text that will go into a header, a host name or a path. `object_store` panics on a bad header value.
pub(crate) fn check_token(setting: &str, value: Option<&str>, also_allowed: &str) -> Result<()> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || also_allowed.as_bytes().contains(&byte);
    match value {
        Some(value) if value.is_empty() || !value.bytes().all(plain) => Err(Error::InvalidSetting(
            format!("{setting} must consist of letters, digits and any of {also_allowed}"),
        )),
        _ => Ok(()),
    }
}

/// The punctuation that keys and tokens may hold: all that is printable.
pub(crate) const IN_TOKENS: &str = r##"!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~"##;

/// The server's own credential for a cloud.
#[async_trait]
pub(crate) trait Identity: Send + Sync + 'static {
    type Credential: Send + Sync;

    async fn credential(&self) -> Result<Arc<Self::Credential>>;
}

/// Hands an [`Identity`] to `object_store`.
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
