//! The routes that manage principal roles, and the catalog roles that they hold.

use axum::http::StatusCode;
use nunatak_api_spec::management::{
    CatalogRoleRequest, CatalogRoles, PrincipalRole, PrincipalRoleRequest, PrincipalRoles,
    Principals, Privilege, UpdatePropertiesRequest,
};
use nunatak_catalog::Name;
use nunatak_service::gate::Right;
use nunatak_service::operations::{Session, principal_roles};
use utoipa_axum::routes;

use super::{Created, created};
use crate::api::routes::{Effect, Routes};
use crate::http::error::ApiResult;
use crate::http::extract::Names;
use crate::http::intake::Intake;
use crate::http::json::Json;
use crate::http::replay::Replay;

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(list_principal_roles), Effect::Read)
        .add_with_body(
            routes!(create_principal_role),
            Intake::ordinary(Right::ServiceAdmin),
            Effect::Change(Replay::ReadCreated(StatusCode::CREATED, |request| {
                request.wrapped_child("principalRole")
            })),
        )
        .add(routes!(get_principal_role), Effect::Read)
        .add_with_body(
            routes!(update_principal_role),
            Intake::ordinary(Right::ServiceAdmin),
            Effect::Change(Replay::ReadUpdated),
        )
        .add(
            routes!(delete_principal_role),
            Effect::Change(Replay::NO_CONTENT),
        )
        .add(routes!(list_role_members), Effect::Read)
        .add(routes!(list_catalog_roles_held), Effect::Read)
        .add_with_body(
            routes!(assign_catalog_role),
            Intake::ordinary(Right::InCatalog(&[Privilege::CatalogManageAccess])),
            Effect::Change(Replay::Empty(StatusCode::CREATED)),
        )
        .add(
            routes!(revoke_catalog_role),
            Effect::Change(Replay::NO_CONTENT),
        )
}

/// List the principal roles
#[utoipa::path(
    get,
    path = "/v1/principal-roles",
    tag = "principal roles",
    responses((status = OK, body = PrincipalRoles)),
)]
async fn list_principal_roles(session: Session) -> ApiResult<Json<PrincipalRoles>> {
    let roles = principal_roles::list(&session).await?;
    Ok(Json(PrincipalRoles { roles }))
}

/// Create a principal role
#[utoipa::path(
    post,
    path = "/v1/principal-roles",
    tag = "principal roles",
    request_body = PrincipalRoleRequest,
    responses((status = CREATED, body = PrincipalRole)),
)]
async fn create_principal_role(
    session: Session,
    Json(request): Json<PrincipalRoleRequest>,
) -> ApiResult<Created<PrincipalRole>> {
    let role = principal_roles::create(&session, request.principal_role).await?;
    Ok(created(role))
}

/// Get a principal role
#[utoipa::path(
    get,
    path = "/v1/principal-roles/{principalRoleName}",
    tag = "principal roles",
    responses((status = OK, body = PrincipalRole)),
)]
async fn get_principal_role(
    session: Session,
    Names([name]): Names<1>,
) -> ApiResult<Json<PrincipalRole>> {
    Ok(Json(principal_roles::get(&session, &name).await?))
}

/// Replace a principal role's properties
#[utoipa::path(
    put,
    path = "/v1/principal-roles/{principalRoleName}",
    tag = "principal roles",
    request_body = UpdatePropertiesRequest,
    responses((status = OK, body = PrincipalRole)),
)]
async fn update_principal_role(
    session: Session,
    Names([name]): Names<1>,
    Json(request): Json<UpdatePropertiesRequest>,
) -> ApiResult<Json<PrincipalRole>> {
    let role = principal_roles::update(&session, &name, &request).await?;
    Ok(Json(role))
}

/// Delete a principal role
#[utoipa::path(
    delete,
    path = "/v1/principal-roles/{principalRoleName}",
    tag = "principal roles",
    responses((status = NO_CONTENT)),
)]
async fn delete_principal_role(session: Session, Names([name]): Names<1>) -> ApiResult<StatusCode> {
    principal_roles::delete(&session, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the principals that have a role
#[utoipa::path(
    get,
    path = "/v1/principal-roles/{principalRoleName}/principals",
    tag = "principal roles",
    responses((status = OK, body = Principals)),
)]
async fn list_role_members(
    session: Session,
    Names([name]): Names<1>,
) -> ApiResult<Json<Principals>> {
    let principals = principal_roles::members(&session, &name).await?;
    Ok(Json(Principals { principals }))
}

/// List the roles of one catalog that a principal role holds
#[utoipa::path(
    get,
    path = "/v1/principal-roles/{principalRoleName}/catalog-roles/{catalogName}",
    tag = "principal roles",
    responses((status = OK, body = CatalogRoles)),
)]
async fn list_catalog_roles_held(
    session: Session,
    Names([name, catalog]): Names<2>,
) -> ApiResult<Json<CatalogRoles>> {
    let roles = principal_roles::catalog_roles(&session, &name, &catalog).await?;
    Ok(Json(CatalogRoles { roles }))
}

/// Give a principal role a catalog role
#[utoipa::path(
    put,
    path = "/v1/principal-roles/{principalRoleName}/catalog-roles/{catalogName}",
    tag = "principal roles",
    request_body = CatalogRoleRequest,
    responses((status = CREATED)),
)]
async fn assign_catalog_role(
    session: Session,
    Names([name, catalog]): Names<2>,
    Json(request): Json<CatalogRoleRequest>,
) -> ApiResult<StatusCode> {
    let role = Name::new(request.catalog_role.name)?;
    principal_roles::assign_catalog_role(&session, &name, &catalog, &role).await?;
    Ok(StatusCode::CREATED)
}

/// Take a catalog role from a principal role
#[utoipa::path(
    delete,
    path = "/v1/principal-roles/{principalRoleName}/catalog-roles/{catalogName}/{catalogRoleName}",
    tag = "principal roles",
    responses((status = NO_CONTENT)),
)]
async fn revoke_catalog_role(
    session: Session,
    Names([name, catalog, role]): Names<3>,
) -> ApiResult<StatusCode> {
    principal_roles::revoke_catalog_role(&session, &name, &catalog, &role).await?;
    Ok(StatusCode::NO_CONTENT)
}
