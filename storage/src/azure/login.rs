//! The credential with which the server itself reaches Azure for one catalog.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::{DateTime, Utc};
use nunatak_api_spec::management::AzureConfig;
use object_store::azure::{AzureCredential, AzureCredentialProvider, MicrosoftAzureBuilder};
use reqwest::StatusCode;

use crate::cloud::{Identity, check_token, retries};
use crate::http::base;
use crate::token_service::explained_refusal;
use crate::{Error, GuardedHttp, Result};

const SERVICE: &str = "Azure's login";

pub(super) struct Login {
    provider: AzureCredentialProvider,
    /// These are kept only to be taken out of error messages.
    secrets: Vec<String>,
}

impl Login {
    /// With no key and no client, the login is the server's own identity from the environment.
    pub fn new(
        config: &AzureConfig,
        account_key: Option<&str>,
        client_id: Option<String>,
        client_secret: Option<String>,
        http: &GuardedHttp,
    ) -> Result<Self> {
        let tenant = config
            .tenant_id
            .as_deref()
            .ok_or_else(|| Error::InvalidSetting("Azure storage needs a tenantId".into()))?;
        check_token("tenantId", Some(tenant), "-._")?;
        let secrets = Vec::from_iter(client_secret.clone());
        let builder = MicrosoftAzureBuilder::new().with_http_connector(http.clone());
        let builder = match (account_key, client_id, client_secret) {
            // The operator's own credential chain may use the instance's metadata service, so it
            // does not go through the guard.
            (None, None, None) => {
                MicrosoftAzureBuilder::from_env().with_http_connector(http.egress().clone())
            }
            (Some(key), None, None) => builder.with_access_key(key),
            (None, Some(id), Some(secret)) => {
                let authority = config
                    .authority_host
                    .as_deref()
                    .unwrap_or("https://login.microsoftonline.com");
                builder
                    .with_authority_host(base(&http.endpoint("authorityHost", authority)?))
                    .with_client_secret_authorization(id, secret, tenant)
            }
            _ => {
                return Err(Error::InvalidSetting(
                    "credentials needs either accountKey, or clientId and clientSecret".into(),
                ));
            }
        };
        // `object_store` makes a credential provider only as part of a store, so a store is built
        // and never used. Its error is not passed on, because it may quote the key.
        let store = builder
            .with_retry(retries())
            .with_account("unused")
            .with_container_name("unused")
            .build();
        let store = store.map_err(|_| {
            Error::InvalidSetting(
                "The Azure credentials are not valid; an accountKey is base64".into(),
            )
        })?;
        Ok(Self {
            provider: Arc::clone(store.credentials()),
            secrets,
        })
    }

    /// `object_store` gives the status and the body of Entra ID's reply only in its message.
    fn explain(&self, error: &object_store::Error) -> Error {
        let text = error.to_string();
        let reply = text.split_once("status code: ").and_then(|(_, rest)| {
            let status: StatusCode = rest.get(..3)?.parse().ok()?;
            Some((status, rest.split_once(": ")?.1))
        });
        match reply {
            Some((status, body)) => explained_refusal(SERVICE, status, body, &self.secrets),
            None => Error::from_store(SERVICE, error),
        }
    }
}

#[async_trait]
impl Identity for Login {
    type Credential = AzureCredential;

    async fn credential(&self) -> Result<Arc<AzureCredential>> {
        let found = self.provider.get_credential().await;
        found.map_err(|error| self.explain(&error))
    }
}

/// Reads when one of Entra ID's access tokens expires.
pub(super) fn expiry_of(token: &str) -> Option<DateTime<Utc>> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    DateTime::from_timestamp(claims["exp"].as_i64()?, 0)
}
