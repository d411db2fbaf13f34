//! The routes that manage catalogs and check their settings.

use axum::http::{HeaderMap, StatusCode};
use nunatak_api_spec::management::{
    CatalogResponse, CheckReport, CreateCatalogRequest, ListCatalogsResponse, Naming, Privilege,
    UpdateCatalogRequest, UpdateCheck,
};
use nunatak_service::gate::Right;
use nunatak_service::operations::{Session, catalogs};
use utoipa_axum::routes;

use super::{Created, created};
use crate::api::routes::{Effect, Routes};
use crate::http::error::ApiResult;
use crate::http::extract::{Names, has_user_agent};
use crate::http::intake::Intake;
use crate::http::json::Json;
use crate::http::replay::Replay;

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(list_catalogs), Effect::Read)
        .add_with_body(
            routes!(create_catalog),
            Intake::ordinary(Right::ServiceAdmin),
            Effect::Change(Replay::ReadCreated(StatusCode::CREATED, |request| {
                request.wrapped_child("catalog")
            })),
        )
        .add(routes!(get_catalog), Effect::Read)
        .add(routes!(get_naming), Effect::Read)
        .add_with_body(
            routes!(update_catalog),
            Intake::ordinary(Right::InCatalog(&[Privilege::CatalogWriteProperties])),
            Effect::Change(Replay::ReadUpdated),
        )
        .add_with_body(
            routes!(check_catalog_update),
            Intake::ordinary(Right::InCatalog(&[Privilege::CatalogWriteProperties])),
            Effect::Query,
        )
        .add(routes!(delete_catalog), Effect::Change(Replay::NO_CONTENT))
        .add(routes!(check_storage), Effect::Query)
        .add(routes!(check_connection), Effect::Query)
}

/// Adapts a catalog for the clients that are generated from Polaris's specification, such as its
/// command line. They reject a whole reply if one connection is of a kind that they do not know.
/// Only their `User-Agent` tells them from other clients.
fn fit_to_client(mut reply: CatalogResponse, request: &HeaderMap) -> CatalogResponse {
    if has_user_agent(request, "OpenAPI-Generator/") {
        reply.catalog = reply.catalog.for_polaris();
    }
    reply
}

/// List the catalogs that the caller has a grant in
#[utoipa::path(
    get,
    path = "/v1/catalogs",
    tag = "catalogs",
    responses((status = OK, body = ListCatalogsResponse)),
)]
async fn list_catalogs(
    session: Session,
    headers: HeaderMap,
) -> ApiResult<Json<ListCatalogsResponse>> {
    let catalogs = catalogs::list(&session)
        .await?
        .into_iter()
        .map(|catalog| fit_to_client(catalog, &headers));
    Ok(Json(catalogs.collect()))
}

/// Create a catalog
#[utoipa::path(
    post,
    path = "/v1/catalogs",
    tag = "catalogs",
    request_body = CreateCatalogRequest,
    responses((status = CREATED, body = CatalogResponse)),
)]
async fn create_catalog(
    session: Session,
    headers: HeaderMap,
    Json(request): Json<CreateCatalogRequest>,
) -> ApiResult<Created<CatalogResponse>> {
    let catalog = catalogs::create(&session, request.catalog).await?;
    Ok(created(fit_to_client(catalog, &headers)))
}

/// Get a catalog
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}",
    tag = "catalogs",
    responses((status = OK, body = CatalogResponse)),
)]
async fn get_catalog(
    session: Session,
    Names([name]): Names<1>,
    headers: HeaderMap,
) -> ApiResult<Json<CatalogResponse>> {
    let catalog = catalogs::get(&session, &name).await?;
    Ok(Json(fit_to_client(catalog, &headers)))
}

/// Say whether a catalog tells names apart by their case
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/naming",
    tag = "catalogs",
    responses((status = OK, body = Naming)),
)]
async fn get_naming(session: Session, Names([name]): Names<1>) -> ApiResult<Json<Naming>> {
    Ok(Json(catalogs::naming(&session, &name).await?))
}

/// Change a catalog's properties, storage or connection
#[utoipa::path(
    put,
    path = "/v1/catalogs/{catalogName}",
    tag = "catalogs",
    request_body = UpdateCatalogRequest,
    responses((status = OK, body = CatalogResponse)),
)]
async fn update_catalog(
    session: Session,
    Names([name]): Names<1>,
    headers: HeaderMap,
    Json(request): Json<UpdateCatalogRequest>,
) -> ApiResult<Json<CatalogResponse>> {
    let catalog = catalogs::update(&session, &name, request).await?;
    Ok(Json(fit_to_client(catalog, &headers)))
}

/// Say what an update of a catalog would change, and try out any new keys
#[utoipa::path(
    post,
    path = "/v1/catalogs/{catalogName}/update-check",
    tag = "catalogs",
    request_body = UpdateCatalogRequest,
    responses((status = OK, body = UpdateCheck)),
)]
async fn check_catalog_update(
    session: Session,
    Names([name]): Names<1>,
    Json(request): Json<UpdateCatalogRequest>,
) -> ApiResult<Json<UpdateCheck>> {
    Ok(Json(
        catalogs::check_update(&session, &name, request).await?,
    ))
}

/// Delete a catalog that is empty or external
#[utoipa::path(
    delete,
    path = "/v1/catalogs/{catalogName}",
    tag = "catalogs",
    responses((status = NO_CONTENT)),
)]
async fn delete_catalog(session: Session, Names([name]): Names<1>) -> ApiResult<StatusCode> {
    catalogs::delete(&session, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Try out a catalog's storage, and say which step fails and how to fix it
#[utoipa::path(
    post,
    path = "/v1/catalogs/{catalogName}/storage-check",
    tag = "catalogs",
    responses((status = OK, body = CheckReport)),
)]
async fn check_storage(session: Session, Names([name]): Names<1>) -> ApiResult<Json<CheckReport>> {
    Ok(Json(catalogs::check_storage(&session, &name).await?))
}

/// Try out an external catalog's connection, and say which step fails and how to fix it
#[utoipa::path(
    post,
    path = "/v1/catalogs/{catalogName}/connection-check",
    tag = "catalogs",
    responses((status = OK, body = CheckReport)),
)]
async fn check_connection(
    session: Session,
    Names([name]): Names<1>,
) -> ApiResult<Json<CheckReport>> {
    Ok(Json(catalogs::check_connection(&session, &name).await?))
}
