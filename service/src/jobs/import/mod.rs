//! Adopts another catalog's namespaces, tables and views, without copying a file.
//!
//! An import goes from a *source* catalog to a managed *target* catalog. The caller's rights on
//! both were checked when it started the import. The job has two phases:
//!
//! 1. [`listing`] finds every *item* to import: each namespace, table and view. The whole list is
//!    stored before any item is imported.
//! 2. Each item is imported in turn, and its outcome is stored. So an attempt that follows a crash
//!    goes on where the last one stopped.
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

use nunatak_api_spec::management::{ImportOutcome, ImportRequest, ImportState};
use nunatak_catalog::{Error, ErrorKind, LOCATION, Name, Namespace, Result};
use nunatak_store::{ImportEntry, Job, Lookup, PlannedItem, Store};
use uuid::Uuid;

use super::job_catalog::JobCatalog;
use super::{Worker, is_outage};
use crate::audit::event;
use adoption::Adoption;

/// How many attempts the job makes while an outage lasts. In the last of them, the items that it
/// cannot reach count as failed.
const OUTAGE_ATTEMPTS: i64 = 5;

/// One attempt at an import.
struct Run<'a> {
    id: Uuid,
    store: &'a Store,
    request: ImportRequest,
    source: JobCatalog,
    target: JobCatalog,
    /// Whether an outage ends this attempt so that the job is retried. If not, it fails the item.
    retries_outages: bool,
}

/// Makes one attempt at an import. Returns an error if the job is to be retried.
pub(super) async fn run(worker: &Worker, job: &Job) -> Result<()> {
    // The import's record is gone if the target catalog has been deleted.
    let Some(entry) = worker.store.import(job.id).await? else {
        return Ok(());
    };
    let state = entry.import.state;
    let retries_outages = job.attempt < OUTAGE_ATTEMPTS;
    if matches!(state, ImportState::Finished | ImportState::Failed) {
        return Ok(());
    }
    let work = async {
        let run = Run::open(worker, job.id, entry, retries_outages).await?;
        run.work(state).await
    };
    // If an earlier attempt has stored the items, an outage never fails the import as a whole.
    let may_retry = retries_outages || state == ImportState::Running;
    match work.await {
        Err(error) if is_outage(&error) && may_retry => Err(error),
        outcome => {
            let error = outcome.err().map(|error| error.message);
            worker.store.end_import(job.id, error.as_deref()).await
        }
    }
}

impl<'a> Run<'a> {
    /// Opens the source and the target. Fails if either has been deleted.
    async fn open(
        worker: &'a Worker,
        id: Uuid,
        ImportEntry { catalog, import }: ImportEntry,
        retries_outages: bool,
    ) -> Result<Self> {
        let Worker {
            store, backends, ..
        } = worker;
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
            request: import.request,
            source,
            target,
            retries_outages,
        })
    }

    /// Lists the items unless an earlier attempt has, and imports each one that has no outcome yet.
    async fn work(&self, state: ImportState) -> Result<()> {
        if state == ImportState::Listing {
            let items = self.list_items().await?;
            self.store.plan_import(self.id, &items).await?;
        }
        let mut last = 0;
        loop {
            let items = self.store.open_import_items(self.id, last).await?;
            if items.is_empty() {
                return Ok(());
            }
            for (ordinal, item) in items {
                let (outcome, reason) = match self.import_item(ordinal, item).await {
                    Ok(outcome) => (outcome, None),
                    Err(error) if is_outage(&error) && self.retries_outages => return Err(error),
                    Err(error) => (ImportOutcome::Failed, Some(error.message)),
                };
                self.store
                    .set_import_outcome(self.id, ordinal, outcome, reason.as_deref())
                    .await?;
                last = ordinal;
            }
        }
    }

    async fn import_item(&self, ordinal: i64, item: PlannedItem) -> Result<ImportOutcome> {
        let Some((kind, name)) = item.tabular else {
            return self.import_namespace(&item.namespace).await;
        };
        let adoption = Adoption {
            run: self,
            ordinal,
            kind,
            name: item.namespace.table(name),
            was_releasing: item.outcome == ImportOutcome::Releasing,
        };
        adoption.run().await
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
