//! Gives the commit loop a metastore's records as its pointers.

use std::sync::Arc;

use async_trait::async_trait;
use nunatak_catalog::custody::{Custodian, Inquiry};
use nunatak_catalog::{
    Condemned, Entry, ErrorKind, Fingerprint, Freshness, Kind, Operation, Pointer, PointerStore,
    Referee, Result, Swap, SwapOutcome, TableName, Ticket,
};
use nunatak_storage::{Location, Storage};

use super::{Backend, Key, check_new_name, key};
use crate::placement::{new_table_folder, purge_later};

impl Backend {
    /// Checks a name that a table or view is about to get, and that its database exists.
    pub(super) async fn new_key(&self, name: &TableName) -> Result<Key> {
        let (database, _) = self.existing_database(&name.namespace).await?;
        check_new_name(name.name.as_str())?;
        Ok(Key {
            database,
            table: name.name.as_str().to_lowercase(),
        })
    }

    async fn create(&self, swap: &Swap<'_>) -> Result<SwapOutcome> {
        let key = self.new_key(swap.name).await?;
        let outcome = self.metastore().create(&key, swap).await?;
        if outcome == SwapOutcome::Conflict
            && let Some(holder) = self.metastore().record(&key).await?
            && holder.iceberg().is_none()
        {
            return Err(ErrorKind::AlreadyExists.with(format!(
                "Table already exists, in another format: {}",
                swap.name
            )));
        }
        Ok(outcome)
    }
}

#[async_trait]
impl PointerStore for Backend {
    async fn unsupported(&self) -> Result<Vec<Operation>> {
        let mut lacking = Vec::new();
        if !self.metastore().has_views() {
            lacking.extend(Operation::on(Kind::View));
        }
        lacking.push(Operation::CommitTransaction);
        Ok(lacking)
    }

    /// A file's content need not be hashed, because writers never use a file's name twice.
    fn fingerprint(&self, _: &[u8]) -> Fingerprint {
        self.context.stamp("")
    }

    async fn entry(&self, name: &TableName, _: Freshness) -> Result<Option<Entry>> {
        let Some(key) = key(name) else {
            return Ok(None);
        };
        let Some(record) = self.metastore().record(&key).await? else {
            return Ok(None);
        };
        let known = record
            .iceberg()
            .filter(|(kind, _)| *kind == Kind::Table || self.metastore().has_views());
        Ok(known.map(|(kind, file)| self.context.entry(kind, file)))
    }

    async fn default_location(&self, name: &TableName) -> Result<String> {
        let (database, properties) = self.existing_database(&name.namespace).await?;
        let table = name.name.as_str().to_lowercase();
        Ok(new_table_folder(
            &self.context,
            &properties,
            &self.usual_folder(&database),
            &table,
        ))
    }

    async fn check_unclaimed(&self, name: &TableName, locations: &[Location]) -> Result<()> {
        if self.entry(name, Freshness::Latest).await?.is_none() {
            self.new_key(name).await?;
        }
        self.shared
            .placement
            .check_unclaimed(&self.context, name, locations, self.occupants(key(name)))
            .await
    }

    async fn has_table_in(&self, folders: &[Location], inquiry: Inquiry) -> Result<bool> {
        self.occupants(None)
            .await?
            .overlap(&self.context, folders, inquiry)
            .await
    }

    fn referee(&self) -> Option<&dyn Referee> {
        self.context.ledger.referee()
    }

    fn ticket(&self, _: &TableName) -> Option<Ticket> {
        Some(Ticket::default())
    }

    async fn swap(&self, swaps: &[Swap<'_>]) -> Result<SwapOutcome> {
        let [swap] = swaps else {
            return Err(ErrorKind::Unsupported.with("It commits one table at a time"));
        };
        self.shared.placement.note_taken(swaps);
        if let Some(expected) = swap.expected
            && let Some(key) = key(swap.name)
        {
            return self.metastore().update(&key, &expected.file, swap).await;
        }
        self.create(swap).await
    }

    fn custodian(&self, _: &Arc<Storage>) -> Custodian {
        self.context.custodian()
    }

    async fn remove_entry(
        &self,
        name: &TableName,
        expected: &Pointer,
        purge: Option<Condemned<'_>>,
    ) -> Result<SwapOutcome> {
        let Some(key) = key(name) else {
            return Ok(SwapOutcome::Conflict);
        };
        let outcome = self.metastore().remove(&key, &expected.file).await?;
        if outcome == SwapOutcome::Committed
            && let Some(condemned) = purge
        {
            purge_later(&self.context, name, condemned).await;
        }
        Ok(outcome)
    }

    async fn release(&self, name: &TableName, expected: &Pointer) -> Result<SwapOutcome> {
        let Some(key) = key(name) else {
            return Ok(SwapOutcome::Conflict);
        };
        self.metastore().release(&key, &expected.file).await
    }
}
