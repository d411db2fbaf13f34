//! Stores scan plans, so that a client can come back to any replica for more of a plan.

use std::time::Duration;

use nunatak_catalog::{ErrorKind, Result};
use nunatak_manifests::PinnedScan;
use uuid::Uuid;

use crate::db::{params, to_json};
use crate::quota::Quota;
use crate::shadows::derived_id;
use crate::{Securable, Store, millis};

const SHORT_PLANS: Quota = Quota {
    name: "plans of one page",
    total: "SELECT max(charged) AS total FROM scan_plans WHERE account = $1",
    evict: "DELETE FROM scan_plans WHERE account = $1 AND charged <= $2",
};
const LONG_PLANS: Quota = Quota {
    name: "plans of several pages",
    ..SHORT_PLANS
};

/// Whether a client has to come back for more of a plan. Each kind has its own quota, so that a
/// flood of small scans cannot evict the plan of a large one that is still being read.
#[derive(Clone, Copy)]
pub enum PlanLength {
    OnePage,
    SeveralPages,
}

/// The part of the store that keeps one principal's scan plans on one table.
pub struct Plans<'a> {
    store: &'a Store,
    /// A hash of the table's id and the principal.
    holder: Uuid,
    owner: String,
}

/// A plan that has not expired.
pub enum StoredPlan {
    Open(PinnedScan),
    Cancelled,
}

impl<'a> Plans<'a> {
    pub fn new(store: &'a Store, table: &Securable, owner: &str) -> Self {
        Self {
            store,
            holder: derived_id(table.id(), owner),
            owner: owner.to_owned(),
        }
    }

    /// Stores a plan for `lifetime`, and returns its id. Beyond the principal's quota, which covers
    /// all tables, its oldest plans are deleted.
    pub async fn add(
        &self,
        scan: &PinnedScan,
        length: PlanLength,
        lifetime: Duration,
    ) -> Result<Uuid> {
        let id = Uuid::now_v7();
        let scan = to_json(scan)?;
        let quota = match length {
            PlanLength::OnePage => SHORT_PLANS,
            PlanLength::SeveralPages => LONG_PLANS,
        };
        let mut tx = self.store.db().begin().await?;
        let charge = quota.charge(&mut tx, &self.owner, scan.len()).await?;
        let sql = "INSERT INTO scan_plans
                   VALUES ($1, $2, (SELECT now_ms FROM clock) + $3, $4, $5, $6)";
        tx.execute(
            sql,
            params![
                id,
                self.holder,
                millis(lifetime),
                &scan,
                charge.account,
                charge.charged
            ],
        )
        .await?;
        // If the commit is in doubt, the client never learns the plan's id. That is the same as
        // having no plan, so it is reported as a plain failure.
        tx.commit()
            .await
            .map_err(|error| ErrorKind::Unavailable.with(error.message))?;
        Ok(id)
    }

    /// Returns `None` if there is no such plan, or it has expired.
    pub async fn find(&self, id: Uuid) -> Result<Option<StoredPlan>> {
        let sql = "SELECT scan
                   FROM scan_plans
                   WHERE id = $1 AND holder = $2 AND expires_ms > (SELECT now_ms FROM clock)";
        let row = self
            .store
            .db()
            .fetch_optional(sql, params![id, self.holder])
            .await?;
        let Some(row) = row else {
            return Ok(None);
        };
        Ok(Some(match row.optional_json("scan")? {
            Some(scan) => StoredPlan::Open(scan),
            None => StoredPlan::Cancelled,
        }))
    }

    /// Cancels a plan. Returns false if there is no such plan.
    pub async fn cancel(&self, id: Uuid) -> Result<bool> {
        let mut tx = self.store.db().begin().await?;
        let sql = "UPDATE scan_plans
                   SET scan = NULL
                   WHERE id = $1 AND holder = $2 AND expires_ms > (SELECT now_ms FROM clock)";
        let exists = tx.execute(sql, params![id, self.holder]).await?;
        tx.commit().await?;
        Ok(exists)
    }
}

impl Store {
    pub async fn delete_expired_plans(&self) -> Result<()> {
        let find_any = "SELECT 1 FROM scan_plans WHERE expires_ms < $1 ORDER BY expires_ms LIMIT 1";
        let delete_batch = "DELETE FROM scan_plans
                            WHERE id IN (SELECT id FROM scan_plans WHERE expires_ms < $1
                                         ORDER BY expires_ms LIMIT $2)";
        let now_ms = self.now_ms().await?;
        self.delete_before(now_ms, find_any, delete_batch).await
    }
}
