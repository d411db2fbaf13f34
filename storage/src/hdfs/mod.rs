//! HDFS, with the cluster's settings from `HADOOP_CONF_DIR`. Unlike an object store, it has real folders.

mod cluster;
mod store;

use std::sync::Arc;

use async_trait::async_trait;
use cluster::Cluster;
use hdfs_native::HdfsError;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::management::{HdfsConfig, StorageKeys};
use object_store::ObjectStore;
use quick_cache::sync::Cache;

use crate::cloud::{Cloud, RealFolders, check_token};
use crate::error::causes;
use crate::expiring::Expires;
use crate::{Children, Environment, Error, GuardedHttp, Location, Result, Scope};

const CACHED_CLUSTERS: usize = 16;
const NO_CREDENTIALS: &str = "engines log in to HDFS themselves";

/// Checks a catalog's HDFS settings. It contacts nothing.
pub(crate) fn open(
    config: &HdfsConfig,
    keys: &StorageKeys,
    environment: &Environment,
) -> Result<Arc<dyn Cloud>> {
    Ok(Arc::new(Hdfs::new(config, keys, environment)?))
}

/// Translates an object store's error, if the HDFS client caused it.
pub(crate) fn translate_store_error(what: &str, error: &object_store::Error) -> Option<Error> {
    let cause = causes(error).find_map(|cause| cause.downcast_ref::<HdfsError>())?;
    Some(failure(what, cause))
}

struct Hdfs {
    user: Option<String>,
    http: GuardedHttp,
    /// By a location's root.
    clusters: Cache<String, Cluster>,
}

fn path_of(location: &Location) -> String {
    format!("/{}", location.key())
}

fn failure(what: impl ToString, error: &HdfsError) -> Error {
    match error {
        HdfsError::FileNotFound(_) => Error::NotFound(what.to_string()),
        HdfsError::RPCError(exception, _) if exception.ends_with(".FileNotFoundException") => {
            Error::NotFound(what.to_string())
        }
        HdfsError::RPCError(_, message) if message.contains("is not a directory") => {
            Error::NotFound(what.to_string())
        }
        HdfsError::RPCError(exception, _) if exception.ends_with(".AccessControlException") => {
            Error::Denied {
                location: what.to_string(),
                code: String::new(),
            }
        }
        // The message is a stack trace.
        HdfsError::RPCError(exception, _) | HdfsError::FatalRPCError(exception, _) => {
            Error::failed(what, format!("it answered {exception}"))
        }
        other => Error::failed(what, other),
    }
}

fn unless_missing<T>(folder: &Location, outcome: hdfs_native::Result<T>) -> Result<Option<T>> {
    match outcome.map_err(|error| failure(folder, &error)) {
        Err(Error::NotFound(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Hdfs {
    fn new(config: &HdfsConfig, keys: &StorageKeys, environment: &Environment) -> Result<Self> {
        if !keys.is_empty() {
            return Err(Error::InvalidSetting(
                "storageType HDFS takes no credentials".into(),
            ));
        }
        check_token("user", config.user.as_deref(), "-_.@/")?;
        let clusters = Cache::new(CACHED_CLUSTERS);
        Ok(Self {
            user: config.user.clone(),
            http: environment.http.clone(),
            clusters,
        })
    }

    fn cluster(&self, location: &Location) -> Result<Cluster> {
        self.clusters.get_or_insert_with(location.root(), || {
            Cluster::new(location.authority(), self.user.clone(), &self.http)
        })
    }
}

#[async_trait]
impl RealFolders for Hdfs {
    async fn children(&self, folder: &Location) -> Result<Option<Children>> {
        let path = path_of(folder);
        let listing = unless_missing(
            folder,
            self.cluster(folder)?
                .call(async |client| client.list_status(&path, false).await)
                .await,
        )?;
        // A file is listed as itself.
        let Some(entries) =
            listing.filter(|entries| entries.iter().all(|entry| entry.path != path))
        else {
            return Ok(None);
        };
        let mut children = Children::default();
        for entry in entries {
            let names = if entry.isdir {
                &mut children.folders
            } else {
                &mut children.files
            };
            names.extend(entry.path.rsplit('/').next().map(str::to_owned));
        }
        Ok(Some(children))
    }

    /// Returns false if it exists. It gets the permissions of the folder above, so that engines can write in it.
    async fn create_folder(&self, folder: &Location) -> Result<bool> {
        let cluster = self.cluster(folder)?;
        for above in std::iter::successors(Some(folder.clone()), Location::parent) {
            let status = cluster
                .call(async |client| client.get_file_info(&path_of(&above)).await)
                .await;
            match unless_missing(folder, status)? {
                Some(_) if above == *folder => break,
                Some(existing) => {
                    let made = cluster
                        .call(async |client| {
                            client
                                .mkdirs(&path_of(folder), existing.permission.into(), true)
                                .await
                        })
                        .await;
                    return made.map(|()| true).map_err(|error| failure(folder, &error));
                }
                None => {}
            }
        }
        Ok(false)
    }

    async fn remove_empty_folders(&self, folder: &Location) -> Result<()> {
        let cluster = self.cluster(folder)?;
        let root = path_of(folder);
        let listing = cluster
            .call(async |client| client.list_status(&root, true).await)
            .await;
        let Some(below) = unless_missing(folder, listing)? else {
            return Ok(());
        };
        let (folders, files): (Vec<_>, Vec<_>) = below.into_iter().partition(|entry| entry.isdir);
        let mut paths: Vec<_> = folders
            .into_iter()
            .map(|entry| entry.path)
            .chain([root])
            .collect();
        paths.retain(|path| {
            !files
                .iter()
                .any(|file| std::path::Path::new(&file.path).starts_with(path))
        });
        paths.sort();
        for path in paths.iter().rev() {
            // Not recursively, so a file that has just appeared is safe.
            match cluster
                .call(async |client| client.delete(path, false).await)
                .await
            {
                Err(HdfsError::RPCError(exception, _)) if exception.contains("NotEmpty") => {}
                outcome => drop(unless_missing(folder, outcome)?),
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Cloud for Hdfs {
    fn check_location(&self, location: &Location) -> Result<()> {
        location.require_scheme("hdfs", "HDFS")?;
        if location.key().contains(':') {
            return Err(Error::invalid(location, "a path in HDFS cannot hold ':'"));
        }
        self.cluster(location).map(drop)
    }

    fn open(
        self: Arc<Self>,
        location: &Location,
        _: Option<&StringMap>,
    ) -> Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(self.cluster(location)?))
    }

    fn client_config(&self) -> StringMap {
        StringMap::new()
    }

    fn obstacle_to_vending(&self) -> Option<&'static str> {
        Some(NO_CREDENTIALS)
    }

    async fn vend(&self, _: &Scope) -> Result<Expires<Vec<StorageCredential>>> {
        Err(Error::InvalidSetting(NO_CREDENTIALS.into()))
    }

    fn refresh_property(&self) -> &'static str {
        ""
    }

    fn permissions_hint(&self) -> &'static str {
        "Check HADOOP_CONF_DIR, that the NameNode and the DataNodes can be reached, and that user may write to \
         the folder."
    }

    fn vending_hint(&self) -> &'static str {
        NO_CREDENTIALS
    }

    fn real_folders(&self) -> Option<&dyn RealFolders> {
        Some(self)
    }
}
