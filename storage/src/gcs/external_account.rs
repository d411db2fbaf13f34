//! Google's workload identity federation, which a credential file of the type `external_account`
//! describes (AIP-4117).
//!
//! The server holds a *subject token* from elsewhere, such as its Kubernetes service account's, and
//! Google's STS exchanges that for a token of its own. Only the operator can give such a file,
//! because it makes the server read a file or an address and send the content away.

use std::collections::BTreeMap;
use std::path::PathBuf;

use chrono::Utc;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::chain::read_file;
use super::tokens::{ACCESS_TOKEN, SCOPE, TOKEN_EXCHANGE, Token, impersonate, token_from};
use crate::cloud::OWN_SESSION;
use crate::{AwsIdentity, AwsRole, Error, GuardedHttp, Result, ambient_aws_region, token_service};

const SUBJECT_SOURCE: &str = "the credential_source of Google's external account";

#[derive(Deserialize)]
pub(super) struct ExternalAccount {
    audience: String,
    subject_token_type: String,
    token_url: String,
    credential_source: CredentialSource,
    service_account_impersonation_url: Option<String>,
    workforce_pool_user_project: Option<String>,
    client_id: Option<String>,
    client_secret: Option<String>,
}

/// Where the subject token is.
#[derive(Deserialize)]
struct CredentialSource {
    /// This is set if the subject is the server's AWS identity. `url` then means something else.
    regional_cred_verification_url: Option<String>,
    file: Option<PathBuf>,
    url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    format: Format,
}

#[derive(Default, Deserialize)]
struct Format {
    /// The field that holds the token, if the source is JSON and not the token itself.
    subject_token_field_name: Option<String>,
}

impl ExternalAccount {
    pub async fn log_in(&self, http: &GuardedHttp) -> Result<Token> {
        let subject_token = self.subject_token(http).await?;
        let mut form = vec![
            ("grant_type", TOKEN_EXCHANGE),
            ("requested_token_type", ACCESS_TOKEN),
            ("audience", &self.audience),
            ("scope", SCOPE),
            ("subject_token", &subject_token),
            ("subject_token_type", &self.subject_token_type),
        ];
        let options = json!({"userProject": self.workforce_pool_user_project}).to_string();
        let mut request = http.egress().request(Method::POST, &self.token_url)?;
        if let Some(client_id) = &self.client_id {
            request = request.basic_auth(client_id, self.client_secret.as_ref());
        } else if self.workforce_pool_user_project.is_some() {
            form.push(("options", &options));
        }
        let request = request.form(&form);
        let federated = token_from("Google's identity federation", request, Utc::now()).await?;
        match &self.service_account_impersonation_url {
            Some(url) => {
                let request = http.egress().request(Method::POST, url)?;
                impersonate(request, &federated, OWN_SESSION).await
            }
            None => Ok(federated),
        }
    }

    /// The token is fetched anew for each login, because its issuer replaces it.
    async fn subject_token(&self, http: &GuardedHttp) -> Result<String> {
        let source = &self.credential_source;
        let text = if let Some(url) = &source.regional_cred_verification_url {
            return self.proof_of_aws_identity(url, http).await;
        } else if let Some(file) = &source.file {
            read_file(file)?
        } else if let Some(url) = &source.url {
            let mut request = http.egress().request(Method::GET, url)?;
            for (name, value) in &source.headers {
                request = request.header(name, value);
            }
            token_service::call(SUBJECT_SOURCE, request).await?
        } else {
            return Err(Error::InvalidSetting(format!(
                "Only a file, a URL or AWS is supported as {SUBJECT_SOURCE}"
            )));
        };
        let Some(field) = &source.format.subject_token_field_name else {
            return Ok(text.trim().to_owned());
        };
        let json: Value = serde_json::from_str(&text).unwrap_or_default();
        let token = json[field].as_str().map(str::to_owned);
        token.ok_or_else(|| Error::failed(SUBJECT_SOURCE, format!("it has no JSON field {field}")))
    }

    /// Describes a signed call of GetCallerIdentity, which Google makes to learn who we are.
    async fn proof_of_aws_identity(&self, url: &str, http: &GuardedHttp) -> Result<String> {
        let region = ambient_aws_region().ok_or_else(|| {
            Error::InvalidSetting("Google's external account on AWS needs AWS_REGION".into())
        })?;
        let url = url.replace("{region}", &region);
        let request = http.egress().request(Method::POST, &url)?;
        let mut request = request
            .header("x-goog-cloud-target-resource", &self.audience)
            .build()
            .map_err(|error| Error::from_transport(SUBJECT_SOURCE, &error))?;
        let from_chain = Default::default();
        let identity = AwsIdentity::new(&region, &from_chain, AwsRole::default(), http.clone())?;
        identity.sign("sts", &mut request).await?;

        let mut headers = vec![json!({"key": "host", "value": request.url().authority()})];
        for (name, value) in request.headers() {
            // Google looks for this one header with a capital.
            let key = name.as_str().replace("authorization", "Authorization");
            headers.push(json!({"key": key, "value": value.to_str().ok()}));
        }
        let call = json!({"url": url, "method": "POST", "headers": headers}).to_string();
        Ok(utf8_percent_encode(&call, NON_ALPHANUMERIC).to_string())
    }
}
