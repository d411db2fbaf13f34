use std::collections::{HashMap, HashSet};

use nunatak_api_spec::Secret;
use serde::Deserialize;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OidcProvider {
    pub issuer: String,
    /// A token must be meant for one of these.
    pub audience: OneOrMany,
    #[serde(default = "default_name_claim")]
    pub name_claim: String,
    #[serde(default = "default_roles_claim")]
    pub roles_claim: OneOrMany,
    /// From a value of the roles claim to principal roles.
    #[serde(default)]
    pub role_mapping: HashMap<String, OneOrMany>,
    /// The console's client there. Without it, people cannot sign in with the provider.
    pub client_id: Option<String>,
    /// Left out for a public client.
    pub client_secret: Option<Secret>,
    #[serde(default = "default_scope")]
    pub scope: String,
    /// Its name on the sign-in page.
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

fn default_name_claim() -> String {
    "sub".into()
}

fn default_roles_claim() -> OneOrMany {
    OneOrMany::Many(vec!["groups".into(), "roles".into()])
}

/// Reads a JSON array, which is also how an array of tables in the TOML file arrives.
pub fn parse_providers(json: &str) -> Result<Vec<OidcProvider>, String> {
    let providers: Vec<OidcProvider> =
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
            .map_err(|error| format!("expected a list of providers: {error}"))?;
    let mut issuers = HashSet::new();
    for OidcProvider {
        issuer, audience, ..
    } in &providers
    {
        if !reqwest::Url::parse(issuer).is_ok_and(|url| matches!(url.scheme(), "https" | "http")) {
            return Err("each issuer must be an https or http URL".into());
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
