//! Signs and verifies this server's own access tokens. They are JWTs, signed with a key that is
//! derived from the server's secret key.

use std::borrow::Cow;
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind as JwtError;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use nunatak_catalog::{ErrorKind, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Scope;
use nunatak_store::keys::Keys;

const ISSUER: &str = "nunatak";
const KEY_PURPOSE: &str = "nunatak access tokens";

/// What a token asserts. The gate checks on each request whether the token has been revoked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Token {
    #[serde(rename = "sub")]
    pub principal: Uuid,
    /// The principal's token generation when the token was issued. A reset of the principal's
    /// secret raises the generation, which revokes the token.
    pub generation: i64,
    #[serde(rename = "roles")]
    pub scope: Scope,
}

#[derive(Serialize)]
struct Claims<'a> {
    iss: &'static str,
    iat: u64,
    exp: u64,
    #[serde(flatten)]
    token: &'a Token,
}

/// Whether an expired token is refused. Only a token exchange that comes with the client's secret
/// ignores the expiry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Expiry {
    Enforce,
    Ignore,
}

pub(super) struct Tokens {
    signing: EncodingKey,
    /// The current key and, during a rotation of the secret key, the previous one.
    verifying: Vec<DecodingKey>,
    validation: Validation,
    pub lifetime: Duration,
}

impl Tokens {
    pub fn new(keys: &Keys, lifetime: Duration) -> Result<Self> {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.set_issuer(&[ISSUER]);
        validation.leeway = 0;
        let unusable =
            |error| ErrorKind::Internal.with(format!("Cannot derive the token key: {error}"));
        let verifying = keys
            .accepted(KEY_PURPOSE)
            .map(|key| DecodingKey::from_secret(key.as_ref()).map_err(unusable));
        Ok(Self {
            signing: EncodingKey::from_secret(keys.current(KEY_PURPOSE).as_ref())
                .map_err(unusable)?,
            verifying: verifying.collect::<Result<_>>()?,
            validation,
            lifetime,
        })
    }

    pub fn sign(&self, token: &Token) -> Result<String> {
        let iat = jsonwebtoken::get_current_timestamp();
        let claims = Claims {
            iss: ISSUER,
            iat,
            exp: iat.saturating_add(self.lifetime.as_secs()),
            token,
        };
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.signing).map_err(
            |error| ErrorKind::Internal.because(format!("Cannot sign a token: {error}"), &error),
        )
    }

    pub fn verify(&self, text: &str, expiry: Expiry) -> Result<Token> {
        let mut validation = Cow::Borrowed(&self.validation);
        if expiry == Expiry::Ignore {
            validation.to_mut().validate_exp = false;
        }
        for key in &self.verifying {
            match jsonwebtoken::decode(text, key, &validation) {
                Ok(decoded) => return Ok(decoded.claims),
                Err(error) if *error.kind() == JwtError::ExpiredSignature => {
                    return Err(ErrorKind::Unauthenticated.with("The token has expired"));
                }
                Err(_) => {}
            }
        }
        Err(ErrorKind::Unauthenticated
            .with("The token is malformed, or is not from this server or an issuer that it trusts"))
    }
}
