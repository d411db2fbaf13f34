//! Seals (encrypts with AES-256-GCM) the secrets that the server has to use again, and so cannot
//! store as hashes.

use std::collections::BTreeMap;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use nunatak_api_spec::management::StorageKeys;
use nunatak_catalog::{ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::keys::{Keys, random_bytes};

const KEY_PURPOSE: &str = "nunatak sealed secrets";
const FORMAT: &str = "v1.";

/// Sealed secrets. The text is `v1.`, then the base64 of a random nonce and the encrypted JSON of
/// the secrets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sealed(String);

impl Sealed {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Seals and unseals secrets with keys that derive from the server's secret key.
pub struct Sealer {
    /// The accepted keys, with the current one first.
    keys: Vec<LessSafeKey>,
}

impl Sealer {
    pub fn new(keys: &Keys) -> Result<Self> {
        let keys = keys
            .accepted(KEY_PURPOSE)
            .map(|key| UnboundKey::new(&AES_256_GCM, key.as_ref()).map(LessSafeKey::new));
        let keys = keys
            .collect::<Result<_, _>>()
            .map_err(|_| ErrorKind::Internal.with("Cannot derive the sealing key"))?;
        Ok(Self { keys })
    }

    /// Seals secrets under the current key, with a new nonce.
    pub fn seal(&self, secrets: &StorageKeys) -> Result<Sealed> {
        let failed = || ErrorKind::Internal.with("Cannot seal the credentials");
        let mut bytes = serde_json::to_vec(&exposed(secrets)).map_err(|_| failed())?;
        let nonce = random_bytes::<NONCE_LEN>()?;
        let key = self.keys.first().ok_or_else(failed)?;
        key.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(FORMAT),
            &mut bytes,
        )
        .map_err(|_| failed())?;
        let encoded = STANDARD_NO_PAD.encode([&nonce[..], &bytes].concat());
        Ok(Sealed(format!("{FORMAT}{encoded}")))
    }

    /// Seals secrets, but returns `earlier` if it holds the same ones, so that sealed settings can
    /// be compared.
    pub fn seal_anew(&self, secrets: &StorageKeys, earlier: Option<&Sealed>) -> Result<Sealed> {
        if let Some(earlier) = earlier
            && let Ok(kept) = self.unseal(earlier)
            && exposed(&kept) == exposed(secrets)
        {
            return Ok(earlier.clone());
        }
        self.seal(secrets)
    }

    /// Decrypts secrets with whichever accepted key they were sealed under.
    pub fn unseal(&self, sealed: &Sealed) -> Result<StorageKeys> {
        let secrets = self.keys.iter().find_map(|key| open(key, sealed));
        secrets.ok_or_else(|| {
            ErrorKind::Unavailable.with(
                "The catalog's credentials were sealed under another NUNATAK_SECRET_KEY; \
                 give that key as NUNATAK_PREVIOUS_SECRET_KEY, or update the catalog with its \
                 credentials",
            )
        })
    }

    /// Returns the same secrets sealed under the current key, or `None` if they already are.
    pub fn reseal(&self, sealed: &Sealed) -> Result<Option<Sealed>> {
        match self.keys.first().and_then(|current| open(current, sealed)) {
            Some(_) => Ok(None),
            None => self.seal(&self.unseal(sealed)?).map(Some),
        }
    }
}

fn exposed(secrets: &StorageKeys) -> BTreeMap<&String, &str> {
    secrets
        .iter()
        .map(|(name, secret)| (name, secret.expose()))
        .collect()
}

fn open(key: &LessSafeKey, sealed: &Sealed) -> Option<StorageKeys> {
    let mut bytes = STANDARD_NO_PAD
        .decode(sealed.0.strip_prefix(FORMAT)?)
        .ok()?;
    let (nonce, encrypted) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
    let json = key
        .open_in_place(
            Nonce::assume_unique_for_key(*nonce),
            Aad::from(FORMAT),
            encrypted,
        )
        .ok()?;
    serde_json::from_slice(json).ok()
}
