//! The OAuth2 token route, at which a client exchanges its secret, or an earlier token, for a
//! token.

use std::net::SocketAddr;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nunatak_api_spec::oauth::{OAuthError, OAuthErrorCode, TokenForm, TokenResponse};
use nunatak_service::authn::TokenError;

use crate::http::error::ApiError;
use crate::http::extract::authorization;
use crate::http::json::{Json, SecretJson};
use crate::http::request_id::RequestId;
use crate::http::{AppState, intake};

/// The limit is small, because anyone may post here without a token.
const MAX_FORM_BYTES: usize = 64 << 10;

/// Get or refresh an access token
#[utoipa::path(
    post,
    path = "/v1/oauth/tokens",
    tag = "tokens",
    security(()),
    request_body(content = TokenForm, content_type = "application/x-www-form-urlencoded"),
    responses(
        (status = OK, body = TokenResponse),
        (status = 400, body = OAuthError),
        (status = 401, body = OAuthError),
    ),
)]
pub async fn get_token(
    State(state): State<AppState>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Result<Response, OAuthFailure> {
    let request_id = RequestId::of(request.extensions());
    let basic = authorization(request.headers(), "Basic")
        .map(decode_basic)
        .transpose()?;
    let (parts, body) = request.into_parts();
    let mut form = parse_form(&intake::take_form(&parts, body, MAX_FORM_BYTES).await?);
    // A secret in the form goes before one in the header.
    if form.request.client_secret.is_none()
        && let Some((client_id, secret)) = basic
    {
        form.request.client_id = Some(client_id);
        form.request.client_secret = Some(secret.into());
    }
    let token = state
        .authenticator
        .issue(&form, peer.ip(), &request_id)
        .await?;
    Ok(SecretJson(token).into_response())
}

fn parse_form(body: &[u8]) -> TokenForm {
    let mut whole = TokenForm::default();
    let form = &mut whole.request;
    for (key, value) in form_urlencoded::parse(body)
        .into_owned()
        .filter(|(_, value)| !value.is_empty())
    {
        match key.as_str() {
            "grant_type" => form.grant_type = Some(value),
            "scope" => form.scope = Some(value),
            "client_id" => form.client_id = Some(value),
            "client_secret" => form.client_secret = Some(value.into()),
            "subject_token" => form.subject_token = Some(value.into()),
            "subject_token_type" => form.subject_token_type = Some(value),
            "requested_token_type" => form.requested_token_type = Some(value),
            "actor_token" => whole.actor_token = Some(value.into()),
            _ => {}
        }
    }
    whole
}

/// Returns the client id and the secret of HTTP Basic, without form-decoding them. RFC 6749 wants
/// them form-encoded, but Java, DuckDB and curl do not do that, and generated credentials read the
/// same either way.
fn decode_basic(encoded: &str) -> Result<(String, String), TokenError> {
    let pair = STANDARD
        .decode(encoded)
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok());
    let parts = pair.as_deref().and_then(|pair| pair.split_once(':'));
    let Some((client_id, secret)) = parts else {
        return Err(TokenError::refused(
            OAuthErrorCode::InvalidClient,
            "HTTP Basic must hold client-id:secret in base64",
        ));
    };
    Ok((client_id.to_owned(), secret.to_owned()))
}

/// A failure at the token route, where refusals have OAuth2's form and not Iceberg's.
pub struct OAuthFailure(TokenError);

impl<E: Into<TokenError>> From<E> for OAuthFailure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for OAuthFailure {
    fn into_response(self) -> Response {
        match self.0 {
            TokenError::Failed(error) => ApiError(error).into_response(),
            TokenError::Refused(refusal) => {
                let unknown_client = refusal.error == OAuthErrorCode::InvalidClient;
                let status = if unknown_client {
                    StatusCode::UNAUTHORIZED
                } else {
                    StatusCode::BAD_REQUEST
                };
                (status, Json(refusal)).into_response()
            }
        }
    }
}
