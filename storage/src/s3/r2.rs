//! Cloudflare R2's temporary credentials.
//!
//! R2 has no STS. Instead, whoever holds a key can derive a temporary one from it, without a call
//! to Cloudflare: the terms go into a JWT that is signed with the key's secret. The JWT is the
//! session token, and its hash is the new secret.

use std::collections::BTreeMap;

use aws_lc_rs::digest;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, Utc};
use jsonwebtoken::{EncodingKey, Header};
use object_store::aws::AwsCredential;
use serde_json::json;

use crate::{Access, Error, Location, Result, Scope};

const DOMAIN: &str = ".r2.cloudflarestorage.com";

/// Whether a host is R2's: `<account>.r2…`, or `<account>.<jurisdiction>.r2…`.
pub(super) fn is_host(host: &str) -> bool {
    host.ends_with(DOMAIN)
}

/// Splits a scope by bucket, since a temporary credential reaches only one.
pub(super) fn by_bucket(scope: &Scope) -> Vec<Scope> {
    let mut folders = BTreeMap::<&str, Vec<Location>>::new();
    for folder in &scope.folders {
        let in_bucket = folders.entry(folder.authority()).or_default();
        in_bucket.push(folder.clone());
    }
    let part = |folders| Scope {
        folders,
        ..scope.clone()
    };
    folders.into_values().map(part).collect()
}

/// Derives keys that reach only a scope, all of whose folders are in one bucket.
pub(super) fn temporary_keys(
    host: &str,
    parent: &AwsCredential,
    scope: &Scope,
    expiry: DateTime<Utc>,
) -> Result<AwsCredential> {
    if parent.token.is_some() {
        return Err(Error::InvalidSetting(
            "On R2, credentials can be vended only from an API token's own keys, which have no \
             sessionToken"
                .into(),
        ));
    }
    let prefixes: Vec<_> = scope.folders.iter().map(Location::key_prefix).collect();
    let claims = json!({
        "bucket": scope.folders.first().map(Location::authority),
        "scope": match scope.access {
            Access::Read => "object-read-only",
            Access::ReadWrite => "object-read-write",
        },
        "paths": {"prefixPaths": prefixes, "objectPaths": []},
        "sub": host.split('.').next(),
        "iss": parent.key_id,
        "aud": host,
        "iat": Utc::now().timestamp(),
        "exp": expiry.timestamp(),
    });
    let jwt = EncodingKey::from_secret(parent.secret_key.as_bytes())
        .and_then(|key| jsonwebtoken::encode(&Header::default(), &claims, &key))
        .map_err(|error| Error::failed("signing R2's credential", error))?;
    Ok(AwsCredential {
        key_id: parent.key_id.clone(),
        secret_key: hex::encode(digest::digest(&digest::SHA256, jwt.as_bytes())),
        token: Some(STANDARD.encode(format!("jwt/{jwt}"))),
    })
}
