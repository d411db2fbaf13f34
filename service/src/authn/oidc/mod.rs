//! Verifies tokens from external OIDC providers, whose users need no principal here.
//!
//! A token is checked against the keys that its provider publishes (`keys`). Its claims then give
//! the user's name and groups, as the provider's settings say (`settings`). API clients bring such
//! a token themselves, and the console gets one through the authorization code flow (`sign_in`).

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
use nunatak_storage::{Authorities, Egress};
use nunatak_text::file;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub(super) use sign_in::Proofs;

use super::scope::ROLE_PREFIX;
pub use settings::{OidcProvider, parse_providers};

const AUDIENCE_CLAIM: &str = "aud";
const TIMEOUT: Duration = Duration::from_secs(5);
/// How far the provider's clock may differ from ours when a token's times are checked.
const LEEWAY_SECONDS: u64 = 5;
const MAX_QUOTED_ISSUER_BYTES: usize = 200;
/// Entra ID's tokens of version 1 have an issuer that starts like this, whichever address gave them.
const ENTRA_V1_ISSUER: &str = "https://sts.windows.net/";
const GROUPS_CLAIM: &str = "groups";

/// A user whom an OIDC provider has vouched for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ExternalUser {
    /// The name has the form `name (issuer)`, so that the user cannot pass for a principal or for
    /// another provider's user.
    pub name: String,
    /// The principal roles that the provider's settings give to the token's groups.
    pub mapped_roles: Vec<String>,
    /// The token's groups themselves. They count only as the names of federated roles.
    pub claimed_roles: Vec<String>,
}

pub(super) struct Provider {
    settings: OidcProvider,
    keys: Arc<KeySource>,
}

impl Provider {
    /// This sends no request, because a provider that is down must not keep the server from
    /// starting.
    pub fn new(settings: OidcProvider, egress: &Egress) -> Result<Self> {
        let authorities = read_files(&settings).map_err(|problem| {
            let issuer = &settings.issuer;
            ErrorKind::BadRequest.with(format!("NUNATAK_OIDC_PROVIDERS, {issuer}: {problem}"))
        })?;
        let http = authorities
            .add_to(egress.client_builder())
            .timeout(TIMEOUT)
            .build();
        let http = http.map_err(|error| {
            ErrorKind::Internal.because(format!("Cannot make an HTTP client: {error}"), &error)
        })?;
        Ok(Self {
            keys: Arc::new(KeySource::new(&settings, http)),
            settings,
        })
    }

    pub fn has_issuer(&self, issuer: &str) -> bool {
        self.settings.issuer.trim_end_matches('/') == issuer.trim_end_matches('/')
    }

    /// Verifies an access token for the API, and returns its user.
    pub async fn verify(&self, token: &str) -> Result<ExternalUser> {
        let audience = self.settings.audience.as_slice();
        let audience_claim = &self.settings.audience_claim;
        let claims = self
            .verified_claims(token, audience_claim, audience)
            .await?;
        self.user(&claims)
    }

    /// Returns a token's claims, once its signature, times, audience and issuer have been checked.
    async fn verified_claims(
        &self,
        token: &str,
        audience_claim: &str,
        audience: &[String],
    ) -> Result<Value> {
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| refusal("its header is malformed"))?;
        // With a shared-secret algorithm, anyone could sign a token with a published key.
        if header.alg.family() == AlgorithmFamily::Hmac {
            return Err(refusal("it is not signed with a public-key algorithm"));
        }
        let mut validation = Validation::new(header.alg);
        // The library knows only the standard claim, so `check_audience` does this.
        validation.validate_aud = false;
        validation.set_required_spec_claims(&["exp", "iss"]);
        validation.leeway = LEEWAY_SECONDS;
        validation.validate_nbf = true;

        let key_id = header.kid.as_deref();
        let keys = self.keys.keys(key_id).await?;
        let mut claims = decode(token, &keys, key_id, &validation)?;
        // If tokens have no key id, the only sign that the provider has rotated its keys is a
        // signature that matches none of the known ones.
        if claims.is_none() && key_id.is_none() {
            let keys = self.keys.fetch().await?;
            claims = decode(token, &keys, None, &validation)?;
        }
        let claims = claims.ok_or_else(|| refusal("none of its issuer's keys signed it"))?;
        check_audience(&claims, audience_claim, audience)?;
        let is_issuer = claims["iss"]
            .as_str()
            .is_some_and(|issuer| self.has_issuer(issuer));
        if is_issuer {
            Ok(claims)
        } else {
            Err(refusal("it is from another issuer"))
        }
    }

    /// Reads the user's name and roles from verified claims.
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
        let groups: Vec<&str> = roles_claim
            .as_slice()
            .iter()
            .flat_map(|path| values_of_claim(claims, path))
            .collect();
        let reads_groups = roles_claim
            .as_slice()
            .iter()
            .any(|path| path == GROUPS_CLAIM);
        if groups.is_empty() && reads_groups && has_too_many_groups(claims) {
            return Err(refusal(
                "its user is in too many groups for the provider to list them. In Entra ID, use \
                 app roles, or send only the groups that are assigned to the application",
            ));
        }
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

/// Checks that a provider's files can be read, and returns the authorities in its `ca_file`.
fn read_files(settings: &OidcProvider) -> Result<Authorities, String> {
    if let Some(path) = &settings.token_file {
        file::read_secret(path).map_err(|problem| format!("token_file: {problem}"))?;
    }
    let Some(path) = &settings.ca_file else {
        return Ok(Authorities::default());
    };
    let pem = file::read(path).map_err(|problem| format!("ca_file: {problem}"))?;
    Authorities::parse(&pem).map_err(|problem| format!("ca_file: {}: {problem}", path.display()))
}

/// Whether Entra ID has left the groups out of a token, and says so in their place.
fn has_too_many_groups(claims: &Value) -> bool {
    claims["_claim_names"].get(GROUPS_CLAIM).is_some()
        || claims["hasgroups"] == true
        || claims["hasgroups"] == "true"
}

/// The refusal of a token whose issuer is not among the providers. Anyone can write that claim, so
/// there is such a refusal only if it looks like an issuer's address.
pub(super) fn unlisted_issuer(issuer: &str) -> Option<Error> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:/".contains(c);
    let is_address = (issuer.starts_with("https://") || issuer.starts_with("http://"))
        && issuer.len() <= MAX_QUOTED_ISSUER_BYTES
        && issuer.chars().all(is_plain);
    let hint = if issuer.starts_with(ENTRA_V1_ISSUER) {
        ". That is the issuer of Entra ID's version 1 tokens: set requestedAccessTokenVersion to 2 \
         in the API's app registration, or list this issuer too"
    } else {
        ""
    };
    is_address.then(|| {
        ErrorKind::Unauthenticated.with(format!(
            "The token is not from this server or an issuer that it trusts, but from {issuer}{hint}"
        ))
    })
}

fn check_audience(claims: &Value, path: &str, accepted: &[String]) -> Result<()> {
    if claim(claims, path).is_none() {
        return Err(refusal(&format!("it has no {path} claim")));
    }
    let is_accepted = |audience: &&str| accepted.iter().any(|own| own == audience);
    if !values_of_claim(claims, path).iter().any(is_accepted) {
        return Err(refusal("it is for another audience"));
    }
    Ok(())
}

/// The values that one claim lists, such as groups or audiences.
fn values_of_claim<'a>(claims: &'a Value, path: &str) -> Vec<&'a str> {
    match claim(claims, path) {
        // Only a scope is a list of words. In any other claim, the group `former admins` must not
        // count as the group `admins`.
        Some(Value::String(words)) if path == "scope" || path == "scp" => {
            words.split_whitespace().collect()
        }
        Some(Value::String(group)) => vec![group],
        Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    }
}

/// Returns the token's claims, or `None` if none of the keys signed it.
fn decode(
    token: &str,
    keys: &[Key],
    key_id: Option<&str>,
    validation: &Validation,
) -> Result<Option<Value>> {
    let candidates = keys
        .iter()
        .filter(|key| key_id.is_none() || key.id.as_deref() == key_id);
    for Key { key, .. } in candidates {
        let error = match jsonwebtoken::decode(token, key, validation) {
            Ok(decoded) => return Ok(Some(decoded.claims)),
            Err(error) => error,
        };
        match error.kind() {
            JwtError::ExpiredSignature => return Err(refusal("it has expired")),
            JwtError::ImmatureSignature => return Err(refusal("it is not valid yet")),
            JwtError::MissingRequiredClaim(claim) => {
                return Err(refusal(&format!("it has no {claim} claim")));
            }
            _ => {}
        }
    }
    Ok(None)
}

/// Finds a claim by its whole name, as in `https://example.com/groups`, or else by a dotted path,
/// as in `realm_access.roles`. A step of the path may have dots too, as in
/// `kubernetes.io.namespace`.
fn claim<'a>(claims: &'a Value, path: &str) -> Option<&'a Value> {
    claims.get(path).or_else(|| {
        path.match_indices('.')
            .find_map(|(dot, _)| claim(claims.get(&path[..dot])?, &path[dot + 1..]))
    })
}

fn refusal(reason: &str) -> Error {
    ErrorKind::Unauthenticated.with(format!("The token is refused: {reason}"))
}
