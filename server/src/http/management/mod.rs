//! The management API, in the shapes of Apache Polaris.

mod catalogs;

use utoipa_axum::router::OpenApiRouter;

use super::AppState;

pub fn routes() -> OpenApiRouter<AppState> {
    catalogs::routes()
}
