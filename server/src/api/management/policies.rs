//! The route that lists all the policies in a catalog. The other routes for policies are Polaris's.

use nunatak_api_spec::management::ListedPolicies;
use nunatak_service::operations::{CatalogSession, policies};
use utoipa_axum::routes;

use super::{ShortPageParameters, WithinParameter};
use crate::api::routes::{Effect, Routes};
use crate::http::error::ApiResult;
use crate::http::extract::Query;
use crate::http::json::Json;

pub fn routes() -> Routes {
    Routes::default().add(routes!(list_catalog_policies), Effect::Read)
}

/// List a catalog's policies, with what each does and where it is attached
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/policies",
    tag = "policies",
    params(WithinParameter, ShortPageParameters),
    responses((status = OK, body = ListedPolicies)),
)]
async fn list_catalog_policies(
    session: CatalogSession,
    query: Query,
) -> ApiResult<Json<ListedPolicies>> {
    let namespace = query.namespace()?;
    let page = policies::list_all(&session, namespace.as_ref(), &query.short_page()?).await?;
    let token = page.next_token();
    Ok(Json(ListedPolicies::new(page.items, token)))
}
