//! Joins the APIs, the console and the middleware into one router.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::routing::get;
use nunatak_catalog::{ErrorKind, MetadataCache};
use nunatak_service::gate::Gate;
use tower::ServiceBuilder;

use crate::http::error::{self, ApiError};
use crate::http::layers::{Compress, LoadShed, Observe, RunToEnd, layer};
use crate::http::{AppState, Services};
use crate::telemetry::Metrics;
use crate::{api, console};

pub fn router(cache: Arc<MetadataCache>, services: Services) -> Router {
    let state = AppState(Arc::new(services));
    let layers = ServiceBuilder::new()
        .layer(layer(Observe))
        .layer(layer(Compress(cache)))
        .layer(layer(LoadShed(state.clone())))
        .layer(layer(RunToEnd(state.clone())));
    let router = api::router()
        .merge(console::routes(&state))
        .fallback(error::no_such_route)
        .method_not_allowed_fallback(error::method_not_allowed)
        .layer(layers)
        .with_state(state.clone());
    state.router.get_or_init(|| router).clone()
}

async fn not_ready() -> ApiError {
    ApiError(ErrorKind::Unavailable.with("The server is waiting for its database"))
}

/// What is served until the database can be reached.
pub fn waiting_router() -> Router {
    Router::new()
        .route("/health/live", get(api::live))
        .fallback(not_ready)
}

/// What is served at `NUNATAK_METRICS_LISTEN`. The probes are there too, as on Polaris's second port.
/// `gate` is set once the server has started.
pub fn metrics_router(metrics: Metrics, gate: Arc<OnceLock<Arc<Gate>>>) -> Router {
    let ready = move || async move {
        match gate.get() {
            Some(gate) => api::readiness(gate).await,
            None => Err(not_ready().await),
        }
    };
    Router::new()
        .route("/metrics", get(api::scrape))
        .route("/health/live", get(api::live))
        .route("/health/ready", get(ready))
        .with_state(metrics)
}
