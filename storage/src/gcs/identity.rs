//! The identity under which the server calls Google: a catalog's service account, or else Google's
//! standard credential chain. Either one may go on to impersonate another service account.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use nunatak_api_spec::management::StorageKeys;
use object_store::gcp::{GcpCredentialProvider, GoogleCloudStorageBuilder};
use reqwest::Url;

use super::tokens::{self, ServiceAccount, Token};
use crate::cloud::{OWN_SESSION, named_keys, retries, unusable};
use crate::expiring::{CredentialCache, Expires};
use crate::{Error, GuardedHttp, Result};

/// How long a token from the chain is assumed to last. `object_store` does not tell when the token
/// expires, but renews it before it has less than this left.
const CHAIN_TOKEN_LASTS: Duration = Duration::from_secs(240);

/// Where the first token comes from, before any impersonation.
enum Source {
    Key(Box<ServiceAccount>),
    /// A user's application default credentials, or the instance's metadata service.
    Chain(GcpCredentialProvider),
}

/// Provides the OAuth tokens with which the server makes one catalog's requests to Google.
pub struct GoogleIdentity {
    source: Source,
    impersonation_url: Option<Url>,
    token: CredentialCache<(), String>,
    http: GuardedHttp,
}

impl GoogleIdentity {
    /// Sets up the identity. If `keys` is empty, it uses Google's standard credential chain.
    /// `impersonation_url` is the `generateAccessToken` address of a service account to act as.
    pub fn new(
        keys: &StorageKeys,
        impersonation_url: Option<Url>,
        http: GuardedHttp,
    ) -> Result<Self> {
        let [own_key] = named_keys(keys, ["serviceAccountKey"])?;
        Ok(Self {
            source: source(own_key, &http)?,
            impersonation_url,
            token: CredentialCache::new(2),
            http,
        })
    }

    /// Returns a bearer token for everything that the identity may do. The token is cached.
    pub async fn token(&self) -> Result<String> {
        let token = self.token.get(&(), self.fresh_token(OWN_SESSION)).await?;
        Ok(token.value.clone())
    }

    /// Gets a token without this identity's cache. `lifetime` applies only to an impersonation,
    /// since the other sources choose their own.
    pub(super) async fn fresh_token(&self, lifetime: Duration) -> Result<Token> {
        let token = match &self.source {
            Source::Key(account) => account.log_in(&self.http).await?,
            Source::Chain(chain) => {
                let found = chain.get_credential().await;
                let found = found
                    .map_err(|error| Error::from_store("Google's credential chain", &error))?;
                Expires {
                    value: found.bearer.clone(),
                    expiry: Utc::now() + CHAIN_TOKEN_LASTS,
                }
            }
        };
        match &self.impersonation_url {
            Some(url) => tokens::impersonate(&self.http, url, &token, lifetime).await,
            None => Ok(token),
        }
    }
}

/// Chooses the catalog's key, or else the key file in the server's environment, or else the rest of
/// the standard chain.
fn source(own_key: Option<String>, http: &GuardedHttp) -> Result<Source> {
    if let Some(json) = own_key.or_else(key_file_from_environment) {
        let account = ServiceAccount::parse(&json, http)?;
        return Ok(Source::Key(Box::new(account)));
    }
    // The operator's own credential chain may use the instance's metadata service, so it does not
    // go through the guard.
    let store = GoogleCloudStorageBuilder::from_env()
        .with_bucket_name("unused")
        .with_retry(retries())
        .build()
        .map_err(unusable)?;
    Ok(Source::Chain(Arc::clone(store.credentials())))
}

/// Reads the file that `GOOGLE_APPLICATION_CREDENTIALS` names, if it holds a private key.
///
/// The file is not left to `object_store`, which would sign a token itself with the key. Google
/// does not downscope a self-signed token.
fn key_file_from_environment() -> Option<String> {
    let path = std::env::var_os("GOOGLE_APPLICATION_CREDENTIALS")?;
    let json = std::fs::read_to_string(path).ok()?;
    if json.contains("\"private_key\"") {
        Some(json)
    } else {
        None
    }
}
