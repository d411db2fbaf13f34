//! The HTTP client for every address that comes from a catalog's settings.
//!
//! Names are checked as they are resolved for a connection, so a name cannot pass the guard with one
//! address and be dialled at another. It follows no redirect and uses no proxy, either of which would
//! connect somewhere that was not checked.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Method, RequestBuilder, Response, Url};
use tokio::net::TcpStream;

use crate::error::causes;
use crate::{AllowedHosts, Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);
/// Until the start of a store's reply, besides a second for each megabyte that is sent.
const STORE_ANSWER_TIMEOUT: Duration = Duration::from_secs(12);
/// For token services, whose replies are small.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub struct GuardedHttp {
    hosts: AllowedHosts,
    /// Made on first use, since loading the system's certificates would slow every start.
    client: Arc<OnceLock<std::result::Result<reqwest::Client, String>>>,
}

impl GuardedHttp {
    pub fn new(hosts: AllowedHosts) -> Self {
        Self {
            hosts,
            client: Arc::default(),
        }
    }

    /// Reads an address from a catalog's settings, refusing at once what could never be contacted.
    pub fn endpoint(&self, setting: &str, text: &str) -> Result<Url> {
        let url = parse_endpoint(setting, text)?;
        self.check(&url)
            .map_err(|error| Error::NotAllowed(format!("{setting}: {error}")))?;
        Ok(url)
    }

    /// For an address that is to receive a bearer token of the server's own identity, which could be replayed.
    pub fn require_listed(&self, url: &Url) -> Result<()> {
        match url.host_str() {
            Some(host) if self.hosts.lists(host) => Ok(()),
            host => Err(Error::NotAllowed(format!(
                "The server sends its tokens to {} only if that is in NUNATAK_ALLOW_HOSTS; \
                 otherwise give the catalog its own credentials",
                host.unwrap_or_default()
            ))),
        }
    }

    pub fn request(&self, method: Method, url: Url) -> Result<RequestBuilder> {
        self.check(&url)?;
        Ok(self.client()?.request(method, url).timeout(CALL_TIMEOUT))
    }

    /// Sends a request to a token service, and returns the body of a successful reply. Of any other, only
    /// the status and the error code are passed on: the rest may echo what was sent.
    pub async fn call(service: &str, request: RequestBuilder) -> Result<String> {
        let failed = |error: reqwest::Error| Error::from_transport(service, &error.without_url());
        let mut reply = request.send().await.map_err(failed)?;
        let body =
            String::from_utf8_lossy(&Self::read_body(service, &mut reply, MAX_REPLY_BYTES).await?)
                .into_owned();
        let answer = || format!("{}{}", reply.status(), error_code(&body));
        match reply.status().as_u16() {
            200..300 => Ok(body),
            400..408 | 501 if !answer().contains("Throttl") => Err(Error::Rejected {
                service: service.into(),
                answer: answer(),
            }),
            _ => Err(Error::failed(service, format!("it answered {}", answer()))),
        }
    }

    pub async fn read_body(service: &str, reply: &mut Response, limit: usize) -> Result<Vec<u8>> {
        let announced = reply
            .content_length()
            .and_then(|length| usize::try_from(length).ok());
        let mut body = Vec::with_capacity(announced.unwrap_or(0).min(limit));
        while let Some(chunk) = reply
            .chunk()
            .await
            .map_err(|error| Error::from_transport(service, &error.without_url()))?
        {
            body.extend_from_slice(&chunk);
            if body.len() > limit {
                return Err(Error::failed(
                    service,
                    format!("its reply is larger than {limit} bytes"),
                ));
            }
        }
        body.shrink_to_fit();
        Ok(body)
    }

    /// Whether the operator has named this host, for a client that dials it by itself.
    #[cfg(feature = "hdfs")]
    pub(crate) fn is_listed(&self, host: &str) -> bool {
        self.hosts.lists(host) && self.hosts.check_host(host).is_ok()
    }

    /// The addresses of a host that may be contacted, for a client that dials by itself.
    pub async fn addresses(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>> {
        self.check_host(host)?;
        let found = allowed_addresses(&self.hosts, host.trim_matches(['[', ']']), port).await;
        found.map_err(|error| Error::from_transport(format!("{host}:{port}"), error.as_ref()))
    }

    /// Refuses at once a host that could never be contacted.
    pub fn check_host(&self, host: &str) -> Result<()> {
        self.hosts.check_host(host)
    }

    /// A plain connection, for a protocol other than HTTP.
    pub async fn connect_tcp(&self, host: &str, port: u16) -> Result<TcpStream> {
        let addresses = self.addresses(host, port).await?;
        let connect = async {
            Ok::<_, BoxError>(
                tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(&addresses[..])).await??,
            )
        };
        connect
            .await
            .map_err(|error| Error::from_transport(format!("{host}:{port}"), error.as_ref()))
    }

    fn check(&self, url: &Url) -> Result<()> {
        self.hosts.check_host(url.host_str().unwrap_or_default())
    }

    fn client(&self) -> Result<&reqwest::Client> {
        let client = self.client.get_or_init(|| {
            let builder = reqwest::Client::builder()
                .dns_resolver(GuardedResolver(self.hosts.clone()))
                .redirect(reqwest::redirect::Policy::none())
                .no_proxy()
                .http1_only()
                .user_agent(concat!("nunatak/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT)
                .timeout(TRANSFER_TIMEOUT);
            builder.build().map_err(|error| {
                causes(&error)
                    .map(ToString::to_string)
                    .collect::<Vec<_>>()
                    .join(": ")
            })
        });
        client
            .as_ref()
            .map_err(|cause| Error::failed("the HTTP client", cause))
    }
}

/// An http or https address with nothing in it that could be a secret.
pub(crate) fn parse_endpoint(setting: &str, text: &str) -> Result<Url> {
    let plain = |url: &Url| {
        url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none()
    };
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && plain(url));
    url.ok_or_else(|| {
        Error::InvalidSetting(format!(
            "{setting} must be an http or https URL with no user, password or query"
        ))
    })
}

/// The address as text, without a trailing slash.
pub(crate) fn base(url: &Url) -> &str {
    url.as_str().trim_end_matches('/')
}

/// The code in an XML or JSON error, such as ` (AccessDenied)`.
pub(crate) fn error_code(body: &str) -> String {
    let json = serde_json::from_str::<serde_json::Value>(body).unwrap_or_default();
    let in_xml = body
        .split_once("<Code>")
        .and_then(|(_, rest)| rest.split('<').next());
    let code = in_xml
        .or(json["error"].as_str())
        .or(json["error"]["status"].as_str());
    let is_word = |code: &&str| {
        code.len() <= 64
            && code
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    code.filter(is_word)
        .map(|code| format!(" ({code})"))
        .unwrap_or_default()
}

struct GuardedResolver(AllowedHosts);

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let hosts = self.0.clone();
        Box::pin(async move {
            Ok(Box::new(
                allowed_addresses(&hosts, name.as_str(), 0)
                    .await?
                    .into_iter(),
            ) as Addrs)
        })
    }
}

type BoxError = Box<dyn std::error::Error + Send + Sync>;

async fn allowed_addresses(
    hosts: &AllowedHosts,
    name: &str,
    port: u16,
) -> std::result::Result<Vec<SocketAddr>, BoxError> {
    let mut allowed = Vec::new();
    let mut refusal = None;
    for address in tokio::net::lookup_host((name, port)).await? {
        match hosts.check_address(name, address.ip()) {
            Ok(()) => allowed.push(address),
            Err(error) => refusal = Some(error),
        }
    }
    match refusal {
        Some(refusal) if allowed.is_empty() => Err(refusal.into()),
        _ => Ok(allowed),
    }
}

#[async_trait]
impl HttpService for GuardedHttp {
    async fn call(&self, request: HttpRequest) -> std::result::Result<HttpResponse, HttpError> {
        let refused = |error: Error| HttpError::new(HttpErrorKind::Unknown, error);
        let url = Url::parse(&request.uri().to_string())
            .map_err(|error| refused(Error::failed("the store's address", error)))?;
        self.check(&url).map_err(refused)?;
        // A store that never answers is given up on early enough for a retry.
        let megabytes = u32::try_from(request.body().content_length() >> 20).unwrap_or(u32::MAX);
        let patience =
            STORE_ANSWER_TIMEOUT.saturating_add(Duration::from_secs(1).saturating_mul(megabytes));
        let answer = tokio::time::timeout(
            patience,
            HttpService::call(self.client().map_err(refused)?, request),
        );
        answer
            .await
            .map_err(|late| HttpError::new(HttpErrorKind::Timeout, late))?
    }
}

impl HttpConnector for GuardedHttp {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Goes straight to the client, past the check of the URL, as a name that is not known for loopback would.
    #[tokio::test]
    async fn a_name_is_checked_by_the_address_that_it_resolves_to() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://localhost:{}", listener.local_addr().unwrap().port());
        let request = GuardedHttp::new(AllowedHosts::default())
            .client()
            .unwrap()
            .get(url);
        assert!(matches!(
            GuardedHttp::call("the test", request).await,
            Err(Error::NotAllowed(_))
        ));
        assert!(listener.accept().is_err());
    }
}
