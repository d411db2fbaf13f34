//! Shared access signatures.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, SecondsFormat, Utc};
use serde::Deserialize;

use crate::{Access, Error, Result};

/// The layout of the signed text depends on it.
pub(super) const VERSION: &str = "2024-11-04";

/// The reply to Get User Delegation Key.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct DelegationKey {
    signed_oid: String,
    signed_tid: String,
    signed_start: String,
    signed_expiry: String,
    signed_service: String,
    signed_version: String,
    value: String,
}

pub(super) enum Signer<'a> {
    Delegation(&'a DelegationKey),
    /// The account's key, in base64.
    Account(&'a str),
}

pub(super) struct Sas<'a> {
    pub account: &'a str,
    pub container: &'a str,
    /// `None` for the whole container.
    pub directory: Option<&'a str>,
    pub access: Access,
    pub start: DateTime<Utc>,
    pub expiry: DateTime<Utc>,
}

pub(super) fn timestamp(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

impl Sas<'_> {
    /// The token, as a query string.
    pub fn sign(&self, signer: &Signer<'_>) -> Result<String> {
        let permissions = if self.access == Access::Read {
            "rl"
        } else {
            "racwdl"
        };
        let start = timestamp(self.start);
        let expiry = timestamp(self.expiry);
        let path = ["", "blob", self.account, self.container]
            .into_iter()
            .chain(self.directory)
            .collect::<Vec<_>>()
            .join("/");
        let resource = if self.directory.is_some() { "d" } else { "c" };

        // Each line of the signed text, with the parameter that carries it. Unused ones stay as empty lines.
        let mut lines = vec![
            ("sp", permissions),
            ("st", &start),
            ("se", &expiry),
            ("", &path),
        ];
        let key = match signer {
            Signer::Delegation(key) => {
                lines.extend(
                    [
                        ("skoid", &key.signed_oid),
                        ("sktid", &key.signed_tid),
                        ("skt", &key.signed_start),
                    ]
                    .map(|(name, value)| (name, value.as_str())),
                );
                lines.extend(
                    [
                        ("ske", &key.signed_expiry),
                        ("sks", &key.signed_service),
                        ("skv", &key.signed_version),
                    ]
                    .map(|(name, value)| (name, value.as_str())),
                );
                lines.extend([("saoid", ""), ("suoid", ""), ("scid", "")]);
                key.value.as_str()
            }
            Signer::Account(key) => {
                lines.push(("si", ""));
                key
            }
        };
        lines.extend([("sip", ""), ("spr", ""), ("sv", VERSION), ("sr", resource)]);
        lines.extend(
            ["snapshot", "ses", "rscc", "rscd", "rsce", "rscl", "rsct"].map(|name| (name, "")),
        );

        let key = STANDARD
            .decode(key)
            .map_err(|_| Error::InvalidSetting("The Azure signing key is not base64".into()))?;
        let text = lines
            .iter()
            .map(|(_, value)| *value)
            .collect::<Vec<_>>()
            .join("\n");
        let signature = STANDARD.encode(hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, &key),
            text.as_bytes(),
        ));
        let depth = self
            .directory
            .map(|directory| directory.split('/').count().to_string())
            .unwrap_or_default();
        let parameters = lines
            .into_iter()
            .chain([("sdd", depth.as_str()), ("sig", &signature)]);
        let given = parameters.filter(|(name, value)| !name.is_empty() && !value.is_empty());
        Ok(form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given)
            .finish())
    }
}
