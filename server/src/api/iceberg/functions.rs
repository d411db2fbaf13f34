//! The routes for SQL functions, which only a REST upstream can have.

use nunatak_api_spec::iceberg::{ListFunctionsResponse, LoadFunctionResult};
use nunatak_catalog::{Namespace, TableName};
use nunatak_service::operations::{CatalogSession, functions};
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::{PageParameters, Query};
use crate::http::json::Json;

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(list_functions), Effect::Read)
        .add(routes!(load_function), Effect::Read)
}

/// List the functions of an upstream's namespace
#[utoipa::path(
    get,
    path = "/v1/{prefix}/namespaces/{namespace}/functions",
    tag = "functions",
    params(PageParameters),
    responses((status = OK, body = ListFunctionsResponse)),
)]
async fn list_functions(
    session: CatalogSession,
    address: Address<Namespace>,
    query: Query,
) -> ApiResult<Json<ListFunctionsResponse>> {
    let session = &session;
    let page = &query.page()?;
    let listing = address.run(|namespace| async move {
        let page = functions::list(session, namespace, page).await?;
        let identifiers = page
            .items
            .iter()
            .map(|name| [namespace.to_vec(), vec![name.to_string()]].concat());
        Ok(ListFunctionsResponse {
            identifiers: identifiers.collect(),
            next_page_token: page.next_token(),
        })
    });
    Ok(Json(listing.await?))
}

/// Load a function from an upstream
#[utoipa::path(
    get,
    path = "/v1/{prefix}/namespaces/{namespace}/functions/{function}",
    tag = "functions",
    responses((status = OK, body = LoadFunctionResult)),
)]
async fn load_function(
    session: CatalogSession,
    address: Address<TableName>,
) -> ApiResult<Json<LoadFunctionResult>> {
    let function = address.run(|name| functions::load(&session, name)).await?;
    Ok(Json(function))
}
