//! Manages principals, their secrets, and the principal roles that they hold.

use nunatak_api_spec::management::{
    ClientCredentials, CreatePrincipalRequest, EngineTrust, Principal, PrincipalRole,
    PrincipalSecrets, PrincipalWithCredentials, ResetPrincipalRequest, SetSecretsRequest,
    TRUSTED_ENGINE, UpdatePropertiesRequest, WhoAmI,
};
use nunatak_api_spec::{Secret, StringMap};
use nunatak_catalog::{ErrorKind, Name, Result};
use nunatak_store::keys::random_hex;
use secrecy::ExposeSecret;

use super::{Session, managed_name};
use crate::authn::{Actor, Authenticator, Credential};
use crate::gate::PrincipalAction;

fn with_secret(principal: Principal, credential: &Credential) -> PrincipalWithCredentials {
    let client_secret = credential.secret.expose_secret().to_owned();
    PrincipalWithCredentials {
        credentials: ClientCredentials {
            client_id: principal.client_id.clone(),
            client_secret,
        },
        principal,
    }
}

pub async fn list(session: &Session) -> Result<Vec<Principal>> {
    let permit = session.admit(PrincipalAction::List).await?;
    permit.principals().list().await
}

/// Creates a principal and returns its secret. Only a hash of the secret is stored.
pub async fn create(
    session: &Session,
    request: CreatePrincipalRequest,
) -> Result<PrincipalWithCredentials> {
    let name = managed_name(request.principal.name)?;
    let permit = session.admit(PrincipalAction::Create(&name)).await?;
    let credential = Credential::generate(random_hex::<8>()?)?;
    let properties = request.principal.properties;
    check_trust(properties.as_ref())?;
    let must_rotate = request.credential_rotation_required == Some(true);
    let stored = credential.to_stored().await?;
    let principal = permit
        .principals()
        .create(&name, &properties.unwrap_or_default(), &stored, must_rotate)
        .await?;
    Ok(with_secret(principal, &credential))
}

pub async fn get(session: &Session, name: &Name) -> Result<Principal> {
    let permit = session.admit(PrincipalAction::Read(name)).await?;
    let (_, principal) = permit.principals().get(name).await?;
    Ok(principal)
}

pub async fn update(
    session: &Session,
    name: &Name,
    request: &UpdatePropertiesRequest,
) -> Result<Principal> {
    let permit = session.admit(PrincipalAction::Update(name)).await?;
    check_trust(Some(&request.properties))?;
    permit.principals().update(name, request).await
}

fn check_trust(properties: Option<&StringMap>) -> Result<()> {
    match properties.and_then(|properties| properties.get(TRUSTED_ENGINE)) {
        Some(other) if EngineTrust::from_name(other).is_none() => {
            let known = EngineTrust::ALL.map(EngineTrust::as_str).join(" or ");
            Err(ErrorKind::BadRequest
                .with(format!("{TRUSTED_ENGINE} must be {known}, not '{other}'")))
        }
        _ => Ok(()),
    }
}

/// Returns the key with which a trusted engine asks its questions on access.
pub async fn opa_key(
    session: &Session,
    authenticator: &Authenticator,
    name: &Name,
) -> Result<String> {
    let permit = session.admit(PrincipalAction::Read(name)).await?;
    let (_, engine) = permit.principals().get(name).await?;
    if !engine
        .properties
        .is_some_and(|properties| properties.contains_key(TRUSTED_ENGINE))
    {
        return Err(ErrorKind::NotFound.with(format!(
            "Principal {name} has no such address, since it lacks the property {TRUSTED_ENGINE}"
        )));
    }
    let (principal, generation) = permit.principals().token_generation(name).await?;
    authenticator.opa_key(Actor {
        principal,
        generation,
    })
}

pub async fn delete(session: &Session, name: &Name) -> Result<()> {
    let permit = session.admit(PrincipalAction::Delete(name)).await?;
    permit.principals().delete(name).await
}

/// Gives a principal a new secret. The current secret keeps working until the next rotation.
pub async fn rotate(session: &Session, name: &Name) -> Result<PrincipalWithCredentials> {
    let permit = session
        .admit(PrincipalAction::RotateCredentials(name))
        .await?;
    let (id, principal) = permit.principals().get(name).await?;
    // A principal that rotates its own secret is identified by its token. By its name, it could get
    // the secret of a new principal that has just been given that name.
    let (id, generation) = match permit.own_token(name) {
        Some(token) => (token.principal, Some(token.generation)),
        None => (id, None),
    };
    let credential = Credential::generate(principal.client_id)?;
    let stored = credential.to_stored().await?;
    let principal = permit
        .principals()
        .rotate_secret(id, generation, name, &stored.secret_hash)
        .await?;
    Ok(with_secret(principal, &credential))
}

pub async fn secrets(session: &Session, name: &Name) -> Result<PrincipalSecrets> {
    let permit = session.admit(PrincipalAction::Read(name)).await?;
    let mut secrets = PrincipalSecrets::default();
    secrets.has_previous = permit.principals().has_previous_secret(name).await?;
    Ok(secrets)
}

/// Makes one or two chosen secrets the only ones that work, and leaves the tokens valid.
pub async fn set_secrets(session: &Session, name: &Name, request: SetSecretsRequest) -> Result<()> {
    let permit = session.admit(PrincipalAction::SetSecrets(name)).await?;
    let (_, principal) = permit.principals().get(name).await?;
    let hash = hash_of(&principal, request.client_secret).await?;
    let previous = match request.previous_client_secret {
        Some(secret) => Some(hash_of(&principal, secret).await?),
        None => None,
    };
    let principals = permit.principals();
    principals
        .set_secrets(name, &hash, previous.as_deref())
        .await
}

async fn hash_of(principal: &Principal, secret: Secret) -> Result<String> {
    let credential = Credential::chosen(principal.client_id.clone(), secret.0)?;
    Ok(credential.to_stored().await?.secret_hash)
}

/// Ends the overlap that a rotation has begun.
pub async fn end_previous_secret(session: &Session, name: &Name) -> Result<()> {
    let permit = session
        .admit(PrincipalAction::EndPreviousSecret(name))
        .await?;
    permit.principals().end_previous_secret(name).await
}

/// Describes the caller, which needs no privilege.
pub async fn who_am_i(session: &Session) -> Result<WhoAmI> {
    let info = session.gate.check_caller(&session.caller).await?;
    let mut caller = WhoAmI::default();
    caller.name = info.name;
    caller.principal_roles = info.principal_roles;
    caller.is_service_admin = info.is_service_admin;
    Ok(caller)
}

/// Replaces a principal's credential, which ends all its earlier secrets and tokens.
pub async fn reset(
    session: &Session,
    name: &Name,
    request: ResetPrincipalRequest,
) -> Result<PrincipalWithCredentials> {
    let permit = session
        .admit(PrincipalAction::ResetCredentials(name))
        .await?;
    let (_, principal) = permit.principals().get(name).await?;
    let client_id = request.client_id.unwrap_or(principal.client_id);
    let credential = match request.client_secret {
        Some(secret) => Credential::chosen(client_id, secret.0)?,
        None => Credential::generate(client_id)?,
    };
    let stored = credential.to_stored().await?;
    let principal = permit.principals().reset_credential(name, &stored).await?;
    Ok(with_secret(principal, &credential))
}

/// Lists the principal roles that a principal holds.
pub async fn roles(session: &Session, name: &Name) -> Result<Vec<PrincipalRole>> {
    let permit = session.admit(PrincipalAction::Read(name)).await?;
    permit.principals().roles(name).await
}

pub async fn assign_role(session: &Session, principal: &Name, role: &Name) -> Result<()> {
    let permit = session
        .admit(PrincipalAction::AssignRole { principal, role })
        .await?;
    permit.principals().assign_role(principal, role).await
}

pub async fn revoke_role(session: &Session, principal: &Name, role: &Name) -> Result<()> {
    let permit = session
        .admit(PrincipalAction::RevokeRole { principal, role })
        .await?;
    permit.principals().revoke_role(principal, role).await
}
