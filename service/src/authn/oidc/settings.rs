//! The settings of the OIDC providers that the server trusts, and their validation at start.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use nunatak_api_spec::Secret;
use serde::Deserialize;

/// One entry in the server's list of OIDC providers.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OidcProvider {
    pub issuer: String,
    /// An access token's audience claim must name one of these audiences.
    pub audience: OneOrMany,
    /// The claim that holds an access token's audience. Cognito's is `client_id`.
    #[serde(default = "default_audience_claim")]
    pub audience_claim: String,
    /// Where the signing keys are. Without it, the issuer's discovery document says.
    pub jwks_uri: Option<String>,
    /// PEM certificates of authorities that are trusted for this provider, beside the system's.
    pub ca_file: Option<PathBuf>,
    /// Holds a bearer token for fetching the discovery document and the keys.
    pub token_file: Option<PathBuf>,
    /// The claim that holds the user's name. `sub` is used for a token that lacks this claim.
    #[serde(default = "default_name_claim")]
    pub name_claim: String,
    /// The claims that list the user's groups.
    #[serde(default = "default_roles_claim")]
    pub roles_claim: OneOrMany,
    /// The principal roles that the members of each group get.
    #[serde(default)]
    pub role_mapping: HashMap<String, OneOrMany>,
    /// The console's client id at the provider. Without it, people cannot sign in there.
    pub client_id: Option<String>,
    /// The console's client secret. A public client has none.
    pub client_secret: Option<Secret>,
    /// The scopes that the console asks for at a sign-in, separated by spaces.
    #[serde(default = "default_scope")]
    pub scope: String,
    /// The provider's name on the sign-in page. The default is the issuer's host name.
    pub label: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl OneOrMany {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

fn default_scope() -> String {
    "openid profile email".into()
}

fn default_audience_claim() -> String {
    super::AUDIENCE_CLAIM.into()
}

fn default_name_claim() -> String {
    "sub".into()
}

fn default_roles_claim() -> OneOrMany {
    OneOrMany::Many(vec!["groups".into(), "roles".into()])
}

/// Reads and checks a JSON array of providers. An array of tables in the TOML settings file has
/// been converted to JSON by the time that it gets here.
pub fn parse_providers(json: &str) -> Result<Vec<OidcProvider>, String> {
    let providers: Vec<OidcProvider> =
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
            .map_err(|error| format!("expected a list of providers: {error}"))?;
    let mut issuers = HashSet::new();
    for OidcProvider {
        issuer,
        audience,
        jwks_uri,
        ..
    } in &providers
    {
        if !is_web_url(issuer) {
            return Err("each issuer must be an https or http URL".into());
        }
        if jwks_uri.as_deref().is_some_and(|uri| !is_web_url(uri)) {
            return Err(format!(
                "the jwks_uri of {issuer} must be an https or http URL"
            ));
        }
        if audience.as_slice().iter().all(String::is_empty) {
            return Err(format!("the audience of {issuer} is empty"));
        }
        if !issuers.insert(issuer.trim_end_matches('/')) {
            return Err(format!("{issuer} is listed twice"));
        }
    }
    Ok(providers)
}

fn is_web_url(text: &str) -> bool {
    reqwest::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "https" | "http"))
}
