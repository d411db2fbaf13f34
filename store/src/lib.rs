//! Everything that Nunatak keeps in its database. No other crate queries that database, whose
//! schema is in the migrations crate.
//!
//! The database holds catalogs, namespaces, a pointer to the current metadata file of each table
//! and view, principals, roles, grants, background jobs and the audit trail. The metadata itself is
//! in files. A *tabular* is a table, a view or a generic table: all three share one set of names in
//! a namespace, and one database table. The *gate* is the part of the service crate that authorizes
//! each request.
//!
//! # One set of queries for two databases
//!
//! The store runs on PostgreSQL, which several replicas of the server can share, or on SQLite. Each
//! query is written once, as a static string in the dialect that both understand. Only the few
//! statements that cannot be shared have two texts. The `db` module hides which database is in use.
//!
//! # A handle carries the request's audit records and idempotency key
//!
//! A [`Store`] is a handle that is cheap to clone. [`Store::recording`] and [`Store::once_only`]
//! derive a handle for one request, which carries that request's audit records and its idempotency
//! key. Both are written in the same transaction as any change made through the handle. So a
//! committed change always has its records, and a repeated request cannot take effect twice.
//!
//! Inside this crate, such a change starts with `Store::begin`. Bookkeeping that is not the
//! request's change, such as a job's lease or a console session, starts with `db().begin()` and
//! carries neither records nor key.
//!
//! # Narrow handles
//!
//! An operation does not get the whole store. The permit that the gate gives it hands out a narrow
//! handle, such as [`Principals`], [`Grants`] or [`Webhooks`]. Each borrows the request's [`Store`]
//! and covers one subject, often for just the catalog or object that was authorized. The methods of
//! [`Store`] itself serve the gate, authentication and background jobs.
//!
//! # The access epoch
//!
//! The access epoch is a counter in the database. Every change to who may do what raises it in the
//! same transaction. Replicas cache principals and their roles under the epoch, so a revoked
//! privilege ends everywhere with the next request, and no cache needs a timer. Raising the epoch
//! also locks its row, which makes changes to access run one at a time.
//!
//! # One shared lookup
//!
//! Each request starts with [`Store::look_up`]. In one statement, it returns the access epoch, the
//! catalog's version, and the namespace and table pointer that the request names. These are the
//! keys of the server's caches, so a read is never stale, and usually needs no other statement.
//! Concurrent requests share one execution of the statement.
//!
//! # Managed catalogs and claims
//!
//! A *managed* catalog keeps its namespaces and pointers here, and [`ManagedPointers`] is its
//! backend. Each of its tables *claims* the storage folders that it uses, in the transaction that
//! writes its pointer. No two claims overlap, even across catalogs. That is why credentials for one
//! table's folders, or a purge of them, cannot reach another managed table's files.
//!
//! # External catalogs and shadows
//!
//! An *external* catalog keeps its namespaces and tables in another system, the *upstream*. Grants,
//! policies and jobs still need rows to refer to, so such an object gets a *shadow* row when
//! something is first stored about it. The row's id is a hash of the object's name, so the gate can
//! decide a request without asking the upstream. The backend of an external catalog reaches the
//! database through [`StoreLedger`].

mod access;
mod announced;
mod audit;
mod authors;
mod bootstrap;
mod catalogs;
mod changes;
mod claims;
mod cleaned;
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
mod growth;
mod health;
mod hindrances;
mod imports;
mod job_kinds;
mod job_lists;
mod jobs;
pub mod keys;
mod ledger;
mod listings;
mod location_rules;
mod lookup;
mod maintenance;
mod managed;
mod migrate;
mod monitoring;
mod name_history;
mod namespaces;
mod open;
mod origin;
mod outage;
mod placement;
mod plans;
mod polaris_config;
mod policies;
mod policy_lists;
mod policy_runs;
mod pool;
mod pooler;
mod primary;
mod principals;
mod protection;
mod purges;
mod queues;
mod quota;
pub mod records;
mod recoveries;
mod reports;
mod request_keys;
mod reservation;
mod restore;
mod restrictions;
mod roles;
pub mod routing;
mod scope;
mod sealed;
pub mod sealing;
mod search;
mod sessions;
mod shadows;
mod tabulars;
mod tls_modes;
mod url;
mod visible;
mod vouched_views;
mod webhooks;

use std::sync::Arc;

use nunatak_api_spec::management::{AuditEntry, Revision};
use nunatak_catalog::{ErrorKind, Result, now_ms};
use tokio::sync::Notify;
use uuid::Uuid;

use crate::db::{Database, DbResult, Param, Row, Transaction};

pub use access::{EngineSettings, GrantSet, PrincipalAccess, Role};
pub use audit::{AuditFilter, AuditTrail};
pub use authors::Authors;
pub use catalogs::{CatalogRecord, Catalogs};
pub use changes::Changes;
pub use cleaned::{Clean, CleanedSource, CleanedTable, CleanedTables, Review, RuleSet, Shown};
pub use clock::millis;
pub use copy::CopyError;
pub use definition::{CatalogDefinition, CatalogKind, StoredConnection, StoredStorage};
pub use events::{EventFilter, EventPage, EventStream, StoredEvent};
pub use grants::{Grants, Securable};
pub use health::{Findings, HealthPage, Inspected, Inspectee, LakeHealth};
pub use hindrances::{Hindrance, Lesson};
pub use imports::{ImportEntry, Imports, PlannedItem};
pub use job_kinds::{JOB_KIND_NAMES, JobKind};
pub use job_lists::{CatalogJobs, JobFilter};
pub use jobs::{DueJob, Job, Setback, Task, taken_over};
pub use ledger::StoreLedger;
pub use lookup::{Found, Lookup, NamespaceRow, TabularRow};
pub use maintenance::{Ending, IdleJob, Intent, Maintained, Maintenance, Requester};
pub use managed::{Arrival, ManagedPointers, Pins};
pub use monitoring::{QueueStatus, Status, Verdict};
pub use nunatak_api_spec::management::{CATALOG_ADMIN, SERVICE_ADMIN};
pub use open::OpenError;
pub use origin::Origin;
pub use outage::{Outage, outlast_outage};
pub use plans::{PlanLength, Plans, StoredPlan};
pub use polaris_config::Liberty;
pub use policies::{Attachment, Policies};
pub use policy_lists::StoredPolicy;
pub use policy_runs::{PolicyRun, Vacancy};
pub use principals::{Login, Principals, StoredCredential};
pub use protection::Protections;
pub use purges::{Purge, Purged};
pub use queues::{Lane, Queue};
pub use recoveries::{HeldTable, KnownTable, Recoveries};
pub use reports::Reports;
pub use request_keys::{Attempt, Progress, UsedKey};
pub use restore::DropHold;
pub use restrictions::{ClosedTables, RestrictedTable, Restrictions, StoredRestriction};
pub use roles::{CatalogRoles, PrincipalRoles};
pub use scope::Scope;
pub use search::Listing;
pub use url::{DatabaseUrl, PostgresOptions};
pub use vouched_views::VouchedViews;
pub use webhooks::{WebhookDefinition, WebhookLease, Webhooks};

/// The most rows that one transaction of a cleanup deletes.
const DELETE_BATCH: i64 = 5000;

/// A handle on the database. Its clones share their connections.
#[derive(Clone)]
pub struct Store {
    db: Arc<Database>,
    shared: Arc<Shared>,
    /// The audit records that are written in every change made through this handle.
    records: Option<Arc<[AuditEntry]>>,
    /// For each of those records, the ids of the snapshots that its change adds.
    added_snapshots: Option<Arc<[Vec<i64>]>>,
    /// The request's idempotency key, which is written in the same transaction as the change.
    attempt: Option<Arc<Attempt>>,
    /// Whether this is the handle of a request that was authorized only to read.
    is_read_only: bool,
}

/// The state that all handles on one database share.
struct Shared {
    lookups: lookup::Batcher,
    page_reads: listings::PageReads,
    /// Wakes a worker of this process when a job has been added.
    job_added: Notify,
    /// Wakes the scheduler of this process when a job may have given up its slot.
    slot_freed: Notify,
    /// Tells the jobs that this process has taken from those of others.
    worker: Uuid,
    reservations: reservation::Limit,
}

impl Store {
    /// Connects to the database and brings its schema up to date.
    pub async fn open(url: &DatabaseUrl, options: &PostgresOptions) -> Result<Self, OpenError> {
        let db = Database::new(open::open(url, options).await?);
        let shared = Shared {
            lookups: lookup::Batcher::start(db.for_lookups()),
            page_reads: listings::PageReads::default(),
            job_added: Notify::new(),
            slot_freed: Notify::new(),
            worker: Uuid::new_v4(),
            reservations: reservation::Limit::new(options.connections),
        };
        Ok(Self {
            db: Arc::new(db),
            shared: Arc::new(shared),
            records: None,
            added_snapshots: None,
            attempt: None,
            is_read_only: false,
        })
    }

    /// Returns a handle that writes these audit records in the transaction of each change. A change
    /// that is rolled back leaves no record, and a committed change always has its records.
    pub fn recording(&self, records: Vec<AuditEntry>) -> Self {
        Self {
            records: Some(records.into()),
            added_snapshots: None,
            ..self.clone()
        }
    }

    /// Returns a handle whose audit records also say which snapshots their commits add. `ids` has
    /// one entry for each record.
    pub fn adding_snapshots(self, ids: Vec<Vec<i64>>) -> Self {
        Self {
            added_snapshots: Some(ids.into()),
            ..self
        }
    }

    /// Returns a handle that writes the request's idempotency key in the transaction of each
    /// change. The change fails if another request has used the key.
    pub fn once_only(self, attempt: Option<Arc<Attempt>>) -> Self {
        Self { attempt, ..self }
    }

    /// Returns a handle that refuses every audited change, for a request that was authorized only
    /// to read. It can still store what reads leave behind, such as scan plans and engines'
    /// reports.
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

    /// Returns a handle for work that no request waits for. Metrics count its statements
    /// separately.
    pub fn for_background(&self) -> Self {
        Self {
            db: Arc::new(self.db.for_background()),
            ..self.clone()
        }
    }

    /// Returns a handle for a job, which waits out an outage wherever that is always safe: in a
    /// read, and at the start of a transaction. A transaction that fails later is for its caller to
    /// repeat, with [`outlast_outage`].
    pub fn patient(&self) -> Self {
        Self {
            db: Arc::new(self.db.patient()),
            ..self.clone()
        }
    }

    /// Closes the connections, for all handles.
    pub async fn close(&self) {
        self.db().close().await;
    }

    fn db(&self) -> &Database {
        &self.db
    }

    /// Returns the time of the handle's audit record, or else the present. A new catalog takes this
    /// as its creation time, so that its own audit trail starts with the record of its creation.
    fn time_of_change(&self) -> i64 {
        self.records
            .as_deref()
            .and_then(<[_]>::first)
            .map_or_else(now_ms, |record| record.timestamp)
    }

    /// Deletes the rows from before `end` in small transactions, so that no commit is held up for
    /// long. `find_any` looks for a row before `$1`, and `delete_batch` deletes up to `$2` of them.
    async fn delete_before(
        &self,
        end: i64,
        find_any: &'static str,
        delete_batch: &'static str,
    ) -> Result<()> {
        let end = Param::from(end);
        while self.db().fetch_optional(find_any, &[end]).await?.is_some() {
            let mut tx = self.db().begin().await?;
            tx.execute(delete_batch, &[end, DELETE_BATCH.into()])
                .await?;
            tx.commit().await?;
        }
        Ok(())
    }

    /// Starts the transaction of a change, with the handle's idempotency key and audit records.
    async fn begin(&self) -> Result<Transaction> {
        let tx = self.begin_shared(&[self]).await?;
        tx.ok_or_else(request_keys::key_taken)
    }

    /// Starts one transaction for the changes of several requests, with the keys and records of all
    /// their handles. Returns `None` if one of the keys is taken.
    async fn begin_shared(&self, requests: &[&Self]) -> Result<Option<Transaction>> {
        requests
            .iter()
            .try_for_each(|each| each.check_may_change())?;
        let mut tx = self.db().begin().await?;
        let attempts = requests.iter().filter_map(|each| each.attempt.as_deref());
        if !Attempt::join_all(attempts.collect(), &mut tx).await? {
            return Ok(None);
        }
        for request in requests {
            let records = request.records.as_deref().unwrap_or_default();
            let added = request.added_snapshots.as_deref().unwrap_or_default();
            tx.added_snapshots.resize(tx.records.len(), Vec::new());
            tx.added_snapshots.extend_from_slice(added);
            tx.records.extend_from_slice(records);
        }
        Ok(Some(tx))
    }

    /// Starts a change to who may do what. It raises the access epoch first, and the lock on that
    /// row makes such changes run one at a time.
    async fn begin_access_change(&self) -> Result<Transaction> {
        let mut tx = self.begin().await?;
        access::raise_epoch(&mut tx).await?;
        Ok(tx)
    }
}

/// Reads the timestamps and version that the row of a catalog, principal or role has.
fn revision(row: &Row) -> DbResult<Revision> {
    Ok(Revision {
        create_timestamp: row.get("created_ms")?,
        last_update_timestamp: row.get("updated_ms")?,
        entity_version: row.get("version")?,
    })
}
