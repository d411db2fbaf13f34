//! Calls AssumeRole on AWS's Security Token Service (STS). The call is a single form post, and
//! making it here rather than with AWS's SDK lets it go through the outbound guard.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use object_store::aws::AwsCredential;
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;

use super::{AwsIdentity, aws_endpoint, credential};
use crate::expiring::Expires;
use crate::{Error, GuardedHttp, Result};

pub(super) const SIGNING_NAME: &str = "sts";
const SERVICE: &str = "STS AssumeRole";
const MAX_SESSION_NAME: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    assume_role_result: AssumeRoleResult,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AssumeRoleResult {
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

impl AwsIdentity {
    /// Exchanges the base keys for temporary keys of the role, narrowed by the inline `policy` if
    /// there is one. The name in `session` appears in AWS's own access logs.
    pub(crate) async fn assume_role(
        &self,
        session: &str,
        policy: Option<&str>,
        lifetime: Duration,
    ) -> Result<Expires<Arc<AwsCredential>>> {
        let session = session_name(session);
        let seconds = lifetime.as_secs().to_string();
        let fields = [
            ("Action", Some("AssumeRole")),
            ("Version", Some("2011-06-15")),
            ("RoleArn", self.role.arn.as_deref()),
            ("RoleSessionName", Some(&session)),
            ("DurationSeconds", Some(&seconds)),
            ("ExternalId", self.role.external_id.as_deref()),
            ("Policy", policy),
        ];
        let given = fields
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)));
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given)
            .finish();

        let url = match &self.role.sts_endpoint {
            Some(url) => url.clone(),
            None => aws_endpoint(SIGNING_NAME, &self.region)?,
        };
        let request = self
            .http
            .request(Method::POST, url)?
            .header("content-type", "application/x-www-form-urlencoded");
        let (client, request) = request.body(form).build_split();
        let mut request = request.map_err(|error| Error::from_transport(SERVICE, &error))?;
        let base_keys = self.base_keys().await?;
        self.sign_with(&base_keys, SIGNING_NAME, &mut request)?;
        let xml = GuardedHttp::call(SERVICE, RequestBuilder::from_parts(client, request)).await?;
        let reply: Reply = quick_xml::de::from_str(&xml)
            .map_err(|_| Error::failed(SERVICE, "its reply holds no credentials"))?;
        let keys = reply.assume_role_result.credentials;
        let value = credential(
            &keys.access_key_id,
            &keys.secret_access_key,
            Some(&keys.session_token),
        )?;
        Ok(Expires {
            value,
            expiry: keys.expiration,
        })
    }
}

/// Makes a name acceptable to STS, by replacing characters that it refuses and cutting it short.
fn session_name(wanted: &str) -> String {
    let acceptable = |c: char| {
        if c.is_ascii_alphanumeric() || "+=,.@-".contains(c) {
            c
        } else {
            '_'
        }
    };
    wanted
        .chars()
        .map(acceptable)
        .take(MAX_SESSION_NAME)
        .collect()
}
