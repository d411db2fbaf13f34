//! The routes that vend credentials for a table and sign requests for its files, and the header
//! with which a client asks for either.

use axum::Extension;
use axum::extract::FromRequestParts;
use axum::http::header::CACHE_CONTROL;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use nunatak_api_spec::delegation::{LoadCredentialsResponse, RemoteSignRequest, RemoteSignResult};
use nunatak_api_spec::management::Privilege;
use nunatak_catalog::TableName;
use nunatak_service::gate::Right;
use nunatak_service::operations::CatalogSession;
use nunatak_service::operations::delegation::{self, STAGED, Wanted};
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::AppState;
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::{Query, has_user_agent, is_from_java};
use crate::http::intake::Intake;
use crate::http::json::{Json, SecretJson};
use crate::http::layers::Routine;

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(load_credentials), Effect::Read)
        .add_with_body(
            routes!(sign_request),
            Intake::query(Right::AtPath(&[Privilege::TableReadData])),
            Effect::Query,
        )
}

/// Describes the header that [`Wanted`] is read from in the OpenAPI document.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "only its description is used")]
pub struct DelegationHeader {
    /// `vended-credentials`, `remote-signing` or both. What cannot be given is left out of the reply.
    #[param(rename = "X-Iceberg-Access-Delegation")]
    delegation: Option<String>,
}

impl FromRequestParts<AppState> for Wanted {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &AppState) -> Result<Self, Self::Rejection> {
        let lists = parts
            .headers
            .get_all("x-iceberg-access-delegation")
            .into_iter()
            .filter_map(|value| value.to_str().ok());
        let mut wanted = Self {
            signs_after_drop: is_from_java(&parts.headers),
            needs_slash_after_endpoint: has_user_agent(&parts.headers, "ClickHouse"),
            ..Self::default()
        };
        for word in lists.flat_map(|list| list.split(',')).map(str::trim) {
            wanted.credentials |= word.eq_ignore_ascii_case("vended-credentials");
            // Clients from before the specification named its modes ask Polaris for them so.
            wanted.credentials |= word.eq_ignore_ascii_case("true");
            wanted.signing |= word.eq_ignore_ascii_case("remote-signing");
        }
        Ok(wanted)
    }
}

/// Get fresh storage credentials for a table
#[utoipa::path(
    get,
    path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}/credentials",
    tag = "tables",
    params(
        (
            "staged" = Option<String>,
            Query,
            description = "Part of the address that a staged create returns.",
        ),
    ),
    responses((status = OK, body = LoadCredentialsResponse)),
)]
async fn load_credentials(
    session: CatalogSession,
    address: Address<TableName>,
    query: Query,
) -> ApiResult<Response> {
    let storage_credentials = address
        .run(|name| delegation::credentials(&session, name, query.non_empty(STAGED)))
        .await?;
    let response = LoadCredentialsResponse {
        storage_credentials,
    };
    Ok(SecretJson(response).into_response())
}

/// Sign an S3 request that stays within the table
#[utoipa::path(
    post,
    path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}/sign",
    tag = "tables",
    params(
        (
            "staged" = Option<String>,
            Query,
            description = "Part of the address that a staged create returns.",
        ),
    ),
    request_body = RemoteSignRequest,
    responses((status = OK, body = RemoteSignResult)),
)]
async fn sign_request(
    session: CatalogSession,
    address: Address<TableName>,
    query: Query,
    Json(request): Json<RemoteSignRequest>,
) -> ApiResult<Response> {
    let signed = address
        .run(|name| delegation::sign(&session, name, query.non_empty(STAGED), &request))
        .await?;
    // Without this header, the Java client would reuse the signature for any request to the same
    // address, whatever that request's headers.
    let headers = [(CACHE_CONTROL, "no-cache")];
    Ok((headers, Extension(Routine), Json(signed)).into_response())
}

/// The signing route's entry in the `endpoints` of `/v1/config`.
pub fn signing_endpoint() -> String {
    format!("POST {}", <__path_sign_request as utoipa::Path>::path())
}
