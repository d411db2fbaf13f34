//! The parts of a webhook that are sealed: its signing secrets, its query and its headers.
//!
//! Receivers such as Azure Functions take their key in the query or in a header. We cannot tell a
//! key from any other value, so all of them are secret.

use std::collections::BTreeMap;

use nunatak_api_spec::Secret;
use nunatak_api_spec::management::{StorageKeys, WebhookSettings};
use nunatak_catalog::{Error, ErrorKind, Result, now_ms};
use nunatak_store::keys::random_bytes;
use nunatak_store::sealing::{Sealed, Sealer};
use nunatak_store::{Changes, WebhookDefinition};
use nunatak_text::signing_secret;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

// The sealer takes a map of named secrets, so these names are a file format.
const SIGNING_SECRET: &str = "signingSecret";
const PREVIOUS_SECRET: &str = "previousSigningSecret";
const PREVIOUS_UNTIL: &str = "previousSigningSecretUntilMs";
const QUERY: &str = "query";
const HEADER_PREFIX: &str = "header.";

/// How long a signing secret still signs after it has been replaced, so that its receiver can
/// change over at leisure.
const OVERLAP_MS: i64 = 24 * 60 * 60 * 1000;
const MAX_HEADERS: usize = 20;
/// The limit on the query, and on each header. Many servers take no longer line.
const MAX_BYTES: usize = 8000;
/// The headers that describe the body or the connection, or that sign the request.
const RESERVED_PREFIXES: [&str; 3] = ["content-", "proxy-", "webhook-"];
const RESERVED_HEADERS: [&str; 8] = [
    "connection",
    "expect",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Splits an address into what may be shown and its query. A bare `?` gives an empty query.
pub fn split_query(url: &str) -> (&str, Option<&str>) {
    match url.trim().split_once('?') {
        Some((address, query)) => (address, Some(query)),
        None => (url, None),
    }
}

fn invalid(message: impl Into<String>) -> Error {
    ErrorKind::BadRequest.with(message)
}

/// A webhook's secrets in the clear. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default)]
pub struct Secrets(BTreeMap<String, String>);

impl Secrets {
    /// Fails if the secrets were sealed under a key that the server no longer has.
    pub fn unseal(sealer: &Sealer, sealed: &Sealed) -> Result<Self> {
        let named = sealer.unseal(sealed).map_err(|_| {
            ErrorKind::Unavailable.with(
                "Its secret was sealed under another NUNATAK_SECRET_KEY; update the webhook with a \
                 secret and with any query and headers, or create it again from its cursor",
            )
        })?;
        let exposed = |(name, secret): (String, Secret)| (name, secret.expose().to_owned());
        Ok(Self(named.into_iter().map(exposed).collect()))
    }

    /// Makes the definition that is stored. It keeps `earlier` if that holds the same secrets.
    pub fn seal_with(
        &self,
        settings: WebhookSettings,
        sealer: &Sealer,
        earlier: Option<&Sealed>,
    ) -> Result<WebhookDefinition> {
        let named = self.0.iter();
        let named: StorageKeys = named
            .map(|(name, value)| (name.clone(), Secret(value.clone().into())))
            .collect();
        Ok(WebhookDefinition {
            settings,
            secret: sealer.seal_anew(&named, earlier)?,
            has_query: self.query().is_some(),
            header_names: self.headers().map(|(name, _)| name.to_owned()).collect(),
        })
    }

    /// Notes which secrets differ from `earlier`, without their values.
    pub fn note_changes(&self, earlier: &Self, changes: &mut Changes) {
        changes.replaced_if(self.query() != earlier.query(), "query");
        changes.replaced_if(self.headers().ne(earlier.headers()), "headers");
        changes.replaced_if(
            self.get(SIGNING_SECRET) != earlier.get(SIGNING_SECRET),
            "secret",
        );
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Sets a new random signing secret, and returns it for the receiver.
    pub fn generate_signing_secret(&mut self) -> Result<String> {
        let secret = signing_secret::spell(&random_bytes::<32>()?);
        self.set_signing_secret(&secret)?;
        Ok(secret)
    }

    /// Sets the signing secret. One that it replaces goes on signing for [`OVERLAP_MS`].
    pub fn set_signing_secret(&mut self, secret: &str) -> Result<()> {
        signing_secret::parse(secret).map_err(invalid)?;
        let replaced = self.0.insert(SIGNING_SECRET.into(), secret.into());
        if let Some(previous) = replaced.filter(|previous| previous != secret) {
            self.0.insert(PREVIOUS_SECRET.into(), previous);
            self.0
                .insert(PREVIOUS_UNTIL.into(), (now_ms() + OVERLAP_MS).to_string());
        }
        Ok(())
    }

    /// The keys that sign at the time `at_ms`, with the current one first.
    pub(super) fn signing_keys(&self, at_ms: i64) -> Vec<Vec<u8>> {
        let until = self.get(PREVIOUS_UNTIL).and_then(|time| time.parse().ok());
        let is_overlap = until.is_some_and(|until: i64| at_ms < until);
        let previous = self.get(PREVIOUS_SECRET).filter(|_| is_overlap);
        let secrets = self.get(SIGNING_SECRET).into_iter().chain(previous);
        secrets
            .filter_map(|secret| signing_secret::parse(secret).ok())
            .collect()
    }

    pub(super) fn query(&self) -> Option<&str> {
        self.get(QUERY)
    }

    /// Sets the query, or removes it if it is empty.
    pub fn set_query(&mut self, query: &str) -> Result<()> {
        if query.len() > MAX_BYTES || query.contains(|c: char| c == '#' || c.is_control()) {
            return Err(invalid(format!(
                "The query in url has at most {MAX_BYTES} bytes, and no # or control character"
            )));
        }
        if query.is_empty() {
            self.0.remove(QUERY);
        } else {
            self.0.insert(QUERY.into(), query.into());
        }
        Ok(())
    }

    fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let named = self.0.iter();
        named.filter_map(|(name, value)| Some((name.strip_prefix(HEADER_PREFIX)?, value.as_str())))
    }

    /// Replaces all headers.
    pub fn set_headers(&mut self, headers: &BTreeMap<String, Secret>) -> Result<()> {
        if headers.len() > MAX_HEADERS {
            return Err(invalid(format!(
                "A webhook has at most {MAX_HEADERS} headers"
            )));
        }
        self.0.retain(|name, _| !name.starts_with(HEADER_PREFIX));
        for (name, value) in headers {
            let (name, _) = header(name, value.expose())?;
            let key = format!("{HEADER_PREFIX}{name}");
            if self.0.insert(key, value.expose().into()).is_some() {
                return Err(invalid(format!("The header {name} is given twice")));
            }
        }
        Ok(())
    }

    pub(super) fn header_map(&self) -> Result<HeaderMap> {
        self.headers()
            .map(|(name, value)| header(name, value))
            .collect()
    }
}

/// Checks one header. An invalid name is not quoted, because it may be a whole line with its value.
fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue)> {
    if name.len() + value.len() > MAX_BYTES {
        return Err(invalid(format!("A header has at most {MAX_BYTES} bytes")));
    }
    let name = HeaderName::try_from(name)
        .map_err(|_| invalid("A header's name has a character that HTTP does not allow"))?;
    let has_prefix = |prefix: &&str| name.as_str().starts_with(prefix);
    if RESERVED_HEADERS.contains(&name.as_str()) || RESERVED_PREFIXES.iter().any(has_prefix) {
        return Err(invalid(format!("The header {name} is the server's to set")));
    }
    let mut value = HeaderValue::try_from(value)
        .map_err(|_| invalid(format!("The header {name} has a control character")))?;
    value.set_sensitive(true);
    Ok((name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_secret_signs_for_a_day_and_setting_the_same_one_changes_nothing() {
        let mut secrets = Secrets::default();
        for key in [[1; 24], [2; 24], [3; 24], [3; 24]] {
            secrets
                .set_signing_secret(&signing_secret::spell(&key))
                .unwrap();
        }
        assert_eq!(secrets.signing_keys(now_ms()), [[3; 24], [2; 24]]);
        assert_eq!(secrets.signing_keys(now_ms() + OVERLAP_MS), [[3; 24]]);
    }
}
