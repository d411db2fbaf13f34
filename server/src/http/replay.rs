//! What to answer when a change is repeated and its first reply was not kept.
//!
//! Metadata is too large to keep, and any reply can be lost in a crash just after the commit. So
//! each changing route declares a [`Replay`], which makes an equivalent reply without changing
//! anything.

use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use nunatak_catalog::{cpu, url_segment};
use serde_json::Value;
use tower::ServiceExt;

use super::json::{self, Json};
use super::request_id::{self, RequestId};
use super::{AppState, intake};

/// The headers that are copied from the repeated request to the `GET`. They decide who the caller
/// is, how names are read, and what access the reply delegates.
const HEADERS_OF_READ: [&str; 4] = [
    "authorization",
    "user-agent",
    "x-client-version",
    "x-iceberg-access-delegation",
];

#[derive(Clone, Copy)]
pub enum Replay {
    /// The route's reply has no body.
    Empty(StatusCode),
    /// The route changes the resource at its own path. The reply is what a `GET` there gives now.
    ReadUpdated,
    /// The route creates a resource, whose path the function finds. The reply is what a `GET` there
    /// gives now, with this status.
    ReadCreated(StatusCode, fn(&Repeated<'_>) -> Option<String>),
    /// The function makes the reply from the request alone.
    FromRequest(fn(&Repeated<'_>) -> Value),
    /// The reply held something that exists nowhere else, such as a secret or a new id.
    Impossible,
}

/// The request that is being repeated.
pub struct Repeated<'a> {
    pub path: &'a str,
    pub body: Value,
}

impl Repeated<'_> {
    /// The path of a resource in the collection that was posted to. `name` is a JSON pointer to the
    /// resource's name in the body.
    pub fn child(&self, name: &str) -> Option<String> {
        let name = self.body.pointer(name)?.as_str()?;
        Some(format!("{}/{}", self.path, url_segment(name)))
    }

    /// As [`Self::child`], for a body that has the resource's `name` in a wrapper, or is sent bare.
    pub fn wrapped_child(&self, wrapper: &str) -> Option<String> {
        self.child(&format!("/{wrapper}/name"))
            .or_else(|| self.child("/name"))
    }

    /// As [`Self::child`], for a collection that is beside the route that was posted to.
    pub fn child_of_sibling(&self, collection: &str, name: &str) -> Option<String> {
        let (parent, _) = self.path.rsplit_once('/')?;
        let name = self.body.pointer(name)?.as_str()?;
        Some(format!("{parent}/{collection}/{}", url_segment(name)))
    }
}

impl Replay {
    pub const NO_CONTENT: Self = Self::Empty(StatusCode::NO_CONTENT);

    /// Returns `None` if the reply cannot be made, for example because the resource has since gone.
    pub(super) async fn respond(
        self,
        state: &AppState,
        repeat: &Parts,
        path: &str,
        body: &[u8],
    ) -> Option<Response> {
        let repeated = || async {
            intake::make_room_to_parse(repeat, body).await.ok()?;
            let parsed = cpu::run(body.len(), || json::parse(body));
            Some(Repeated {
                path,
                body: parsed.unwrap_or_default(),
            })
        };
        match self {
            Self::Empty(status) => Some(status.into_response()),
            Self::ReadUpdated => read(state, repeat, path, StatusCode::OK).await,
            Self::ReadCreated(status, path_of) => {
                read(state, repeat, &path_of(&repeated().await?)?, status).await
            }
            Self::FromRequest(make) => Some(Json(make(&repeated().await?)).into_response()),
            Self::Impossible => None,
        }
    }
}

/// Sends a `GET` through the router, so that it is authorized like any other read by this caller.
async fn read(
    state: &AppState,
    repeat: &Parts,
    path: &str,
    status: StatusCode,
) -> Option<Response> {
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = Uri::try_from(path).ok()?;
    for name in HEADERS_OF_READ {
        for value in repeat.headers.get_all(name) {
            request.headers_mut().append(name, value.clone());
        }
    }
    let id = HeaderValue::from_str(&RequestId::of(&repeat.extensions)).ok()?;
    request.headers_mut().insert(request_id::HEADER, id);

    let Ok(mut response) = state.router.get()?.clone().oneshot(request).await;
    if !response.status().is_success() {
        return None;
    }
    *response.status_mut() = status;
    Some(response)
}
