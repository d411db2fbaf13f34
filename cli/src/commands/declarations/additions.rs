//! The changes that add a principal, a role, a membership or a grant. `apply` and the import from
//! Polaris both make them, and so report them in the same words.

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::run::{CREATE, Change, GIVE, GRANT};
use crate::client::management_path;
use crate::error::{CommandError, Result};
use crate::replies::GrantSummary;
use crate::requests;

pub fn principal(name: &str, definition: &impl Serialize) -> Change {
    let path = management_path(["principals"]);
    Change::new(CREATE, format!("principal {name}"), Method::POST, path)
        .sending(&json!({"principal": definition}))
}

pub fn principal_role(name: &str, definition: &impl Serialize) -> Change {
    let path = management_path(["principal-roles"]);
    Change::new(CREATE, format!("principal role {name}"), Method::POST, path)
        .sending(&json!({"principalRole": definition}))
}

/// Gives a principal role to a principal.
pub fn membership(principal: &str, role: &str) -> Change {
    let path = management_path(["principals", principal, "principal-roles"]);
    let what = format!("{principal} the role {role}");
    Change::new(GIVE, what, Method::PUT, path).sending(&requests::principal_role(role, None))
}

/// One role of one catalog.
#[derive(Clone, Copy)]
pub struct CatalogRoleName<'a> {
    pub catalog: &'a str,
    pub name: &'a str,
}

impl CatalogRoleName<'_> {
    pub fn path(self) -> String {
        management_path(["catalogs", self.catalog, "catalog-roles", self.name])
    }

    pub fn in_catalog(self) -> String {
        format!("{} in {}", self.name, self.catalog)
    }

    /// Words such as `TABLE_READ_DATA to reader in sales, on table shop.orders`.
    pub fn describe(self, grant: &Value, preposition: &str) -> Result<String> {
        let summary = GrantSummary::deserialize(grant).map_err(CommandError::UnexpectedReply)?;
        let words = format!("{} {preposition} {}", summary.privilege, self.in_catalog());
        Ok(match summary.object() {
            object if object == "catalog" => words,
            object => format!("{words}, on {object}"),
        })
    }

    pub fn creation(self, definition: &impl Serialize) -> Change {
        let path = management_path(["catalogs", self.catalog, "catalog-roles"]);
        let what = format!("catalog role {}", self.in_catalog());
        Change::new(CREATE, what, Method::POST, path).sending(&json!({"catalogRole": definition}))
    }

    pub fn granting(self, grant: &Value) -> Result<Change> {
        let path = format!("{}/grants", self.path());
        let change = Change::new(GRANT, self.describe(grant, "to")?, Method::PUT, path);
        Ok(change.sending(&json!({"grant": grant})))
    }

    /// Gives the role to a principal role.
    pub fn giving_to(self, holder: &str) -> Change {
        let path = management_path(["principal-roles", holder, "catalog-roles", self.catalog]);
        let what = format!("{holder} the role {}", self.in_catalog());
        Change::new(GIVE, what, Method::PUT, path).sending(&requests::catalog_role(self.name))
    }
}
