//! Who is calling. What they may do is the gate's business.

mod grants;
mod oidc;
mod scope;
mod secrets;
mod sessions;
mod throttle;
mod tokens;

use std::sync::Arc;

pub use grants::TokenError;
use nunatak_catalog::{ErrorKind, Result};
pub use oidc::{ExternalUser, OidcProvider, parse_providers};
pub use scope::Scope;
pub use secrets::Credential;
use serde::{Deserialize, Serialize};
pub use sessions::{BrowserKey, SignInAttempt};
pub use tokens::Token;
use tokens::{Expiry, Tokens};

use crate::Config;
use crate::audit::{self, AuditLog};
use nunatak_store::keys::Keys;
use nunatak_store::{Attempt, Store};

/// The author of a request. Only the [`Authenticator`] makes one.
#[derive(Debug, Clone)]
pub struct Caller {
    pub identity: Identity,
    pub request_id: Arc<str>,
    /// Set if the request has an idempotency key.
    pub attempt: Option<Arc<Attempt>>,
    _authenticated: (),
}

/// A console session stores it as JSON, so its fields are a file format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Identity {
    /// The server runs with `--no-auth`, and everything is allowed.
    #[serde(skip)]
    Anyone,
    Principal(Token),
    External(ExternalUser),
}

impl Identity {
    /// Marks what belongs to it. A principal that is deleted and created again is another owner.
    pub fn owner(&self) -> String {
        match self {
            Self::Anyone => String::new(),
            Self::Principal(token) => format!("principal {}", token.principal),
            Self::External(user) => format!("user {}", user.name),
        }
    }
}

pub struct Authenticator {
    store: Store,
    audit: AuditLog,
    tokens: Tokens,
    providers: Vec<oidc::Provider>,
    throttle: throttle::Throttle,
    no_auth: bool,
}

impl Authenticator {
    pub fn new(store: Store, audit: AuditLog, keys: &Keys, config: &Config) -> Result<Self> {
        Ok(Self {
            store,
            audit,
            tokens: Tokens::new(keys, config.token_lifetime)?,
            providers: config
                .oidc_providers
                .iter()
                .cloned()
                .map(oidc::Provider::new)
                .collect::<Result<_>>()?,
            throttle: throttle::Throttle::new(),
            no_auth: config.no_auth,
        })
    }

    /// `target` says what was asked for, for the record of a refusal.
    pub async fn authenticate(
        &self,
        bearer_token: Option<&str>,
        request_id: Arc<str>,
        target: &str,
    ) -> Result<Caller> {
        let identity = self.identify(bearer_token).await.inspect_err(|error| {
            self.audit.note(audit::refused(
                audit::record(&request_id, None, "authenticate", target),
                error,
            ));
        })?;
        Ok(Caller {
            identity,
            request_id,
            attempt: None,
            _authenticated: (),
        })
    }

    async fn identify(&self, bearer_token: Option<&str>) -> Result<Identity> {
        if self.no_auth {
            return Ok(Identity::Anyone);
        }
        let token = bearer_token.ok_or_else(|| {
            ErrorKind::Unauthenticated
                .with("The request has no 'Authorization: Bearer' header; get a token at /api/catalog/v1/oauth/tokens")
        })?;
        match self.provider_of(token) {
            Some(provider) => provider.verify(token).await.map(Identity::External),
            None => self
                .tokens
                .verify(token, Expiry::Enforce)
                .map(Identity::Principal),
        }
    }

    /// The unverified issuer only chooses among the configured providers. No other is ever contacted.
    fn provider_of(&self, token: &str) -> Option<&oidc::Provider> {
        #[derive(serde::Deserialize)]
        struct Issuer {
            iss: String,
        }
        self.providers.first()?;
        let Issuer { iss } = jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?;
        self.providers.iter().find(|provider| provider.is(&iss))
    }
}
