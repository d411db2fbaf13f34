//! Makes a change that is sent several times under one `Idempotency-Key` take effect once.
//!
//! A client that gets no reply cannot tell whether its change was made, so it sends the request
//! again with the same key. Each sending is an *attempt*. A key belongs to one caller, and is
//! stored with a *fingerprint* of the request, so that it cannot be reused for a different request.
//!
//! # Which attempt wins
//!
//! Attempts do not wait for one another. Each simply runs, and the database decides between them:
//!
//! - An attempt that makes a change *takes* the key in the transaction of that change. The key and
//!   the change are committed together or not at all.
//! - An attempt that is refused takes the key afterwards, so that a repeat is refused in the same
//!   way.
//! - An attempt that finds the key taken is rolled back. Its client gets the [`Outcome`] of the
//!   attempt that has the key.
//!
//! # What no transaction covers
//!
//! A rollback does not undo a step in storage. So an attempt also looks for the key before it
//! writes a metadata file, and before it orders or calls off a purge.
//!
//! Nor does a rollback undo a change in an external catalog. There, the key is taken before the
//! request goes upstream. If the upstream certainly changed nothing, the key is freed again. If
//! that is not known, the key stays taken, and every repeat is told that the outcome is unknown.
//!
//! # How the HTTP layer uses this module
//!
//! It calls [`Idempotency::attempt`] and runs the handler. It then records a final reply with
//! [`Idempotency::settle`], or an upstream's failure with [`Idempotency::abandon`] or
//! [`Idempotency::leave_in_doubt`]. If another attempt has the key, [`Idempotency::recall`] gives that
//! attempt's outcome. Replies can hold secrets, so they are stored encrypted.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use nunatak_api_spec::Secret;
use nunatak_catalog::{Error, ErrorKind, Result, cpu};
use nunatak_store::keys::Keys;
use nunatak_store::sealing::{Sealed, Sealer};
use nunatak_store::{Attempt, Progress, Store, UsedKey};
use uuid::Uuid;

use crate::authn::Caller;

/// How long `/v1/config` promises that a key is remembered, as an ISO 8601 duration.
pub const LIFETIME: &str = "PT30M";
/// How long a key is really kept. This is twice [`LIFETIME`], because a client counts by its own
/// clock.
pub const KEPT_MS: i64 = 3_600_000;
/// A request to an upstream that is still unsettled after this long has died with its replica.
const UNDER_WAY_MS: i64 = 300_000;
/// The reply to a change in doubt counts towards no quota, so only a short one is kept.
const MAX_DOUBT_BYTES: usize = 4096;
/// Names the key that fingerprints are made with. A request's body can hold secrets, which could be
/// guessed from a plain hash.
const KEY_PURPOSE: &str = "nunatak request fingerprints";
/// The sealer takes a map of named secrets. A reply's body is stored under this name.
const SEALED_AS: &str = "body";

/// Records and recalls what has become of each key.
pub struct Idempotency {
    store: Store,
    sealer: Sealer,
    keys: Keys,
}

/// One attempt at a request that has an idempotency key.
pub struct Keyed {
    /// Travels with the caller into the transaction of the change.
    pub attempt: Arc<Attempt>,
    /// The request's fingerprint under each accepted secret key, so that a repeat is still
    /// recognized after the server's key has been rotated.
    fingerprints: Vec<Vec<u8>>,
}

/// How an attempt ended, which is also what later attempts are told.
pub enum Outcome {
    /// The change was made. Its reply is not kept, because it can be made again from the catalog.
    Succeeded,
    /// The reply is kept as it was sent. It may be a success or a refusal.
    Answered { status: u16, body: String },
}

impl Idempotency {
    pub fn new(store: Store, keys: &Keys) -> Result<Self> {
        Ok(Self {
            store,
            sealer: Sealer::new(keys)?,
            keys: keys.clone(),
        })
    }

    /// Starts an attempt, without touching the database. `request` holds the request's method, its
    /// path with the query, and its body.
    pub fn attempt(&self, caller: &Caller, key: Uuid, request: [&[u8]; 3]) -> Keyed {
        let owner = caller.identity.owner();
        // Each part is hashed by itself, so that the boundaries between the parts count too.
        let parts: Vec<u8> = request
            .iter()
            .flat_map(|part| {
                cpu::run(part.len(), || digest(&SHA256, part))
                    .as_ref()
                    .to_vec()
            })
            .collect();
        let fingerprint = |secret: hmac::Tag| {
            let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_ref());
            hmac::sign(&key, &parts).as_ref().to_vec()
        };
        let current = fingerprint(self.keys.current(KEY_PURPOSE));
        Keyed {
            attempt: Arc::new(Attempt::new(key, &owner, current)),
            fingerprints: self.keys.accepted(KEY_PURPOSE).map(fingerprint).collect(),
        }
    }

    /// Records an attempt's final outcome. Returns false if another attempt has the key, in which
    /// case the client must get that attempt's outcome instead.
    pub async fn settle(&self, Keyed { attempt, .. }: &Keyed, outcome: Outcome) -> Result<bool> {
        let is_refusal = matches!(outcome, Outcome::Answered { status: 400.., .. });
        let progress = match outcome {
            // The transaction of the change has already stored the key.
            Outcome::Succeeded if attempt.has_changed() => return Ok(true),
            Outcome::Succeeded => Progress::Succeeded,
            Outcome::Answered { status, body } => {
                let body = self.seal(body)?;
                Progress::Answered { status, body }
            }
        };
        match self.store.settle_key(attempt, &progress).await {
            // The key could not be checked. A refusal may be the result of another attempt's
            // success, so it must not be sent, unless this attempt took the key to go upstream.
            Err(_) if !is_refusal || attempt.has_gone_upstream() => Ok(true),
            Err(_) => {
                Err(ErrorKind::Unavailable.with("The Idempotency-Key cannot be checked; try again"))
            }
            outcome => outcome,
        }
    }

    /// Ends an attempt whose request to an upstream has certainly changed nothing, and frees the key
    /// for the next attempt.
    pub async fn abandon(&self, Keyed { attempt, .. }: &Keyed) {
        // If the database fails too, the key stays taken, which is safe.
        let _ = self.store.free_key(attempt).await;
    }

    /// Ends an attempt whose change an upstream may have made. Its reply is kept, because Java's client
    /// repeats such a request, and shows its user only the last reply.
    pub async fn leave_in_doubt(&self, Keyed { attempt, .. }: &Keyed, reply: Outcome) {
        let body = match reply {
            Outcome::Answered { body, .. } if body.len() <= MAX_DOUBT_BYTES => self.seal(body).ok(),
            Outcome::Answered { .. } | Outcome::Succeeded => None,
        };
        // If the database fails too, the key stays taken, which is safe.
        let _ = self
            .store
            .settle_key(attempt, &Progress::InDoubt { body })
            .await;
    }

    fn seal(&self, body: String) -> Result<Sealed> {
        self.sealer
            .seal(&[(SEALED_AS.into(), Secret(body.into()))].into())
    }

    fn answered(&self, status: u16, body: &Sealed) -> Result<Outcome> {
        let unsealed = self.sealer.unseal(body).ok();
        let body = unsealed.and_then(|mut secrets| secrets.remove(SEALED_AS));
        let body =
            body.ok_or_else(|| Error::unknown_outcome("the first reply cannot be unsealed"))?;
        Ok(Outcome::Answered {
            status,
            body: body.expose().to_owned(),
        })
    }

    /// Returns the outcome of the attempt that has the key, or `None` if the key is free. The inner
    /// error says that the holder is still under way, is in doubt, or was a different request.
    pub async fn recall(&self, keyed: &Keyed) -> Result<Option<Result<Outcome>>> {
        let used = self.store.used_key(&keyed.attempt).await?;
        Ok(used.map(|used| self.outcome_of(keyed, used)))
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
            Progress::InDoubt { body: Some(body) } => self.answered(500, &body),
            Progress::Sent | Progress::InDoubt { body: None } => Err(Error::unknown_outcome(
                "the upstream never confirmed the first request with this Idempotency-Key",
            )),
            Progress::Succeeded => Ok(Outcome::Succeeded),
            Progress::Answered { status, body } => self.answered(status, &body),
        }
    }
}
