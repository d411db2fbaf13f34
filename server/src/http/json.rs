//! JSON bodies of requests and replies. They replace axum's `Json`, so that every failure has
//! Iceberg's form and no `Content-Type` is required.

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::HeaderValue;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use nunatak_api_spec::KeepsVerbatim;
use nunatak_catalog::{ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{ApiError, crashed};
use super::{AppState, intake};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
pub const JSON_TYPE: HeaderValue = HeaderValue::from_static("application/json");

/// A JSON body, in a request or a response.
pub struct Json<T>(pub T);

impl<T: Send + DeserializeOwned> FromRequest<AppState> for Json<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &AppState) -> Result<Self, ApiError> {
        Ok(Self(
            intake::take(request, state, |body| parse(body)).await?,
        ))
    }
}

/// A JSON body that also keeps its original bytes, so that it can be forwarded to an upstream
/// unchanged.
pub struct ForwardableJson<T>(pub T);

impl<T: Send + DeserializeOwned + KeepsVerbatim> FromRequest<AppState> for ForwardableJson<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &AppState) -> Result<Self, ApiError> {
        let parse_and_keep = |body: &Bytes| {
            let mut parsed: T = parse(body)?;
            let kept = parsed.keep(body.slice_ref(without_byte_order_mark(body)));
            kept.map_err(|error| {
                ErrorKind::BadRequest.with(format!("Invalid request body: {error}"))
            })?;
            Ok(parsed)
        };
        Ok(Self(intake::take(request, state, parse_and_keep).await?))
    }
}

/// A JSON body that may be empty or `null`, in which case it has its default value.
pub struct OptionalJson<T>(pub T);

impl<T: Send + DeserializeOwned + Default> FromRequest<AppState> for OptionalJson<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &AppState) -> Result<Self, ApiError> {
        let parse_if_given = |body: &Bytes| match body.trim_ascii() {
            b"" | b"null" => Ok(T::default()),
            _ => parse(body),
        };
        Ok(Self(intake::take(request, state, parse_if_given).await?))
    }
}

fn without_byte_order_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body)
}

/// Parses a body, which must be a JSON object. The error names the field that is wrong.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let json = without_byte_order_mark(body);
    // serde would also read a struct from an array of its fields.
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(ErrorKind::BadRequest.with("The request body must be a JSON object"));
    }
    serde_json::from_slice(json).map_err(|error| {
        // Tracking the path slows parsing, so only a second pass over a bad body pays for it.
        let mut deserializer = serde_json::Deserializer::from_slice(json);
        let cause = match serde_path_to_error::deserialize::<_, T>(&mut deserializer) {
            Err(with_path) => with_path.to_string(),
            Ok(_) => error.to_string(),
        };
        ErrorKind::BadRequest.with(format!("Invalid request body: {cause}"))
    })
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        match serde_json::to_vec(&self.0) {
            Ok(mut json) => {
                // A reply counts by its length for as long as its client is reading it.
                json.shrink_to_fit();
                ([(CONTENT_TYPE, JSON_TYPE)], json).into_response()
            }
            Err(_) => crashed(),
        }
    }
}

/// A JSON reply that holds a secret, and so may be neither cached nor compressed.
pub struct SecretJson<T>(pub T);

impl<T: Serialize> IntoResponse for SecretJson<T> {
    fn into_response(self) -> Response {
        ([(CACHE_CONTROL, "no-store")], Json(self.0)).into_response()
    }
}
