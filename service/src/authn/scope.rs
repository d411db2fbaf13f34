//! Which of a principal's roles a token may use.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

pub(super) const ROLE_PREFIX: &str = "PRINCIPAL_ROLE:";
const ALL_ROLES: &str = "PRINCIPAL_ROLE:ALL";
/// What Iceberg's clients ask for unless told otherwise: the catalog client, and Java's request signer.
const CLIENT_DEFAULTS: [&str; 2] = ["catalog", "sign"];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Whichever roles the principal has when the token is used.
    All,
    Roles(BTreeSet<String>),
}

impl Scope {
    /// Reads a space-separated list. A word that we do not know is an error and is returned, because
    /// ignoring a misspelt role would widen the token to all roles.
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
        f.write_str(
            &roles
                .iter()
                .map(|role| format!("{ROLE_PREFIX}{role}"))
                .collect::<Vec<_>>()
                .join(" "),
        )
    }
}
