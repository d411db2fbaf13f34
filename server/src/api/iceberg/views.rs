//! The routes for views.

use axum::http::StatusCode;
use nunatak_api_spec::iceberg::{
    CommitViewRequest, CreateViewRequest, ListTablesResponse, LoadViewResult, RegisterRequest,
    RenameRequest,
};
use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{Kind, Namespace, Purge, TableName};
use nunatak_service::gate::Right;
use nunatak_service::operations::delegation::Wanted;
use nunatak_service::operations::{CatalogSession, tabulars};
use utoipa_axum::routes;

use super::reply::MetadataReply;
use crate::api::routes::{Effect, Routes};
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::{PageParameters, Query};
use crate::http::intake::Intake;
use crate::http::json::{ForwardableJson, Json};
use crate::http::replay::Replay;

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(list_views), Effect::Read)
        .add_with_body(
            routes!(create_view),
            Intake::metadata(Right::AtPath(&[Privilege::ViewCreate])),
            Effect::Change(Replay::ReadCreated(StatusCode::OK, |request| {
                request.child("/name")
            })),
        )
        .add(routes!(load_view), Effect::Read)
        .add(routes!(view_exists), Effect::Read)
        .add_with_body(
            routes!(replace_view),
            Intake::metadata(Right::AtPath(&[Privilege::ViewWriteProperties])),
            Effect::Change(Replay::ReadUpdated),
        )
        .add(routes!(drop_view), Effect::Change(Replay::NO_CONTENT))
        .add_with_body(
            routes!(register_view),
            Intake::ordinary(Right::InCatalog(&[Privilege::ViewCreate])),
            Effect::Change(Replay::ReadCreated(StatusCode::OK, |request| {
                request.child_of_sibling("views", "/name")
            })),
        )
        .add_with_body(
            routes!(rename_view),
            Intake::ordinary(Right::InCatalog(&[Privilege::ViewDrop])),
            Effect::Change(Replay::NO_CONTENT),
        )
}

/// List a namespace's views
#[utoipa::path(
    get,
    path = "/v1/{prefix}/namespaces/{namespace}/views",
    tag = "views",
    params(PageParameters),
    responses((status = OK, body = ListTablesResponse)),
)]
async fn list_views(
    session: CatalogSession,
    address: Address<Namespace>,
    query: Query,
) -> ApiResult<Json<super::tabulars::Listing>> {
    super::tabulars::list(&session, Kind::View, &address, &query).await
}

/// Create a view
#[utoipa::path(
    post,
    path = "/v1/{prefix}/namespaces/{namespace}/views",
    tag = "views",
    request_body = CreateViewRequest,
    responses((status = OK, body = LoadViewResult)),
)]
async fn create_view(
    session: CatalogSession,
    address: Address<Namespace>,
    ForwardableJson(request): ForwardableJson<CreateViewRequest>,
) -> ApiResult<MetadataReply> {
    let loaded = address
        .run(|namespace| tabulars::create_view(&session, namespace, &request))
        .await?;
    Ok(loaded.into())
}

/// Register a view from its metadata file
#[utoipa::path(
    post,
    path = "/v1/{prefix}/namespaces/{namespace}/register-view",
    tag = "views",
    request_body = RegisterRequest,
    responses((status = OK, body = LoadViewResult)),
)]
async fn register_view(
    session: CatalogSession,
    address: Address<Namespace>,
    Json(request): Json<RegisterRequest>,
) -> ApiResult<MetadataReply> {
    let view = address
        .run(|namespace| {
            tabulars::register(&session, Kind::View, namespace, &request, Wanted::default())
        })
        .await?;
    Ok(MetadataReply(view))
}

/// Load a view
#[utoipa::path(
    get,
    path = "/v1/{prefix}/namespaces/{namespace}/views/{view}",
    tag = "views",
    responses((status = OK, body = LoadViewResult)),
)]
async fn load_view(
    session: CatalogSession,
    address: Address<TableName>,
) -> ApiResult<MetadataReply> {
    let loaded = address
        .run(|name| tabulars::load_view(&session, name))
        .await?;
    Ok(loaded.into())
}

/// Check that a view exists
#[utoipa::path(
    head,
    path = "/v1/{prefix}/namespaces/{namespace}/views/{view}",
    tag = "views",
    responses((status = NO_CONTENT)),
)]
async fn view_exists(
    session: CatalogSession,
    address: Address<TableName>,
) -> ApiResult<StatusCode> {
    address
        .run(|name| tabulars::check_exists(&session, Kind::View, name))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Commit updates to a view
#[utoipa::path(
    post,
    path = "/v1/{prefix}/namespaces/{namespace}/views/{view}",
    tag = "views",
    request_body = CommitViewRequest,
    responses((status = OK, body = LoadViewResult)),
)]
async fn replace_view(
    session: CatalogSession,
    address: Address<TableName>,
    ForwardableJson(request): ForwardableJson<CommitViewRequest>,
) -> ApiResult<MetadataReply> {
    let loaded = address
        .run(|name| tabulars::commit_view(&session, name, &request))
        .await?;
    Ok(loaded.into())
}

/// Drop a view, leaving its metadata files
#[utoipa::path(
    delete,
    path = "/v1/{prefix}/namespaces/{namespace}/views/{view}",
    tag = "views",
    responses((status = NO_CONTENT)),
)]
async fn drop_view(session: CatalogSession, address: Address<TableName>) -> ApiResult<StatusCode> {
    address
        .run(|name| tabulars::remove(&session, Kind::View, name, Purge::KeepFiles))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Rename a view, or move it to another namespace
#[utoipa::path(
    post,
    path = "/v1/{prefix}/views/rename",
    tag = "views",
    request_body = RenameRequest,
    responses((status = NO_CONTENT)),
)]
async fn rename_view(
    session: CatalogSession,
    Json(request): Json<RenameRequest>,
) -> ApiResult<StatusCode> {
    super::tabulars::rename(&session, Kind::View, &request).await
}
