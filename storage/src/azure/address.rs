//! The parts of an Azure location's root, `abfss://container@account.dfs.domain`.

use crate::{Error, Location, Result};

pub(super) const PUBLIC_CLOUD_DOMAIN: &str = "core.windows.net";
const ONELAKE_DOMAIN: &str = "fabric.microsoft.com";
/// Microsoft's own domains, which may receive a token without the operator listing them.
pub(super) const AZURE_DOMAINS: [&str; 5] = [
    PUBLIC_CLOUD_DOMAIN,
    "storage.azure.net",
    "core.chinacloudapi.cn",
    "core.usgovcloudapi.net",
    ONELAKE_DOMAIN,
];

pub(super) struct ContainerAddress<'a> {
    pub container: &'a str,
    /// The account's name in signatures.
    pub account: &'a str,
    /// What comes before the service in a host name. It is the account's name, with its DNS zone
    /// or OneLake's region if the location has one.
    subdomain: &'a str,
    pub domain: &'a str,
}

impl<'a> ContainerAddress<'a> {
    pub fn of(location: &'a Location) -> Result<Self> {
        location.require_scheme("abfss", "AZURE")?;
        let invalid = || Error::invalid(location, "it names no storage account");
        let (container, host) = location.authority().split_once('@').ok_or_else(invalid)?;
        let (subdomain, domain) = host.split_once(".dfs.").ok_or_else(invalid)?;
        let account = match domain {
            ONELAKE_DOMAIN => "onelake",
            _ => subdomain.split('.').next().unwrap_or(subdomain),
        };
        Ok(Self {
            container,
            account,
            subdomain,
            domain,
        })
    }

    /// Returns the host of the account's service `blob` or `dfs`.
    pub fn host(&self, service: &str) -> String {
        format!("{}.{service}.{}", self.subdomain, self.domain)
    }

    pub fn is_onelake(&self) -> bool {
        self.domain == ONELAKE_DOMAIN
    }
}
