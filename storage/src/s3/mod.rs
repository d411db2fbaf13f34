//! Amazon S3 and compatible stores, such as MinIO and SeaweedFS.
//!
//! A catalog whose settings name an `endpoint` is taken to be on a compatible store, and any other
//! on AWS. A client can be given access to a table in two ways:
//!
//! - By vending. The server calls STS AssumeRole with an inline policy that allows only the table's
//!   folders (`policy`), and hands the temporary keys to the client.
//! - By remote signing, which needs no STS. The client shows each request to the server, which
//!   checks that it stays inside the table (`request`) and then signs it (`signer`).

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
    /// The address that clients use. It is Amazon's own if the settings name none.
    endpoint: Url,
    /// The address that the server itself uses.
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
            // A compatible store serves STS at its own address.
            None if config.endpoint.is_some() || config.endpoint_internal.is_some() => {
                Some(internal_endpoint.clone())
            }
            None => None,
        };
        let role = AwsRole {
            arn: config.role_arn.clone(),
            external_id: config.external_id.clone(),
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

    /// Whether the bucket goes in the path, and not in front of the host. It cannot go in front of
    /// an IP address or a host name without dots, whatever the settings say.
    fn is_path_style(&self, endpoint: &Url) -> bool {
        self.config.path_style_access == Some(true)
            || endpoint.domain().is_none_or(|domain| !domain.contains('.'))
    }

    /// Whether the store is SeaweedFS, which needs its own policies and signatures. The store is
    /// asked once, with an unsigned request, since even a refusal names the software in its
    /// `Server` header.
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

    /// Asks STS for temporary keys that reach only the scope.
    async fn narrowed_keys(&self, scope: &Scope) -> Result<Expires<Arc<AwsCredential>>> {
        let is_seaweedfs = self.is_seaweedfs(scope).await?;
        let policy = policy::session_policy(&self.config, &self.region, scope, is_seaweedfs)?;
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

    fn acts_with(&self, _: &StringMap) -> bool {
        // Settings without keys give empty keys, and never the server's.
        true
    }

    fn open(
        self: Arc<Self>,
        location: &Location,
        vended: Option<&StringMap>,
    ) -> Result<Arc<dyn ObjectStore>> {
        let bucket = location.authority();
        // A bucket whose name has dots goes in the path, because the store's wildcard certificate
        // would not cover it as part of the host name.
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
                let keys = AwsCredential {
                    key_id: config.get(ACCESS_KEY_ID).cloned().unwrap_or_default(),
                    secret_key: config.get(SECRET_ACCESS_KEY).cloned().unwrap_or_default(),
                    token: config.get(SESSION_TOKEN).cloned(),
                };
                builder.with_credentials(Arc::new(StaticCredentialProvider::new(keys)))
            }
        };
        Ok(Arc::new(builder.build().map_err(unusable)?))
    }

    fn deletes_per_request(&self) -> usize {
        1000
    }

    fn client_config(&self) -> StringMap {
        let mut config = StringMap::new();
        config.insert("client.region".into(), self.region.clone());
        config.insert("s3.region".into(), self.region.clone());
        if let Some(given) = &self.config.endpoint {
            // Some clients need a slash at the end, so one that the administrator has given stays.
            let slash = if given.ends_with('/') { "/" } else { "" };
            let endpoint = format!("{}{slash}", base(&self.endpoint));
            config.insert("s3.endpoint".into(), endpoint);
        }
        if self.is_path_style(&self.endpoint) {
            config.insert("s3.path-style-access".into(), "true".into());
        }
        config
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
        if on_aws && self.config.role_arn.is_none() {
            return Some("there is no roleArn; clients can ask for remote signing");
        }
        None
    }

    /// SeaweedFS 4.18 checks such a request against the whole bucket, and not against its keys.
    async fn lets_credentials_delete_in_bulk(&self, scope: &Scope) -> Result<bool> {
        Ok(!self.is_seaweedfs(scope).await?)
    }

    async fn vend(&self, scope: &Scope) -> Result<Expires<Vec<StorageCredential>>> {
        let Expires {
            value: keys,
            expiry,
        } = self.narrowed_keys(scope).await?;
        let config = string_map([
            (ACCESS_KEY_ID, Some(keys.key_id.clone())),
            (SECRET_ACCESS_KEY, Some(keys.secret_key.clone())),
            (SESSION_TOKEN, keys.token.clone()),
            (
                "s3.session-token-expires-at-ms",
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
        "client.refresh-credentials-endpoint"
    }

    fn permissions_hint(&self) -> &'static str {
        "Check that the bucket exists, that endpoint and region are right, and that the keys \
         or the role have s3:PutObject, s3:GetObject, s3:DeleteObject and s3:ListBucket there."
    }

    fn vending_hint(&self) -> &'static str {
        "Check that the server's keys may sts:AssumeRole on roleArn with this externalId, that \
         the role's longest session covers NUNATAK_CREDENTIAL_LIFETIME, and stsEndpoint. If the \
         store has no STS, set stsUnavailable and use remote signing."
    }

    fn signer(&self) -> Option<&dyn RequestSigner> {
        Some(self)
    }
}
