use nunatak_api_spec::management::{
    ClientCredentials, CreatePrincipalRequest, Principal, PrincipalRole, PrincipalWithCredentials,
    ResetPrincipalRequest, UpdatePropertiesRequest,
};
use nunatak_catalog::{Name, Result};
use secrecy::ExposeSecret;

use super::{Session, managed_name};
use crate::authn::Credential;
use crate::gate::PrincipalAction;
use nunatak_store::keys::random_hex;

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
    session
        .admit(PrincipalAction::List)
        .await?
        .principals()
        .list()
        .await
}

pub async fn create(
    session: &Session,
    request: CreatePrincipalRequest,
) -> Result<PrincipalWithCredentials> {
    let name = managed_name(request.principal.name)?;
    let permit = session.admit(PrincipalAction::Create(&name)).await?;
    let credential = Credential::generate(random_hex::<8>()?)?;
    let properties = request.principal.properties;
    let must_rotate = request.credential_rotation_required == Some(true);
    let stored = credential.to_stored().await?;
    let principal = permit
        .principals()
        .create(&name, &properties.unwrap_or_default(), &stored, must_rotate)
        .await?;
    Ok(with_secret(principal, &credential))
}

pub async fn get(session: &Session, name: &Name) -> Result<Principal> {
    Ok(session
        .admit(PrincipalAction::Read(name))
        .await?
        .principals()
        .get(name)
        .await?
        .1)
}

pub async fn update(
    session: &Session,
    name: &Name,
    request: &UpdatePropertiesRequest,
) -> Result<Principal> {
    session
        .admit(PrincipalAction::Update(name))
        .await?
        .principals()
        .update(name, request)
        .await
}

pub async fn delete(session: &Session, name: &Name) -> Result<()> {
    let permit = session.admit(PrincipalAction::Delete(name)).await?;
    permit.principals().delete(name).await
}

pub async fn rotate(session: &Session, name: &Name) -> Result<PrincipalWithCredentials> {
    let permit = session
        .admit(PrincipalAction::RotateCredentials(name))
        .await?;
    let (id, principal) = permit.principals().get(name).await?;
    // A principal rotates its own secret, never that of a successor who has just been given its name.
    let own = permit.own_token(name);
    let (id, generation) = own.map_or((id, None), |token| {
        (token.principal, Some(token.generation))
    });
    let credential = Credential::generate(principal.client_id)?;
    let principal = permit
        .principals()
        .rotate_secret(
            id,
            generation,
            name,
            &credential.to_stored().await?.secret_hash,
        )
        .await?;
    Ok(with_secret(principal, &credential))
}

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
    Ok(with_secret(
        permit
            .principals()
            .reset_credential(name, &credential.to_stored().await?)
            .await?,
        &credential,
    ))
}

pub async fn roles(session: &Session, name: &Name) -> Result<Vec<PrincipalRole>> {
    session
        .admit(PrincipalAction::Read(name))
        .await?
        .principals()
        .roles(name)
        .await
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
