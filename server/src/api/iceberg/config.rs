//! The route at which a client starts. It gives the catalog's prefix, the client's default
//! settings, and the routes that the catalog can serve.

use std::sync::LazyLock;

use axum::extract::State;
use nunatak_api_spec::iceberg::CatalogConfig;
use nunatak_catalog::{ErrorKind, Name, Operation, url_segment};
use nunatak_service::idempotency;
use nunatak_service::operations::catalogs::{self, ClientSettings};
use nunatak_service::operations::{CatalogSession, Session};

use crate::api::routes::operations;
use crate::http::error::ApiResult;
use crate::http::extract::Query;
use crate::http::json::Json;
use crate::http::{AppState, CATALOG_PATH};

/// Every route of a catalog, in the form `GET /v1/...` in which `/v1/config` advertises it.
static ENDPOINTS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut endpoints = Vec::new();
    let document = super::catalog_routes().into_inner().into_openapi();
    for (path, mut item) in document.paths.paths {
        // Polaris lists the routes of generic tables with no slash in front, and those of policies with
        // one. Its clients look for exactly that. Policies also stay in the form that we have released.
        for (method, _) in operations(&mut item) {
            let bare = path
                .strip_prefix('/')
                .filter(|path| path.starts_with("polaris/"));
            if let Some(bare) = bare {
                endpoints.push(format!("{method} {bare}"));
            }
            if bare.is_none() || path.contains("policies") {
                endpoints.push(format!("{method} {path}"));
            }
        }
    }
    endpoints
});

/// Get a catalog's prefix, client settings and routes
#[utoipa::path(
    get,
    path = "/v1/config",
    tag = "config",
    params(
        (
            "warehouse" = Option<String>,
            Query,
            description = "The catalog's name. Left out, the default catalog.",
        ),
    ),
    responses((status = OK, body = CatalogConfig)),
)]
pub async fn get_config(
    session: Session,
    State(state): State<AppState>,
    query: Query,
) -> ApiResult<Json<CatalogConfig>> {
    let catalog = match query.non_empty("warehouse") {
        Some(name) => {
            Name::new(name).map_err(|error| ErrorKind::NoSuchCatalog.with(error.message))?
        }
        None => state.default_catalog.clone(),
    };
    // Clients put the prefix into paths unchanged, so it must already be percent-encoded.
    let overrides = [("prefix".into(), url_segment(catalog.as_str()))].into();
    let ClientSettings {
        mut defaults,
        can_sign,
        unsupported,
    } = catalogs::client_settings(&CatalogSession { session, catalog }).await?;
    if let Some(url) = &state.public_url {
        defaults
            .entry("oauth2-server-uri".into())
            .or_insert_with(|| format!("{url}{CATALOG_PATH}/v1/oauth/tokens"));
    }
    let mut lacking: Vec<_> = unsupported
        .into_iter()
        .flat_map(endpoints_that_need)
        .collect();
    if !can_sign {
        lacking.push(super::delegation::signing_endpoint());
    }
    let endpoints = ENDPOINTS
        .iter()
        .filter(|endpoint| !lacking.contains(endpoint))
        .cloned()
        .collect();
    Ok(Json(CatalogConfig {
        defaults,
        overrides,
        endpoints,
        idempotency_key_lifetime: idempotency::LIFETIME.into(),
    }))
}

/// The endpoints that a catalog cannot serve if its backend lacks this operation.
fn endpoints_that_need(operation: Operation) -> Vec<String> {
    let endpoint = operation.endpoint();
    // The routes that check existence and that vend credentials both depend on loading.
    let exists = endpoint.replacen("GET ", "HEAD ", 1);
    match operation {
        Operation::LoadNamespace => vec![exists, endpoint],
        Operation::Load(_) => vec![exists, format!("{endpoint}/credentials"), endpoint],
        _ => vec![endpoint],
    }
}
