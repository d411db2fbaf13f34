//! Compares a catalog's pointers with storage, and catches them up. It deletes no table's file, and where storage does
//! not say what the head is, it reports the candidates and changes nothing.

mod case;
mod examine;
mod search;
mod transactions;
mod unknown;

use crate::jobs::job_catalog::JobChange;
use std::collections::HashSet;

use case::{Case, Finding};
use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_api_spec::management::{
    Recovery, RecoveryItem, RecoveryOutcome as Outcome, RecoveryRequest, RecoveryState,
};
use nunatak_catalog::custody::Custodian;
use nunatak_catalog::{Advance, Kind, Operation, Page, PageRequest, Result, TIME_FOR_A_COMMIT};
use uuid::Uuid;

use super::job_catalog::JobCatalog;
use super::{Worker, check_attempts_left, is_outage};
use nunatak_store::{Arrival, HeldTable, Job, KnownTable, Pins, Store};

/// With growing pauses, half a minute. Someone is waiting for the answer.
const ATTEMPTS: i64 = 5;
const TABLES_AT_ONCE: usize = 16;
const TABLES_PER_PROGRESS: usize = 500;

/// One attempt at a recovery.
struct Run<'a> {
    id: Uuid,
    store: &'a Store,
    side: JobCatalog,
    custodian: Custodian,
    request: RecoveryRequest,
}

pub(super) async fn run(worker: &Worker, job: &Job) -> Result<()> {
    let store = &worker.store;
    let Some((catalog, mut recovery)) = store.recovery(job.id).await? else {
        return Ok(());
    };
    let Some(catalog) = store
        .catalog(catalog)
        .await?
        .filter(|_| recovery.state == RecoveryState::Running)
    else {
        return Ok(());
    };
    let work = async {
        check_attempts_left(job, ATTEMPTS)?;
        let open = worker.backends.open(catalog);
        let run = Run {
            id: job.id,
            store,
            custodian: open.custodian()?,
            side: JobCatalog::new(store.clone(), open, job.id, recovery.principal.clone()),
            request: recovery.request.clone(),
        };
        run.work(&mut recovery).await
    };
    let outcome = work.await;
    let retry = outcome
        .as_ref()
        .err()
        .filter(|error| is_outage(error) && job.attempt < ATTEMPTS)
        .cloned();
    recovery.state = match (&outcome, &retry) {
        (Ok(_), _) => RecoveryState::Finished,
        (_, Some(_)) => RecoveryState::Running,
        (_, None) => RecoveryState::Failed,
    };
    recovery.error = outcome.as_ref().err().map(|error| error.message.clone());
    store
        .note_recovery(job.id, &recovery, &outcome.unwrap_or_default())
        .await?;
    retry.map_or(Ok(()), Err)
}

/// A namespace that someone has dropped since its parent was listed holds nothing to recover.
fn unless_dropped<T>(listing: Result<Page<T>>) -> Result<Vec<T>> {
    match listing {
        Err(error) if error.kind.is_missing_name() => Ok(Vec::new()),
        listing => Ok(listing?.items),
    }
}

impl Run<'_> {
    fn is_managed(&self) -> bool {
        !self.side.open.record.is_external()
    }

    async fn work(&self, recovery: &mut Recovery) -> Result<Vec<RecoveryItem>> {
        let mut cases = self.examine_all(recovery).await?;
        let mut items = Vec::new();
        if self.is_managed() {
            let held = self.store.held_in(self.side.open.record.id).await?;
            items.extend(self.call_off_lapsed_purges(&held).await?);
            let known: HashSet<_> = cases.iter().filter_map(|case| case.uuid.clone()).collect();
            let (unknown, restored) = self.find_unknown(&known, &held).await?;
            cases.extend(unknown);
            // A lapsed purge has said the same already.
            items.retain(|item: &RecoveryItem| {
                restored
                    .iter()
                    .all(|other| (&other.namespace, &other.name) != (&item.namespace, &item.name))
            });
            items.extend(restored);
        }
        transactions::hold_back_halves(&mut cases);
        if !self.request.dry_run {
            for group in transactions::groups(&cases) {
                self.catch_up(&mut cases, &group).await?;
            }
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

    async fn examine_all(&self, recovery: &mut Recovery) -> Result<Vec<Case>> {
        let mut cases = Vec::new();
        let mut suspects = Vec::new();
        recovery.checked = 0;
        for batch in self.known_tables().await?.chunks(TABLES_PER_PROGRESS) {
            let looks: Vec<_> = batch.iter().map(|table| self.first_look(table)).collect();
            let looks: Vec<_> = stream::iter(looks)
                .buffered(TABLES_AT_ONCE)
                .try_collect()
                .await?;
            for (case, archive) in looks.into_iter().flatten() {
                if case.is_current() {
                    cases.push(case)
                } else {
                    suspects.push((case, archive))
                }
            }
            recovery.checked += batch.len() as u64;
            self.store.note_recovery(self.id, recovery, &[]).await?;
        }
        // What looked like a later commit may have been one under way.
        if !suspects.is_empty() {
            tokio::time::sleep(TIME_FOR_A_COMMIT).await;
        }
        let looks: Vec<_> = suspects
            .into_iter()
            .map(|(case, archive)| self.second_look(case, archive))
            .collect();
        let looks: Vec<_> = stream::iter(looks)
            .buffered(TABLES_AT_ONCE)
            .try_collect()
            .await?;
        cases.extend(looks.into_iter().flatten());
        Ok(cases)
    }

    async fn known_tables(&self) -> Result<Vec<KnownTable>> {
        if self.is_managed() {
            return self
                .store
                .tables_and_views_in(self.side.open.record.id)
                .await;
        }
        let backend = self.side.reading(None).await?;
        let lacking = backend.unsupported().await?;
        let everything = PageRequest::default();
        let mut tables = Vec::new();
        let mut pending = backend
            .directory()
            .list_namespaces(None, &everything)
            .await?
            .items;
        while let Some(namespace) = pending.pop() {
            let children = unless_dropped(
                backend
                    .directory()
                    .list_namespaces(Some(&namespace), &everything)
                    .await,
            )?;
            pending.extend(
                children
                    .into_iter()
                    .filter(|child| child.parent().as_ref() == Some(&namespace)),
            );
            for kind in [Kind::Table, Kind::View]
                .into_iter()
                .filter(|kind| !lacking.contains(&Operation::List(*kind)))
            {
                let names = unless_dropped(
                    backend
                        .directory()
                        .list(kind, &namespace, &everything)
                        .await,
                )?;
                tables.extend(names.into_iter().map(|name| KnownTable {
                    kind,
                    name: namespace.table(name),
                }));
            }
        }
        Ok(tables)
    }

    /// A purge without its marker would delete nothing, but until it is due it keeps the folder from everything else.
    async fn call_off_lapsed_purges(&self, held: &[HeldTable]) -> Result<Vec<RecoveryItem>> {
        let mut items = Vec::new();
        for table in held.iter().filter(|table| table.is_to_be_purged) {
            let Some(purge) = self.store.waiting_purge(table.id).await? else {
                continue;
            };
            match self
                .custodian
                .is_in_force(purge.warrant(table.id), &purge.folders())
                .await
            {
                Ok(false) => {}
                Err(error) if is_outage(&error) => return Err(error),
                Ok(true) | Err(_) => continue,
            }
            if !self.request.dry_run {
                let record = self
                    .side
                    .record_of(JobChange::CallOffPurge, table.kind, &table.name);
                self.store
                    .call_off_purge(&self.custodian, table.id, Some(record))
                    .await?;
            }
            let reason = "Its purge has been called off, or has run, since the backup. Undrop it if it is wanted";
            items.push(RecoveryItem {
                reason: Some(reason.into()),
                ..case::item(table.kind, &table.name, Outcome::Dropped)
            });
        }
        Ok(items)
    }

    /// Moves the pointers of a group in one transaction.
    async fn catch_up(&self, cases: &mut [Case], group: &[usize]) -> Result<()> {
        let mut advances = Vec::new();
        let mut pins = Pins::default();
        let mut records = Vec::new();
        for case in group.iter().map(|place| &cases[*place]) {
            let Finding::Behind { from, head, .. } = &case.finding else {
                continue;
            };
            advances.push(Advance {
                kind: case.kind,
                name: case.name.clone(),
                from: from.clone(),
                to: head.clone(),
            });
            self.side
                .look_up_table(&case.name)
                .await?
                .add_to(&mut pins, &case.name);
            records.push(
                self.side
                    .record_of(JobChange::Recover, case.kind, &case.name),
            );
        }
        let backend =
            self.side
                .open
                .managed(self.store.recording(records), pins, Arrival::ByRequest)?;
        let outcome = backend.catch_up(&advances).await;
        for place in group {
            match &outcome {
                Ok(()) => cases[*place].is_done = true,
                Err(error) if is_outage(error) => return Err(error.clone()),
                Err(error) => {
                    cases[*place].give_up(&format!("Its pointer could not be moved: {error}"))
                }
            }
        }
        Ok(())
    }
}
