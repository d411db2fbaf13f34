use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::{RemoteSignRequest, RemoteSignResult, StorageCredential};
use nunatak_api_spec::management::{StorageKeys, StorageKind};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use quick_cache::sync::Cache;

use crate::azure::Azure;
use crate::cloud::{Cloud, RealFolders};
use crate::expiring::Expiring;
use crate::gcs::Gcs;
use crate::s3::S3;
use crate::{Access, Environment, Error, LocalFolders, Location, Result, Scope, hdfs, local};

const CACHED_BUCKETS: usize = 100;
const CACHED_CREDENTIALS: usize = 10_000;

/// One catalog's storage: the area that it may use, and the stores behind that area.
pub struct Storage {
    allowed: Vec<Location>,
    backend: Backend,
    /// By a location's root.
    stores: Cache<String, Arc<dyn ObjectStore>>,
    vended: Expiring<Scope, Vec<StorageCredential>>,
}

enum Backend {
    Local(LocalFolders),
    Cloud(Arc<dyn Cloud>),
}

impl Storage {
    /// Checks the settings, and contacts nothing.
    pub fn open(
        kind: &StorageKind,
        allowed: Vec<Location>,
        keys: &StorageKeys,
        environment: &Environment,
    ) -> Result<Self> {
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
        Ok(Self::new(allowed, Backend::Cloud(cloud)))
    }

    pub fn local(mut allowed: Vec<Location>, folders: LocalFolders) -> Self {
        // An allowed location may itself be reached through a link; both spellings count.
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
            stores: Cache::new(CACHED_BUCKETS),
            vended: Expiring::new(CACHED_CREDENTIALS),
        }
    }

    pub(crate) fn cloud(&self) -> Option<&Arc<dyn Cloud>> {
        match &self.backend {
            Backend::Cloud(cloud) => Some(cloud),
            Backend::Local(_) => None,
        }
    }

    pub(crate) fn real_folders(&self) -> Option<&dyn RealFolders> {
        self.cloud()?.real_folders()
    }
}

/// Locations.
impl Storage {
    /// Where `location` really is, provided that the catalog may use it.
    pub fn resolve(&self, location: &Location) -> Result<Location> {
        self.check_allowed(location, location)?;
        match &self.backend {
            Backend::Cloud(cloud) => cloud.check_location(location).map(|()| location.clone()),
            Backend::Local(folders) => {
                location.require_scheme("file", "FILE")?;
                let real = folders.resolve(location)?;
                self.check_allowed(&real, location).map(|()| real)
            }
        }
    }

    /// As [`Self::resolve`], for a place that a table is to own, and that a purge may one day empty.
    pub fn resolve_for_table(&self, location: &Location) -> Result<Location> {
        let real = self.resolve(location)?;
        match &self.backend {
            Backend::Local(folders) => folders.resolve_shareable(location),
            Backend::Cloud(_) => Ok(real),
        }
    }

    /// Whether a location is in the catalog's area, and no link leads from it to another place.
    pub fn is_real_place(&self, location: &Location) -> bool {
        self.resolve(location).is_ok_and(|real| real == *location)
    }

    /// Whether a real place is in the catalog's area, or takes in part of it.
    pub fn overlaps_area(&self, location: &Location) -> bool {
        self.allowed.iter().any(|area| area.overlaps(location))
    }

    /// Checks that a file read earlier could still be read, as far as that is free: a local file is
    /// looked for, since people move those by hand.
    pub fn check_still_readable(&self, file: &Location) -> Result<()> {
        self.check_allowed(file, file)?;
        match file.local_path().map(std::path::Path::try_exists) {
            Some(Ok(false)) => Err(Error::NotFound(file.to_string())),
            _ => Ok(()),
        }
    }

    /// The error names `asked`, so that it does not reveal where a link leads.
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

/// Files.
impl Storage {
    pub async fn read(&self, file: &Location, limit: usize) -> Result<Bytes> {
        let key = self.file_key(file)?;
        read_whole(self.store(file, "read")?.as_ref(), &key, file, limit).await
    }

    pub async fn read_range(&self, file: &Location, range: Range<u64>) -> Result<Bytes> {
        let key = self.file_key(file)?;
        self.store(file, "read")?
            .get_range(&key, range)
            .await
            .map_err(|error| Error::from_store(file, &error))
    }

    /// Writes a file with a name that has never been used, durably and whole.
    pub async fn create(&self, file: &Location, content: Bytes) -> Result<()> {
        let key = self.file_key(file)?;
        // A retried exclusive write would clash with its own success, and not every store has them.
        let mode = if self.cloud().is_some() {
            PutMode::Overwrite
        } else {
            PutMode::Create
        };
        let written = self
            .store(file, "write")?
            .put_opts(&key, content.into(), mode.into())
            .await;
        written
            .map(drop)
            .map_err(|error| Error::from_store(file, &error))
    }

    /// Creates the folders above a file, on storage that has folders.
    pub async fn prepare_folder_of(&self, file: &Location) -> Result<()> {
        let real = self.resolve(file)?;
        let Some(folder) = real.local_path().and_then(std::path::Path::parent) else {
            return Ok(());
        };
        local::off_thread(folder, local::create_folders).await
    }

    /// Deletes files. One that is already gone is no error.
    pub(crate) async fn erase(&self, files: &[Location]) -> Result<()> {
        for in_one_bucket in files.chunk_by(|a, b| a.root() == b.root()) {
            let Some(first) = in_one_bucket.first() else {
                continue;
            };
            let keys = in_one_bucket
                .iter()
                .map(|file| self.file_key(file))
                .collect::<Result<Vec<_>>>()?;
            let mut outcomes = self
                .store(first, "delete")?
                .delete_stream(stream::iter(keys).map(Ok).boxed());
            while let Some(outcome) = outcomes.next().await {
                match outcome {
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(Error::from_store(first, &error)),
                }
            }
        }
        Ok(())
    }

    /// Up to `limit` of the files below a folder that is being emptied, apart from those in `except`. Call
    /// it, and delete what it returns, until it returns nothing; the folder is then gone too.
    ///
    /// Links are removed rather than followed, so nothing outside the folder is ever returned.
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
        if files.is_empty()
            && let Some(folders) = self.real_folders()
        {
            folders.remove_empty_folders(folder).await?;
        }
        Ok(files)
    }

    /// Up to `limit` of the files anywhere below a folder, apart from those in `except`.
    pub async fn files_below(
        &self,
        folder: &Location,
        limit: usize,
        except: &HashSet<Location>,
    ) -> Result<Vec<Location>> {
        let folder = &self.resolve(folder)?;
        let listing = self
            .store(folder, "list")?
            .list(Some(&key_of(folder)?))
            .map_err(|error| Error::from_store(folder, &error));
        let files = listing.and_then(|file| {
            future::ready(Location::parse(&format!(
                "{}/{}",
                folder.root(),
                file.location
            )))
        });
        files
            .try_filter(|file| future::ready(file != folder && !except.contains(file)))
            .take(limit)
            .try_collect()
            .await
    }

    /// Whether there is any file below a folder.
    pub async fn has_files(&self, folder: &Location) -> Result<bool> {
        Ok(!self
            .files_below(folder, 1, &HashSet::new())
            .await?
            .is_empty())
    }

    /// A store whose root is the folder, for a library that finds its own way in there. With a `credential`
    /// that an upstream has given for it, the folder need not be in the catalog's area.
    pub fn confined_to(
        &self,
        folder: &Location,
        credential: Option<&StringMap>,
    ) -> Result<Arc<dyn ObjectStore>> {
        let (store, real) = match self.cloud().zip(credential) {
            Some((cloud, credential)) => {
                cloud.check_location(folder)?;
                (
                    Arc::clone(cloud).open(folder, Some(credential))?,
                    folder.clone(),
                )
            }
            None => self
                .resolve_for_table(folder)
                .and_then(|real| Ok((self.store(&real, "open")?, real)))?,
        };
        Ok(Arc::new(PrefixStore::new(store, key_of(&real)?)))
    }

    pub(crate) fn file_key(&self, file: &Location) -> Result<Key> {
        if file.local_path().is_some_and(local::is_reserved_name) {
            return Err(Error::invalid(
                file,
                "a local file's name cannot end in '#' and digits",
            ));
        }
        key_of(&self.resolve(file)?)
    }

    /// `operation` is what it is wanted for, and is counted.
    pub(crate) fn store(
        &self,
        location: &Location,
        operation: &'static str,
    ) -> Result<Arc<dyn ObjectStore>> {
        count(operation);
        self.stores
            .get_or_insert_with(location.root(), || match self.cloud() {
                Some(cloud) => Arc::clone(cloud).open(location, None),
                // Without fsync, a durable pointer could name a file that a power cut lost.
                None => Ok(Arc::new(LocalFileSystem::new().with_fsync(true))),
            })
    }
}

/// Clients' access.
impl Storage {
    /// What any client needs in order to find the store. Nothing in it is secret.
    pub fn client_config(&self) -> StringMap {
        self.cloud()
            .map(|cloud| cloud.client_config())
            .unwrap_or_default()
    }

    /// Why credentials cannot be vended, if they cannot.
    pub fn obstacle_to_vending(&self) -> Option<&'static str> {
        self.cloud()
            .map_or(Some("local files have no credentials"), |cloud| {
                cloud.obstacle_to_vending()
            })
    }

    pub fn can_sign(&self) -> bool {
        self.cloud().is_some_and(|cloud| cloud.signer().is_some())
    }

    /// Whether a client can be given access to files in any way.
    pub fn delegates(&self) -> bool {
        self.can_sign() || self.obstacle_to_vending().is_none()
    }

    /// Leaves out any folder that the catalog may no longer use.
    pub fn scope<'a>(
        &self,
        folders: impl IntoIterator<Item = &'a Location>,
        access: Access,
        principal: &str,
    ) -> Result<Scope> {
        Scope::new(
            folders
                .into_iter()
                .filter_map(|folder| self.resolve(folder).ok())
                .collect(),
            access,
            principal,
        )
    }

    /// Credentials for the scope, each with `refresh_path` as the place to renew it. `on_issue` is called
    /// when they are new and not from the cache.
    pub async fn vend(
        &self,
        scope: &Scope,
        refresh_path: &str,
        on_issue: impl FnOnce(),
    ) -> Result<Vec<StorageCredential>> {
        let (Some(cloud), None) = (self.cloud(), self.obstacle_to_vending()) else {
            let obstacle = self.obstacle_to_vending().unwrap_or_default();
            return Err(Error::InvalidSetting(format!(
                "The catalog vends no credentials: {obstacle}"
            )));
        };
        let issue = async {
            count("vend");
            cloud.vend(scope).await.inspect(|_| on_issue())
        };
        let mut credentials = self.vended.get(scope, issue).await?.0.clone();
        // Java can renew only a credential that is alone, and fails on being offered more.
        if let [only] = &mut credentials[..] {
            only.config
                .insert(cloud.refresh_property().into(), refresh_path.into());
        }
        Ok(credentials)
    }

    pub async fn sign(
        &self,
        request: &RemoteSignRequest,
        scope: &Scope,
    ) -> Result<RemoteSignResult> {
        let Some(signer) = self.cloud().and_then(|cloud| cloud.signer()) else {
            return Err(Error::InvalidRequest(
                "Only catalogs on S3 sign requests".into(),
            ));
        };
        signer.sign(request, scope).await
    }
}

pub(crate) async fn read_whole(
    store: &dyn ObjectStore,
    key: &Key,
    file: &Location,
    limit: usize,
) -> Result<Bytes> {
    let found = store
        .get(key)
        .await
        .map_err(|error| Error::from_store(file, &error))?;
    if usize::try_from(found.meta.size).map_or(true, |size| size > limit) {
        return Err(Error::TooLarge {
            location: file.to_string(),
            limit,
        });
    }
    found
        .bytes()
        .await
        .map_err(|error| Error::from_store(file, &error))
}

fn count(operation: &'static str) {
    metrics::counter!("nunatak_storage_operations_total", "operation" => operation).increment(1);
}

pub(crate) fn key_of(location: &Location) -> Result<Key> {
    Key::parse(location.key()).map_err(|error| Error::invalid(location, error))
}
