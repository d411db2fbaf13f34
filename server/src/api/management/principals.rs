//! The routes that manage principals, their secrets and their roles.

use axum::extract::State;
use axum::http::StatusCode;
use nunatak_api_spec::management::{
    CreatePrincipalRequest, OpaAddress, Principal, PrincipalRoleRequest, PrincipalRoles,
    PrincipalSecrets, PrincipalWithCredentials, Principals, ResetPrincipalRequest,
    SetSecretsRequest, UpdatePropertiesRequest, WhoAmI,
};
use nunatak_catalog::Name;
use nunatak_service::gate::Right;
use nunatak_service::operations::{Session, principals};
use utoipa_axum::routes;

use crate::api::opa;
use crate::api::routes::{Effect, Routes};
use crate::http::AppState;
use crate::http::error::ApiResult;
use crate::http::extract::Names;
use crate::http::intake::Intake;
use crate::http::json::{Json, OptionalJson, SecretJson};
use crate::http::replay::Replay;

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(list_principals), Effect::Read)
        .add_with_body(
            routes!(create_principal),
            Intake::ordinary(Right::ServiceAdmin),
            Effect::Change(Replay::Impossible),
        )
        .add(routes!(get_principal), Effect::Read)
        .add_with_body(
            routes!(update_principal),
            Intake::ordinary(Right::ServiceAdmin),
            Effect::Change(Replay::ReadUpdated),
        )
        .add(
            routes!(delete_principal),
            Effect::Change(Replay::NO_CONTENT),
        )
        .add(
            routes!(rotate_credentials),
            Effect::Change(Replay::Impossible),
        )
        .add_with_body(
            routes!(reset_credentials),
            Intake::ordinary(Right::ServiceAdmin),
            Effect::Change(Replay::Impossible),
        )
        .add(routes!(get_opa_address), Effect::Read)
        .add(routes!(get_secrets), Effect::Read)
        .add_with_body(
            routes!(set_secrets),
            Intake::ordinary(Right::ServiceAdmin),
            Effect::Change(Replay::NO_CONTENT),
        )
        .add(
            routes!(end_previous_secret),
            Effect::Change(Replay::NO_CONTENT),
        )
        .add(routes!(who_am_i), Effect::Read)
        .add(routes!(list_roles_of_principal), Effect::Read)
        .add_with_body(
            routes!(assign_principal_role),
            Intake::ordinary(Right::ServiceAdmin),
            Effect::Change(Replay::Empty(StatusCode::CREATED)),
        )
        .add(
            routes!(revoke_principal_role),
            Effect::Change(Replay::NO_CONTENT),
        )
}

/// List the principals
#[utoipa::path(
    get,
    path = "/v1/principals",
    tag = "principals",
    responses((status = OK, body = Principals)),
)]
async fn list_principals(session: Session) -> ApiResult<Json<Principals>> {
    let principals = principals::list(&session).await?;
    Ok(Json(Principals { principals }))
}

/// Create a principal, and get its secret
#[utoipa::path(
    post,
    path = "/v1/principals",
    tag = "principals",
    request_body = CreatePrincipalRequest,
    responses((status = CREATED, body = PrincipalWithCredentials)),
)]
async fn create_principal(
    session: Session,
    Json(request): Json<CreatePrincipalRequest>,
) -> ApiResult<(StatusCode, SecretJson<PrincipalWithCredentials>)> {
    let principal = principals::create(&session, request).await?;
    Ok((StatusCode::CREATED, SecretJson(principal)))
}

/// Get a principal
#[utoipa::path(
    get,
    path = "/v1/principals/{principalName}",
    tag = "principals",
    responses((status = OK, body = Principal)),
)]
async fn get_principal(session: Session, Names([name]): Names<1>) -> ApiResult<Json<Principal>> {
    Ok(Json(principals::get(&session, &name).await?))
}

/// Replace a principal's properties
#[utoipa::path(
    put,
    path = "/v1/principals/{principalName}",
    tag = "principals",
    request_body = UpdatePropertiesRequest,
    responses((status = OK, body = Principal)),
)]
async fn update_principal(
    session: Session,
    Names([name]): Names<1>,
    Json(request): Json<UpdatePropertiesRequest>,
) -> ApiResult<Json<Principal>> {
    Ok(Json(principals::update(&session, &name, &request).await?))
}

/// Delete a principal, which ends its tokens
#[utoipa::path(
    delete,
    path = "/v1/principals/{principalName}",
    tag = "principals",
    responses((status = NO_CONTENT)),
)]
async fn delete_principal(session: Session, Names([name]): Names<1>) -> ApiResult<StatusCode> {
    principals::delete(&session, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Add a new secret; the current one works until the next rotation
#[utoipa::path(
    post,
    path = "/v1/principals/{principalName}/rotate",
    tag = "principals",
    responses((status = OK, body = PrincipalWithCredentials)),
)]
async fn rotate_credentials(
    session: Session,
    Names([name]): Names<1>,
) -> ApiResult<SecretJson<PrincipalWithCredentials>> {
    Ok(SecretJson(principals::rotate(&session, &name).await?))
}

/// Replace the secret, and end all earlier secrets and tokens
#[utoipa::path(
    post,
    path = "/v1/principals/{principalName}/reset",
    tag = "principals",
    request_body = Option<ResetPrincipalRequest>,
    responses((status = OK, body = PrincipalWithCredentials)),
)]
async fn reset_credentials(
    session: Session,
    Names([name]): Names<1>,
    OptionalJson(request): OptionalJson<ResetPrincipalRequest>,
) -> ApiResult<SecretJson<PrincipalWithCredentials>> {
    let principal = principals::reset(&session, &name, request).await?;
    Ok(SecretJson(principal))
}

/// Get the secret address at which a trusted engine asks its questions on access
#[utoipa::path(
    get,
    path = "/v1/principals/{principalName}/opa",
    tag = "trino",
    responses((status = OK, body = OpaAddress)),
)]
async fn get_opa_address(
    session: Session,
    State(state): State<AppState>,
    Names([name]): Names<1>,
) -> ApiResult<SecretJson<OpaAddress>> {
    let key = principals::opa_key(&session, &state.authenticator, &name).await?;
    let mut address = OpaAddress::default();
    address.path = opa::path_with(&key);
    Ok(SecretJson(address))
}

/// Say whether a principal has a second secret
#[utoipa::path(
    get,
    path = "/v1/principals/{principalName}/secrets",
    tag = "principals",
    responses((status = OK, body = PrincipalSecrets)),
)]
async fn get_secrets(
    session: Session,
    Names([name]): Names<1>,
) -> ApiResult<Json<PrincipalSecrets>> {
    Ok(Json(principals::secrets(&session, &name).await?))
}

/// Set one or two chosen secrets; tokens stay valid
#[utoipa::path(
    put,
    path = "/v1/principals/{principalName}/secrets",
    tag = "principals",
    request_body = SetSecretsRequest,
    responses((status = NO_CONTENT)),
)]
async fn set_secrets(
    session: Session,
    Names([name]): Names<1>,
    Json(request): Json<SetSecretsRequest>,
) -> ApiResult<StatusCode> {
    principals::set_secrets(&session, &name, request).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// End the secret from before the last rotation
#[utoipa::path(
    delete,
    path = "/v1/principals/{principalName}/secrets/previous",
    tag = "principals",
    responses((status = NO_CONTENT)),
)]
async fn end_previous_secret(session: Session, Names([name]): Names<1>) -> ApiResult<StatusCode> {
    principals::end_previous_secret(&session, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Say who the caller is, and which roles it holds
#[utoipa::path(
    get,
    path = "/v1/whoami",
    tag = "principals",
    responses((status = OK, body = WhoAmI)),
)]
async fn who_am_i(session: Session) -> ApiResult<Json<WhoAmI>> {
    Ok(Json(principals::who_am_i(&session).await?))
}

/// List a principal's roles
#[utoipa::path(
    get,
    path = "/v1/principals/{principalName}/principal-roles",
    tag = "principals",
    responses((status = OK, body = PrincipalRoles)),
)]
async fn list_roles_of_principal(
    session: Session,
    Names([name]): Names<1>,
) -> ApiResult<Json<PrincipalRoles>> {
    let roles = principals::roles(&session, &name).await?;
    Ok(Json(PrincipalRoles { roles }))
}

/// Give a principal a role
#[utoipa::path(
    put,
    path = "/v1/principals/{principalName}/principal-roles",
    tag = "principals",
    request_body = PrincipalRoleRequest,
    responses((status = CREATED)),
)]
async fn assign_principal_role(
    session: Session,
    Names([name]): Names<1>,
    Json(request): Json<PrincipalRoleRequest>,
) -> ApiResult<StatusCode> {
    principals::assign_role(&session, &name, &Name::new(request.principal_role.name)?).await?;
    Ok(StatusCode::CREATED)
}

/// Take a role from a principal
#[utoipa::path(
    delete,
    path = "/v1/principals/{principalName}/principal-roles/{principalRoleName}",
    tag = "principals",
    responses((status = NO_CONTENT)),
)]
async fn revoke_principal_role(
    session: Session,
    Names([name, role]): Names<2>,
) -> ApiResult<StatusCode> {
    principals::revoke_role(&session, &name, &role).await?;
    Ok(StatusCode::NO_CONTENT)
}
