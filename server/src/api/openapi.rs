//! The OpenAPI document, generated from the same declarations that make the routes.

use std::sync::LazyLock;

use axum::response::{IntoResponse, Response};
use nunatak_api_spec::error::ErrorResponse;
use utoipa::openapi::security::{ClientCredentials, Flow, OAuth2, Scopes, SecurityScheme};
use utoipa::{OpenApi, openapi};
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::CATALOG_PATH;
use crate::http::json::Json;

// The parts of the document that belong to no route.
#[derive(OpenApi)]
#[openapi(
    info(
        title = "Nunatak",
        description = "An Apache Iceberg REST catalog. `/api/catalog/v1` is also served at `/v1`, \
                       and `/api/management/v1` at `/management/v1`."
    ),
    components(schemas(ErrorResponse)),
    security(("oauth2" = []))
)]
struct Skeleton;

pub fn routes() -> Routes {
    Routes::default().add(routes!(get_openapi), Effect::Read)
}

/// This document
#[utoipa::path(
    get,
    path = "/openapi.json",
    tag = "server",
    security(()),
    responses((status = OK, body = Object)),
)]
async fn get_openapi() -> Response {
    static DOCUMENT: LazyLock<openapi::OpenApi> = LazyLock::new(document);
    Json(&*DOCUMENT).into_response()
}

fn document() -> openapi::OpenApi {
    let routes = super::at_full_paths(
        super::iceberg::routes().into_inner(),
        super::management::routes().into_inner(),
    );
    let mut document = Skeleton::openapi().merge_from(routes.into_openapi());
    let flow = ClientCredentials::new(format!("{CATALOG_PATH}/v1/oauth/tokens"), Scopes::new());
    let scheme = SecurityScheme::OAuth2(OAuth2::new([Flow::ClientCredentials(flow)]));
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("oauth2", scheme);

    document
}
