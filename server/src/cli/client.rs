//! The server's HTTP API, for the commands that are its clients.

use std::time::Duration;

use clap::{Arg, ArgMatches};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::Value;

use super::Failure;
use crate::http::CATALOG_PATH;

const URL: &str = "url";
const CREDENTIAL: &str = "credential";
const TIMEOUT: Duration = Duration::from_secs(90);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_EVERY: Duration = Duration::from_millis(250);
/// How often a job is asked for its progress.
pub const POLL: Duration = Duration::from_millis(200);
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

pub fn url_argument() -> Arg {
    Arg::new(URL)
        .long(URL)
        .env("NUNATAK_URL")
        .value_name("URL")
        .default_value("http://127.0.0.1:8181")
        .help("The server")
}

pub fn credential_argument() -> Arg {
    let argument = Arg::new(CREDENTIAL).long(CREDENTIAL).env("NUNATAK_CREDENTIAL").hide_env_values(true);
    argument.value_name("ID:SECRET").help("Who to log in as; not needed with a server that has --no-auth")
}

pub struct Client {
    http: reqwest::Client,
    origin: String,
    login: Option<Login>,
}

struct Login {
    client_id: String,
    token: String,
}

impl Client {
    /// Takes the address that engines are given too.
    pub fn new(arguments: &ArgMatches) -> Result<Self, Failure> {
        let url = arguments.get_one::<String>(URL).map_or("", |url| url.trim().trim_end_matches('/'));
        let url = url.strip_suffix("/v1").unwrap_or(url);
        let origin = url.strip_suffix(CATALOG_PATH).unwrap_or(url).to_owned();
        let parsed = reqwest::Url::parse(&origin)
            .ok()
            .filter(|url| url.scheme().starts_with("http") && url.password().is_none());
        let parsed = parsed.ok_or("NUNATAK_URL must look like http://127.0.0.1:8181")?;
        let mut builder =
            reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if parsed.scheme() == "http" {
            // Loading the system's certificates is slow, and fails where there are none.
            builder = builder.tls_certs_only([]);
        }
        Ok(Self { http: builder.build()?, origin, login: None })
    }

    pub async fn check_ready(&self) -> Result<(), Failure> {
        let request = self.http.get(format!("{}/health/ready", self.origin)).timeout(PROBE_TIMEOUT);
        let (status, body) = self.send(request).await?;
        if status.is_success() { Ok(()) } else { Err(refusal(status, &body)) }
    }

    pub async fn wait_until_ready(&self, patience: Duration) -> Result<(), Failure> {
        let deadline = tokio::time::Instant::now() + patience;
        loop {
            match self.check_ready().await {
                Err(_) if tokio::time::Instant::now() < deadline => tokio::time::sleep(PROBE_EVERY).await,
                outcome => return outcome,
            }
        }
    }

    pub async fn log_in(&mut self, arguments: &ArgMatches) -> Result<(), Failure> {
        let Some(credential) = arguments.get_one::<String>(CREDENTIAL) else { return Ok(()) };
        let (client_id, secret) =
            credential.trim().split_once(':').ok_or("NUNATAK_CREDENTIAL must be client-id:secret")?;
        let token = self
            .token_for(client_id, secret)
            .await?
            .ok_or("the server does not accept NUNATAK_CREDENTIAL")?;
        self.login = Some(Login { client_id: client_id.to_owned(), token });
        Ok(())
    }

    pub fn is_logged_in_as(&self, client_id: &str) -> bool {
        self.login.as_ref().is_some_and(|login| login.client_id == client_id)
    }

    /// `None` if the credential is wrong.
    pub async fn token_for(&self, client_id: &str, secret: &str) -> Result<Option<String>, Failure> {
        let form =
            [("grant_type", "client_credentials"), ("client_id", client_id), ("client_secret", secret)];
        match self
            .send(self.http.post(format!("{}{CATALOG_PATH}/v1/oauth/tokens", self.origin)).form(&form))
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
        if status.is_success() { Ok(body) } else { Err(refusal(status, &body)) }
    }

    /// Gets a job's progress. It waits out a restart of the server, and a token that has expired.
    pub async fn follow(&mut self, arguments: &ArgMatches, path: &str) -> Result<Value, Failure> {
        let deadline = tokio::time::Instant::now() + LONGEST_OUTAGE;
        loop {
            match self.get(path).await {
                Ok(found) => {
                    return found
                        .ok_or_else(|| "what the job was working on has been deleted or renamed".into());
                }
                Err(error) if tokio::time::Instant::now() > deadline => {
                    return Err(format!("{error}. The job goes on without this command").into());
                }
                Err(_) => tokio::time::sleep(POLL * 5).await,
            }
            drop(self.log_in(arguments).await);
        }
    }

    pub async fn change(&self, method: Method, path: &str, body: &Value) -> Result<Value, Failure> {
        let (status, body) = self.send(self.request(method, path).json(body)).await?;
        if status.is_success() { Ok(body) } else { Err(refusal(status, &body)) }
    }

    /// `path` is below `/api`.
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/api/{path}", self.origin));
        self.login.iter().map(|login| &login.token).fold(request, RequestBuilder::bearer_auth)
    }

    async fn send(&self, request: RequestBuilder) -> Result<(StatusCode, Value), Failure> {
        let reply = request.send().await.map_err(|error| {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            format!("cannot reach {} (NUNATAK_URL): {}", self.origin, causes.last().unwrap_or(&error))
        })?;
        Ok((reply.status(), reply.json().await.unwrap_or_default()))
    }
}

fn refusal(status: StatusCode, body: &Value) -> Failure {
    format!(
        "the server answered {status}: {}",
        body["error"]["message"].as_str().unwrap_or("it is not a Nunatak's answer")
    )
    .into()
}
