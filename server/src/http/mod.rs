//! The HTTP surface, and the only module that knows axum. Handlers decode a request, call one
//! operation, and encode its result.

mod body;
mod encoding;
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

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use futures_util::FutureExt;
pub use listener::Socket;
use metrics_exporter_prometheus::PrometheusHandle;
use nunatak_catalog::{ErrorKind, MetadataCache, Name};
use tokio_util::task::TaskTracker;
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
    pub cache: Arc<MetadataCache>,
    /// The changes in progress, which a shutdown waits for.
    pub changes: TaskTracker,
}

type AppState = Arc<Services>;

fn documented(
    iceberg: OpenApiRouter<AppState>,
    management: OpenApiRouter<AppState>,
) -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .nest(CATALOG_PATH, iceberg)
        .nest("/api/management", management)
        .merge(health::routes())
        .merge(openapi::routes())
}

pub fn router(services: Services) -> Router {
    let state = Arc::new(services);
    // Their descriptions are most of their size, and are made again if anyone asks for them.
    let [iceberg, management] = [iceberg::routes, management::routes].map(|routes| Router::from(routes()));
    Router::from(documented(iceberg.clone().into(), management.clone().into()))
        .merge(iceberg)
        .nest("/management", management)
        .fallback(error::no_such_route)
        .method_not_allowed_fallback(error::method_not_allowed)
        .layer(middleware::from_fn_with_state(Arc::clone(&state), around_handler))
        .with_state(state)
}

/// All in one layer, because for every request each of axum's layers clones all those below it.
async fn around_handler(State(state): State<AppState>, request: Request, next: Next) -> Response {
    let handle = |request| run_to_the_end(&state.changes, request, next);
    observe::observe(request, |request| encoding::compress(&state.cache, request, handle)).await
}

/// Runs each change in a task of its own. hyper drops a handler when its client disconnects, which must
/// not stop a commit between writing its file and swapping its pointer.
async fn run_to_the_end(changes: &TaskTracker, request: Request, next: Next) -> Response {
    let response = match request.method().is_safe() {
        true => AssertUnwindSafe(next.run(request)).catch_unwind().await.ok(),
        false => changes.spawn(next.run(request).in_current_span()).await.ok(),
    };
    response.unwrap_or_else(error::crashed)
}

/// What is served until the database can be reached.
pub fn waiting_router() -> Router {
    let not_ready =
        async || error::ApiError(ErrorKind::Unavailable.with("The server is waiting for its database"));
    Router::new().route("/health/live", axum::routing::get(health::live)).fallback(not_ready)
}
