//! Applies the declarations of one catalog's roles, with their grants and their holders.

use std::collections::{BTreeMap, BTreeSet};

use nunatak_api_spec::management::{CATALOG_ADMIN, Grant, GrantObject};
use nunatak_catalog::Kind;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::additions::CatalogRoleName;
use super::file::CatalogRole;
use super::place::Place;
use super::run::{Change, DELETE, REVOKE, Run, TAKE};
use super::state::{self, CatalogRoles};
use crate::client::management_path;
use crate::commands::policies;
use crate::error::{CommandError, Result};
use crate::requests;

/// One role of one catalog.
struct Role<'a> {
    place: &'a Place<'a>,
    name: &'a str,
}

/// A caller who may manage only content can still apply a file that declares no role.
pub async fn existing(
    run: &mut Run,
    place: &Place<'_>,
    declared: &BTreeMap<String, CatalogRole>,
) -> Result<CatalogRoles> {
    if place.is_new {
        return Ok(state::built_in_roles());
    }
    match state::catalog_roles(&run.client, place.catalog).await {
        Err(error) if declared.is_empty() && error.has_status(StatusCode::FORBIDDEN) => {
            run.remark(format!(
                "The roles of catalog {} are left alone: {error}",
                place.catalog
            ));
            Ok(CatalogRoles::new())
        }
        outcome => outcome,
    }
}

/// Creates the roles that restrictions except, as yet without grants, and adds them to `existing`.
/// It fails for a role that would not be there at the end of the run.
pub async fn prepare_excepted(
    run: &mut Run,
    place: &Place<'_>,
    declared: &BTreeMap<String, CatalogRole>,
    excepted: &BTreeSet<&String>,
    existing: &mut CatalogRoles,
) -> Result<()> {
    for &name in excepted.iter().filter(|name| **name != CATALOG_ADMIN) {
        let exists = existing.contains_key(name);
        if !declared.contains_key(name) && (!exists || run.prunes()) {
            let problem = if exists {
                "--prune would delete"
            } else {
                "does not exist"
            };
            return Err(CommandError::usage(format!(
                "a restriction excepts the catalog role {name}, which {problem}; declare it"
            )));
        }
        if !exists {
            let outcome = Role { place, name }.create(run).await;
            outcome.map_err(|error| in_role(name, error))?;
            existing.insert(name.clone(), state::CatalogRole::default());
        }
    }
    Ok(())
}

fn in_role(name: &str, error: CommandError) -> CommandError {
    error.in_step(format!("role {name}"))
}

/// Everything is added before anything is removed, so that access which only moves from one role to
/// another is never interrupted.
pub async fn apply(
    run: &mut Run,
    place: &Place<'_>,
    declared: &BTreeMap<String, CatalogRole>,
    existing: &CatalogRoles,
) -> Result<()> {
    let built_in = state::built_in_roles();
    for (name, declaration) in declared {
        let outcome = Role { place, name }
            .add(run, declaration, existing.get(name))
            .await;
        outcome.map_err(|error| in_role(name, error))?;
    }
    for (name, role) in existing {
        let mut wanted = built_in.get(name).cloned();
        if let Some(declaration) = declared.get(name) {
            let wanted = wanted.get_or_insert_default();
            wanted.held_by.extend(declaration.held_by.iter().cloned());
            wanted.grants.extend(grants_of(declaration));
        }
        let outcome = Role { place, name }.prune(run, wanted, role).await;
        outcome.map_err(|error| in_role(name, error))?;
    }
    Ok(())
}

fn grants_of(declaration: &CatalogRole) -> Vec<Value> {
    declaration.grants().map(|grant| json!(grant)).collect()
}

fn keyed(grants: &[Value]) -> impl Iterator<Item = (String, &Value)> {
    grants.iter().map(|grant| (grant.to_string(), grant))
}

impl Role<'_> {
    fn full_name(&self) -> CatalogRoleName<'_> {
        CatalogRoleName {
            catalog: self.place.catalog,
            name: self.name,
        }
    }

    async fn create(&self, run: &mut Run) -> Result<()> {
        let definition = requests::catalog_role(self.name).catalog_role;
        run.make(self.full_name().creation(&definition)).await
    }

    async fn add(
        &self,
        run: &mut Run,
        declaration: &CatalogRole,
        existing: Option<&state::CatalogRole>,
    ) -> Result<()> {
        let role = self.full_name();
        if existing.is_none() {
            self.create(run).await?;
        }
        let existing = existing.cloned().unwrap_or_default();

        let declared = grants_of(declaration);
        for grant in self
            .place
            .matching(keyed(&declared), keyed(&existing.grants))
            .missing
        {
            let change = role.granting(grant)?;
            if self.has_object_of(run, grant).await? {
                run.make(change).await?;
            } else {
                run.postpone(&change);
            }
        }
        for holder in &declaration.held_by {
            if !existing.held_by.contains(holder) {
                run.make(role.giving_to(holder)).await?;
            }
        }
        Ok(())
    }

    async fn has_object_of(&self, run: &Run, grant: &Value) -> Result<bool> {
        let place = self.place;
        let client = &run.client;
        let grant = Grant::deserialize(grant).map_err(CommandError::UnexpectedReply)?;
        match &grant.object {
            GrantObject::Catalog => Ok(true),
            GrantObject::Namespace { namespace } => place.has_namespace(client, namespace).await,
            GrantObject::Table {
                namespace,
                table_name,
            } => {
                let kinds = [Kind::Table, Kind::Generic];
                place
                    .has_tabular(client, &kinds, namespace, table_name)
                    .await
            }
            GrantObject::View {
                namespace,
                view_name,
            } => {
                place
                    .has_tabular(client, &[Kind::View], namespace, view_name)
                    .await
            }
            GrantObject::Policy {
                namespace,
                policy_name,
            } => {
                let policy = place.full_name(namespace, policy_name)?;
                place.has(client, &policies::calls::path(&policy)).await
            }
        }
    }

    /// Removes what the role has beyond `wanted`, or the whole role if that is `None`.
    async fn prune(
        &self,
        run: &mut Run,
        wanted: Option<state::CatalogRole>,
        existing: &state::CatalogRole,
    ) -> Result<()> {
        let role = self.full_name();
        let is_callers = existing
            .held_by
            .iter()
            .any(|holder| run.caller_holds(holder));
        let wanted = match wanted {
            Some(wanted) => wanted,
            None => {
                let what = format!("catalog role {}", role.in_catalog());
                let change = Change::new(DELETE, what, Method::DELETE, role.path());
                run.remove(change, is_callers).await?;
                if !is_callers {
                    return Ok(());
                }
                // The role stays for the caller's sake, but not for anybody else's.
                state::CatalogRole {
                    held_by: run.caller.principal_roles.clone(),
                    grants: existing.grants.clone(),
                }
            }
        };
        for grant in self
            .place
            .matching(keyed(&wanted.grants), keyed(&existing.grants))
            .undeclared
        {
            let path = format!("{}/grants", role.path());
            let change = Change::new(REVOKE, role.describe(grant, "from")?, Method::POST, path);
            run.remove(change.sending(&json!({"grant": grant})), is_callers)
                .await?;
        }
        for holder in &existing.held_by {
            if !wanted.held_by.contains(holder) {
                let catalog = self.place.catalog;
                let path = [
                    "principal-roles",
                    holder,
                    "catalog-roles",
                    catalog,
                    self.name,
                ];
                let what = format!("the role {} from {holder}", role.in_catalog());
                let change = Change::new(TAKE, what, Method::DELETE, management_path(path));
                run.remove(change, run.caller_holds(holder)).await?;
            }
        }
        Ok(())
    }
}
