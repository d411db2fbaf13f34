//! Generates, hashes and verifies client secrets. Only their hashes are stored.

use std::num::NonZeroU32;

use aws_lc_rs::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use nunatak_catalog::{ErrorKind, Name, Result, cpu};
use secrecy::{ExposeSecret, SecretString};

use nunatak_store::StoredCredential;
use nunatak_store::keys::{random_bytes, random_hex};

const SCHEME: &str = "pbkdf2-sha256";
/// A secret that a person chose may be guessable, so its hash is slow.
const ROUNDS_FOR_CHOSEN: NonZeroU32 = NonZeroU32::MIN.saturating_add(99_999);
/// A generated secret has 256 random bits and cannot be guessed at any speed, so one round is
/// enough, and logging in with it stays cheap.
const ROUNDS_FOR_GENERATED: NonZeroU32 = NonZeroU32::MIN;

/// A client id with its secret in the clear, before the secret is hashed for storage.
#[derive(Debug, Clone)]
pub struct Credential {
    pub client_id: String,
    pub secret: SecretString,
    rounds: NonZeroU32,
}

impl Credential {
    /// A credential whose secret a person has chosen.
    pub fn chosen(client_id: String, secret: SecretString) -> Result<Self> {
        check_client_id(&client_id)?;
        Ok(Self {
            client_id,
            secret,
            rounds: ROUNDS_FOR_CHOSEN,
        })
    }

    /// A credential with a new random secret.
    pub fn generate(client_id: String) -> Result<Self> {
        Ok(Self {
            rounds: ROUNDS_FOR_GENERATED,
            ..Self::chosen(client_id, random_hex::<32>()?.into())?
        })
    }

    pub async fn to_stored(&self) -> Result<StoredCredential> {
        Ok(StoredCredential {
            client_id: self.client_id.clone(),
            secret_hash: self.hash().await?,
        })
    }

    /// Returns `pbkdf2-sha256$rounds$salt$digest`, with the salt and the digest in base64.
    async fn hash(&self) -> Result<String> {
        let Self { secret, rounds, .. } = self.clone();
        let salt = random_bytes::<16>()?;
        cpu::spawn(move || {
            let mut digest = [0; 32];
            pbkdf2::derive(
                PBKDF2_HMAC_SHA256,
                rounds,
                &salt,
                secret.expose_secret().as_bytes(),
                &mut digest,
            );
            Ok(format!(
                "{SCHEME}${rounds}${}${}",
                STANDARD_NO_PAD.encode(salt),
                STANDARD_NO_PAD.encode(digest)
            ))
        })
        .await
    }
}

/// A client id is a valid name without a colon, which would split the id in `client-id:secret`.
pub(super) fn check_client_id(client_id: &str) -> Result<()> {
    if Name::new(client_id).is_err() || client_id.contains(':') {
        return Err(ErrorKind::BadRequest
            .with("A client id has 1 to 256 characters, and no colon or control character"));
    }
    Ok(())
}

/// Whether a stored hash is that of a generated secret, as its number of rounds shows.
pub(super) fn is_generated(hash: &str) -> bool {
    Hash::parse(hash).is_some_and(|hash| hash.rounds == ROUNDS_FOR_GENERATED)
}

pub(super) async fn matches_any(secret: &SecretString, hashes: &[&String]) -> Result<bool> {
    for hash in hashes {
        if verify(secret, hash).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn verify(secret: &SecretString, hash: &str) -> Result<bool> {
    let Some(Hash {
        rounds,
        salt,
        digest,
    }) = Hash::parse(hash)
    else {
        return Ok(false);
    };
    let secret = secret.clone();
    cpu::spawn(move || {
        let verdict = pbkdf2::verify(
            PBKDF2_HMAC_SHA256,
            rounds,
            &salt,
            secret.expose_secret().as_bytes(),
            &digest,
        );
        Ok(verdict.is_ok())
    })
    .await
}

/// The parts of a stored hash.
struct Hash {
    rounds: NonZeroU32,
    salt: Vec<u8>,
    digest: Vec<u8>,
}

impl Hash {
    fn parse(text: &str) -> Option<Self> {
        let parts: Vec<_> = text.split('$').collect();
        let [SCHEME, rounds, salt, digest] = parts[..] else {
            return None;
        };
        Some(Self {
            rounds: rounds.parse().ok()?,
            salt: STANDARD_NO_PAD.decode(salt).ok()?,
            digest: STANDARD_NO_PAD.decode(digest).ok()?,
        })
    }
}
