//! The middleware around every page. It identifies the browser, refuses forged forms, renders the
//! handler's reply and adds the security headers, so that no handler can forget any of these.

use nunatak_catalog::cpu;
use nunatak_catalog::memory::Reservation;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{LOCATION, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use nunatak_catalog::{Error, ErrorKind, Result, url_segment};
use serde_json::{Value, json};

use super::place::Place;
use super::reply::{Form, Reply};
use super::site::{KEY_COOKIE, Site};
use super::templates;
use crate::http::error::ApiError;
use crate::http::extract::Query;
use crate::http::request_id::RequestId;
use crate::http::{AppState, CONSOLE_PATH, intake};
use nunatak_service::authn::{BrowserKey, Identity};
use nunatak_service::operations::Session;

const MAX_FORM_BYTES: usize = 256 << 10;
/// These headers keep a page from loading anything from another site or posting to one, and keep
/// other sites from embedding it.
pub const SECURITY_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// What the middleware knows about one request for a page.
struct Visit {
    site: Site,
    /// The key from the browser's cookie, or a new one if the browser sent none.
    key: BrowserKey,
    /// The page's path, without the console's own prefix.
    path: String,
    /// The values that every template gets, such as the visitor's name and the form token.
    frame: Value,
}

/// Admits a request, runs its handler, and turns the handler's [`Reply`] or error into HTTP.
pub async fn around_page(State(state): State<AppState>, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    let site = Site::of(&state, &parts);
    let known_key = site.cookie(KEY_COOKIE).and_then(BrowserKey::parse);
    let key = match known_key.clone().map_or_else(BrowserKey::generate, Ok) {
        Ok(key) => key,
        Err(error) => return ApiError(error).into_response(),
    };
    let mut visit = Visit::new(site, key, &parts);
    let is_read = parts.method.is_safe();
    // A redirect cannot repeat a form, so only a read is resumed after a sign-in.
    let return_path = if !is_read {
        String::new()
    } else if let Some(query) = parts.uri.query() {
        format!("{}?{query}", visit.path)
    } else {
        visit.path.clone()
    };

    let mut response = match visit.admit(&state, parts, body).await {
        Ok(request) => next.run(request).await,
        Err(error) => ApiError(error).into_response(),
    };
    // An error and a `Reply` both travel in the response's extensions. A response with neither,
    // such as the redirect to an OIDC provider, is passed on as it is.
    let reply = match response.extensions_mut().remove::<Error>() {
        Some(error) if error.kind == ErrorKind::Unauthenticated && !visit.is_public() => {
            let next = url_segment(&return_path);
            Some(Reply::GoTo(format!("/sign-in?next={next}")))
        }
        Some(error) => Some(Reply::Page(
            "error.html",
            json!({"status": response.status().as_u16(), "message": error.message}),
        )),
        None => response.extensions_mut().remove(),
    };
    if let Some(reply) = reply {
        response = visit.render(reply, response);
    }
    // A browser needs a key before it signs in, because the sign-in form has a token too. Only a
    // read sets one: a form that another site posts comes without the cookie, and must not cause
    // the browser's key to be replaced.
    let needs_key = is_read && known_key.is_none() && !response.headers().contains_key(SET_COOKIE);
    let cookie = if needs_key {
        let value = visit.site.set_cookie(KEY_COOKIE, Some(visit.key.expose()));
        Some([(SET_COOKIE, value)])
    } else {
        None
    };
    let no_caching = [("cache-control", "no-store")];
    (SECURITY_HEADERS, no_caching, cookie, response).into_response()
}

impl Visit {
    fn new(site: Site, key: BrowserKey, parts: &Parts) -> Self {
        let path = parts
            .uri
            .path()
            .strip_prefix(CONSOLE_PATH)
            .unwrap_or_default()
            .to_owned();
        let query =
            Query::parse(parts.uri.query().unwrap_or_default().as_bytes()).unwrap_or_default();
        // A malformed name gets no heading here. The handler's own extractor reports the error.
        let place = Place::of(parts).ok().flatten();
        let frame = json!({
            "root": site.root,
            "path": path,
            "query": query.pairs().collect::<Value>(),
            "form_token": key.form_token(),
            "place": place.map(|place| place.heading(&path)),
            "request_id": &*RequestId::of(&parts.extensions),
        });
        Self {
            site,
            key,
            path,
            frame,
        }
    }

    /// Whether the page is one of those for signing in and out, which need no session.
    fn is_public(&self) -> bool {
        self.path.starts_with("/sign-")
    }

    /// Checks the session and the form. Returns the request with what handlers extract in its
    /// extensions, and with an empty body, so that no handler can read an unchecked form.
    async fn admit(
        &mut self,
        state: &AppState,
        mut parts: Parts,
        incoming: Body,
    ) -> Result<Request> {
        if !self.is_public() {
            let caller = state
                .authenticator
                .authenticate_browser(&self.key, RequestId::of(&parts.extensions))
                .await?;
            let caller = caller.ok_or_else(|| ErrorKind::Unauthenticated.with("Sign in first"))?;
            self.frame["visitor"] = json!(state.gate.check_caller(&caller).await?);
            self.frame["is_open_to_all"] = matches!(caller.identity, Identity::Anyone).into();
            parts.extensions.insert(Session {
                gate: Arc::clone(&state.gate),
                caller,
            });
        }
        if !parts.method.is_safe() {
            let encoded = intake::take_form(&parts, incoming, MAX_FORM_BYTES).await?;
            let form = Form(Query::parse(&encoded)?);
            let is_from_here = parts
                .headers
                .get("sec-fetch-site")
                .is_none_or(|site| site == "same-origin");
            if !is_from_here || !self.key.has_form_token(form.text("form-token")) {
                return Err(ErrorKind::Forbidden.with(
                    "The form is out of date, or came from another site. \
                     Reload the page and try again",
                ));
            }
            parts.extensions.insert(form);
        }
        parts.extensions.insert(self.site.clone());
        parts.extensions.insert(self.key.clone());
        Ok(Request::from_parts(parts, Body::empty()))
    }

    /// Turns a reply into a redirect or a page. Both keep the cookies of the handler's `response`,
    /// and a page keeps its status too.
    fn render(&self, reply: Reply, response: Response) -> Response {
        let mut rendered = match reply {
            Reply::GoTo(path) => {
                let location = format!("{}{path}", self.site.root);
                (StatusCode::SEE_OTHER, [(LOCATION, location)]).into_response()
            }
            Reply::Page(template, content) => {
                // Only a page that has reserved memory can be large.
                let reserved = response.extensions().get::<Arc<Reservation>>();
                let size = reserved.map_or(0, |reservation| reservation.bytes());
                match cpu::run(size, || templates::render(template, &self.frame, &content)) {
                    Ok(html) => (response.status(), Html(html)).into_response(),
                    Err(error) => ApiError(error).into_response(),
                }
            }
        };
        for cookie in response.headers().get_all(SET_COOKIE) {
            rendered
                .headers_mut()
                .append(SET_COOKIE, HeaderValue::clone(cookie));
        }
        rendered
    }
}
