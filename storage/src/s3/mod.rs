//! Amazon S3 and compatible stores, such as MinIO and SeaweedFS.
//!
//! The `endpoint` in a catalog's settings tells who the [`Provider`] is. A client can be given access to a table in two ways:
//!
//! - By vending. The server calls STS AssumeRole with an inline policy that allows only the table's
//!   folders (`policy`), and hands the temporary keys to the client (`vending`).
//! - By remote signing, which needs no STS. The client shows each request to the server, which
//!   checks that it stays inside the table (`request`) and then signs it (`signer`).

mod policy;
mod r2;
mod request;
mod signer;
mod vending;

use std::sync::{Arc, Once};

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::management::{S3Config, StorageKeys};
use object_store::aws::{AmazonS3Builder, AwsCredential, Checksum};
use object_store::{ObjectStore, StaticCredentialProvider};
use reqwest::header::SERVER;
use reqwest::{Method, Url};

use crate::aws::partitions::S3Host;
use crate::aws::{AwsIdentity, AwsRole, ambient_aws_region, aws_endpoint, vended_keys};
use crate::cloud::{
    self, Cloud, Identity, RequestSigner, TOKEN_PUNCTUATION, check_token, retries, unusable,
};
use crate::expiring::Expires;
use crate::http::{base, parse_endpoint};
use crate::lifetime::Lifetime;
use crate::{Environment, Error, GuardedHttp, Location, Result, Scope};

const SSE_TYPE: &str = "s3.sse.type";
const SSE_KEY: &str = "s3.sse.key";

/// Who runs the store, as far as its address tells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Provider {
    Aws,
    R2,
    Other,
}

impl Provider {
    fn at(endpoint: &Url) -> Self {
        match endpoint.host_str().unwrap_or_default() {
            host if S3Host::parse(host).is_some() => Self::Aws,
            host if r2::is_host(host) => Self::R2,
            _ => Self::Other,
        }
    }
}

pub(crate) struct S3 {
    config: S3Config,
    provider: Provider,
    region: String,
    /// The address that clients use. It is Amazon's own if the settings name none.
    endpoint: Url,
    /// The address that the server itself uses.
    internal_endpoint: Url,
    identity: AwsIdentity,
    is_seaweedfs: tokio::sync::OnceCell<bool>,
    http: GuardedHttp,
    lifetime: Lifetime,
    warning_of_short_policy: Once,
}

/// Returns the region that an address of Amazon's S3 is in.
fn region_in(endpoint: &str) -> Option<String> {
    let url = Url::parse(endpoint.trim()).ok()?;
    Some(S3Host::parse(url.host_str()?)?.region?.to_owned())
}

impl S3 {
    pub fn new(config: &S3Config, keys: &StorageKeys, environment: &Environment) -> Result<Self> {
        let http = environment.http.clone();
        let region = config
            .region
            .clone()
            .or_else(|| region_in(config.endpoint.as_ref()?))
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
            None if Provider::at(&internal_endpoint) != Provider::Aws => {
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
        let endpoint = parse_endpoint("endpoint", &endpoint)?;
        let s3 = Self {
            config: config.clone(),
            provider: Provider::at(&endpoint),
            identity: AwsIdentity::new(&region, keys, role, http.clone())?,
            region,
            endpoint,
            internal_endpoint,
            is_seaweedfs: Default::default(),
            http,
            lifetime: Lifetime::new(environment.credential_lifetime),
            warning_of_short_policy: Once::new(),
        };
        check_token("currentKmsKey", s3.kms_key(), TOKEN_PUNCTUATION)?;
        Ok(s3)
    }

    fn has_sts(&self) -> bool {
        self.config.sts_unavailable != Some(true)
    }

    /// The key with which new files are to be encrypted, if the settings name one.
    fn kms_key(&self) -> Option<&str> {
        let key = self.config.current_kms_key.as_deref().map(str::trim);
        key.filter(|key| !key.is_empty() && self.config.kms_unavailable != Some(true))
    }

    /// Returns the settings that make a client encrypt its files with the catalog's key.
    fn encryption_config(&self) -> StringMap {
        let Some(key) = self.kms_key() else {
            return StringMap::new();
        };
        // PyIceberg reads the last two, and Java the first two.
        let settings = [
            (SSE_TYPE, "kms"),
            (SSE_KEY, key),
            ("s3.server-side-encryption", "aws:kms"),
            ("s3.sse-kms-key-id", key),
        ];
        settings
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into()
    }

    fn has_bulk_delete(&self) -> bool {
        self.config.bulk_delete_unavailable != Some(true)
    }

    /// Returns the address at which the server reaches a bucket, and whether the bucket's name is
    /// in its host. If not, the name is still to be added to the path.
    fn internal_address(&self, bucket: &str) -> (String, bool) {
        let endpoint = base(&self.internal_endpoint);
        // A bucket whose name has dots goes in the path, because the store's wildcard certificate
        // would not cover it as part of the host name.
        if self.is_path_style(&self.internal_endpoint) || bucket.contains('.') {
            return (endpoint.to_owned(), false);
        }
        (endpoint.replacen("://", &format!("://{bucket}."), 1), true)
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
        if self.provider != Provider::Other {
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
}

/// Returns the KMS key that a vended credential's holder is to encrypt with. With another type of
/// encryption, the same setting holds a secret key.
fn vended_kms_key(config: &StringMap) -> Result<Option<&str>> {
    let is_kms = config.get(SSE_TYPE).is_some_and(|kind| kind == "kms");
    let key = config.get(SSE_KEY).filter(|_| is_kms).map(String::as_str);
    check_token(SSE_KEY, key, TOKEN_PUNCTUATION)?;
    Ok(key)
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
        let (endpoint, in_host) = self.internal_address(bucket);
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(&self.region)
            .with_endpoint(endpoint)
            .with_virtual_hosted_style_request(in_host)
            .with_disable_bulk_delete(!self.has_bulk_delete())
            .with_retry(retries())
            .with_http_connector(self.http.clone());
        // A bucket with Object Lock refuses an upload without a checksum, and some other stores
        // refuse one with it.
        if self.provider == Provider::Aws {
            builder = builder.with_checksum_algorithm(Checksum::SHA256);
        }
        let kms_key = match vended {
            None => self.kms_key(),
            Some(config) => vended_kms_key(config)?,
        };
        if let Some(key) = kms_key {
            builder = builder.with_sse_kms_encryption(key);
        }
        let builder = match vended.map(vended_keys) {
            None => builder.with_credentials(Arc::new(cloud::Provider(self))),
            Some(keys) => builder.with_credentials(Arc::new(StaticCredentialProvider::new(keys))),
        };
        Ok(Arc::new(builder.build().map_err(unusable)?))
    }

    fn deletes_per_request(&self) -> usize {
        if self.has_bulk_delete() { 1000 } else { 1 }
    }

    fn client_config(&self) -> StringMap {
        let mut config = self.encryption_config();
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
        let asks_aws = self.config.sts_endpoint.is_none()
            && Provider::at(&self.internal_endpoint) == Provider::Aws;
        if asks_aws && self.config.role_arn.is_none() {
            return Some("there is no roleArn; clients can ask for remote signing");
        }
        None
    }

    /// SeaweedFS 4.18 checks such a request against the whole bucket, and not against its keys.
    async fn lets_credentials_delete_in_bulk(&self, scope: &Scope) -> Result<bool> {
        Ok(!self.is_seaweedfs(scope).await?)
    }

    async fn vend(&self, scope: &Scope) -> Result<Expires<Vec<StorageCredential>>> {
        self.issue(scope).await
    }

    fn refresh_property(&self) -> &'static str {
        "client.refresh-credentials-endpoint"
    }

    fn permissions_hint(&self) -> &'static str {
        "Check that the bucket exists, that endpoint and region are right, and that the keys \
         or the role have s3:PutObject, s3:GetObject, s3:DeleteObject and s3:ListBucket there."
    }

    fn vending_hint(&self) -> &'static str {
        if self.provider == Provider::R2 {
            return "Check that the keys are an R2 API token's own, and may read and write the bucket.";
        }
        "Check that the server's keys may sts:AssumeRole on roleArn with this externalId, and \
         stsEndpoint. With sessionTags, or under EKS Pod Identity, they also need sts:TagSession. \
         If the store has no STS, set stsUnavailable and use remote signing."
    }

    fn signer(&self) -> Option<&dyn RequestSigner> {
        Some(self)
    }
}
