//! The Iceberg REST protocol, and Polaris's generic tables and policies beside it.

mod config;
mod delegation;
mod functions;
mod generic;
mod namespaces;
mod policies;
mod reply;
mod scans;
mod tables;
mod tabulars;
mod views;

use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::oauth;
use crate::http::AppState;

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(config::get_config))
        .routes(routes!(oauth::get_token))
        .merge(catalog_routes())
}

/// The routes that take a prefix. `/v1/config` advertises those that the catalog can serve.
fn catalog_routes() -> OpenApiRouter<AppState> {
    namespaces::routes()
        .merge(tables::routes())
        .merge(views::routes())
        .merge(delegation::routes())
        .merge(scans::routes())
        .merge(functions::routes())
        .merge(generic::routes())
        .merge(policies::routes())
}
