//! The HTTP surface, and the only module that knows axum. Handlers decode a request, call one
//! operation, and encode its result.

mod body;
mod error;
mod extract;
mod health;
mod iceberg;
mod json;
mod management;
mod oauth;
mod openapi;
mod request_id;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::middleware::{self, Next};
use axum::response::Response;
use nunatak_catalog::Name;
use request_id::RequestId;
use tokio_util::task::TaskTracker;
use tower_http::catch_panic::CatchPanicLayer;
use utoipa_axum::router::OpenApiRouter;

use crate::authn::Authenticator;
use crate::gate::Gate;

/// The path of the address that Iceberg clients are given.
pub const CATALOG_PATH: &str = "/api/catalog";

pub struct Services {
    pub authenticator: Authenticator,
    pub gate: Arc<Gate>,
    pub default_catalog: Name,
    /// The changes in progress, which a shutdown waits for.
    pub changes: TaskTracker,
}

type AppState = Arc<Services>;

fn documented_routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .nest(CATALOG_PATH, iceberg::routes())
        .nest("/api/management", management::routes())
        .merge(health::routes())
        .merge(openapi::routes())
}

pub fn router(services: Services) -> Router {
    let state = Arc::new(services);
    let shorter_aliases =
        OpenApiRouter::new().merge(iceberg::routes()).nest("/management", management::routes());
    Router::from(documented_routes().merge(shorter_aliases))
        .fallback(error::no_such_route)
        .method_not_allowed_fallback(error::method_not_allowed)
        .layer(CatchPanicLayer::custom(|_| error::crashed()))
        .layer(middleware::from_fn_with_state(Arc::clone(&state), finish_changes))
        .layer(middleware::from_fn(identify_request))
        .with_state(state)
}

/// Runs each change in a task of its own. hyper drops a handler when its client disconnects, which must
/// not stop a commit between writing its file and swapping its pointer.
async fn finish_changes(State(state): State<AppState>, request: Request, next: Next) -> Response {
    if request.method().is_safe() {
        return next.run(request).await;
    }
    state.changes.spawn(next.run(request)).await.unwrap_or_else(|_| error::crashed())
}

async fn identify_request(mut request: Request, next: Next) -> Response {
    let id = RequestId::choose(request.headers());
    let header = HeaderValue::from_str(&id.0).map(|value| (request_id::HEADER, value));
    request.extensions_mut().insert(id);
    let mut response = next.run(request).await;
    response.headers_mut().extend(header);
    response
}
