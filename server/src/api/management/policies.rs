//! The route that lists all the policies in a catalog. The other routes for policies are Polaris's.

use nunatak_api_spec::management::ListedPolicies;
use nunatak_catalog::{ErrorKind, Result};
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
    params(
        WithinParameter,
        ShortPageParameters,
        ("maxTargets" = Option<u32>, Query, maximum = 10000,
            description = "How many of each policy's targets to list. 100 by default."),
    ),
    responses((status = OK, body = ListedPolicies)),
)]
async fn list_catalog_policies(
    session: CatalogSession,
    query: Query,
) -> ApiResult<Json<ListedPolicies>> {
    let namespace = query.namespace()?;
    let page = query.short_page()?;
    let page =
        policies::list_all(&session, namespace.as_ref(), &page, max_targets(&query)?).await?;
    let token = page.next_token();
    Ok(Json(ListedPolicies::new(page.items, token)))
}

fn max_targets(query: &Query) -> Result<u32> {
    match query.non_empty("maxTargets").map(str::parse) {
        None => Ok(100),
        Some(Ok(count @ ..=10_000)) => Ok(count),
        Some(_) => Err(ErrorKind::BadRequest.with("maxTargets must be a number up to 10000")),
    }
}
