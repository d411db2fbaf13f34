//! Applies the declarations of principal roles and principals.

use nunatak_api_spec::Secret;
use nunatak_api_spec::management::{PrincipalSecrets, ROOT, SERVICE_ADMIN};
use reqwest::Method;

use super::additions;
use super::file::{Declarations, Principal, PrincipalRole};
use super::run::{Change, DELETE, END, Run, SET, TAKE, Verb, difference};
use super::state::{self, People};
use crate::client::management_path;
use crate::commands::engines::EngineSettings;
use crate::error::{CommandError, Result};
use crate::replies::{IssuedCredential, StoredPrincipal};
use crate::requests::{self, NewCredential, Secrets};

/// Returns what the server had before, or `None` if the file concerns no people.
pub async fn apply(run: &mut Run, declared: &Declarations) -> Result<Option<People>> {
    if !declared.has_people() {
        return Ok(None);
    }
    let step = "principals and principalRoles, which only a service_admin can apply";
    let people = state::people(&run.client).await;
    let people = people.map_err(|error| error.in_step(step.into()))?;
    for (name, role) in declared.principal_roles.iter().flatten() {
        let outcome = apply_role(run, name, role, people.is_federated(name)).await;
        outcome.map_err(|error| error.in_step(format!("principal role {name}")))?;
    }
    for (name, principal) in declared.principals.iter().flatten() {
        let outcome = apply_principal(run, name, principal, &people).await;
        outcome.map_err(|error| error.in_step(format!("principal {name}")))?;
    }
    Ok(Some(people))
}

/// `is_federated` is `None` if the role does not exist.
async fn apply_role(
    run: &mut Run,
    name: &str,
    role: &PrincipalRole,
    is_federated: Option<bool>,
) -> Result<()> {
    match is_federated {
        Some(is_federated) if is_federated == role.federated => Ok(()),
        Some(_) => Err(CommandError::failed(
            "it exists with another value of federated, which cannot change",
        )),
        None => {
            let definition = requests::principal_role(name, Some(role.federated)).principal_role;
            run.make(additions::principal_role(name, &definition)).await
        }
    }
}

async fn apply_principal(
    run: &mut Run,
    name: &str,
    principal: &Principal,
    people: &People,
) -> Result<()> {
    let existing = people.principals.get(name);
    let client_id = principal.client_id.as_deref().unwrap_or(name);
    let mut others = people.principals.iter().filter(|(other, _)| *other != name);
    if let Some((other, _)) = others.find(|(_, other)| other.stored.client_id == client_id)
        && principal.client_secret.is_some()
        && existing.is_none()
    {
        return Err(CommandError::failed(format!(
            "principal {other} has the client id {client_id}; delete it first, or choose another \
             clientId"
        )));
    }
    if existing.is_none() {
        let change = additions::principal(name, &requests::principal(name).principal);
        let created: Option<IssuedCredential> = run.make_and_read(change).await?;
        // A declared secret is about to replace the generated one.
        if let Some(created) = created.filter(|_| principal.client_secret.is_none()) {
            run.show_credential(name, created.credentials);
        }
    }
    if let Some(secret) = &principal.client_secret {
        let previous = principal
            .previous_client_secret
            .as_ref()
            .map(Secret::expose);
        let secrets = Secrets {
            client_secret: secret.expose(),
            previous_client_secret: previous.filter(|previous| *previous != secret.expose()),
        };
        let has_that_id = existing.is_some_and(|existing| existing.stored.client_id == client_id);
        apply_secrets(run, name, client_id, has_that_id, &secrets).await?;
    }
    for role in &principal.roles {
        if existing.is_none_or(|existing| !existing.roles.contains(role)) {
            run.make(additions::membership(name, role)).await?;
        }
    }
    let wanted = principal.engine_settings();
    let stored = existing.map(|existing| EngineSettings::of(&existing.stored));
    let stored = stored.unwrap_or_default();
    if wanted.trusted_engine.is_some() && wanted != stored {
        let facts = stored.facts().into_iter().zip(wanted.facts());
        let details = facts.filter_map(|((label, old), (_, new))| difference(label, &old, &new));
        let change = trust_change(run, SET, name, &wanted).await?;
        run.make(change.with_details(details.collect())).await?;
    }
    Ok(())
}

/// The principal is read again, because this run may have created it or raised its version.
async fn trust_change(
    run: &Run,
    verb: Verb,
    name: &str,
    wanted: &EngineSettings,
) -> Result<Change> {
    let path = management_path(["principals", name]);
    let stored: Option<StoredPrincipal> = run.client.get_optional(&path).await?;
    let body = stored.map(|stored| wanted.update_of(&stored));
    let what = format!("the trust in {name} as an engine");
    Ok(Change::new(verb, what, Method::PUT, path).sending(&body))
}

/// Only the server knows the secrets, so each is tried by logging in. A reset ends the principal's
/// tokens, and is made only if none of the declared secrets works.
async fn apply_secrets(
    run: &mut Run,
    name: &str,
    client_id: &str,
    has_that_id: bool,
    secrets: &Secrets<'_>,
) -> Result<()> {
    let works = async |secret: &str| -> Result<bool> {
        Ok(has_that_id && run.client.token_for(client_id, secret).await?.is_some())
    };
    let current_works = works(secrets.client_secret).await?;
    let previous_works = match secrets.previous_client_secret {
        Some(secret) => Some(works(secret).await?),
        None => None,
    };
    if !current_works && previous_works != Some(true) {
        reset(run, name, client_id, secrets.client_secret).await?;
    }

    let path = management_path(["principals", name, "secrets"]);
    let set = |verb, what| Change::new(verb, what, Method::PUT, path.clone()).sending(secrets);
    match previous_works {
        Some(true) if current_works => Ok(()),
        Some(_) => run.make(set(SET, format!("both secrets of {name}"))).await,
        None if current_works
            && run
                .client
                .get::<PrincipalSecrets>(&path)
                .await?
                .has_previous =>
        {
            let what = format!("the other secret of {name}");
            // The other secret may be the one that the caller has logged in with.
            let is_own = run
                .client
                .has_secret_other_than(client_id, secrets.client_secret);
            run.remove(set(END, what), is_own).await
        }
        None => Ok(()),
    }
}

async fn reset(run: &mut Run, name: &str, client_id: &str, secret: &str) -> Result<()> {
    if name == run.caller.name {
        return Err(CommandError::failed(
            "a new credential for the caller would end this run; keep its clientId, and give its \
             present secret as previousClientSecret",
        ));
    }
    let path = management_path(["principals", name, "reset"]);
    let body = NewCredential {
        client_id: Some(client_id),
        client_secret: Some(secret),
    };
    let change = Change::new(SET, format!("the credential of {name}"), Method::POST, path);
    run.make(change.sending(&body)).await
}

/// Removes the principals, the principal roles, the memberships and the trust that the file lacks.
/// A file need not mention `root` and its role `service_admin`.
pub async fn prune(run: &mut Run, declared: &Declarations, people: &People) -> Result<()> {
    for (name, existing) in &people.principals {
        let is_caller = *name == run.caller.name;
        let principal = declared.principals.as_ref().and_then(|all| all.get(name));
        if principal.is_none() && name != ROOT {
            let what = match existing.roles.join(", ") {
                roles if roles.is_empty() => format!("principal {name}"),
                roles => format!("principal {name} (with {roles})"),
            };
            let path = management_path(["principals", name]);
            run.remove(Change::new(DELETE, what, Method::DELETE, path), is_caller)
                .await?;
            continue;
        }
        let is_trusted = |engine: EngineSettings| engine.trusted_engine.is_some();
        if is_trusted(EngineSettings::of(&existing.stored))
            && !principal
                .map(Principal::engine_settings)
                .is_some_and(is_trusted)
        {
            let change = trust_change(run, END, name, &EngineSettings::default()).await?;
            run.remove(change, is_caller).await?;
        }
        for role in &existing.roles {
            let is_declared = principal.is_some_and(|principal| principal.roles.contains(role));
            let is_built_in = name == ROOT && role == SERVICE_ADMIN;
            if !is_declared && !is_built_in {
                let path = management_path(["principals", name, "principal-roles", role]);
                let what = format!("the role {role} from {name}");
                run.remove(Change::new(TAKE, what, Method::DELETE, path), is_caller)
                    .await?;
            }
        }
    }
    let mentioned = declared.mentioned_roles();
    for role in people.roles.keys() {
        if !mentioned.contains(role) && role != SERVICE_ADMIN {
            let path = management_path(["principal-roles", role]);
            let change = Change::new(
                DELETE,
                format!("principal role {role}"),
                Method::DELETE,
                path,
            );
            run.remove(change, run.caller_holds(role)).await?;
        }
    }
    Ok(())
}
