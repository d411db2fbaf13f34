//! Derives a key for each purpose from the server's secret key, and makes random bytes.

use aws_lc_rs::hmac;
use nunatak_catalog::{ErrorKind, Result};
use secrecy::{ExposeSecret, SecretString};

/// The server's secret key and, during a rotation, the previous one. The previous key is accepted,
/// but is never used to sign or seal.
#[derive(Clone)]
pub struct Keys {
    current: hmac::Key,
    previous: Option<hmac::Key>,
}

impl Keys {
    pub fn new(current: &SecretString, previous: Option<&SecretString>) -> Self {
        let key = |text: &SecretString| {
            hmac::Key::new(hmac::HMAC_SHA256, text.expose_secret().as_bytes())
        };
        Self {
            current: key(current),
            previous: previous.map(key),
        }
    }

    /// Derives the 256-bit key for one purpose from the current secret key.
    pub fn current(&self, purpose: &str) -> hmac::Tag {
        hmac::sign(&self.current, purpose.as_bytes())
    }

    /// Derives every key that is accepted for one purpose, the current one first.
    pub fn accepted(&self, purpose: &str) -> impl Iterator<Item = hmac::Tag> {
        std::iter::once(&self.current)
            .chain(&self.previous)
            .map(move |key| hmac::sign(key, purpose.as_bytes()))
    }
}

/// Returns bytes that are random enough for keys and secrets.
pub fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    // The bytes come straight from the system, because aws-lc would first spend 60 ms of the
    // server's start on gathering entropy of its own.
    getrandom::fill(&mut bytes)
        .map_err(|error| ErrorKind::Internal.because("The system gave no random bytes", &error))?;
    Ok(bytes)
}

/// Returns random bytes as hex, which needs no quoting in a shell, a URL or a `client-id:secret`
/// pair.
pub fn random_hex<const BYTES: usize>() -> Result<String> {
    Ok(random_bytes::<BYTES>()?
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect())
}
