//! Authentication, which establishes who is calling. The gate decides what the caller may do.
//!
//! The [`Authenticator`] turns a bearer token or a browser's cookie into a [`Caller`]. No code
//! outside this module can construct a `Caller`, and the gate asks for one, so a handler cannot
//! skip authentication. A caller has one of three kinds of [`Identity`]:
//!
//! - A *principal* is an account in our database, with a client id and a secret. The secret is
//!   stored only as a hash (`secrets`). A client trades it for a [`Token`] (`grants`), which is a
//!   JWT that this server signs (`tokens`). The token's [`Scope`] says which of the principal's
//!   roles it may use. Repeated wrong secrets are slowed down (`throttle`). A trusted engine
//!   can get a token for another principal, its user (`engines`).
//! - An *external user* holds a token from a configured OIDC provider (`oidc`), and has no account
//!   here. The user's roles follow from the groups that the token names.
//! - *Anyone* is the identity of every caller when the server runs with `--no-auth`.
//!
//! Verifying a bearer token reads nothing from the database, so it proves only that the token was
//! issued and has not expired. The gate checks on every request that the principal still exists
//! and that the token's generation is still the principal's. Resetting a secret raises the
//! generation, and so revokes every earlier token at once.
//!
//! A browser never holds a token. It holds a random [`BrowserKey`] in a cookie, and the database
//! maps a value derived from that key to the identity that signed in (`sessions`).

mod engines;
mod grants;
mod oidc;
mod scope;
mod secrets;
mod sessions;
mod throttle;
mod tokens;

use std::sync::Arc;

pub use engines::{Actor, Questioner};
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

/// The authenticated sender of a request. Only the [`Authenticator`] makes one.
#[derive(Debug, Clone)]
#[expect(
    clippy::manual_non_exhaustive,
    reason = "`#[non_exhaustive]` would let the other modules of this crate make a caller"
)]
pub struct Caller {
    pub identity: Identity,
    pub request_id: Arc<str>,
    /// This attempt at the request, if the request has an idempotency key.
    pub attempt: Option<Arc<Attempt>>,
    /// This private field keeps code outside `authn` from constructing a caller.
    _authenticated: (),
}

impl Caller {
    fn new(identity: Identity, request_id: Arc<str>) -> Self {
        Self {
            identity,
            request_id,
            attempt: None,
            _authenticated: (),
        }
    }
}

/// Who a caller is. Console sessions are stored with this as JSON, so renaming a variant or a
/// field would make the stored sessions unreadable.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Identity {
    /// The server runs with `--no-auth`, and everything is allowed.
    #[serde(skip)]
    Anyone,
    Principal(Token),
    External(ExternalUser),
}

impl Identity {
    /// A string that marks stored data as belonging to this identity. It holds a principal's id and
    /// not its name, so a principal that is deleted and created again is another owner.
    pub fn owner(&self) -> String {
        match self {
            Self::Anyone => String::new(),
            Self::Principal(Token {
                principal,
                engine: None,
                ..
            }) => format!("principal {principal}"),
            Self::Principal(Token {
                principal,
                engine: Some(engine),
                ..
            }) => {
                format!("principal {principal} through {}", engine.principal)
            }
            Self::External(user) => format!("user {}", user.name),
        }
    }
}

/// Issues tokens and console sessions, and verifies those that requests bring.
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
                .map(|settings| oidc::Provider::new(settings, &config.egress))
                .collect::<Result<_>>()?,
            throttle: throttle::Throttle::new(),
            no_auth: config.no_auth,
        })
    }

    /// Identifies the sender of an API request. A refusal goes into the audit trail, where `target`
    /// says what was asked for.
    pub async fn authenticate(
        &self,
        bearer_token: Option<&str>,
        request_id: Arc<str>,
        target: &str,
    ) -> Result<Caller> {
        let identity = self.identify(bearer_token).await.inspect_err(|error| {
            let record = audit::record(&request_id, None, "authenticate", target);
            self.audit.note(audit::refused(record, error));
        })?;
        Ok(Caller::new(identity, request_id))
    }

    async fn identify(&self, bearer_token: Option<&str>) -> Result<Identity> {
        if self.no_auth {
            return Ok(Identity::Anyone);
        }
        let token = bearer_token.ok_or_else(|| {
            ErrorKind::Unauthenticated.with(
                "The request has no 'Authorization: Bearer' header; \
                 get a token at /api/catalog/v1/oauth/tokens",
            )
        })?;
        if let Some(provider) = self.provider_of(token) {
            return provider.verify(token).await.map(Identity::External);
        }
        let verified = self.tokens.verify(token, Expiry::Enforce);
        verified.map(Identity::Principal).map_err(|error| {
            let issuer = claimed_issuer(token).unwrap_or_default();
            oidc::unlisted_issuer(&issuer).unwrap_or(error)
        })
    }

    /// The provider that a token claims to be from. The claim is not verified yet, so it only
    /// chooses among the configured providers, and no other issuer is ever contacted.
    fn provider_of(&self, token: &str) -> Option<&oidc::Provider> {
        if self.providers.is_empty() {
            return None;
        }
        let issuer = claimed_issuer(token)?;
        self.providers
            .iter()
            .find(|provider| provider.has_issuer(&issuer))
    }
}

fn claimed_issuer(token: &str) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Issuer {
        iss: String,
    }
    let Issuer { iss } = jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?;
    Some(iss)
}
