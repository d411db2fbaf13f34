//! Tokens from external OIDC providers. Their users need no principal here.

mod keys;
mod settings;
mod sign_in;
mod token_endpoint;

use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind as JwtError;
use jsonwebtoken::{AlgorithmFamily, Validation};
use keys::{Key, KeySource};
use nunatak_catalog::{Error, ErrorKind, Name, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub(super) use sign_in::Proofs;

use super::scope::ROLE_PREFIX;
pub use settings::{OidcProvider, parse_providers};

const TIMEOUT: Duration = Duration::from_secs(5);
/// For the difference between the provider's clock and ours.
const LEEWAY_SECONDS: u64 = 5;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ExternalUser {
    /// With the issuer, so that it cannot pass for a principal or for another provider's user.
    pub name: String,
    /// Roles that the provider's settings give to the token's groups.
    pub mapped_roles: Vec<String>,
    /// The token's groups themselves. They count only as the names of federated roles.
    pub claimed_roles: Vec<String>,
}

pub(super) struct Provider {
    settings: OidcProvider,
    keys: Arc<KeySource>,
}

impl Provider {
    /// Contacts nobody: a provider that is down must not keep the server from starting.
    pub fn new(settings: OidcProvider) -> Result<Self> {
        let http = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build();
        let http = http.map_err(|error| {
            ErrorKind::Internal.with(format!("Cannot make an HTTP client: {error}"))
        })?;
        Ok(Self {
            keys: Arc::new(KeySource::new(settings.issuer.clone(), http)),
            settings,
        })
    }

    pub fn is(&self, issuer: &str) -> bool {
        self.settings.issuer.trim_end_matches('/') == issuer.trim_end_matches('/')
    }

    pub async fn verify(&self, token: &str) -> Result<ExternalUser> {
        self.user(
            &self
                .verified_claims(token, self.settings.audience.as_slice())
                .await?,
        )
    }

    async fn verified_claims(&self, token: &str, audience: &[String]) -> Result<Value> {
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| refusal("its header is malformed"))?;
        // With a shared-secret algorithm, a published key could sign.
        if header.alg.family() == AlgorithmFamily::Hmac {
            return Err(refusal("it is not signed with a public-key algorithm"));
        }
        let mut validation = Validation::new(header.alg);
        validation.set_audience(audience);
        validation.set_required_spec_claims(&["exp", "aud", "iss"]);
        (validation.leeway, validation.validate_nbf) = (LEEWAY_SECONDS, true);

        let key_id = header.kid.as_deref();
        let claims = match decode(token, &self.keys.keys(key_id).await?, key_id, &validation)? {
            Some(claims) => Some(claims),
            // Without key ids, a rotation shows only as a signature that no key matches.
            None if key_id.is_none() => {
                decode(token, &self.keys.fetch().await?, None, &validation)?
            }
            None => None,
        };
        let claims = claims.ok_or_else(|| refusal("none of its issuer's keys signed it"))?;
        let is_issuer = claims["iss"].as_str().is_some_and(|issuer| self.is(issuer));
        if is_issuer {
            Ok(claims)
        } else {
            Err(refusal("it is from another issuer"))
        }
    }

    fn user(&self, claims: &Value) -> Result<ExternalUser> {
        let OidcProvider {
            issuer,
            name_claim,
            roles_claim,
            role_mapping,
            ..
        } = &self.settings;
        let name = claim(claims, name_claim)
            .or(claims.get("sub"))
            .and_then(Value::as_str);
        let name = name
            .and_then(|name| Name::new(name).ok())
            .ok_or_else(|| refusal("it has no usable subject"))?;
        let groups = roles_claim
            .as_slice()
            .iter()
            .flat_map(|path| match claim(claims, path) {
                // Only scopes are lists of words. Elsewhere, `former admins` is not `admins`.
                Some(Value::String(words)) if path == "scope" || path == "scp" => {
                    words.split_whitespace().collect()
                }
                Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
                other => Vec::from_iter(other.and_then(Value::as_str)),
            });
        let groups: Vec<&str> = groups.collect();
        let mapped = groups
            .iter()
            .filter_map(|group| role_mapping.get(*group))
            .flat_map(|roles| roles.as_slice());
        Ok(ExternalUser {
            name: format!("{name} ({issuer})"),
            mapped_roles: mapped.cloned().collect(),
            claimed_roles: groups
                .iter()
                .map(|group| group.strip_prefix(ROLE_PREFIX).unwrap_or(group).to_owned())
                .collect(),
        })
    }
}

/// `None` if none of the keys signed the token.
fn decode(
    token: &str,
    keys: &[Key],
    key_id: Option<&str>,
    validation: &Validation,
) -> Result<Option<Value>> {
    for Key { key, .. } in keys
        .iter()
        .filter(|key| key_id.is_none() || key.id.as_deref() == key_id)
    {
        let error = match jsonwebtoken::decode(token, key, validation) {
            Ok(decoded) => return Ok(Some(decoded.claims)),
            Err(error) => error,
        };
        match error.kind() {
            JwtError::ExpiredSignature => return Err(refusal("it has expired")),
            JwtError::ImmatureSignature => return Err(refusal("it is not valid yet")),
            JwtError::InvalidAudience => return Err(refusal("it is for another audience")),
            JwtError::MissingRequiredClaim(claim) => {
                return Err(refusal(&format!("it has no {claim} claim")));
            }
            _ => {}
        }
    }
    Ok(None)
}

/// By its whole name, as in `https://example.com/groups`, or else by a dotted path, as in `realm_access.roles`.
fn claim<'a>(claims: &'a Value, path: &str) -> Option<&'a Value> {
    claims.get(path).or_else(|| {
        path.split('.')
            .try_fold(claims, |object, key| object.get(key))
    })
}

fn refusal(reason: &str) -> Error {
    ErrorKind::Unauthenticated.with(format!("The token is refused: {reason}"))
}
