//! The web console. Its handlers call the same operations as the API's, and `frame` does what all pages share.

mod access;
mod assets;
mod audit;
mod browse;
mod catalogs;
mod chart;
mod dropped;
mod frame;
mod jobs;
mod new_catalog;
mod parameters;
mod people;
mod place;
mod reply;
mod sign_in;
mod site;
mod tabulars;
mod templates;
mod webhooks;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, get, post};
use nunatak_catalog::{ErrorKind, Result};

use crate::http::error::ApiError;
use crate::http::{AppState, CONSOLE_PATH};

const CATALOG: &str = "/catalogs/{catalogName}";
const NAMESPACE: &str = "/catalogs/{catalogName}/namespaces/{namespace}";
const TABLE: &str = "/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}";
const VIEW: &str = "/catalogs/{catalogName}/namespaces/{namespace}/views/{view}";
const GENERIC: &str =
    "/catalogs/{catalogName}/namespaces/{namespace}/generic-tables/{generic-table}";
const EVERY_PLACE: &[&str] = &[CATALOG, NAMESPACE, TABLE, VIEW, GENERIC];

pub fn routes(state: &AppState) -> Router<AppState> {
    let no_such_page = async || ApiError(ErrorKind::NotFound.with("There is no such page"));
    let pages: Vec<(&[&str], &str, MethodRouter<AppState>)> = vec![
        (&["", "/"], "", get(catalogs::list)),
        (
            &[""],
            "/sign-in",
            get(sign_in::form).post(sign_in::with_credential),
        ),
        (&[""], "/sign-in/provider", get(sign_in::go_to_provider)),
        (&[""], "/sign-in/callback/{host}", get(sign_in::come_back)),
        (&[""], "/sign-out", post(sign_in::sign_out)),
        (
            &[""],
            "/new-catalog",
            get(new_catalog::form).post(new_catalog::submit),
        ),
        (
            &[""],
            "/principals",
            get(people::principals).post(people::create_principal),
        ),
        (
            &[""],
            "/principals/{principalName}",
            get(people::principal).post(people::change_principal),
        ),
        (
            &[""],
            "/roles",
            get(people::roles).post(people::create_role),
        ),
        (
            &[""],
            "/roles/{roleName}",
            get(people::role).post(people::change_role),
        ),
        (
            &[""],
            "/webhooks",
            get(webhooks::list).post(webhooks::change),
        ),
        (&[""], "/{*other}", get(no_such_page)),
        (&["", CATALOG, NAMESPACE], "/search", get(browse::search)),
        (&["", CATALOG, NAMESPACE], "/dropped", get(dropped::list)),
        (&["", CATALOG], "/jobs", get(jobs::list)),
        (
            &["", CATALOG, NAMESPACE, TABLE, VIEW, GENERIC],
            "/activity",
            get(audit::list),
        ),
        (
            &[CATALOG, NAMESPACE],
            "",
            get(browse::contents).post(browse::create_namespace),
        ),
        (
            &[CATALOG],
            "/settings",
            get(catalogs::settings).post(catalogs::change),
        ),
        (
            &[CATALOG],
            "/roles/{roleName}",
            get(access::catalog_role).post(access::change_catalog_role),
        ),
        (&[NAMESPACE], "/settings", get(browse::namespace_settings)),
        (
            EVERY_PLACE,
            "/access",
            get(access::show).post(access::grant),
        ),
        (
            &[NAMESPACE, TABLE, GENERIC],
            "/protection",
            post(dropped::protect),
        ),
        (&[TABLE, VIEW], "/restore", post(dropped::restore)),
        (
            &[TABLE, GENERIC],
            "/health",
            get(jobs::health).post(jobs::start),
        ),
        (
            &[TABLE, GENERIC],
            "/jobs/{jobId}",
            get(jobs::show).post(jobs::cancel),
        ),
        (&[TABLE], "", get(tabulars::overview)),
        (&[TABLE], "/schema", get(tabulars::schema)),
        (&[TABLE], "/snapshots", get(tabulars::snapshots)),
        (&[TABLE], "/connect", get(tabulars::connect)),
        (&[VIEW], "", get(tabulars::view)),
        (&[GENERIC], "", get(tabulars::generic)),
    ];
    let mut router = Router::new();
    for (places, page, handlers) in pages {
        for place in places {
            router = router.route(&format!("{CONSOLE_PATH}{place}{page}"), handlers.clone());
        }
    }
    router
        .layer(from_fn_with_state(state.clone(), frame::around_page))
        .route(
            &format!("{CONSOLE_PATH}/assets/{{name}}"),
            get(assets::serve),
        )
}

/// For a part of a page that the visitor may not see, or that the catalog does not have.
fn optional<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind, ErrorKind::Forbidden | ErrorKind::Unsupported) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
