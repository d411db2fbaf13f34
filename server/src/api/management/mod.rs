//! The management API, in the shapes of Apache Polaris, and our additions to it.

mod audit;
mod catalog_roles;
mod catalogs;
mod dropped;
mod events;
mod grants;
mod health;
mod imports;
mod maintenance;
mod policies;
mod principal_roles;
mod principals;
mod protection;
mod recoveries;
mod reports;
mod restrictions;
mod rollback;
mod search;

use axum::http::StatusCode;

use crate::api::routes::Routes;
use crate::http::json::Json;

pub use audit::filter as audit_filter;
pub use maintenance::filter as job_filter;

/// Describes `Query::short_page` in the OpenAPI document.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query, rename_all = "camelCase")]
#[expect(dead_code, reason = "only its description is used")]
struct ShortPageParameters {
    /// The last reply's `nextPageToken`.
    page_token: Option<String>,
    /// 100 by default. More than 1,000 counts as 1,000.
    #[param(minimum = 1)]
    page_size: Option<u32>,
}

/// Describes `Query::namespace` in the OpenAPI document.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "only its description is used")]
struct WithinParameter {
    /// Only this namespace and those inside it. Its levels are joined by `%1F`.
    namespace: Option<String>,
}

type Created<T> = (StatusCode, Json<T>);

fn created<T>(body: T) -> Created<T> {
    (StatusCode::CREATED, Json(body))
}

pub fn routes() -> Routes {
    catalogs::routes()
        .merge(principals::routes())
        .merge(principal_roles::routes())
        .merge(catalog_roles::routes())
        .merge(grants::routes())
        .merge(audit::routes())
        .merge(imports::routes())
        .merge(recoveries::routes())
        .merge(reports::routes())
        .merge(maintenance::routes())
        .merge(health::routes())
        .merge(policies::routes())
        .merge(rollback::routes())
        .merge(dropped::routes())
        .merge(protection::routes())
        .merge(restrictions::routes())
        .merge(events::routes())
        .merge(search::routes())
}
