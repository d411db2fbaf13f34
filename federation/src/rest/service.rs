//! Makes the calls to one REST service, and decides which of them may be made again.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use nunatak_catalog::{ErrorKind, Result, url_segment};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, IF_NONE_MATCH};
use reqwest::{Method, StatusCode, Url};

use super::Profile;
use super::access::Recipients;
use super::errors::{self, StatusMeaning};
use super::layout::Layout;
use super::login::Login;
use crate::Settings;
use crate::fault::{Attempt, Fault};
use crate::overlap::ClearedLocations;
use crate::settings::{invalid, parse_property};
use crate::transport::{Reply, THROTTLED_RETRIES, Transport, back_off, json_request};

const HEADER_PROPERTY: &str = "header.";
/// The connection property that says who gets the upstream's storage credentials.
pub const PASSING_PROPERTY: &str = "nunatak.pass-credentials-to";
const DELEGATION: HeaderName = HeaderName::from_static("x-iceberg-access-delegation");
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// The headers that no property may set, because they frame a request or are decided for each one.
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

/// What all requests to one REST service share.
pub(crate) struct Service {
    pub(super) profile: Profile,
    pub(super) recipients: Recipients,
    pub(super) base_location: String,
    login: Login,
    headers: HeaderMap,
    pub(super) transport: Transport,
    pub(super) cleared: ClearedLocations,
    /// What `/v1/config` last said, and when.
    layout: Mutex<Option<(Arc<Layout>, Instant)>>,
}

/// A request before it is authorized. It can be sent more than once.
pub(crate) struct Call {
    method: Method,
    url: String,
    body: Option<Bytes>,
    headers: HeaderMap,
    meaning: StatusMeaning,
}

impl Call {
    pub fn get(url: String, meaning: StatusMeaning) -> Self {
        Self {
            method: Method::GET,
            url,
            body: None,
            headers: HeaderMap::new(),
            meaning,
        }
    }

    pub fn post(url: String, body: impl Into<Bytes>, meaning: StatusMeaning) -> Self {
        Self {
            method: Method::POST,
            body: Some(body.into()),
            ..Self::get(url, meaning)
        }
    }

    pub fn delete(url: String, meaning: StatusMeaning) -> Self {
        Self {
            method: Method::DELETE,
            ..Self::get(url, meaning)
        }
    }

    pub fn asking_for_credentials(mut self, is_wanted: bool) -> Self {
        if is_wanted {
            self.headers
                .insert(DELEGATION, HeaderValue::from_static("vended-credentials"));
        }
        self
    }

    /// Lets the service answer 304 if the resource still has this ETag.
    pub fn if_none_match(mut self, etag: Option<&str>) -> Self {
        if let Some(etag) = etag
            && let Ok(etag) = HeaderValue::try_from(etag)
        {
            self.headers.insert(IF_NONE_MATCH, etag);
        }
        self
    }
}

/// The headers that the connection's `header.*` properties add to every request.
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
        let refused = || {
            invalid(format!(
                "The property {key} is not a header that can be set"
            ))
        };
        let name = HeaderName::try_from(name).map_err(|_| refused())?;
        if RESERVED_HEADERS.contains(&name.as_str()) {
            return Err(refused());
        }
        let mut value = HeaderValue::try_from(value.trim()).map_err(|_| refused())?;
        value.set_sensitive(is_secret);
        headers.insert(name, value);
    }
    Ok(headers)
}

/// The secrets in a request's headers, without a scheme such as `Bearer`. They must not come back
/// to a client in an error.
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
        let recipients = parse_property(
            &settings.config.properties,
            PASSING_PROPERTY,
            "writers, readers or nobody",
        )?;
        let usual = if profile.vends_on_request_only {
            Recipients::Nobody
        } else {
            Recipients::Writers
        };
        Ok(Self {
            recipients: recipients.unwrap_or(usual),
            base_location: settings.base_location.to_owned(),
            login: Login::new(settings, &profile, &headers)?,
            headers,
            transport: Transport::new(settings)?,
            cleared: ClearedLocations::default(),
            layout: Mutex::default(),
            profile,
        })
    }

    /// Returns the service's routes, and reads `/v1/config` again if the last reading is old.
    pub async fn layout(&self) -> Result<Arc<Layout>> {
        let known = || self.layout.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((layout, read_at)) = known().as_ref()
            && read_at.elapsed() < REREAD_CONFIG_AFTER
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
            let meaning = StatusMeaning {
                missing: ErrorKind::NotFound,
                conflict: ErrorKind::BadGateway,
            };
            let call = Call::get(format!("{root}/v1/config{query}"), meaning);
            match self.read(call).await {
                Ok(reply) => {
                    let config = reply.json().map_err(Fault::into_read_error)?;
                    return Ok(Layout::new(root, config, &self.profile));
                }
                Err(error) if error.kind.is_server_failure() => return Err(error),
                Err(error) => refusal = error.message,
            }
        }
        // Whatever its status, the refusal is about our settings and not about the caller's
        // request.
        Err(ErrorKind::BadGateway.with(format!(
            "The upstream refused /v1/config; check uri and remoteCatalogName. {refusal}"
        )))
    }

    /// Makes a call that changes nothing.
    pub async fn read(&self, call: Call) -> Result<Reply> {
        self.send(&call).await.map_err(Fault::into_read_error)
    }

    /// Makes a call that changes something. If its outcome is unknown, it is sent once more, but
    /// only to a service that takes idempotency keys.
    pub(super) async fn change(&self, layout: &Layout, mut call: Call) -> Result<Reply> {
        if layout.takes_idempotency_keys
            && let Ok(key) = HeaderValue::try_from(uuid::Uuid::now_v7().to_string())
        {
            call.headers.insert(IDEMPOTENCY_KEY, key);
        }
        let outcome = match self.send(&call).await {
            Err(doubt @ Fault::InDoubt(_)) if layout.takes_idempotency_keys => {
                // A refusal of the repeat does not prove that the first call failed.
                self.send(&call).await.map_err(|_| doubt)
            }
            outcome => outcome,
        };
        outcome.map_err(Fault::into_change_error)
    }

    /// Authorizes and sends a call. It is repeated only if the service has turned it away without
    /// acting on it: once with a new token, and a few times for throttling.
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
            let authorize = self.login.authorize(&mut request, rejected.as_ref());
            self.transport.in_time("logging in", authorize).await?;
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
