//! Amazon S3 and compatible stores.

mod policy;
mod request;
mod signer;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::management::{S3Config, StorageKeys};
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::{ObjectStore, StaticCredentialProvider};
use reqwest::header::SERVER;
use reqwest::{Method, Url};

use crate::aws::{AwsIdentity, AwsRole, ambient_aws_region, aws_endpoint};
use crate::cloud::{Cloud, Identity, Provider, RequestSigner, retries, string_map, unusable};
use crate::expiring::Expires;
use crate::http::{base, parse_endpoint};
use crate::{Environment, Error, GuardedHttp, Location, Result, Scope};

const ACCESS_KEY_ID: &str = "s3.access-key-id";
const SECRET_ACCESS_KEY: &str = "s3.secret-access-key";
const SESSION_TOKEN: &str = "s3.session-token";

pub(crate) struct S3 {
    config: S3Config,
    region: String,
    /// What clients use. Amazon's own if the settings name none.
    endpoint: Url,
    /// What the server uses.
    internal_endpoint: Url,
    identity: AwsIdentity,
    is_seaweedfs: tokio::sync::OnceCell<bool>,
    http: GuardedHttp,
    credential_lifetime: Duration,
}

impl S3 {
    pub fn new(config: &S3Config, keys: &StorageKeys, environment: &Environment) -> Result<Self> {
        let http = environment.http.clone();
        let region = config
            .region
            .clone()
            .or_else(ambient_aws_region)
            .unwrap_or_else(|| "us-east-1".into());
        let usual_endpoint = aws_endpoint("s3", &region)?;
        let endpoint = config
            .endpoint
            .clone()
            .unwrap_or_else(|| usual_endpoint.into());
        let internal_endpoint = match &config.endpoint_internal {
            Some(internal) => http.endpoint("endpointInternal", internal)?,
            None => http.endpoint("endpoint", &endpoint)?,
        };
        let sts_endpoint = match &config.sts_endpoint {
            Some(sts) => Some(http.endpoint("stsEndpoint", sts)?),
            None => config
                .endpoint
                .as_ref()
                .or(config.endpoint_internal.as_ref())
                .map(|_| internal_endpoint.clone()),
        };
        let arn = config.role_arn.clone();
        let external_id = config.external_id.clone();
        let role = AwsRole {
            arn,
            external_id,
            sts_endpoint,
            ..AwsRole::default()
        };
        Ok(Self {
            config: config.clone(),
            identity: AwsIdentity::new(&region, keys, role, http.clone())?,
            region,
            endpoint: parse_endpoint("endpoint", &endpoint)?,
            internal_endpoint,
            is_seaweedfs: Default::default(),
            http,
            credential_lifetime: environment.credential_lifetime,
        })
    }

    fn has_sts(&self) -> bool {
        self.config.sts_unavailable != Some(true)
    }

    /// A bucket cannot be put in front of an IP address or a bare host name, whatever the settings say.
    fn is_path_style(&self, endpoint: &Url) -> bool {
        self.config.path_style_access == Some(true)
            || endpoint.domain().is_none_or(|domain| !domain.contains('.'))
    }

    /// Asks the store once. Even a refusal names the software.
    async fn is_seaweedfs(&self, scope: &Scope) -> Result<bool> {
        if self.config.endpoint.is_none() {
            return Ok(false);
        }
        let ask = || async {
            let bucket = scope
                .folders
                .first()
                .map_or("", |folder| folder.authority());
            let url = parse_endpoint(
                "endpoint",
                &format!("{}/{bucket}", base(&self.internal_endpoint)),
            )?;
            let reply = self.http.request(Method::HEAD, url)?.send().await;
            let reply =
                reply.map_err(|error| Error::from_transport("the store", &error.without_url()))?;
            if reply.status().is_server_error() {
                return Err(Error::failed(
                    "the store",
                    format!("it answered {}", reply.status()),
                ));
            }
            Ok(reply
                .headers()
                .get(SERVER)
                .is_some_and(|name| name.as_bytes().starts_with(b"SeaweedFS")))
        };
        self.is_seaweedfs.get_or_try_init(ask).await.copied()
    }

    /// Keys that reach only the scope.
    async fn narrowed_keys(&self, scope: &Scope) -> Result<Expires<Arc<AwsCredential>>> {
        let policy = policy::session_policy(
            &self.config,
            &self.region,
            scope,
            self.is_seaweedfs(scope).await?,
        )?;
        let session = format!("nunatak-{}", scope.principal);
        self.identity
            .assume_role(&session, Some(&policy), self.credential_lifetime)
            .await
    }
}

#[async_trait]
impl Identity for S3 {
    type Credential = AwsCredential;

    async fn credential(&self) -> Result<Arc<AwsCredential>> {
        if self.has_sts() {
            self.identity.keys().await
        } else {
            self.identity.base_keys().await
        }
    }
}

#[async_trait]
impl Cloud for S3 {
    fn check_location(&self, location: &Location) -> Result<()> {
        location.require_scheme("s3", "S3")
    }

    fn open(
        self: Arc<Self>,
        location: &Location,
        vended: Option<&StringMap>,
    ) -> Result<Arc<dyn ObjectStore>> {
        let bucket = location.authority();
        // A wildcard certificate does not cover a bucket name with dots.
        let in_host = !self.is_path_style(&self.internal_endpoint) && !bucket.contains('.');
        let mut endpoint = base(&self.internal_endpoint).to_owned();
        if in_host {
            endpoint = endpoint.replacen("://", &format!("://{bucket}."), 1);
        }
        let builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(&self.region)
            .with_endpoint(endpoint)
            .with_virtual_hosted_style_request(in_host)
            .with_retry(retries())
            .with_http_connector(self.http.clone());
        let builder = match vended {
            None => builder.with_credentials(Arc::new(Provider(self))),
            Some(config) => {
                let part = |key: &str| config.get(key).cloned();
                let key_id = part(ACCESS_KEY_ID).unwrap_or_default();
                let secret_key = part(SECRET_ACCESS_KEY).unwrap_or_default();
                let keys = AwsCredential {
                    key_id,
                    secret_key,
                    token: part(SESSION_TOKEN),
                };
                builder.with_credentials(Arc::new(StaticCredentialProvider::new(keys)))
            }
        };
        Ok(Arc::new(builder.build().map_err(unusable)?))
    }

    fn client_config(&self) -> StringMap {
        string_map([
            ("client.region", Some(self.region.clone())),
            ("s3.region", Some(self.region.clone())),
            (
                "s3.endpoint",
                self.config
                    .endpoint
                    .as_ref()
                    .map(|_| base(&self.endpoint).to_owned()),
            ),
            (
                "s3.path-style-access",
                self.is_path_style(&self.endpoint).then(|| "true".into()),
            ),
        ])
    }

    fn obstacle_to_vending(&self) -> Option<&'static str> {
        if !self.has_sts() {
            return Some("stsUnavailable is set; clients can ask for remote signing");
        }
        // Compatible stores, such as MinIO, narrow the caller's own keys and need no role.
        let S3Config {
            endpoint,
            endpoint_internal,
            sts_endpoint,
            ..
        } = &self.config;
        let on_aws = endpoint.is_none() && endpoint_internal.is_none() && sts_endpoint.is_none();
        (on_aws && self.config.role_arn.is_none())
            .then_some("there is no roleArn; clients can ask for remote signing")
    }

    async fn vend(&self, scope: &Scope) -> Result<Expires<Vec<StorageCredential>>> {
        let Expires(keys, expiry) = self.narrowed_keys(scope).await?;
        let config = string_map([
            (ACCESS_KEY_ID, Some(keys.key_id.clone())),
            (SECRET_ACCESS_KEY, Some(keys.secret_key.clone())),
            (SESSION_TOKEN, keys.token.clone()),
            (
                "s3.session-token-expires-at-ms",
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
        "client.refresh-credentials-endpoint"
    }

    fn permissions_hint(&self) -> &'static str {
        "Check that the bucket exists, that endpoint and region are right, and that the keys or the role have \
         s3:PutObject, s3:GetObject, s3:DeleteObject and s3:ListBucket there."
    }

    fn vending_hint(&self) -> &'static str {
        "Check that the server's keys may sts:AssumeRole on roleArn with this externalId, that the role's longest \
         session covers NUNATAK_CREDENTIAL_LIFETIME, and stsEndpoint. If the store has no STS, set stsUnavailable \
         and use remote signing."
    }

    fn signer(&self) -> Option<&dyn RequestSigner> {
        Some(self)
    }
}
