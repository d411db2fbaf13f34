//! The operator's HTTP proxy, and the hosts that bypass it.

use std::{fmt, io};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::AllowedHosts;
use crate::guard::is_never_allowed;

const DEFAULT_PORT: u16 = 80;
const MAX_REPLY_HEAD_BYTES: usize = 16 << 10;

/// An HTTP proxy through which every connection goes, unless its host is on the bypass list.
#[derive(Clone)]
pub struct OutboundProxy {
    /// This may hold a user and a password.
    url: Url,
    bypass: AllowedHosts,
}

impl fmt::Debug for OutboundProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the outbound proxy {}:{}", self.host(), self.port())
    }
}

impl OutboundProxy {
    /// Reads the proxy's address. The error does not quote it, because it may hold a password.
    pub fn parse(address: &str) -> Result<Self, String> {
        // As in `HTTPS_PROXY`, the scheme may be left out.
        let scheme = if address.contains("://") {
            ""
        } else {
            "http://"
        };
        let is_plain = |url: &Url| {
            url.scheme() == "http"
                && url.path() == "/"
                && url.query().is_none()
                && url.fragment().is_none()
        };
        let url = Url::parse(&format!("{scheme}{address}")).ok();
        let url = url.filter(is_plain).ok_or(
            "expected http://host:port, or http://user:password@host:port with the password \
             percent-encoded",
        )?;
        Ok(Self {
            url,
            bypass: AllowedHosts::default(),
        })
    }

    /// Sets the hosts that are contacted directly.
    pub fn bypassed_for(self, bypass: AllowedHosts) -> Self {
        Self { bypass, ..self }
    }

    /// Whether connections to a host go through the proxy. A cloud's metadata service is never
    /// asked through it, because that would answer with the proxy's identity and not with ours.
    pub(crate) fn serves(&self, host: &str) -> bool {
        !self.bypass.lists(host) && !is_never_allowed(host)
    }

    pub(crate) fn url(&self) -> &Url {
        &self.url
    }

    pub(crate) fn host(&self) -> &str {
        let host = self.url.host_str().unwrap_or_default();
        host.trim_matches(['[', ']'])
    }

    fn port(&self) -> u16 {
        self.url.port().unwrap_or(DEFAULT_PORT)
    }

    /// Has the proxy open a tunnel to `host:port`, for a protocol other than HTTP.
    pub(crate) async fn tunnel(&self, target: &str) -> io::Result<TcpStream> {
        let mut socket = TcpStream::connect((self.host(), self.port())).await?;
        let authorization = self.authorization_header().unwrap_or_default();
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n");
        socket.write_all(request.as_bytes()).await?;
        // It is read byte by byte, because what follows the head belongs to the caller.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_REPLY_HEAD_BYTES {
            head.push(socket.read_u8().await?);
        }
        let head = String::from_utf8_lossy(&head);
        match head.split_whitespace().nth(1).map(str::parse::<u16>) {
            Some(Ok(200..300)) => Ok(socket),
            Some(Ok(status)) => Err(io::Error::other(format!(
                "it answered {status} to a tunnel to {target}; NUNATAK_OUTBOUND_PROXY_BYPASS can \
                 exempt that host"
            ))),
            _ => Err(io::Error::other("its reply is not HTTP")),
        }
    }

    fn authorization_header(&self) -> Option<String> {
        let user = Some(self.url.username()).filter(|user| !user.is_empty())?;
        let login = format!("{user}:{}", self.url.password().unwrap_or_default());
        let login = STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
        Some(format!("Proxy-Authorization: Basic {login}\r\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bypass_list_and_the_metadata_services_are_exempt() {
        let bypass = AllowedHosts::parse(&["*.corp.example".into(), "10.0.0.0/8".into()]).unwrap();
        let proxy = OutboundProxy::parse("proxy:3128").unwrap();
        let proxy = proxy.bypassed_for(bypass);
        for host in ["127.0.0.1", "localhost", "s3.example", "evilcorp.example"] {
            assert!(proxy.serves(host), "{host}");
        }
        for host in [
            "minio.corp.example",
            "10.1.2.3",
            "169.254.170.23",
            "[fd00:ec2::254]",
            "metadata.google.internal",
        ] {
            assert!(!proxy.serves(host), "{host}");
        }
    }

    #[test]
    fn a_password_is_never_shown() {
        let proxy = OutboundProxy::parse("http://ana:s3cret@proxy:3128").unwrap();
        assert_eq!(format!("{proxy:?}"), "the outbound proxy proxy:3128");
        for wrong in ["socks5://ana:s3cret@proxy", "http://ana:s3cret/x@proxy:1"] {
            assert!(!OutboundProxy::parse(wrong).unwrap_err().contains("s3cret"));
        }
    }
}
