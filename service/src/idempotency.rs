//! Makes a request that is sent again under the same key take effect once.
//!
//! Every attempt simply runs. A change takes the key in its own transaction, and so does a refusal afterwards. An
//! attempt that finds the key taken has changed nothing, and gets the answer of the one that has it. No transaction
//! covers storage, so an attempt also looks for the key before it writes a metadata file, or orders or calls off a purge.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use nunatak_api_spec::Secret;
use nunatak_catalog::{Error, ErrorKind, Result};
use uuid::Uuid;

use crate::authn::Caller;
use nunatak_store::keys::Keys;
use nunatak_store::sealing::Sealer;
use nunatak_store::{Attempt, Progress, Store, UsedKey};

/// What `/v1/config` promises, in ISO 8601.
pub const LIFETIME: &str = "PT30M";
/// Twice that, since a client counts by its own clock.
pub const KEPT_MS: i64 = 3_600_000;
/// A request to an upstream that has not been settled by then has died with its replica.
const UNDER_WAY_MS: i64 = 300_000;
/// Bodies can hold secrets, so their hashes need a key.
const KEY_PURPOSE: &str = "nunatak request fingerprints";
const SEALED_AS: &str = "body";

pub struct Idempotency {
    store: Store,
    sealer: Sealer,
    keys: Keys,
}

/// A request with a key.
pub struct Keyed {
    pub attempt: Arc<Attempt>,
    /// Its hash under each accepted secret key.
    fingerprints: Vec<Vec<u8>>,
}

/// How an attempt ended, or what to say to a later one.
pub enum Outcome {
    /// With a reply that can be made again from the catalog, and so is not kept.
    Succeeded,
    Answered {
        status: u16,
        body: String,
    },
}

impl Idempotency {
    pub fn new(store: Store, keys: &Keys) -> Result<Self> {
        Ok(Self {
            store,
            sealer: Sealer::new(keys)?,
            keys: keys.clone(),
        })
    }

    /// `request` is its method, its address and its body.
    pub fn attempt(&self, caller: &Caller, key: Uuid, request: [&[u8]; 3]) -> Keyed {
        let owner = caller.identity.owner();
        let parts: Vec<u8> = request
            .iter()
            .flat_map(|part| digest(&SHA256, part).as_ref().to_vec())
            .collect();
        let sign = |key: hmac::Tag| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_ref()), &parts)
                .as_ref()
                .to_vec()
        };
        Keyed {
            attempt: Arc::new(Attempt::new(
                key,
                &owner,
                sign(self.keys.current(KEY_PURPOSE)),
            )),
            fingerprints: self.keys.accepted(KEY_PURPOSE).map(sign).collect(),
        }
    }

    /// Records a final outcome. Returns false if it does not count, because another attempt's does.
    pub async fn settle(&self, Keyed { attempt, .. }: &Keyed, outcome: Outcome) -> Result<bool> {
        let is_refusal = matches!(outcome, Outcome::Answered { status: 400.., .. });
        let progress = match outcome {
            Outcome::Succeeded if attempt.has_changed() => return Ok(true),
            Outcome::Succeeded => Progress::Succeeded,
            Outcome::Answered { status, body } => {
                let body = self
                    .sealer
                    .seal(&[(SEALED_AS.into(), Secret(body.into()))].into())?;
                Progress::Answered { status, body }
            }
        };
        match self.store.settle_key(attempt, &progress).await {
            // Only a refusal can be the result of another attempt's success, and so must not be sent unchecked.
            Err(_) if !is_refusal || attempt.has_gone_upstream() => Ok(true),
            Err(_) => {
                Err(ErrorKind::Unavailable.with("The Idempotency-Key cannot be checked; try again"))
            }
            outcome => outcome,
        }
    }

    /// For an attempt that an upstream has failed. If this fails too, the key stays taken, which is safe.
    pub async fn abandon(&self, Keyed { attempt, .. }: &Keyed, is_in_doubt: bool) {
        drop(if is_in_doubt {
            self.store
                .settle_key(attempt, &Progress::InDoubt)
                .await
                .map(drop)
        } else {
            self.store.free_key(attempt).await
        });
    }

    /// The outcome of the attempt that has the key, if any has.
    pub async fn recall(&self, keyed: &Keyed) -> Result<Option<Result<Outcome>>> {
        Ok(self
            .store
            .used_key(&keyed.attempt)
            .await?
            .map(|used| self.outcome_of(keyed, used)))
    }

    fn outcome_of(
        &self,
        keyed: &Keyed,
        UsedKey {
            request,
            age_ms,
            progress,
        }: UsedKey,
    ) -> Result<Outcome> {
        if !keyed.fingerprints.contains(&request) {
            return Err(ErrorKind::Unprocessable
                .with("This Idempotency-Key has been used for a different request"));
        }
        match progress {
            Progress::Sent if age_ms < UNDER_WAY_MS => Err(ErrorKind::Unavailable
                .with("A request with this Idempotency-Key is still under way; try again")),
            Progress::Sent | Progress::InDoubt => Err(Error::unknown_outcome(
                "the upstream never answered the first request with this Idempotency-Key",
            )),
            Progress::Succeeded => Ok(Outcome::Succeeded),
            Progress::Answered { status, body } => {
                let body = self
                    .sealer
                    .unseal(&body)
                    .ok()
                    .and_then(|mut sealed| sealed.remove(SEALED_AS));
                let body = body
                    .ok_or_else(|| Error::unknown_outcome("the first reply cannot be unsealed"))?;
                Ok(Outcome::Answered {
                    status,
                    body: body.expose().to_owned(),
                })
            }
        }
    }
}
