//! Azure Data Lake Storage and Blob Storage, both through the Blob API.
//!
//! The server acts with the catalog's account key, with the catalog's client id and secret, or else
//! with its own identity from the environment. It vends shared access signatures (SAS), which it
//! signs itself, with either the account key or a *user delegation key* that it fetches from Azure.
//!
//! A SAS can be confined to a directory only on an account with a hierarchical namespace. On any
//! other account it reaches the whole container, so nothing is vended there unless the catalog's
//! settings accept that.

mod sas;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::management::{AzureConfig, StorageKeys};
use object_store::ObjectStore;
use object_store::azure::{AzureCredential, AzureCredentialProvider, MicrosoftAzureBuilder};
use reqwest::{Method, Url};
use sas::{DelegationKey, Sas, Signer};

use crate::cloud::{Cloud, check_token, named_keys, retries, unusable};
use crate::expiring::{CredentialCache, Expires};
use crate::http::{base, parse_endpoint};
use crate::{Environment, Error, GuardedHttp, Location, Result, Scope};

const PUBLIC_CLOUD_DOMAIN: &str = "core.windows.net";
/// Azure's own domains, which may receive a token without the operator listing them.
const AZURE_DOMAINS: [&str; 3] = [
    PUBLIC_CLOUD_DOMAIN,
    "core.chinacloudapi.cn",
    "core.usgovcloudapi.net",
];
const SAS_TOKEN: &str = "adls.sas-token";
/// A signature is valid from this long ago, in case Azure's clock is behind the server's.
const CLOCK_SKEW: Duration = Duration::from_secs(300);
const CACHED_ACCOUNTS: usize = 100;

pub(crate) struct Azure {
    config: AzureConfig,
    endpoint: Option<Url>,
    account_key: Option<String>,
    /// Whether `identity` is the server's own, rather than from the catalog's keys.
    is_ambient: bool,
    identity: AzureCredentialProvider,
    /// The user delegation keys, keyed by the account's address.
    delegation_keys: CredentialCache<Url, DelegationKey>,
    http: GuardedHttp,
    credential_lifetime: Duration,
}

/// The parts of a location's root, `abfss://container@account.dfs.domain`.
struct ContainerAddress<'a> {
    container: &'a str,
    account: &'a str,
    domain: &'a str,
}

impl<'a> ContainerAddress<'a> {
    fn of(location: &'a Location) -> Result<Self> {
        location.require_scheme("abfss", "AZURE")?;
        let invalid = || Error::invalid(location, "it names no storage account");
        let (container, host) = location.authority().split_once('@').ok_or_else(invalid)?;
        let (account, domain) = host.split_once(".dfs.").ok_or_else(invalid)?;
        Ok(Self {
            container,
            account,
            domain,
        })
    }
}

impl Azure {
    pub fn new(
        config: &AzureConfig,
        keys: &StorageKeys,
        environment: &Environment,
    ) -> Result<Self> {
        let http = environment.http.clone();
        let tenant = config
            .tenant_id
            .as_deref()
            .ok_or_else(|| Error::InvalidSetting("Azure storage needs a tenantId".into()))?;
        check_token("tenantId", Some(tenant), "-._")?;
        let [account_key, client_id, client_secret] =
            named_keys(keys, ["accountKey", "clientId", "clientSecret"])?;
        let builder = MicrosoftAzureBuilder::new()
            .with_retry(retries())
            .with_http_connector(http.clone());
        let builder = match (&account_key, client_id, client_secret) {
            // The operator's own credential chain may use the instance's metadata service, so it
            // does not go through the guard.
            (None, None, None) => MicrosoftAzureBuilder::from_env().with_retry(retries()),
            (Some(key), None, None) => builder.with_access_key(key),
            (None, Some(id), Some(secret)) => {
                let authority = config
                    .authority_host
                    .as_deref()
                    .unwrap_or("https://login.microsoftonline.com");
                builder
                    .with_authority_host(base(&http.endpoint("authorityHost", authority)?))
                    .with_client_secret_authorization(id, secret, tenant)
            }
            _ => {
                return Err(Error::InvalidSetting(
                    "credentials needs either accountKey, or clientId and clientSecret".into(),
                ));
            }
        };
        // `object_store` makes a credential provider only as part of a store, so a store is built
        // and never used. Its error is not passed on, because it may quote the key.
        let store = builder
            .with_account("unused")
            .with_container_name("unused")
            .build();
        let store = store.map_err(|_| {
            Error::InvalidSetting(
                "The Azure credentials are not valid; an accountKey is base64".into(),
            )
        })?;
        Ok(Self {
            config: config.clone(),
            endpoint: config
                .endpoint
                .as_ref()
                .map(|endpoint| http.endpoint("endpoint", endpoint))
                .transpose()?,
            account_key,
            is_ambient: keys.is_empty(),
            identity: Arc::clone(store.credentials()),
            delegation_keys: CredentialCache::new(CACHED_ACCOUNTS),
            http,
            credential_lifetime: environment.credential_lifetime,
        })
    }

    /// Returns the Blob address of an account, provided that it may receive the catalog's tokens.
    fn account_url(&self, address: &ContainerAddress<'_>) -> Result<Url> {
        let url = match &self.endpoint {
            Some(endpoint) => endpoint.clone(),
            None => parse_endpoint(
                "the storage account",
                &format!("https://{}.blob.{}", address.account, address.domain),
            )?,
        };
        // A custom endpoint may receive a token that comes from the catalog's own keys, but not one
        // of the server's identity. A location, unlike an endpoint, can be changed without giving
        // the keys again, so it must not be able to send any token outside Azure's domains.
        let needs_listing = if self.endpoint.is_some() {
            self.is_ambient
        } else {
            !AZURE_DOMAINS.contains(&address.domain)
        };
        if needs_listing {
            self.http.require_listed(&url)?;
        }
        Ok(url)
    }

    /// Asks Azure for a key with which to make signatures on behalf of the server's identity.
    async fn fetch_delegation_key(&self, account: &Url) -> Result<Expires<DelegationKey>> {
        const SERVICE: &str = "Azure's Get User Delegation Key";
        let credential = self
            .identity
            .get_credential()
            .await
            .map_err(|error| Error::from_store("Azure's login", &error))?;
        let AzureCredential::BearerToken(token) = credential.as_ref() else {
            return Err(Error::failed(
                SERVICE,
                "it needs an Entra ID identity, and the server has only a key or a SAS",
            ));
        };
        // The key is cached for half its life, and must outlast the last signature made with it.
        let start = Utc::now() - CLOCK_SKEW;
        let expiry = Utc::now() + self.credential_lifetime * 3;
        let body = format!(
            "<?xml version=\"1.0\" encoding=\"utf-8\"?>\
             <KeyInfo><Start>{}</Start><Expiry>{}</Expiry></KeyInfo>",
            sas::timestamp(start),
            sas::timestamp(expiry)
        );
        let mut url = parse_endpoint("endpoint", &format!("{}/", base(account)))?;
        url.set_query(Some("restype=service&comp=userdelegationkey"));
        let request = self
            .http
            .request(Method::POST, url)?
            .bearer_auth(token)
            .header("x-ms-version", sas::VERSION)
            .header("content-type", "application/xml")
            .body(body);
        let xml = GuardedHttp::call(SERVICE, request).await?;
        let key = quick_xml::de::from_str(xml.trim_start_matches('\u{feff}'))
            .map_err(|_| Error::failed(SERVICE, "its reply holds no key"))?;
        Ok(Expires { value: key, expiry })
    }

    /// Signs a SAS with the account key if the catalog has one, and otherwise with a user
    /// delegation key.
    async fn sign(&self, address: &ContainerAddress<'_>, sas: &Sas<'_>) -> Result<String> {
        if let Some(key) = &self.account_key {
            return sas.sign(&Signer::Account(key));
        }
        let account = self.account_url(address)?;
        let fetch = self.fetch_delegation_key(&account);
        let key = self.delegation_keys.get(&account, fetch).await?;
        sas.sign(&Signer::Delegation(&key.value))
    }

    /// Returns the client settings that carry a SAS token.
    fn vended_config(
        &self,
        address: &ContainerAddress<'_>,
        token: &str,
        expiry: DateTime<Utc>,
    ) -> StringMap {
        let ContainerAddress {
            account, domain, ..
        } = *address;
        let dfs_host = format!("{account}.dfs.{domain}");
        let blob_host = format!("{account}.blob.{domain}");

        // PyIceberg reads the token under its plain name. Java looks it up by host or by account,
        // depending on its version.
        let mut config = StringMap::new();
        config.insert(SAS_TOKEN.into(), token.into());
        config.insert("adls.account-name".into(), account.into());
        let expiry_ms = (expiry.timestamp() * 1000).to_string();
        for name in [&dfs_host, &blob_host, account] {
            config.insert(format!("{SAS_TOKEN}.{name}"), token.into());
            config.insert(
                format!("{SAS_TOKEN}-expires-at-ms.{name}"),
                expiry_ms.clone(),
            );
        }

        // Clients assume that an account is in the public cloud, unless they are told otherwise.
        if domain != PUBLIC_CLOUD_DOMAIN {
            config.insert("adls.account-host".into(), blob_host.clone());
            config.insert(
                "adls.blob-storage-authority".into(),
                format!(".blob.{domain}"),
            );
            config.insert(
                "adls.dfs-storage-authority".into(),
                format!(".dfs.{domain}"),
            );
        }
        if let Some(endpoint) = &self.endpoint {
            for host in [dfs_host, blob_host] {
                config.insert(
                    format!("adls.connection-string.{host}"),
                    base(endpoint).into(),
                );
            }
        }
        config
    }
}

#[async_trait]
impl Cloud for Azure {
    fn check_location(&self, location: &Location) -> Result<()> {
        // This refuses an account that may not receive the catalog's tokens.
        self.account_url(&ContainerAddress::of(location)?)?;
        Ok(())
    }

    fn acts_with(&self, vended: &StringMap) -> bool {
        vended.contains_key(SAS_TOKEN)
    }

    fn open(
        self: Arc<Self>,
        location: &Location,
        vended: Option<&StringMap>,
    ) -> Result<Arc<dyn ObjectStore>> {
        let address = ContainerAddress::of(location)?;
        let builder = MicrosoftAzureBuilder::new()
            .with_account(address.account)
            .with_container_name(address.container)
            .with_endpoint(base(&self.account_url(&address)?).to_owned())
            .with_retry(retries())
            .with_http_connector(self.http.clone());
        let builder = match vended.and_then(|config| config.get(SAS_TOKEN)) {
            Some(token) => {
                let pairs: Vec<_> = form_urlencoded::parse(token.as_bytes())
                    .into_owned()
                    .collect();
                builder.with_sas_authorization(pairs)
            }
            None => builder.with_credentials(Arc::clone(&self.identity)),
        };
        Ok(Arc::new(builder.build().map_err(unusable)?))
    }

    fn deletes_per_request(&self) -> usize {
        256
    }

    fn client_config(&self) -> StringMap {
        StringMap::new()
    }

    fn obstacle_to_vending(&self) -> Option<&'static str> {
        if self.confines_to_folders() || self.config.allow_container_scope == Some(true) {
            return None;
        }
        Some(
            "on an account that is not hierarchical, a SAS reaches the whole container; \
             set allowContainerScope to accept that",
        )
    }

    fn confines_to_folders(&self) -> bool {
        self.config.hierarchical == Some(true)
    }

    /// A signature covers one directory or one container, so a table may get several.
    async fn vend(&self, scope: &Scope) -> Result<Expires<Vec<StorageCredential>>> {
        let start = Utc::now() - CLOCK_SKEW;
        let expiry = Utc::now() + self.credential_lifetime;
        let mut credentials = Vec::new();
        let mut seen = BTreeSet::new();
        for folder in &scope.folders {
            let directory = if self.confines_to_folders() && !folder.key().is_empty() {
                Some(folder.key())
            } else {
                None
            };
            // Folders in one container share a signature, if that covers the whole container.
            if !seen.insert((folder.root(), directory)) {
                continue;
            }
            let address = ContainerAddress::of(folder)?;
            let sas = Sas {
                account: address.account,
                container: address.container,
                directory,
                access: scope.access,
                start,
                expiry,
            };
            let token = self.sign(&address, &sas).await?;
            let config = self.vended_config(&address, &token, expiry);
            let prefix = if directory.is_some() {
                folder.as_str()
            } else {
                folder.root()
            };
            credentials.push(StorageCredential {
                prefix: prefix.to_owned(),
                config,
            });
        }
        Ok(Expires {
            value: credentials,
            expiry,
        })
    }

    fn refresh_property(&self) -> &'static str {
        "adls.refresh-credentials-endpoint"
    }

    fn permissions_hint(&self) -> &'static str {
        "Check that the container exists, and that the identity has the role Storage Blob Data \
         Contributor on it."
    }

    fn vending_hint(&self) -> &'static str {
        "Check that the identity has the role Storage Blob Delegator on the account, and that \
         hierarchical is set only if the account has a hierarchical namespace."
    }
}
