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

use axum::http::StatusCode;

use crate::api::routes::Routes;
use crate::http::json::Json;

pub use audit::filter as audit_filter;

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
        .merge(dropped::routes())
        .merge(protection::routes())
        .merge(events::routes())
        .merge(search::routes())
}
