//! The HTTP surface, and the only module that knows axum. Handlers decode a request, call one
//! operation, and encode its result.

mod address;
mod body;
mod capacity;
mod connections;
mod console;
mod encoding;
mod equivalent;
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
mod repeat;
mod request_id;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
pub use capacity::Capacity;
use futures_util::FutureExt;
pub use listener::Socket;
use metrics_exporter_prometheus::PrometheusHandle;
use nunatak_catalog::{ErrorKind, MetadataCache, Name};
use tokio_util::task::TaskTracker;
use tracing::Instrument;
use utoipa_axum::router::OpenApiRouter;

use crate::authn::Authenticator;
use crate::gate::Gate;
use crate::idempotency::Idempotency;

/// The path of the address that Iceberg clients are given.
pub const CATALOG_PATH: &str = "/api/catalog";
pub const CONSOLE_PATH: &str = "/console";

pub struct Services {
    pub authenticator: Authenticator,
    pub gate: Arc<Gate>,
    pub default_catalog: Name,
    pub public_url: Option<String>,
    pub has_tls: bool,
    pub plan_lifetime: Duration,
    pub metrics: PrometheusHandle,
    pub cache: Arc<MetadataCache>,
    /// The changes in progress, which a shutdown waits for.
    pub changes: TaskTracker,
    pub capacity: Capacity,
    pub idempotency: Idempotency,
    /// Filled by [`router`], so that a repeated change can be answered with a read.
    pub router: OnceLock<Router>,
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
    let [iceberg, management] =
        [iceberg::routes, management::routes].map(|routes| Router::from(routes()));
    let router = Router::from(documented(
        iceberg.clone().into(),
        management.clone().into(),
    ))
    .merge(iceberg)
    .nest("/management", management)
    .merge(console::routes(&state))
    .fallback(error::no_such_route)
    .method_not_allowed_fallback(error::method_not_allowed)
    .layer(middleware::from_fn_with_state(
        Arc::clone(&state),
        around_handler,
    ))
    .with_state(Arc::clone(&state));
    state.router.get_or_init(|| router).clone()
}

/// All in one layer, because for every request each of axum's layers clones all those below it.
async fn around_handler(State(state): State<AppState>, request: Request, next: Next) -> Response {
    let handle = |request| run_to_the_end(&state, request, next);
    observe::observe(request, |request| {
        encoding::compress(&state.cache, request, handle)
    })
    .await
}

/// Runs each change in a task of its own. hyper drops a handler when its client disconnects, which must
/// not stop a commit between writing its file and swapping its pointer.
async fn run_to_the_end(state: &AppState, mut request: Request, next: Next) -> Response {
    let share = match state.capacity.admit(&request) {
        Ok(share) => share,
        Err(refusal) => {
            return error::ApiError(Box::pin(body::refuse(request, refusal)).await).into_response();
        }
    };
    let response = if request.method().is_safe() {
        AssertUnwindSafe(next.run(request))
            .catch_unwind()
            .await
            .ok()
    } else {
        share
            .iter()
            .for_each(|share| drop(request.extensions_mut().insert(share.clone())));
        let change =
            repeat::at_most_once(Arc::clone(state), request, next).inspect(|_| drop(share));
        state.changes.spawn(change.in_current_span()).await.ok()
    };
    response.unwrap_or_else(error::crashed)
}

/// What is served until the database can be reached.
pub fn waiting_router() -> Router {
    let not_ready = async || {
        error::ApiError(ErrorKind::Unavailable.with("The server is waiting for its database"))
    };
    Router::new()
        .route("/health/live", axum::routing::get(health::live))
        .fallback(not_ready)
}
