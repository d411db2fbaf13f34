//! Remote signing, in which the client sends its own request to the store, with a signature that
//! the server has made.
//!
//! AWS refuses a request that differs from what was signed. MinIO and SeaweedFS let the client add
//! headers and replace the body of a bulk delete, so signatures for compatible stores take extra
//! precautions.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use aws_lc_rs::digest;
use aws_sigv4::http_request::SignableBody;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use nunatak_api_spec::delegation::{RemoteSignRequest, RemoteSignResult};
use object_store::aws::AwsCredential;
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Method, Url};

use super::request::{self, Request, Store};
use super::{Provider, S3};
use crate::aws::partitions::Partition;
use crate::aws::sigv4;
use crate::cloud::{Cloud, Identity, RequestSigner, check_token};
use crate::http::{error_code, parse_endpoint, read_answer};
use crate::{Error, Location, Result, Scope};

const CONTENT_HASH: &str = "x-amz-content-sha256";
/// The SHA-256 hash of an empty body.
const EMPTY_BODY_HASH: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
/// A header that is signed into uploads. An upload ignores it, but if the client turns the upload
/// into a copy by adding a header after signing, this condition makes the copy fail.
const NO_COPY: (&str, &str) = ("x-amz-copy-source-if-match", "none");
/// The service name under which a bulk delete is signed for SeaweedFS. That store hashes the body
/// itself if the signature names a service other than `s3` and the header claims an empty body.
const HASHING_SERVICE: &str = "s3-body";
/// The headers that are signed beside `x-amz-*`. Some releases of Ceph refuse a request whose
/// `Content-Type` is not signed.
const COVERED: [&str; 2] = ["content-md5", "content-type"];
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
        self.sign_for(&self.endpoint, wanted, scope).await
    }

    /// The upload goes to the server's own address for the store, which may be the only one that
    /// it can reach.
    async fn upload_as_client(&self, file: &Location, content: Bytes, scope: &Scope) -> Result<()> {
        let bucket = file.authority();
        let (address, is_bucket_in_host) = self.internal_address(bucket);
        let mut url = parse_endpoint("endpoint", &address)?;
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty()
                .extend((!is_bucket_in_host).then_some(bucket))
                .extend(file.key().split('/'));
        }
        let mut headers = vec![("content-type", "application/octet-stream".to_owned())];
        if self.provider == Provider::Aws {
            let checksum = STANDARD.encode(digest::digest(&digest::SHA256, &content));
            headers.push(("x-amz-checksum-sha256", checksum));
        }
        if let Some(key) = self.kms_key() {
            headers.push(("x-amz-server-side-encryption", "aws:kms".into()));
            headers.push(("x-amz-server-side-encryption-aws-kms-key-id", key.into()));
        }
        let headers = headers.into_iter();
        let wanted = RemoteSignRequest {
            region: None,
            uri: url.into(),
            method: "PUT".into(),
            headers: headers
                .map(|(name, value)| (name.into(), vec![value]))
                .collect(),
            properties: None,
            body: None,
            provider: None,
        };
        let signed = self
            .sign_for(&self.internal_endpoint, &wanted, scope)
            .await?;
        let url = parse_endpoint("endpoint", &signed.uri)?;
        let mut upload = self.http.request(Method::PUT, url)?.body(content);
        for (name, values) in signed.headers {
            upload = upload.header(name, values.join(","));
        }
        match read_answer(file.as_str(), upload).await? {
            (status, _) if status.is_success() => Ok(()),
            (status, body) => {
                let code = error_code(&body);
                Err(Error::failed(file, format!("it answered {status}{code}")))
            }
        }
    }
}

impl S3 {
    /// Signs a request for the store at `endpoint`.
    async fn sign_for(
        &self,
        endpoint: &Url,
        wanted: &RemoteSignRequest,
        scope: &Scope,
    ) -> Result<RemoteSignResult> {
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
        let is_compatible = self.provider != Provider::Aws;
        let is_seaweedfs = self.is_seaweedfs(scope).await?;
        let request = Request {
            method,
            uri: &wanted.uri,
            headers: &headers,
            body,
            token_is_key: is_seaweedfs,
        };
        let approved = request::approve(&request, &self.stores(endpoint, region), scope)?;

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
            .filter(|(name, _)| name.starts_with("x-amz-") || COVERED.contains(&name.as_str()))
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

    /// Returns keys that the store itself confines to the scope, or `None` if the store has no STS
    /// or its STS refuses.
    async fn confined_keys(&self, scope: &Scope) -> Result<Option<Arc<AwsCredential>>> {
        if self.obstacle_to_vending().is_some() || self.provider == Provider::R2 {
            return Ok(None);
        }
        match self.narrowed_keys(scope).await {
            Err(Error::Rejected { .. }) => Ok(None),
            Err(error) => Err(error),
            Ok(keys) => Ok(Some(keys.value)),
        }
    }

    /// Returns the addresses at which a client may reach the store.
    fn stores(&self, endpoint: &Url, region: &str) -> Vec<Store> {
        let mut urls = vec![endpoint.clone()];
        let on_aws = self.provider == Provider::Aws;
        if on_aws {
            let domain = Partition::of_region(region).domain;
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
