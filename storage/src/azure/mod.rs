//! Azure Data Lake Storage and Blob Storage, both through the Blob API.

mod sas;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chrono::Utc;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::management::{AzureConfig, StorageKeys};
use object_store::ObjectStore;
use object_store::azure::{AzureCredential, AzureCredentialProvider, MicrosoftAzureBuilder};
use reqwest::{Method, Url};
use sas::{DelegationKey, Sas, Signer};

use crate::cloud::{Cloud, check_token, named_keys, retries, string_map, unusable};
use crate::expiring::{Expires, Expiring};
use crate::http::{base, parse_endpoint};
use crate::{Environment, Error, GuardedHttp, Location, Result, Scope};

/// The domains to which a token may go without the operator's say.
const AZURE_DOMAINS: [&str; 3] = [
    "core.windows.net",
    "core.chinacloudapi.cn",
    "core.usgovcloudapi.net",
];
const SAS_TOKEN: &str = "adls.sas-token";
/// Signatures start this long ago, for the sake of clocks that are behind.
const CLOCK_SKEW: Duration = Duration::from_secs(300);
const CACHED_ACCOUNTS: usize = 100;

pub(crate) struct Azure {
    config: AzureConfig,
    endpoint: Option<Url>,
    account_key: Option<String>,
    /// Whether `identity` is the server's own, rather than from the catalog's keys.
    is_ambient: bool,
    identity: AzureCredentialProvider,
    /// By the account's address.
    delegation_keys: Expiring<Url, DelegationKey>,
    http: GuardedHttp,
    credential_lifetime: Duration,
}

/// The parts of `abfss://container@account.dfs.domain`.
struct Place<'a> {
    container: &'a str,
    account: &'a str,
    domain: &'a str,
}

impl<'a> Place<'a> {
    fn of(location: &'a Location) -> Result<Self> {
        location.require_scheme("abfss", "AZURE")?;
        let parts = location
            .authority()
            .split_once('@')
            .and_then(|(container, host)| Some((container, host.split_once(".dfs.")?)));
        let (container, (account, domain)) =
            parts.ok_or_else(|| Error::invalid(location, "it names no storage account"))?;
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
            // The operator's own chain may use the instance's metadata service, so it is not guarded.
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
        // `object_store` makes a credential provider only as part of a store. The error may quote the key.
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
            delegation_keys: Expiring::new(CACHED_ACCOUNTS),
            http,
            credential_lifetime: environment.credential_lifetime,
        })
    }

    fn account_url(&self, place: &Place<'_>) -> Result<Url> {
        let usual = || {
            parse_endpoint(
                "the storage account",
                &format!("https://{}.blob.{}", place.account, place.domain),
            )
        };
        let url = self.endpoint.clone().map_or_else(usual, Ok)?;
        // A location can be changed without giving the keys again, so it alone must not lead a token astray.
        let needs_listing = if self.endpoint.is_some() {
            self.is_ambient
        } else {
            !AZURE_DOMAINS.contains(&place.domain)
        };
        if needs_listing {
            self.http.require_listed(&url)?;
        }
        Ok(url)
    }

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
        // The key is used for half its life, and must outlast the last signature made with it.
        let start = Utc::now() - CLOCK_SKEW;
        let expiry = Utc::now() + self.credential_lifetime * 3;
        let body = format!(
            r#"<?xml version="1.0" encoding="utf-8"?><KeyInfo><Start>{}</Start><Expiry>{}</Expiry></KeyInfo>"#,
            sas::timestamp(start),
            sas::timestamp(expiry)
        );
        let mut url = parse_endpoint("endpoint", &format!("{}/", base(account)))?;
        url.set_query(Some("restype=service&comp=userdelegationkey"));
        let request = self
            .http
            .request(Method::POST, url)?
            .bearer_auth(token)
            .header("x-ms-version", sas::VERSION);
        let xml = GuardedHttp::call(
            SERVICE,
            request.header("content-type", "application/xml").body(body),
        )
        .await?;
        let key = quick_xml::de::from_str(xml.trim_start_matches('\u{feff}'));
        Ok(Expires(
            key.map_err(|_| Error::failed(SERVICE, "its reply holds no key"))?,
            expiry,
        ))
    }

    /// Tells clients where an account is, unless that is the public cloud, which they assume.
    fn whereabouts(
        &self,
        Place {
            account, domain, ..
        }: &Place<'_>,
    ) -> StringMap {
        let in_other_cloud = |value: String| (*domain != AZURE_DOMAINS[0]).then_some(value);
        let endpoint = self.endpoint.as_ref().map(|url| base(url).to_owned());
        string_map([
            (
                "adls.account-host",
                in_other_cloud(format!("{account}.blob.{domain}")),
            ),
            (
                "adls.blob-storage-authority",
                in_other_cloud(format!(".blob.{domain}")),
            ),
            (
                "adls.dfs-storage-authority",
                in_other_cloud(format!(".dfs.{domain}")),
            ),
            (
                &format!("adls.connection-string.{account}.dfs.{domain}"),
                endpoint.clone(),
            ),
            (
                &format!("adls.connection-string.{account}.blob.{domain}"),
                endpoint,
            ),
        ])
    }

    async fn sign(&self, place: &Place<'_>, sas: &Sas<'_>) -> Result<String> {
        if let Some(key) = &self.account_key {
            return sas.sign(&Signer::Account(key));
        }
        let account = self.account_url(place)?;
        sas.sign(&Signer::Delegation(
            &self
                .delegation_keys
                .get(&account, self.fetch_delegation_key(&account))
                .await?
                .0,
        ))
    }
}

#[async_trait]
impl Cloud for Azure {
    fn check_location(&self, location: &Location) -> Result<()> {
        self.account_url(&Place::of(location)?).map(drop)
    }

    fn open(
        self: Arc<Self>,
        location: &Location,
        vended: Option<&StringMap>,
    ) -> Result<Arc<dyn ObjectStore>> {
        let place = Place::of(location)?;
        let builder = MicrosoftAzureBuilder::new()
            .with_account(place.account)
            .with_container_name(place.container)
            .with_endpoint(base(&self.account_url(&place)?).to_owned())
            .with_retry(retries())
            .with_http_connector(self.http.clone());
        let builder = match vended.and_then(|config| config.get(SAS_TOKEN)) {
            Some(token) => builder.with_sas_authorization(
                form_urlencoded::parse(token.as_bytes())
                    .into_owned()
                    .collect::<Vec<_>>(),
            ),
            None => builder.with_credentials(Arc::clone(&self.identity)),
        };
        Ok(Arc::new(builder.build().map_err(unusable)?))
    }

    fn client_config(&self) -> StringMap {
        StringMap::new()
    }

    fn obstacle_to_vending(&self) -> Option<&'static str> {
        let allowed = self.confines_to_folders() || self.config.allow_container_scope == Some(true);
        (!allowed).then_some(
            "on an account that is not hierarchical, a SAS reaches the whole container; set allowContainerScope to accept that",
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
            let directory =
                Some(folder.key()).filter(|key| self.confines_to_folders() && !key.is_empty());
            if !seen.insert((folder.root(), directory)) {
                continue;
            }
            let place @ Place {
                container,
                account,
                domain,
            } = Place::of(folder)?;
            let token = self
                .sign(
                    &place,
                    &Sas {
                        account,
                        container,
                        directory,
                        access: scope.access,
                        start,
                        expiry,
                    },
                )
                .await?;
            // Java looks the token up by host or by account, depending on its version, and PyIceberg by neither.
            let mut config = string_map([
                (SAS_TOKEN, Some(token.clone())),
                ("adls.account-name", Some(account.into())),
            ]);
            for name in [
                format!("{account}.dfs.{domain}"),
                format!("{account}.blob.{domain}"),
                account.to_owned(),
            ] {
                config.insert(format!("{SAS_TOKEN}.{name}"), token.clone());
                config.insert(
                    format!("{SAS_TOKEN}-expires-at-ms.{name}"),
                    (expiry.timestamp() * 1000).to_string(),
                );
            }
            config.extend(self.whereabouts(&place));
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
        Ok(Expires(credentials, expiry))
    }

    fn refresh_property(&self) -> &'static str {
        "adls.refresh-credentials-endpoint"
    }

    fn permissions_hint(&self) -> &'static str {
        "Check that the container exists, and that the identity has the role Storage Blob Data Contributor on it."
    }

    fn vending_hint(&self) -> &'static str {
        "Check that the identity has the role Storage Blob Delegator on the account, and that hierarchical is set \
         only if the account has a hierarchical namespace."
    }
}
