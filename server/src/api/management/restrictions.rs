//! The routes that manage row filters and column masks.

use axum::http::StatusCode;
use nunatak_api_spec::management::{
    Privilege, RestrictedTables, Restriction, Restrictions, ViewAs,
};
use nunatak_catalog::{Name, TableName};
use nunatak_service::gate::Right;
use nunatak_service::operations::{CatalogSession, Session, restrictions};
use utoipa_axum::routes;

use super::grants::{HolderParameters, named_holder};
use crate::api::routes::{Effect, Routes};
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::{LastPlaceholder, Names, Query};
use crate::http::intake::Intake;
use crate::http::json::Json;
use crate::http::replay::Replay;

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(list_restricted_tables), Effect::Read)
        .add(routes!(list_restrictions), Effect::Read)
        .add(routes!(get_restriction), Effect::Read)
        .add_with_body(
            routes!(put_restriction),
            Intake::ordinary(Right::AtPath(&[Privilege::CatalogManageAccess])),
            Effect::Change(Replay::ReadUpdated),
        )
        .add(
            routes!(delete_restriction),
            Effect::Change(Replay::NO_CONTENT),
        )
        .add(routes!(view_table_as), Effect::Read)
}

/// List a catalog's tables that have restrictions
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/restricted-tables",
    tag = "restrictions",
    responses((status = OK, body = RestrictedTables)),
)]
async fn list_restricted_tables(
    session: Session,
    Names([catalog]): Names<1>,
) -> ApiResult<Json<RestrictedTables>> {
    let mut reply = RestrictedTables::default();
    reply.tables = restrictions::restricted_tables(&session, &catalog).await?;
    Ok(Json(reply))
}

/// List a table's restrictions
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/restrictions",
    tag = "restrictions",
    responses((status = OK, body = Restrictions)),
)]
async fn list_restrictions(
    session: CatalogSession,
    address: Address<TableName>,
) -> ApiResult<Json<Restrictions>> {
    let mut reply = Restrictions::default();
    reply.restrictions = address
        .run(|table| restrictions::list(&session, table))
        .await?;
    Ok(Json(reply))
}

/// Get a restriction, with the present names of its columns
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/restrictions/{restrictionName}",
    tag = "restrictions",
    responses((status = OK, body = Restriction)),
)]
async fn get_restriction(
    session: CatalogSession,
    address: Address<TableName>,
    LastPlaceholder(name): LastPlaceholder,
) -> ApiResult<Json<Restriction>> {
    let name = Name::new(name)?;
    let found = address.run(|table| restrictions::get(&session, table, &name));
    Ok(Json(found.await?))
}

/// Add a restriction to a table, or replace one
#[utoipa::path(
    put,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/restrictions/{restrictionName}",
    tag = "restrictions",
    request_body = Restriction,
    responses((status = OK, body = Restriction)),
)]
async fn put_restriction(
    session: CatalogSession,
    address: Address<TableName>,
    LastPlaceholder(name): LastPlaceholder,
    Json(request): Json<Restriction>,
) -> ApiResult<Json<Restriction>> {
    let name = Name::new(name)?;
    let stored = address.run(|table| restrictions::put(&session, table, &name, &request));
    Ok(Json(stored.await?))
}

/// Lift a restriction
#[utoipa::path(
    delete,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/restrictions/{restrictionName}",
    tag = "restrictions",
    responses((status = NO_CONTENT)),
)]
async fn delete_restriction(
    session: CatalogSession,
    address: Address<TableName>,
    LastPlaceholder(name): LastPlaceholder,
) -> ApiResult<StatusCode> {
    let name = Name::new(name)?;
    address
        .run(|table| restrictions::delete(&session, table, &name))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// What a principal would see of a table
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/view-as",
    tag = "restrictions",
    params(HolderParameters),
    responses((status = OK, body = ViewAs)),
)]
async fn view_table_as(
    session: CatalogSession,
    address: Address<TableName>,
    query: Query,
) -> ApiResult<Json<ViewAs>> {
    let holder = named_holder(&query)?;
    let view = address.run(|table| restrictions::view_as(&session, table, &holder));
    Ok(Json(view.await?))
}
