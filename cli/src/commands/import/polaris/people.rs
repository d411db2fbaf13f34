//! Moves principals, both kinds of role, and grants.

use nunatak_api_spec::management::{CATALOG_ADMIN, Grant, PrincipalRole, ROOT};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Move, from_polaris};
use crate::client::management_path;
use crate::commands::declarations::additions::{self, CatalogRoleName};
use crate::commands::declarations::state::{self, CatalogRole, People};
use crate::error::{CommandError, Result};
use crate::replies::{IssuedCredential, StoredPrincipal};
use crate::reply::Reply;
use crate::requests::NewCredential;

/// A catalog role of Polaris: its own JSON, and what it holds.
pub struct SourceRole {
    definition: Reply<PrincipalRole>,
    content: CatalogRole,
}

impl Move<'_> {
    pub(super) async fn move_people(&mut self) -> Result<()> {
        let theirs = state::people(&self.polaris).await.map_err(from_polaris)?;
        let ours = state::people(&self.run.client).await?;

        for (name, role) in &theirs.roles {
            if !ours.roles.contains_key(name) {
                self.run
                    .attempt(additions::principal_role(name, role))
                    .await?;
            }
        }
        let mut has_new_secrets = false;
        for (name, principal) in &theirs.principals {
            let stored = &principal.stored;
            match ours.principals.get(name) {
                // Its roles would go to someone who only happens to have the name.
                Some(other) if other.stored.client_id != stored.client_id && name != ROOT => {
                    let reason = "another principal has this name, with another client id";
                    self.run
                        .fail(&format!("principal {name}"), CommandError::failed(reason))?;
                    continue;
                }
                Some(_) => {}
                None => {
                    if let Err(error) = self.create_principal(stored).await {
                        self.run.fail(&format!("principal {name}"), error)?;
                        continue;
                    }
                    has_new_secrets = true;
                }
            }
            self.give_roles(name, &principal.roles, &ours).await?;
        }
        if has_new_secrets {
            self.run.leave(
                "the principals' secrets",
                "Polaris keeps only their hashes. Each principal keeps its client id, and gets a new \
                 secret. `nunatak apply` can set the old ones",
            );
        }
        Ok(())
    }

    /// A new principal gets a generated client id, which a reset then replaces with Polaris's.
    async fn create_principal(&mut self, principal: &Reply<StoredPrincipal>) -> Result<()> {
        let name = &principal.principal.name;
        self.run.make(additions::principal(name, principal)).await?;
        if self.args.dry_run {
            return Ok(());
        }
        let credential = NewCredential {
            client_id: Some(&principal.client_id),
            client_secret: None,
        };
        let client = &self.run.client;
        let path = management_path(["principals", name, "reset"]);
        match client
            .send::<IssuedCredential>(Method::POST, &path, &credential)
            .await
        {
            Ok(issued) => self.run.show_credential(name, issued.credentials),
            Err(error) => {
                let path = management_path(["principals", name]);
                client.send::<()>(Method::DELETE, &path, &()).await?;
                return Err(error);
            }
        }
        Ok(())
    }

    async fn give_roles(&mut self, name: &str, roles: &[String], ours: &People) -> Result<()> {
        let existing = ours.principals.get(name);
        for role in roles {
            if existing.is_none_or(|existing| !existing.roles.contains(role)) {
                self.run.attempt(additions::membership(name, role)).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn read_catalog_roles(&self, catalog: &str) -> Result<Vec<SourceRole>> {
        let contents = state::catalog_roles(&self.polaris, catalog).await;
        let mut contents = contents.map_err(from_polaris)?;
        let path = management_path(["catalogs", catalog, "catalog-roles"]);
        let definitions = self.polaris.list::<PrincipalRole>(&path).await;
        let with_content = |definition: Reply<PrincipalRole>| SourceRole {
            content: contents.remove(&definition.name).unwrap_or_default(),
            definition,
        };
        Ok(definitions
            .map_err(from_polaris)?
            .into_iter()
            .map(with_content)
            .collect())
    }

    pub(super) async fn move_catalog_roles(
        &mut self,
        catalog: &str,
        roles: &[SourceRole],
    ) -> Result<()> {
        let existing = if self.run.only_foresees(|name| name == catalog) {
            state::built_in_roles()
        } else {
            state::catalog_roles(&self.run.client, catalog).await?
        };
        for SourceRole {
            definition,
            content,
        } in roles
        {
            let name = &definition.name;
            let role = CatalogRoleName { catalog, name };
            if !existing.contains_key(name) && !self.run.attempt(role.creation(definition)).await? {
                continue;
            }
            let existing = existing.get(name).cloned().unwrap_or_default();
            if name == CATALOG_ADMIN {
                self.note_revoked_built_ins(catalog, content, &existing)?;
            }
            for grant in &content.grants {
                self.move_grant(role, grant, &existing.grants).await?;
            }
            for holder in &content.held_by {
                if !existing.held_by.contains(holder) {
                    self.run.attempt(role.giving_to(holder)).await?;
                }
            }
        }
        Ok(())
    }

    /// Every catalog here starts with a `catalog_admin` that `service_admin` holds. What Polaris has
    /// taken from that is only listed, because a later run needs it.
    fn note_revoked_built_ins(
        &mut self,
        catalog: &str,
        theirs: &CatalogRole,
        ours: &CatalogRole,
    ) -> Result<()> {
        let when = "A later run needs it. After the last, revoke it";
        for built_in in state::built_in_roles().into_values() {
            for holder in built_in.held_by {
                if ours.held_by.contains(&holder) && !theirs.held_by.contains(&holder) {
                    let what =
                        format!("the revocation of {CATALOG_ADMIN} in {catalog} from {holder}");
                    self.run
                        .leave(&what, &format!("{when} with `nunatak roles`"));
                }
            }
            for grant in built_in.grants {
                if ours.grants.contains(&grant) && !theirs.grants.contains(&grant) {
                    let grant = Grant::deserialize(grant).map_err(CommandError::UnexpectedReply)?;
                    let what = format!(
                        "the revocation of {} from {CATALOG_ADMIN} in {catalog}",
                        grant.privilege
                    );
                    self.run
                        .leave(&what, &format!("{when} with `nunatak grants`"));
                }
            }
        }
        Ok(())
    }

    async fn move_grant(
        &mut self,
        role: CatalogRoleName<'_>,
        grant: &Value,
        existing: &[Value],
    ) -> Result<()> {
        let Ok(known) = Grant::deserialize(grant) else {
            let what = format!("the grant of {}", role.describe(grant, "to")?);
            self.run.leave(&what, "Nunatak has no such privilege");
            return Ok(());
        };
        let grant = json!(known);
        if !existing.contains(&grant) {
            self.run.attempt(role.granting(&grant)?).await?;
        }
        Ok(())
    }
}
