//! What every page goes through: who the browser is, the check against forged forms, rendering, and the headers that
//! confine the page. No handler can forget any of it.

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
use crate::http::{AppState, CONSOLE_PATH, body};
use nunatak_service::authn::{BrowserKey, Identity};
use nunatak_service::operations::Session;

const MAX_FORM_BYTES: usize = 256 << 10;
pub const CONFINEMENT: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

struct Visit {
    site: Site,
    key: BrowserKey,
    /// Within the console.
    path: String,
    /// What the layout shows around any page.
    frame: Value,
}

pub async fn around_page(State(state): State<AppState>, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    let site = Site::of(&state, &parts);
    let known_key = site.cookie(KEY_COOKIE).and_then(BrowserKey::parse);
    let key = match known_key.clone().map_or_else(BrowserKey::generate, Ok) {
        Ok(key) => key,
        Err(error) => return ApiError(error).into_response(),
    };
    let mut visit = Visit::new(site, key, &parts);
    let return_path = parts.uri.query().map_or(visit.path.clone(), |query| {
        format!("{}?{query}", visit.path)
    });
    let is_read = parts.method.is_safe();

    let mut response = match visit.admit(&state, parts, body).await {
        Ok(request) => next.run(request).await,
        Err(error) => ApiError(error).into_response(),
    };
    let reply = match response.extensions_mut().remove::<Error>() {
        Some(error) if error.kind == ErrorKind::Unauthenticated && !visit.is_public() => {
            Some(Reply::GoTo(format!(
                "/sign-in?next={}",
                url_segment(if is_read { &return_path } else { "" })
            )))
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
    // A browser needs a key before it signs in, for that form's own token. Another site's form comes without the
    // cookie, and must not get it replaced.
    let first_key = is_read && known_key.is_none() && !response.headers().contains_key(SET_COOKIE);
    let cookie = first_key.then(|| {
        [(
            SET_COOKIE,
            visit.site.set_cookie(KEY_COOKIE, Some(visit.key.expose())),
        )]
    });
    (
        CONFINEMENT,
        [("cache-control", "no-store")],
        cookie,
        response,
    )
        .into_response()
}

impl Visit {
    fn new(site: Site, key: BrowserKey, parts: &Parts) -> Self {
        let path = parts
            .uri
            .path()
            .strip_prefix(CONSOLE_PATH)
            .unwrap_or_default()
            .to_owned();
        let query = Query::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let frame = json!({
            "root": site.root,
            "path": path,
            "query": query.pairs().collect::<Value>(),
            "form_token": key.form_token(),
            "place": Place::of(parts).ok().flatten().map(|place| place.heading(&path)),
            "request_id": &*RequestId::of(&parts.extensions),
        });
        Self {
            site,
            key,
            path,
            frame,
        }
    }

    fn is_public(&self) -> bool {
        self.path.starts_with("/sign-")
    }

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
            let form = Form(Query::parse(
                &body::read(Request::from_parts(parts.clone(), incoming), MAX_FORM_BYTES).await?,
            ));
            let is_from_here = parts
                .headers
                .get("sec-fetch-site")
                .is_none_or(|site| site == "same-origin");
            if !is_from_here || !self.key.has_form_token(form.text("form-token")) {
                return Err(ErrorKind::Forbidden.with(
                    "The form is out of date, or came from another site. Reload the page and try again",
                ));
            }
            parts.extensions.insert(form);
        }
        parts.extensions.insert(self.site.clone());
        parts.extensions.insert(self.key.clone());
        Ok(Request::from_parts(parts, Body::empty()))
    }

    /// Keeps the status and the cookies of the handler's `response`.
    fn render(&self, reply: Reply, response: Response) -> Response {
        let mut rendered = match reply {
            Reply::GoTo(path) => (
                StatusCode::SEE_OTHER,
                [(LOCATION, format!("{}{path}", self.site.root))],
            )
                .into_response(),
            Reply::Page(template, content) => {
                match templates::render(template, &self.frame, &content) {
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
