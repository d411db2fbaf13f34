//! Joins the APIs, the console and the middleware into one router.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use nunatak_catalog::{ErrorKind, MetadataCache};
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

/// What is served until the database can be reached.
pub fn waiting_router() -> Router {
    let not_ready =
        async || ApiError(ErrorKind::Unavailable.with("The server is waiting for its database"));
    Router::new()
        .route("/health/live", get(api::live))
        .fallback(not_ready)
}

/// What is served at `NUNATAK_METRICS_LISTEN`.
pub fn metrics_router(metrics: Metrics) -> Router {
    Router::new()
        .route("/metrics", get(api::scrape))
        .with_state(metrics)
}
