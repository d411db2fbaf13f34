//! A webhook's signing secret, as the Standard Webhooks specification spells it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

const PREFIX: &str = "whsec_";

pub fn spell(key: &[u8]) -> String {
    format!("{PREFIX}{}", STANDARD.encode(key))
}

/// Returns the key in a secret. The error does not quote the secret.
pub fn parse(secret: &str) -> Result<Vec<u8>, &'static str> {
    let key = secret.strip_prefix(PREFIX).map(|key| STANDARD.decode(key));
    match key {
        Some(Ok(key)) if (24..=64).contains(&key.len()) => Ok(key),
        _ => Err(
            "secret must be whsec_ and the base64 of 24 to 64 bytes, such as \
                  `openssl rand -base64 32` prints",
        ),
    }
}
