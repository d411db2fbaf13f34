use axum::http::StatusCode;
use nunatak_api_spec::management::{
    Catalog, Catalogs, CreateCatalogRequest, StorageCheck, UpdateCatalogRequest,
};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Created, created};
use crate::http::AppState;
use crate::http::error::ApiResult;
use crate::http::extract::Names;
use crate::http::json::Json;
use crate::operations::{Session, catalogs};

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(list_catalogs, create_catalog))
        .routes(routes!(get_catalog, update_catalog, delete_catalog))
        .routes(routes!(check_storage))
}

/// List the catalogs that the caller has a grant in
#[utoipa::path(get, path = "/v1/catalogs", tag = "catalogs", responses((status = OK, body = Catalogs)))]
async fn list_catalogs(session: Session) -> ApiResult<Json<Catalogs>> {
    Ok(Json(Catalogs { catalogs: catalogs::list(&session).await? }))
}

/// Create a catalog
#[utoipa::path(
    post, path = "/v1/catalogs", tag = "catalogs",
    request_body = CreateCatalogRequest, responses((status = CREATED, body = Catalog))
)]
async fn create_catalog(
    session: Session,
    Json(request): Json<CreateCatalogRequest>,
) -> ApiResult<Created<Catalog>> {
    Ok(created(catalogs::create(&session, request.catalog).await?))
}

/// Get a catalog
#[utoipa::path(get, path = "/v1/catalogs/{catalogName}", tag = "catalogs", responses((status = OK, body = Catalog)))]
async fn get_catalog(session: Session, Names([name]): Names<1>) -> ApiResult<Json<Catalog>> {
    Ok(Json(catalogs::get(&session, &name).await?))
}

/// Change a catalog's properties or storage
#[utoipa::path(
    put, path = "/v1/catalogs/{catalogName}", tag = "catalogs",
    request_body = UpdateCatalogRequest, responses((status = OK, body = Catalog))
)]
async fn update_catalog(
    session: Session,
    Names([name]): Names<1>,
    Json(request): Json<UpdateCatalogRequest>,
) -> ApiResult<Json<Catalog>> {
    Ok(Json(catalogs::update(&session, &name, request).await?))
}

/// Delete an empty catalog
#[utoipa::path(delete, path = "/v1/catalogs/{catalogName}", tag = "catalogs", responses((status = NO_CONTENT)))]
async fn delete_catalog(session: Session, Names([name]): Names<1>) -> ApiResult<StatusCode> {
    catalogs::delete(&session, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Try out a catalog's storage, and say which step fails and how to fix it
#[utoipa::path(
    post, path = "/v1/catalogs/{catalogName}/storage-check", tag = "catalogs",
    responses((status = OK, body = StorageCheck))
)]
async fn check_storage(session: Session, Names([name]): Names<1>) -> ApiResult<Json<StorageCheck>> {
    Ok(Json(catalogs::check_storage(&session, &name).await?))
}
