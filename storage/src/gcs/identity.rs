//! The identity under which the server calls Google: a catalog's service account, or else Google's
//! standard credential chain. Either one may go on to impersonate another service account.

use std::time::Duration;

use nunatak_api_spec::management::StorageKeys;
use reqwest::{Method, Url};

use super::chain::Source;
use super::tokens::{self, ServiceAccount, Token};
use crate::cloud::{OWN_SESSION, named_keys};
use crate::expiring::CredentialCache;
use crate::{GuardedHttp, Result};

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
        let source = match own_key {
            Some(json) => Source::Key(ServiceAccount::parse(&json, &http)?.into()),
            None => Source::from_environment(&http)?,
        };
        Ok(Self {
            source,
            impersonation_url,
            token: CredentialCache::new(2),
            http,
        })
    }

    /// Returns a bearer token for everything that the identity may do. The token is cached.
    pub async fn token(&self) -> Result<String> {
        let token = self
            .token
            .get(&(), || self.fresh_token(OWN_SESSION))
            .await?;
        Ok(token.value.clone())
    }

    /// Gets a token without this identity's cache. `lifetime` applies only to an impersonation,
    /// since the other sources choose their own.
    pub(super) async fn fresh_token(&self, lifetime: Duration) -> Result<Token> {
        let token = self.source.token(&self.http).await?;
        let Some(url) = &self.impersonation_url else {
            return Ok(token);
        };
        let request = self.http.request(Method::POST, url.clone())?;
        tokens::impersonate(request, &token, lifetime).await
    }
}
