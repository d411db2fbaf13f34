//! Who is calling. What they may do is the gate's business.

mod grants;
mod scope;
mod secrets;
mod tokens;

use std::time::Duration;

pub use grants::TokenError;
use nunatak_catalog::{ErrorKind, Result};
pub use scope::Scope;
use secrecy::SecretString;
pub use secrets::{Credential, random_hex};
pub use tokens::Token;
use tokens::{Expiry, Tokens};

use crate::store::Store;

/// The author of a request. Only [`Authenticator::authenticate`] makes one.
#[derive(Debug, Clone)]
pub struct Caller {
    pub identity: Identity,
    _authenticated: (),
}

#[derive(Debug, Clone)]
pub enum Identity {
    /// The server runs with `--no-auth`, and everything is allowed.
    Anyone,
    Principal(Token),
}

pub struct Authenticator {
    store: Store,
    tokens: Tokens,
    no_auth: bool,
}

impl Authenticator {
    pub fn new(
        store: Store,
        secret_key: &SecretString,
        token_lifetime: Duration,
        no_auth: bool,
    ) -> Result<Self> {
        Ok(Self { store, tokens: Tokens::new(secret_key, token_lifetime)?, no_auth })
    }

    pub async fn authenticate(&self, bearer_token: Option<&str>) -> Result<Caller> {
        let identity = match bearer_token {
            _ if self.no_auth => Identity::Anyone,
            Some(text) => Identity::Principal(self.tokens.verify(text, Expiry::Enforce)?),
            None => {
                return Err(ErrorKind::Unauthenticated.with(
                    "The request has no 'Authorization: Bearer' header; get a token at /api/catalog/v1/oauth/tokens",
                ));
            }
        };
        Ok(Caller { identity, _authenticated: () })
    }
}
