//! Stores who is signed in to the console, under the hash of each session's cookie.

use std::time::Duration;

use nunatak_catalog::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::db::{params, to_json};
use crate::{Store, millis};

impl Store {
    pub async fn create_session(
        &self,
        hash: &[u8],
        identity: &impl Serialize,
        lifetime: Duration,
    ) -> Result<()> {
        let mut tx = self.db().begin().await?;
        tx.execute(
            "INSERT INTO console_sessions VALUES ($1, $2, (SELECT now_ms FROM clock) + $3)",
            params![hash, &to_json(identity)?, millis(lifetime)],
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
