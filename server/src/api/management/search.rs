//! The route that searches a catalog by name.

use nunatak_api_spec::management::Matches;
use nunatak_service::operations::{CatalogSession, search};
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::error::ApiResult;
use crate::http::extract::Query;
use crate::http::json::Json;

pub fn routes() -> Routes {
    Routes::default().add(routes!(search_catalog), Effect::Read)
}

/// Find namespaces, tables and views by a part of their name
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/search",
    tag = "catalogs",
    params(
        (
            "text" = String,
            Query,
            description = "In any case. It can start in the namespace, as `shop.ord` does.",
        ),
        (
            "namespace" = Option<String>,
            Query,
            description = "Only inside this one. Levels joined by `%1F`.",
        ),
    ),
    responses((status = OK, body = Matches)),
)]
async fn search_catalog(session: CatalogSession, query: Query) -> ApiResult<Json<Matches>> {
    let within = query.namespace()?;
    let text = query.get("text").unwrap_or_default();
    let matches = search::search(&session, within.as_ref(), text).await?;
    Ok(Json(matches))
}
