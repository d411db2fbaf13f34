//! Client secrets: making them, and keeping only their hashes.

use std::num::NonZeroU32;

use aws_lc_rs::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use nunatak_catalog::{ErrorKind, Result};
use secrecy::{ExposeSecret, SecretString};

const SCHEME: &str = "pbkdf2-sha256";
/// A secret that a person chose may be guessable, so its hash is slow. One of our own 256 random bits
/// cannot be guessed at any speed, and logging in with it stays cheap.
const ROUNDS_FOR_CHOSEN: NonZeroU32 = NonZeroU32::MIN.saturating_add(99_999);

#[derive(Debug, Clone)]
pub struct Credential {
    pub client_id: String,
    pub secret: SecretString,
    rounds: NonZeroU32,
}

impl Credential {
    pub fn chosen(client_id: String, secret: SecretString) -> Self {
        Self { client_id, secret, rounds: ROUNDS_FOR_CHOSEN }
    }

    pub fn generate(client_id: String) -> Result<Self> {
        Ok(Self { client_id, secret: random_hex::<32>()?.into(), rounds: NonZeroU32::MIN })
    }

    /// `pbkdf2-sha256$rounds$salt$digest`, with the last two in base64.
    pub async fn hash(&self) -> Result<String> {
        let (Self { secret, rounds, .. }, salt) = (self.clone(), random_bytes::<16>()?);
        off_thread(move || {
            let mut digest = [0; 32];
            pbkdf2::derive(PBKDF2_HMAC_SHA256, rounds, &salt, secret.expose_secret().as_bytes(), &mut digest);
            format!("{SCHEME}${rounds}${}${}", STANDARD_NO_PAD.encode(salt), STANDARD_NO_PAD.encode(digest))
        })
        .await
    }
}

pub(super) async fn verify(secret: &SecretString, hash: &str) -> Result<bool> {
    let Some((rounds, salt, digest)) = parse_hash(hash) else { return Ok(false) };
    let secret = secret.clone();
    off_thread(move || {
        pbkdf2::verify(PBKDF2_HMAC_SHA256, rounds, &salt, secret.expose_secret().as_bytes(), &digest).is_ok()
    })
    .await
}

fn parse_hash(hash: &str) -> Option<(NonZeroU32, Vec<u8>, Vec<u8>)> {
    let [SCHEME, rounds, salt, digest] = hash.split('$').collect::<Vec<_>>()[..] else { return None };
    Some((rounds.parse().ok()?, STANDARD_NO_PAD.decode(salt).ok()?, STANDARD_NO_PAD.decode(digest).ok()?))
}

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| ErrorKind::Internal.with("Hashing a secret failed"))
}

pub fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| ErrorKind::Internal.with("The system gave no random bytes"))?;
    Ok(bytes)
}

/// Hex needs no quoting in a shell, a URL or a `client-id:secret` pair.
pub fn random_hex<const BYTES: usize>() -> Result<String> {
    Ok(random_bytes::<BYTES>()?.iter().map(|byte| format!("{byte:02x}")).collect())
}
