//! The routes for maintenance jobs, and for the health report that says which jobs a table needs.

use axum::http::StatusCode;
use nunatak_api_spec::management::{
    MaintenanceJobs, MaintenanceRecord, Privilege, StartMaintenanceRequest, TableHealth, TableJobs,
};
use nunatak_catalog::TableName;
use nunatak_service::gate::Right;
use nunatak_service::operations::{CatalogSession, maintenance};
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::LastPlaceholder;
use crate::http::intake::Intake;
use crate::http::json::Json;
use crate::http::replay::Replay;

pub fn routes() -> Routes {
    Routes::default()
        .add_with_body(
            routes!(start_maintenance),
            Intake::ordinary(Right::AtPath(&[Privilege::TableWriteData])),
            Effect::Change(Replay::Impossible),
        )
        .add(routes!(list_maintenance), Effect::Read)
        .add(routes!(get_maintenance), Effect::Read)
        .add(
            routes!(cancel_maintenance),
            Effect::Change(Replay::NO_CONTENT),
        )
        .add(routes!(get_table_health), Effect::Read)
        .add(routes!(list_catalog_maintenance), Effect::Read)
}

/// List the latest 100 maintenance jobs in a catalog
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/maintenance",
    tag = "maintenance",
    responses((status = OK, body = TableJobs)),
)]
async fn list_catalog_maintenance(session: CatalogSession) -> ApiResult<Json<TableJobs>> {
    let jobs = maintenance::list_in_catalog(&session.session, &session.catalog).await?;
    Ok(Json(TableJobs { jobs }))
}

/// Count a table's files, snapshots and manifests, and say which maintenance it needs
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/health",
    tag = "maintenance",
    responses((status = OK, body = TableHealth)),
)]
async fn get_table_health(
    session: CatalogSession,
    address: Address<TableName>,
) -> ApiResult<Json<TableHealth>> {
    let health = address
        .run(|name| maintenance::health(&session, name))
        .await?;
    Ok(Json(health))
}

/// Start a maintenance job on a table
#[utoipa::path(
    post,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/maintenance",
    tag = "maintenance",
    request_body = StartMaintenanceRequest,
    responses((status = ACCEPTED, body = MaintenanceRecord)),
)]
async fn start_maintenance(
    session: CatalogSession,
    address: Address<TableName>,
    Json(request): Json<StartMaintenanceRequest>,
) -> ApiResult<(StatusCode, Json<MaintenanceRecord>)> {
    let job = address
        .run(|name| maintenance::start(&session, name, &request))
        .await?;
    Ok((StatusCode::ACCEPTED, Json(job)))
}

/// List a table's latest 100 maintenance jobs
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/maintenance",
    tag = "maintenance",
    responses((status = OK, body = MaintenanceJobs)),
)]
async fn list_maintenance(
    session: CatalogSession,
    address: Address<TableName>,
) -> ApiResult<Json<MaintenanceJobs>> {
    let jobs = address
        .run(|name| maintenance::list(&session, name))
        .await?;
    Ok(Json(MaintenanceJobs { jobs }))
}

/// Get a maintenance job's progress
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/maintenance/{jobId}",
    tag = "maintenance",
    responses((status = OK, body = MaintenanceRecord)),
)]
async fn get_maintenance(
    session: CatalogSession,
    address: Address<TableName>,
    LastPlaceholder(id): LastPlaceholder,
) -> ApiResult<Json<MaintenanceRecord>> {
    let job = address
        .run(|name| maintenance::get(&session, name, &id))
        .await?;
    Ok(Json(job))
}

/// Cancel a maintenance job
#[utoipa::path(
    delete,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/maintenance/{jobId}",
    tag = "maintenance",
    responses((status = NO_CONTENT)),
)]
async fn cancel_maintenance(
    session: CatalogSession,
    address: Address<TableName>,
    LastPlaceholder(id): LastPlaceholder,
) -> ApiResult<StatusCode> {
    address
        .run(|name| maintenance::cancel(&session, name, &id))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
