//! The management API, in the shapes of Apache Polaris, and our additions to it.

mod audit;
mod catalog_roles;
mod catalogs;
mod dropped;
mod events;
mod grants;
mod imports;
mod maintenance;
mod principal_roles;
mod principals;
mod protection;
mod recoveries;
mod reports;
mod search;

pub use audit::filter as audit_filter;
use axum::http::StatusCode;

use crate::api::routes::Routes;
use crate::http::json::Json;

type Created<T> = (StatusCode, Json<T>);

fn created<T>(body: T) -> Created<T> {
    (StatusCode::CREATED, Json(body))
}

pub fn routes() -> Routes {
    let parts = [
        principals::routes,
        principal_roles::routes,
        catalog_roles::routes,
        grants::routes,
        audit::routes,
        imports::routes,
        recoveries::routes,
        reports::routes,
        maintenance::routes,
        dropped::routes,
        protection::routes,
        events::routes,
        search::routes,
    ];
    parts
        .into_iter()
        .fold(catalogs::routes(), |router, part| router.merge(part()))
}
