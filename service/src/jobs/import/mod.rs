//! Adopts another catalog's namespaces, tables and views, without copying a file.
//!
//! An import goes from a *source* catalog to a managed *target* catalog. The caller's rights on
//! both were checked when it started the import. The job has two phases:
//!
//! 1. [`listing`] finds every *item* to import: each namespace, table and view. The whole list is
//!    stored before any item is imported.
//! 2. The items are imported a few at a time, and each outcome is stored. So an attempt that follows
//!    a crash goes on where the last one stopped.
//!
//! To import a table is to register the source's current metadata file in the target. Both catalogs
//! then name the same files, so the target's row records an `Origin`. While a table has an origin
//! it is *shared*, and the server deletes none of its files. The sharing ends when the source
//! *releases* the table by removing its entry, or when the caller declares the source *retired*.
//! [`adoption`] makes this hand-over without losing a commit that races with it, and [`direct`] has
//! the two cases that need no hand-over.
//!
//! An item that fails does not stop the others. An outage is the exception: the job is retried
//! later, and only from attempt [`OUTAGE_ATTEMPTS`] on do the items that it cannot reach count as
//! failed.

mod adoption;
mod direct;
mod listing;

use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;

use futures_util::{StreamExt, stream};
use nunatak_api_spec::management::{ImportOutcome, ImportRequest, ImportState};
use nunatak_catalog::memory::{Budget, Crowd};
use nunatak_catalog::{Error, ErrorKind, LOCATION, Name, Namespace, Result, fold};
use nunatak_store::{ImportEntry, Lookup, PlannedItem, Store, Verdict};
use uuid::Uuid;

use super::job_catalog::JobCatalog;
use super::list_memory::ListMemory;
use super::{Lease, Worker, check_not_crashing, is_outage};
use crate::audit::event;
use adoption::{Adoption, Progress};

/// How many attempts the job makes while an outage lasts. In the last of them, the items that it
/// cannot reach count as failed.
const OUTAGE_ATTEMPTS: i64 = 5;
/// How many items are imported, or namespaces listed, at once. The source has other clients too.
const CALLS_AT_ONCE: usize = 8;

/// One attempt at an import.
struct Run<'a> {
    id: Uuid,
    store: &'a Store,
    lease: &'a Lease<'a>,
    memory: &'a Budget,
    crowd: Crowd,
    request: ImportRequest,
    source: JobCatalog,
    target: JobCatalog,
    /// Whether an outage ends this attempt so that the job is retried. If not, it fails the item.
    retries_outages: bool,
}

/// Makes one attempt at an import. Returns an error if the job is to be retried.
pub(super) async fn run(worker: &Worker, lease: &Lease<'_>) -> Result<Verdict> {
    let job = lease.job;
    // The import's record is gone if the target catalog has been deleted.
    let Some(entry) = worker.store.import(job.id).await? else {
        return Ok(Verdict::CalledOff);
    };
    let state = entry.import.state;
    let retries_outages = job.failures + 1 < OUTAGE_ATTEMPTS;
    if matches!(state, ImportState::Finished | ImportState::Failed) {
        return Ok(Verdict::CalledOff);
    }
    let work = async {
        check_not_crashing(job)?;
        let run = Run::open(worker, lease, entry, retries_outages).await?;
        run.work(state).await
    };
    // If an earlier attempt has stored the items, an outage never fails the import as a whole.
    let may_retry = retries_outages || state == ImportState::Running;
    match work.await {
        Err(error) if is_outage(&error) && may_retry => Err(error),
        outcome => {
            let error = outcome.err().map(|error| error.message);
            lease
                .persist(|| worker.store.end_import(job, error.as_deref()))
                .await?;
            Ok(error.map_or(Verdict::Succeeded, |_| Verdict::Failed))
        }
    }
}

/// Splits items into waves, each of which can be imported at once after the one before.
///
/// A namespace has to exist before its children and its tables. Names that differ only in case may
/// be one name in the target, where the first of them is to win.
fn waves(items: Vec<(i64, PlannedItem)>) -> impl Iterator<Item = Vec<(i64, PlannedItem)>> {
    let mut waves = BTreeMap::<_, Vec<_>>::new();
    let mut namesakes = HashMap::<_, usize>::new();
    for (ordinal, item) in items {
        let name = item.tabular.as_ref().map(|(_, name)| fold(name.as_str()));
        let depth = match name {
            Some(_) => usize::MAX,
            None => item.namespace.levels().count(),
        };
        let place = namesakes
            .entry((fold(item.namespace.path()), name))
            .or_default();
        *place += 1;
        waves
            .entry((depth, *place))
            .or_default()
            .push((ordinal, item));
    }
    waves.into_values()
}

impl<'a> Run<'a> {
    /// Opens the source and the target. Fails if either has been deleted.
    async fn open(
        worker: &'a Worker,
        lease: &'a Lease<'a>,
        ImportEntry { catalog, import }: ImportEntry,
        retries_outages: bool,
    ) -> Result<Self> {
        let Worker {
            store,
            backends,
            memory,
            ..
        } = worker;
        let id = lease.job.id;
        let open_catalog = async |catalog: Option<Uuid>| {
            let record = store.catalog(catalog.unwrap_or_default()).await?;
            let record = record.ok_or_else(|| {
                ErrorKind::NoSuchCatalog.with("One of the two catalogs has been deleted")
            })?;
            Ok::<_, Error>(JobCatalog::new(
                store.clone(),
                backends.open(record),
                id,
                import.principal.clone(),
            ))
        };
        let source_name = Name::new(&import.request.from)?;
        let found = store.look_up(Lookup::catalog(&source_name)).await?;
        let source = open_catalog(found.catalog.map(|(id, _)| id)).await?;
        let target = open_catalog(Some(catalog)).await?;
        Ok(Self {
            id,
            store,
            lease,
            memory,
            crowd: Crowd::default(),
            request: import.request,
            source,
            target,
            retries_outages,
        })
    }

    /// Lists the items unless an earlier attempt has, and imports each one that has no outcome yet.
    async fn work(&self, state: ImportState) -> Result<()> {
        if state == ImportState::Listing {
            let mut list_memory = ListMemory::new(self.memory, "The import");
            let items = self.list_items(&mut list_memory).await?;
            self.lease
                .persist(|| self.store.plan_import(self.lease.job, &items))
                .await?;
        }
        let mut last = 0;
        loop {
            let items = self.store.open_import_items(self.id, last).await?;
            if items.is_empty() {
                return Ok(());
            }
            last = items.last().map_or(last, |(ordinal, _)| *ordinal);
            for wave in waves(items) {
                self.import_together(wave).await?;
            }
        }
    }

    /// Imports items several at a time. After an error it starts no more, but finishes those that
    /// are under way, so that none is left halfway through its hand-over.
    async fn import_together(&self, items: Vec<(i64, PlannedItem)>) -> Result<()> {
        let failure = &OnceLock::new();
        stream::iter(items)
            .for_each_concurrent(CALLS_AT_ONCE, |(ordinal, item)| async move {
                if failure.get().is_none()
                    && let Err(error) = self.import_and_save(ordinal, item).await
                {
                    failure.get_or_init(|| error);
                }
            })
            .await;
        failure.get().cloned().map_or(Ok(()), Err)
    }

    async fn import_and_save(&self, ordinal: i64, item: PlannedItem) -> Result<()> {
        let (outcome, reason) = match self.import_item(ordinal, &item).await {
            Ok(outcome) => (outcome, None),
            Err(error) if is_outage(&error) && self.retries_outages => return Err(error),
            Err(error) => (ImportOutcome::Failed, Some(error.message)),
        };
        self.save_outcome(ordinal, outcome, reason.as_deref()).await
    }

    async fn save_outcome(
        &self,
        ordinal: i64,
        outcome: ImportOutcome,
        reason: Option<&str>,
    ) -> Result<()> {
        let save = || {
            self.store
                .set_import_outcome(self.lease.job, ordinal, outcome, reason)
        };
        self.lease.persist(save).await
    }

    async fn import_item(&self, ordinal: i64, item: &PlannedItem) -> Result<ImportOutcome> {
        let Some((kind, name)) = &item.tabular else {
            return self.import_namespace(&item.namespace).await;
        };
        let progress = Progress::after(item.outcome);
        let adopt = || async {
            let adoption = Adoption {
                run: self,
                ordinal,
                kind: *kind,
                name: item.namespace.table(name.clone()),
                was_releasing: progress.is_releasing(),
                progress: &progress,
            };
            // A lack of memory in the middle of a release leaves its outcome unknown. The next try
            // settles that as the next attempt would, so the crowd may repeat it too.
            adoption.run().await.map_err(|error| match error.kind {
                ErrorKind::CommitStateUnknown => ErrorKind::Unavailable.with(error.message),
                _ => error,
            })
        };
        self.crowd.run(adopt).await
    }

    /// Creates the namespace in the target with the source's properties, unless it exists.
    async fn import_namespace(&self, namespace: &Namespace) -> Result<ImportOutcome> {
        if self.target.look_up_namespace(namespace).await?.is_some() {
            return Ok(ImportOutcome::Unchanged);
        }
        let source = self.source.backend_to_read(Some(namespace)).await?;
        let mut properties = source
            .directory()
            .load_namespace(namespace)
            .await?
            .properties;
        // The location is not copied, so that new tables go where the target keeps its own.
        properties.remove(LOCATION);
        if self.request.dry_run {
            return Ok(ImportOutcome::Imported);
        }
        let target = self
            .target
            .backend_to_create(event!("import-namespace"), namespace)
            .await?;
        match target
            .directory()
            .create_namespace(namespace, properties)
            .await
        {
            Ok(_) => Ok(ImportOutcome::Imported),
            Err(error) if error.kind == ErrorKind::AlreadyExists => Ok(ImportOutcome::Unchanged),
            Err(error) => Err(error),
        }
    }
}
