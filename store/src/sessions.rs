//! Who is signed in to the console, by the hash of their cookie.

use std::time::Duration;

use nunatak_catalog::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::db::{params, to_json};
use super::{Store, millis};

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

    pub async fn session<T: DeserializeOwned>(&self, hash: &[u8]) -> Result<Option<T>> {
        let sql = "SELECT identity FROM console_sessions WHERE hash = $1 AND expires_ms > (SELECT now_ms FROM clock)";
        Ok(self
            .db()
            .fetch_optional(sql, params![hash])
            .await?
            .map(|row| row.json("identity"))
            .transpose()?)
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
        let any = "SELECT 1 FROM console_sessions WHERE expires_ms < $1 LIMIT 1";
        let some = "DELETE FROM console_sessions WHERE hash IN (SELECT hash FROM console_sessions WHERE expires_ms < $1 LIMIT $2)";
        self.delete_before(self.now_ms().await?.into(), [any, some])
            .await
    }
}
