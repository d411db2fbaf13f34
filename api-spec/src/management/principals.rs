//! Principals, which are the accounts that log in with a client id and a secret.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Revision;
use super::wrapper::optional_wrapper;
use crate::{Secret, StringMap};

/// The principal that a new database starts with.
pub const ROOT: &str = "root";
/// The principal role that administers the server.
pub const SERVICE_ADMIN: &str = "service_admin";
/// The catalog role that every catalog is created with.
pub const CATALOG_ADMIN: &str = "catalog_admin";

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Principal {
    pub name: String,
    /// The server chooses the client id. It is ignored in requests, because Polaris's CLI sends the
    /// caller's own id here.
    #[serde(skip_deserializing)]
    pub client_id: String,
    #[schema(value_type = Option<HashMap<String, String>>)]
    #[serde(default, deserialize_with = "crate::coerce::value")]
    pub properties: Option<StringMap>,
    #[serde(flatten)]
    pub revision: Revision,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Principals {
    pub principals: Vec<Principal>,
}

/// The principal may also be sent bare, without this wrapper.
#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CreatePrincipalRequest {
    pub principal: Principal,
    /// The first secret is then good for nothing but rotating it.
    pub credential_rotation_required: Option<bool>,
}

optional_wrapper!(CreatePrincipalRequest, "principal", {
    principal: Principal,
    #[serde(default, deserialize_with = "crate::coerce::value")]
    credential_rotation_required: Option<bool>
});

/// What is left out stays the same (the id) or is generated (the secret).
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResetPrincipalRequest {
    pub client_id: Option<String>,
    pub client_secret: Option<Secret>,
}

/// The only reply that ever holds a client secret.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct PrincipalWithCredentials {
    pub principal: Principal,
    pub credentials: ClientCredentials,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientCredentials {
    pub client_id: String,
    pub client_secret: String,
}

/// The secrets that are to work from now on. The principal's tokens stay valid.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct SetSecretsRequest {
    pub client_secret: Secret,
    /// A second secret, for the clients that have yet to move over.
    pub previous_client_secret: Option<Secret>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PrincipalSecrets {
    /// Whether the secret from before the last rotation still works.
    pub has_previous: bool,
}

/// Who has sent the request.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WhoAmI {
    /// A principal's name, or an OIDC user's with the issuer.
    pub name: String,
    /// Those that this token can use.
    pub principal_roles: Vec<String>,
    pub is_service_admin: bool,
}

/// Replaces the properties of a principal or a role.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdatePropertiesRequest {
    /// The update is refused with 409 unless the object is still at this version.
    #[serde(deserialize_with = "crate::coerce::value")]
    pub current_entity_version: i64,
    #[schema(value_type = HashMap<String, String>)]
    #[serde(deserialize_with = "crate::coerce::value")]
    pub properties: StringMap,
}

/// The name of every caller on a server that runs without authentication.
pub const ANONYMOUS: &str = "anonymous";
