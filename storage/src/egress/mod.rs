//! How the server's connections leave its network: through which proxy, and trusting which
//! certificate authorities. The operator sets both once, and they hold for every address.
//!
//! This module does not guard addresses. Use [`Egress::request`] only for one that the operator has
//! chosen, such as a credential chain's, and [`crate::GuardedHttp`] for any other.

mod proxy;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use reqwest::{Certificate, ClientBuilder, Method, RequestBuilder, Url};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub use self::proxy::OutboundProxy;
use crate::error::with_causes;
use crate::guard::{is_loopback, is_never_allowed};
use crate::{Error, Result};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The default limit on a request. It suits token services, whose replies are small.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// Private certificate authorities, which are trusted beside the system's.
#[derive(Debug, Clone, Default)]
pub struct Authorities {
    pem: String,
    certificates: Vec<CertificateDer<'static>>,
}

impl Authorities {
    /// Reads PEM text that holds one certificate or more.
    pub fn parse(pem: &str) -> std::result::Result<Self, String> {
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes())
            .collect::<std::result::Result<_, _>>()
            .map_err(|_| "its PEM text is damaged")?;
        if certificates.is_empty() {
            return Err("it holds no PEM certificate".into());
        }
        for (index, certificate) in certificates.iter().enumerate() {
            RootCertStore::empty()
                .add(certificate.clone())
                .map_err(|_| format!("its certificate number {} is damaged", index + 1))?;
        }
        Ok(Self {
            pem: pem.to_owned(),
            certificates,
        })
    }

    /// The text that was parsed, for a library that takes no other form. It is `None` if there are
    /// no private authorities.
    pub fn pem(&self) -> Option<&str> {
        Some(self.pem.as_str()).filter(|pem| !pem.is_empty())
    }

    /// Makes a client trust these authorities too.
    pub fn add_to(&self, builder: ClientBuilder) -> ClientBuilder {
        let certificates = self.certificates.iter();
        builder.tls_certs_merge(certificates.filter_map(|der| Certificate::from_der(der).ok()))
    }
}

/// An HTTP client that is built on first use, since loading the system's certificates would slow
/// every start of the server. Its clones share one pool of connections.
#[derive(Debug, Clone, Default)]
pub(crate) struct LazyClient(Arc<OnceLock<Result<reqwest::Client>>>);

impl LazyClient {
    pub fn get(&self, builder: impl FnOnce() -> ClientBuilder) -> Result<&reqwest::Client> {
        let build = || {
            let built = builder().build();
            built.map_err(|error| Error::failed("the HTTP client", with_causes(&error)))
        };
        self.0.get_or_init(build).as_ref().map_err(Clone::clone)
    }
}

/// The server's way out. The default has no proxy of its own, and trusts the system's authorities.
#[derive(Debug, Clone, Default)]
pub struct Egress {
    proxy: Option<Arc<OutboundProxy>>,
    authorities: Arc<Authorities>,
    client: LazyClient,
    direct_client: LazyClient,
    tls: Arc<OnceLock<Result<Arc<ClientConfig>>>>,
}

impl Egress {
    pub fn new(proxy: Option<OutboundProxy>, authorities: Authorities) -> Self {
        Self {
            proxy: proxy.map(Arc::new),
            authorities: Arc::new(authorities),
            ..Self::default()
        }
    }

    pub fn authorities(&self) -> &Authorities {
        &self.authorities
    }

    pub(crate) fn proxy(&self) -> Option<&Arc<OutboundProxy>> {
        self.proxy.as_ref()
    }

    /// Starts a client with the settings that all of ours share, and with no word on proxies.
    pub(crate) fn base_builder(&self) -> ClientBuilder {
        let builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("nunatak/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT);
        self.authorities.add_to(builder)
    }

    /// Starts a client for addresses that the operator has chosen. Without an outbound proxy, it
    /// follows `HTTPS_PROXY` and the like, as the clouds' own libraries do.
    pub fn client_builder(&self) -> ClientBuilder {
        let Some(proxy) = self.proxy.clone() else {
            return self.base_builder();
        };
        let choose = move |url: &Url| proxy.serves(url.host_str()?).then(|| proxy.url().clone());
        // These calls are rare, and some proxies close a connection without saying so.
        let builder = self.base_builder().pool_max_idle_per_host(0);
        builder.proxy(reqwest::Proxy::custom(choose))
    }

    /// Returns the client for a credential chain's request. An agent on this machine and a cloud's
    /// metadata service are asked directly: a proxy would reach its own, and would see the secret.
    fn client_for(&self, url: &str) -> Result<&reqwest::Client> {
        let url = Url::parse(url).ok();
        let host = url.as_ref().and_then(Url::host_str).unwrap_or_default();
        if is_loopback(host) || is_never_allowed(host) {
            let builder = || self.base_builder().no_proxy().timeout(CALL_TIMEOUT);
            return self.direct_client.get(builder);
        }
        self.client
            .get(|| self.client_builder().timeout(CALL_TIMEOUT))
    }

    /// Starts a request to an address that the operator has chosen.
    pub(crate) fn request(&self, method: Method, url: &str) -> Result<RequestBuilder> {
        Ok(self.client_for(url)?.request(method, url))
    }

    /// Starts TLS on a connection to `host`, for a protocol other than HTTP.
    pub async fn start_tls(&self, host: &str, socket: TcpStream) -> Result<TlsStream<TcpStream>> {
        let what = format!("the TLS handshake with {host}");
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(|error| Error::failed(&what, error))?;
        let config = self.tls.get_or_init(|| {
            let config = self.tls_config().map(Arc::new);
            config.map_err(|error| Error::failed("the TLS client", error))
        });
        let connected = TlsConnector::from(config.clone()?).connect(name, socket);
        connected.await.map_err(|error| Error::failed(what, error))
    }

    fn tls_config(&self) -> std::result::Result<ClientConfig, rustls::Error> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        // This is the verifier that the HTTP clients use, so both trust the same authorities.
        let verifier = rustls_platform_verifier::Verifier::new_with_extra_roots(
            self.authorities.certificates.clone(),
            Arc::clone(&provider),
        )?;
        Ok(ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth())
    }
}

/// Lets `object_store`'s credential chains take this way out.
#[async_trait]
impl HttpService for Egress {
    async fn call(&self, request: HttpRequest) -> std::result::Result<HttpResponse, HttpError> {
        let client = self.client_for(&request.uri().to_string());
        let client = client.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
        HttpService::call(client, request).await
    }
}

impl HttpConnector for Egress {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}
