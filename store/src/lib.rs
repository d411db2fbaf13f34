//! Everything that we keep in the database. No other module holds SQL.
//!
//! Each query is written once, in the dialect that PostgreSQL and SQLite share.

mod access;
mod announced;
mod audit;
mod bootstrap;
mod catalogs;
mod claims;
mod clock;
mod copy;
pub mod data_dir;
mod db;
mod definition;
mod dropped;
mod entities;
mod events;
mod generic;
mod grants;
mod imports;
mod job_kinds;
mod jobs;
pub mod keys;
mod ledger;
mod lookup;
mod maintenance;
mod managed;
mod namespaces;
mod open;
mod origin;
mod placement;
mod plans;
mod policies;
mod policy_runs;
mod pool;
mod primary;
mod principals;
mod protection;
mod purges;
pub mod records;
mod recoveries;
mod reports;
mod request_keys;
mod reservation;
mod roles;
pub mod routing;
mod sealed;
pub mod sealing;
mod search;
mod sessions;
mod shadows;
mod tabulars;
mod url;
mod visible;
mod webhooks;

use nunatak_catalog::ErrorKind;
use std::sync::Arc;

pub use access::{GrantSet, PrincipalAccess, Role};
pub use audit::{AuditFilter, AuditTrail};
pub use bootstrap::SERVICE_ADMIN;
pub use catalogs::{CATALOG_ADMIN, CatalogRecord, Catalogs};
pub use clock::millis;
pub use copy::CopyError;
use db::{Database, DbResult, Param, Row, Transaction};
pub use definition::{CatalogDefinition, StoredConnection, StoredStorage};
pub use dropped::DropHold;
pub use events::{EventFilter, EventPage, EventStream, StoredEvent};
pub use grants::{Grants, Securable};
pub use imports::{ImportEntry, Imports, PlannedItem};
pub use job_kinds::{JOB_KIND_NAMES, JobKind};
pub use jobs::{Job, Task};
pub use ledger::StoreLedger;
pub use lookup::{Found, Lookup, NamespaceRow, TabularRow};
pub use maintenance::{CatalogJobs, Intent, Maintained, Maintenance, Requester};
pub use managed::{Arrival, ManagedPointers, Pins};
use nunatak_api_spec::management::{AuditRecord, Revision};
use nunatak_catalog::{Result, now_ms};
pub use open::OpenError;
pub use origin::Origin;
pub use plans::{Plans, StoredPlan};
pub use policies::{Attachment, Policies};
pub use policy_runs::PolicyRun;
pub use principals::{Login, Principals, StoredCredential};
pub use protection::Protections;
pub use purges::{Purge, Purged};
pub use recoveries::{HeldTable, KnownTable, Recoveries};
pub use reports::Reports;
pub use request_keys::{Attempt, Progress, UsedKey};
pub use roles::{CatalogRoles, PrincipalRoles};
pub use search::Listing;
use tokio::sync::Notify;
pub use url::DatabaseUrl;
pub use webhooks::{WebhookDefinition, WebhookLease, Webhooks};

const DELETE_BATCH: i64 = 5000;

#[derive(Clone)]
pub struct Store {
    db: Arc<Database>,
    shared: Arc<Shared>,
    /// Written in every change that is made through this handle.
    records: Option<Arc<[AuditRecord]>>,
    /// The request's idempotency key, which is written in the same transaction as the change.
    attempt: Option<Arc<Attempt>>,
    /// Set for the handle of a request that was authorized only to read.
    is_read_only: bool,
}

struct Shared {
    lookups: lookup::Batcher,
    job_added: Notify,
    reservations: reservation::Limit,
}

impl Store {
    pub async fn open(url: &DatabaseUrl) -> Result<Self, OpenError> {
        let db = Database::new(open::open(url).await?);
        let shared = Shared {
            lookups: lookup::Batcher::start(db.for_lookups()),
            job_added: Notify::new(),
            reservations: reservation::Limit::default(),
        };
        Ok(Self {
            db: Arc::new(db),
            shared: Arc::new(shared),
            records: None,
            attempt: None,
            is_read_only: false,
        })
    }

    /// A handle whose changes carry these audit records in their own transaction. A change that fails or
    /// is rolled back leaves no record, and one that is committed cannot be without.
    pub fn recording(&self, records: Vec<AuditRecord>) -> Self {
        Self {
            records: Some(records.into()),
            ..self.clone()
        }
    }

    /// A handle whose changes carry the key in their own transaction, and fail if another request has used it.
    pub fn once_only(self, attempt: Option<Arc<Attempt>>) -> Self {
        Self { attempt, ..self }
    }

    /// A handle that refuses every audited change, for a request that was authorized only to read. It
    /// can still store what reads leave behind, such as scan plans and engines' reports.
    pub fn read_only(&self) -> Self {
        Self {
            is_read_only: true,
            ..self.clone()
        }
    }

    fn check_may_change(&self) -> Result<()> {
        if self.is_read_only {
            return Err(ErrorKind::Internal
                .with("The operation declared a read to the gate, and tried a change"));
        }
        Ok(())
    }

    /// A handle for work that no request waits for.
    pub fn for_background(&self) -> Self {
        Self {
            db: Arc::new(self.db.for_background()),
            ..self.clone()
        }
    }

    pub async fn close(&self) {
        self.db().close().await;
    }

    fn db(&self) -> &Database {
        &self.db
    }

    /// The time of the audit record, so that a catalog's own trail starts with its creation.
    fn time_of_change(&self) -> i64 {
        self.records
            .as_deref()
            .and_then(<[_]>::first)
            .map_or_else(now_ms, |record| record.timestamp)
    }

    /// Deletes in small transactions, so that it never holds up a commit for long. `any` looks for a row before
    /// `$1`, and `some` deletes up to `$2` of them.
    async fn delete_before(&self, end: Param<'_>, [any, some]: [&'static str; 2]) -> Result<()> {
        while self.db().fetch_optional(any, &[end]).await?.is_some() {
            let mut tx = self.db().begin().await?;
            tx.execute(some, &[end, DELETE_BATCH.into()]).await?;
            tx.commit().await?;
        }
        Ok(())
    }

    /// Starts a change.
    async fn begin(&self) -> Result<Transaction> {
        self.check_may_change()?;
        let mut tx = self.db().begin().await?;
        if let Some(attempt) = &self.attempt {
            attempt.join(&mut tx).await?;
        }
        tx.records = self.records.as_deref().unwrap_or_default().to_vec();
        Ok(tx)
    }

    /// Starts a change to who may do what. Raising the epoch first also makes such changes take turns.
    async fn begin_access_change(&self) -> Result<Transaction> {
        let mut tx = self.begin().await?;
        access::raise_epoch(&mut tx).await?;
        Ok(tx)
    }
}

fn revision(row: &Row) -> DbResult<Revision> {
    Ok(Revision {
        create_timestamp: row.get("created_ms")?,
        last_update_timestamp: row.get("updated_ms")?,
        entity_version: row.get("version")?,
    })
}
