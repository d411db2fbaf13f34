//! Randomness, and the keys that derive from the server's secret key.

use aws_lc_rs::hmac;
use nunatak_catalog::{ErrorKind, Result};
use secrecy::{ExposeSecret, SecretString};

/// The secret key, and during a rotation the other one, which is accepted but never used to sign or seal.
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

    /// The 256-bit key for one purpose.
    pub fn current(&self, purpose: &str) -> hmac::Tag {
        hmac::sign(&self.current, purpose.as_bytes())
    }

    /// Every key that is accepted for one purpose, the current one first.
    pub fn accepted(&self, purpose: &str) -> impl Iterator<Item = hmac::Tag> {
        std::iter::once(&self.current)
            .chain(&self.previous)
            .map(move |key| hmac::sign(key, purpose.as_bytes()))
    }
}

pub fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    // Straight from the system: aws-lc would first spend 60 ms of the start on gathering entropy of its own.
    getrandom::fill(&mut bytes)
        .map_err(|error| ErrorKind::Internal.because("The system gave no random bytes", &error))?;
    Ok(bytes)
}

/// Hex needs no quoting in a shell, a URL or a `client-id:secret` pair.
pub fn random_hex<const BYTES: usize>() -> Result<String> {
    Ok(random_bytes::<BYTES>()?
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect())
}
