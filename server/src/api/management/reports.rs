//! The route that reads the scan and commit reports which engines have sent.

use nunatak_api_spec::management::{MetricsReports, ReportType};
use nunatak_catalog::TableName;
use nunatak_service::operations::{CatalogSession, reports};
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::Query;
use crate::http::json::Json;

pub fn routes() -> Routes {
    Routes::default().add(routes!(list_metrics_reports), Effect::Read)
}

/// Read the latest reports that engines have sent on a table
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/metrics",
    tag = "tables",
    params(("reportType" = inline(Option<ReportType>), Query)),
    responses((status = OK, body = MetricsReports)),
)]
async fn list_metrics_reports(
    session: CatalogSession,
    address: Address<TableName>,
    query: Query,
) -> ApiResult<Json<MetricsReports>> {
    let only = query
        .non_empty("reportType")
        .map(reports::report_type)
        .transpose()?;
    let reports = address
        .run(|name| reports::list(&session, name, only))
        .await?;
    Ok(Json(MetricsReports { reports }))
}
