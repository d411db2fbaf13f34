//! The routes that manage the roles of a catalog.

use axum::http::StatusCode;
use nunatak_api_spec::management::{
    CatalogRole, CatalogRoleRequest, CatalogRoles, PrincipalRoles, Privilege,
    UpdatePropertiesRequest,
};
use nunatak_service::gate::Right;
use nunatak_service::operations::{Session, catalog_roles};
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
        .add(routes!(list_catalog_roles), Effect::Read)
        .add_with_body(
            routes!(create_catalog_role),
            Intake::ordinary(Right::InCatalog(&[Privilege::CatalogManageAccess])),
            Effect::Change(Replay::ReadCreated(StatusCode::CREATED, |request| {
                request.wrapped_child("catalogRole")
            })),
        )
        .add(routes!(get_catalog_role), Effect::Read)
        .add_with_body(
            routes!(update_catalog_role),
            Intake::ordinary(Right::InCatalog(&[Privilege::CatalogManageAccess])),
            Effect::Change(Replay::ReadUpdated),
        )
        .add(
            routes!(delete_catalog_role),
            Effect::Change(Replay::NO_CONTENT),
        )
        .add(routes!(list_role_holders), Effect::Read)
}

/// List a catalog's roles
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/catalog-roles",
    tag = "catalog roles",
    responses((status = OK, body = CatalogRoles)),
)]
async fn list_catalog_roles(
    session: Session,
    Names([catalog]): Names<1>,
) -> ApiResult<Json<CatalogRoles>> {
    let roles = catalog_roles::list(&session, &catalog).await?;
    Ok(Json(CatalogRoles { roles }))
}

/// Create a catalog role
#[utoipa::path(
    post,
    path = "/v1/catalogs/{catalogName}/catalog-roles",
    tag = "catalog roles",
    request_body = CatalogRoleRequest,
    responses((status = CREATED, body = CatalogRole)),
)]
async fn create_catalog_role(
    session: Session,
    Names([catalog]): Names<1>,
    Json(request): Json<CatalogRoleRequest>,
) -> ApiResult<Created<CatalogRole>> {
    let role = catalog_roles::create(&session, &catalog, request.catalog_role).await?;
    Ok(created(role))
}

/// Get a catalog role
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/catalog-roles/{catalogRoleName}",
    tag = "catalog roles",
    responses((status = OK, body = CatalogRole)),
)]
async fn get_catalog_role(
    session: Session,
    Names([catalog, name]): Names<2>,
) -> ApiResult<Json<CatalogRole>> {
    Ok(Json(catalog_roles::get(&session, &catalog, &name).await?))
}

/// Replace a catalog role's properties
#[utoipa::path(
    put,
    path = "/v1/catalogs/{catalogName}/catalog-roles/{catalogRoleName}",
    tag = "catalog roles",
    request_body = UpdatePropertiesRequest,
    responses((status = OK, body = CatalogRole)),
)]
async fn update_catalog_role(
    session: Session,
    Names([catalog, name]): Names<2>,
    Json(request): Json<UpdatePropertiesRequest>,
) -> ApiResult<Json<CatalogRole>> {
    let role = catalog_roles::update(&session, &catalog, &name, &request).await?;
    Ok(Json(role))
}

/// Delete a catalog role and its grants
#[utoipa::path(
    delete,
    path = "/v1/catalogs/{catalogName}/catalog-roles/{catalogRoleName}",
    tag = "catalog roles",
    responses((status = NO_CONTENT)),
)]
async fn delete_catalog_role(
    session: Session,
    Names([catalog, name]): Names<2>,
) -> ApiResult<StatusCode> {
    catalog_roles::delete(&session, &catalog, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the principal roles that hold a catalog role
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/catalog-roles/{catalogRoleName}/principal-roles",
    tag = "catalog roles",
    responses((status = OK, body = PrincipalRoles)),
)]
async fn list_role_holders(
    session: Session,
    Names([catalog, name]): Names<2>,
) -> ApiResult<Json<PrincipalRoles>> {
    let roles = catalog_roles::holders(&session, &catalog, &name).await?;
    Ok(Json(PrincipalRoles { roles }))
}
