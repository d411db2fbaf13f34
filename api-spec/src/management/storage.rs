//! A catalog's storage settings: the type of store, where its tables may be, and how the server
//! logs in to it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::optional_fields;
use crate::Secret;

/// Secret keys by name, such as `secretAccessKey`. The names depend on the storage type.
pub type StorageKeys = BTreeMap<String, Secret>;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageConfigInfo {
    #[serde(flatten)]
    pub kind: StorageKind,
    /// Where the catalog's tables may be. The default base location is always among them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_locations: Option<Vec<String>>,
    /// The catalog's own keys. They are stored sealed, and never returned. If there are none, the
    /// server uses the cloud's standard credential chain.
    ///
    /// - S3 takes `accessKeyId`, `secretAccessKey` and optionally `sessionToken`.
    /// - Azure takes `accountKey`, or `clientId` and `clientSecret`.
    /// - GCS takes `serviceAccountKey`.
    #[serde(
        default,
        skip_serializing,
        deserialize_with = "crate::secret::unquoted"
    )]
    #[schema(value_type = Option<HashMap<String, String>>, write_only)]
    pub credentials: Option<StorageKeys>,
    /// In Polaris, this names keys in the server's settings. Nunatak refuses it, and takes
    /// `credentials` instead.
    #[serde(default, skip_serializing)]
    #[schema(write_only)]
    pub storage_name: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "storageType", rename_all = "UPPERCASE")]
pub enum StorageKind {
    S3(#[serde(deserialize_with = "with_newer_key_lists")] Box<S3Config>),
    Gcs(GcsConfig),
    Azure(AzureConfig),
    Hdfs(HdfsConfig),
    File,
}

optional_fields!(S3Config {
    /// The role that the server assumes, for itself and to vend credentials.
    role_arn: String,
    #[serde(default, deserialize_with = "crate::coerce::value")]
    external_id: String,
    /// Kept for Polaris's clients, and not used.
    user_arn: String,
    /// The KMS key with which the server and its clients encrypt new files.
    current_kms_key: String,
    /// Earlier keys, which existing files may still need. Those that a request gives as
    /// `encryptionKeys` or `decryptionKeys` are added here.
    allowed_kms_keys: Vec<String>,
    #[serde(default, deserialize_with = "crate::coerce::value")]
    kms_unavailable: bool,
    region: String,
    /// For S3-compatible stores. Clients are given this.
    endpoint: String,
    /// Used by the server in place of `endpoint`.
    endpoint_internal: String,
    sts_endpoint: String,
    /// No credentials are vended, and clients can use remote signing.
    #[serde(default, deserialize_with = "crate::coerce::value")]
    sts_unavailable: bool,
    #[serde(default, deserialize_with = "crate::coerce::value")]
    path_style_access: bool,
    /// The store cannot delete several files in one request, as with GCS's S3 API.
    #[serde(default, deserialize_with = "crate::coerce::value")]
    bulk_delete_unavailable: bool,
    /// What STS is told about each vended credential. The role has to allow `sts:TagSession`.
    session_tags: Vec<SessionTag>,
});

/// A tag on an STS session. Its key is `nunatak:` and this name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SessionTag {
    Principal,
    Catalog,
    Table,
}

/// Reads S3's settings with the two lists that replace `allowedKmsKeys` since Polaris 1.9. Ignoring
/// them would let a credential use every key of the account.
fn with_newer_key_lists<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Box<S3Config>, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Given {
        #[serde(flatten)]
        config: Box<S3Config>,
        encryption_keys: Option<Vec<String>>,
        decryption_keys: Option<Vec<String>>,
    }

    let given = Given::deserialize(deserializer)?;
    let mut config = given.config;
    let lists = [given.encryption_keys, given.decryption_keys];
    let newer: BTreeSet<String> = lists.into_iter().flatten().flatten().collect();
    if !newer.is_empty() {
        let allowed = config.allowed_kms_keys.get_or_insert_default();
        allowed.retain(|key| !newer.contains(key));
        allowed.extend(newer);
    }
    Ok(config)
}

optional_fields!(AzureConfig {
    /// Required.
    tenant_id: String,
    /// Kept for Polaris's clients, and not used.
    multi_tenant_app_name: String,
    /// Kept for Polaris's clients, and not used.
    consent_url: String,
    /// The account has a hierarchical namespace, so a SAS can be confined to a table's directory.
    #[serde(default, deserialize_with = "crate::coerce::value")]
    hierarchical: bool,
    /// On other accounts, vend a SAS for the whole container, which reaches every table in it.
    #[serde(default, deserialize_with = "crate::coerce::value")]
    allow_container_scope: bool,
    /// The account's Blob address, where that is not the usual one.
    endpoint: String,
    /// Where `clientId` logs in. `https://login.microsoftonline.com` by default.
    authority_host: String,
});

optional_fields!(GcsConfig {
    /// A service account that the server impersonates.
    gcs_service_account: String,
    /// In place of `https://storage.googleapis.com`.
    endpoint: String,
    /// In place of `https://sts.googleapis.com`.
    sts_endpoint: String,
    /// In place of `https://iamcredentials.googleapis.com`.
    iam_endpoint: String,
});

optional_fields!(HdfsConfig {
    /// Who the server acts as. By default `HADOOP_USER_NAME`, or else the user that it runs as.
    user: String,
});

impl StorageConfigInfo {
    /// Makes settings that have no allowed locations and no keys.
    pub fn of_kind(kind: StorageKind) -> Self {
        Self {
            kind,
            allowed_locations: None,
            credentials: None,
            storage_name: None,
        }
    }

    /// Returns only the storage type, for a caller who may not read the settings.
    pub fn without_settings(&self) -> Self {
        Self::of_kind(match &self.kind {
            StorageKind::S3(_) => StorageKind::S3(Box::default()),
            StorageKind::Gcs(_) => StorageKind::Gcs(GcsConfig::default()),
            // Polaris's schema requires the tenant.
            StorageKind::Azure(azure) => StorageKind::Azure(AzureConfig {
                tenant_id: azure.tenant_id.clone(),
                ..AzureConfig::default()
            }),
            StorageKind::Hdfs(_) => StorageKind::Hdfs(HdfsConfig::default()),
            StorageKind::File => StorageKind::File,
        })
    }
}
