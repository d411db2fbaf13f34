//! The routes that protect tables and namespaces from being dropped.

use nunatak_api_spec::management::{Privilege, Protection};
use nunatak_catalog::{Namespace, TableName};
use nunatak_service::gate::{Object, Right};
use nunatak_service::operations::{CatalogSession, undo};
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::intake::Intake;
use crate::http::json::Json;
use crate::http::replay::Replay;

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(get_table_protection), Effect::Read)
        .add_with_body(
            routes!(set_table_protection),
            Intake::ordinary(Right::AtPath(&[Privilege::TableFullMetadata])),
            Effect::Change(Replay::ReadUpdated),
        )
        .add(routes!(get_namespace_protection), Effect::Read)
        .add_with_body(
            routes!(set_namespace_protection),
            Intake::ordinary(Right::AtPath(&[Privilege::NamespaceFullMetadata])),
            Effect::Change(Replay::ReadUpdated),
        )
}

/// Whether a table itself is protected against a drop
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/protection",
    tag = "undo",
    responses((status = OK, body = Protection)),
)]
async fn get_table_protection(
    session: CatalogSession,
    address: Address<TableName>,
) -> ApiResult<Json<Protection>> {
    let protected = address
        .run(|name| undo::is_protected(&session, Object::AnyTable(name.clone())))
        .await?;
    Ok(Json(Protection { protected }))
}

/// Protect a table against a drop, or lift that
#[utoipa::path(
    put,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/protection",
    tag = "undo",
    request_body = Protection,
    responses((status = OK, body = Protection)),
)]
async fn set_table_protection(
    session: CatalogSession,
    address: Address<TableName>,
    Json(request): Json<Protection>,
) -> ApiResult<Json<Protection>> {
    address
        .run(|name| undo::protect(&session, Object::AnyTable(name.clone()), request.protected))
        .await?;
    Ok(Json(request))
}

/// Whether a namespace itself is protected against a drop
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/protection",
    tag = "undo",
    responses((status = OK, body = Protection)),
)]
async fn get_namespace_protection(
    session: CatalogSession,
    address: Address<Namespace>,
) -> ApiResult<Json<Protection>> {
    let protected = address
        .run(|name| undo::is_protected(&session, Object::Namespace(name.clone())))
        .await?;
    Ok(Json(Protection { protected }))
}

/// Protect a namespace and all that it holds against a drop, or lift that
#[utoipa::path(
    put,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/protection",
    tag = "undo",
    request_body = Protection,
    responses((status = OK, body = Protection)),
)]
async fn set_namespace_protection(
    session: CatalogSession,
    address: Address<Namespace>,
    Json(request): Json<Protection>,
) -> ApiResult<Json<Protection>> {
    address
        .run(|name| undo::protect(&session, Object::Namespace(name.clone()), request.protected))
        .await?;
    Ok(Json(request))
}
