//! Makes Azure's shared access signatures (SAS). A SAS is a query string that states what its
//! holder may do and until when, with an HMAC of those terms.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, SecondsFormat, Utc};
use serde::Deserialize;

use crate::{Access, Error, Result};

/// The version of Azure's storage API. The layout of the signed text depends on it.
pub(super) const VERSION: &str = "2024-11-04";

/// A user delegation key, as Azure's Get User Delegation Key returns it.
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

/// The key that signs a SAS.
pub(super) enum Signer<'a> {
    Delegation(&'a DelegationKey),
    /// The account's key, in base64.
    Account(&'a str),
}

/// The terms of a SAS.
pub(super) struct Sas<'a> {
    pub account: &'a str,
    pub container: &'a str,
    /// The directory that the SAS reaches, or `None` for the whole container.
    pub directory: Option<&'a str>,
    pub access: Access,
    pub start: DateTime<Utc>,
    pub expiry: DateTime<Utc>,
}

pub(super) fn timestamp(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

impl Sas<'_> {
    /// Signs the terms, and returns the token as a query string.
    pub fn sign(&self, signer: &Signer<'_>) -> Result<String> {
        // The letters stand for read, add, create, write, delete and list.
        let permissions = if self.access == Access::Read {
            "rl"
        } else {
            "racwdl"
        };
        let start = timestamp(self.start);
        let expiry = timestamp(self.expiry);
        let mut path = format!("/blob/{}/{}", self.account, self.container);
        if let Some(directory) = self.directory {
            path = format!("{path}/{directory}");
        }
        let resource = if self.directory.is_some() { "d" } else { "c" };

        // Each entry is one line of the signed text, in Azure's order, with the name of the query
        // parameter that carries it. A field that is not used stays as an empty line.
        let mut lines = vec![
            ("sp", permissions),
            ("st", &start),
            ("se", &expiry),
            ("", &path),
        ];
        let key = match signer {
            Signer::Delegation(key) => {
                lines.extend([
                    ("skoid", key.signed_oid.as_str()),
                    ("sktid", key.signed_tid.as_str()),
                    ("skt", key.signed_start.as_str()),
                    ("ske", key.signed_expiry.as_str()),
                    ("sks", key.signed_service.as_str()),
                    ("skv", key.signed_version.as_str()),
                ]);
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
        let hmac_key = hmac::Key::new(hmac::HMAC_SHA256, &key);
        let signature = STANDARD.encode(hmac::sign(&hmac_key, text.as_bytes()));

        // The directory's depth is sent but not signed, and the path is signed but not sent.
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
