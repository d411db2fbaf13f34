//! The two ways in which the server gives a client access to a table's files: it vends temporary
//! storage credentials, or it signs each of the client's requests to storage.
//!
//! The types that carry secrets have no `Debug`, so that they cannot be logged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::StringMap;

/// HTTP headers, each with all of its values.
pub type Headers = BTreeMap<String, Vec<String>>;

/// The part of a loaded table that is particular to the caller.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct TableAccess {
    /// Settings for the client's file access. Credentials are repeated here for older clients.
    #[schema(value_type = HashMap<String, String>)]
    pub config: StringMap,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub storage_credentials: Vec<StorageCredential>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote_signing_config: Option<RemoteSigningConfig>,
}

impl TableAccess {
    /// Whether the caller is given vended credentials or remote signing.
    pub fn is_delegated(&self) -> bool {
        !self.storage_credentials.is_empty() || self.remote_signing_config.is_some()
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct StorageCredential {
    /// The locations that it is meant for start with this.
    pub prefix: String,
    #[schema(value_type = HashMap<String, String>)]
    pub config: StringMap,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct LoadCredentialsResponse {
    pub storage_credentials: Vec<StorageCredential>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct RemoteSigningConfig {
    /// To be sent back in every request to sign.
    #[schema(value_type = HashMap<String, String>)]
    pub properties: StringMap,
}

#[derive(Deserialize, ToSchema)]
pub struct RemoteSignRequest {
    pub region: Option<String>,
    pub uri: String,
    pub method: String,
    #[schema(value_type = HashMap<String, Vec<String>>)]
    pub headers: Headers,
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub properties: Option<StringMap>,
    /// Required for a bulk delete.
    pub body: Option<String>,
    /// Only `s3`.
    pub provider: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct RemoteSignResult {
    pub uri: String,
    #[schema(value_type = HashMap<String, Vec<String>>)]
    pub headers: Headers,
}
