//! Grants, each of which gives a catalog role one privilege on one object, and the replies that
//! explain who may do what.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Privilege;
use super::wrapper::optional_wrapper;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Grant {
    #[serde(flatten)]
    pub object: GrantObject,
    pub privilege: Privilege,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum GrantObject {
    Catalog,
    Namespace {
        namespace: Vec<String>,
    },
    #[serde(rename_all = "camelCase")]
    Table {
        namespace: Vec<String>,
        table_name: String,
    },
    #[serde(rename_all = "camelCase")]
    View {
        namespace: Vec<String>,
        view_name: String,
    },
    #[serde(rename_all = "camelCase")]
    Policy {
        namespace: Vec<String>,
        policy_name: String,
    },
}

/// The grant may also be sent bare, without this wrapper.
#[derive(Debug, Serialize, ToSchema)]
pub struct GrantRequest {
    pub grant: Grant,
}

optional_wrapper!(GrantRequest, "grant", { grant: Grant });

#[derive(Debug, Serialize, ToSchema)]
pub struct Grants {
    pub grants: Vec<Grant>,
}

/// What a principal may do on one object, and why.
#[derive(Debug, Serialize, ToSchema)]
pub struct EffectiveAccess {
    pub principal: String,
    pub privileges: Vec<EffectivePrivilege>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct EffectivePrivilege {
    pub privilege: Privilege,
    /// Every grant that confers it, on the object itself or on one that encloses it.
    pub via: Vec<GrantPath>,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GrantPath {
    pub principal_role: String,
    /// Null for what `service_admin` has on every catalog.
    pub catalog_role: Option<String>,
    pub grant: Grant,
}

/// The grants that reach one object.
#[derive(Debug, Serialize, ToSchema)]
pub struct ObjectGrants {
    pub grants: Vec<HeldGrant>,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeldGrant {
    /// On the object itself, or on one that encloses it.
    pub grant: Grant,
    pub catalog_role: String,
    /// Those that hold the catalog role.
    pub principal_roles: Vec<String>,
    /// Those that have one of the principal roles. Only a `service_admin` is told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub principals: Option<Vec<String>>,
}
