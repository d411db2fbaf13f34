//! How an external catalog reaches the upstream catalog that records its tables, and how a routed
//! catalog chooses among other catalogs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{StorageKeys, optional_fields};
use crate::{Secret, StringMap};

/// The `connectionType` of a catalog that only routes requests to other catalogs.
pub const ROUTED: &str = "ROUTED";

/// Where an `EXTERNAL` catalog's tables are recorded. Which fields apply depends on the type.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionConfigInfo {
    /// `HADOOP`, `GLUE`, `HIVE`, `ICEBERG_REST`, `UNITY`, `JDBC`, `NESSIE` or `ROUTED`.
    pub connection_type: String,
    #[serde(flatten)]
    pub target: ConnectionTarget,
    /// Left out, `IMPLICIT`.
    #[serde(default)]
    pub authentication_parameters: AuthenticationParameters,
    /// A `header.*` property whose name suggests a secret is stored sealed and never returned.
    #[serde(default, skip_serializing_if = "StringMap::is_empty")]
    #[schema(value_type = HashMap<String, String>)]
    pub properties: StringMap,
}

optional_fields!(ConnectionTarget {
    uri: String,
    /// Hadoop's root folder, or where new namespaces go.
    warehouse: String,
    /// The catalog within a REST server, a Unity server or a JDBC database.
    remote_catalog_name: String,
    /// The hosted service behind an `ICEBERG_REST` connection.
    preset: String,
    /// For Glue and the presets on AWS.
    region: String,
    /// A Glue catalog other than the account's own.
    catalog_id: String,
    /// Nessie's branch or tag. `main` by default.
    reference: String,
    /// `ROUTED`: the catalog for whatever no route names.
    default_catalog: String,
    routes: Vec<Route>,
});

/// Sends a namespace with all below it, or one table or view, to a catalog.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub namespace: RouteNamespace,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    pub catalog: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a list of levels, or the levels joined by dots")]
pub enum RouteNamespace {
    Levels(Vec<String>),
    /// The levels, joined by dots.
    Dotted(String),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuthenticationParameters {
    /// `IMPLICIT`, `OAUTH`, `BEARER`, `SIGV4`, `GCP`, `BASIC` or `KERBEROS`. Left out, `IMPLICIT`.
    #[serde(default)]
    pub authentication_type: AuthenticationType,
    #[serde(flatten)]
    pub settings: AuthenticationSettings,
    #[serde(flatten)]
    pub secrets: AuthenticationSecrets,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum AuthenticationType {
    #[default]
    Implicit,
    OAuth,
    Bearer,
    SigV4,
    Gcp,
    Basic,
    /// For Hive. The server logs in as its own principal.
    Kerberos,
}

optional_fields!(AuthenticationSettings {
    /// `OAUTH`. By default, the upstream's own token route.
    token_uri: String,
    client_id: String,
    scopes: Vec<String>,
    /// `BEARER`: a file inside `NUNATAK_ALLOW_PATHS`, read for each request.
    bearer_token_file: String,
    /// `SIGV4`: a role to assume first.
    role_arn: String,
    role_session_name: String,
    external_id: String,
    session_policy: String,
    signing_region: String,
    /// `execute-api` by default.
    signing_name: String,
    /// `BASIC`.
    username: String,
});

/// Declares `AuthenticationSecrets`, with one private field for each secret and its name in JSON.
macro_rules! secrets {
    ($($(#[$doc:meta])* $field:ident = $name:literal,)+) => {
        /// Stored sealed and never returned.
        #[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
        pub struct AuthenticationSecrets {
            $(
                $(#[$doc])*
                #[serde(rename = $name, skip_serializing)]
                #[schema(write_only)]
                $field: Option<Secret>,
            )+
        }

        impl AuthenticationSecrets {
            /// Moves out the secrets that were given, keyed by their names in JSON.
            pub fn take(&mut self) -> StorageKeys {
                let mut keys = StorageKeys::new();
                $(if let Some(secret) = self.$field.take() {
                    keys.insert($name.to_owned(), secret);
                })+
                keys
            }
        }
    };
}

secrets! {
    client_secret = "clientSecret",
    bearer_token = "bearerToken",
    password = "password",
    /// For `SIGV4`, this key and the next two fields replace the server's credential chain.
    access_key_id = "accessKeyId",
    secret_access_key = "secretAccessKey",
    session_token = "sessionToken",
    /// For `GCP`, this key replaces the server's credential chain.
    service_account_key = "serviceAccountKey",
}

impl ConnectionConfigInfo {
    /// Whether a client generated from Polaris's specification can read this connection.
    pub fn suits_polaris(&self) -> bool {
        let AuthenticationParameters {
            authentication_type,
            settings,
            ..
        } = &self.authentication_parameters;
        let is_known_type =
            ["ICEBERG_REST", "HADOOP", "HIVE"].contains(&self.connection_type.as_str());
        let is_known_authentication = match authentication_type {
            AuthenticationType::Basic | AuthenticationType::Kerberos => false,
            // Polaris requires both of these fields.
            AuthenticationType::SigV4 => {
                settings.role_arn.is_some() && settings.signing_region.is_some()
            }
            _ => true,
        };
        is_known_type && is_known_authentication
    }
}
