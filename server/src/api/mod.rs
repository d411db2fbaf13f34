//! The routes of the Iceberg REST protocol and of the management API.
//!
//! Each file holds the handlers of one subject, and starts with a `routes` function that lists
//! them. A handler decodes the request, calls one operation of `nunatak_service`, and encodes the
//! result. Its `#[utoipa::path]` attribute gives both its route and its entry in the OpenAPI
//! document, and its doc comment is that entry's summary.

mod health;
mod iceberg;
mod management;
mod oauth;
mod opa;
mod openapi;
mod routes;

use axum::Router;
use utoipa_axum::router::OpenApiRouter;

use crate::http::{AppState, CATALOG_PATH};

pub use health::{live, readiness, scrape};
pub use management::{audit_filter, job_filter};

/// Serves each API at its full path, and at a shorter alias.
pub fn router() -> Router<AppState> {
    // This drops the descriptions, which are most of the routes' size. They are made again if
    // anyone asks for the OpenAPI document.
    let iceberg = Router::from(iceberg::routes().into_inner());
    let management = Router::from(management::routes().into_inner());
    let full = at_full_paths(iceberg.clone().into(), management.clone().into());
    Router::from(full)
        .merge(iceberg)
        .nest("/management", management)
}

/// Every route at the path that the OpenAPI document gives for it.
fn at_full_paths(
    iceberg: OpenApiRouter<AppState>,
    management: OpenApiRouter<AppState>,
) -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .nest(CATALOG_PATH, iceberg)
        .nest("/api/management", management)
        .merge(opa::routes().into_inner())
        .merge(health::routes().into_inner())
        .merge(openapi::routes().into_inner())
}
