//! Signs and verifies this server's own access tokens. They are JWTs, signed with a key that is
//! derived from the server's secret key.

use std::borrow::Cow;
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind as JwtError;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use nunatak_catalog::{ErrorKind, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Actor, Scope};
use nunatak_store::keys::Keys;

const ISSUER: &str = "nunatak";
/// A user's token in an engine's hands has an issuer of its own. A version that knows nothing of
/// engines then refuses it, and does not take it for the user's own.
const ISSUER_FOR_ENGINES: &str = "nunatak/engine";
const ISSUER_OF_OPA_KEYS: &str = "nunatak/opa";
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
    /// The trusted engine that holds the token, if the principal is its user.
    #[serde(rename = "act", skip_serializing_if = "Option::is_none")]
    pub engine: Option<Actor>,
}

impl Token {
    /// Whether the token is still good for a principal that has this generation. A user's own secret
    /// has no part in a token that an engine holds, and Trino would never ask for a new one.
    pub fn survives(&self, generation: i64) -> bool {
        self.engine.is_some() || self.generation == generation
    }
}

#[derive(Serialize)]
struct Claims<'a> {
    iss: &'static str,
    iat: u64,
    exp: u64,
    #[serde(flatten)]
    token: &'a Token,
}

#[derive(Serialize)]
struct OpaClaims {
    iss: &'static str,
    #[serde(flatten)]
    engine: Actor,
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
        validation.set_issuer(&[ISSUER, ISSUER_FOR_ENGINES]);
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
            iss: token.engine.map_or(ISSUER, |_| ISSUER_FOR_ENGINES),
            iat,
            exp: iat.saturating_add(self.lifetime.as_secs()),
            token,
        };
        self.encode(&claims)
    }

    fn encode(&self, claims: &impl Serialize) -> Result<String> {
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), claims, &self.signing).map_err(
            |error| ErrorKind::Internal.because(format!("Cannot sign a token: {error}"), &error),
        )
    }

    /// The key never expires, because it stands in Trino's settings.
    pub fn sign_opa_key(&self, engine: Actor) -> Result<String> {
        self.encode(&OpaClaims {
            iss: ISSUER_OF_OPA_KEYS,
            engine,
        })
    }

    pub fn verify_opa_key(&self, text: &str) -> Result<Actor> {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.set_issuer(&[ISSUER_OF_OPA_KEYS]);
        validation.set_required_spec_claims(&["iss"]);
        let decode = |key| jsonwebtoken::decode(text, key, &validation).ok();
        let decoded = self.verifying.iter().find_map(decode);
        decoded.map(|decoded| decoded.claims).ok_or_else(|| {
            ErrorKind::Unauthenticated.with("The key in the address is not one of this server's")
        })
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
