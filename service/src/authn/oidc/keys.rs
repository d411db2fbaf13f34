//! A provider's signing keys, found through discovery and fetched again when it rotates them.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use nunatak_catalog::{ErrorKind, Result};
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

/// After this, keys are fetched again, so that one the provider has withdrawn stops working.
const REFRESH_AFTER: Duration = Duration::from_secs(300);
/// While the provider is down, the last keys serve for this long.
const USABLE_FOR: Duration = Duration::from_secs(24 * 3600);
/// Anyone can send a token with an unknown key id, and must not be able to flood the provider by it.
const FETCH_INTERVAL: Duration = Duration::from_secs(1);
const MAX_REPLY_BYTES: usize = 1 << 20;

pub(super) struct Key {
    pub id: Option<String>,
    pub key: DecodingKey,
}

#[derive(Deserialize)]
pub(super) struct Discovery {
    issuer: String,
    jwks_uri: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

impl Discovery {
    /// Whether the token endpoint takes a client's secret in an HTTP Basic header. OIDC makes that
    /// the default for a provider that lists no methods.
    pub fn accepts_basic_authentication(&self) -> bool {
        self.token_endpoint_auth_methods_supported
            .as_ref()
            .is_none_or(|methods| methods.iter().any(|method| method == "client_secret_basic"))
    }
}

struct Fetched {
    keys: Arc<[Key]>,
    discovery: Arc<Discovery>,
    at: Instant,
}

pub(super) struct KeySource {
    issuer: String,
    pub http: reqwest::Client,
    fetched: RwLock<Option<Fetched>>,
    /// When the last fetch started, and whether it worked. Locked while one is under way.
    last_fetch: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

impl KeySource {
    pub fn new(issuer: String, http: reqwest::Client) -> Self {
        Self {
            issuer,
            http,
            fetched: RwLock::default(),
            last_fetch: Default::default(),
        }
    }

    /// The keys, fetched again first if none of them has this id.
    pub async fn keys(self: &Arc<Self>, wanted: Option<&str>) -> Result<Arc<[Key]>> {
        let has_wanted = |keys: &Arc<[Key]>| {
            wanted.is_none() || keys.iter().any(|key| key.id.as_deref() == wanted)
        };
        let Some((keys, age)) = self.usable().filter(|(keys, _)| has_wanted(keys)) else {
            return self.fetch().await;
        };
        if age > REFRESH_AFTER && self.last_fetch.try_lock().is_ok() {
            let source = Arc::clone(self);
            tokio::spawn(async move { source.fetch().await.map(drop) });
        }
        Ok(keys)
    }

    /// It comes with the keys, and so is fetched no more often than they are.
    pub async fn discovery(self: &Arc<Self>) -> Result<Arc<Discovery>> {
        self.keys(None).await?;
        let fetched = self.fetched.read().unwrap_or_else(PoisonError::into_inner);
        let discovery = fetched
            .as_ref()
            .map(|fetched| Arc::clone(&fetched.discovery));
        discovery.ok_or_else(|| {
            ErrorKind::Internal.with("The provider's keys came without its discovery document")
        })
    }

    fn usable(&self) -> Option<(Arc<[Key]>, Duration)> {
        let fetched = self.fetched.read().unwrap_or_else(PoisonError::into_inner);
        let fetched = fetched
            .as_ref()
            .filter(|fetched| fetched.at.elapsed() < USABLE_FOR)?;
        Some((Arc::clone(&fetched.keys), fetched.at.elapsed()))
    }

    /// The result of a fetch that started after this call did. Concurrent calls share it.
    pub async fn fetch(&self) -> Result<Arc<[Key]>> {
        let asked = Instant::now();
        let mut last_fetch = self.last_fetch.lock().await;
        if last_fetch.is_none_or(|(started, _)| started < asked) {
            tokio::time::sleep_until(
                last_fetch.map_or(asked, |(started, _)| started + FETCH_INTERVAL),
            )
            .await;
            let started = Instant::now();
            *last_fetch = Some((started, false));
            match self.download().await {
                Ok((keys, discovery)) => {
                    *self.fetched.write().unwrap_or_else(PoisonError::into_inner) = Some(Fetched {
                        keys,
                        discovery,
                        at: started,
                    });
                    *last_fetch = Some((started, true));
                }
                Err(cause) => {
                    tracing::warn!(
                        issuer = self.issuer,
                        cause,
                        "cannot fetch an OIDC provider's keys"
                    )
                }
            }
        }
        let keys = self
            .usable()
            .filter(|_| last_fetch.is_some_and(|(_, worked)| worked));
        keys.map(|(keys, _)| keys).ok_or_else(|| {
            ErrorKind::Unavailable.with(format!(
                "The keys of {} cannot be fetched; see the server's log",
                self.issuer
            ))
        })
    }

    async fn discover(&self) -> Result<Discovery, String> {
        let base = self.issuer.trim_end_matches('/');
        let discovery: Discovery = read(
            self.http
                .get(format!("{base}/.well-known/openid-configuration")),
        )
        .await?;
        if discovery.issuer.trim_end_matches('/') != base {
            return Err(format!(
                "its discovery document names another issuer, {}",
                discovery.issuer
            ));
        }
        let endpoints = discovery
            .authorization_endpoint
            .iter()
            .chain(&discovery.token_endpoint);
        if base.starts_with("https:")
            && endpoints
                .chain([&discovery.jwks_uri])
                .any(|address| !address.starts_with("https:"))
        {
            return Err("its jwks_uri or one of its endpoints is not https".into());
        }
        Ok(discovery)
    }

    async fn download(&self) -> Result<(Arc<[Key]>, Arc<Discovery>), String> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<serde_json::Value>,
        }

        let discovery = self.discover().await?;
        // One key of a kind that we cannot use must not spoil the others.
        let key = |json| {
            let jwk: Jwk = serde_json::from_value(json).ok()?;
            let signs = jwk
                .common
                .public_key_use
                .as_ref()
                .is_none_or(|purpose| *purpose == PublicKeyUse::Signature);
            signs.then_some(Key {
                key: DecodingKey::from_jwk(&jwk).ok()?,
                id: jwk.common.key_id,
            })
        };
        let published = read::<KeySet>(self.http.get(&discovery.jwks_uri))
            .await?
            .keys;
        Ok((
            published.into_iter().filter_map(key).collect(),
            Arc::new(discovery),
        ))
    }
}

async fn read<T: DeserializeOwned>(request: reqwest::RequestBuilder) -> Result<T, String> {
    let (url, body) = read_body(request).await?;
    serde_json::from_slice(&body).map_err(|error| format!("{url}: {error}"))
}

/// Sends a request to a provider, and returns its URL and the body of a successful reply, of at
/// most [`MAX_REPLY_BYTES`]. An error is a cause for the log, and never quotes the body.
pub(super) async fn read_body(request: reqwest::RequestBuilder) -> Result<(Url, Vec<u8>), String> {
    let failed = |error: reqwest::Error| format!("{error:?}");
    let mut reply = request.send().await.map_err(failed)?;
    let url = reply.url().clone();
    if !reply.status().is_success() {
        return Err(format!("{url} answered {}", reply.status()));
    }
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(failed)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(format!("{url} sent more than {MAX_REPLY_BYTES} bytes"));
        }
    }
    Ok((url, body))
}
