//! The two kinds of role. A principal role belongs to the whole server, and principals hold it. A
//! catalog role belongs to one catalog and holds grants in it, and principal roles hold it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Revision;
use super::wrapper::optional_wrapper;
use crate::StringMap;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PrincipalRole {
    pub name: String,
    /// Held by the users of an OIDC provider whose claims name it, and by no local principal.
    #[serde(default, deserialize_with = "crate::coerce::value")]
    pub federated: Option<bool>,
    #[schema(value_type = Option<HashMap<String, String>>)]
    #[serde(default, deserialize_with = "crate::coerce::value")]
    pub properties: Option<StringMap>,
    #[serde(flatten)]
    pub revision: Revision,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct PrincipalRoles {
    pub roles: Vec<PrincipalRole>,
}

/// The role may also be sent bare, without this wrapper.
#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PrincipalRoleRequest {
    pub principal_role: PrincipalRole,
}

optional_wrapper!(PrincipalRoleRequest, "principalRole", { principal_role: PrincipalRole });

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CatalogRole {
    pub name: String,
    #[schema(value_type = Option<HashMap<String, String>>)]
    #[serde(default, deserialize_with = "crate::coerce::value")]
    pub properties: Option<StringMap>,
    #[serde(flatten)]
    pub revision: Revision,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CatalogRoles {
    pub roles: Vec<CatalogRole>,
}

/// The role may also be sent bare, without this wrapper.
#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CatalogRoleRequest {
    pub catalog_role: CatalogRole,
}

optional_wrapper!(CatalogRoleRequest, "catalogRole", { catalog_role: CatalogRole });
