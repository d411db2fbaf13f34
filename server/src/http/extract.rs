//! What handlers take from a request's headers, path and query.

use std::borrow::Cow;
use std::sync::Arc;

use axum::extract::{FromRequestParts, MatchedPath};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use nunatak_catalog::{ErrorKind, Name, PageRequest, Result};

use super::AppState;
use super::error::ApiError;
use super::request_id::RequestId;
use nunatak_service::operations::{CatalogSession, Session};

/// What follows the scheme in the `Authorization` header.
pub fn authorization<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, credentials) = headers
        .get(AUTHORIZATION)?
        .to_str()
        .ok()?
        .trim()
        .split_once(' ')?;
    given
        .eq_ignore_ascii_case(scheme)
        .then(|| credentials.trim())
}

/// Whether the client is built on Iceberg's Java library, as Spark, Flink and Trino are.
pub fn is_from_java(headers: &HeaderMap) -> bool {
    headers
        .get("x-client-version")
        .is_some_and(|client| client.as_bytes().starts_with(b"Apache Iceberg"))
}

/// Handlers take this first, so that nothing else of an anonymous request is read.
impl FromRequestParts<AppState> for Session {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, ApiError> {
        // A request with an idempotency key has been through this already, and the console has its own way.
        if let Some(session) = parts.extensions.remove() {
            return Ok(session);
        }
        let token = authorization(&parts.headers, "Bearer");
        let request_id = RequestId::of(&parts.extensions);
        let route = parts
            .extensions
            .get::<MatchedPath>()
            .map_or("", MatchedPath::as_str);
        let caller = state
            .authenticator
            .authenticate(token, request_id, route)
            .await?;
        Ok(Self {
            gate: Arc::clone(&state.gate),
            caller,
        })
    }
}

impl FromRequestParts<AppState> for CatalogSession {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, ApiError> {
        let session = Session::from_request_parts(parts, state).await?;
        let catalog =
            raw_segment(parts, "{prefix}").or_else(|_| raw_segment(parts, "{catalogName}"))?;
        Ok(Self {
            session,
            catalog: Name::new(decode(catalog)?)?,
        })
    }
}

/// The segments that stand at the route's placeholders, still percent-encoded. axum's own extractors
/// decode them, after which `+` and `%2B` look alike.
fn raw_segments(parts: &Parts) -> impl Iterator<Item = (&str, &str)> {
    let template = parts
        .extensions
        .get::<MatchedPath>()
        .map_or("", MatchedPath::as_str);
    // From the end, because a nested router sees the path without its prefix.
    template
        .rsplit('/')
        .zip(parts.uri.path().rsplit('/'))
        .filter(|(placeholder, _)| placeholder.starts_with('{'))
}

pub fn raw_segment<'a>(parts: &'a Parts, placeholder: &str) -> Result<&'a str> {
    let segment = raw_segments(parts)
        .find(|(name, _)| *name == placeholder)
        .map(|(_, segment)| segment);
    segment.ok_or_else(|| ErrorKind::Internal.with(format!("The route has no {placeholder}")))
}

pub fn decode(segment: &str) -> Result<Cow<'_, str>> {
    let decoded = percent_encoding::percent_decode_str(segment).decode_utf8();
    decoded
        .map_err(|_| ErrorKind::BadRequest.with(format!("The path segment {segment} is not UTF-8")))
}

/// All the names in the path, in order.
pub struct Names<const N: usize>(pub [Name; N]);

impl<S: Sync, const N: usize> FromRequestParts<S> for Names<N> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let names = raw_segments(parts).map(|(_, segment)| Name::new(decode(segment)?));
        let mut names = names.collect::<Result<Vec<_>>>()?;
        names.reverse();
        Ok(Self(names.try_into().map_err(|_| {
            ErrorKind::Internal.with("The route and its handler disagree")
        })?))
    }
}

/// The value of the route's last placeholder, such as a job's id. It need not be a valid name.
pub struct LastPlaceholder(pub String);

impl<S: Sync> FromRequestParts<S> for LastPlaceholder {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let Some((_, segment)) = raw_segments(parts).next() else {
            return Err(ErrorKind::Internal
                .with("The route has no placeholder")
                .into());
        };
        Ok(Self(decode(segment)?.into_owned()))
    }
}

/// The query string. Parameters that a route does not know are ignored.
#[derive(Clone)]
pub struct Query(Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        Ok(Self::parse(
            parts.uri.query().unwrap_or_default().as_bytes(),
        ))
    }
}

impl Query {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    /// Counts an empty value as none.
    pub fn non_empty(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| !value.is_empty())
    }

    /// In any case, since PyIceberg writes `True`. False when absent.
    pub fn flag(&self, name: &str) -> Result<bool> {
        let Some(value) = self.non_empty(name) else {
            return Ok(false);
        };
        let parsed = value.to_ascii_lowercase().parse();
        parsed.map_err(|_| {
            ErrorKind::BadRequest.with(format!("{name} must be true or false, not '{value}'"))
        })
    }

    /// For our own listings, which always come in pages, with or without a token.
    pub fn bounded_page(&self) -> Result<PageRequest> {
        PageRequest::parse(self.get("pageToken").or(Some("")), self.get("pageSize"))
    }

    pub fn page(&self) -> Result<PageRequest> {
        PageRequest::parse(self.get("pageToken"), self.get("pageSize"))
    }
}

/// Describes [`Query::page`] in the OpenAPI document.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query, rename_all = "camelCase")]
#[expect(dead_code, reason = "only its description is used")]
pub struct PageParameters {
    /// Empty for the first page, and then the last reply's token. Without it, everything is returned.
    page_token: Option<String>,
    /// 1,000 by default. More than 10,000 counts as 10,000.
    #[param(minimum = 1)]
    page_size: Option<u32>,
}
