//! The routes that report on the health of one table, or of all in a catalog.

use nunatak_api_spec::management::{HealthReport, Inspection};
use nunatak_catalog::TableName;
use nunatak_service::operations::{CatalogSession, health};
use utoipa_axum::routes;

use super::{ShortPageParameters, WithinParameter};
use crate::api::routes::{Effect, Routes};
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::Query;
use crate::http::json::Json;

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(get_table_health), Effect::Read)
        .add(routes!(inspect_catalog), Effect::Read)
}

/// Count a table's files, snapshots and manifests, and say which maintenance it needs
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/health",
    tag = "maintenance",
    responses((status = OK, body = HealthReport)),
)]
async fn get_table_health(
    session: CatalogSession,
    address: Address<TableName>,
) -> ApiResult<Json<HealthReport>> {
    let report = address.run(|name| health::of_table(&session, name)).await?;
    Ok(Json(report))
}

/// List the health of a catalog's tables, worst first
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/health",
    tag = "maintenance",
    params(
        WithinParameter,
        ("unhealthy" = Option<bool>, Query, description = "Leave out the healthy tables."),
        ShortPageParameters,
    ),
    responses((status = OK, body = Inspection)),
)]
async fn inspect_catalog(session: CatalogSession, query: Query) -> ApiResult<Json<Inspection>> {
    let namespace = query.namespace()?;
    let only_unhealthy = query.flag("unhealthy")?;
    let page = query.short_page()?;
    let inspection = health::list(&session, namespace.as_ref(), only_unhealthy, &page).await?;
    Ok(Json(inspection))
}
