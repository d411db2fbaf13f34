//! The routes of the Iceberg REST protocol and of the management API.

pub mod health;
pub mod iceberg;
pub mod management;
mod oauth;
mod openapi;

use utoipa_axum::router::OpenApiRouter;

use crate::http::{AppState, CATALOG_PATH};

pub fn documented(
    iceberg: OpenApiRouter<AppState>,
    management: OpenApiRouter<AppState>,
) -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .nest(CATALOG_PATH, iceberg)
        .nest("/api/management", management)
        .merge(health::routes())
        .merge(openapi::routes())
}
