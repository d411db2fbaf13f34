//! HDFS, through a client that is written in Rust and reads the cluster's settings from
//! `HADOOP_CONF_DIR`.
//!
//! HDFS differs from the object stores in three ways. It has real folders, so it implements
//! [`RealFolders`]. It vends no credentials, since engines log in to it themselves. And its client
//! opens its own connections, outside the guarded HTTP client, so only clusters that the operator
//! has named may be used.
//!
//! A build without the `hdfs` feature has `disabled.rs` in place of this module. The rest of the
//! crate may therefore use only [`open`] and [`translate_store_error`].

mod cluster;
mod store;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use cluster::Cluster;
use hdfs_native::HdfsError;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::management::{HdfsConfig, StorageKeys};
use nunatak_kerberos::Identity;
use object_store::ObjectStore;
use quick_cache::sync::Cache;

use crate::cloud::{Cloud, RealFolders, check_token};
use crate::error::causes;
use crate::expiring::Expires;
use crate::{Children, Environment, Error, GuardedHttp, Location, Result, Scope};

const CACHED_CLUSTERS: usize = 16;
const NO_CREDENTIALS: &str = "engines log in to HDFS themselves";
/// A secured NameNode's words to a client that has not tried Kerberos.
const WANTS_KERBEROS: &str = "SIMPLE authentication is not enabled";
const LOGIN_HINT: &str = "Kerberos needs hadoop.security.authentication in HADOOP_CONF_DIR, and \
    fails on clock skew between the NameNode and the KDC";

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
    /// The clusters in use, keyed by a location's scheme and authority.
    clusters: Cache<String, Cluster>,
}

fn path_of(location: &Location) -> String {
    format!("/{}", location.key())
}

/// Translates an error of the HDFS client that occurred while reaching `what`.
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
        HdfsError::GSSAPIError(_, minor_status, words) => {
            Error::failed(what, Identity::current().explain(*minor_status, words))
        }
        HdfsError::RPCError(exception, message) | HdfsError::FatalRPCError(exception, message)
            if exception.ends_with(".SaslException") || message.contains(WANTS_KERBEROS) =>
        {
            let reason = message.lines().next().unwrap_or_default();
            Error::failed(
                what,
                format!("it refused the login: {reason}. {LOGIN_HINT}"),
            )
        }
        // Only the exception's name is passed on, because its message is a Java stack trace.
        HdfsError::RPCError(exception, _) | HdfsError::FatalRPCError(exception, _) => {
            Error::failed(what, format!("it answered {exception}"))
        }
        other => Error::failed(what, other),
    }
}

/// Translates the outcome of a call, and turns a missing file or folder into `None`.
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
        let listing = self
            .cluster(folder)?
            .call(async |client| client.list_status(&path, false).await)
            .await;
        let Some(entries) = unless_missing(folder, listing)? else {
            return Ok(None);
        };
        // If the path is a file and not a folder, HDFS lists that file itself.
        if entries.iter().any(|entry| entry.path == path) {
            return Ok(None);
        }
        let mut children = Children::default();
        for entry in entries {
            let name = entry.path.rsplit('/').next().unwrap_or_default().to_owned();
            if entry.isdir {
                children.folders.push(name);
            } else {
                children.files.push(name);
            }
        }
        Ok(Some(children))
    }

    /// The new folders get the permissions of the nearest folder above that exists, so that engines
    /// can write in them.
    async fn create_folder(&self, folder: &Location) -> Result<bool> {
        let cluster = self.cluster(folder)?;
        for ancestor in std::iter::successors(Some(folder.clone()), Location::parent) {
            let status = cluster
                .call(async |client| client.get_file_info(&path_of(&ancestor)).await)
                .await;
            let Some(existing) = unless_missing(folder, status)? else {
                continue;
            };
            if ancestor == *folder {
                return Ok(false);
            }
            let path = path_of(folder);
            let permission = existing.permission.into();
            cluster
                .call(async |client| client.mkdirs(&path, permission, true).await)
                .await
                .map_err(|error| failure(folder, &error))?;
            return Ok(true);
        }
        Ok(false)
    }
}

#[async_trait]
impl Cloud for Hdfs {
    fn check_location(&self, location: &Location) -> Result<()> {
        location.require_scheme("hdfs", "HDFS")?;
        if location.key().contains(':') {
            return Err(Error::invalid(location, "a path in HDFS cannot hold ':'"));
        }
        // This refuses a cluster that the operator has not named.
        self.cluster(location)?;
        Ok(())
    }

    fn open(
        self: Arc<Self>,
        location: &Location,
        _: Option<&StringMap>,
    ) -> Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(self.cluster(location)?))
    }

    async fn remove_empty_folders(self: Arc<Self>, folder: &Location) -> Result<()> {
        let cluster = self.cluster(folder)?;
        let root = path_of(folder);
        let listing = cluster
            .call(async |client| client.list_status(&root, true).await)
            .await;
        let Some(below) = unless_missing(folder, listing)? else {
            return Ok(());
        };
        let (folders, files): (Vec<_>, Vec<_>) = below.into_iter().partition(|entry| entry.isdir);
        let holds_a_file = |path: &str| {
            files
                .iter()
                .any(|file| Path::new(&file.path).starts_with(path))
        };
        let mut empty: Vec<_> = folders
            .into_iter()
            .map(|entry| entry.path)
            .chain([root])
            .filter(|path| !holds_a_file(path))
            .collect();
        // In reverse order, each folder comes before the one that holds it.
        empty.sort();
        for path in empty.iter().rev() {
            // The delete is not recursive, so it fails if a file has appeared since the listing.
            let deleted = cluster
                .call(async |client| client.delete(path, false).await)
                .await;
            if let Err(HdfsError::RPCError(exception, _)) = &deleted
                && exception.contains("NotEmpty")
            {
                continue;
            }
            unless_missing(folder, deleted)?;
        }
        Ok(())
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
        "Check HADOOP_CONF_DIR, that the NameNode and the DataNodes can be reached, and that \
         user may write to the folder."
    }

    fn vending_hint(&self) -> &'static str {
        NO_CREDENTIALS
    }

    fn real_folders(&self) -> Option<&dyn RealFolders> {
        Some(self)
    }
}
