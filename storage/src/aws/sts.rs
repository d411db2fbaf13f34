//! Calls AssumeRole on AWS's Security Token Service (STS). The call is a single form post, and
//! making it here rather than with AWS's SDK lets it go through the outbound guard.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use object_store::aws::AwsCredential;
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use unicode_properties::GeneralCategoryGroup::{Letter, Number};
use unicode_properties::UnicodeGeneralCategory;

use super::{AwsIdentity, aws_endpoint, credential};
use crate::expiring::Expires;
use crate::{Error, Result, token_service};

pub(super) const SIGNING_NAME: &str = "sts";
const SERVICE: &str = "STS AssumeRole";
const MAX_SESSION_NAME: usize = 64;
const MAX_TAG_VALUE: usize = 256;

/// The terms of one session in a role.
pub(crate) struct RoleSession<'a> {
    /// The name and the tags appear in AWS's own access logs.
    pub name: &'a str,
    pub tags: &'a [(&'a str, &'a str)],
    /// An inline policy that narrows the role.
    pub policy: Option<&'a str>,
    pub lifetime: Duration,
}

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
    /// Exchanges the base keys for temporary keys of the role.
    pub(crate) async fn assume_role(
        &self,
        session: &RoleSession<'_>,
    ) -> Result<Expires<Arc<AwsCredential>>> {
        let is_fit_for_name = |c: char| c.is_ascii_alphanumeric() || "+=,.@-".contains(c);
        let name = made_acceptable(session.name, is_fit_for_name, MAX_SESSION_NAME);
        let seconds = session.lifetime.as_secs().to_string();
        let fields = [
            ("Action", Some("AssumeRole")),
            ("Version", Some("2011-06-15")),
            ("RoleArn", self.role.arn.as_deref()),
            ("RoleSessionName", Some(&name)),
            ("DurationSeconds", Some(&seconds)),
            ("ExternalId", self.role.external_id.as_deref()),
            ("Policy", session.policy),
        ];
        let given = fields
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)));
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given)
            .extend_pairs(tag_fields(session.tags))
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
        let xml = token_service::call(SERVICE, RequestBuilder::from_parts(client, request)).await?;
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

fn tag_fields(tags: &[(&str, &str)]) -> Vec<(String, String)> {
    // `is_alphanumeric` would also pass the vowel signs of many scripts, which STS refuses.
    let is_fit =
        |c: char| matches!(c.general_category_group(), Letter | Number) || " .:/=+-@".contains(c);
    let mut fields = Vec::new();
    for (number, (key, value)) in (1..).zip(tags) {
        let value = made_acceptable(value, is_fit, MAX_TAG_VALUE);
        fields.push((format!("Tags.member.{number}.Key"), (*key).to_owned()));
        fields.push((format!("Tags.member.{number}.Value"), value));
    }
    fields
}

/// Makes text acceptable to STS, by replacing characters that it refuses and cutting it short.
fn made_acceptable(wanted: &str, is_fit: impl Fn(char) -> bool, limit: usize) -> String {
    let fitted = wanted.chars().map(|c| if is_fit(c) { c } else { '_' });
    fitted.take(limit).collect()
}
