//! Applies the `Idempotency-Key` header to one changing route.
//!
//! Every attempt runs its handler, and `nunatak_service::idempotency` sees to it that only one of
//! them changes anything. This layer then picks the reply: the attempt's own if it was the first,
//! and otherwise that of the first. Where the first reply was not kept, the route's [`Replay`]
//! makes it again.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, OriginalUri, Request};
use axum::http::header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_service::idempotency::{Idempotency, Keyed, Outcome};
use nunatak_service::operations::Session;
use tower::ServiceExt;
use uuid::Uuid;

use super::{Inner, Middleware, Reply};
use crate::http::AppState;
use crate::http::body::{self, IDEMPOTENCY_KEY};
use crate::http::error::ApiResult;
use crate::http::framed::Framed;
use crate::http::intake;
use crate::http::json::JSON_TYPE;
use crate::http::replay::Replay;

/// A larger reply is not kept for a repeat of its request.
const MAX_KEPT_BYTES: u64 = 10 << 20;

#[derive(Clone)]
pub struct Idempotent(pub Replay);

impl Middleware for Idempotent {
    fn around(&self, request: Request, inner: &mut impl Inner) -> Reply {
        if !request.headers().contains_key(IDEMPOTENCY_KEY) {
            return Box::pin(inner.call(request));
        }
        let attempt = run_with_key(self.0, request, inner.clone());
        Box::pin(async { Ok(attempt.await.into_response()) })
    }
}

/// Whose outcome the client is to get.
enum Conclusion {
    Own(Response),
    /// Another attempt has the key. Its outcome is an error if that attempt is still under way, is
    /// in doubt, or was a different request.
    Earlier(Result<Outcome>),
}

async fn run_with_key(replay: Replay, request: Request, inner: impl Inner) -> ApiResult<Response> {
    let (mut parts, incoming) = request.into_parts();
    let Some(state) = parts.extensions.remove::<AppState>() else {
        return Err(ErrorKind::Internal
            .with("The route is outside the layer that runs changes")
            .into());
    };
    let mut session = Session::from_request_parts(&mut parts, &state).await?;
    let key = key_of(&parts)?;
    let body = intake::take_keyed(&mut parts, incoming, &state).await?;
    let uri = full_uri(&parts);
    let fingerprinted = [
        parts.method.as_str().as_bytes(),
        without_base_path(uri).as_bytes(),
        &body,
    ];
    let keyed = state
        .idempotency
        .attempt(&session.caller, key, fingerprinted);
    session.caller.attempt = Some(Arc::clone(&keyed.attempt));

    let mut passed_on = Request::from_parts(parts.clone(), Body::from(body.clone()));
    passed_on.headers_mut().remove(CONTENT_ENCODING);
    passed_on.extensions_mut().insert(session.clone());
    passed_on
        .extensions_mut()
        .insert(body::AlreadyRead(body.clone()));
    let Ok(response) = inner.oneshot(passed_on).await;
    let own_status = response.status();
    let earlier = match conclude(&state.idempotency, &keyed, response).await? {
        Conclusion::Own(response) => return Ok(response),
        Conclusion::Earlier(earlier) => earlier,
    };

    // A revoked token gets no earlier reply. The exception is an attempt that ended in doubt: it
    // has passed the gate, and the change that revoked its token may be its own.
    if own_status != StatusCode::INTERNAL_SERVER_ERROR {
        state.gate.check_caller(&session.caller).await?;
    }
    match earlier? {
        Outcome::Answered { status, body } => {
            // The earlier reply can hold credentials, to which this caller no longer has a right.
            if status < 400 && own_status == StatusCode::FORBIDDEN {
                return Err(lost_reply().into());
            }
            let status = StatusCode::from_u16(status).unwrap_or_default();
            let headers = [
                (CONTENT_TYPE, JSON_TYPE),
                (CACHE_CONTROL, HeaderValue::from_static("no-store")),
            ];
            Ok((status, headers, body).into_response())
        }
        Outcome::Succeeded => {
            let response = replay.respond(&state, &parts, uri.path(), &body).await;
            Ok(response.ok_or_else(lost_reply)?)
        }
    }
}

fn key_of(parts: &Parts) -> Result<Uuid> {
    let text = parts
        .headers
        .get(IDEMPOTENCY_KEY)
        .and_then(|value| value.to_str().ok());
    match text.map(|text| text.trim().parse::<uuid::fmt::Hyphenated>()) {
        Some(Ok(key)) => Ok(key.into()),
        _ => Err(ErrorKind::BadRequest.with("Idempotency-Key must be a UUID of 36 characters")),
    }
}

/// The URI as the client sent it. A nested router sees the path without its prefix.
fn full_uri(parts: &Parts) -> &Uri {
    match parts.extensions.get::<OriginalUri>() {
        Some(original) => &original.0,
        None => &parts.uri,
    }
}

/// The path and query after the API's version, so that a route and its shorter alias are the same.
fn without_base_path(uri: &Uri) -> &str {
    let whole = uri.path_and_query().map_or("", |whole| whole.as_str());
    whole.split_once("/v1/").map_or("", |(_, rest)| rest)
}

/// The error for a change that succeeded but whose reply is gone. It must not be a definite
/// failure, after which a client would delete the files that it has committed.
fn lost_reply() -> Error {
    ErrorKind::CommitStateUnknown.with(
        "The first request with this Idempotency-Key succeeded, but its reply cannot be made again",
    )
}

/// Records what has become of this attempt, and says whose outcome the client is to get.
async fn conclude(keys: &Idempotency, keyed: &Keyed, response: Response) -> Result<Conclusion> {
    let status = response.status();
    // An earlier plan may be from before a restriction, and making another does no harm.
    if status == StatusCode::UNAUTHORIZED || keyed.attempt.is_restricted_read() {
        return Ok(Conclusion::Own(response));
    }
    let is_final_refusal = status.is_client_error()
        && status != StatusCode::TOO_MANY_REQUESTS
        && !keyed.attempt.has_changed();
    if status.is_success() || is_final_refusal {
        let (response, outcome) = with_outcome(response).await?;
        if keys.settle(keyed, outcome).await? {
            return Ok(Conclusion::Own(response));
        }
        let earlier = keys.recall(keyed).await?.unwrap_or_else(|| {
            Err(ErrorKind::Unavailable
                .with("Another request had the same Idempotency-Key; try again"))
        });
        return Ok(Conclusion::Earlier(earlier));
    }
    if keyed.attempt.has_gone_upstream() {
        if status != StatusCode::INTERNAL_SERVER_ERROR {
            keys.abandon(keyed).await;
            return Ok(Conclusion::Own(response));
        }
        let (response, reply) = with_outcome(response).await?;
        keys.leave_in_doubt(keyed, reply).await;
        return Ok(Conclusion::Own(response));
    }
    // The attempt has failed. If the database made its change and only the confirmation was lost,
    // this finds the attempt's own key.
    match keys.recall(keyed).await {
        Ok(Some(earlier)) => Ok(Conclusion::Earlier(earlier)),
        Ok(None) | Err(_) => Ok(Conclusion::Own(response)),
    }
}

/// Reads from a reply what is to be kept for later attempts, and returns the reply too.
async fn with_outcome(response: Response) -> Result<(Response, Outcome)> {
    // Stored metadata is too large to keep, and can be loaded again.
    let framed = response.extensions().get::<Arc<Framed>>();
    let can_be_loaded = framed.is_some_and(|framed| framed.loaded.file.is_some());
    if can_be_loaded || response.body().size_hint().lower() > MAX_KEPT_BYTES {
        return Ok((response, Outcome::Succeeded));
    }
    let (mut head, body) = response.into_parts();
    // The reply is joined into one piece here, which has to be counted like any other.
    head.extensions.remove::<Arc<Framed>>();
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
