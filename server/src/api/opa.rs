//! The routes at which Trino asks what Open Policy Agent would decide. Trino sends no header to
//! prove itself, so each path holds the engine's key.

use axum::Extension;
use axum::extract::{FromRequest, Request, State};
use axum::response::{IntoResponse, Response};
use nunatak_api_spec::opa::{OpaColumnMasks, OpaDecision, OpaIndexes, OpaRequest, OpaRowFilters};
use nunatak_catalog::Result;
use nunatak_service::authn::Questioner;
use nunatak_service::operations::trino::Question;
use serde::Serialize;
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::AppState;
use crate::http::error::{ApiError, ApiResult};
use crate::http::extract::raw_segment;
use crate::http::intake::Intake;
use crate::http::json::{Json, SecretJson};
use crate::http::layers::Routine;
use crate::http::request_id::RequestId;

pub fn routes() -> Routes {
    Routes::default()
        .add_with_body(routes!(opa_allow), Intake::QUESTION, Effect::Query)
        .add_with_body(routes!(opa_batch), Intake::QUESTION, Effect::Query)
        .add_with_body(routes!(opa_row_filters), Intake::QUESTION, Effect::Query)
        .add_with_body(routes!(opa_column_masks), Intake::QUESTION, Effect::Query)
}

/// The path below which the engine with this key asks.
pub fn path_with(key: &str) -> String {
    format!("/api/opa/v1/{key}")
}

/// A request from a trusted engine. Its body is read only once the key has been verified.
struct Asked {
    engine: Questioner,
    request: OpaRequest,
}

impl FromRequest<AppState> for Asked {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &AppState) -> ApiResult<Self> {
        let (parts, body) = request.into_parts();
        let key = raw_segment(&parts, "{key}")?;
        let request_id = RequestId::of(&parts.extensions);
        let engine = state.authenticator.questioner(key, request_id).await?;
        let Json(request) = Json::from_request(Request::from_parts(parts, body), state).await?;
        Ok(Self { engine, request })
    }
}

impl Asked {
    async fn question(&self, state: &AppState) -> Result<Question<'_>> {
        let services = (&state.authenticator, &state.gate);
        Question::new(services, &self.engine, &self.request.input).await
    }
}

/// Trino asks many times for each query, so an answer is logged like a read.
fn answer(body: impl Serialize) -> ApiResult<Response> {
    Ok((Extension(Routine), SecretJson(body)).into_response())
}

/// Whether one of Trino's users may do something
#[utoipa::path(
    post,
    path = "/api/opa/v1/{key}/allow",
    tag = "trino",
    security(()),
    request_body = OpaRequest,
    responses((status = OK, body = OpaDecision)),
)]
async fn opa_allow(State(state): State<AppState>, asked: Asked) -> ApiResult<Response> {
    let result = asked.question(&state).await?.is_allowed().await?;
    answer(OpaDecision { result })
}

/// Which of several things one of Trino's users may see
#[utoipa::path(
    post,
    path = "/api/opa/v1/{key}/batch",
    tag = "trino",
    security(()),
    request_body = OpaRequest,
    responses((status = OK, body = OpaIndexes)),
)]
async fn opa_batch(State(state): State<AppState>, asked: Asked) -> ApiResult<Response> {
    let result = asked.question(&state).await?.allowed_indexes().await?;
    answer(OpaIndexes { result })
}

/// The rows of a table that one of Trino's users may see
#[utoipa::path(
    post,
    path = "/api/opa/v1/{key}/row-filters",
    tag = "trino",
    security(()),
    request_body = OpaRequest,
    responses((status = OK, body = OpaRowFilters)),
)]
async fn opa_row_filters(State(state): State<AppState>, asked: Asked) -> ApiResult<Response> {
    let result = asked.question(&state).await?.row_filters().await?;
    answer(OpaRowFilters { result })
}

/// The masks on a table's columns for one of Trino's users
#[utoipa::path(
    post,
    path = "/api/opa/v1/{key}/column-masks",
    tag = "trino",
    security(()),
    request_body = OpaRequest,
    responses((status = OK, body = OpaColumnMasks)),
)]
async fn opa_column_masks(State(state): State<AppState>, asked: Asked) -> ApiResult<Response> {
    let result = asked.question(&state).await?.column_masks().await?;
    answer(OpaColumnMasks { result })
}
