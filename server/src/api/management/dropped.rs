//! The routes that list, restore and give up dropped tables and views.

use axum::http::StatusCode;
use nunatak_api_spec::management::{DroppedList, Privilege, UndropRequest};
use nunatak_catalog::{Kind, Namespace, TableName};
use nunatak_service::gate::Right;
use nunatak_service::operations::{CatalogSession, undo};
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::{PageParameters, Query};
use crate::http::intake::Intake;
use crate::http::json::Json;
use crate::http::replay::Replay;

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(list_dropped_tables), Effect::Read)
        .add(routes!(list_dropped_views), Effect::Read)
        .add_with_body(
            routes!(restore_table),
            Intake::ordinary(Right::AtPath(&[Privilege::TableDrop])),
            Effect::Change(Replay::NO_CONTENT),
        )
        .add_with_body(
            routes!(restore_view),
            Intake::ordinary(Right::AtPath(&[Privilege::ViewDrop])),
            Effect::Change(Replay::NO_CONTENT),
        )
        .add(routes!(end_hold), Effect::Change(Replay::NO_CONTENT))
}

async fn list(session: &CatalogSession, kind: Kind, query: &Query) -> ApiResult<Json<DroppedList>> {
    let namespace = query
        .non_empty("namespace")
        .map(Namespace::from_path)
        .transpose()?;
    let page = undo::list(session, kind, namespace.as_ref(), &query.bounded_page()?).await?;
    Ok(Json(DroppedList {
        next_page_token: page.next_token(),
        dropped: page.items,
    }))
}

/// List the dropped tables that can still be restored
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/dropped-tables",
    tag = "undo",
    params(
        (
            "namespace" = Option<String>,
            Query,
            description = "Only those in it. Its levels are joined by `%1F`.",
        ),
        PageParameters,
    ),
    responses((status = OK, body = DroppedList)),
)]
async fn list_dropped_tables(
    session: CatalogSession,
    query: Query,
) -> ApiResult<Json<DroppedList>> {
    list(&session, Kind::Table, &query).await
}

/// Restore a dropped table, with its grants
#[utoipa::path(
    post,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/dropped-tables/{table}/restore",
    tag = "undo",
    request_body = UndropRequest,
    responses((status = NO_CONTENT)),
)]
async fn restore_table(
    session: CatalogSession,
    address: Address<TableName>,
    Json(request): Json<UndropRequest>,
) -> ApiResult<StatusCode> {
    address
        .run(|name| undo::restore(&session, Kind::Table, name, &request))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the dropped views that can still be restored
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/dropped-views",
    tag = "undo",
    params(
        (
            "namespace" = Option<String>,
            Query,
            description = "Only those in it. Its levels are joined by `%1F`.",
        ),
        PageParameters,
    ),
    responses((status = OK, body = DroppedList)),
)]
async fn list_dropped_views(session: CatalogSession, query: Query) -> ApiResult<Json<DroppedList>> {
    list(&session, Kind::View, &query).await
}

/// Restore a dropped view, with its grants
#[utoipa::path(
    post,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/dropped-views/{view}/restore",
    tag = "undo",
    request_body = UndropRequest,
    responses((status = NO_CONTENT)),
)]
async fn restore_view(
    session: CatalogSession,
    address: Address<TableName>,
    Json(request): Json<UndropRequest>,
) -> ApiResult<StatusCode> {
    address
        .run(|name| undo::restore(&session, Kind::View, name, &request))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Give up the dropped tables of a name, and start any purge at once
#[utoipa::path(
    delete,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/dropped-tables/{table}",
    tag = "undo",
    params(("id" = Option<String>, Query, description = "Only this one of them.")),
    responses((status = NO_CONTENT)),
)]
async fn end_hold(
    session: CatalogSession,
    address: Address<TableName>,
    query: Query,
) -> ApiResult<StatusCode> {
    address
        .run(|name| undo::end_hold(&session, name, query.get("id")))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
