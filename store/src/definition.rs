//! A catalog's settings. They are stored as JSON, so the fields here are a file format.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{
    CASE_SENSITIVE, CatalogType, ConnectionConfigInfo, DEFAULT_BASE_LOCATION, StorageConfigInfo,
    StorageKind,
};
use nunatak_catalog::{ErrorKind, Result};
use nunatak_federation::{CatalogFactory, PASSING_PROPERTY};
use serde::{Deserialize, Serialize};

use crate::routing::RouteTable;
use crate::sealing::Sealed;
use nunatak_api_spec::management::ROUTED;

/// What an administrator says about a catalog.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CatalogDefinition {
    pub catalog_type: CatalogType,
    pub properties: StringMap,
    pub storage: StoredStorage,
    /// Set for an external catalog, and only for one.
    pub connection: Option<StoredConnection>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredStorage {
    /// Without its `credentials`, which are in `keys`.
    pub config: StorageConfigInfo,
    pub keys: Option<Sealed>,
}

impl StoredStorage {
    /// Whether both have the same type, and send their keys, or what derives from them, to the same addresses.
    pub fn is_same_store(&self, other: &Self) -> bool {
        use StorageKind::{Azure, File, Gcs, Hdfs, S3};
        match (&self.config.kind, &other.config.kind) {
            (S3(a), S3(b)) => {
                (&a.endpoint, &a.endpoint_internal, &a.sts_endpoint)
                    == (&b.endpoint, &b.endpoint_internal, &b.sts_endpoint)
            }
            (Azure(a), Azure(b)) => {
                (&a.endpoint, &a.authority_host) == (&b.endpoint, &b.authority_host)
            }
            (Gcs(a), Gcs(b)) => {
                (&a.endpoint, &a.sts_endpoint, &a.iam_endpoint)
                    == (&b.endpoint, &b.sts_endpoint, &b.iam_endpoint)
            }
            (a, b) => matches!((a, b), (File, File) | (Hdfs(_), Hdfs(_))),
        }
    }

    /// Whether both reach the same store as the same cloud identity.
    fn is_same_identity(&self, other: &Self) -> bool {
        let identity = |storage: &Self| match storage.config.kind.clone() {
            StorageKind::S3(s3) => [s3.role_arn, s3.external_id],
            StorageKind::Azure(azure) => [azure.tenant_id, None],
            StorageKind::Gcs(gcs) => [gcs.gcs_service_account, None],
            StorageKind::Hdfs(hdfs) => [hdfs.user, None],
            StorageKind::File => [None, None],
        };
        self.is_same_store(other)
            && identity(self) == identity(other)
            && self.keys.is_some() == other.keys.is_some()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredConnection {
    /// Without its secrets, which are in `secrets`.
    pub config: ConnectionConfigInfo,
    pub secrets: Option<Sealed>,
}

impl StoredConnection {
    /// `None` for a routed catalog, which has no backend of its own.
    pub fn factory(&self) -> Result<Option<&'static dyn CatalogFactory>> {
        let kind = &self.config.connection_type;
        (kind != ROUTED)
            .then(|| nunatak_federation::factory(kind))
            .transpose()
    }

    /// Whether both lead to the same catalog, under the same login.
    pub fn is_same_destination(&self, other: &Self) -> bool {
        let destination = |Self { config, .. }: &Self| {
            let login = &config.authentication_parameters;
            let claims = ["sts.endpoint", "hive.metastore.user"]
                .map(|key| config.properties.get(key).cloned());
            (
                config.target.clone(),
                login.authentication_type,
                login.settings.clone(),
                claims,
            )
        };
        destination(self) == destination(other)
    }

    /// The properties that can pick another tenant, or widen who gets the upstream's credentials.
    fn entitlements(&self) -> impl Iterator<Item = (&String, &String)> {
        self.config
            .properties
            .iter()
            .filter(|(key, _)| key.starts_with("header.") || *key == PASSING_PROPERTY)
    }
}

impl CatalogDefinition {
    pub fn is_routed(&self) -> bool {
        self.connection
            .as_ref()
            .is_some_and(|connection| connection.config.connection_type == ROUTED)
    }

    pub fn routes(&self) -> Result<Option<RouteTable>> {
        let routed = self.connection.as_ref().filter(|_| self.is_routed());
        routed
            .map(|connection| RouteTable::new(&connection.config.target))
            .transpose()
    }

    /// Whether names that differ only in case are one name. An external catalog's backend decides that.
    pub fn ignores_case(&self) -> Result<bool> {
        Ok(match &self.connection {
            Some(connection) => connection
                .factory()?
                .is_some_and(|factory| factory.ignores_case(&connection.config)),
            None => self
                .properties
                .get(CASE_SENSITIVE)
                .is_some_and(|value| value == "false"),
        })
    }

    /// Whether both use the server's keys, and their own, in the same places and as the same identities.
    pub fn has_same_reach(&self, other: &Self) -> bool {
        let connections = self.connection.as_ref().zip(other.connection.as_ref());
        self.storage.is_same_identity(&other.storage)
            && connections.is_none_or(|(own, others)| {
                own.is_same_destination(others) && own.entitlements().eq(others.entitlements())
            })
    }

    pub fn base_location(&self) -> Result<&str> {
        let base = self
            .properties
            .get(DEFAULT_BASE_LOCATION)
            .map(String::as_str);
        base.ok_or_else(|| {
            ErrorKind::BadRequest.with(format!(
                "A catalog needs the property {DEFAULT_BASE_LOCATION}"
            ))
        })
    }
}
