//! Azure Data Lake Storage and Blob Storage, both through the Blob API.
//!
//! The server acts with the catalog's account key, with the catalog's client id and secret, or else
//! with its own identity from the environment. It vends shared access signatures (SAS), which it
//! signs itself, with either the account key or a *user delegation key* that it fetches from Azure.
//!
//! A SAS can be confined to a directory only on an account with a hierarchical namespace. On any
//! other account it reaches the whole container, so nothing is vended there unless the catalog's
//! settings accept that.

mod address;
mod directories;
mod login;
mod sas;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use address::{AZURE_DOMAINS, ContainerAddress, PUBLIC_CLOUD_DOMAIN};
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use login::Login;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::management::{AzureConfig, StorageKeys};
use object_store::ObjectStore;
use object_store::azure::{AzureCredential, MicrosoftAzureBuilder};
use reqwest::{Method, Url};
use sas::{DelegationKey, Sas, Signer};

use crate::cloud::{Cloud, Identity, Provider, named_keys, retries, unusable};
use crate::expiring::{CredentialCache, Expires};
use crate::http::{base, parse_endpoint};
use crate::vending::RENEWAL_MARGIN;
use crate::{Environment, Error, GuardedHttp, Location, Result, Scope, token_service};

const SAS_TOKEN: &str = "adls.sas-token";
/// A signature is valid from this long ago, in case Azure's clock is behind the server's.
const CLOCK_SKEW: Duration = Duration::from_secs(300);
/// OneLake lets a key last at most this long, and no longer than the token that asks for it.
const ONELAKE_LIMIT: Duration = Duration::from_hours(1);
const CACHED_ACCOUNTS: usize = 100;

pub(crate) struct Azure {
    config: AzureConfig,
    endpoint: Option<Url>,
    account_key: Option<String>,
    /// Whether `login` is the server's own, rather than from the catalog's keys.
    is_ambient: bool,
    login: Arc<Login>,
    /// The user delegation keys, keyed by the account's address.
    delegation_keys: CredentialCache<Url, DelegationKey>,
    http: GuardedHttp,
    credential_lifetime: Duration,
}

impl Azure {
    pub fn new(
        config: &AzureConfig,
        keys: &StorageKeys,
        environment: &Environment,
    ) -> Result<Self> {
        let http = environment.http.clone();
        let [account_key, client_id, client_secret] =
            named_keys(keys, ["accountKey", "clientId", "clientSecret"])?;
        let login = Login::new(
            config,
            account_key.as_deref(),
            client_id,
            client_secret,
            &http,
        )?;
        Ok(Self {
            config: config.clone(),
            endpoint: config
                .endpoint
                .as_ref()
                .map(|endpoint| http.endpoint("endpoint", endpoint))
                .transpose()?,
            account_key,
            is_ambient: keys.is_empty(),
            login: Arc::new(login),
            delegation_keys: CredentialCache::with_margin(CACHED_ACCOUNTS, RENEWAL_MARGIN),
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
                &format!("https://{}", address.host("blob")),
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
    async fn fetch_delegation_key(
        &self,
        account: &Url,
        is_onelake: bool,
    ) -> Result<Expires<DelegationKey>> {
        const SERVICE: &str = "Azure's Get User Delegation Key";
        let credential = self.login.credential().await?;
        let AzureCredential::BearerToken(token) = credential.as_ref() else {
            return Err(Error::failed(
                SERVICE,
                "it needs an Entra ID identity, and the server has only a key or a SAS",
            ));
        };
        // The key is cached for half its life, and must outlast the last signature made with it.
        let start = Utc::now() - CLOCK_SKEW;
        let mut expiry = Utc::now() + self.credential_lifetime * 3;
        if is_onelake {
            let limits = [Some(start + ONELAKE_LIMIT), login::expiry_of(token)];
            expiry = limits.into_iter().flatten().fold(expiry, DateTime::min);
        }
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
        let xml = token_service::call(SERVICE, request).await?;
        let key = quick_xml::de::from_str(xml.trim_start_matches('\u{feff}'))
            .map_err(|_| Error::failed(SERVICE, "its reply holds no key"))?;
        Ok(Expires { value: key, expiry })
    }

    /// Signs a SAS with the account key if the catalog has one, and otherwise with a user
    /// delegation key. The SAS ends early if that key does.
    async fn sign(&self, address: &ContainerAddress<'_>, sas: Sas<'_>) -> Result<Expires<String>> {
        if let Some(key) = &self.account_key {
            return Ok(Expires {
                value: sas.sign(&Signer::Account(key))?,
                expiry: sas.expiry,
            });
        }
        let account = self.account_url(address)?;
        let fetch = || self.fetch_delegation_key(&account, address.is_onelake());
        let key = self.delegation_keys.get(&account, fetch).await?;
        let expiry = sas.expiry.min(key.expiry);
        let value = Sas { expiry, ..sas }.sign(&Signer::Delegation(&key.value))?;
        Ok(Expires { value, expiry })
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
        let dfs_host = address.host("dfs");
        let blob_host = address.host("blob");

        // PyIceberg reads the token under its plain name. Java looks it up by host or by account,
        // depending on its version.
        let mut config = StringMap::new();
        config.insert(SAS_TOKEN.into(), token.into());
        config.insert("adls.account-name".into(), account.into());
        let expiry_ms = (expiry.timestamp() * 1000).to_string();
        let mut names = vec![dfs_host.as_str(), &blob_host];
        // DuckDB takes any one of these names, and looks for a bare account in the public cloud.
        if domain == PUBLIC_CLOUD_DOMAIN {
            names.push(account);
        }
        for name in names {
            config.insert(format!("{SAS_TOKEN}.{name}"), token.into());
            config.insert(
                format!("{SAS_TOKEN}-expires-at-ms.{name}"),
                expiry_ms.clone(),
            );
        }

        // Clients assume that an account is in the public cloud, unless they are told otherwise.
        if domain != PUBLIC_CLOUD_DOMAIN {
            config.insert("adls.account-host".into(), blob_host.clone());
            for (service, host) in [("blob", &blob_host), ("dfs", &dfs_host)] {
                // PyArrow puts the account's name before an authority that starts with a dot.
                let authority = host.strip_prefix(account).unwrap_or(host);
                config.insert(
                    format!("adls.{service}-storage-authority"),
                    authority.into(),
                );
            }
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
            None => builder.with_credentials(Arc::new(Provider(Arc::clone(&self.login)))),
        };
        Ok(Arc::new(builder.build().map_err(unusable)?))
    }

    fn deletes_per_request(&self) -> usize {
        256
    }

    async fn remove_empty_folders(self: Arc<Self>, folder: &Location) -> Result<()> {
        let store = Arc::clone(&self).open(folder, None)?;
        self.remove_empty_directories(store.as_ref(), folder).await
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
        let mut expiry = Utc::now() + self.credential_lifetime;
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
            let token = self.sign(&address, sas).await?;
            expiry = token.expiry;
            let config = self.vended_config(&address, &token.value, expiry);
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
