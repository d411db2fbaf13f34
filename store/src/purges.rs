//! Stores the jobs that delete a dropped table's files, and calls them off.

use nunatak_api_spec::management::AuditEntry;
use nunatak_catalog::custody::{Custodian, PurgeOrder, Warrant};
use nunatak_catalog::{Result, TableName};
use nunatak_federation::Remains;
use nunatak_storage::Location;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::db::{DbResult, Transaction, params};
use crate::{CatalogRecord, Lane, Queue, Store, StoredStorage, Task, jobs};

/// The task of deleting a dropped table's files. It is stored as JSON, so its fields are a file
/// format.
#[derive(Debug, Serialize, Deserialize)]
pub struct Purge {
    /// The table's full name, starting with its catalog's.
    pub table: String,
    pub files: Purged,
    pub catalog: Uuid,
    /// A copy of the catalog's storage settings, in case the catalog is deleted before the job
    /// ends.
    pub storage: Box<StoredStorage>,
    /// The order is missing from a purge that was recorded under database schema 9.
    pub order: Option<PurgeOrder>,
}

/// The files that a purge deletes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purged {
    /// Everything in these folders of a managed table. The job holds the claims on them.
    Folders(Vec<String>),
    /// What a table of an external catalog has left behind.
    Remains(Remains),
}

impl Purge {
    pub(crate) fn new(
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

    /// Returns the warrant under which the job may delete the files.
    pub fn warrant(&self, job: Uuid) -> Warrant<'_> {
        self.order
            .as_ref()
            .map_or(Warrant::Unmarked(job), Warrant::Marked)
    }

    /// Returns the table's folders, except any that cannot be parsed.
    pub fn folders(&self) -> Vec<Location> {
        let (Purged::Folders(folders) | Purged::Remains(Remains { folders, .. })) = &self.files;
        folders
            .iter()
            .filter_map(|folder| Location::parse(folder).ok())
            .collect()
    }

    pub(crate) async fn insert(self, tx: &mut Transaction, job: Uuid) -> DbResult<()> {
        let lane = Lane {
            queue: Queue::Purge,
            catalog: self.catalog,
        };
        jobs::insert(tx, job, lane, &Task::Purge(self)).await
    }
}

impl Store {
    /// Returns a purge that has not started. Returns `None` if there is no such purge, or a worker
    /// has taken it.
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

    /// Withdraws a waiting purge's warrant in storage. This has to come before the database forgets
    /// the purge. In the other order, a crash could leave a live table with a valid warrant, and a
    /// database restored from an earlier backup would then purge it.
    pub(crate) async fn revoke_purge(&self, custodian: &Custodian, job: Uuid) -> Result<()> {
        match self.waiting_purge(job).await? {
            Some(purge) => {
                custodian
                    .call_off(purge.warrant(job), &purge.folders())
                    .await
            }
            None => Ok(()),
        }
    }

    /// Calls off a purge, so that the dropped table keeps its files and can still be restored.
    /// Returns false if the purge is no longer waiting.
    pub async fn call_off_purge(
        &self,
        custodian: &Custodian,
        job: Uuid,
        record: Option<AuditEntry>,
    ) -> Result<bool> {
        // This uses a transaction of its own, which would stay committed if the request's
        // transaction were later refused as a repeat. So the idempotency key is checked first.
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

    /// Writes the handle's audit records, for a change that alters nothing else in the database.
    pub async fn write_records(&self) -> Result<()> {
        self.begin().await?.commit().await
    }
}
