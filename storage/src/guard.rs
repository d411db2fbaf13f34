//! The rules for which addresses a catalog's settings may make the server contact.
//!
//! Whoever can edit a catalog must not be able to reach, through the server, what only the server
//! can reach. So public addresses are allowed, loopback and private ones only if the operator lists
//! them, and link-local and cloud metadata addresses never. This module only decides. It resolves
//! no names and opens no connections, which is the job of `http`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, LazyLock};

use ipnet::IpNet;

use crate::{Error, Result};

/// The ranges that no setting can allow: link-local ones, the clouds' metadata services that lie
/// outside those, and addresses that do not name a single host.
static NEVER: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    networks(
        "169.254.0.0/16 fe80::/10 \
         100.100.100.200/32 168.63.129.16/32 192.0.0.192/32 \
         fd00:ec2::/32 fd20:ce::254/128 fd00:c1::a9fe:a9fe/128 \
         0.0.0.0/8 ::/128 224.0.0.0/4 255.255.255.255/32 ff00::/8",
    )
});
/// The loopback, private and reserved ranges, which are refused unless the operator lists the host.
static INTERNAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    networks(
        "127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 \
         100.64.0.0/10 192.0.0.0/24 198.18.0.0/15 240.0.0.0/4 \
         ::1/128 fc00::/7 fec0::/10 64:ff9b:1::/48",
    )
});
/// The host names of the clouds' metadata services, which are refused without being resolved.
const METADATA_NAMES: [&str; 3] = ["metadata.google.internal", "metadata.goog", "instance-data"];

fn networks(list: &str) -> Vec<IpNet> {
    list.split_whitespace()
        .filter_map(|network| network.parse().ok())
        .collect()
}

/// One entry in the operator's list.
#[derive(Debug, Clone)]
enum Entry {
    Network(IpNet),
    Name(String),
    /// Every name below a domain. The entry `*.example.com` is kept as `.example.com`.
    Subdomains(String),
}

impl Entry {
    fn parse(text: &str) -> Option<Self> {
        if let Ok(network) = text.parse() {
            return Some(Self::Network(network));
        }
        if let Some(address) = literal_address(text) {
            return Some(Self::Network(address.into()));
        }
        let name = normalized(text);
        match name.strip_prefix('*') {
            Some(suffix) if suffix.starts_with('.') && is_host_name(suffix) => {
                Some(Self::Subdomains(suffix.to_owned()))
            }
            None if is_host_name(&name) => Some(Self::Name(name)),
            _ => None,
        }
    }
}

/// A list of hosts, such as the operator's list of the loopback and private ones that catalogs may
/// use.
#[derive(Debug, Clone, Default)]
pub struct AllowedHosts(Arc<[Entry]>);

impl AllowedHosts {
    /// Reads a list of host names, `*.domain` patterns, IP addresses and CIDR ranges.
    pub fn parse(entries: &[String]) -> std::result::Result<Self, String> {
        const EXPECTED: &str =
            "expected host names, *.domains, addresses or CIDRs, with no scheme or port";
        let parsed: Option<_> = entries.iter().map(|text| Entry::parse(text)).collect();
        parsed.map(Self).ok_or_else(|| EXPECTED.to_owned())
    }

    /// Whether the operator has listed this name or literal address.
    pub(crate) fn lists(&self, host: &str) -> bool {
        let name = normalized(host);
        self.0.iter().any(|entry| match entry {
            Entry::Network(network) => literal_address(host)
                .is_some_and(|address| network.contains(&embedded_ipv4(address))),
            Entry::Name(listed) => *listed == name,
            Entry::Subdomains(suffix) => name.ends_with(suffix),
        })
    }

    /// Refuses a URL's host if it is known to be forbidden without resolving it. A name that passes
    /// must still pass [`Self::check_address`] once it has been resolved.
    pub fn check_host(&self, host: &str) -> Result<()> {
        if is_never_allowed(host) {
            return Err(never_allowed(host));
        }
        if let Some(address) = literal_address(host) {
            return self.check_address(host, address);
        }
        if normalized(host) == "localhost" {
            return self.check_address(host, Ipv4Addr::LOCALHOST.into());
        }
        Ok(())
    }

    /// Checks that `host` may be contacted at `address`, which is one that it resolved to.
    pub fn check_address(&self, host: &str, address: IpAddr) -> Result<()> {
        let address = embedded_ipv4(address);
        let within = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
        if within(&NEVER) {
            return Err(never_allowed(host));
        }
        if !within(&INTERNAL) || self.lists(host) || self.lists(&address.to_string()) {
            return Ok(());
        }
        Err(Error::NotAllowed(format!(
            "Host {host} is at a loopback or private address; \
             an operator can allow it in NUNATAK_ALLOW_HOSTS"
        )))
    }
}

/// Whether a host is known, without resolving it, to be one that no setting can allow.
pub(crate) fn is_never_allowed(host: &str) -> bool {
    match literal_address(host).map(embedded_ipv4) {
        Some(address) => NEVER.iter().any(|network| network.contains(&address)),
        None => METADATA_NAMES.contains(&normalized(host).as_str()),
    }
}

pub(crate) fn is_loopback(host: &str) -> bool {
    match literal_address(host) {
        Some(address) => address.is_loopback(),
        None => normalized(host) == "localhost",
    }
}

fn never_allowed(host: &str) -> Error {
    Error::NotAllowed(format!(
        "Host {host} is at a link-local, cloud metadata or reserved address, \
         which not even NUNATAK_ALLOW_HOSTS can allow"
    ))
}

fn is_host_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    !name.is_empty() && name.bytes().all(is_allowed)
}

fn normalized(host: &str) -> String {
    host.trim_end_matches('.').to_ascii_lowercase()
}

/// Reads a host as an IP address, with or without the brackets that a URL puts around IPv6.
fn literal_address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']', '.']).parse().ok()
}

/// Returns the IPv4 address inside an IPv4-mapped, IPv4-compatible, NAT64 or 6to4 address, since
/// that is where a connection would end up. Any other address is returned as it is.
fn embedded_ipv4(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else {
        return address;
    };
    let v4 = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into();
    match v6.segments() {
        _ if v6 == Ipv6Addr::LOCALHOST => address,
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => v4(high, low),
        _ => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowing(list: &str) -> AllowedHosts {
        AllowedHosts::parse(
            &list
                .split_whitespace()
                .map(String::from)
                .collect::<Vec<_>>(),
        )
        .unwrap()
    }

    fn passes(hosts: &AllowedHosts, host: &str, address: &str) -> bool {
        hosts.check_address(host, address.parse().unwrap()).is_ok()
    }

    #[test]
    fn every_range_in_the_lists_parses() {
        assert_eq!((NEVER.len(), INTERNAL.len()), (13, 12));
    }

    #[test]
    fn metadata_addresses_are_refused_in_every_spelling_whatever_is_allowed() {
        let everything = allowing("0.0.0.0/0 ::/0 store metadata.google.internal");
        let addresses = "169.254.169.254 169.254.170.2 fe80::1 fd00:ec2::254 100.100.100.200 \
                         168.63.129.16 0.0.0.0 :: ::ffff:169.254.169.254 ::169.254.169.254 \
                         64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::1";
        for address in addresses.split_whitespace() {
            assert!(
                !passes(&everything, "store", address) && everything.check_host(address).is_err(),
                "{address}"
            );
        }
        assert!(everything.check_host("Metadata.Google.Internal.").is_err());
    }

    #[test]
    fn internal_addresses_need_to_be_listed() {
        let none = allowing("");
        let some = allowing("10.1.0.0/16 ::1 MinIO *.corp.example");
        for address in [
            "127.0.0.1",
            "10.1.2.3",
            "172.31.0.1",
            "192.168.0.1",
            "100.64.0.1",
            "::1",
            "fd12::1",
            "::ffff:10.0.0.1",
        ] {
            let refusal = none
                .check_address("store", address.parse().unwrap())
                .unwrap_err();
            assert!(
                refusal.to_string().contains("NUNATAK_ALLOW_HOSTS"),
                "{address}"
            );
        }
        assert!(passes(&none, "store", "203.0.113.7") && passes(&none, "store", "172.32.0.1"));
        assert!(
            passes(&some, "store", "10.1.2.3")
                && passes(&some, "store", "::ffff:10.1.2.3")
                && passes(&some, "[::1]", "::1")
        );
        assert!(passes(&some, "minio", "10.9.9.9") && passes(&some, "s3.corp.example", "10.9.9.9"));
        assert!(
            !passes(&some, "store", "10.2.0.1") && !passes(&some, "evilcorp.example", "10.9.9.9")
        );
    }

    #[test]
    fn an_entry_with_a_port_or_scheme_is_refused() {
        for entry in ["minio:9000", "http://minio", "*", "10.0.0.0/33"] {
            assert!(AllowedHosts::parse(&[entry.into()]).is_err(), "{entry}");
        }
    }
}
