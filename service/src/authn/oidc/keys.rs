//! Caches a provider's discovery document and signing keys, and fetches them again when the
//! provider rotates its keys.

use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use nunatak_catalog::{ErrorKind, Result};
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::OidcProvider;

/// Keys of this age are fetched again, so that a key that the provider has withdrawn stops working.
const REFRESH_AFTER: Duration = Duration::from_secs(300);
/// While the provider is down, the keys that were last fetched stay in use up to this age.
const USABLE_FOR: Duration = Duration::from_secs(24 * 3600);
/// The least time between two fetches. Anyone can cause a fetch by sending a token with an unknown
/// key id, and must not be able to flood the provider that way.
const FETCH_INTERVAL: Duration = Duration::from_secs(1);
const MAX_REPLY_BYTES: usize = 1 << 20;

pub(super) struct Key {
    pub id: Option<String>,
    pub key: DecodingKey,
}

/// The fields that we use of a provider's `/.well-known/openid-configuration`.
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

/// The result of the latest fetch that succeeded.
struct Fetched {
    keys: Arc<[Key]>,
    /// `None` if the settings give the address of the keys, and nothing else has been discovered.
    discovery: Option<Arc<Discovery>>,
    at: Instant,
}

#[derive(Clone, Copy)]
struct FetchAttempt {
    started: Instant,
    succeeded: bool,
}

/// The cache of one provider's keys and discovery document.
pub(super) struct KeySource {
    issuer: String,
    jwks_uri: Option<String>,
    token_file: Option<PathBuf>,
    /// Whether people sign in to the console here, which takes the discovery document.
    has_sign_in: bool,
    pub http: reqwest::Client,
    fetched: RwLock<Option<Fetched>>,
    /// The lock is held during a fetch, so that only one runs at a time.
    last_fetch: tokio::sync::Mutex<Option<FetchAttempt>>,
}

impl KeySource {
    pub fn new(settings: &OidcProvider, http: reqwest::Client) -> Self {
        Self {
            issuer: settings.issuer.clone(),
            jwks_uri: settings.jwks_uri.clone(),
            token_file: settings.token_file.clone(),
            has_sign_in: settings.client_id.is_some(),
            http,
            fetched: RwLock::default(),
            last_fetch: Default::default(),
        }
    }

    /// Returns the keys, having fetched them first if none has the id `wanted`. Keys that are
    /// merely due for a refresh are returned at once, and refreshed in the background.
    pub async fn keys(self: &Arc<Self>, wanted: Option<&str>) -> Result<Arc<[Key]>> {
        let has_wanted = |keys: &Arc<[Key]>| {
            wanted.is_none() || keys.iter().any(|key| key.id.as_deref() == wanted)
        };
        let Some((keys, age)) = self.usable().filter(|(keys, _)| has_wanted(keys)) else {
            return self.fetch().await;
        };
        if age > REFRESH_AFTER && self.last_fetch.try_lock().is_ok() {
            let source = Arc::clone(self);
            tokio::spawn(async move {
                // `fetch` logs a failure, and the old keys then stay in use.
                let _ = source.fetch().await;
            });
        }
        Ok(keys)
    }

    /// Returns the discovery document. It is cached with the keys, and so is fetched no more often
    /// than they are.
    pub async fn discovery(self: &Arc<Self>) -> Result<Arc<Discovery>> {
        let cached = || {
            let fetched = self.fetched.read().unwrap_or_else(PoisonError::into_inner);
            fetched.as_ref()?.discovery.clone()
        };
        self.keys(None).await?;
        if cached().is_none() {
            self.fetch().await?;
        }
        cached().ok_or_else(|| {
            ErrorKind::Unavailable.with(format!(
                "The discovery document of {} cannot be fetched; see the server's log",
                self.issuer
            ))
        })
    }

    /// The cached keys and their age, unless they are too old to use.
    fn usable(&self) -> Option<(Arc<[Key]>, Duration)> {
        let fetched = self.fetched.read().unwrap_or_else(PoisonError::into_inner);
        let fetched = fetched
            .as_ref()
            .filter(|fetched| fetched.at.elapsed() < USABLE_FOR)?;
        Some((Arc::clone(&fetched.keys), fetched.at.elapsed()))
    }

    /// Returns the keys from a fetch that started no earlier than this call. Concurrent calls share
    /// one fetch.
    pub async fn fetch(&self) -> Result<Arc<[Key]>> {
        let asked = Instant::now();
        let mut last_fetch = self.last_fetch.lock().await;
        if last_fetch.is_none_or(|last| last.started < asked) {
            let earliest = last_fetch.map_or(asked, |last| last.started + FETCH_INTERVAL);
            tokio::time::sleep_until(earliest).await;
            let started = Instant::now();
            // The attempt is recorded first, so that it counts even if this call is cancelled.
            let attempt = last_fetch.insert(FetchAttempt {
                started,
                succeeded: false,
            });
            match self.download().await {
                Ok((keys, discovery)) => {
                    let fetched = Fetched {
                        keys,
                        discovery,
                        at: started,
                    };
                    *self.fetched.write().unwrap_or_else(PoisonError::into_inner) = Some(fetched);
                    attempt.succeeded = true;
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
        let succeeded = last_fetch.is_some_and(|last| last.succeeded);
        match self.usable() {
            Some((keys, _)) if succeeded => Ok(keys),
            _ => Err(ErrorKind::Unavailable.with(format!(
                "The keys of {} cannot be fetched; see the server's log",
                self.issuer
            ))),
        }
    }

    /// Downloads and checks the discovery document. An error is a cause for the log.
    async fn discover(&self) -> Result<Discovery, String> {
        let base = self.issuer.trim_end_matches('/');
        let url = format!("{base}/.well-known/openid-configuration");
        let discovery: Discovery = read(self.get(&url)?).await?;
        if discovery.issuer.trim_end_matches('/') != base {
            return Err(format!(
                "its discovery document names another issuer, {}",
                discovery.issuer
            ));
        }
        let addresses = [
            Some(&discovery.jwks_uri),
            discovery.authorization_endpoint.as_ref(),
            discovery.token_endpoint.as_ref(),
        ];
        let all_are_https = addresses
            .into_iter()
            .flatten()
            .all(|address| address.starts_with("https:"));
        if base.starts_with("https:") && !all_are_https {
            return Err("its jwks_uri or one of its endpoints is not https".into());
        }
        Ok(discovery)
    }

    async fn download(&self) -> Result<(Arc<[Key]>, Option<Arc<Discovery>>), String> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<serde_json::Value>,
        }

        let (jwks_uri, discovery) = match &self.jwks_uri {
            Some(jwks_uri) => (jwks_uri.clone(), self.discover_for_sign_in().await),
            None => {
                let discovery = self.discover().await?;
                (discovery.jwks_uri.clone(), Some(discovery))
            }
        };
        let published: KeySet = read(self.get(&jwks_uri)?).await?;
        let keys = published.keys.into_iter().filter_map(signing_key).collect();
        Ok((keys, discovery.map(Arc::new)))
    }

    /// The issuer's own address may be out of the server's reach, and that must not stop the API's
    /// tokens from working.
    async fn discover_for_sign_in(&self) -> Option<Discovery> {
        if !self.has_sign_in {
            return None;
        }
        let issuer = &self.issuer;
        let warn = |cause: &String| {
            tracing::warn!(
                issuer,
                cause,
                "cannot fetch an OIDC provider's discovery document"
            );
        };
        self.discover().await.inspect_err(warn).ok()
    }

    /// The token is read anew for each request, because Kubernetes replaces it every hour.
    fn get(&self, url: &str) -> Result<reqwest::RequestBuilder, String> {
        let request = self.http.get(url);
        Ok(match &self.token_file {
            Some(path) => {
                let token = nunatak_text::file::read_secret(path);
                request.bearer_auth(token.map_err(|problem| format!("token_file: {problem}"))?)
            }
            None => request,
        })
    }
}

/// Reads one published key, or returns `None` if it cannot verify signatures. Keys are read one by
/// one, so that a key of a kind that we cannot use does not spoil the others.
fn signing_key(json: serde_json::Value) -> Option<Key> {
    let jwk: Jwk = serde_json::from_value(json).ok()?;
    let purpose = jwk.common.public_key_use.as_ref();
    if purpose.is_some_and(|purpose| *purpose != PublicKeyUse::Signature) {
        return None;
    }
    Some(Key {
        key: DecodingKey::from_jwk(&jwk).ok()?,
        id: jwk.common.key_id,
    })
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
