//! Remembers which views their owners have stored through a trusted engine, and with what content.

use nunatak_catalog::Result;
use uuid::Uuid;

use crate::Store;
use crate::db::params;

/// The part of the store for the vouched views of one catalog.
pub struct VouchedViews<'a> {
    store: &'a Store,
    catalog: Uuid,
}

impl<'a> VouchedViews<'a> {
    pub fn new(store: &'a Store, catalog: Uuid) -> Self {
        Self { store, catalog }
    }

    pub async fn contains(&self, view_uuid: &str, digest: &[u8]) -> Result<bool> {
        let sql = "SELECT 1 FROM vouched_views
                   WHERE catalog_id = $1 AND view_uuid = $2 AND digest = $3";
        let values = params![self.catalog, view_uuid, digest];
        let row = self.store.db().fetch_optional(sql, values).await?;
        Ok(row.is_some())
    }

    /// Replaces whatever was vouched for earlier.
    pub async fn set(&self, view_uuid: &str, digest: &[u8]) -> Result<()> {
        let mut tx = self.store.db().begin().await?;
        let sql = "INSERT INTO vouched_views (catalog_id, view_uuid, digest) VALUES ($1, $2, $3)
                   ON CONFLICT (catalog_id, view_uuid) DO UPDATE SET digest = $3";
        let values = params![self.catalog, view_uuid, digest];
        tx.execute(sql, values).await?;
        tx.commit().await
    }
}
