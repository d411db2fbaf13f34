//! Stores who is signed in to the console, under the hash of each session's cookie.

use std::time::Duration;

use nunatak_catalog::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::db::{params, to_json};
use crate::quota::Quota;
use crate::{Store, millis};

const SESSIONS: Quota = Quota {
    name: "console sessions",
    total: "SELECT max(charged) AS total FROM console_sessions WHERE account = $1",
    evict: "DELETE FROM console_sessions WHERE account = $1 AND charged <= $2",
};

impl Store {
    /// Stores a session. Beyond its owner's quota, the owner's oldest sessions end.
    pub async fn create_session(
        &self,
        hash: &[u8],
        owner: &str,
        identity: &impl Serialize,
        lifetime: Duration,
    ) -> Result<()> {
        let identity = to_json(identity)?;
        let mut tx = self.db().begin().await?;
        let charge = SESSIONS.charge(&mut tx, owner, identity.len()).await?;
        let sql = "INSERT INTO console_sessions
                   VALUES ($1, $2, (SELECT now_ms FROM clock) + $3, $4, $5)";
        tx.execute(
            sql,
            params![
                hash,
                &identity,
                millis(lifetime),
                charge.account,
                charge.charged
            ],
        )
        .await?;
        tx.commit().await
    }

    /// Returns a session's identity, or `None` if there is no such session or it has expired.
    pub async fn session<T: DeserializeOwned>(&self, hash: &[u8]) -> Result<Option<T>> {
        let sql = "SELECT identity
                   FROM console_sessions
                   WHERE hash = $1 AND expires_ms > (SELECT now_ms FROM clock)";
        let row = self.db().fetch_optional(sql, params![hash]).await?;
        Ok(row.map(|row| row.json("identity")).transpose()?)
    }

    pub async fn delete_session(&self, hash: &[u8]) -> Result<()> {
        let mut tx = self.db().begin().await?;
        tx.execute(
            "DELETE FROM console_sessions WHERE hash = $1",
            params![hash],
        )
        .await?;
        tx.commit().await
    }

    pub async fn delete_expired_sessions(&self) -> Result<()> {
        let find_any = "SELECT 1 FROM console_sessions WHERE expires_ms < $1 LIMIT 1";
        let delete_batch = "DELETE FROM console_sessions
                            WHERE hash IN
                              (SELECT hash FROM console_sessions WHERE expires_ms < $1 LIMIT $2)";
        let now_ms = self.now_ms().await?;
        self.delete_before(now_ms, find_any, delete_batch).await
    }
}
