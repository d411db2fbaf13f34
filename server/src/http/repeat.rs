//! The `Idempotency-Key` header, for every route that changes anything.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, MatchedPath, OriginalUri, Request};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use nunatak_catalog::{ErrorKind, Result};
use tower::ServiceExt;
use uuid::Uuid;

use super::body::IDEMPOTENCY_KEY;
use super::encoding::Framed;
use super::equivalent::Equivalent;
use super::error::ApiError;
use super::json::{JSON_TYPE, Json, MAX_BODY_BYTES};
use super::request_id::{self, RequestId};
use super::{AppState, body};
use nunatak_service::idempotency::{Keyed, Outcome};
use nunatak_service::operations::Session;

/// The last segments of the routes that take a `POST` and change nothing.
const CHANGING_NOTHING: [&str; 6] = [
    "tokens",
    "sign",
    "metrics",
    "tasks",
    "storage-check",
    "connection-check",
];

/// For a route whose method is not a safe one.
pub fn takes_key(route: &str) -> bool {
    !route.starts_with(super::CONSOLE_PATH)
        && route
            .rsplit('/')
            .next()
            .is_some_and(|last| !CHANGING_NOTHING.contains(&last))
}

pub async fn at_most_once(state: AppState, request: Request, next: Next) -> Response {
    let route = request
        .extensions()
        .get::<MatchedPath>()
        .filter(|route| takes_key(route.as_str()))
        .cloned();
    match route.filter(|_| request.headers().contains_key(IDEMPOTENCY_KEY)) {
        Some(route) => Box::pin(run_with_key(&state, route, request, next))
            .await
            .into_response(),
        None => next.run(request).await,
    }
}

fn key_of(parts: &Parts) -> Result<Uuid> {
    let text = parts
        .headers
        .get(IDEMPOTENCY_KEY)
        .and_then(|value| value.to_str().ok())
        .map(str::trim);
    let key = text.and_then(|text| text.parse::<uuid::fmt::Hyphenated>().ok());
    key.map(Uuid::from).ok_or_else(|| {
        ErrorKind::BadRequest.with("Idempotency-Key must be a UUID of 36 characters")
    })
}

async fn run_with_key(
    state: &AppState,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (mut parts, incoming) = request.into_parts();
    let mut session = Session::from_request_parts(&mut parts, state).await?;
    let key = key_of(&parts)?;
    let body = Bytes::from(
        body::read(Request::from_parts(parts.clone(), incoming), MAX_BODY_BYTES).await?,
    );
    let uri = parts
        .extensions
        .get::<OriginalUri>()
        .map_or(&parts.uri, |original| &original.0)
        .clone();
    // From the version on, so that a route and its shorter alias are one.
    let address = uri
        .path_and_query()
        .and_then(|all| all.as_str().split_once("/v1/"))
        .unwrap_or_default()
        .1;
    let keyed = state.idempotency.attempt(
        &session.caller,
        key,
        [parts.method.as_str().as_bytes(), address.as_bytes(), &body],
    );

    session.caller.attempt = Some(Arc::clone(&keyed.attempt));
    let mut passed_on = Request::from_parts(parts.clone(), Body::from(body.clone()));
    passed_on.headers_mut().remove(CONTENT_ENCODING);
    passed_on.extensions_mut().insert(session.clone());
    passed_on.extensions_mut().insert(body::AlreadyRead);
    let response = next.run(passed_on).await;
    let own_status = response.status();
    let earlier = match conclude(state, &keyed, response).await? {
        Conclusion::Own(response) => return Ok(response),
        Conclusion::Earlier(earlier) => earlier,
    };
    // An attempt in doubt has passed the gate. The change may be its own, and may have revoked its token.
    if own_status != StatusCode::INTERNAL_SERVER_ERROR {
        state.gate.check_caller(&session.caller).await?;
    }
    // Never a definite error, after which a client would delete the files that it has committed.
    let lost_reply = || {
        ErrorKind::CommitStateUnknown
            .with("The first request with this Idempotency-Key succeeded, but its reply cannot be made again")
    };
    Ok(match earlier? {
        // It can hold credentials, to which the caller no longer has the right.
        Outcome::Answered { status: ..400, .. } if own_status == StatusCode::FORBIDDEN => {
            Err(lost_reply())?
        }
        Outcome::Answered { status, body } => {
            let headers = [
                (CONTENT_TYPE, JSON_TYPE),
                (CACHE_CONTROL, HeaderValue::from_static("no-store")),
            ];
            (
                StatusCode::from_u16(status).unwrap_or_default(),
                headers,
                body,
            )
                .into_response()
        }
        Outcome::Succeeded => {
            let equivalent = Equivalent::of(&parts.method, route.as_str(), uri.path(), &body);
            respond(state, &parts, equivalent)
                .await
                .ok_or_else(lost_reply)?
        }
    })
}

enum Conclusion {
    Own(Response),
    Earlier(Result<Outcome>),
}

/// Records what has become of this attempt, and says whose outcome the client is to get.
async fn conclude(state: &AppState, keyed: &Keyed, response: Response) -> Result<Conclusion> {
    let keys = &state.idempotency;
    let attempt = &keyed.attempt;
    let status = response.status();
    if status == StatusCode::UNAUTHORIZED {
        return Ok(Conclusion::Own(response));
    }
    let is_refusal = status.is_client_error()
        && status != StatusCode::TOO_MANY_REQUESTS
        && !attempt.has_changed();
    if status.is_success() || is_refusal {
        let (response, outcome) = with_outcome(response).await?;
        if keys.settle(keyed, outcome).await? {
            return Ok(Conclusion::Own(response));
        }
        let vanished = || {
            Err(ErrorKind::Unavailable
                .with("Another request had the same Idempotency-Key; try again"))
        };
        return Ok(Conclusion::Earlier(
            keys.recall(keyed).await?.unwrap_or_else(vanished),
        ));
    }
    if attempt.has_gone_upstream() {
        keys.abandon(keyed, status == StatusCode::INTERNAL_SERVER_ERROR)
            .await;
        return Ok(Conclusion::Own(response));
    }
    // This also finds its own change, if only the confirmation was lost.
    Ok(keys
        .recall(keyed)
        .await
        .ok()
        .flatten()
        .map_or(Conclusion::Own(response), Conclusion::Earlier))
}

async fn with_outcome(response: Response) -> Result<(Response, Outcome)> {
    if response
        .extensions()
        .get::<Arc<Framed>>()
        .is_some_and(|framed| framed.loaded.file.is_some())
    {
        return Ok((response, Outcome::Succeeded));
    }
    let (head, body) = response.into_parts();
    let body = body
        .collect()
        .await
        .map_err(|error| ErrorKind::Internal.with(error.to_string()))?
        .to_bytes();
    let outcome = if body.is_empty() {
        Outcome::Succeeded
    } else {
        Outcome::Answered {
            status: head.status.as_u16(),
            body: String::from_utf8_lossy(&body).into_owned(),
        }
    };
    Ok((Response::from_parts(head, body.into()), outcome))
}

async fn respond(state: &AppState, asked: &Parts, equivalent: Equivalent) -> Option<Response> {
    let (status, path) = match equivalent {
        Equivalent::Empty(status) => return Some(status.into_response()),
        Equivalent::Made(body) => return Some(Json(body).into_response()),
        Equivalent::None => return None,
        Equivalent::Read(status, path) => (status, path),
    };
    let mut read = Request::new(Body::empty());
    *read.uri_mut() = Uri::try_from(path).ok()?;
    for name in [
        AUTHORIZATION.as_str(),
        "user-agent",
        "x-client-version",
        "x-iceberg-access-delegation",
    ] {
        for value in asked.headers.get_all(name) {
            read.headers_mut().append(name, value.clone());
        }
    }
    read.headers_mut().insert(
        request_id::HEADER,
        HeaderValue::from_str(&RequestId::of(&asked.extensions)).ok()?,
    );
    let mut response = state
        .router
        .get()?
        .clone()
        .oneshot(read)
        .await
        .ok()
        .filter(|response| response.status().is_success())?;
    *response.status_mut() = status;
    Some(response)
}
