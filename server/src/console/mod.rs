//! The web console: HTML pages that the server renders, and plain forms that post back to it.
//!
//! The console has no powers of its own. Its handlers call the same operations as the API's
//! handlers, with the visitor's session, so the same grants apply and the same audit records are
//! written. Where a visitor may see only part of a page, [`optional`] leaves the rest out.
//!
//! Every request, except one for a static asset, passes through `frame`:
//!
//! 1. `frame` finds the browser's session from its cookie, and sends a stranger to the sign-in
//!    page. For a request that changes something, it reads the form and checks the form's token.
//! 2. The handler takes a `Session`, and usually a `Place`: the catalog, namespace, table or view
//!    that the path names. It can reach the body only as a `Form` that has been checked.
//! 3. The handler returns a `Reply`, which is either a template with its values or a path to go
//!    to. It writes no HTML itself.
//! 4. `frame` renders the reply or the error inside the layout, and adds the security headers.
//!
//! A handler therefore cannot forget the sign-in, the check against forged forms or the escaping
//! of what it shows. The templates and assets are compiled into the binary, and every page works
//! without JavaScript.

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

// The path of each kind of place. `Place::of` finds the names in a path by these placeholders.
const SERVER: &str = "";
const CATALOG: &str = "/catalogs/{catalogName}";
const NAMESPACE: &str = "/catalogs/{catalogName}/namespaces/{namespace}";
const TABLE: &str = "/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}";
const VIEW: &str = "/catalogs/{catalogName}/namespaces/{namespace}/views/{view}";
const GENERIC: &str =
    "/catalogs/{catalogName}/namespaces/{namespace}/generic-tables/{generic-table}";
const EVERY_PLACE: &[&str] = &[CATALOG, NAMESPACE, TABLE, VIEW, GENERIC];

/// One page, which is served below the path of each of its `places`.
struct Page {
    places: &'static [&'static str],
    suffix: &'static str,
    handlers: MethodRouter<AppState>,
}

fn page(
    places: &'static [&'static str],
    suffix: &'static str,
    handlers: MethodRouter<AppState>,
) -> Page {
    Page {
        places,
        suffix,
        handlers,
    }
}

fn pages() -> Vec<Page> {
    let no_such_page = async || ApiError(ErrorKind::NotFound.with("There is no such page"));
    vec![
        page(&[SERVER, "/"], "", get(catalogs::list)),
        page(
            &[SERVER],
            "/sign-in",
            get(sign_in::form).post(sign_in::with_credential),
        ),
        page(&[SERVER], "/sign-in/provider", get(sign_in::go_to_provider)),
        page(
            &[SERVER],
            "/sign-in/callback/{host}",
            get(sign_in::callback),
        ),
        page(&[SERVER], "/sign-out", post(sign_in::sign_out)),
        page(
            &[SERVER],
            "/new-catalog",
            get(new_catalog::form).post(new_catalog::submit),
        ),
        page(
            &[SERVER],
            "/principals",
            get(people::principals).post(people::create_principal),
        ),
        page(
            &[SERVER],
            "/principals/{principalName}",
            get(people::principal).post(people::change_principal),
        ),
        page(
            &[SERVER],
            "/roles",
            get(people::roles).post(people::create_role),
        ),
        page(
            &[SERVER],
            "/roles/{roleName}",
            get(people::role).post(people::change_role),
        ),
        page(
            &[SERVER],
            "/webhooks",
            get(webhooks::list).post(webhooks::change),
        ),
        page(&[SERVER], "/{*other}", get(no_such_page)),
        page(
            &[SERVER, CATALOG, NAMESPACE],
            "/search",
            get(browse::search),
        ),
        page(
            &[SERVER, CATALOG, NAMESPACE],
            "/dropped",
            get(dropped::list),
        ),
        page(&[SERVER, CATALOG], "/jobs", get(jobs::list)),
        page(
            &[SERVER, CATALOG, NAMESPACE, TABLE, VIEW, GENERIC],
            "/activity",
            get(audit::list),
        ),
        page(
            &[CATALOG, NAMESPACE],
            "",
            get(browse::contents).post(browse::create_namespace),
        ),
        page(
            &[CATALOG],
            "/settings",
            get(catalogs::settings).post(catalogs::change),
        ),
        page(
            &[CATALOG],
            "/roles/{roleName}",
            get(access::catalog_role).post(access::change_catalog_role),
        ),
        page(&[NAMESPACE], "/settings", get(browse::namespace_settings)),
        page(
            EVERY_PLACE,
            "/access",
            get(access::show).post(access::grant),
        ),
        page(
            &[NAMESPACE, TABLE, GENERIC],
            "/protection",
            post(dropped::protect),
        ),
        page(&[TABLE, VIEW], "/restore", post(dropped::restore)),
        page(
            &[TABLE, GENERIC],
            "/health",
            get(jobs::health).post(jobs::start),
        ),
        page(
            &[TABLE, GENERIC],
            "/jobs/{jobId}",
            get(jobs::show).post(jobs::cancel),
        ),
        page(&[TABLE], "", get(tabulars::overview)),
        page(&[TABLE], "/schema", get(tabulars::schema)),
        page(&[TABLE], "/snapshots", get(tabulars::snapshots)),
        page(&[TABLE], "/connect", get(tabulars::connect)),
        page(&[VIEW], "", get(tabulars::view)),
        page(&[GENERIC], "", get(tabulars::generic)),
    ]
}

/// The routes of all pages and assets.
pub fn routes(state: &AppState) -> Router<AppState> {
    let mut router = Router::new();
    for page in pages() {
        for place in page.places {
            let path = format!("{CONSOLE_PATH}{place}{}", page.suffix);
            router = router.route(&path, page.handlers.clone());
        }
    }
    // The assets are added after the layer, so they need no session.
    let assets_path = format!("{CONSOLE_PATH}/assets/{{name}}");
    router
        .layer(from_fn_with_state(state.clone(), frame::around_page))
        .route(&assets_path, get(assets::serve))
}

/// Turns a refusal into `None`, so that a page can leave out a part that the visitor may not see or
/// that the catalog does not support. Any other error still fails the page.
fn optional<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind, ErrorKind::Forbidden | ErrorKind::Unsupported) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
