//! Who is signed in to the console, by the hash of their cookie.

use std::time::Duration;

use nunatak_catalog::{Result, now_ms};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Store;
use super::db::{params, to_json};
use super::jobs::after;

impl Store {
    pub async fn create_session(
        &self,
        hash: &[u8],
        identity: &impl Serialize,
        lifetime: Duration,
    ) -> Result<()> {
        let mut tx = self.db().begin().await?;
        tx.execute(
            "INSERT INTO console_sessions VALUES ($1, $2, $3)",
            params![hash, &to_json(identity)?, after(lifetime)],
        )
        .await?;
        tx.commit().await
    }

    pub async fn session<T: DeserializeOwned>(&self, hash: &[u8]) -> Result<Option<T>> {
        let sql = "SELECT identity FROM console_sessions WHERE hash = $1 AND expires_ms > $2";
        Ok(self
            .db()
            .fetch_optional(sql, params![hash, now_ms()])
            .await?
            .map(|row| row.json("identity"))
            .transpose()?)
    }

    pub async fn delete_session(&self, hash: &[u8]) -> Result<()> {
        let mut tx = self.db().begin().await?;
        tx.execute("DELETE FROM console_sessions WHERE hash = $1", params![hash]).await?;
        tx.commit().await
    }

    pub async fn delete_expired_sessions(&self) -> Result<()> {
        let any = "SELECT 1 FROM console_sessions WHERE expires_ms < $1 LIMIT 1";
        let some = "DELETE FROM console_sessions WHERE hash IN (SELECT hash FROM console_sessions WHERE expires_ms < $1 LIMIT $2)";
        self.delete_before(now_ms().into(), [any, some]).await
    }
}
