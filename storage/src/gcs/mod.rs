//! Google Cloud Storage.
//!
//! The server acts with an OAuth token of its [`GoogleIdentity`]. To vend a credential, it has
//! Google's token service *downscope* such a token: the token is exchanged for one that a
//! credential access boundary (`boundary`) confines to a table's folders. The calls to Google are
//! in `tokens`.

mod boundary;
mod chain;
mod external_account;
mod identity;
mod tokens;

use std::sync::Arc;

use async_trait::async_trait;
pub use identity::GoogleIdentity;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::management::{GcsConfig, StorageKeys};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::{ObjectStore, StaticCredentialProvider};
use reqwest::Url;

use crate::cloud::{Cloud, Identity, Provider, check_token, retries, string_map, unusable};
use crate::expiring::Expires;
use crate::http::{base, parse_endpoint};
use crate::lifetime::Lifetime;
use crate::{Environment, GuardedHttp, Location, Result, Scope};

const OAUTH_TOKEN: &str = "gcs.oauth2.token";

pub(crate) struct Gcs {
    identity: GoogleIdentity,
    endpoint: Url,
    has_custom_endpoint: bool,
    /// The address at which tokens are downscoped.
    exchange_url: Url,
    http: GuardedHttp,
    lifetime: Lifetime,
}

impl Gcs {
    pub fn new(config: &GcsConfig, keys: &StorageKeys, environment: &Environment) -> Result<Self> {
        let http = environment.http.clone();
        // Polaris's manual writes the account as a member of an IAM policy.
        let account = config.gcs_service_account.as_deref();
        let account = account.map(|account| account.trim_start_matches("serviceAccount:"));
        check_token("gcsServiceAccount", account, "-._@")?;
        let address = |setting: &str, given: &Option<String>, usual: &str, path: &str| {
            let url = http.endpoint(setting, given.as_deref().unwrap_or(usual))?;
            // Without the catalog's own keys, a custom address would receive a token of the
            // server's own identity.
            if given.is_some() && keys.is_empty() {
                http.require_listed(&url)?;
            }
            parse_endpoint(setting, &format!("{}{path}", base(&url)))
        };
        let impersonation = account.map(|account| {
            let path = format!("/v1/projects/-/serviceAccounts/{account}:generateAccessToken");
            address(
                "iamEndpoint",
                &config.iam_endpoint,
                "https://iamcredentials.googleapis.com",
                &path,
            )
        });
        Ok(Self {
            endpoint: address(
                "endpoint",
                &config.endpoint,
                "https://storage.googleapis.com",
                "",
            )?,
            has_custom_endpoint: config.endpoint.is_some(),
            exchange_url: address(
                "stsEndpoint",
                &config.sts_endpoint,
                "https://sts.googleapis.com",
                "/v1/token",
            )?,
            identity: GoogleIdentity::new(keys, impersonation.transpose()?, http.clone())?,
            http,
            lifetime: Lifetime::new(environment.credential_lifetime),
        })
    }
}

#[async_trait]
impl Identity for Gcs {
    type Credential = GcpCredential;

    async fn credential(&self) -> Result<Arc<GcpCredential>> {
        Ok(Arc::new(GcpCredential {
            bearer: self.identity.token().await?,
        }))
    }
}

#[async_trait]
impl Cloud for Gcs {
    fn check_location(&self, location: &Location) -> Result<()> {
        location.require_scheme("gs", "GCS")
    }

    fn acts_with(&self, vended: &StringMap) -> bool {
        vended.contains_key(OAUTH_TOKEN)
    }

    fn open(
        self: Arc<Self>,
        location: &Location,
        vended: Option<&StringMap>,
    ) -> Result<Arc<dyn ObjectStore>> {
        let builder = GoogleCloudStorageBuilder::new()
            .with_bucket_name(location.authority())
            .with_base_url(base(&self.endpoint))
            .with_retry(retries())
            .with_http_connector(self.http.clone());
        let builder = match vended.and_then(|config| config.get(OAUTH_TOKEN)) {
            Some(token) => {
                let credential = GcpCredential {
                    bearer: token.clone(),
                };
                builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)))
            }
            None => builder.with_credentials(Arc::new(Provider(self))),
        };
        Ok(Arc::new(builder.build().map_err(unusable)?))
    }

    fn client_config(&self) -> StringMap {
        let mut config = StringMap::new();
        if self.has_custom_endpoint {
            config.insert("gcs.service.host".into(), base(&self.endpoint).to_owned());
        }
        config
    }

    fn obstacle_to_vending(&self) -> Option<&'static str> {
        None
    }

    async fn vend(&self, scope: &Scope) -> Result<Expires<Vec<StorageCredential>>> {
        let boundary = boundary::access_boundary(scope)?;
        // A downscoped token lasts only as long as its source, so the source must be a new token.
        let log_in = |lifetime| self.identity.fresh_token(lifetime);
        let source = self.lifetime.granting(log_in).await?;
        let Expires {
            value: token,
            expiry,
        } = tokens::downscope(&self.http, &self.exchange_url, &source, &boundary).await?;
        let config = string_map([
            (OAUTH_TOKEN, Some(token)),
            (
                "gcs.oauth2.token-expires-at",
                Some(expiry.timestamp_millis().to_string()),
            ),
        ]);
        let credential = StorageCredential {
            prefix: scope.common_prefix(),
            config,
        };
        Ok(Expires {
            value: vec![credential],
            expiry,
        })
    }

    fn refresh_property(&self) -> &'static str {
        "gcs.oauth2.refresh-credentials-endpoint"
    }

    fn permissions_hint(&self) -> &'static str {
        "Check that the bucket exists, and that the service account has \
         roles/storage.objectUser on it. To impersonate gcsServiceAccount, the server's \
         identity needs roles/iam.serviceAccountTokenCreator on that account."
    }

    fn vending_hint(&self) -> &'static str {
        "Check that the bucket has uniform bucket-level access, which access boundaries need."
    }
}
