//! The purges that have been ordered, and how one is called off.

use nunatak_api_spec::management::AuditRecord;
use nunatak_catalog::custody::{Custodian, PurgeOrder, Warrant};
use nunatak_catalog::{Result, TableName};
use nunatak_federation::Remains;
use nunatak_storage::Location;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::db::{DbResult, Transaction, params};
use super::{CatalogRecord, Store, StoredStorage, Task, jobs};

/// Stored as JSON, so its fields are a file format.
#[derive(Debug, Serialize, Deserialize)]
pub struct Purge {
    /// With its catalog's name in front.
    pub table: String,
    pub files: Purged,
    pub catalog: Uuid,
    /// For when the catalog has been deleted before the job ends.
    pub storage: Box<StoredStorage>,
    /// Missing from one that was recorded under database schema 9.
    pub order: Option<PurgeOrder>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purged {
    /// Everything in these, which the job holds the claims on.
    Folders(Vec<String>),
    /// Of a table in an external catalog.
    Remains(Remains),
}

impl Purge {
    pub(super) fn new(
        catalog: &CatalogRecord,
        name: &TableName,
        order: &PurgeOrder,
        files: Purged,
    ) -> Self {
        Self {
            table: format!("{}.{name}", catalog.name),
            files,
            catalog: catalog.id,
            storage: Box::new(catalog.definition.storage.clone()),
            order: Some(order.clone()),
        }
    }

    pub fn warrant(&self, job: Uuid) -> Warrant<'_> {
        self.order
            .as_ref()
            .map_or(Warrant::Unmarked(job), Warrant::Marked)
    }

    pub fn folders(&self) -> Vec<Location> {
        let (Purged::Folders(folders) | Purged::Remains(Remains { folders, .. })) = &self.files;
        folders
            .iter()
            .filter_map(|folder| Location::parse(folder).ok())
            .collect()
    }

    pub(super) async fn insert(self, tx: &mut Transaction, job: Uuid) -> DbResult<()> {
        jobs::insert(tx, job, &Task::Purge(self)).await
    }
}

impl Store {
    /// `None` if there is no such purge, or a worker has taken it.
    pub async fn waiting_purge(&self, job: Uuid) -> Result<Option<Purge>> {
        let row = self
            .db()
            .fetch_optional(
                "SELECT task FROM jobs WHERE id = $1 AND attempt = 0",
                params![job],
            )
            .await?;
        match row.map(|row| row.json("task")).transpose()? {
            Some(Task::Purge(purge)) => Ok(Some(purge)),
            _ => Ok(None),
        }
    }

    /// Takes away a waiting purge's warrant. This has to come before the database forgets the purge: the other way
    /// round, a crash would leave a live table that an earlier backup condemns.
    pub(super) async fn revoke_purge(&self, custodian: &Custodian, job: Uuid) -> Result<()> {
        match self.waiting_purge(job).await? {
            Some(purge) => {
                custodian
                    .call_off(purge.warrant(job), &purge.folders())
                    .await
            }
            None => Ok(()),
        }
    }

    /// Lets a dropped table keep its files. It can still be restored. Returns false if the purge is no longer waiting.
    pub async fn call_off_purge(
        &self,
        custodian: &Custodian,
        job: Uuid,
        record: Option<AuditRecord>,
    ) -> Result<bool> {
        // This is a transaction of its own, which would stand when the request's is refused as a repeat.
        self.check_not_repeated().await?;
        self.revoke_purge(custodian, job).await?;
        let mut tx = self.db().begin().await?;
        tx.records.extend(record);
        let is_held = tx
            .execute(
                "UPDATE dropped SET purge = FALSE WHERE id = $1",
                params![job],
            )
            .await?;
        if !is_held || !jobs::call_off(&mut tx, job).await? {
            return Ok(false);
        }
        tx.commit().await?;
        Ok(true)
    }

    /// For a change that is no more than its records.
    pub async fn write_records(&self) -> Result<()> {
        self.begin().await?.commit().await
    }
}
