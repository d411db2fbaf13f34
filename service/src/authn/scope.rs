//! The scope of a token, which says which of its principal's roles the token may use.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

pub(super) const ROLE_PREFIX: &str = "PRINCIPAL_ROLE:";
const ALL_ROLES: &str = "PRINCIPAL_ROLE:ALL";
/// The scopes that Iceberg's catalog clients and Java's request signer ask for by default. They
/// name no role, and are ignored.
const CLIENT_DEFAULTS: [&str; 2] = ["catalog", "sign"];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// The token may use whichever roles the principal has at the time of each request.
    All,
    /// The token may use only these principal roles.
    Roles(BTreeSet<String>),
}

impl Scope {
    /// Reads a space-separated list. An unknown word is returned as the error, because ignoring a
    /// misspelt role would widen the token to all roles.
    pub(super) fn parse(text: &str) -> Result<Self, &str> {
        let mut roles = BTreeSet::new();
        for word in text
            .split_whitespace()
            .filter(|word| !CLIENT_DEFAULTS.contains(word))
        {
            if word == ALL_ROLES {
                return Ok(Self::All);
            }
            roles.insert(word.strip_prefix(ROLE_PREFIX).ok_or(word)?.to_owned());
        }
        Ok(if roles.is_empty() {
            Self::All
        } else {
            Self::Roles(roles)
        })
    }

    pub fn allows(&self, role: &str) -> bool {
        match self {
            Self::All => true,
            Self::Roles(roles) => roles.contains(role),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Roles(roles) = self else {
            return f.write_str(ALL_ROLES);
        };
        let words: Vec<_> = roles
            .iter()
            .map(|role| format!("{ROLE_PREFIX}{role}"))
            .collect();
        f.write_str(&words.join(" "))
    }
}
