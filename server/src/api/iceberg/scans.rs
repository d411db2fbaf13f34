//! The routes for server-side scan planning.

use axum::extract::State;
use axum::http::header::USER_AGENT;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use nunatak_api_spec::management::Privilege;
use nunatak_api_spec::scan::{
    FetchScanTasksRequest, PlanTableScanRequest, PlanningResult, ScanTasks,
};
use nunatak_catalog::TableName;
use nunatak_service::gate::Right;
use nunatak_service::operations::delegation::Wanted;
use nunatak_service::operations::scans::Dialect;
use nunatak_service::operations::{CatalogSession, scans};
use utoipa_axum::routes;

use super::delegation::DelegationHeader;
use crate::api::routes::{Effect, Routes};
use crate::http::AppState;
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::LastPlaceholder;
use crate::http::intake::Intake;
use crate::http::json::{Json, OptionalJson, SecretJson};
use crate::http::replay::Replay;

pub fn routes() -> Routes {
    Routes::default()
        .add_with_body(
            routes!(plan_table_scan),
            Intake::query(Right::AtPath(&[Privilege::TableReadData])),
            Effect::Change(Replay::Impossible),
        )
        .add(routes!(fetch_planning_result), Effect::Read)
        .add(routes!(cancel_planning), Effect::Change(Replay::NO_CONTENT))
        .add_with_body(
            routes!(fetch_scan_tasks),
            Intake::ordinary(Right::AtPath(&[Privilege::TableReadData])),
            Effect::Query,
        )
}

/// Tells from the `User-Agent` which form of a plan the client understands.
fn dialect_of(headers: &HeaderMap) -> Dialect {
    let agent = headers
        .get(USER_AGENT)
        .and_then(|agent| agent.to_str().ok());
    let minor = agent.and_then(|agent| {
        agent
            .strip_prefix("PyIceberg/0.")?
            .split('.')
            .next()?
            .parse::<u32>()
            .ok()
    });
    if minor.is_some_and(|minor| minor <= 12) {
        Dialect::PyIceberg
    } else {
        Dialect::Standard
    }
}

/// Makes the reply for a plan, which is marked as secret if it holds credentials.
fn reply(result: PlanningResult) -> Response {
    if let PlanningResult::Completed(plan) = &result
        && !plan.storage_credentials.is_empty()
    {
        return SecretJson(result).into_response();
    }
    Json(result).into_response()
}

/// Plan a scan
#[utoipa::path(
    post,
    path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}/plan",
    tag = "scans",
    params(DelegationHeader),
    request_body = PlanTableScanRequest,
    responses((status = OK, body = PlanningResult)),
)]
async fn plan_table_scan(
    session: CatalogSession,
    State(state): State<AppState>,
    address: Address<TableName>,
    wanted: Wanted,
    headers: HeaderMap,
    OptionalJson(request): OptionalJson<PlanTableScanRequest>,
) -> ApiResult<Response> {
    let dialect = dialect_of(&headers);
    let lifetime = state.plan_lifetime;
    let result = address
        .run(|name| scans::submit(&session, name, &request, wanted, dialect, lifetime))
        .await?;
    Ok(reply(result))
}

/// Get the start of a plan again
#[utoipa::path(
    get,
    path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}/plan/{plan-id}",
    tag = "scans",
    params(DelegationHeader),
    responses((status = OK, body = PlanningResult)),
)]
async fn fetch_planning_result(
    session: CatalogSession,
    address: Address<TableName>,
    LastPlaceholder(id): LastPlaceholder,
    wanted: Wanted,
    headers: HeaderMap,
) -> ApiResult<Response> {
    let result = address
        .run(|name| scans::poll(&session, name, &id, wanted, dialect_of(&headers)))
        .await?;
    Ok(reply(result))
}

/// Cancel a plan
#[utoipa::path(
    delete,
    path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}/plan/{plan-id}",
    tag = "scans",
    responses((status = NO_CONTENT)),
)]
async fn cancel_planning(
    session: CatalogSession,
    address: Address<TableName>,
    LastPlaceholder(id): LastPlaceholder,
) -> ApiResult<StatusCode> {
    address
        .run(|name| scans::cancel(&session, name, &id))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Get more of a plan
#[utoipa::path(
    post,
    path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}/tasks",
    tag = "scans",
    request_body = FetchScanTasksRequest,
    responses((status = OK, body = ScanTasks)),
)]
async fn fetch_scan_tasks(
    session: CatalogSession,
    address: Address<TableName>,
    headers: HeaderMap,
    Json(request): Json<FetchScanTasksRequest>,
) -> ApiResult<Json<ScanTasks>> {
    let dialect = dialect_of(&headers);
    let tasks = address
        .run(|name| scans::fetch_tasks(&session, name, &request.plan_task, dialect))
        .await?;
    Ok(Json(tasks))
}
