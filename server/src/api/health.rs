//! The routes for health probes and metrics, which need no token.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use nunatak_catalog::ErrorKind;
use nunatak_service::gate::Gate;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::AppState;
use crate::http::error::ApiResult;
use crate::http::json::Json;
use crate::telemetry::Metrics;

#[derive(Serialize, ToSchema)]
pub struct Health {
    status: &'static str,
}

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(live), Effect::Read)
        .add(routes!(ready), Effect::Read)
        .add(routes!(get_metrics), Effect::Read)
}

/// Whether the process is running
#[utoipa::path(
    get,
    path = "/health/live",
    tag = "server",
    security(()),
    responses((status = OK, body = Health)),
)]
pub async fn live() -> Json<Health> {
    Json(Health { status: "UP" })
}

/// Whether the server can reach its database
#[utoipa::path(
    get,
    path = "/health/ready",
    tag = "server",
    security(()),
    responses((status = OK, body = Health)),
)]
async fn ready(State(state): State<AppState>) -> ApiResult<Json<Health>> {
    readiness(&state.gate).await
}

pub async fn readiness(gate: &Gate) -> ApiResult<Json<Health>> {
    gate.check_ready().await?;
    Ok(Json(Health { status: "UP" }))
}

/// Metrics, in Prometheus's text format
#[utoipa::path(
    get,
    path = "/metrics",
    tag = "server",
    security(()),
    responses((status = OK, body = String, content_type = "text/plain")),
)]
async fn get_metrics(State(state): State<AppState>) -> ApiResult<Response> {
    let elsewhere = || ErrorKind::NotFound.with("The metrics are served at NUNATAK_METRICS_LISTEN");
    let metrics = state.metrics.clone().ok_or_else(elsewhere)?;
    Ok(scrape(State(metrics)).await)
}

pub async fn scrape(State(metrics): State<Metrics>) -> Response {
    let headers = [(CONTENT_TYPE, "text/plain; version=0.0.4")];
    (headers, metrics.render().await).into_response()
}
