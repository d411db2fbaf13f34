//! The server's HTTP API, for the commands that are its clients.

use std::time::Duration;

use clap::{Arg, ArgMatches};
use nunatak_catalog::url_segment;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::Value;

use super::Failure;
use super::call::option;
use super::exit::{Refusal, status_of, usage};
use crate::present::overview::items;
use nunatak_api_spec::CATALOG_PATH;
use nunatak_text::display::root_cause;

const URL: &str = "url";
const CREDENTIAL: &str = "credential";
const TIMEOUT: Duration = Duration::from_secs(90);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_EVERY: Duration = Duration::from_millis(250);
/// How often a job is asked for its progress.
pub const POLL: Duration = Duration::from_millis(200);
const LARGEST_PAGE: usize = 10_000;
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

pub fn arguments() -> [Arg; 2] {
    let url = option(URL, "URL", "The server")
        .env("NUNATAK_URL")
        .default_value("http://127.0.0.1:8181");
    let credential = option(
        CREDENTIAL,
        "ID:SECRET",
        "Who to log in as; not needed with a server that has --no-auth",
    );
    [
        url,
        credential.env("NUNATAK_CREDENTIAL").hide_env_values(true),
    ]
    .map(|argument| argument.global(true).display_order(100))
}

/// A path in the management API.
pub fn managed<const N: usize>(segments: [&str; N]) -> String {
    format!("management/v1/{}", segments.map(url_segment).join("/"))
}

pub struct Client {
    http: reqwest::Client,
    origin: String,
    credential: Option<String>,
    token: Option<String>,
}

impl Client {
    /// Takes the address that engines are given too.
    pub fn new(arguments: &ArgMatches) -> Result<Self, Failure> {
        let url = arguments
            .get_one::<String>(URL)
            .map_or("", |url| url.trim().trim_end_matches('/'));
        let url = url.strip_suffix("/v1").unwrap_or(url);
        let origin = url.strip_suffix(CATALOG_PATH).unwrap_or(url).to_owned();
        let parsed = reqwest::Url::parse(&origin)
            .ok()
            .filter(|url| url.scheme().starts_with("http") && url.password().is_none());
        let parsed =
            parsed.ok_or_else(|| usage("NUNATAK_URL must look like http://127.0.0.1:8181"))?;
        let mut builder = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        if parsed.scheme() == "http" {
            // Loading the system's certificates is slow, and fails where there are none.
            builder = builder.tls_certs_only([]);
        }
        let credential = arguments
            .get_one::<String>(CREDENTIAL)
            .map(|text| text.trim().to_owned())
            .filter(|text| !text.is_empty());
        Ok(Self {
            http: builder.build()?,
            origin,
            credential,
            token: None,
        })
    }

    pub async fn check_ready(&self) -> Result<(), Failure> {
        self.probe("ready").await
    }

    pub async fn probe(&self, what: &str) -> Result<(), Failure> {
        let request = self
            .http
            .get(format!("{}/health/{what}", self.origin))
            .timeout(PROBE_TIMEOUT);
        let (status, body) = self.send(request).await?;
        if status.is_success() {
            Ok(())
        } else {
            Err(refusal(status, &body))
        }
    }

    pub async fn wait_until_ready(&self, patience: Duration) -> Result<(), Failure> {
        let deadline = tokio::time::Instant::now() + patience;
        loop {
            match self.check_ready().await {
                Err(_) if tokio::time::Instant::now() < deadline => {
                    tokio::time::sleep(PROBE_EVERY).await
                }
                outcome => return outcome,
            }
        }
    }

    pub async fn log_in(&mut self) -> Result<(), Failure> {
        let Some(credential) = &self.credential else {
            return Ok(());
        };
        let (client_id, secret) = credential
            .split_once(':')
            .ok_or_else(|| usage("NUNATAK_CREDENTIAL must be client-id:secret"))?;
        let wrong = || Refusal {
            status: 401,
            message: "the server does not accept NUNATAK_CREDENTIAL".into(),
        };
        self.token = Some(self.token_for(client_id, secret).await?.ok_or_else(wrong)?);
        Ok(())
    }

    pub fn is_logged_in_as(&self, client_id: &str) -> bool {
        self.credential
            .as_ref()
            .and_then(|credential| credential.split_once(':'))
            .is_some_and(|(own, _)| own == client_id)
    }

    /// `None` if the credential is wrong.
    pub async fn token_for(
        &self,
        client_id: &str,
        secret: &str,
    ) -> Result<Option<String>, Failure> {
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", client_id),
            ("client_secret", secret),
        ];
        match self
            .send(
                self.http
                    .post(format!("{}{CATALOG_PATH}/v1/oauth/tokens", self.origin))
                    .form(&form),
            )
            .await?
        {
            (StatusCode::OK, body) => Ok(body["access_token"].as_str().map(str::to_owned)),
            (StatusCode::UNAUTHORIZED, _) => Ok(None),
            (status, body) => Err(refusal(status, &body)),
        }
    }

    /// `None` if there is no such thing.
    pub async fn get(&self, path: &str) -> Result<Option<Value>, Failure> {
        match self.send(self.request(Method::GET, path)).await? {
            (StatusCode::NOT_FOUND, _) => Ok(None),
            (status, body) if status.is_success() => Ok(Some(body)),
            (status, body) => Err(refusal(status, &body)),
        }
    }

    pub async fn require(&self, path: &str) -> Result<Value, Failure> {
        let (status, body) = self.send(self.request(Method::GET, path)).await?;
        if status.is_success() {
            Ok(body)
        } else {
            Err(refusal(status, &body))
        }
    }

    /// The array `key` from each page of a listing, up to `limit` items. `path` ends in `?` or `&`.
    pub async fn pages(&self, path: &str, key: &str, limit: usize) -> Result<Vec<Value>, Failure> {
        let mut all = Vec::new();
        let mut next = Some(String::new());
        while let Some(token) = next.filter(|_| all.len() < limit) {
            let size = (limit - all.len()).min(LARGEST_PAGE);
            let page = self
                .require(&format!(
                    "{path}pageSize={size}&pageToken={}",
                    url_segment(&token)
                ))
                .await?;
            all.extend(items(&page[key]).cloned());
            next = ["next-page-token", "nextPageToken"]
                .iter()
                .find_map(|key| page[key].as_str())
                .map(str::to_owned);
        }
        Ok(all)
    }

    /// For a command that keeps asking. It waits out a restart of the server, and a token that has expired.
    pub async fn follow(&mut self, path: &str) -> Result<Value, Failure> {
        let deadline = tokio::time::Instant::now() + LONGEST_OUTAGE;
        loop {
            let error = match self.require(path).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            if !matches!(status_of(error.as_ref()), Some(401 | 429 | 500..))
                || tokio::time::Instant::now() > deadline
            {
                return Err(error);
            }
            tokio::time::sleep(POLL * 5).await;
            match self.log_in().await {
                Err(error) if status_of(error.as_ref()) == Some(401) => return Err(error),
                _ => {}
            }
        }
    }

    pub async fn change(&self, method: Method, path: &str, body: &Value) -> Result<Value, Failure> {
        let (status, body) = self.send(self.request(method, path).json(body)).await?;
        if status.is_success() {
            Ok(body)
        } else {
            Err(refusal(status, &body))
        }
    }

    /// `path` is below `/api`.
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self
            .http
            .request(method, format!("{}/api/{path}", self.origin));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    async fn send(&self, request: RequestBuilder) -> Result<(StatusCode, Value), Failure> {
        let exchange = async {
            let reply = request.send().await?;
            reqwest::Result::Ok((reply.status(), reply.bytes().await?))
        };
        let (status, body) = exchange.await.map_err(|error| Refusal {
            status: 503,
            message: format!(
                "cannot reach {} (NUNATAK_URL): {}",
                self.origin,
                root_cause(&error)
            ),
        })?;
        match serde_json::from_slice(&body) {
            Err(_) if status.is_success() && !body.is_empty() => Err(refusal(status, &Value::Null)),
            parsed => Ok((status, parsed.unwrap_or_default())),
        }
    }
}

fn refusal(status: StatusCode, body: &Value) -> Failure {
    let message = match (status, body["error"]["message"].as_str()) {
        (StatusCode::UNAUTHORIZED, _) => {
            "not logged in; set NUNATAK_CREDENTIAL to client-id:secret".into()
        }
        (_, Some(message)) => message.into(),
        (_, None) => format!("the server answered {status}, and not as a Nunatak does"),
    };
    Refusal {
        status: status.as_u16(),
        message,
    }
    .into()
}
