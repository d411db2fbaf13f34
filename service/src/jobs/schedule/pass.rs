//! Walks through the tables of one catalog that its policies reach, many at a time.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::{join, join_all};
use futures_util::{Stream, StreamExt, stream};
use nunatak_catalog::{Error, ErrorKind, Namespace, Result, TableName};
use nunatak_store::{Attachment, CatalogRecord, IdleJob, Lane, Securable, Store};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit, mpsc};
use uuid::Uuid;

use super::Shared;
use super::decide::DueJob;
use crate::jobs::is_outage;
use crate::jobs::job_catalog::JobCatalog;

const TABLES_AT_ONCE: usize = 48;
/// An upstream takes only so many calls at once, and requests need theirs.
const EXTERNAL_TABLES_AT_ONCE: usize = 8;
const NAMESPACES_AT_ONCE: usize = 4;
/// How many tables a pass may read at once even if hanging stores hold all the shared permits.
const OWN_READS: usize = 4;
/// After this many outages in a row, the rest of the catalog is left to the next pass.
const MAX_OUTAGES: usize = 48;
const IDLE_JOBS_PER_TRANSACTION: usize = 50;

/// The policies that apply to an object, by policy type. Of each type, the one that is attached
/// nearest to the object applies.
type Applicable<'a> = BTreeMap<&'a str, &'a Attachment>;

/// One pass over one catalog, for the jobs of one queue.
pub(super) struct Pass<'s> {
    pub shared: &'s Shared,
    pub lane: Lane,
    pub catalog: JobCatalog,
    attachments: Vec<Attachment>,
    /// For each object that has policies attached, their indices in `attachments`.
    by_object: BTreeMap<Uuid, Vec<usize>>,
    own_reads: Semaphore,
    /// Only one of the pass's tables at a time waits in line for a slot.
    pub place_in_line: Mutex<()>,
    outages_in_a_row: AtomicUsize,
}

/// A table that may need a job.
pub(super) struct Candidate<'a> {
    pub name: TableName,
    pub object: Securable,
    /// The table's metadata file. It is `None` in an external catalog, which has to be asked for
    /// it.
    pub metadata_file: Option<String>,
    /// The jobs of either queue whose interval has passed.
    pub due: Vec<DueJob<'a>>,
}

impl<'s> Pass<'s> {
    pub fn new(
        shared: &'s Shared,
        lane: Lane,
        catalog: CatalogRecord,
        attachments: Vec<Attachment>,
    ) -> Self {
        let mut by_object = BTreeMap::<_, Vec<_>>::new();
        for (index, attachment) in attachments.iter().enumerate() {
            by_object.entry(attachment.object).or_default().push(index);
        }
        let catalog = JobCatalog::to_read(
            shared.scheduler.store.clone(),
            shared.scheduler.backends.open(catalog),
        );
        Self {
            shared,
            lane,
            catalog,
            attachments,
            by_object,
            own_reads: Semaphore::new(OWN_READS),
            place_in_line: Mutex::new(()),
            outages_in_a_row: AtomicUsize::new(0),
        }
    }

    pub fn store(&self) -> &Store {
        &self.shared.scheduler.store
    }

    /// Starts or records the jobs that the catalog's tables need.
    pub async fn run(&self) {
        let roots = match self.namespaces_in(None).await {
            Ok(roots) => roots,
            Err(error) => return self.report(&"the catalog", &error),
        };
        let at_once = if self.catalog.open.record.is_external() {
            EXTERNAL_TABLES_AT_ONCE
        } else {
            TABLES_AT_ONCE
        };
        let (sender, receiver) = mpsc::channel(IDLE_JOBS_PER_TRANSACTION);
        let walk = async move {
            let idle_jobs = &sender;
            self.tables_below(roots)
                .boxed()
                .for_each_concurrent(at_once, |table| async move {
                    if !self.has_given_up()
                        && let Err(error) = self.consider(&table, idle_jobs).await
                    {
                        self.report(&table.name, &error);
                    }
                })
                .await;
        };
        join(walk, self.record_idle_jobs(receiver)).await;
    }

    /// Waits until the pass may read one more table.
    pub async fn permit_to_read(&self) -> Option<SemaphorePermit<'_>> {
        let permit = tokio::select! {
            biased;
            own = self.own_reads.acquire() => own,
            shared = self.shared.reads.acquire() => shared,
        };
        permit.ok()
    }

    /// Notes that storage and the upstream have answered.
    pub fn end_run_of_outages(&self) {
        self.outages_in_a_row.store(0, Ordering::Relaxed);
    }

    fn has_given_up(&self) -> bool {
        self.outages_in_a_row.load(Ordering::Relaxed) >= MAX_OUTAGES
    }

    /// Logs why an object was skipped, unless that is routine or the same outage again.
    fn report(&self, object: &dyn std::fmt::Display, error: &Error) {
        let has_job = matches!(
            error.kind,
            ErrorKind::AlreadyExists | ErrorKind::CommitFailed
        );
        let is_repeat =
            is_outage(error) && self.outages_in_a_row.fetch_add(1, Ordering::Relaxed) > 0;
        if !error.kind.is_missing_name() && !has_job && !is_repeat {
            tracing::warn!(catalog = self.catalog.name(), %object, %error, "cannot apply policies");
        }
    }

    /// Records idle jobs in batches, because each commit waits for a disk.
    async fn record_idle_jobs(&self, mut receiver: mpsc::Receiver<IdleJob<'_>>) {
        let mut batch = Vec::new();
        while receiver
            .recv_many(&mut batch, IDLE_JOBS_PER_TRANSACTION)
            .await
            > 0
        {
            // A table that has been dropped meanwhile fails its whole batch. Whatever fails even by
            // itself is left to the next pass.
            if let Err(error) = self.store().record_idle_jobs(&batch).await
                && !is_outage(&error)
            {
                for job in batch.chunks(1) {
                    let _ = self.store().record_idle_jobs(job).await;
                }
            }
            batch.clear();
        }
    }

    /// Streams the tables in and below `roots` that have a job due in the pass's queue.
    fn tables_below(&self, roots: Vec<Namespace>) -> impl Stream<Item = Candidate<'_>> + Send {
        let step = move |mut pending: Vec<Namespace>| async move {
            if pending.is_empty() || self.has_given_up() {
                return None;
            }
            // The order is random. A pass that gives up would otherwise stop at the same place each
            // time, and never reach the tables after those on a dead store.
            let mut batch = Vec::new();
            while batch.len() < NAMESPACES_AT_ONCE && !pending.is_empty() {
                batch.push(pending.swap_remove(fastrand::usize(..pending.len())));
            }
            let visits: Vec<_> = batch
                .iter()
                .map(|namespace| self.visit(namespace))
                .collect();
            let mut tables = Vec::new();
            for (visit, namespace) in join_all(visits).await.into_iter().zip(&batch) {
                match visit {
                    Ok((found, children)) => {
                        tables.extend(found);
                        pending.extend(children);
                    }
                    Err(error) => self.report(namespace, &error),
                }
            }
            fastrand::shuffle(&mut tables);
            Some((stream::iter(tables), pending))
        };
        stream::unfold(roots, step).flatten()
    }

    /// Returns the namespace's tables that have a job due, and the child namespaces to visit.
    async fn visit(&self, namespace: &Namespace) -> Result<(Vec<Candidate<'_>>, Vec<Namespace>)> {
        let Some((namespace_id, mut tables)) = self.tables_in(namespace).await? else {
            return Ok((Vec::new(), Vec::new()));
        };
        let runs = self.store().policy_runs_in(namespace_id).await?;
        let now_ms = self.store().now_ms().await?;
        tables.retain_mut(|table| {
            table.due = self.due_jobs(&table.object, &runs, now_ms);
            table.due.iter().any(|job| job.queue() == self.lane.queue)
        });
        // The tables get their jobs even if the children cannot be listed.
        let children = self.namespaces_in(Some(namespace)).await;
        let children = children.inspect_err(|error| self.report(namespace, error));
        Ok((tables, children.unwrap_or_default()))
    }

    pub fn applicable(&self, object: &Securable) -> Applicable<'_> {
        let mut applicable = Applicable::new();
        // The lineage starts at the catalog, so a nearer policy replaces one from further out.
        for id in object.lineage() {
            for index in self.by_object.get(&id).into_iter().flatten() {
                let attachment = &self.attachments[*index];
                applicable.insert(attachment.policy.policy_type.as_str(), attachment);
            }
        }
        applicable
    }

    /// Lists the namespaces in `parent` that have a policy attached above them, to them, or to
    /// something inside them.
    async fn namespaces_in(&self, parent: Option<&Namespace>) -> Result<Vec<Namespace>> {
        let mut namespaces = self.catalog.namespaces_in(parent).await?;
        // With the separator at its end, a namespace's key is a prefix of its descendants' keys
        // only. The catalog's key is empty, and so is a prefix of them all.
        let key = |namespace: &Namespace| {
            self.catalog.open.record.key(namespace.path()) + &Namespace::SEPARATOR.to_string()
        };
        let places: Vec<_> = self
            .attachments
            .iter()
            .map(|attachment| attachment.place.as_ref().map_or_else(String::new, key))
            .collect();
        let is_reached = |own: String| {
            places
                .iter()
                .any(|place| place.starts_with(&own) || own.starts_with(place))
        };
        namespaces.retain(|namespace| is_reached(key(namespace)));
        Ok(namespaces)
    }

    /// Returns the namespace's id and its Iceberg tables, or `None` if a managed catalog no longer
    /// has the namespace.
    async fn tables_in(&self, namespace: &Namespace) -> Result<Option<(Uuid, Vec<Candidate<'_>>)>> {
        let catalog = &self.catalog.open.record;
        let mut tables = Vec::new();
        if catalog.is_external() {
            for (name, object) in self.catalog.external_tables_in(namespace).await? {
                tables.push(Candidate {
                    name,
                    object,
                    metadata_file: None,
                    due: Vec::new(),
                });
            }
            let namespace_id = Securable::external(catalog, namespace, None).id();
            return Ok(Some((namespace_id, tables)));
        }
        let Some(row) = self.catalog.look_up_namespace(namespace).await? else {
            return Ok(None);
        };
        for (name, id, file) in self.store().table_pointers_in(row.id).await? {
            let object = Securable {
                namespaces: row.lineage().skip(1).collect(),
                tabular: Some(id),
                ..Securable::catalog(catalog.id)
            };
            tables.push(Candidate {
                name: namespace.table(name),
                object,
                metadata_file: Some(file),
                due: Vec::new(),
            });
        }
        Ok(Some((row.id, tables)))
    }
}
