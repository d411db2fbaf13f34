//! The idempotency keys that have been used. Of all the requests with one key, the first to write its row counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nunatak_catalog::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Store;
use super::db::{Transaction, params, to_json};
use super::shadows::derived_id;
use crate::sealing::Sealed;

/// One request that has a key.
#[derive(Debug)]
pub struct Attempt {
    key: Uuid,
    id: Uuid,
    request: Vec<u8>,
    has_changed: Arc<AtomicBool>,
    has_gone_upstream: Arc<AtomicBool>,
}

/// Stored as JSON, so its fields are a file format.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub enum Progress {
    /// An external catalog is being asked.
    Sent,
    /// It did not say whether it made the change.
    InDoubt,
    Succeeded,
    Answered {
        status: u16,
        body: Sealed,
    },
}

pub struct UsedKey {
    pub request: Vec<u8>,
    pub age_ms: i64,
    pub progress: Progress,
}

impl Attempt {
    pub fn new(key: Uuid, owner: &str, request: Vec<u8>) -> Self {
        Self {
            key: derived_id(key, owner),
            id: Uuid::new_v4(),
            request,
            has_changed: Arc::default(),
            has_gone_upstream: Arc::default(),
        }
    }

    /// Whether a change of ours has been committed, and the key with it.
    pub fn has_changed(&self) -> bool {
        self.has_changed.load(Ordering::Relaxed)
    }

    pub fn has_gone_upstream(&self) -> bool {
        self.has_gone_upstream.load(Ordering::Relaxed)
    }

    /// Returns false if another attempt has the key. If that one's transaction is still open, this waits for it.
    async fn write(&self, tx: &mut Transaction, progress: &Progress) -> Result<bool> {
        let sql = "INSERT INTO request_keys VALUES ($1, $2, $3, (SELECT now_ms FROM clock), $4)
                   ON CONFLICT (id) DO UPDATE SET progress = $4 WHERE request_keys.attempt = $2";
        Ok(tx
            .execute(
                sql,
                params![self.key, self.id, &self.request[..], &to_json(progress)?],
            )
            .await?)
    }

    async fn take_key(
        &self,
        tx: &mut Transaction,
        progress: &Progress,
        then: &Arc<AtomicBool>,
    ) -> Result<()> {
        if !self.write(tx, progress).await? {
            return Err(key_taken());
        }
        tx.confirmation = Some(Arc::clone(then));
        Ok(())
    }

    /// Makes the key part of a change, or fails if it is taken.
    pub(super) async fn join(&self, change: &mut Transaction) -> Result<()> {
        self.take_key(change, &Progress::Succeeded, &self.has_changed)
            .await
    }
}

fn key_taken() -> Error {
    ErrorKind::Unavailable.with("Another request has the same Idempotency-Key; try again")
}

impl Store {
    /// Fails if another attempt has the request's key. It goes before each step that a rollback would not undo.
    pub(super) async fn check_not_repeated(&self) -> Result<()> {
        let Some(attempt) = &self.attempt else {
            return Ok(());
        };
        let sql = "SELECT 1 FROM request_keys WHERE id = $1 AND attempt <> $2";
        match self
            .db()
            .fetch_optional(sql, params![attempt.key, attempt.id])
            .await?
        {
            Some(_) => Err(key_taken()),
            None => Ok(()),
        }
    }

    /// Takes the request's key and stores its records before an external catalog is asked for a change, since no
    /// transaction spans both.
    pub(super) async fn announce_upstream_change(&self, id: Uuid) -> Result<()> {
        self.check_may_change()?;
        let mut tx = self.db().begin().await?;
        if let Some(attempt) = &self.attempt {
            attempt
                .take_key(&mut tx, &Progress::Sent, &attempt.has_gone_upstream)
                .await?;
        }
        super::announced::insert(&mut tx, id, self.records.as_deref().unwrap_or_default()).await?;
        if tx.commit().await.is_err() {
            // The key may be there all the same, and would keep out the next attempt.
            if let Some(attempt) = &self.attempt {
                drop(self.free_key(attempt).await);
            }
            return Err(
                ErrorKind::Unavailable.with("The database did not confirm the start of the change")
            );
        }
        Ok(())
    }

    /// Returns false if another attempt has the key.
    pub async fn settle_key(&self, attempt: &Attempt, progress: &Progress) -> Result<bool> {
        let mut tx = self.db().begin().await?;
        Ok(attempt.write(&mut tx, progress).await? && tx.commit().await.map(|()| true)?)
    }

    /// For an attempt that has certainly changed nothing, so that the next may try.
    pub async fn free_key(&self, attempt: &Attempt) -> Result<()> {
        let mut tx = self.db().begin().await?;
        tx.execute(
            "DELETE FROM request_keys WHERE id = $1 AND attempt = $2",
            params![attempt.key, attempt.id],
        )
        .await?;
        tx.commit().await
    }

    pub async fn used_key(&self, attempt: &Attempt) -> Result<Option<UsedKey>> {
        let sql = "SELECT request, now_ms - created_ms AS age_ms, progress FROM request_keys, clock WHERE id = $1";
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
        let any = "SELECT 1 FROM request_keys WHERE created_ms < $1 ORDER BY created_ms LIMIT 1";
        let some = "DELETE FROM request_keys WHERE id IN
                        (SELECT id FROM request_keys WHERE created_ms < $1 ORDER BY created_ms LIMIT $2)";
        self.delete_before((self.now_ms().await? - age_ms).into(), [any, some])
            .await
    }
}
