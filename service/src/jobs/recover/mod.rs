//! Compares a catalog's pointers with storage, and catches them up.
//!
//! After a restore from a backup, or a failover to a standby that was behind, the database names
//! old metadata files while storage has later ones. Each metadata file logs the files before it, so
//! storage shows a table's history and its *head*, the latest file. A file that has a successor was
//! committed for certain. The head was written before its commit was decided, so it is adopted only
//! if nothing suggests that the commit was refused.
//!
//! A recovery makes a [`Case`] for each table and view, and changes no live table's pointer until
//! it has them all:
//!
//! 1. [`survey`] goes through the known tables, and [`examine`] compares each pointer with the files
//!    around it.
//! 2. Purges that the restored database still has, but whose markers are gone, are cancelled.
//! 3. [`search`] finds the folders that no table claims, and [`unknown`] makes cases of the tables
//!    in them.
//! 4. [`transactions`] holds back every table that would get only a part of a multi-table
//!    transaction.
//! 5. The pointers that are behind are moved, and unknown tables are registered if the request asks
//!    for that.
//!
//! A recovery deletes no table's file, and is safe to repeat. Where storage does not say which file
//! is the head, it reports the candidates and leaves the table as it is. An external catalog is
//! only examined.

mod case;
mod examine;
mod search;
mod survey;
mod transactions;
mod unknown;

use std::collections::HashSet;

use futures_util::future::{join_all, try_join_all};
use nunatak_api_spec::management::{
    Recovery, RecoveryItem, RecoveryOutcome as Outcome, RecoveryRequest, RecoveryState,
};
use nunatak_catalog::custody::Custodian;
use nunatak_catalog::memory::Crowd;
use nunatak_catalog::{Advance, Kind, Operation, Page, PageRequest, Result};
use nunatak_store::{Arrival, HeldTable, KnownTable, Pins, Store, Verdict};

use super::job_catalog::{JobCatalog, JobChange};
use super::list_memory::ListMemory;
use super::{Lease, Worker, check_not_crashing, is_outage};
use case::{Case, Finding};

/// With the growing delays between them, this many attempts take half a minute. The limit is low
/// because someone is waiting for the answer.
const ATTEMPTS: i64 = 5;
const TABLES_AT_ONCE: usize = 16;

/// One attempt at a recovery.
struct Run<'a> {
    store: &'a Store,
    lease: &'a Lease<'a>,
    catalog: JobCatalog,
    custodian: Custodian,
    request: RecoveryRequest,
    crowd: Crowd,
}

/// Makes one attempt at a recovery, and stores its outcome. Returns an error if the job is to be
/// retried.
pub(super) async fn run(worker: &Worker, lease: &Lease<'_>) -> Result<Verdict> {
    let job = lease.job;
    let store = &worker.store;
    let Some((catalog, mut recovery)) = store.recovery(job.id).await? else {
        return Ok(Verdict::CalledOff);
    };
    let Some(catalog) = store.catalog(catalog).await? else {
        return Ok(Verdict::CalledOff);
    };
    if recovery.state != RecoveryState::Running {
        return Ok(Verdict::CalledOff);
    }
    let mut list_memory = ListMemory::new(&worker.memory, "The recovery");
    let work = async {
        check_not_crashing(job)?;
        let open = worker.backends.open(catalog);
        let run = Run {
            store,
            lease,
            custodian: open.custodian()?,
            catalog: JobCatalog::new(store.clone(), open, job.id, recovery.principal.clone()),
            request: recovery.request.clone(),
            crowd: Crowd::default(),
        };
        run.work(&mut recovery, &mut list_memory).await
    };
    match work.await {
        Ok(items) => {
            recovery.state = RecoveryState::Finished;
            recovery.error = None;
            lease
                .persist(|| store.note_recovery(job, &recovery, &items))
                .await?;
            Ok(Verdict::Succeeded)
        }
        Err(error) => {
            let will_retry = is_outage(&error) && job.failures + 1 < ATTEMPTS;
            recovery.state = if will_retry {
                RecoveryState::Running
            } else {
                RecoveryState::Failed
            };
            recovery.error = Some(error.message.clone());
            lease
                .persist(|| store.note_recovery(job, &recovery, &[]))
                .await?;
            if will_retry {
                Err(error)
            } else {
                Ok(Verdict::Failed)
            }
        }
    }
}

/// Returns the items of a listing, or none if the namespace has been dropped since its parent was
/// listed.
fn unless_dropped<T>(listing: Result<Page<T>>) -> Result<Vec<T>> {
    match listing {
        Err(error) if error.kind.is_missing_name() => Ok(Vec::new()),
        listing => Ok(listing?.items),
    }
}

impl Run<'_> {
    fn is_managed(&self) -> bool {
        !self.catalog.open.record.is_external()
    }

    /// Takes the steps that the module's documentation lists, and returns the items of the report.
    async fn work(
        &self,
        recovery: &mut Recovery,
        list_memory: &mut ListMemory<'_>,
    ) -> Result<Vec<RecoveryItem>> {
        let tables = self.known_tables().await?;
        list_memory.grow_to(tables.len()).await?;
        let mut cases = self.survey(&tables, recovery).await?;
        let mut items = Vec::new();
        if self.is_managed() {
            let held = self.store.held_in(self.catalog.open.record.id).await?;
            items.extend(self.call_off_lapsed_purges(&held).await?);
            let known: HashSet<_> = cases.iter().filter_map(|case| case.uuid.clone()).collect();
            let (unknown, restored) = self.find_unknown(&known, &held, list_memory).await?;
            cases.extend(unknown);
            // A dropped table that was restored since the backup may have an item for its lapsed
            // purge too. Only the item in `restored` is kept.
            items.retain(|item: &RecoveryItem| {
                restored
                    .iter()
                    .all(|other| (&other.namespace, &other.name) != (&item.namespace, &item.name))
            });
            items.extend(restored);
        }
        transactions::hold_back_partial(&mut cases);
        if !self.request.dry_run {
            self.catch_up_all(&mut cases).await?;
            if self.request.register {
                for case in &mut cases {
                    self.register(case).await?;
                }
            }
        }
        Ok(cases
            .into_iter()
            .flat_map(Case::into_items)
            .chain(items)
            .collect())
    }

    /// Lists every table and view that the catalog has.
    async fn known_tables(&self) -> Result<Vec<KnownTable>> {
        if self.is_managed() {
            return self
                .store
                .tables_and_views_in(self.catalog.open.record.id)
                .await;
        }
        let backend = self.catalog.backend_to_read(None).await?;
        let unsupported = backend.unsupported().await?;
        let directory = backend.directory();
        let everything = PageRequest::default();
        let mut tables = Vec::new();
        let mut pending = directory.list_namespaces(None, &everything).await?.items;
        while let Some(namespace) = pending.pop() {
            let children = directory
                .list_namespaces(Some(&namespace), &everything)
                .await;
            for child in unless_dropped(children)? {
                // Some upstreams answer with their top level, whatever the parent.
                if child.parent().as_ref() == Some(&namespace) {
                    pending.push(child);
                }
            }
            for kind in [Kind::Table, Kind::View] {
                if unsupported.contains(&Operation::List(kind)) {
                    continue;
                }
                let names = unless_dropped(directory.list(kind, &namespace, &everything).await)?;
                tables.extend(names.into_iter().map(|name| KnownTable {
                    kind,
                    name: namespace.table(name),
                }));
            }
        }
        Ok(tables)
    }

    /// Cancels the waiting purges that storage shows to be no longer in force, and returns an item
    /// for each. Such a purge would delete nothing, but until it is due, it keeps every other table
    /// out of its folders.
    async fn call_off_lapsed_purges(&self, held: &[HeldTable]) -> Result<Vec<RecoveryItem>> {
        let mut items = Vec::new();
        for batch in held.chunks(TABLES_AT_ONCE) {
            let purged = batch.iter().filter(|table| table.is_to_be_purged);
            let checks: Vec<_> = purged.map(|table| self.call_off_if_lapsed(table)).collect();
            items.extend(try_join_all(checks).await?.into_iter().flatten());
        }
        Ok(items)
    }

    async fn call_off_if_lapsed(&self, table: &HeldTable) -> Result<Option<RecoveryItem>> {
        let Some(purge) = self.store.waiting_purge(table.id).await? else {
            return Ok(None);
        };
        let warrant = purge.warrant(table.id);
        match self.custodian.is_in_force(warrant, &purge.folders()).await {
            Ok(false) => {}
            Err(error) if is_outage(&error) => return Err(error),
            Ok(true) | Err(_) => return Ok(None),
        }
        if !self.request.dry_run {
            let record = self
                .catalog
                .record_of(JobChange::CallOffPurge, table.kind, &table.name);
            self.store
                .call_off_purge(&self.custodian, table.id, Some(record))
                .await?;
        }
        let reason = "Its purge has been called off, or has run, since the backup. \
                      Undrop it if it is wanted";
        Ok(Some(RecoveryItem {
            reason: Some(reason.into()),
            ..case::item(table.kind, &table.name, Outcome::Dropped)
        }))
    }

    /// Moves the pointers of all the tables that are behind, several groups at a time.
    async fn catch_up_all(&self, cases: &mut [Case]) -> Result<()> {
        for groups in transactions::groups(cases).chunks(TABLES_AT_ONCE) {
            let moves: Vec<_> = groups
                .iter()
                .map(|group| self.crowd.run(|| self.catch_up(cases, group)))
                .collect();
            for (outcome, group) in join_all(moves).await.into_iter().zip(groups) {
                for index in group {
                    match &outcome {
                        Ok(()) => cases[*index].is_done = true,
                        Err(error) if is_outage(error) => return Err(error.clone()),
                        Err(error) => cases[*index]
                            .give_up(&format!("Its pointer could not be moved: {error}")),
                    }
                }
            }
        }
        Ok(())
    }

    /// Moves the pointers of a group of tables in one database transaction. `group` holds indices
    /// into `cases`.
    async fn catch_up(&self, cases: &[Case], group: &[usize]) -> Result<()> {
        let mut advances = Vec::new();
        let mut pins = Pins::default();
        let mut records = Vec::new();
        for case in group.iter().map(|index| &cases[*index]) {
            let Finding::Behind { from, head, .. } = &case.finding else {
                continue;
            };
            advances.push(Advance {
                kind: case.kind,
                name: case.name.clone(),
                from: from.clone(),
                to: head.clone(),
            });
            let resolved = self.catalog.look_up_table(&case.name).await?;
            resolved.add_to(&mut pins, &case.name);
            let record = self
                .catalog
                .record_of(JobChange::Recover, case.kind, &case.name);
            records.push(record);
        }
        let store = self.store.recording(records);
        let backend = self.catalog.open.managed(store, pins, Arrival::ByRequest)?;
        backend.catch_up(&advances).await
    }
}
