//! Sends requests to the server's HTTP API, and turns the answers into typed replies or errors.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use nunatak_api_spec::CATALOG_PATH;
use nunatak_api_spec::error::ErrorResponse;
use nunatak_api_spec::oauth::CLIENT_CREDENTIALS;
use nunatak_catalog::url_segment;
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::error::{CommandError, Result};
use crate::replies::Token;
use crate::reply::{Listed, Page, Reply};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
/// How often a command that follows a job asks for its progress.
pub const JOB_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long [`Client::get_with_retries`] waits between attempts.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How long [`Client::get_with_retries`] keeps trying.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);
const LARGEST_PAGE: usize = 10_000;

/// Builds a path in the management API, and percent-encodes each segment.
pub fn management_path<const N: usize>(segments: [&str; N]) -> String {
    format!("management/v1/{}", segments.map(url_segment).join("/"))
}

/// How a client gets its token.
pub enum Login {
    /// It gets none, because the server may be running with `--no-auth`.
    Anonymous,
    /// `client-id:secret`, as the user gave it.
    Credential(String),
    /// The file holds a token, and is read at each login, because Kubernetes replaces it.
    TokenFile(PathBuf),
}

/// The kind of server that a client calls, and the options by which the user has named it.
pub struct Peer {
    product: &'static str,
    url_option: &'static str,
    credential_option: &'static str,
    token_option: &'static str,
    /// The scope to ask a token for.
    scope: Option<&'static str>,
    realm: Option<String>,
}

impl Peer {
    const NUNATAK: Self = Self {
        product: "Nunatak",
        url_option: "NUNATAK_URL",
        credential_option: "NUNATAK_CREDENTIAL",
        token_option: "NUNATAK_TOKEN_FILE",
        scope: None,
        realm: None,
    };

    pub fn polaris(realm: Option<String>) -> Self {
        Self {
            product: "Polaris",
            url_option: "--from-polaris",
            credential_option: "POLARIS_CREDENTIAL",
            token_option: "--polaris-token-file",
            scope: Some("PRINCIPAL_ROLE:ALL"),
            realm,
        }
    }
}

/// A client of one server. Every `path` that its methods take is relative to `/api/`.
pub struct Client {
    http: reqwest::Client,
    peer: Peer,
    /// The server's address, without the path of any API.
    origin: String,
    login: Login,
    token: RwLock<Option<String>>,
}

impl Client {
    /// `url` is the server's address. It may also be the longer address that engines are given,
    /// which ends in the path of the Iceberg API.
    pub fn new(url: &str, login: Login) -> Result<Self> {
        Self::of(Peer::NUNATAK, url, login)
    }

    /// Like [`Self::new`], for any server that has Polaris's APIs.
    pub fn of(peer: Peer, url: &str, login: Login) -> Result<Self> {
        let url = url.trim().trim_end_matches('/');
        let url = url.strip_suffix("/v1").unwrap_or(url);
        let origin = url.strip_suffix(CATALOG_PATH).unwrap_or(url);
        let parsed = match Url::parse(origin) {
            Ok(url) if url.scheme().starts_with("http") && url.password().is_none() => url,
            _ => {
                return Err(CommandError::usage(format!(
                    "{} must look like http://127.0.0.1:8181",
                    peer.url_option
                )));
            }
        };
        let mut builder = reqwest::Client::builder()
            .timeout(REQUEST_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        if parsed.scheme() == "http" {
            // Plain HTTP needs no certificates. Loading the system's is slow, and fails on a system
            // that has none.
            builder = builder.tls_certs_only([]);
        }
        if is_loopback(&parsed) {
            // A proxy would reach its own loopback, and would be given our credential on the way.
            builder = builder.no_proxy();
        }
        let http = builder
            .build()
            .map_err(|error| CommandError::Other(error.into()))?;
        Ok(Self {
            http,
            peer,
            origin: origin.to_owned(),
            login,
            token: RwLock::default(),
        })
    }

    /// The address that engines are given.
    pub fn catalog_url(&self) -> String {
        format!("{}{CATALOG_PATH}", self.origin)
    }

    /// The server's address, without the path of any API.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Succeeds if the server's process answers, even if its database does not.
    pub async fn check_live(&self) -> Result<()> {
        self.probe("live").await
    }

    /// Succeeds if the server answers and can reach its database.
    pub async fn check_ready(&self) -> Result<()> {
        self.probe("ready").await
    }

    async fn probe(&self, name: &str) -> Result<()> {
        let url = format!("{}/health/{name}", self.origin);
        let request = self.http.get(url).timeout(PROBE_TIMEOUT);
        self.exchange(request).await?;
        Ok(())
    }

    /// Asks until the server is ready. After `timeout`, it returns the last error.
    pub async fn wait_until_ready(&self, timeout: Duration) -> Result<()> {
        let deadline = Instant::now() + timeout;
        loop {
            match self.check_ready().await {
                Err(_) if Instant::now() < deadline => sleep(PROBE_INTERVAL).await,
                outcome => return outcome,
            }
        }
    }

    /// Gets the token that later requests carry.
    pub async fn log_in(&self) -> Result<()> {
        let token = self.new_token().await?;
        *self.token.write().unwrap_or_else(PoisonError::into_inner) = token;
        Ok(())
    }

    async fn new_token(&self) -> Result<Option<String>> {
        let credential = match &self.login {
            Login::Anonymous => return Ok(None),
            Login::Credential(credential) => credential,
            Login::TokenFile(path) => {
                return read_option_file(self.peer.token_option, path).map(Some);
            }
        };
        let option = self.peer.credential_option;
        let (client_id, secret) = credential
            .split_once(':')
            .ok_or_else(|| CommandError::usage(format!("{option} must be client-id:secret")))?;
        let Some(token) = self.token_for(client_id, secret).await? else {
            return Err(CommandError::Refused {
                status: StatusCode::UNAUTHORIZED,
                message: format!("the server does not accept {option}"),
            });
        };
        Ok(Some(token))
    }

    /// Whether the client logs in with this client id, and with another secret than this one.
    pub fn has_secret_other_than(&self, client_id: &str, secret: &str) -> bool {
        let Login::Credential(credential) = &self.login else {
            return false;
        };
        let own = credential.split_once(':');
        own.is_some_and(|(own_id, own_secret)| own_id == client_id && own_secret != secret)
    }

    /// Exchanges a credential for a token. Returns `None` if the server does not accept it.
    pub async fn token_for(&self, client_id: &str, secret: &str) -> Result<Option<String>> {
        let url = format!("{}/v1/oauth/tokens", self.catalog_url());
        let mut form = vec![
            ("grant_type", CLIENT_CREDENTIALS),
            ("client_id", client_id),
            ("client_secret", secret),
        ];
        form.extend(self.peer.scope.map(|scope| ("scope", scope)));
        match self.exchange(self.http.post(url).form(&form)).await {
            // A reply that holds no token counts as a refusal.
            Ok(body) => Ok(parse(body).ok().map(|token: Token| token.access_token)),
            Err(error) if error.has_status(StatusCode::UNAUTHORIZED) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Reads what is at `path`.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(|| self.request(Method::GET, path)).await
    }

    /// Succeeds if there is something at `path`. A refusal has a status, but no message of the
    /// server's.
    pub async fn head(&self, path: &str) -> Result<()> {
        self.call(|| self.request(Method::HEAD, path)).await
    }

    /// Reads what is at `path`, or returns `None` if the server answers 404.
    pub async fn get_optional<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        match self.get(path).await {
            Ok(reply) => Ok(Some(reply)),
            Err(error) if error.has_status(StatusCode::NOT_FOUND) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Reads what is at `path`, for a command that runs for a long time. It waits for a server that
    /// is restarting, and logs in again if the token has expired.
    pub async fn get_with_retries<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let deadline = Instant::now() + LONGEST_OUTAGE;
        loop {
            match self.get(path).await {
                Err(error) if is_worth_retrying(&error) && Instant::now() <= deadline => {}
                outcome => return outcome,
            }
            sleep(RETRY_INTERVAL).await;
            // A refused credential is final. Any other failure to log in is part of the outage.
            if let Err(error) = self.log_in().await
                && error.has_status(StatusCode::UNAUTHORIZED)
            {
                return Err(error);
            }
        }
    }

    /// Reads a listing that the server sends in one reply.
    pub async fn list<T: Listed>(&self, path: &str) -> Result<Vec<Reply<T>>> {
        let page: Page<T> = self.get(path).await?;
        Ok(page.items)
    }

    /// Reads every page of a listing. `path` must end in `?` or `&`.
    pub async fn list_all<T: Listed>(&self, path: &str) -> Result<Vec<Reply<T>>> {
        self.list_up_to(path, usize::MAX).await
    }

    /// Reads the pages of a listing until it has `limit` items. `path` must end in `?` or `&`.
    pub async fn list_up_to<T: Listed>(&self, path: &str, limit: usize) -> Result<Vec<Reply<T>>> {
        let mut items = Vec::new();
        let mut token = String::new();
        while items.len() < limit {
            let size = (limit - items.len()).min(LARGEST_PAGE);
            let page_path = format!("{path}pageSize={size}&pageToken={}", url_segment(&token));
            let page: Page<T> = self.get(&page_path).await?;
            items.extend(page.items);
            match page.next_page_token {
                Some(next) => token = next,
                None => break,
            }
        }
        Ok(items)
    }

    /// Sends `body` as JSON. An empty reply is parsed as `null`.
    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        self.call(|| self.request(method.clone(), path).json(body))
            .await
    }

    /// Sends a request, and once more with a new token if a long command has outlasted its own.
    async fn call<T: DeserializeOwned>(&self, request: impl Fn() -> RequestBuilder) -> Result<T> {
        let mut outcome = self.exchange(request()).await;
        let is_refused = |error: &CommandError| error.has_status(StatusCode::UNAUTHORIZED);
        if outcome.as_ref().is_err_and(is_refused) && self.log_in().await.is_ok() {
            outcome = self.exchange(request()).await;
        }
        parse(outcome?)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}/api/{path}", self.origin);
        let request = self.http.request(method, url);
        match &*self.token.read().unwrap_or_else(PoisonError::into_inner) {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// Returns the body of a successful reply, which is `null` if it was empty.
    async fn exchange(&self, mut request: RequestBuilder) -> Result<Value> {
        if let Some(realm) = &self.peer.realm {
            request = request.header("Polaris-Realm", realm);
        }
        let unreachable = |source| CommandError::Unreachable {
            origin: self.origin.clone(),
            option: self.peer.url_option,
            source,
        };
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let body = response.bytes().await.map_err(unreachable)?;
        if !status.is_success() {
            return Err(self.refusal(status, serde_json::from_slice(&body).ok()));
        }
        if body.is_empty() {
            return Ok(Value::Null);
        }
        // A body that is not JSON comes from some other kind of server.
        serde_json::from_slice(&body).map_err(|_| self.refusal(status, None))
    }

    fn refusal(&self, status: StatusCode, body: Option<ErrorResponse>) -> CommandError {
        let has_token_file = matches!(self.login, Login::TokenFile(_));
        let message = if status == StatusCode::UNAUTHORIZED && !has_token_file {
            format!(
                "not logged in; set {} to client-id:secret",
                self.peer.credential_option
            )
        } else if let Some(body) = body {
            body.error.message
        } else {
            format!(
                "the server answered {status}, and not as a {} does",
                self.peer.product
            )
        };
        CommandError::Refused { status, message }
    }
}

/// Reads the secret in a file that `variable`, or its flag, has named.
pub fn read_option_file(variable: &str, path: &Path) -> Result<String> {
    nunatak_text::file::read_secret(path)
        .map_err(|problem| CommandError::usage(format!("{variable}: {problem}")))
}

fn parse<T: DeserializeOwned>(body: Value) -> Result<T> {
    serde_json::from_value(body).map_err(CommandError::UnexpectedReply)
}

/// Whether the same request may succeed later, or with a new token.
fn is_worth_retrying(error: &CommandError) -> bool {
    match error {
        CommandError::Unreachable { .. } => true,
        CommandError::Refused { status, .. } => matches!(status.as_u16(), 401 | 429 | 500..),
        _ => false,
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}
