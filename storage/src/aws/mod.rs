//! The identity under which the server calls AWS, for S3 and for other services such as Glue.
//!
//! An [`AwsIdentity`] starts from *base keys*, which are the catalog's own if it has any, and
//! otherwise come from AWS's standard credential chain. If the catalog names a role, the base keys
//! serve to assume that role, and the role's temporary keys sign the requests. Keys from the chain
//! and from the role are cached, and renewed before they expire.

mod chain;
pub(crate) mod partitions;
pub(crate) mod sigv4;
mod sts;
mod table_bucket;

use std::sync::Arc;

use aws_sigv4::http_request::SignableBody;
use chrono::{DateTime, Utc};
use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::StorageKeys;
use object_store::aws::AwsCredential;
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};

use self::partitions::Partition;
pub(crate) use self::sts::RoleSession;
pub use self::table_bucket::TableBucket;
use crate::cloud::{OWN_SESSION, TOKEN_PUNCTUATION, check_token, named_keys, string_map};
use crate::expiring::CredentialCache;
use crate::http::parse_endpoint;
use crate::{Error, GuardedHttp, Result};

const ACCESS_KEY_ID: &str = "s3.access-key-id";
const SECRET_ACCESS_KEY: &str = "s3.secret-access-key";
const SESSION_TOKEN: &str = "s3.session-token";

/// The IAM role that an [`AwsIdentity`] assumes, and how it does so.
#[derive(Debug, Clone, Default)]
pub struct AwsRole {
    /// The role's ARN. Without one, the server signs its own requests with the base keys.
    pub arn: Option<String>,
    /// The external id that the role's trust policy asks for.
    pub external_id: Option<String>,
    /// The name of the server's own sessions. It is `nunatak-server` by default.
    pub session_name: Option<String>,
    /// An inline policy that narrows the server's own sessions.
    pub session_policy: Option<String>,
    /// The address of STS, if it is not the region's usual one.
    pub sts_endpoint: Option<Url>,
}

/// Provides the keys with which the server signs one catalog's requests to AWS.
pub struct AwsIdentity {
    region: String,
    role: AwsRole,
    own_keys: Option<Arc<AwsCredential>>,
    chain: CredentialCache<(), Arc<AwsCredential>>,
    assumed_role: CredentialCache<(), Arc<AwsCredential>>,
    http: GuardedHttp,
}

/// Returns the region that the server's own environment variables name.
pub fn ambient_aws_region() -> Option<String> {
    ["AWS_REGION", "AWS_DEFAULT_REGION"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok())
}

/// Returns the usual address of an AWS service in a region.
pub fn aws_endpoint(service: &str, region: &str) -> Result<Url> {
    check_token("region", Some(region), "-_")?;
    let domain = Partition::of_region(region).domain;
    parse_endpoint("region", &format!("https://{service}.{region}.{domain}"))
}

/// Returns the client settings that carry temporary keys.
pub(crate) fn vended_config(keys: &AwsCredential, expiry: DateTime<Utc>) -> StringMap {
    string_map([
        (ACCESS_KEY_ID, Some(keys.key_id.clone())),
        (SECRET_ACCESS_KEY, Some(keys.secret_key.clone())),
        (SESSION_TOKEN, keys.token.clone()),
        (
            "s3.session-token-expires-at-ms",
            Some(expiry.timestamp_millis().to_string()),
        ),
    ])
}

/// Reads the keys in a client's settings. Those that are missing are empty.
pub(crate) fn vended_keys(config: &StringMap) -> AwsCredential {
    AwsCredential {
        key_id: config.get(ACCESS_KEY_ID).cloned().unwrap_or_default(),
        secret_key: config.get(SECRET_ACCESS_KEY).cloned().unwrap_or_default(),
        token: config.get(SESSION_TOKEN).cloned(),
    }
}

/// Dell ECS and StorageGRID name their roles in the same six parts as AWS, but as URNs.
fn is_role_name(name: &str) -> bool {
    (name.starts_with("arn:") || name.starts_with("urn:")) && name.split(':').count() >= 6
}

impl AwsIdentity {
    /// Checks the settings, and contacts nothing. If `keys` is empty, the identity uses AWS's
    /// standard credential chain.
    pub fn new(region: &str, keys: &StorageKeys, role: AwsRole, http: GuardedHttp) -> Result<Self> {
        check_token("region", Some(region), "-_")?;
        if let Some(arn) = &role.arn
            && !is_role_name(arn)
        {
            return Err(Error::InvalidSetting(
                "roleArn must look like arn:aws:iam::123456789012:role/name".into(),
            ));
        }
        let chain = CredentialCache::new(2);
        let assumed_role = CredentialCache::new(2);
        Ok(Self {
            region: region.to_owned(),
            role,
            own_keys: own_keys(keys)?,
            chain,
            assumed_role,
            http,
        })
    }

    /// Signs a request to any service but S3. The signature covers the body and all the headers
    /// that the request has so far.
    pub async fn sign(&self, service: &str, request: &mut reqwest::Request) -> Result<()> {
        let keys = self.keys().await?;
        self.sign_with(&keys, service, request)
    }

    fn sign_with(
        &self,
        keys: &AwsCredential,
        service: &str,
        request: &mut reqwest::Request,
    ) -> Result<()> {
        let headers = request.headers().iter();
        let headers: Vec<_> = headers
            .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)))
            .collect();
        let body = request
            .body()
            .and_then(reqwest::Body::as_bytes)
            .unwrap_or_default();
        let unsigned = sigv4::Request {
            service,
            region: &self.region,
            method: request.method().as_str(),
            uri: request.url().as_str(),
            headers: &headers,
            body: SignableBody::Bytes(body),
            announces_hash: service != sts::SIGNING_NAME,
        };
        let invalid = || Error::InvalidSetting("The signing name cannot go into a header".into());
        for (name, value) in sigv4::sign(unsigned, keys)? {
            let name = HeaderName::try_from(name).map_err(|_| invalid())?;
            let value = HeaderValue::try_from(value).map_err(|_| invalid())?;
            request.headers_mut().insert(name, value);
        }
        Ok(())
    }

    /// Returns the keys of the assumed role, or the base keys if there is no role.
    pub(crate) async fn keys(&self) -> Result<Arc<AwsCredential>> {
        if self.role.arn.is_none() {
            return self.base_keys().await;
        }
        let session = RoleSession {
            name: self
                .role
                .session_name
                .as_deref()
                .unwrap_or("nunatak-server"),
            policy: self.role.session_policy.as_deref(),
            tags: &[],
            lifetime: OWN_SESSION,
        };
        let assume = || self.assume_role(&session);
        let assumed = self.assumed_role.get(&(), assume).await?;
        Ok(Arc::clone(&assumed.value))
    }

    /// Returns the catalog's own keys, or else those from AWS's standard credential chain.
    pub(crate) async fn base_keys(&self) -> Result<Arc<AwsCredential>> {
        if let Some(keys) = &self.own_keys {
            return Ok(Arc::clone(keys));
        }
        let from_chain = || chain::find_keys(&self.region, self.http.egress());
        let found = self.chain.get(&(), from_chain).await?;
        Ok(Arc::clone(&found.value))
    }
}

/// Reads the catalog's own keys, or returns `None` if it has none.
fn own_keys(keys: &StorageKeys) -> Result<Option<Arc<AwsCredential>>> {
    match named_keys(keys, ["accessKeyId", "secretAccessKey", "sessionToken"])? {
        [None, None, None] => Ok(None),
        [Some(key_id), Some(secret), token] => {
            credential(&key_id, &secret, token.as_deref()).map(Some)
        }
        _ => Err(Error::InvalidSetting(
            "credentials needs both accessKeyId and secretAccessKey".into(),
        )),
    }
}

/// Builds a credential, after checking the parts of it that will go into headers.
fn credential(key_id: &str, secret: &str, token: Option<&str>) -> Result<Arc<AwsCredential>> {
    check_token("accessKeyId", Some(key_id), TOKEN_PUNCTUATION)?;
    check_token("sessionToken", token, TOKEN_PUNCTUATION)?;
    Ok(Arc::new(AwsCredential {
        key_id: key_id.into(),
        secret_key: secret.into(),
        token: token.map(Into::into),
    }))
}
