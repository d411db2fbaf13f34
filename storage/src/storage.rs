//! One catalog's storage: how it is opened, which locations it may use, and the basic operations on
//! files.
//!
//! Other modules add methods to [`Storage`]: `tree` for folders, `vending` for clients' access,
//! `upload` for large files, `draft` and `eraser` for deletion, and `check` for the storage check.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::management::{StorageKeys, StorageKind};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use quick_cache::sync::Cache;

use crate::azure::Azure;
use crate::cloud::{Cloud, RealFolders};
use crate::expiring::CredentialCache;
use crate::gcs::Gcs;
use crate::s3::S3;
use crate::throttling::{Backoff, is_key_deferred};
use crate::vending::RENEWAL_MARGIN;
use crate::{Environment, Error, GuardedHttp, LocalFolders, Location, Result, Scope, hdfs, local};

const CACHED_BUCKETS: usize = 100;
const CACHED_CREDENTIALS: usize = 10_000;
const SINGLE_DELETES_AT_ONCE: usize = 32;
const BULK_DELETES_AT_ONCE: usize = 8;
/// Even with a caller waiting, the keys that a bulk delete has put off are repeated for this long.
const LEAST_PATIENCE_WITH_KEYS: Duration = Duration::from_secs(1);

/// One catalog's storage: the locations that it may use, and the stores behind them.
pub struct Storage {
    allowed: Vec<Location>,
    backend: Backend,
    /// The client that reaches a remote store.
    http: Option<GuardedHttp>,
    /// The stores that are open, keyed by a location's scheme and authority.
    stores: Cache<String, Arc<dyn ObjectStore>>,
    /// The credentials that have been vended and can still be handed out again.
    pub(crate) vended: CredentialCache<Scope, Vec<StorageCredential>>,
}

enum Backend {
    Local(LocalFolders),
    Cloud(Arc<dyn Cloud>),
}

impl Storage {
    /// Sets up the storage that a catalog's settings describe. It checks the settings, and contacts
    /// nothing.
    ///
    /// `allowed` lists the locations that the catalog may use. If `keys` is empty, a cloud is
    /// reached through its standard credential chain.
    pub fn open(
        kind: &StorageKind,
        allowed: Vec<Location>,
        keys: &StorageKeys,
        environment: &Environment,
    ) -> Result<Self> {
        let environment = &Environment {
            http: environment.http.for_one_store(),
            ..environment.clone()
        };
        let cloud: Arc<dyn Cloud> = match kind {
            StorageKind::S3(config) => Arc::new(S3::new(config, keys, environment)?),
            StorageKind::Azure(config) => Arc::new(Azure::new(config, keys, environment)?),
            StorageKind::Gcs(config) => Arc::new(Gcs::new(config, keys, environment)?),
            StorageKind::Hdfs(config) => hdfs::open(config, keys, environment)?,
            StorageKind::File if keys.is_empty() => {
                return Ok(Self::local(allowed, environment.local_folders.clone()));
            }
            StorageKind::File => {
                return Err(Error::InvalidSetting(
                    "storageType FILE takes no credentials".into(),
                ));
            }
        };
        Ok(Self {
            http: Some(environment.http.clone()),
            ..Self::new(allowed, Backend::Cloud(cloud))
        })
    }

    /// Sets up storage on local files. A location has to lie in both `allowed` and `folders`.
    pub fn local(mut allowed: Vec<Location>, folders: LocalFolders) -> Self {
        // An allowed location may itself be reached through a symbolic link. It is allowed both as
        // it was given and at the place where the link leads.
        let real: Vec<_> = allowed
            .iter()
            .filter_map(|location| folders.resolve(location).ok())
            .collect();
        allowed.extend(real);
        Self::new(allowed, Backend::Local(folders))
    }

    fn new(mut allowed: Vec<Location>, backend: Backend) -> Self {
        allowed.sort();
        allowed.dedup();
        Self {
            allowed,
            backend,
            http: None,
            stores: Cache::new(CACHED_BUCKETS),
            vended: CredentialCache::with_margin(CACHED_CREDENTIALS, RENEWAL_MARGIN),
        }
    }

    /// For how long an object store has been answering none of the requests that are waiting for
    /// it, or only with throttling. It is always zero for local files and HDFS.
    pub fn silent_for(&self) -> Duration {
        self.http
            .as_ref()
            .map_or(Duration::ZERO, |http| http.silence.length())
    }

    /// Returns the remote storage type, or `None` for local files.
    pub(crate) fn cloud(&self) -> Option<&Arc<dyn Cloud>> {
        match &self.backend {
            Backend::Cloud(cloud) => Some(cloud),
            Backend::Local(_) => None,
        }
    }

    /// Returns the folder operations of a remote file system. Local files and object stores have
    /// none.
    pub(crate) fn real_folders(&self) -> Option<&dyn RealFolders> {
        self.cloud()?.real_folders()
    }
}

/// Checking locations.
impl Storage {
    /// Checks that the catalog may use `location`, and returns its real location. The two differ
    /// only if a local path passes through a symbolic link.
    pub fn resolve(&self, location: &Location) -> Result<Location> {
        self.check_allowed(location, location)?;
        match &self.backend {
            Backend::Cloud(cloud) => {
                cloud.check_location(location)?;
                Ok(location.clone())
            }
            Backend::Local(folders) => {
                location.require_scheme("file", "FILE")?;
                let real = folders.resolve(location)?;
                self.check_allowed(&real, location)?;
                Ok(real)
            }
        }
    }

    /// Works like [`Self::resolve`], but also refuses a location that holds the server's own files.
    /// Use it for a location that a table is to own, since a purge may one day empty it.
    pub fn resolve_for_table(&self, location: &Location) -> Result<Location> {
        let real = self.resolve(location)?;
        match &self.backend {
            Backend::Local(folders) => folders.resolve_shareable(location),
            Backend::Cloud(_) => Ok(real),
        }
    }

    /// Whether the catalog may use a location, and no symbolic link leads from it to another place.
    pub fn is_real_place(&self, location: &Location) -> bool {
        self.resolve(location).is_ok_and(|real| real == *location)
    }

    /// Whether a real location lies in one of the catalog's allowed locations, or contains one.
    pub fn overlaps_area(&self, location: &Location) -> bool {
        self.allowed.iter().any(|area| area.overlaps(location))
    }

    /// Checks that a file which was read earlier could still be read, without a request to a store.
    ///
    /// The file must still be in an allowed location. A local file must also still exist, since
    /// people move those by hand.
    pub fn check_still_readable(&self, file: &Location) -> Result<()> {
        self.check_allowed(file, file)?;
        match file.local_path().map(std::path::Path::try_exists) {
            Some(Ok(false)) => Err(Error::NotFound(file.to_string())),
            _ => Ok(()),
        }
    }

    /// Refuses `location` unless it lies in an allowed location. The error names `asked`, the
    /// location that the caller gave, so that it does not reveal where a link leads.
    fn check_allowed(&self, location: &Location, asked: &Location) -> Result<()> {
        if self.allowed.iter().any(|area| area.contains(location)) {
            return Ok(());
        }
        let allowed: Vec<_> = self.allowed.iter().map(Location::to_string).collect();
        Err(Error::NotAllowed(format!(
            "Location {asked} is outside the catalog's allowed locations: {}",
            allowed.join(", ")
        )))
    }
}

/// Reading, writing and listing files.
impl Storage {
    /// Reads a whole file. One of more than `limit` bytes fails with [`Error::TooLarge`].
    pub async fn read(&self, file: &Location, limit: usize) -> Result<Bytes> {
        self.download(file, limit).await?.bytes().await
    }

    /// Reads a range of bytes from a file.
    pub async fn read_range(&self, file: &Location, range: Range<u64>) -> Result<Bytes> {
        let key = self.file_key(file)?;
        self.store(file, "read")?
            .get_range(&key, range)
            .await
            .map_err(|error| Error::from_store(file, &error))
    }

    /// Writes a new file, durably and whole. The caller must choose a name that has never been
    /// used, because only local storage refuses to overwrite a file here.
    pub async fn create(&self, file: &Location, content: Bytes) -> Result<()> {
        let key = self.file_key(file)?;
        // A remote write may be retried, and an exclusive one would then clash with its own first
        // attempt. Besides, not every store has exclusive writes.
        let mode = if self.cloud().is_some() {
            PutMode::Overwrite
        } else {
            PutMode::Create
        };
        let _span = tracing::trace_span!("storage write");
        let store = self.store(file, "write")?;
        let written = store.put_opts(&key, content.into(), mode.into()).await;
        written.map_err(|error| Error::from_store(file, &error))?;
        Ok(())
    }

    /// Creates the folders above a local file. On remote storage it only checks the location.
    pub async fn prepare_folder_of(&self, file: &Location) -> Result<()> {
        let real = self.resolve(file)?;
        let Some(folder) = real.local_path().and_then(std::path::Path::parent) else {
            return Ok(());
        };
        local::off_thread(folder, local::create_folders).await
    }

    /// Deletes files, in as few requests as the store allows, and several of those at once. A file
    /// that is already gone is not an error.
    pub(crate) async fn erase(&self, files: &[Location]) -> Result<()> {
        let per_request = self.cloud().map_or(1, |cloud| cloud.deletes_per_request());
        let at_once = if per_request == 1 {
            SINGLE_DELETES_AT_ONCE
        } else {
            BULK_DELETES_AT_ONCE
        };
        for in_one_bucket in files.chunk_by(|a, b| a.root() == b.root()) {
            let Some(first) = in_one_bucket.first() else {
                continue;
            };
            let keys = in_one_bucket
                .iter()
                .map(|file| self.file_key(file))
                .collect::<Result<Vec<_>>>()?;
            let store = self.store(first, "delete")?;
            stream::iter(keys)
                .chunks(per_request)
                .map(Ok)
                .try_for_each_concurrent(at_once, |batch| self.erase_batch(store.as_ref(), batch))
                .await
                .map_err(|error| Error::from_store(first, &error))?;
        }
        Ok(())
    }

    /// Deletes the keys of one request, and repeats it for those that the store has put off.
    async fn erase_batch(
        &self,
        store: &dyn ObjectStore,
        mut keys: Vec<Key>,
    ) -> object_store::Result<()> {
        let patience = self.http.as_ref().map(|http| http.patience);
        let mut backoff = Backoff::new(patience.unwrap_or_default().max(LEAST_PATIENCE_WITH_KEYS));
        loop {
            let mut outcomes = store.delete_stream(stream::iter(keys.clone()).map(Ok).boxed());
            let mut deleted = HashSet::new();
            let mut deferral = None;
            while let Some(outcome) = outcomes.next().await {
                match outcome {
                    Ok(key) => {
                        deleted.insert(key);
                    }
                    Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) if is_key_deferred(&error) => deferral = Some(error),
                    Err(error) => return Err(error),
                }
            }
            let Some(error) = deferral else {
                return Ok(());
            };
            if !backoff.pause().await {
                return Err(error);
            }
            keys.retain(|key| !deleted.contains(key));
        }
    }

    /// Lists up to `limit` of the files below a folder that is being emptied, apart from those in
    /// `except`.
    ///
    /// Call it, and delete what it returns, until it returns nothing. The folder itself is then
    /// gone too, unless it holds a file in `except`. Symbolic links are removed rather than
    /// followed, so nothing outside the folder is ever returned.
    pub(crate) async fn next_files_to_erase(
        &self,
        folder: &Location,
        limit: usize,
        except: &HashSet<Location>,
    ) -> Result<Vec<Location>> {
        if self.resolve(folder)? != *folder {
            return Err(Error::NotAllowed(format!(
                "Folder {folder} has become a link to another place"
            )));
        }
        if let Some(path) = folder.local_path() {
            local::off_thread(path, local::remove_unlistable).await?;
        }
        let files = self.files_below(folder, limit, except).await?;
        if files.is_empty() {
            self.remove_empty_remote_folders(folder).await?;
        }
        Ok(files)
    }

    /// Removes a remote folder and the folders below it, except for those that have a file below
    /// them. On most object stores there is nothing to remove.
    pub(crate) async fn remove_empty_remote_folders(&self, folder: &Location) -> Result<()> {
        match self.cloud() {
            Some(cloud) => Arc::clone(cloud).remove_empty_folders(folder).await,
            None => Ok(()),
        }
    }

    /// Lists up to `limit` of the files anywhere below a folder, apart from those in `except`. A
    /// file whose name is not a valid location is left out.
    pub async fn files_below(
        &self,
        folder: &Location,
        limit: usize,
        except: &HashSet<Location>,
    ) -> Result<Vec<Location>> {
        self.names_below(folder)?
            .try_filter_map(|file| future::ok(file.filter(|file| !except.contains(file))))
            .take(limit)
            .try_collect()
            .await
    }

    /// Whether there is any file below a folder, whatever its name.
    pub async fn has_files(&self, folder: &Location) -> Result<bool> {
        Ok(self.names_below(folder)?.try_next().await?.is_some())
    }

    /// Lists the files below a folder. One whose name is not a valid location is given as `None`.
    fn names_below(&self, folder: &Location) -> Result<BoxStream<'_, Result<Option<Location>>>> {
        let folder = self.resolve(folder)?;
        let listing = self.store(&folder, "list")?.list(Some(&key_of(&folder)?));
        let name_of = move |found: object_store::Result<ObjectMeta>| {
            let object = found.map_err(|error| Error::from_store(&folder, &error))?;
            let file = Location::parse(&format!("{}/{}", folder.root(), object.location)).ok();
            // The placeholder of the folder itself is not one of its files.
            Ok((file.as_ref() != Some(&folder)).then_some(file))
        };
        Ok(listing.map(name_of).try_filter_map(future::ok).boxed())
    }

    /// Returns a store whose root is `folder`, for a library that finds the files there by itself.
    ///
    /// `credential` is one that an upstream catalog has vended for the folder. If the store can act
    /// with that credential, it does, and the folder need not be in the catalog's allowed locations.
    pub fn confined_to(
        &self,
        folder: &Location,
        credential: Option<&StringMap>,
    ) -> Result<Arc<dyn ObjectStore>> {
        if let Some(cloud) = self.cloud()
            && let Some(credential) = credential
            && cloud.acts_with(credential)
        {
            cloud.check_location(folder)?;
            let store = Arc::clone(cloud).open(folder, Some(credential))?;
            return Ok(Arc::new(PrefixStore::new(store, key_of(folder)?)));
        }
        let real = self.resolve_for_table(folder)?;
        let store = self.store(&real, "open")?;
        Ok(Arc::new(PrefixStore::new(store, key_of(&real)?)))
    }

    /// Checks that the catalog may use a file, and returns the file's key in its store.
    pub(crate) fn file_key(&self, file: &Location) -> Result<Key> {
        if file.local_path().is_some_and(local::is_reserved_name) {
            return Err(Error::invalid(
                file,
                "a local file's name cannot end in '#' and digits",
            ));
        }
        key_of(&self.resolve(file)?)
    }

    /// Returns the store that holds `location`, and counts one `operation` in the metrics. It does
    /// not check that the catalog may use the location.
    pub(crate) fn store(
        &self,
        location: &Location,
        operation: &'static str,
    ) -> Result<Arc<dyn ObjectStore>> {
        count_operation(operation);
        self.stores
            .get_or_insert_with(location.root(), || match self.cloud() {
                Some(cloud) => Arc::clone(cloud).open(location, None),
                // Without fsync, a power cut could lose a file that a committed pointer already
                // names.
                None => Ok(Arc::new(LocalFileSystem::new().with_fsync(true))),
            })
    }
}

pub(crate) fn count_operation(operation: &'static str) {
    metrics::counter!("nunatak_storage_operations_total", "operation" => operation).increment(1);
}

/// Returns a location's key in its store, without checking that the catalog may use it.
pub(crate) fn key_of(location: &Location) -> Result<Key> {
    Key::parse(location.key()).map_err(|error| Error::invalid(location, error))
}
