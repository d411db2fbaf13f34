//! Calls to one REST service, and which of them may be made again.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use nunatak_catalog::{ErrorKind, Result, url_segment};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, IF_NONE_MATCH};
use reqwest::{Method, StatusCode, Url};

use super::Profile;
use super::access::Passing;
use super::errors::{self, Meaning};
use super::layout::Layout;
use super::login::Login;
use crate::Settings;
use crate::fault::{Attempt, Fault, is_server_failure};
use crate::overlap::Cleared;
use crate::settings::{invalid, parsed};
use crate::transport::{Reply, THROTTLED_RETRIES, Transport, back_off, json_request};

const HEADER_PROPERTY: &str = "header.";
/// The connection property that says who gets the upstream's storage credentials.
pub const PASSING_PROPERTY: &str = "nunatak.pass-credentials-to";
const DELEGATION: HeaderName = HeaderName::from_static("x-iceberg-access-delegation");
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// These frame the request, or are decided for each one.
const RESERVED_HEADERS: [&str; 8] = [
    "host",
    "connection",
    "content-length",
    "content-type",
    "transfer-encoding",
    "accept-encoding",
    "idempotency-key",
    "x-iceberg-access-delegation",
];
const REREAD_CONFIG_AFTER: Duration = Duration::from_secs(300);

pub(crate) struct Service {
    pub(super) profile: Profile,
    pub(super) passing: Passing,
    pub(super) base_location: String,
    login: Login,
    headers: HeaderMap,
    pub(super) transport: Transport,
    pub(super) cleared: Cleared,
    layout: Mutex<Option<(Arc<Layout>, Instant)>>,
}

pub(crate) struct Call {
    method: Method,
    url: String,
    body: Option<Bytes>,
    headers: HeaderMap,
    meaning: Meaning,
}

impl Call {
    pub fn get(url: String, meaning: Meaning) -> Self {
        Self {
            method: Method::GET,
            url,
            body: None,
            headers: HeaderMap::new(),
            meaning,
        }
    }

    pub fn post(url: String, body: impl Into<Bytes>, meaning: Meaning) -> Self {
        Self {
            method: Method::POST,
            body: Some(body.into()),
            ..Self::get(url, meaning)
        }
    }

    pub fn delete(url: String, meaning: Meaning) -> Self {
        Self {
            method: Method::DELETE,
            ..Self::get(url, meaning)
        }
    }

    pub fn asking_for_credentials(mut self, is_wanted: bool) -> Self {
        self.headers.extend(
            is_wanted.then_some((DELEGATION, HeaderValue::from_static("vended-credentials"))),
        );
        self
    }

    /// Lets the answer be 304.
    pub fn unless_still(mut self, etag: Option<&str>) -> Self {
        self.headers
            .extend(etag.and_then(|etag| Some((IF_NONE_MATCH, etag.try_into().ok()?))));
        self
    }
}

fn extra_headers(settings: &Settings<'_>) -> Result<HeaderMap> {
    let plain = settings
        .config
        .properties
        .iter()
        .map(|(key, value)| (key, value.as_str(), false));
    let sealed = settings
        .secrets
        .iter()
        .map(|(key, value)| (key, value.expose(), true));
    let mut headers = HeaderMap::new();
    for (key, value, is_secret) in plain.chain(sealed) {
        let Some(name) = key.strip_prefix(HEADER_PROPERTY) else {
            continue;
        };
        let name = HeaderName::try_from(name)
            .ok()
            .filter(|name| !RESERVED_HEADERS.contains(&name.as_str()));
        let header = name.zip(HeaderValue::try_from(value.trim()).ok());
        let (name, mut value) = header.ok_or_else(|| {
            invalid(format!(
                "The property {key} is not a header that can be set"
            ))
        })?;
        value.set_sensitive(is_secret);
        headers.insert(name, value);
    }
    Ok(headers)
}

/// What a request carries that must not come back to a client in an error.
fn secrets_in(headers: &HeaderMap) -> Vec<String> {
    let secret = headers
        .iter()
        .filter(|(name, value)| value.is_sensitive() || *name == "x-amz-security-token");
    secret
        .filter_map(|(_, value)| Some(value.to_str().ok()?.rsplit(' ').next()?.to_owned()))
        .filter(|text| !text.is_empty())
        .collect()
}

impl Service {
    pub fn new(settings: &Settings<'_>, profile: Profile) -> Result<Self> {
        let headers = extra_headers(settings)?;
        let passing = parsed(
            &settings.config.properties,
            PASSING_PROPERTY,
            "writers, readers or nobody",
        )?;
        Ok(Self {
            passing: passing.unwrap_or(if profile.vends_on_request_only {
                Passing::Nobody
            } else {
                Passing::Writers
            }),
            base_location: settings.base_location.to_owned(),
            login: Login::new(settings, &profile, &headers)?,
            headers,
            transport: Transport::new(settings)?,
            cleared: Cleared::default(),
            layout: Mutex::default(),
            profile,
        })
    }

    pub async fn layout(&self) -> Result<Arc<Layout>> {
        let known = || self.layout.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((layout, _)) = known()
            .as_ref()
            .filter(|(_, read)| read.elapsed() < REREAD_CONFIG_AFTER)
        {
            return Ok(Arc::clone(layout));
        }
        let layout = Arc::new(self.read_config().await?);
        *known() = Some((Arc::clone(&layout), Instant::now()));
        Ok(layout)
    }

    async fn read_config(&self) -> Result<Layout> {
        let query = self
            .profile
            .warehouse
            .as_deref()
            .map(|name| format!("?warehouse={}", url_segment(name)))
            .unwrap_or_default();
        let mut refusal = String::new();
        for root in &self.profile.roots {
            let meaning = Meaning {
                missing: ErrorKind::NotFound,
                conflict: ErrorKind::BadGateway,
            };
            match self
                .read(Call::get(format!("{root}/v1/config{query}"), meaning))
                .await
            {
                Ok(reply) => {
                    return Ok(Layout::new(
                        root,
                        reply.json().map_err(Fault::of_read)?,
                        &self.profile,
                    ));
                }
                Err(error) if is_server_failure(error.kind) => return Err(error),
                Err(error) => refusal = error.message,
            }
        }
        // Whatever the status, it is not about what the caller asked for.
        Err(ErrorKind::BadGateway.with(format!(
            "The upstream refused /v1/config; check uri and remoteCatalogName. {refusal}"
        )))
    }

    pub async fn read(&self, call: Call) -> Result<Reply> {
        self.send(&call).await.map_err(Fault::of_read)
    }

    /// A change whose outcome is unknown is sent again only under an idempotency key.
    pub(super) async fn change(&self, layout: &Layout, mut call: Call) -> Result<Reply> {
        let key = HeaderValue::try_from(uuid::Uuid::now_v7().to_string())
            .ok()
            .filter(|_| layout.takes_idempotency_keys);
        call.headers.extend(key.map(|key| (IDEMPOTENCY_KEY, key)));
        match self.send(&call).await {
            Err(doubt @ Fault::InDoubt(_)) if layout.takes_idempotency_keys => {
                self.send(&call).await.map_err(|_| doubt)
            }
            outcome => outcome,
        }
        .map_err(Fault::of_change)
    }

    /// Repeats only what the service has turned away unread: once for a token, and a few times for throttling.
    pub async fn send(&self, call: &Call) -> Attempt<Reply> {
        let url = Url::parse(&call.url).map_err(|error| {
            ErrorKind::BadGateway.with(format!("The upstream's prefix is unusable: {error}"))
        })?;
        let mut rejected = None;
        let mut throttled = 0;
        loop {
            let mut request = json_request(
                call.method.clone(),
                url.clone(),
                "application/json",
                call.body.clone(),
            );
            request.headers_mut().extend(self.headers.clone());
            request.headers_mut().extend(call.headers.clone());
            self.transport
                .in_time(
                    "logging in",
                    self.login.authorize(&mut request, rejected.as_ref()),
                )
                .await?;
            let mut sent = request.headers().clone();
            let reply = self.transport.send(request).await?;
            match reply.status {
                status if status.is_success() => return Ok(reply),
                StatusCode::NOT_MODIFIED if call.headers.contains_key(IF_NONE_MATCH) => {
                    return Ok(reply);
                }
                StatusCode::UNAUTHORIZED
                    if rejected.is_none()
                        && self.login.can_renew()
                        && sent.contains_key(AUTHORIZATION) =>
                {
                    rejected = sent.remove(AUTHORIZATION);
                }
                StatusCode::TOO_MANY_REQUESTS if throttled < THROTTLED_RETRIES => {
                    back_off(throttled).await;
                    throttled += 1;
                }
                _ => return Err(errors::fault(&reply, call.meaning, &secrets_in(&sent))),
            }
        }
    }
}
