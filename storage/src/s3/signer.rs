//! Remote signing: the client sends its own request to the store, with a signature from us.
//!
//! AWS refuses a request that differs from what was signed. MinIO and SeaweedFS let the client add headers
//! and replace the body of a bulk delete, so signatures for compatible stores take extra precautions.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use aws_sigv4::http_request::SignableBody;
use nunatak_api_spec::delegation::{RemoteSignRequest, RemoteSignResult};
use object_store::aws::AwsCredential;
use reqwest::header::{HeaderName, HeaderValue};

use super::S3;
use super::request::{self, Request, Store};
use crate::aws::sigv4;
use crate::cloud::{Cloud, Identity, RequestSigner, check_token};
use crate::{Error, Result, Scope};

const CONTENT_HASH: &str = "x-amz-content-sha256";
const HASH_OF_NOTHING: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
/// Means nothing to an upload, and fails the copy that a header added after signing would turn it into.
const NO_COPY: (&str, &str) = ("x-amz-copy-source-if-match", "none");
/// SeaweedFS hashes the body itself if the signature names another service and the header claims no body.
const HASHING_SERVICE: &str = "s3-body";
/// The signature brings its own, and the host is always that of the address which was checked.
const REPLACED: [&str; 5] = [
    "authorization",
    "host",
    "x-amz-date",
    "x-amz-security-token",
    CONTENT_HASH,
];

#[async_trait]
impl RequestSigner for S3 {
    async fn sign(&self, wanted: &RemoteSignRequest, scope: &Scope) -> Result<RemoteSignResult> {
        if wanted
            .provider
            .as_ref()
            .is_some_and(|provider| !provider.to_ascii_lowercase().starts_with("s3"))
        {
            return Err(Error::InvalidRequest(
                "Only requests for the provider s3 can be signed".into(),
            ));
        }
        let region = wanted
            .region
            .as_deref()
            .filter(|region| !region.is_empty())
            .unwrap_or(&self.region);
        check_token("region", Some(region), "-_")?;
        let mut headers = joined_headers(wanted)?;
        let method = wanted.method.as_str();
        let body = wanted.body.as_deref();
        let is_compatible = self.config.endpoint.is_some();
        let is_seaweedfs = self.is_seaweedfs(scope).await?;
        let approved = request::approve(
            &Request {
                method,
                uri: &wanted.uri,
                headers: &headers,
                body,
                token_is_key: is_seaweedfs,
            },
            &self.stores(region),
            scope,
        )?;

        let body = match (body, headers.get(CONTENT_HASH)) {
            (Some(body), _) if approved.binds_body => SignableBody::Bytes(body.as_bytes()),
            (_, Some(hash)) => SignableBody::Precomputed(hash.clone()),
            _ if headers.contains_key("x-amz-trailer") => {
                SignableBody::StreamingUnsignedPayloadTrailer
            }
            _ => SignableBody::UnsignedPayload,
        };
        headers.retain(|name, _| !REPLACED.contains(&name.as_str()));
        let mut service = "s3";
        let mut keys = self.credential().await?;
        let mut precaution = None;
        if is_compatible && method == "PUT" && !headers.contains_key("x-amz-copy-source") {
            precaution = Some(NO_COPY);
        } else if approved.binds_body && is_seaweedfs {
            (service, precaution) = (HASHING_SERVICE, Some((CONTENT_HASH, HASH_OF_NOTHING)));
        } else if approved.binds_body && is_compatible {
            keys = self.confined_keys(scope).await?.unwrap_or(keys);
        }
        headers.retain(|name, _| precaution.is_none_or(|(replaced, _)| name != replaced));
        // HTTP libraries and proxies are free to change the others after signing.
        let covered = headers
            .iter()
            .filter(|(name, _)| name.starts_with("x-amz-") || *name == "content-md5");
        let covered: Vec<_> = covered
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .chain(precaution)
            .collect();
        let unsigned = sigv4::Request {
            service,
            region,
            method,
            uri: &approved.uri,
            headers: &covered,
            body,
            announces_hash: service != HASHING_SERVICE,
        };
        let mut signature = sigv4::sign(unsigned, &keys)?;
        signature.extend(precaution.map(|(name, value)| (name.to_owned(), value.to_owned())));

        // The client's own headers go back as it spelled them, because Java merges the two sets by name.
        let kept = wanted
            .headers
            .iter()
            .filter(|(name, _)| headers.contains_key(&name.to_ascii_lowercase()));
        let added = signature
            .into_iter()
            .map(|(name, value)| (usual_spelling(name), vec![value]));
        Ok(RemoteSignResult {
            uri: approved.uri,
            headers: kept
                .map(|(name, values)| (name.clone(), values.clone()))
                .chain(added)
                .collect(),
        })
    }
}

impl S3 {
    /// Keys that the store itself keeps inside the scope, if it has STS.
    async fn confined_keys(&self, scope: &Scope) -> Result<Option<Arc<AwsCredential>>> {
        if self.obstacle_to_vending().is_some() {
            return Ok(None);
        }
        match self.narrowed_keys(scope).await {
            Err(Error::Rejected { .. }) => Ok(None),
            outcome => Ok(Some(outcome?.0)),
        }
    }

    /// The addresses at which a client may reach the store.
    fn stores(&self, region: &str) -> Vec<Store> {
        let mut urls = vec![self.endpoint.clone()];
        let on_aws = self.config.endpoint.is_none();
        if on_aws {
            let domain = if region.starts_with("cn-") {
                "amazonaws.com.cn"
            } else {
                "amazonaws.com"
            };
            let hosts = [
                format!("s3.{region}"),
                format!("s3.dualstack.{region}"),
                format!("s3-fips.{region}"),
                "s3".into(),
            ];
            urls.extend(
                hosts
                    .iter()
                    .filter_map(|host| format!("https://{host}.{domain}").parse().ok()),
            );
        }
        urls.into_iter()
            .map(|url| Store {
                bucket_in_host: on_aws || !self.is_path_style(&url),
                url,
            })
            .collect()
    }
}

/// By lower-case name, with the values of a repeated header joined as the store will see them.
fn joined_headers(wanted: &RemoteSignRequest) -> Result<BTreeMap<String, String>> {
    let mut headers = BTreeMap::new();
    for (name, values) in &wanted.headers {
        let value = values.join(",");
        let valid = HeaderName::try_from(name).is_ok()
            && value.is_ascii()
            && HeaderValue::try_from(&value).is_ok();
        if !valid || headers.insert(name.to_ascii_lowercase(), value).is_some() {
            return Err(Error::InvalidRequest(format!(
                "The header {name:?} is not valid, or is given in two spellings"
            )));
        }
    }
    Ok(headers)
}

fn usual_spelling(name: String) -> String {
    let usual = ["Authorization", "X-Amz-Date", "X-Amz-Security-Token"]
        .into_iter()
        .find(|usual| usual.eq_ignore_ascii_case(&name));
    usual.map_or(name, str::to_owned)
}
