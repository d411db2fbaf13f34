//! Applies the outbound guard to a host name at the moment when a connection is opened.
//!
//! Without a proxy, the name is resolved here and the connection goes to an address that has been
//! checked. With one, the proxy resolves the name again, so the check is only a first line of
//! defence: a name that resolves here to a forbidden address is refused, and one that does not
//! resolve here is left to the proxy. Behind many proxies, no public name resolves.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::net::lookup_host;

use crate::{AllowedHosts, OutboundProxy, Result};

/// The HTTP client tells its resolver only the proxy's host, and not the one behind it. So the
/// client is given the proxy under the made-up name `<host>.` plus this, from which the resolver
/// learns both that the proxy is meant and which host to check.
const PROXY_DOMAIN: &str = "outbound-proxy.invalid";
/// Where DNS queries for public names are dropped, each new connection waits this long.
const LOOKUP_BEHIND_PROXY: Duration = Duration::from_secs(1);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A DNS resolver that gives the HTTP client only the addresses that it may contact.
#[derive(Clone)]
pub(crate) struct GuardedResolver {
    pub hosts: AllowedHosts,
    pub proxy: Option<Arc<OutboundProxy>>,
}

impl GuardedResolver {
    /// Returns the address under which the HTTP client is to find the proxy for `target`, or `None`
    /// for a direct connection.
    pub fn proxy_for(&self, target: &Url) -> Option<Url> {
        let host = target.host_str()?;
        let proxy = self.proxy.as_ref().filter(|proxy| proxy.serves(host))?;
        // A literal address has been checked in full before it gets here.
        let name = target.domain().unwrap_or_default().trim_end_matches('.');
        let mut url = proxy.url().clone();
        let made_up = format!("{name}.{PROXY_DOMAIN}");
        url.set_host(Some(made_up.trim_start_matches('.'))).ok()?;
        Some(url)
    }

    async fn addresses(&self, name: &str) -> std::result::Result<Vec<SocketAddr>, BoxError> {
        let (Some(proxy), Some(target)) = (&self.proxy, name.strip_suffix(PROXY_DOMAIN)) else {
            return allowed_addresses(&self.hosts, name, 0).await;
        };
        if let Some(target) = target.strip_suffix('.') {
            check_behind_proxy(&self.hosts, target).await?;
        }
        Ok(lookup_host((proxy.host(), 0)).await?.collect())
    }
}

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let resolver = self.clone();
        Box::pin(async move {
            let addresses = resolver.addresses(name.as_str()).await?;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// Resolves a name, and leaves out its forbidden addresses. If all are forbidden, it returns the
/// guard's refusal.
pub(crate) async fn allowed_addresses(
    hosts: &AllowedHosts,
    name: &str,
    port: u16,
) -> std::result::Result<Vec<SocketAddr>, BoxError> {
    let mut allowed = Vec::new();
    let mut refusal = None;
    for address in lookup_host((name, port)).await? {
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

/// Refuses a name that has any forbidden address, since the proxy may choose any.
pub(crate) async fn check_behind_proxy(hosts: &AllowedHosts, name: &str) -> Result<()> {
    // A proxy may ignore dots at the end, and so find an address where this lookup would not.
    let name = name.trim_end_matches('.');
    let lookup = tokio::time::timeout(LOOKUP_BEHIND_PROXY, lookup_host((name, 0))).await;
    if let Ok(Ok(addresses)) = lookup {
        for address in addresses {
            hosts.check_address(name, address.ip())?;
        }
    }
    Ok(())
}
