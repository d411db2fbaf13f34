use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::AppState;
use super::error::ApiResult;
use super::json::Json;

#[derive(Serialize, ToSchema)]
struct Health {
    status: &'static str,
}

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new().routes(routes!(live)).routes(routes!(ready))
}

/// Whether the process is running
#[utoipa::path(get, path = "/health/live", tag = "server", security(()), responses((status = OK, body = Health)))]
async fn live() -> Json<Health> {
    Json(Health { status: "UP" })
}

/// Whether the server can reach its database
#[utoipa::path(get, path = "/health/ready", tag = "server", security(()), responses((status = OK, body = Health)))]
async fn ready(State(state): State<AppState>) -> ApiResult<Json<Health>> {
    state.gate.check_ready().await?;
    Ok(Json(Health { status: "UP" }))
}
