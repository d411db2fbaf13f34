//! The extractors with which handlers take the caller, names and parameters from a request's
//! headers, path and query.

use std::borrow::Cow;
use std::sync::Arc;

use axum::extract::{FromRequestParts, MatchedPath};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, USER_AGENT};
use axum::http::request::Parts;
use nunatak_catalog::{ErrorKind, Name, Namespace, PageRequest, Result};
use nunatak_service::operations::{CatalogSession, Session};

use super::AppState;
use super::error::ApiError;
use super::request_id::RequestId;

/// Returns the credentials in the `Authorization` header, if the header uses this scheme.
pub fn authorization<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, credentials) = headers
        .get(AUTHORIZATION)?
        .to_str()
        .ok()?
        .trim()
        .split_once(' ')?;
    if given.eq_ignore_ascii_case(scheme) {
        Some(credentials.trim())
    } else {
        None
    }
}

/// Whether the client is built on Iceberg's Java library, as Spark, Flink and Trino are.
pub fn is_from_java(headers: &HeaderMap) -> bool {
    headers
        .get("x-client-version")
        .is_some_and(|client| client.as_bytes().starts_with(b"Apache Iceberg"))
}

/// Whether the client's `User-Agent` starts with this text.
pub fn has_user_agent(headers: &HeaderMap, start: &str) -> bool {
    headers
        .get(USER_AGENT)
        .is_some_and(|agent| agent.as_bytes().starts_with(start.as_bytes()))
}

/// Authenticates the caller. Handlers take this as their first argument, so that nothing else of an
/// unauthenticated request is read.
impl FromRequestParts<AppState> for Session {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, ApiError> {
        // The caller may be known already: the idempotency layer authenticates before the handler
        // runs, and the console has its own sign-in.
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

/// Authenticates the caller, and takes the catalog's name from the path.
impl FromRequestParts<AppState> for CatalogSession {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, ApiError> {
        let session = Session::from_request_parts(parts, state).await?;
        let catalog = catalog_in(parts)?;
        let catalog =
            catalog.ok_or_else(|| ErrorKind::Internal.with("The route has no catalog"))?;
        Ok(Self { session, catalog })
    }
}

/// The catalog that the path names, if its route has a place for one.
pub fn catalog_in(parts: &Parts) -> Result<Option<Name>> {
    let segment = raw_segment(parts, "{prefix}").or_else(|_| raw_segment(parts, "{catalogName}"));
    segment
        .ok()
        .map(|segment| Name::new(decode(segment)?))
        .transpose()
}

/// Pairs each of the route's placeholders with its segment of the path, from last to first. The
/// segments are still percent-encoded. axum's own extractors decode them, after which `+` and `%2B`
/// look alike.
fn raw_segments(parts: &Parts) -> impl Iterator<Item = (&str, &str)> {
    let template = parts
        .extensions
        .get::<MatchedPath>()
        .map_or("", MatchedPath::as_str);
    // The two are matched from the end, because a nested router sees the path without its prefix.
    template
        .rsplit('/')
        .zip(parts.uri.path().rsplit('/'))
        .filter(|(placeholder, _)| placeholder.starts_with('{'))
}

/// The percent-encoded segment at one placeholder, such as `{table}`.
pub fn raw_segment<'a>(parts: &'a Parts, placeholder: &str) -> Result<&'a str> {
    let segment = raw_segments(parts)
        .find(|(name, _)| *name == placeholder)
        .map(|(_, segment)| segment);
    segment.ok_or_else(|| ErrorKind::Internal.with(format!("The route has no {placeholder}")))
}

/// Percent-decodes a segment of a path. A `+` stays as it is.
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
        let names = names
            .try_into()
            .map_err(|_| ErrorKind::Internal.with("The route and its handler disagree"))?;
        Ok(Self(names))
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
#[derive(Clone, Default)]
pub struct Query(Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let encoded = parts.uri.query().unwrap_or_default();
        Ok(Self::parse(encoded.as_bytes())?)
    }
}

impl Query {
    pub fn parse(encoded: &[u8]) -> Result<Self> {
        // The two bytes `a&` take fifty in memory.
        const MAX_PARAMETERS: usize = 1000;
        let mut pairs = form_urlencoded::parse(encoded).into_owned();
        let kept = pairs.by_ref().take(MAX_PARAMETERS).collect();
        if pairs.next().is_some() {
            return Err(ErrorKind::BadRequest.with(format!(
                "A query or a form may have {MAX_PARAMETERS} parameters"
            )));
        }
        Ok(Self(kept))
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The first value of a parameter.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    /// Like [`Self::get`], but an empty value counts as absent.
    pub fn non_empty(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| !value.is_empty())
    }

    /// Reads a boolean, which is false when absent. Case is ignored, because PyIceberg writes
    /// `True`.
    pub fn flag(&self, name: &str) -> Result<bool> {
        let Some(value) = self.non_empty(name) else {
            return Ok(false);
        };
        let parsed = value.to_ascii_lowercase().parse();
        parsed.map_err(|_| {
            ErrorKind::BadRequest.with(format!("{name} must be true or false, not '{value}'"))
        })
    }

    /// The page to return from one of our own listings, which are paged even without a `pageToken`.
    pub fn bounded_page(&self) -> Result<PageRequest> {
        PageRequest::parse(self.get("pageToken").or(Some("")), self.get("pageSize"))
    }

    /// Works like [`Self::bounded_page`], for a listing whose entries are large.
    pub fn short_page(&self) -> Result<PageRequest> {
        const MAX_SIZE: usize = 1000;
        let size = self.non_empty("pageSize").or(Some("100"));
        let mut page = PageRequest::parse(self.get("pageToken").or(Some("")), size)?;
        page.size = page.size.min(Some(MAX_SIZE));
        Ok(page)
    }

    /// The namespace to which the parameter `namespace` limits a request.
    pub fn namespace(&self) -> Result<Option<Namespace>> {
        let path = self.non_empty("namespace");
        path.map(Namespace::from_path).transpose()
    }

    /// The page to return from an Iceberg listing, which is complete if there is no `pageToken`.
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
