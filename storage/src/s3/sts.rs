//! STS AssumeRole. It is one form post, and making it ourselves lets it pass the outbound guard.

use std::sync::Arc;

use aws_sigv4::http_request::SignableBody;
use chrono::{DateTime, Utc};
use object_store::aws::AwsCredential;
use reqwest::Method;
use serde::Deserialize;

use super::{S3, credential, sigv4};
use crate::cloud::OWN_SESSION;
use crate::expiring::Expires;
use crate::{Error, GuardedHttp, Result};

const SERVICE: &str = "STS AssumeRole";
const MAX_SESSION_NAME: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    assume_role_result: Outcome,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Outcome {
    credentials: Keys,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Keys {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
    expiration: DateTime<Utc>,
}

impl S3 {
    /// `principal` goes into the session's name, and so into the store's own access logs.
    pub(super) async fn assume_role(
        &self,
        principal: &str,
        policy: Option<&str>,
    ) -> Result<Expires<Arc<AwsCredential>>> {
        let allowed = |c: char| if c.is_ascii_alphanumeric() || "+=,.@-".contains(c) { c } else { '_' };
        let session: String =
            "nunatak-".chars().chain(principal.chars().map(allowed)).take(MAX_SESSION_NAME).collect();
        let lifetime = if policy.is_some() { self.credential_lifetime } else { OWN_SESSION };
        let seconds = lifetime.as_secs().to_string();
        let fields = [
            ("Action", Some("AssumeRole")),
            ("Version", Some("2011-06-15")),
            ("RoleArn", self.config.role_arn.as_deref()),
            ("RoleSessionName", Some(&session)),
            ("DurationSeconds", Some(&seconds)),
            ("ExternalId", self.config.external_id.as_deref()),
            ("Policy", policy),
        ];
        let given = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();

        let headers = [("content-type", "application/x-www-form-urlencoded")];
        let unsigned = sigv4::Request {
            service: "sts",
            region: &self.region,
            method: "POST",
            uri: self.sts_endpoint.as_str(),
            headers: &headers,
            body: SignableBody::Bytes(form.as_bytes()),
        };
        let signature = sigv4::sign(unsigned, self.base_keys().await?.as_ref())?;
        let mut request = self.http.request(Method::POST, self.sts_endpoint.clone())?;
        for (name, value) in
            signature.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(headers)
        {
            request = request.header(name, value);
        }
        let xml = GuardedHttp::call(SERVICE, request.body(form)).await?;
        let reply: Reply = quick_xml::de::from_str(&xml)
            .map_err(|_| Error::failed(SERVICE, "its reply holds no credentials"))?;
        let keys = reply.assume_role_result.credentials;
        Ok(Expires(
            credential(&keys.access_key_id, &keys.secret_access_key, Some(&keys.session_token))?,
            keys.expiration,
        ))
    }
}
