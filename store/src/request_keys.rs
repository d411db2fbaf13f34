//! Stores the idempotency keys that have been used. Of all the requests with one key, only the
//! first to write the key's row takes effect.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nunatak_catalog::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::db::{Transaction, params, to_json};
use crate::quota::Quota;
use crate::sealing::Sealed;
use crate::shadows::derived_id;
use crate::{Store, announced};

/// The keys of requests that changed nothing, such as refusals and scan plans. If such a key is
/// evicted, a repeat simply runs again.
const HARMLESS_KEYS: Quota = Quota {
    name: "keys of requests that changed nothing",
    total: "SELECT max(charged) AS total FROM request_keys WHERE account = $1",
    evict: "DELETE FROM request_keys WHERE account = $1 AND charged <= $2",
};
/// The replies to changes. Only the reply is evicted, so the change still takes effect once.
const REPLIES: Quota = Quota {
    name: "replies to changes",
    evict: r#"UPDATE request_keys
              SET progress = '{"state":"succeeded"}', account = NULL
              WHERE account = $1 AND charged <= $2"#,
    ..HARMLESS_KEYS
};

/// One request that carries an idempotency key. Each retry is another attempt with the same key.
#[derive(Debug)]
pub struct Attempt {
    /// A hash of the client's key and its owner, so that different callers' keys cannot collide.
    key: Uuid,
    owner: String,
    /// This tells the attempt from others with the same key.
    id: Uuid,
    /// A fingerprint of the request, which shows whether a key is being reused for another request.
    request: Vec<u8>,
    has_changed: Arc<AtomicBool>,
    has_gone_upstream: Arc<AtomicBool>,
    has_met_restrictions: AtomicBool,
}

/// How far the request that holds a key has got. It is stored as JSON, so its fields are a file
/// format.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub enum Progress {
    /// The change is being sent to an external catalog.
    Sent,
    /// The external catalog did not say whether it made the change.
    InDoubt {
        /// The body of the 500 that the request got. Earlier versions kept none.
        #[serde(default)]
        body: Option<Sealed>,
    },
    /// The change was made.
    Succeeded,
    /// The request got this answer, which a repeat gets too.
    Answered { status: u16, body: Sealed },
}

/// What is stored about the first request that used a key.
pub struct UsedKey {
    /// The fingerprint of that request.
    pub request: Vec<u8>,
    pub age_ms: i64,
    pub progress: Progress,
}

impl Attempt {
    pub fn new(key: Uuid, owner: &str, request: Vec<u8>) -> Self {
        Self {
            key: derived_id(key, owner),
            owner: owner.to_owned(),
            id: Uuid::new_v4(),
            request,
            has_changed: Arc::default(),
            has_gone_upstream: Arc::default(),
            has_met_restrictions: AtomicBool::default(),
        }
    }

    /// Notes that the attempt has been allowed to read only a part of a table.
    pub fn note_restrictions(&self) {
        self.has_met_restrictions.store(true, Ordering::Relaxed);
    }

    /// Whether the attempt has done nothing but read a part of a restricted table.
    pub fn is_restricted_read(&self) -> bool {
        self.has_met_restrictions.load(Ordering::Relaxed)
            && !self.has_changed()
            && !self.has_gone_upstream()
    }

    /// Whether a change in our own database has been committed, and the key with it.
    pub fn has_changed(&self) -> bool {
        self.has_changed.load(Ordering::Relaxed)
    }

    /// Whether the key has been stored for a change that is sent to an external catalog.
    pub fn has_gone_upstream(&self) -> bool {
        self.has_gone_upstream.load(Ordering::Relaxed)
    }

    /// Writes the key's row. Returns false if another attempt has the key. If that attempt's
    /// transaction is still open, this waits for it.
    async fn write(&self, tx: &mut Transaction, progress: &Progress) -> Result<bool> {
        let sql = "INSERT INTO request_keys (id, attempt, request, created_ms, progress)
                   VALUES ($1, $2, $3, (SELECT now_ms FROM clock), $4)
                   ON CONFLICT (id)
                   DO UPDATE SET progress = $4
                   WHERE request_keys.attempt = $2";
        let progress = to_json(progress)?;
        let values = params![self.key, self.id, &self.request[..], &progress];
        Ok(tx.execute(sql, values).await?)
    }

    /// Writes the key's row, and returns false if the key is taken. `on_commit` is set once `tx`
    /// commits.
    async fn take_key(
        &self,
        tx: &mut Transaction,
        progress: &Progress,
        on_commit: &Arc<AtomicBool>,
    ) -> Result<bool> {
        tx.confirmations.push(Arc::clone(on_commit));
        self.write(tx, progress).await
    }

    /// Writes the keys in a change's transaction. Returns false if one is taken.
    pub(crate) async fn join_all(mut all: Vec<&Self>, change: &mut Transaction) -> Result<bool> {
        // Keys are taken in the same order on every replica, so that two groups cannot deadlock.
        all.sort_by_key(|attempt| attempt.key);
        for attempt in all {
            let taking = attempt.take_key(change, &Progress::Succeeded, &attempt.has_changed);
            if !taking.await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

pub(crate) fn key_taken() -> Error {
    ErrorKind::Unavailable.with("Another request has the same Idempotency-Key; try again")
}

impl Store {
    /// Fails if another attempt has the request's key. Call it before each step that a rollback
    /// would not undo.
    pub(crate) async fn check_not_repeated(&self) -> Result<()> {
        match &self.attempt {
            Some(attempt) if self.is_taken_from(attempt).await? => Err(key_taken()),
            _ => Ok(()),
        }
    }

    /// Makes that check for each of the requests that are to share a transaction. Of those with one
    /// key, only the first can pass.
    pub(crate) async fn check_none_repeated(&self, requests: &[&Self]) -> Result<Vec<Result<()>>> {
        let mut seen = HashSet::new();
        let mut checks = Vec::new();
        for request in requests {
            checks.push(match &request.attempt {
                Some(attempt) if !seen.insert(attempt.key) => Err(key_taken()),
                Some(attempt) if self.is_taken_from(attempt).await? => Err(key_taken()),
                _ => Ok(()),
            });
        }
        Ok(checks)
    }

    async fn is_taken_from(&self, attempt: &Attempt) -> Result<bool> {
        let sql = "SELECT 1 FROM request_keys WHERE id = $1 AND attempt <> $2";
        let values = params![attempt.key, attempt.id];
        Ok(self.db().fetch_optional(sql, values).await?.is_some())
    }

    /// Takes the request's key and stores its audit records before an external catalog is asked for
    /// a change, because no transaction spans our database and that catalog.
    pub(crate) async fn announce_upstream_change(&self, id: Uuid) -> Result<()> {
        self.check_may_change()?;
        let mut tx = self.db().begin().await?;
        if let Some(attempt) = &self.attempt {
            let taking = attempt.take_key(&mut tx, &Progress::Sent, &attempt.has_gone_upstream);
            if !taking.await? {
                return Err(key_taken());
            }
        }
        let records = self.records.as_deref().unwrap_or_default();
        announced::insert(&mut tx, id, records).await?;
        if tx.commit().await.is_err() {
            // The key may have been stored all the same, and would then keep out the next attempt.
            if let Some(attempt) = &self.attempt {
                // The request fails whether or not the key can be freed.
                let _ = self.free_key(attempt).await;
            }
            return Err(
                ErrorKind::Unavailable.with("The database did not confirm the start of the change")
            );
        }
        Ok(())
    }

    /// Stores what has become of an attempt. Returns false if another attempt has the key.
    pub async fn settle_key(&self, attempt: &Attempt, progress: &Progress) -> Result<bool> {
        let mut tx = self.db().begin().await?;
        // A change, here or upstream, has stored the key already.
        let sql = "SELECT 1 FROM request_keys WHERE id = $1";
        let was_stored = tx
            .fetch_optional(sql, params![attempt.key])
            .await?
            .is_some();
        if !attempt.write(&mut tx, progress).await? {
            return Ok(false);
        }
        let quota = match progress {
            Progress::Sent | Progress::InDoubt { .. } => None,
            _ if !was_stored => Some(HARMLESS_KEYS),
            Progress::Answered { status: ..400, .. } => Some(REPLIES),
            Progress::Answered { .. } if !attempt.has_changed() => Some(HARMLESS_KEYS),
            Progress::Answered { .. } | Progress::Succeeded => None,
        };
        if let Some(quota) = quota {
            let bytes = to_json(progress)?.len();
            let charge = quota.charge(&mut tx, &attempt.owner, bytes).await?;
            let sql = "UPDATE request_keys SET account = $2, charged = $3 WHERE id = $1";
            tx.execute(sql, params![attempt.key, charge.account, charge.charged])
                .await?;
        }
        tx.commit().await?;
        Ok(true)
    }

    /// Frees the key of an attempt that has certainly changed nothing, so that the next attempt can
    /// run.
    pub async fn free_key(&self, attempt: &Attempt) -> Result<()> {
        let mut tx = self.db().begin().await?;
        tx.execute(
            "DELETE FROM request_keys WHERE id = $1 AND attempt = $2",
            params![attempt.key, attempt.id],
        )
        .await?;
        tx.commit().await
    }

    /// Returns what is stored under an attempt's key, whichever attempt wrote it.
    pub async fn used_key(&self, attempt: &Attempt) -> Result<Option<UsedKey>> {
        let sql = "SELECT request, now_ms - created_ms AS age_ms, progress
                   FROM request_keys, clock
                   WHERE id = $1";
        let Some(row) = self.db().fetch_optional(sql, params![attempt.key]).await? else {
            return Ok(None);
        };
        Ok(Some(UsedKey {
            request: row.get("request")?,
            age_ms: row.get("age_ms")?,
            progress: row.json("progress")?,
        }))
    }

    pub async fn delete_keys_older_than(&self, age_ms: i64) -> Result<()> {
        let find_any =
            "SELECT 1 FROM request_keys WHERE created_ms < $1 ORDER BY created_ms LIMIT 1";
        let delete_batch = "DELETE FROM request_keys
                            WHERE id IN (SELECT id FROM request_keys WHERE created_ms < $1
                                         ORDER BY created_ms LIMIT $2)";
        let end = self.now_ms().await? - age_ms;
        self.delete_before(end, find_any, delete_batch).await
    }
}
