//! Who the server is to AWS: a catalog's keys or the standard chain, and a role that they may assume.

pub(crate) mod sigv4;
mod sts;

use std::sync::Arc;
use std::time::Duration;

use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::SignableBody;
use chrono::{DateTime, Utc};
use nunatak_api_spec::management::StorageKeys;
use object_store::aws::AwsCredential;
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};

use crate::cloud::{IN_TOKENS, OWN_SESSION, check_token, named_keys};
use crate::expiring::{Expires, Expiring};
use crate::http::parse_endpoint;
use crate::{Error, GuardedHttp, Result};

/// How long keys from the credential chain that name no expiry are used before it is asked again.
const REREAD_CHAIN_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Default)]
pub struct AwsRole {
    /// Without one, the keys are used as they are.
    pub arn: Option<String>,
    pub external_id: Option<String>,
    /// For the server's own sessions.
    pub session_name: Option<String>,
    /// Narrows the server's own sessions.
    pub session_policy: Option<String>,
    /// In place of the region's own.
    pub sts_endpoint: Option<Url>,
}

pub struct AwsIdentity {
    region: String,
    role: AwsRole,
    own_keys: Option<Arc<AwsCredential>>,
    chain: Expiring<(), Arc<AwsCredential>>,
    assumed_role: Expiring<(), Arc<AwsCredential>>,
    http: GuardedHttp,
}

/// The region that the server's own environment names.
pub fn ambient_aws_region() -> Option<String> {
    ["AWS_REGION", "AWS_DEFAULT_REGION"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok())
}

/// The usual address of one of AWS's services.
pub fn aws_endpoint(service: &str, region: &str) -> Result<Url> {
    check_token("region", Some(region), "-_")?;
    let domain = if region.starts_with("cn-") {
        "amazonaws.com.cn"
    } else {
        "amazonaws.com"
    };
    parse_endpoint("region", &format!("https://{service}.{region}.{domain}"))
}

impl AwsIdentity {
    /// With no `keys`, it uses the standard chain.
    pub fn new(region: &str, keys: &StorageKeys, role: AwsRole, http: GuardedHttp) -> Result<Self> {
        check_token("region", Some(region), "-_")?;
        if role
            .arn
            .as_ref()
            .is_some_and(|arn| !arn.starts_with("arn:") || arn.split(':').count() < 6)
        {
            return Err(Error::InvalidSetting(
                "roleArn must look like arn:aws:iam::123456789012:role/name".into(),
            ));
        }
        let chain = Expiring::new(2);
        let assumed_role = Expiring::new(2);
        Ok(Self {
            region: region.to_owned(),
            role,
            own_keys: own_keys(keys)?,
            chain,
            assumed_role,
            http,
        })
    }

    /// Signs a request to any service but S3, with its body and all the headers that it has so far.
    pub async fn sign(&self, service: &str, request: &mut reqwest::Request) -> Result<()> {
        self.sign_with(self.keys().await?.as_ref(), service, request)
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
        let unsigned = sigv4::Request {
            service,
            region: &self.region,
            method: request.method().as_str(),
            uri: request.url().as_str(),
            headers: &headers,
            body: SignableBody::Bytes(
                request
                    .body()
                    .and_then(reqwest::Body::as_bytes)
                    .unwrap_or_default(),
            ),
            announces_hash: service != sts::SIGNING_NAME,
        };
        for (name, value) in sigv4::sign(unsigned, keys)? {
            let header = HeaderName::try_from(name)
                .ok()
                .zip(HeaderValue::try_from(value).ok());
            let (name, value) = header.ok_or_else(|| {
                Error::InvalidSetting("The signing name cannot go into a header".into())
            })?;
            request.headers_mut().insert(name, value);
        }
        Ok(())
    }

    /// The keys of the role, if there is one.
    pub(crate) async fn keys(&self) -> Result<Arc<AwsCredential>> {
        if self.role.arn.is_none() {
            return self.base_keys().await;
        }
        let session = self
            .role
            .session_name
            .as_deref()
            .unwrap_or("nunatak-server");
        let assumed = self.assume_role(session, self.role.session_policy.as_deref(), OWN_SESSION);
        Ok(Arc::clone(&self.assumed_role.get(&(), assumed).await?.0))
    }

    /// The catalog's keys, or else those of AWS's standard chain.
    pub(crate) async fn base_keys(&self) -> Result<Arc<AwsCredential>> {
        if let Some(keys) = &self.own_keys {
            return Ok(Arc::clone(keys));
        }
        let from_chain = async {
            let chain = DefaultCredentialsChain::builder()
                .region(aws_config::Region::new(self.region.clone()))
                .build()
                .await;
            let found = chain.provide_credentials().await.map_err(|error| {
                let advice = "set the server's AWS credentials, or give the catalog its own keys";
                Error::failed("AWS's credential chain", format!("{error}; {advice}"))
            })?;
            let expiry = found
                .expiry()
                .map_or_else(|| Utc::now() + REREAD_CHAIN_AFTER * 2, DateTime::from);
            let keys = credential(
                found.access_key_id(),
                found.secret_access_key(),
                found.session_token(),
            )?;
            Ok(Expires(keys, expiry))
        };
        Ok(Arc::clone(
            &self.chain.get(&(), Box::pin(from_chain)).await?.0,
        ))
    }
}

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

fn credential(key_id: &str, secret: &str, token: Option<&str>) -> Result<Arc<AwsCredential>> {
    check_token("accessKeyId", Some(key_id), IN_TOKENS)?;
    check_token("sessionToken", token, IN_TOKENS)?;
    Ok(Arc::new(AwsCredential {
        key_id: key_id.into(),
        secret_key: secret.into(),
        token: token.map(Into::into),
    }))
}
