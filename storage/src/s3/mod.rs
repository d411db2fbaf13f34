//! Amazon S3 and compatible stores.

mod policy;
mod request;
mod signer;
mod sigv4;
mod sts;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_credential_types::provider::ProvideCredentials;
use chrono::{DateTime, Utc};
use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::management::{S3Config, StorageKeys};
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::{ObjectStore, StaticCredentialProvider};
use reqwest::Url;

use crate::cloud::{
    Cloud, IN_TOKENS, Identity, Provider, check_token, named_keys, retries, string_map, unusable,
};
use crate::expiring::{Expires, Expiring};
use crate::http::{base, parse_endpoint};
use crate::{Environment, Error, GuardedHttp, Location, Result, Scope};

const ACCESS_KEY_ID: &str = "s3.access-key-id";
const SECRET_ACCESS_KEY: &str = "s3.secret-access-key";
const SESSION_TOKEN: &str = "s3.session-token";
/// How long keys from the credential chain that name no expiry are used before it is asked again.
const REREAD_CHAIN_AFTER: Duration = Duration::from_secs(600);

pub(crate) struct S3 {
    config: S3Config,
    region: String,
    /// What clients use. Amazon's own if the settings name none.
    endpoint: Url,
    /// What the server uses.
    internal_endpoint: Url,
    sts_endpoint: Url,
    own_keys: Option<Arc<AwsCredential>>,
    chain: Expiring<(), Arc<AwsCredential>>,
    assumed_role: Expiring<(), Arc<AwsCredential>>,
    is_seaweedfs: tokio::sync::OnceCell<bool>,
    http: GuardedHttp,
    credential_lifetime: Duration,
}

impl S3 {
    pub fn new(config: &S3Config, keys: &StorageKeys, environment: &Environment) -> Result<Self> {
        let http = environment.http.clone();
        let from_environment =
            || ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().find_map(|name| std::env::var(name).ok());
        let region = config.region.clone().or_else(from_environment).unwrap_or_else(|| "us-east-1".into());
        check_token("region", Some(&region), "-_")?;
        if config.role_arn.as_ref().is_some_and(|arn| !arn.starts_with("arn:") || arn.split(':').count() < 6)
        {
            return Err(Error::InvalidSetting(
                "roleArn must look like arn:aws:iam::123456789012:role/name".into(),
            ));
        }

        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let endpoint = config.endpoint.clone().unwrap_or_else(|| format!("https://s3.{region}.{domain}"));
        let internal_endpoint = match &config.endpoint_internal {
            Some(internal) => http.endpoint("endpointInternal", internal)?,
            None => http.endpoint("endpoint", &endpoint)?,
        };
        let sts_endpoint = match &config.sts_endpoint {
            Some(sts) => http.endpoint("stsEndpoint", sts)?,
            None if config.endpoint.is_some() || config.endpoint_internal.is_some() => {
                internal_endpoint.clone()
            }
            None => parse_endpoint("region", &format!("https://sts.{region}.{domain}"))?,
        };
        Ok(Self {
            config: config.clone(),
            region,
            endpoint: parse_endpoint("endpoint", &endpoint)?,
            internal_endpoint,
            sts_endpoint,
            own_keys: own_keys(keys)?,
            chain: Expiring::new(2),
            assumed_role: Expiring::new(2),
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

    /// The catalog's keys, or else those of AWS's standard chain.
    async fn base_keys(&self) -> Result<Arc<AwsCredential>> {
        if let Some(keys) = &self.own_keys {
            return Ok(Arc::clone(keys));
        }
        let from_chain = async {
            let chain = DefaultCredentialsChain::builder()
                .region(aws_config::Region::new(self.region.clone()))
                .build()
                .await;
            let found = chain.provide_credentials().await.map_err(|error| {
                let advice =
                    "set the server's AWS credentials, or give keys in storageConfigInfo.credentials";
                Error::failed("AWS's credential chain", format!("{error}; {advice}"))
            })?;
            let expiry = found.expiry().map_or_else(|| Utc::now() + REREAD_CHAIN_AFTER * 2, DateTime::from);
            let keys = credential(found.access_key_id(), found.secret_access_key(), found.session_token())?;
            Ok(Expires(keys, expiry))
        };
        Ok(Arc::clone(&self.chain.get(&(), Box::pin(from_chain)).await?.0))
    }
}

fn own_keys(keys: &StorageKeys) -> Result<Option<Arc<AwsCredential>>> {
    match named_keys(keys, ["accessKeyId", "secretAccessKey", "sessionToken"])? {
        [None, None, None] => Ok(None),
        [Some(key_id), Some(secret), token] => credential(&key_id, &secret, token.as_deref()).map(Some),
        _ => Err(Error::InvalidSetting("credentials needs both accessKeyId and secretAccessKey".into())),
    }
}

fn credential(key_id: &str, secret: &str, token: Option<&str>) -> Result<Arc<AwsCredential>> {
    check_token("accessKeyId", Some(key_id), IN_TOKENS)?;
    check_token("sessionToken", token, IN_TOKENS)?;
    Ok(Arc::new(AwsCredential {
        key_id: key_id.into(),
        secret_key: secret.into(),
        token: token.map(Into::into),
    }))
}

#[async_trait]
impl Identity for S3 {
    type Credential = AwsCredential;

    async fn credential(&self) -> Result<Arc<AwsCredential>> {
        if self.config.role_arn.is_none() || !self.has_sts() {
            return self.base_keys().await;
        }
        Ok(Arc::clone(&self.assumed_role.get(&(), self.assume_role("server", None)).await?.0))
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
                let (key_id, secret_key) =
                    (part(ACCESS_KEY_ID).unwrap_or_default(), part(SECRET_ACCESS_KEY).unwrap_or_default());
                let keys = AwsCredential { key_id, secret_key, token: part(SESSION_TOKEN) };
                builder.with_credentials(Arc::new(StaticCredentialProvider::new(keys)))
            }
        };
        Ok(Arc::new(builder.build().map_err(unusable)?))
    }

    fn client_config(&self) -> StringMap {
        string_map([
            ("client.region", Some(self.region.clone())),
            ("s3.region", Some(self.region.clone())),
            ("s3.endpoint", self.config.endpoint.as_ref().map(|_| base(&self.endpoint).to_owned())),
            ("s3.path-style-access", self.is_path_style(&self.endpoint).then(|| "true".into())),
        ])
    }

    fn obstacle_to_vending(&self) -> Option<&'static str> {
        if !self.has_sts() {
            return Some("stsUnavailable is set; clients can ask for remote signing");
        }
        // Compatible stores, such as MinIO, narrow the caller's own keys and need no role.
        let S3Config { endpoint, endpoint_internal, sts_endpoint, .. } = &self.config;
        let on_aws = endpoint.is_none() && endpoint_internal.is_none() && sts_endpoint.is_none();
        (on_aws && self.config.role_arn.is_none())
            .then_some("there is no roleArn; clients can ask for remote signing")
    }

    async fn vend(&self, scope: &Scope) -> Result<Expires<Vec<StorageCredential>>> {
        let policy = policy::session_policy(&self.config, &self.region, scope)?;
        let Expires(keys, expiry) = self.assume_role(&scope.principal, Some(&policy)).await?;
        let config = string_map([
            (ACCESS_KEY_ID, Some(keys.key_id.clone())),
            (SECRET_ACCESS_KEY, Some(keys.secret_key.clone())),
            (SESSION_TOKEN, keys.token.clone()),
            ("s3.session-token-expires-at-ms", Some(expiry.timestamp_millis().to_string())),
        ]);
        Ok(Expires(vec![StorageCredential { prefix: scope.common_prefix(), config }], expiry))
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

    fn as_s3(&self) -> Option<&S3> {
        Some(self)
    }
}
