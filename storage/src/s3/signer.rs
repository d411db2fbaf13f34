//! Remote signing, in which the client sends its own request to the store, with a signature that
//! the server has made.
//!
//! AWS refuses a request that differs from what was signed. MinIO and SeaweedFS let the client add
//! headers and replace the body of a bulk delete, so signatures for compatible stores take extra
//! precautions.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use aws_sigv4::http_request::SignableBody;
use nunatak_api_spec::delegation::{RemoteSignRequest, RemoteSignResult};
use object_store::aws::AwsCredential;
use reqwest::header::{HeaderName, HeaderValue};

use super::S3;
use super::request::{self, Request, Store};
use crate::aws::{aws_domain, sigv4};
use crate::cloud::{Cloud, Identity, RequestSigner, check_token};
use crate::{Error, Result, Scope};

const CONTENT_HASH: &str = "x-amz-content-sha256";
/// The SHA-256 hash of an empty body.
const EMPTY_BODY_HASH: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
/// A header that is signed into uploads. An upload ignores it, but if the client turns the upload
/// into a copy by adding a header after signing, this condition makes the copy fail.
const NO_COPY: (&str, &str) = ("x-amz-copy-source-if-match", "none");
/// The service name under which a bulk delete is signed for SeaweedFS. That store hashes the body
/// itself if the signature names a service other than `s3` and the header claims an empty body.
const HASHING_SERVICE: &str = "s3-body";
/// The client's headers that are dropped. Signing adds its own values for them, and the host is
/// always that of the address which was checked.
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
        if let Some(provider) = &wanted.provider
            && !provider.to_ascii_lowercase().starts_with("s3")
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
        let request = Request {
            method,
            uri: &wanted.uri,
            headers: &headers,
            body,
            token_is_key: is_seaweedfs,
        };
        let approved = request::approve(&request, &self.stores(region), scope)?;

        let body = if approved.binds_body
            && let Some(body) = body
        {
            SignableBody::Bytes(body.as_bytes())
        } else if let Some(hash) = headers.get(CONTENT_HASH) {
            SignableBody::Precomputed(hash.clone())
        } else if headers.contains_key("x-amz-trailer") {
            SignableBody::StreamingUnsignedPayloadTrailer
        } else {
            SignableBody::UnsignedPayload
        };
        headers.retain(|name, _| !REPLACED.contains(&name.as_str()));

        let mut service = "s3";
        let mut keys = self.credential().await?;
        let mut extra_header = None;
        if is_compatible && method == "PUT" && !headers.contains_key("x-amz-copy-source") {
            extra_header = Some(NO_COPY);
        } else if approved.binds_body && is_seaweedfs {
            service = HASHING_SERVICE;
            extra_header = Some((CONTENT_HASH, EMPTY_BODY_HASH));
        } else if approved.binds_body && is_compatible {
            // The store cannot be made to check the body, so sign with keys that cannot delete
            // outside the table, if it can issue such keys.
            keys = self.confined_keys(scope).await?.unwrap_or(keys);
        }
        if let Some((name, _)) = extra_header {
            headers.remove(name);
        }

        // Only these headers are signed. HTTP libraries and proxies are free to change the others.
        let mut covered: Vec<_> = headers
            .iter()
            .filter(|(name, _)| name.starts_with("x-amz-") || *name == "content-md5")
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .collect();
        if let Some(header) = extra_header {
            covered.push(header);
        }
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
        if let Some((name, value)) = extra_header {
            signature.push((name.to_owned(), value.to_owned()));
        }

        // The client's own headers go back as it spelled them, because Iceberg's Java client merges
        // the returned headers with its own by name.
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
    /// Returns keys that the store itself confines to the scope, or `None` if the store has no STS
    /// or its STS refuses.
    async fn confined_keys(&self, scope: &Scope) -> Result<Option<Arc<AwsCredential>>> {
        if self.obstacle_to_vending().is_some() {
            return Ok(None);
        }
        match self.narrowed_keys(scope).await {
            Err(Error::Rejected { .. }) => Ok(None),
            Err(error) => Err(error),
            Ok(keys) => Ok(Some(keys.value)),
        }
    }

    /// Returns the addresses at which a client may reach the store.
    fn stores(&self, region: &str) -> Vec<Store> {
        let mut urls = vec![self.endpoint.clone()];
        let on_aws = self.config.endpoint.is_none();
        if on_aws {
            let domain = aws_domain(region);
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

/// Returns the request's headers by lower-case name. The values of a repeated header are joined, as
/// the store will see them.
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

/// Gives the signature's headers the capitals with which AWS's SDKs spell them.
fn usual_spelling(name: String) -> String {
    let usual = ["Authorization", "X-Amz-Date", "X-Amz-Security-Token"]
        .into_iter()
        .find(|usual| usual.eq_ignore_ascii_case(&name));
    usual.map_or(name, str::to_owned)
}
