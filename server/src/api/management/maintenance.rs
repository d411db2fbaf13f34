//! The routes for maintenance jobs.

use axum::http::StatusCode;
use nunatak_api_spec::management::{
    MaintenanceOperation, MaintenanceRecord, MaintenanceRecords, MaintenanceState, Privilege,
    StartMaintenanceRequest, TableJobRecords,
};
use nunatak_catalog::{ErrorKind, Result, TableName};
use nunatak_service::gate::Right;
use nunatak_service::operations::maintenance::JobFilter;
use nunatak_service::operations::{CatalogSession, maintenance};
use utoipa_axum::routes;

use super::{ShortPageParameters, WithinParameter};
use crate::api::routes::{Effect, Routes};
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::{LastPlaceholder, Query};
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
        .add(routes!(list_catalog_maintenance), Effect::Read)
}

/// Describes [`filter`] in the OpenAPI document.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query, rename_all = "camelCase")]
#[expect(dead_code, reason = "only its description is used")]
struct FilterParameters {
    #[param(inline)]
    operation: Option<MaintenanceOperation>,
    #[param(inline)]
    state: Option<MaintenanceState>,
    /// Only the jobs that have skipped work.
    skipped: Option<bool>,
    /// Leave out the dry runs.
    no_dry_runs: Option<bool>,
}

/// Reads the filter from the query. The console's list of jobs takes the same parameters.
pub fn filter(query: &Query) -> Result<JobFilter> {
    let operations = MaintenanceOperation::ALL;
    Ok(JobFilter {
        operation: choice(query, "operation", operations, MaintenanceOperation::as_str)?,
        state: choice(
            query,
            "state",
            MaintenanceState::ALL,
            MaintenanceState::as_str,
        )?,
        only_skipped: query.flag("skipped")?,
        only_real: query.flag("noDryRuns")?,
    })
}

/// Reads a parameter that names one of `choices`.
fn choice<T: Copy, const N: usize>(
    query: &Query,
    parameter: &str,
    choices: [T; N],
    name_of: fn(T) -> &'static str,
) -> Result<Option<T>> {
    let Some(name) = query.non_empty(parameter) else {
        return Ok(None);
    };
    let unknown = || {
        let names = choices.map(name_of).join(", ");
        ErrorKind::BadRequest.with(format!("{parameter} must be one of {names}"))
    };
    let chosen = choices.into_iter().find(|choice| name_of(*choice) == name);
    chosen.map(Some).ok_or_else(unknown)
}

/// List the maintenance jobs in a catalog, newest first
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/maintenance",
    tag = "maintenance",
    params(WithinParameter, FilterParameters, ShortPageParameters),
    responses((status = OK, body = TableJobRecords)),
)]
async fn list_catalog_maintenance(
    session: CatalogSession,
    query: Query,
) -> ApiResult<Json<TableJobRecords>> {
    let namespace = query.namespace()?;
    let page = query.short_page()?;
    let jobs = maintenance::list_in_catalog(&session, namespace.as_ref(), filter(&query)?, &page);
    let jobs = jobs.await?;
    let token = jobs.next_token();
    Ok(Json(TableJobRecords::new(jobs.items, token)))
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

/// List a table's maintenance jobs, newest first
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/maintenance",
    tag = "maintenance",
    params(FilterParameters, ShortPageParameters),
    responses((status = OK, body = MaintenanceRecords)),
)]
async fn list_maintenance(
    session: CatalogSession,
    address: Address<TableName>,
    query: Query,
) -> ApiResult<Json<MaintenanceRecords>> {
    let filter = filter(&query)?;
    let page = query.short_page()?;
    let jobs = address
        .run(|name| maintenance::list(&session, name, filter, &page))
        .await?;
    let token = jobs.next_token();
    Ok(Json(MaintenanceRecords::new(jobs.items, token)))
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
