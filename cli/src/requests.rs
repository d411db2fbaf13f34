//! Builds the request bodies that several commands send.
//!
//! The types of `nunatak_api_spec` never serialize a secret, so the bodies that carry secrets
//! have types of their own here. Those have no `Debug`, so that they cannot be logged.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{
    CatalogRole, CatalogRoleRequest, CatalogType, CreatePrincipalRequest, CreateWebhookRequest,
    Principal, PrincipalRole, PrincipalRoleRequest, Revision,
};
use serde::Serialize;
use serde_json::Value;

/// The body that creates or updates a catalog.
///
/// The storage and connection settings are sent as the user wrote them, with their secrets. The
/// server checks them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CatalogDefinition {
    name: String,
    #[serde(rename = "type")]
    catalog_type: CatalogType,
    properties: StringMap,
    storage_config_info: Option<Value>,
    connection_config_info: Option<Value>,
}

impl CatalogDefinition {
    /// Defines an external catalog if there is a connection, and a managed one otherwise.
    pub fn new(
        name: &str,
        properties: StringMap,
        storage: Option<Value>,
        connection: Option<Value>,
    ) -> Self {
        let catalog_type = if connection.is_some() {
            CatalogType::External
        } else {
            CatalogType::Internal
        };
        Self {
            name: name.into(),
            catalog_type,
            properties,
            storage_config_info: storage,
            connection_config_info: connection,
        }
    }

    /// Makes the catalog external even without a connection, so that it is fed by notifications.
    pub fn external_if(mut self, is_external: bool) -> Self {
        if is_external {
            self.catalog_type = CatalogType::External;
        }
        self
    }
}

/// Writes a `ResetPrincipalRequest`. By default the principal keeps its client id, and the server
/// generates the secret.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewCredential<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_secret: Option<&'a str>,
}

/// Writes a `SetSecretsRequest`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Secrets<'a> {
    pub client_secret: &'a str,
    pub previous_client_secret: Option<&'a str>,
}

/// Writes an `UpdateWebhookRequest`.
#[derive(Serialize)]
pub struct WebhookUpdate<'a> {
    pub url: &'a str,
    pub catalog: Option<&'a str>,
    pub actions: &'a [String],
    pub secret: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<StringMap>,
}

/// Writes a `NewWebhook`.
#[derive(Serialize)]
pub struct WebhookCreation {
    #[serde(flatten)]
    pub request: CreateWebhookRequest,
    #[serde(skip_serializing_if = "StringMap::is_empty")]
    pub headers: StringMap,
}

/// The body that creates a principal.
pub fn principal(name: &str) -> CreatePrincipalRequest {
    CreatePrincipalRequest {
        principal: Principal {
            name: name.into(),
            client_id: String::new(),
            properties: None,
            revision: Revision::default(),
        },
        credential_rotation_required: None,
    }
}

/// The body that creates a principal role, or gives one to a principal. Only creation reads
/// `federated`.
pub fn principal_role(name: &str, federated: Option<bool>) -> PrincipalRoleRequest {
    PrincipalRoleRequest {
        principal_role: PrincipalRole {
            name: name.into(),
            federated,
            properties: None,
            revision: Revision::default(),
        },
    }
}

/// The body that creates a catalog role, or gives one to a principal role.
pub fn catalog_role(name: &str) -> CatalogRoleRequest {
    CatalogRoleRequest {
        catalog_role: CatalogRole {
            name: name.into(),
            properties: None,
            revision: Revision::default(),
        },
    }
}
