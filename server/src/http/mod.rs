//! The HTTP surface, and the only module that knows axum. Handlers decode a request, call one
//! operation, and encode its result.

mod body;
mod error;
mod extract;
mod health;
mod iceberg;
mod json;
mod listener;
mod management;
mod oauth;
mod observe;
mod openapi;
mod request_id;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
pub use listener::Socket;
use metrics_exporter_prometheus::PrometheusHandle;
use nunatak_catalog::{ErrorKind, Name};
use tokio_util::task::TaskTracker;
use tower_http::catch_panic::CatchPanicLayer;
use tracing::Instrument;
use utoipa_axum::router::OpenApiRouter;

use crate::authn::Authenticator;
use crate::gate::Gate;

/// The path of the address that Iceberg clients are given.
pub const CATALOG_PATH: &str = "/api/catalog";

pub struct Services {
    pub authenticator: Authenticator,
    pub gate: Arc<Gate>,
    pub default_catalog: Name,
    pub public_url: Option<String>,
    pub metrics: PrometheusHandle,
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
        .layer(middleware::from_fn(observe::observe))
        .with_state(state)
}

/// Runs each change in a task of its own. hyper drops a handler when its client disconnects, which must
/// not stop a commit between writing its file and swapping its pointer.
async fn finish_changes(State(state): State<AppState>, request: Request, next: Next) -> Response {
    if request.method().is_safe() {
        return next.run(request).await;
    }
    state.changes.spawn(next.run(request).in_current_span()).await.unwrap_or_else(|_| error::crashed())
}

/// What is served until the database can be reached.
pub fn waiting_router() -> Router {
    let not_ready =
        async || error::ApiError(ErrorKind::Unavailable.with("The server is waiting for its database"));
    Router::new().route("/health/live", axum::routing::get(health::live)).fallback(not_ready)
}
