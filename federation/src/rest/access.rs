//! Picks, from the settings and credentials that an upstream gives its clients, those that our
//! clients may have.
//!
//! Only the settings that are listed here are passed on. The others can hold the upstream's tokens,
//! its signer's address, or classes for a client to load.

use std::str::FromStr;

use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_catalog::UpstreamAccess;
use nunatak_storage::Access;
use serde_json::Value;

/// The settings that say where the object store is. None of them is secret.
const STORE_SETTINGS: [&str; 9] = [
    "client.region",
    "region",
    "s3.region",
    "s3.endpoint",
    "s3.path-style-access",
    "gcs.project-id",
    "gcs.service.host",
    "adls.account-name",
    "adls.account-host",
];
/// The settings that make up a credential. An entry that ends in a dot stands for every setting
/// that starts with it.
const SECRETS: [&str; 6] = [
    "s3.access-key-id",
    "s3.secret-access-key",
    "s3.session-token",
    "gcs.oauth2.token",
    "adls.sas-token",
    "adls.sas-token.",
];
/// For each cloud, the setting that says when a credential expires, and the one that tells a client
/// where to renew it.
const EXPIRIES: [(&str, &str); 3] = [
    (
        "s3.session-token-expires-at-ms",
        "client.refresh-credentials-endpoint",
    ),
    (
        "gcs.oauth2.token-expires-at",
        "gcs.oauth2.refresh-credentials-endpoint",
    ),
    (
        "adls.sas-token-expires-at-ms.",
        "adls.refresh-credentials-endpoint",
    ),
];
const ENCRYPTION: [&str; 3] = ["s3.sse.type", "s3.sse.key", "s3.sse.md5"];

/// Who gets the upstream's storage credentials. The protocol does not say what a credential allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Recipients {
    Nobody,
    /// The credentials may allow writing, so only callers who may write get them.
    Writers,
    /// The administrator vouches that the credentials do not allow writing, so readers get them
    /// too.
    Readers,
}

impl FromStr for Recipients {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text {
            "nobody" => Ok(Self::Nobody),
            "writers" => Ok(Self::Writers),
            "readers" => Ok(Self::Readers),
            _ => Err(()),
        }
    }
}

impl Recipients {
    /// Whether a caller gets the credentials. `caller` is what it may do with the table's files, if
    /// it has asked for credentials at all.
    pub fn include(self, caller: Option<Access>) -> bool {
        matches!(
            (self, caller),
            (Self::Writers, Some(Access::ReadWrite)) | (Self::Readers, Some(_))
        )
    }
}

fn is_listed(key: &str, entry: &str) -> bool {
    key == entry || (entry.ends_with('.') && key.starts_with(entry))
}

/// Returns those of the settings that the entries name.
fn listed<'a>(
    settings: &StringMap,
    entries: impl IntoIterator<Item = &'a str> + Clone,
) -> StringMap {
    let chosen = settings.iter().filter(|(key, _)| {
        entries
            .clone()
            .into_iter()
            .any(|entry| is_listed(key, entry))
    });
    chosen
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

/// Turns JSON settings into strings. Some services write numbers and booleans where the protocol
/// has strings.
pub(super) fn texts(settings: impl IntoIterator<Item = (String, Value)>) -> StringMap {
    let text = |value: Value| match value {
        Value::String(text) => Some(text),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    };
    settings
        .into_iter()
        .filter_map(|(key, value)| Some((key, text(value)?)))
        .collect()
}

pub(super) fn store_config(settings: &StringMap) -> StringMap {
    listed(settings, STORE_SETTINGS)
}

/// Makes what a client gets from the credentials that an upstream has offered. `offered` must be
/// empty unless the caller may have them.
pub(crate) fn upstream_access(
    config: StringMap,
    offered: Vec<StorageCredential>,
) -> UpstreamAccess {
    let entries = SECRETS
        .into_iter()
        .chain(EXPIRIES.map(|(expiry, _)| expiry))
        .chain(ENCRYPTION)
        .chain(STORE_SETTINGS);
    let with_secrets = offered
        .into_iter()
        .filter(|credential| !listed(&credential.config, SECRETS).is_empty());
    let credentials: Vec<_> = with_secrets
        .map(|StorageCredential { prefix, config }| StorageCredential {
            prefix,
            config: listed(&config, entries.clone()),
        })
        .collect();
    // Java can renew only a credential that is alone and says when it expires.
    let renewal = match &credentials[..] {
        [only] => EXPIRIES
            .into_iter()
            .find(|(expiry, _)| only.config.keys().any(|key| is_listed(key, expiry))),
        _ => None,
    };
    UpstreamAccess {
        config,
        credentials,
        refresh_property: renewal.map(|(_, property)| property),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn offer(config: Value) -> StorageCredential {
        StorageCredential {
            prefix: "s3://lake/t".into(),
            config: from_value(config).unwrap(),
        }
    }

    #[test]
    fn only_listed_settings_reach_a_client() {
        let listed =
            json!({"s3.access-key-id": "id", "adls.sas-token.host": "sas", "s3.region": "r"});
        let mut config = listed.clone();
        for private in ["token", "s3.signer.uri", "io-impl", "s3.access-key-id.more"] {
            config[private] = "private".into();
        }
        let without_secrets = offer(json!({"s3.region": "r"}));
        let access = upstream_access(StringMap::new(), vec![offer(config), without_secrets]);
        assert_eq!(access.credentials.len(), 1);
        assert_eq!(json!(access.credentials[0].config), listed);
    }

    #[test]
    fn only_a_lone_credential_that_expires_can_be_renewed() {
        let lasting = || offer(json!({"s3.session-token": "t"}));
        let expiring =
            || offer(json!({"s3.session-token": "t", "s3.session-token-expires-at-ms": "5"}));
        let renewal = |offered| upstream_access(StringMap::new(), offered).refresh_property;
        assert_eq!(
            renewal(vec![expiring()]),
            Some("client.refresh-credentials-endpoint")
        );
        assert_eq!(renewal(vec![lasting()]), None);
        assert_eq!(renewal(vec![expiring(), expiring()]), None);
    }

    #[test]
    fn readers_get_the_upstreams_credentials_only_if_the_administrator_says_so() {
        let callers = [None, Some(Access::Read), Some(Access::ReadWrite)];
        let reached = |setting: &str| {
            callers.map(|caller| setting.parse::<Recipients>().unwrap().include(caller))
        };
        assert_eq!(reached("nobody"), [false, false, false]);
        assert_eq!(reached("writers"), [false, false, true]);
        assert_eq!(reached("readers"), [false, true, true]);
    }
}
