use axum::extract::{FromRequest, Request};
use axum::http::HeaderValue;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use nunatak_api_spec::KeepsVerbatim;
use nunatak_catalog::{ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::body;
use super::error::{ApiError, crashed};

pub const MAX_BODY_BYTES: usize = 32 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
pub const JSON_TYPE: HeaderValue = HeaderValue::from_static("application/json");

/// A JSON body, in a request or a response.
pub struct Json<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        Ok(Self(parse(&body::read(request, MAX_BODY_BYTES).await?)?))
    }
}

/// A JSON body that may have to be forwarded as it came.
pub struct ForwardableJson<T>(pub T);

impl<S: Sync, T: DeserializeOwned + KeepsVerbatim> FromRequest<S> for ForwardableJson<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let body = bytes::Bytes::from(body::read(request, MAX_BODY_BYTES).await?);
        let mut parsed: T = parse(&body)?;
        let kept = parsed.keep(body.slice_ref(without_byte_order_mark(&body)));
        kept.map_err(|error| ErrorKind::BadRequest.with(format!("Invalid request body: {error}")))?;
        Ok(Self(parsed))
    }
}

/// A JSON body that may be left out.
pub struct OptionalJson<T>(pub T);

impl<S: Sync, T: DeserializeOwned + Default> FromRequest<S> for OptionalJson<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let body = body::read(request, MAX_BODY_BYTES).await?;
        Ok(Self(if matches!(body.trim_ascii(), b"" | b"null") {
            T::default()
        } else {
            parse(&body)?
        }))
    }
}

fn without_byte_order_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body)
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let json = without_byte_order_mark(body);
    // serde would also read a struct from an array of its fields.
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(ErrorKind::BadRequest.with("The request body must be a JSON object"));
    }
    serde_json::from_slice(json).map_err(|error| {
        // Tracking the path slows parsing, so only a second pass over a bad body pays for it.
        let tracked = serde_path_to_error::deserialize::<_, T>(
            &mut serde_json::Deserializer::from_slice(json),
        );
        let cause = tracked
            .err()
            .map_or_else(|| error.to_string(), |tracked| tracked.to_string());
        ErrorKind::BadRequest.with(format!("Invalid request body: {cause}"))
    })
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        serde_json::to_vec(&self.0).map_or_else(
            |_| crashed(),
            |json| ([(CONTENT_TYPE, JSON_TYPE)], json).into_response(),
        )
    }
}

/// A JSON reply that holds a secret, and so may be neither cached nor compressed.
pub struct SecretJson<T>(pub T);

impl<T: Serialize> IntoResponse for SecretJson<T> {
    fn into_response(self) -> Response {
        ([(CACHE_CONTROL, "no-store")], Json(self.0)).into_response()
    }
}
