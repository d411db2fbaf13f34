//! A catalog's settings. They are stored as JSON, so the fields here are a file format.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{
    CASE_SENSITIVE, CatalogType, ConnectionConfigInfo, DEFAULT_BASE_LOCATION, ROUTED,
    StorageConfigInfo, StorageKind,
};
use nunatak_catalog::{ErrorKind, Result};
use nunatak_federation::{CatalogFactory, PASSING_PROPERTY};
use serde::{Deserialize, Serialize};

use crate::Changes;
use crate::routing::RouteTable;
use crate::sealing::Sealed;

/// The connection properties that say as whom the server logs in, to whom, and how safely.
const LOGIN_PROPERTIES: [&str; 10] = [
    "sts.endpoint",
    "hadoop.rpc.protection",
    "hive.metastore.user",
    "hive.metastore.kerberos.principal",
    "hive.metastore.sasl.enabled",
    "hive.metastore.use.SSL",
    "metastore.user",
    "metastore.kerberos.principal",
    "metastore.sasl.enabled",
    "metastore.use.SSL",
];

/// The settings that an administrator has given a catalog.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CatalogDefinition {
    pub catalog_type: CatalogType,
    pub properties: StringMap,
    pub storage: StoredStorage,
    /// This is set for a federated or routed catalog, and for no other.
    pub connection: Option<StoredConnection>,
}

/// Who keeps a catalog's pointers, and who moves them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CatalogKind {
    /// We keep them, and clients commit here.
    Managed,
    /// We keep copies, which another catalog moves with notifications. The tables are read-only.
    Mirror,
    /// An upstream keeps them.
    Federated,
    /// It has none.
    Routed,
}

/// A catalog's storage settings, with the credentials sealed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredStorage {
    /// The settings without their `credentials`, which are in `keys`.
    pub config: StorageConfigInfo,
    pub keys: Option<Sealed>,
}

impl StoredStorage {
    /// Whether both have the same storage type, and send their keys, or anything derived from them,
    /// to the same addresses.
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

/// How to reach an external catalog's upstream, with the secrets sealed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredConnection {
    /// The settings without their secrets, which are in `secrets`.
    pub config: ConnectionConfigInfo,
    pub secrets: Option<Sealed>,
}

impl StoredConnection {
    /// Returns the factory of the backend, or `None` for a routed catalog, which has no backend.
    pub fn factory(&self) -> Result<Option<&'static dyn CatalogFactory>> {
        let kind = &self.config.connection_type;
        if kind == ROUTED {
            return Ok(None);
        }
        nunatak_federation::factory(kind).map(Some)
    }

    /// Whether both lead to the same catalog, under the same login.
    pub fn is_same_destination(&self, other: &Self) -> bool {
        let own_login = &self.config.authentication_parameters;
        let other_login = &other.config.authentication_parameters;
        let has_same_property =
            |key: &str| self.config.properties.get(key) == other.config.properties.get(key);
        self.config.target == other.config.target
            && own_login.authentication_type == other_login.authentication_type
            && own_login.settings == other_login.settings
            && LOGIN_PROPERTIES.into_iter().all(has_same_property)
    }

    /// Returns the properties that can select another tenant, or widen who gets the upstream's
    /// credentials.
    fn entitlements(&self) -> impl Iterator<Item = (&String, &String)> {
        self.config
            .properties
            .iter()
            .filter(|(key, _)| key.starts_with("header.") || *key == PASSING_PROPERTY)
    }
}

impl CatalogDefinition {
    pub fn kind(&self) -> CatalogKind {
        match (self.catalog_type, &self.connection) {
            (CatalogType::Internal, None) => CatalogKind::Managed,
            (CatalogType::External, None) => CatalogKind::Mirror,
            (_, Some(_)) if self.is_routed() => CatalogKind::Routed,
            (_, Some(_)) => CatalogKind::Federated,
        }
    }

    /// Whether the catalog only routes names to other catalogs.
    pub fn is_routed(&self) -> bool {
        self.connection
            .as_ref()
            .is_some_and(|connection| connection.config.connection_type == ROUTED)
    }

    /// Returns the rules of a routed catalog, or `None` for any other catalog.
    pub fn routes(&self) -> Result<Option<RouteTable>> {
        match &self.connection {
            Some(connection) if self.is_routed() => {
                RouteTable::new(&connection.config.target).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Whether names that differ only in case are one name. For an external catalog, the backend
    /// decides that.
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

    /// Whether both definitions use credentials, the server's as well as their own, at the same
    /// addresses and as the same identities.
    pub fn has_same_reach(&self, other: &Self) -> bool {
        let has_same_connection = match (&self.connection, &other.connection) {
            (Some(own), Some(other)) => {
                own.is_same_destination(other) && own.entitlements().eq(other.entitlements())
            }
            _ => true,
        };
        self.storage.is_same_identity(&other.storage) && has_same_connection
    }

    /// Describes how this definition differs from an earlier one.
    pub fn changes_since(&self, earlier: &Self) -> Changes {
        let mut changes = Changes::default();
        // A catalog's properties hold no secret, since every client receives them.
        changes.settings("properties", &earlier.properties, &self.properties);
        self.note_access_changes(earlier, &mut changes);
        changes
    }

    /// Whether both reach the storage and any upstream with the same settings and keys.
    pub fn has_same_access(&self, other: &Self) -> bool {
        let mut changes = Changes::default();
        self.note_access_changes(other, &mut changes);
        changes.is_empty()
    }

    /// Secrets are compared in their sealed form, which stays the same unless they change.
    fn note_access_changes(&self, earlier: &Self, changes: &mut Changes) {
        let old = &earlier.storage;
        let new = &self.storage;
        changes.settings("storageConfigInfo", &old.config, &new.config);
        changes.replaced_if(old.keys != new.keys, "storageConfigInfo.credentials");
        let config = |definition: &Self| definition.connection.clone().map(|own| own.config);
        let secrets = |definition: &Self| definition.connection.clone().and_then(|own| own.secrets);
        changes.settings("connectionConfigInfo", &config(earlier), &config(self));
        changes.replaced_if(
            secrets(earlier) != secrets(self),
            "the connection's secrets",
        );
    }

    /// Returns the folder under which new tables go by default.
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
