//! Extractors for the path parameters that are not names of catalog objects. Each finds its value
//! by the placeholder's name in the route, so it does not matter where in the path that stands.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use crate::http::error::{ApiError, ApiResult};
use crate::http::extract::{decode, raw_segment};

fn parameter(parts: &Parts, placeholder: &str) -> ApiResult<String> {
    Ok(decode(raw_segment(parts, placeholder)?)?.into_owned())
}

/// The id of a maintenance job.
pub struct JobId(pub String);

impl<S: Sync> FromRequestParts<S> for JobId {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        parameter(parts, "{jobId}").map(Self)
    }
}

/// The host name of the OIDC provider whose callback address was requested.
pub struct ProviderHost(pub String);

impl<S: Sync> FromRequestParts<S> for ProviderHost {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        parameter(parts, "{host}").map(Self)
    }
}

/// The file name of an asset.
pub struct AssetName(pub String);

impl<S: Sync> FromRequestParts<S> for AssetName {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        parameter(parts, "{name}").map(Self)
    }
}
