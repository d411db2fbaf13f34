//! Signing in with a client credential or at an OIDC provider, and out again.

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

/// Holds `provider.key.next` while the browser is away at a provider.
const ATTEMPT_COOKIE: &str = "nunatak-sign-in";

pub async fn form(State(state): State<AppState>) -> Reply {
    Reply::Page(
        "sign_in.html",
        json!({"providers": state.authenticator.sign_in_providers()}),
    )
}

/// `next` is put after the console's own path, so it cannot lead to another site.
fn signed_in(site: &Site, key: &BrowserKey, next: &str) -> Response {
    let is_a_page = next.starts_with('/') && next.bytes().all(|byte| byte.is_ascii_graphic());
    let cookies = [
        site.set_cookie(KEY_COOKIE, Some(key.expose())),
        site.set_cookie(ATTEMPT_COOKIE, None),
    ];
    let reply = Reply::GoTo(if is_a_page {
        next.into()
    } else {
        String::new()
    });
    (
        AppendHeaders(cookies.map(|cookie| (SET_COOKIE, cookie))),
        reply,
    )
        .into_response()
}

pub async fn with_credential(
    State(state): State<AppState>,
    Extension(site): Extension<Site>,
    Extension(RequestId(request_id)): Extension<RequestId>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    form: Form,
) -> ApiResult<Response> {
    let key = state
        .authenticator
        .sign_in(
            form.text("client-id"),
            form.text("secret"),
            peer.ip(),
            &request_id,
        )
        .await?;
    Ok(signed_in(&site, &key, form.text("next")))
}

fn attempt(site: &Site, provider: &str, key: BrowserKey) -> SignInAttempt {
    let callbacks = format!("{}{CONSOLE_PATH}/sign-in/callback", site.server);
    SignInAttempt {
        provider: provider.parse().unwrap_or(usize::MAX),
        key,
        callbacks,
    }
}

pub async fn go_to_provider(
    State(state): State<AppState>,
    Extension(site): Extension<Site>,
    query: Query,
) -> ApiResult<Response> {
    let attempt = attempt(
        &site,
        query.get("number").unwrap_or_default(),
        BrowserKey::generate()?,
    );
    let address = state.authenticator.start_sign_in(&attempt).await?;
    let kept = format!(
        "{}.{}.{}",
        attempt.provider,
        attempt.key.expose(),
        url_segment(query.get("next").unwrap_or_default())
    );
    Ok((
        [(SET_COOKIE, site.set_cookie(ATTEMPT_COOKIE, Some(&kept)))],
        Redirect::to(&address),
    )
        .into_response())
}

pub async fn come_back(
    State(state): State<AppState>,
    Extension(site): Extension<Site>,
    Extension(RequestId(request_id)): Extension<RequestId>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    ProviderHost(host): ProviderHost,
    query: Query,
) -> ApiResult<Response> {
    let kept = site.cookie(ATTEMPT_COOKIE).and_then(|kept| {
        let (provider, rest) = kept.split_once('.')?;
        let (key, next) = rest.split_once('.')?;
        Some((
            attempt(&site, provider, BrowserKey::parse(key)?),
            decode(next).ok()?,
        ))
    });
    let (attempt, next) = kept.ok_or_else(|| {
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
    Ok((
        [(SET_COOKIE, site.set_cookie(KEY_COOKIE, None))],
        Reply::done("/sign-in", "signed-out"),
    )
        .into_response())
}
