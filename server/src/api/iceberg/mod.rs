//! The Iceberg REST protocol, and Polaris's generic tables and policies beside it.

mod config;
mod delegation;
mod functions;
mod generic;
mod namespaces;
mod notifications;
mod policies;
mod reply;
mod scans;
mod tables;
mod tabulars;
mod views;

use utoipa_axum::routes;

use super::oauth;
use crate::api::routes::{Effect, Routes};

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(config::get_config), Effect::Read)
        .add(routes!(oauth::get_token), Effect::Query)
        .merge(notifications::routes())
        .merge(catalog_routes())
}

/// The routes that a catalog has for engines. `/v1/config` advertises those that the catalog can serve.
fn catalog_routes() -> Routes {
    namespaces::routes()
        .merge(tables::routes())
        .merge(views::routes())
        .merge(delegation::routes())
        .merge(scans::routes())
        .merge(functions::routes())
        .merge(generic::routes())
        .merge(policies::routes())
}
