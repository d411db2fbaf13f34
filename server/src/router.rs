//! Joins the APIs, the console and the middleware into one router.

use std::sync::Arc;

use axum::{Router, middleware};
use nunatak_catalog::ErrorKind;

use crate::api::{documented, health, iceberg, management};
use crate::console;
use crate::http::{AppState, Services, around_handler, error};

pub fn router(services: Services) -> Router {
    let state = AppState(Arc::new(services));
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
        state.clone(),
        around_handler,
    ))
    .with_state(state.clone());
    state.router.get_or_init(|| router).clone()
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
