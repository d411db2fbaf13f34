//! The pages for signing in, with a client id and secret or at an OIDC provider, and signing out.

use std::net::SocketAddr;

use axum::Extension;
use axum::extract::{ConnectInfo, State};
use axum::http::header::SET_COOKIE;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use nunatak_catalog::{ErrorKind, url_segment};
use serde_json::json;

use super::parameters::ProviderHost;
use super::reply::{Form, Reply};
use super::site::{KEY_COOKIE, Site};
use crate::http::error::ApiResult;
use crate::http::extract::{Query, decode};
use crate::http::request_id::RequestId;
use crate::http::{AppState, CONSOLE_PATH};
use nunatak_service::authn::{BrowserKey, SignInAttempt};

/// The cookie that remembers a sign-in while the browser is away at a provider. Its value is the
/// provider's number, the attempt's key and the page to go to afterwards, joined by dots.
const ATTEMPT_COOKIE: &str = "nunatak-sign-in";

pub async fn form(State(state): State<AppState>) -> Reply {
    Reply::Page(
        "sign_in.html",
        json!({"providers": state.authenticator.sign_in_providers()}),
    )
}

/// Gives the browser its session's key, and sends it on to the page `next`. That path is appended
/// to the console's own, so it cannot lead to another site.
fn signed_in(site: &Site, key: &BrowserKey, next: &str) -> Response {
    let is_a_page = next.starts_with('/') && next.bytes().all(|byte| byte.is_ascii_graphic());
    let cookies = [
        site.set_cookie(KEY_COOKIE, Some(key.expose())),
        site.set_cookie(ATTEMPT_COOKIE, None),
    ];
    let headers = AppendHeaders(cookies.map(|cookie| (SET_COOKIE, cookie)));
    let destination = if is_a_page { next } else { "" };
    (headers, Reply::GoTo(destination.into())).into_response()
}

pub async fn with_credential(
    State(state): State<AppState>,
    Extension(site): Extension<Site>,
    Extension(RequestId(request_id)): Extension<RequestId>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    form: Form,
) -> ApiResult<Response> {
    let client_id = form.text("client-id");
    let secret = form.text("secret");
    let key = state
        .authenticator
        .sign_in(client_id, secret, peer.ip(), &request_id)
        .await?;
    Ok(signed_in(&site, &key, form.text("next")))
}

fn attempt(site: &Site, provider: &str, key: BrowserKey) -> SignInAttempt {
    let callbacks = format!("{}{CONSOLE_PATH}/sign-in/callback", site.server);
    SignInAttempt {
        // A malformed number becomes one that no provider has, and is refused as unknown.
        provider: provider.parse().unwrap_or(usize::MAX),
        key,
        callbacks,
    }
}

/// Reads the attempt, and the page to go to afterwards, from [`ATTEMPT_COOKIE`].
fn remembered_attempt(site: &Site) -> Option<(SignInAttempt, String)> {
    let (provider, rest) = site.cookie(ATTEMPT_COOKIE)?.split_once('.')?;
    let (key, next) = rest.split_once('.')?;
    let key = BrowserKey::parse(key)?;
    let next = decode(next).ok()?.into_owned();
    Some((attempt(site, provider, key), next))
}

/// Starts a sign-in at a provider, by redirecting the browser there.
pub async fn go_to_provider(
    State(state): State<AppState>,
    Extension(site): Extension<Site>,
    query: Query,
) -> ApiResult<Response> {
    let provider = query.get("number").unwrap_or_default();
    let attempt = attempt(&site, provider, BrowserKey::generate()?);
    let address = state.authenticator.start_sign_in(&attempt).await?;
    let next = url_segment(query.get("next").unwrap_or_default());
    let remembered = format!("{}.{}.{next}", attempt.provider, attempt.key.expose());
    let cookie = site.set_cookie(ATTEMPT_COOKIE, Some(&remembered));
    Ok(([(SET_COOKIE, cookie)], Redirect::to(&address)).into_response())
}

/// Completes a sign-in when the provider has sent the browser back.
pub async fn callback(
    State(state): State<AppState>,
    Extension(site): Extension<Site>,
    Extension(RequestId(request_id)): Extension<RequestId>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    ProviderHost(host): ProviderHost,
    query: Query,
) -> ApiResult<Response> {
    let (attempt, next) = remembered_attempt(&site).ok_or_else(|| {
        ErrorKind::Forbidden.with("This browser has no sign-in under way; start it again")
    })?;
    let key = state
        .authenticator
        .finish_sign_in(
            &attempt,
            &host,
            |name| query.get(name),
            peer.ip(),
            &request_id,
        )
        .await?;
    Ok(signed_in(&site, &key, &next))
}

pub async fn sign_out(
    State(state): State<AppState>,
    Extension(site): Extension<Site>,
    Extension(key): Extension<BrowserKey>,
) -> ApiResult<Response> {
    state.authenticator.sign_out(&key).await?;
    let removal = site.set_cookie(KEY_COOKIE, None);
    let reply = Reply::done("/sign-in", "signed-out");
    Ok(([(SET_COOKIE, removal)], reply).into_response())
}
