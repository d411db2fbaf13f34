//! Who the server is to Google: a catalog's service account, or the standard chain.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use nunatak_api_spec::management::StorageKeys;
use object_store::gcp::{GcpCredentialProvider, GoogleCloudStorageBuilder};
use reqwest::Url;

use super::tokens::{self, ServiceAccount, Token};
use crate::cloud::{OWN_SESSION, named_keys, retries, unusable};
use crate::expiring::{Expires, Expiring};
use crate::{Error, GuardedHttp, Result};

/// `object_store` does not tell when a token from the chain expires, but renews it before it has less left.
const CHAIN_TOKEN_LASTS: Duration = Duration::from_secs(240);

enum Source {
    Key(Box<ServiceAccount>),
    /// A user's application default credentials, or the instance's metadata service.
    Chain(GcpCredentialProvider),
}

pub struct GoogleIdentity {
    source: Source,
    impersonation_url: Option<Url>,
    token: Expiring<(), String>,
    http: GuardedHttp,
}

impl GoogleIdentity {
    /// With no `keys`, it uses the standard chain. `impersonation_url` is the `generateAccessToken` address
    /// of an account to act as.
    pub fn new(
        keys: &StorageKeys,
        impersonation_url: Option<Url>,
        http: GuardedHttp,
    ) -> Result<Self> {
        let [own_key] = named_keys(keys, ["serviceAccountKey"])?;
        Ok(Self {
            source: source(own_key, &http)?,
            impersonation_url,
            token: Expiring::new(2),
            http,
        })
    }

    /// A bearer token for everything that the identity may do.
    pub async fn token(&self) -> Result<String> {
        Ok(self
            .token
            .get(&(), self.fresh_token(OWN_SESSION))
            .await?
            .0
            .clone())
    }

    pub(super) async fn fresh_token(&self, lifetime: Duration) -> Result<Token> {
        let token = match &self.source {
            Source::Key(account) => account.log_in(&self.http).await?,
            Source::Chain(chain) => {
                let found = chain.get_credential().await;
                let found = found
                    .map_err(|error| Error::from_store("Google's credential chain", &error))?;
                Expires(found.bearer.clone(), Utc::now() + CHAIN_TOKEN_LASTS)
            }
        };
        match &self.impersonation_url {
            Some(url) => tokens::impersonate(&self.http, url, &token, lifetime).await,
            None => Ok(token),
        }
    }
}

/// For a key file, `object_store` would sign its own token, which Google does not downscope. So a key in
/// the standard place is read here too.
fn source(own_key: Option<String>, http: &GuardedHttp) -> Result<Source> {
    let standard_file =
        || std::fs::read_to_string(std::env::var_os("GOOGLE_APPLICATION_CREDENTIALS")?).ok();
    if let Some(json) =
        own_key.or_else(|| standard_file().filter(|json| json.contains("\"private_key\"")))
    {
        return Ok(Source::Key(Box::new(ServiceAccount::parse(&json, http)?)));
    }
    // The operator's own chain may use the instance's metadata service, so it is not guarded.
    let store = GoogleCloudStorageBuilder::from_env()
        .with_bucket_name("unused")
        .with_retry(retries())
        .build();
    Ok(Source::Chain(Arc::clone(
        store.map_err(unusable)?.credentials(),
    )))
}
