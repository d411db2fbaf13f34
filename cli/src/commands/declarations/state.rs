//! Reads what the server has of the things that a file can declare.

use std::collections::BTreeMap;

use nunatak_api_spec::management::{
    CATALOG_ADMIN, Grant, GrantObject, ListedPolicy, PrincipalRole, Privilege, SERVICE_ADMIN,
    WhoAmI,
};
use serde_json::{Value, json};

use crate::client::{Client, management_path};
use crate::error::{CommandError, Result};
use crate::output::dotted;
use crate::replies::{GrantSummary, StoredPrincipal};
use crate::reply::Reply;

/// The most targets of one policy that the server lists.
const MAX_TARGETS: u64 = 10_000;

/// The server's principals and principal roles, which only a service administrator can read.
pub struct People {
    pub roles: BTreeMap<String, Reply<PrincipalRole>>,
    pub principals: BTreeMap<String, Principal>,
}

impl People {
    /// Returns `None` if there is no such role.
    pub fn is_federated(&self, role: &str) -> Option<bool> {
        let role = self.roles.get(role)?;
        Some(role.federated.unwrap_or(false))
    }
}

pub struct Principal {
    pub stored: Reply<StoredPrincipal>,
    pub roles: Vec<String>,
}

#[derive(Clone, Default)]
pub struct CatalogRole {
    pub held_by: Vec<String>,
    /// Each grant as the server has sent it, since this version may not know its privilege.
    pub grants: Vec<Value>,
}

pub type CatalogRoles = BTreeMap<String, CatalogRole>;

pub async fn caller(client: &Client) -> Result<WhoAmI> {
    let caller = client.get_optional(&management_path(["whoami"])).await?;
    caller.ok_or_else(|| {
        CommandError::failed(
            "the server is older than this command; use its own version of nunatak",
        )
    })
}

pub async fn people(client: &Client) -> Result<People> {
    let mut people = People {
        roles: BTreeMap::new(),
        principals: BTreeMap::new(),
    };
    let path = management_path(["principals"]);
    for stored in client.list::<StoredPrincipal>(&path).await? {
        let name = stored.principal.name.clone();
        let principal = Principal {
            stored,
            roles: Vec::new(),
        };
        people.principals.insert(name, principal);
    }
    let path = management_path(["principal-roles"]);
    for role in client.list::<PrincipalRole>(&path).await? {
        let path = management_path(["principal-roles", &role.name, "principals"]);
        for member in client.list::<StoredPrincipal>(&path).await? {
            if let Some(principal) = people.principals.get_mut(&member.principal.name) {
                principal.roles.push(role.name.clone());
            }
        }
        people.roles.insert(role.name.clone(), role);
    }
    Ok(people)
}

pub async fn catalog_roles(client: &Client, catalog: &str) -> Result<CatalogRoles> {
    let mut roles = CatalogRoles::new();
    for name in role_names(
        client,
        &management_path(["catalogs", catalog, "catalog-roles"]),
    )
    .await?
    {
        let path = management_path(["catalogs", catalog, "catalog-roles", &name]);
        let grants = client
            .list::<GrantSummary>(&format!("{path}/grants"))
            .await?;
        let role = CatalogRole {
            held_by: role_names(client, &format!("{path}/principal-roles")).await?,
            grants: grants.iter().map(|grant| grant.json().clone()).collect(),
        };
        roles.insert(name, role);
    }
    Ok(roles)
}

/// A catalog role reads as a principal role too.
async fn role_names(client: &Client, path: &str) -> Result<Vec<String>> {
    let roles = client.list::<PrincipalRole>(path).await?;
    Ok(roles.iter().map(|role| role.name.clone()).collect())
}

/// The roles that every catalog is created with. A file need not repeat them.
pub fn built_in_roles() -> CatalogRoles {
    let on_catalog = |privilege| {
        let object = GrantObject::Catalog;
        json!(Grant { object, privilege })
    };
    let privileges = [
        Privilege::CatalogManageAccess,
        Privilege::CatalogManageMetadata,
    ];
    let role = CatalogRole {
        held_by: vec![SERVICE_ADMIN.into()],
        grants: privileges.map(on_catalog).into(),
    };
    CatalogRoles::from([(CATALOG_ADMIN.into(), role)])
}

/// Returns a catalog's policies with all their targets, by their dotted names.
pub async fn policies(
    client: &Client,
    catalog: &str,
) -> Result<BTreeMap<String, Reply<ListedPolicy>>> {
    let path = management_path(["catalogs", catalog, "policies"]);
    let path = format!("{path}?maxTargets={MAX_TARGETS}&");
    let mut policies = BTreeMap::new();
    for listed in client.list_all::<ListedPolicy>(&path).await? {
        let name = dotted(&listed.namespace, Some(&listed.policy.name));
        if listed.attachments > MAX_TARGETS {
            return Err(CommandError::failed(format!(
                "policy {name} is attached to more than {MAX_TARGETS} objects, which cannot be \
                 listed; attach it to their namespaces instead"
            )));
        }
        policies.insert(name, listed);
    }
    Ok(policies)
}
