//! Our own access tokens: JWTs signed with a key that derives from the server's secret key.

use std::time::Duration;

use aws_lc_rs::hmac;
use jsonwebtoken::errors::ErrorKind as JwtError;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use nunatak_catalog::{ErrorKind, Result};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Scope;

const ISSUER: &str = "nunatak";

/// What a token asserts. Whether it still holds is for the gate to say.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Token {
    #[serde(rename = "sub")]
    pub principal: Uuid,
    /// The principal's token generation when the token was issued.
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Expiry {
    Enforce,
    Ignore,
}

pub(super) struct Tokens {
    signing: EncodingKey,
    verifying: DecodingKey,
    validation: Validation,
    pub lifetime: Duration,
}

impl Tokens {
    pub fn new(secret_key: &SecretString, lifetime: Duration) -> Result<Self> {
        let master = hmac::Key::new(hmac::HMAC_SHA256, secret_key.expose_secret().as_bytes());
        let key = hmac::sign(&master, b"nunatak access tokens");
        let mut validation = Validation::new(Algorithm::HS256);
        validation.set_issuer(&[ISSUER]);
        validation.leeway = 0;
        let unusable = |error| ErrorKind::Internal.with(format!("Cannot derive the token key: {error}"));
        Ok(Self {
            signing: EncodingKey::from_secret(key.as_ref()).map_err(unusable)?,
            verifying: DecodingKey::from_secret(key.as_ref()).map_err(unusable)?,
            validation,
            lifetime,
        })
    }

    pub fn sign(&self, token: &Token) -> Result<String> {
        let iat = jsonwebtoken::get_current_timestamp();
        let claims = Claims { iss: ISSUER, iat, exp: iat.saturating_add(self.lifetime.as_secs()), token };
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.signing)
            .map_err(|error| ErrorKind::Internal.with(format!("Cannot sign a token: {error}")))
    }

    pub fn verify(&self, text: &str, expiry: Expiry) -> Result<Token> {
        let decoded = if expiry == Expiry::Enforce {
            jsonwebtoken::decode(text, &self.verifying, &self.validation)
        } else {
            let mut validation = self.validation.clone();
            validation.validate_exp = false;
            jsonwebtoken::decode(text, &self.verifying, &validation)
        };
        decoded.map(|data| data.claims).map_err(|error| {
            ErrorKind::Unauthenticated.with(match error.kind() {
                JwtError::ExpiredSignature => "The token has expired",
                _ => "The token is malformed, or was not signed by this server",
            })
        })
    }
}
