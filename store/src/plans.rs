//! The scan plans that clients may ask more of.

use std::time::Duration;

use nunatak_catalog::{ErrorKind, Result};
use nunatak_manifests::PinnedScan;
use uuid::Uuid;

use super::db::{params, to_json};
use super::shadows::derived_id;
use super::{Securable, Store, millis};

/// One principal's plans on one table.
pub struct Plans<'a> {
    store: &'a Store,
    holder: Uuid,
}

pub enum StoredPlan {
    Open(PinnedScan),
    Cancelled,
}

impl<'a> Plans<'a> {
    pub fn new(store: &'a Store, table: &Securable, owner: &str) -> Self {
        Self {
            store,
            holder: derived_id(table.id(), owner),
        }
    }

    pub async fn add(&self, scan: &PinnedScan, lifetime: Duration) -> Result<Uuid> {
        let id = Uuid::now_v7();
        let mut tx = self.store.db().begin().await?;
        let sql = "INSERT INTO scan_plans VALUES ($1, $2, (SELECT now_ms FROM clock) + $3, $4)";
        tx.execute(
            sql,
            params![id, self.holder, millis(lifetime), &to_json(scan)?],
        )
        .await?;
        // A plan that nobody has heard of is as good as none.
        tx.commit()
            .await
            .map(|()| id)
            .map_err(|error| ErrorKind::Unavailable.with(error.message))
    }

    pub async fn find(&self, id: Uuid) -> Result<Option<StoredPlan>> {
        let sql = "SELECT scan FROM scan_plans WHERE id = $1 AND holder = $2 AND expires_ms > (SELECT now_ms FROM clock)";
        let row = self
            .store
            .db()
            .fetch_optional(sql, params![id, self.holder])
            .await?;
        let scan = row.map(|row| row.optional_json("scan")).transpose()?;
        Ok(scan.map(|scan| scan.map_or(StoredPlan::Cancelled, StoredPlan::Open)))
    }

    /// Returns false if there is no such plan.
    pub async fn cancel(&self, id: Uuid) -> Result<bool> {
        let mut tx = self.store.db().begin().await?;
        let sql = "UPDATE scan_plans SET scan = NULL WHERE id = $1 AND holder = $2 AND expires_ms > (SELECT now_ms FROM clock)";
        let exists = tx.execute(sql, params![id, self.holder]).await?;
        tx.commit().await.map(|()| exists)
    }
}

impl Store {
    pub async fn delete_expired_plans(&self) -> Result<()> {
        let any = "SELECT 1 FROM scan_plans WHERE expires_ms < $1 ORDER BY expires_ms LIMIT 1";
        let some = "DELETE FROM scan_plans WHERE id IN
                        (SELECT id FROM scan_plans WHERE expires_ms < $1 ORDER BY expires_ms LIMIT $2)";
        self.delete_before(self.now_ms().await?.into(), [any, some])
            .await
    }
}
