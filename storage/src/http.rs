//! The HTTP client for every address that comes from a catalog's settings.
//!
//! A host name is checked at the moment when it is resolved for a connection (`resolver`), so it
//! cannot pass the guard with one address and then be contacted at another. The client follows no
//! redirect, and ignores the proxy variables of its environment, because either would connect to an
//! address that was not checked. It uses only the operator's [`crate::OutboundProxy`].

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use reqwest::{Method, Proxy, RequestBuilder, Response, StatusCode, Url};
use tokio::net::TcpStream;

use crate::egress::{CALL_TIMEOUT, CONNECT_TIMEOUT, LazyClient};
use crate::resolver::{GuardedResolver, allowed_addresses, check_behind_proxy};
use crate::throttling::{Backoff, Reply, Silence};
use crate::{AllowedHosts, Egress, Error, Result, odd_keys};

/// The limit on a whole request to a store, including the body of the reply.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a store may take to start its reply. A second is added for each megabyte that is sent.
const STORE_ANSWER_TIMEOUT: Duration = Duration::from_secs(12);
/// The largest reply that is accepted from a token service.
const MAX_REPLY_BYTES: usize = 1 << 20;

/// An HTTP client that connects only to addresses that [`AllowedHosts`] permits. Its clones share
/// one pool of connections.
#[derive(Debug, Clone)]
pub struct GuardedHttp {
    hosts: AllowedHosts,
    egress: Egress,
    client: LazyClient,
    /// This one is for plain HTTP through the proxy. Some proxies close such a connection after
    /// each reply without saying so, and a commit that was sent on it would be left in doubt.
    client_without_reuse: LazyClient,
    /// How long a request to a store is repeated while the store throttles it.
    pub(crate) patience: Duration,
    pub(crate) silence: Arc<Silence>,
}

impl GuardedHttp {
    /// Makes a client that may contact public addresses, and the private ones in `hosts`.
    pub fn new(hosts: AllowedHosts) -> Self {
        Self::leaving_by(hosts, Egress::default())
    }

    /// Works like [`Self::new`], with the proxy and the authorities of `egress`.
    pub fn leaving_by(hosts: AllowedHosts, egress: Egress) -> Self {
        Self {
            hosts,
            egress,
            client: LazyClient::default(),
            client_without_reuse: LazyClient::default(),
            patience: Duration::ZERO,
            silence: Arc::default(),
        }
    }

    pub fn egress(&self) -> &Egress {
        &self.egress
    }

    /// Returns a client on the same connections, for work that no caller is waiting for. Storage
    /// that is opened with it repeats each throttled request for up to `patience`.
    pub fn waiting_out_throttling(&self, patience: Duration) -> Self {
        Self {
            patience,
            ..self.clone()
        }
    }

    /// Returns a client on the same connections, which measures the silence of one store only.
    pub(crate) fn for_one_store(&self) -> Self {
        Self {
            silence: Arc::default(),
            ..self.clone()
        }
    }

    /// Parses an address from a catalog's settings, and refuses at once one that could never be
    /// contacted. Errors name the `setting`.
    pub fn endpoint(&self, setting: &str, text: &str) -> Result<Url> {
        let url = parse_endpoint(setting, text)?;
        self.check(&url)
            .map_err(|error| Error::NotAllowed(format!("{setting}: {error}")))?;
        Ok(url)
    }

    /// Refuses an address unless the operator has listed its host, even if that is public.
    ///
    /// Call it for an address that is to receive a bearer token of the server's own identity, since
    /// the receiver could use that token elsewhere.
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

    /// Checks the host of `url`, and starts to build a request with a default time-out.
    pub fn request(&self, method: Method, url: Url) -> Result<RequestBuilder> {
        self.check(&url)?;
        let client = self.client_for(&url)?;
        Ok(client.request(method, url).timeout(CALL_TIMEOUT))
    }

    /// Sends a request to a token service, and returns the body of a successful reply.
    ///
    /// Of any other reply, only the status and the error code are passed on, because the rest may
    /// echo a secret that was sent. Errors name the `service`.
    pub async fn call(service: &str, request: RequestBuilder) -> Result<String> {
        match read_answer(service, request).await? {
            (status, body) if status.is_success() => Ok(body),
            (status, body) => Err(refusal(service, status, &error_code(&body))),
        }
    }

    /// Reads the body of a reply, and fails as soon as it has more than `limit` bytes.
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

    /// Whether the operator has listed this host, and it is not a forbidden one. This is the check
    /// for a library that resolves names and opens connections by itself.
    #[cfg(feature = "hdfs")]
    pub(crate) fn is_listed(&self, host: &str) -> bool {
        self.hosts.lists(host) && self.hosts.check_host(host).is_ok()
    }

    /// Resolves a host, and returns those of its addresses that may be contacted. This serves a
    /// client that opens its own connections.
    pub async fn addresses(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>> {
        self.check_host(host)?;
        let found = allowed_addresses(&self.hosts, host.trim_matches(['[', ']']), port).await;
        found.map_err(|error| Error::from_transport(format!("{host}:{port}"), error.as_ref()))
    }

    /// Refuses a host that is known to be forbidden without resolving it.
    pub fn check_host(&self, host: &str) -> Result<()> {
        self.hosts.check_host(host)
    }

    /// Opens a TCP connection to an allowed address, for a protocol other than HTTP. With an
    /// outbound proxy, it is a tunnel through that.
    pub async fn connect_tcp(&self, host: &str, port: u16) -> Result<TcpStream> {
        let target = format!("{host}:{port}");
        match self.egress.proxy().filter(|proxy| proxy.serves(host)) {
            Some(proxy) => {
                self.check_host(host)?;
                check_behind_proxy(&self.hosts, host).await?;
                connected(&format!("{proxy:?}"), proxy.tunnel(&target)).await
            }
            None => {
                let addresses = self.addresses(host, port).await?;
                connected(&target, TcpStream::connect(&addresses[..])).await
            }
        }
    }

    fn check(&self, url: &Url) -> Result<()> {
        self.hosts.check_host(url.host_str().unwrap_or_default())
    }

    fn client_for(&self, url: &Url) -> Result<&reqwest::Client> {
        let host = url.host_str().unwrap_or_default();
        let is_proxied = self.egress.proxy().is_some_and(|proxy| proxy.serves(host));
        if is_proxied && url.scheme() == "http" {
            let builder = || self.client_builder().pool_max_idle_per_host(0);
            return self.client_without_reuse.get(builder);
        }
        self.client.get(|| self.client_builder())
    }

    fn client_builder(&self) -> reqwest::ClientBuilder {
        let resolver = GuardedResolver {
            hosts: self.hosts.clone(),
            proxy: self.egress.proxy().cloned(),
        };
        let mut builder = self.egress.base_builder().no_proxy();
        if resolver.proxy.is_some() {
            let resolver = resolver.clone();
            builder = builder.proxy(Proxy::custom(move |url| resolver.proxy_for(url)));
        }
        builder
            .dns_resolver(resolver)
            .http1_only()
            .timeout(TRANSFER_TIMEOUT)
    }
}

/// Waits for a connection to `what`, within the time limit.
async fn connected(
    what: &str,
    connect: impl Future<Output = std::io::Result<TcpStream>>,
) -> Result<TcpStream> {
    let outcome = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
    let outcome = outcome.map_err(|elapsed| Error::from_transport(what, &elapsed))?;
    outcome.map_err(|error| Error::from_transport(what, &error))
}

/// Sends a request to a token service, and returns its reply whatever the status.
pub(crate) async fn read_answer(
    service: &str,
    request: RequestBuilder,
) -> Result<(StatusCode, String)> {
    let failed = |error: reqwest::Error| Error::from_transport(service, &error.without_url());
    let mut reply = request.send().await.map_err(failed)?;
    let bytes = GuardedHttp::read_body(service, &mut reply, MAX_REPLY_BYTES).await?;
    Ok((reply.status(), String::from_utf8_lossy(&bytes).into_owned()))
}

/// Makes the error for a token service's reply that is no success. `details` follow the status.
pub(crate) fn refusal(service: &str, status: StatusCode, details: &str) -> Error {
    let answer = format!("{status}{details}");
    match status.as_u16() {
        // These refusals are final, except that AWS also reports throttling with a 400.
        400..408 | 501 if !answer.contains("Throttl") => Error::Rejected {
            service: service.into(),
            answer,
        },
        _ => Error::failed(service, format!("it answered {answer}")),
    }
}

/// Parses an http or https address. It refuses a user, password, query or fragment, since any of
/// those could hold a secret.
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

/// Returns the address as text, without a trailing slash.
pub(crate) fn base(url: &Url) -> &str {
    url.as_str().trim_end_matches('/')
}

/// Finds the error code in an XML or JSON reply, and returns it ready to append to a message, as in
/// ` (AccessDenied)`. The result is empty unless the code is one short word, which is safe to pass
/// on.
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

/// Lets `object_store` send its requests through the guard.
#[async_trait]
impl HttpService for GuardedHttp {
    async fn call(&self, request: HttpRequest) -> std::result::Result<HttpResponse, HttpError> {
        let refused = |error: Error| HttpError::new(HttpErrorKind::Unknown, error);
        let url = Url::parse(&request.uri().to_string())
            .map_err(|error| refused(Error::failed("the store's address", error)))?;
        self.check(&url).map_err(refused)?;
        // The time-out is short enough to leave time for a retry if the store does not answer.
        let megabytes = u32::try_from(request.body().content_length() >> 20).unwrap_or(u32::MAX);
        let time_to_send = Duration::from_secs(1).saturating_mul(megabytes);
        let timeout = STORE_ANSWER_TIMEOUT.saturating_add(time_to_send);
        let client = self.client_for(&url).map_err(refused)?;
        let mut backoff = Backoff::new(self.patience);
        // The time that a large body takes to send is no sign of a silent store.
        let mut unanswered = (megabytes == 0).then(|| self.silence.begin_request());
        loop {
            let response =
                tokio::time::timeout(timeout, HttpService::call(client, request.clone()))
                    .await
                    .map_err(|elapsed| HttpError::new(HttpErrorKind::Timeout, elapsed))??;
            let reply = Reply::examine(&request, response).await?;
            if !reply.is_throttled {
                if let Some(request) = unanswered {
                    request.answered();
                }
                return odd_keys::respell_in_reply(&request, reply.response).await;
            }
            unanswered.get_or_insert_with(|| self.silence.begin_request());
            if !backoff.pause().await {
                return Ok(reply.response);
            }
        }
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

    /// The test skips the check of the URL, which would refuse `localhost` by name. That leaves
    /// only the resolver's check, as for any other name that resolves to loopback.
    #[tokio::test]
    async fn a_name_is_checked_by_the_address_that_it_resolves_to() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://localhost:{}", listener.local_addr().unwrap().port());
        let request = GuardedHttp::new(AllowedHosts::default())
            .client_builder()
            .build()
            .unwrap()
            .get(url);
        assert!(matches!(
            GuardedHttp::call("the test", request).await,
            Err(Error::NotAllowed(_))
        ));
        assert!(listener.accept().is_err());
    }

    #[tokio::test]
    async fn behind_a_proxy_a_name_is_checked_before_the_proxy_is_asked() {
        let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        proxy.set_nonblocking(true).unwrap();
        let address = crate::OutboundProxy::parse(&proxy.local_addr().unwrap().to_string());
        let egress = Egress::new(address.ok(), Default::default());
        let http = GuardedHttp::leaving_by(AllowedHosts::default(), egress);
        let client = http.client_builder().build().unwrap();
        for url in ["http://localhost:1", "https://localhost:1"] {
            let outcome = GuardedHttp::call("the test", client.get(url)).await;
            assert!(matches!(outcome, Err(Error::NotAllowed(_))), "{outcome:?}");
        }
        assert!(proxy.accept().is_err());
    }
}
