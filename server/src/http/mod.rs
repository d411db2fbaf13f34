//! The HTTP surface, and the only module that knows axum. Handlers decode a request, call one
//! operation, and encode its result.

pub mod address;
pub mod body;
mod capacity;
mod connections;
pub mod encoding;
mod equivalent;
pub mod error;
pub mod extract;
pub mod json;
mod listener;
mod observe;
pub mod repeat;
pub mod request_id;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
pub use capacity::Capacity;
use futures_util::FutureExt;
pub use listener::Socket;
use metrics_exporter_prometheus::PrometheusHandle;
use nunatak_catalog::{MetadataCache, Name};
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use nunatak_service::authn::Authenticator;
use nunatak_service::gate::Gate;
use nunatak_service::idempotency::Idempotency;

pub use nunatak_api_spec::CATALOG_PATH;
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

/// The state of every route. It is a type of our own so that the service's types can be extractors.
#[derive(Clone)]
pub struct AppState(pub Arc<Services>);

impl std::ops::Deref for AppState {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.0
    }
}

/// All in one layer, because for every request each of axum's layers clones all those below it.
pub async fn around_handler(
    State(state): State<AppState>,
    request: Request,
    next: Next,
) -> Response {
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
        let change = repeat::at_most_once(state.clone(), request, next).inspect(|_| drop(share));
        state.changes.spawn(change.in_current_span()).await.ok()
    };
    response.unwrap_or_else(error::crashed)
}
