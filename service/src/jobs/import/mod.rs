//! Adopts another catalog's namespaces, tables and views, without copying a file.
//!
//! All the items are stored first, and each gets its outcome in turn. So a job that is taken again goes on where
//! the last one stopped. The caller's rights were checked when it started the import.

mod adoption;
mod direct;
mod listing;

use super::is_outage;
use super::job_catalog::JobCatalog;
use crate::audit::event;
use adoption::Adoption;
use nunatak_api_spec::management::{ImportOutcome, ImportRequest, ImportState};
use nunatak_catalog::{Error, ErrorKind, LOCATION, Name, Namespace, Result};
use uuid::Uuid;

use super::Worker;
use nunatak_store::{ImportEntry, Job, Lookup, PlannedItem, Store};

/// How often the job is put off for an outage, before what it cannot reach counts as failed.
const PATIENT_ATTEMPTS: i64 = 5;

struct Run<'a> {
    id: Uuid,
    store: &'a Store,
    request: ImportRequest,
    source: JobCatalog,
    target: JobCatalog,
    is_patient: bool,
}

pub(super) async fn run(worker: &Worker, job: &Job) -> Result<()> {
    // It is gone if its catalog has been deleted.
    let Some(entry) = worker.store.import(job.id).await? else {
        return Ok(());
    };
    let state = entry.import.state;
    let is_patient = job.attempt < PATIENT_ATTEMPTS;
    if matches!(state, ImportState::Finished | ImportState::Failed) {
        return Ok(());
    }
    match async {
        Run::open(worker, job.id, entry, is_patient)
            .await?
            .work(state)
            .await
    }
    .await
    {
        Err(error) if is_outage(&error) && (is_patient || state == ImportState::Running) => {
            Err(error)
        }
        outcome => {
            worker
                .store
                .end_import(job.id, outcome.err().map(|error| error.message).as_deref())
                .await
        }
    }
}

impl<'a> Run<'a> {
    async fn open(
        worker: &'a Worker,
        id: Uuid,
        ImportEntry { catalog, import }: ImportEntry,
        is_patient: bool,
    ) -> Result<Self> {
        let Worker {
            store, backends, ..
        } = worker;
        let side = async |catalog: Option<Uuid>| {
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
        let source = store
            .look_up(Lookup::catalog(&Name::new(&import.request.from)?))
            .await?
            .catalog;
        let source = side(source.map(|(id, _)| id)).await?;
        let target = side(Some(catalog)).await?;
        Ok(Self {
            id,
            store,
            request: import.request,
            source,
            target,
            is_patient,
        })
    }

    async fn work(&self, state: ImportState) -> Result<()> {
        if state == ImportState::Listing {
            self.store
                .plan_import(self.id, &self.list_items().await?)
                .await?;
        }
        let mut last = 0;
        loop {
            let items = self.store.open_import_items(self.id, last).await?;
            if items.is_empty() {
                return Ok(());
            }
            for (ordinal, item) in items {
                let (outcome, reason) = match self.take(ordinal, item).await {
                    Ok(outcome) => (outcome, None),
                    Err(error) if is_outage(&error) && self.is_patient => return Err(error),
                    Err(error) => (ImportOutcome::Failed, Some(error.message)),
                };
                self.store
                    .set_import_outcome(self.id, ordinal, outcome, reason.as_deref())
                    .await?;
                last = ordinal;
            }
        }
    }

    async fn take(
        &self,
        ordinal: i64,
        PlannedItem {
            namespace,
            tabular,
            outcome,
            ..
        }: PlannedItem,
    ) -> Result<ImportOutcome> {
        let Some((kind, name)) = tabular else {
            return self.take_namespace(&namespace).await;
        };
        let was_releasing = outcome == ImportOutcome::Releasing;
        Adoption {
            run: self,
            ordinal,
            kind,
            name: namespace.table(name),
            was_releasing,
        }
        .run()
        .await
    }

    async fn take_namespace(&self, namespace: &Namespace) -> Result<ImportOutcome> {
        if self.target.look_up_namespace(namespace).await?.is_some() {
            return Ok(ImportOutcome::Unchanged);
        }
        let mut properties = self
            .source
            .reading(Some(namespace))
            .await?
            .directory()
            .load_namespace(namespace)
            .await?
            .properties;
        // New tables go where the target keeps its own.
        properties.remove(LOCATION);
        if !self.request.dry_run {
            match self
                .target
                .creating(event!("import-namespace"), namespace)
                .await?
                .directory()
                .create_namespace(namespace, properties)
                .await
            {
                Err(error) if error.kind == ErrorKind::AlreadyExists => {
                    return Ok(ImportOutcome::Unchanged);
                }
                outcome => drop(outcome?),
            }
        }
        Ok(ImportOutcome::Imported)
    }
}
