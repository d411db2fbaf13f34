//! Google Cloud Storage.

mod boundary;
mod identity;
mod tokens;

use std::sync::Arc;
use std::time::Duration;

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
use crate::{Environment, GuardedHttp, Location, Result, Scope};

const OAUTH_TOKEN: &str = "gcs.oauth2.token";

pub(crate) struct Gcs {
    identity: GoogleIdentity,
    endpoint: Url,
    has_custom_endpoint: bool,
    exchange_url: Url,
    http: GuardedHttp,
    credential_lifetime: Duration,
}

impl Gcs {
    pub fn new(config: &GcsConfig, keys: &StorageKeys, environment: &Environment) -> Result<Self> {
        let http = environment.http.clone();
        check_token(
            "gcsServiceAccount",
            config.gcs_service_account.as_deref(),
            "-._@",
        )?;
        let address = |setting: &str, given: &Option<String>, usual: &str, path: &str| {
            let url = http.endpoint(setting, given.as_deref().unwrap_or(usual))?;
            if given.is_some() && keys.is_empty() {
                http.require_listed(&url)?;
            }
            parse_endpoint(setting, &format!("{}{path}", base(&url)))
        };
        let impersonation = config.gcs_service_account.as_ref().map(|account| {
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
            credential_lifetime: environment.credential_lifetime,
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
        let builder =
            match vended.and_then(|config| config.get(OAUTH_TOKEN)).cloned() {
                Some(bearer) => builder.with_credentials(Arc::new(StaticCredentialProvider::new(
                    GcpCredential { bearer },
                ))),
                None => builder.with_credentials(Arc::new(Provider(self))),
            };
        Ok(Arc::new(builder.build().map_err(unusable)?))
    }

    fn client_config(&self) -> StringMap {
        string_map([(
            "gcs.service.host",
            self.has_custom_endpoint
                .then(|| base(&self.endpoint).to_owned()),
        )])
    }

    fn obstacle_to_vending(&self) -> Option<&'static str> {
        None
    }

    async fn vend(&self, scope: &Scope) -> Result<Expires<Vec<StorageCredential>>> {
        let boundary = boundary::access_boundary(scope)?;
        // From a fresh token, because the result lasts only as long as its source.
        let Expires(token, expiry) = tokens::downscope(
            &self.http,
            &self.exchange_url,
            &self.identity.fresh_token(self.credential_lifetime).await?,
            &boundary,
        )
        .await?;
        let config = string_map([
            (OAUTH_TOKEN, Some(token)),
            (
                "gcs.oauth2.token-expires-at",
                Some(expiry.timestamp_millis().to_string()),
            ),
        ]);
        Ok(Expires(
            vec![StorageCredential {
                prefix: scope.common_prefix(),
                config,
            }],
            expiry,
        ))
    }

    fn refresh_property(&self) -> &'static str {
        "gcs.oauth2.refresh-credentials-endpoint"
    }

    fn permissions_hint(&self) -> &'static str {
        "Check that the bucket exists, and that the service account has roles/storage.objectUser on it. To impersonate \
         gcsServiceAccount, the server's identity needs roles/iam.serviceAccountTokenCreator on that account."
    }

    fn vending_hint(&self) -> &'static str {
        "Check that the bucket has uniform bucket-level access, which access boundaries need."
    }
}
