//! Finds the tables of a catalog or a namespace that have changed, inspects them, and stores the
//! findings.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join;
use futures_util::{StreamExt, stream};
use nunatak_catalog::memory::Crowd;
use nunatak_catalog::{Document, Error, ErrorKind, Namespace, Result, now_ms};
use nunatak_store::{CatalogRecord, Findings, Inspected, Inspectee, Scope, Securable};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::Inspector;
use crate::jobs::is_outage;
use crate::jobs::job_catalog::JobCatalog;

const TABLES_PER_QUERY: i64 = 2000;
const TABLES_AT_ONCE: usize = 8;
/// Tables with more metadata are read one at a time, to leave the memory to requests and jobs.
const MAX_BYTES_OF_SMALL_TABLE: u64 = 1 << 20;
const TABLES_PER_TRANSACTION: usize = 100;
/// Findings are collected for this long, because each transaction waits for a disk, and on SQLite
/// takes a turn from the commits.
const TIME_TO_COLLECT: Duration = Duration::from_millis(25);
const TIME_FOR_ONE_TABLE: Duration = Duration::from_mins(10);
/// After this many outages in a row, the other tables are left to the next pass.
const MAX_OUTAGES: usize = 16;
/// A table that cannot be read comes before all others.
const SEVERITY_OF_PROBLEM: i64 = 1 << 50;

pub(super) struct Pass {
    inspector: Arc<Inspector>,
    catalog: JobCatalog,
    namespace: Option<Namespace>,
    scope: Scope,
    stamp: String,
    /// The pass may read one table even if hanging stores hold all the shared permits.
    own_read: Semaphore,
    /// A table's size is not known before it is read, so the last one stands in for the next.
    was_last_table_small: AtomicBool,
    crowd: Crowd,
    outages_in_a_row: AtomicUsize,
}

/// What the reading of one table has shown.
struct Examined {
    findings: Findings,
    severity: i64,
    /// For how long the findings hold without a commit.
    again_after: Duration,
}

impl Pass {
    pub fn new(
        inspector: Arc<Inspector>,
        catalog: CatalogRecord,
        namespace: Option<Namespace>,
    ) -> Self {
        Self {
            scope: Scope::new(&catalog, namespace.as_ref()),
            stamp: inspector.stamp(&catalog),
            catalog: JobCatalog::to_read(inspector.store.clone(), inspector.backends.open(catalog)),
            inspector,
            namespace,
            own_read: Semaphore::new(1),
            was_last_table_small: AtomicBool::new(false),
            crowd: Crowd::default(),
            outages_in_a_row: AtomicUsize::new(0),
        }
    }

    fn record(&self) -> &CatalogRecord {
        &self.catalog.open.record
    }

    /// Returns whether the pass has found all the tables.
    pub async fn run(self) -> bool {
        let outcome = if self.record().is_external() {
            self.walk_upstream().await
        } else {
            self.follow_pointers().await
        };
        if let Err(error) = &outcome {
            tracing::warn!(catalog = self.catalog.name(), %error, "cannot inspect all tables");
        }
        outcome.is_ok()
    }

    async fn follow_pointers(&self) -> Result<()> {
        let store = &self.inspector.store;
        let began_ms = store.now_ms().await?;
        loop {
            let started_ms = store.now_ms().await?;
            let pending =
                store.pending_tables(&self.scope, &self.stamp, began_ms, TABLES_PER_QUERY);
            let tables = pending.await?;
            let is_last = (tables.len() as i64) < TABLES_PER_QUERY;
            let stored = self.inspect_all(tables, started_ms).await?;
            if is_last || stored == 0 {
                return Ok(());
            }
        }
    }

    async fn walk_upstream(&self) -> Result<()> {
        let mut waiting = match &self.namespace {
            Some(namespace) => vec![namespace.clone()],
            None => self.catalog.namespaces_in(None).await?,
        };
        let mut existing = HashSet::new();
        let mut first_error = None;
        while let Some(namespace) = waiting.pop() {
            match self.visit(&namespace, &mut existing).await {
                Ok(children) => waiting.extend(children),
                Err(error) if error.kind.is_missing_name() => {}
                Err(error) if is_outage(&error) => return Err(error),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        // A table in a namespace that could not be listed is not known to have gone.
        first_error.map_or(Ok(()), Err)?;
        let store = &self.inspector.store;
        store.keep_findings_of(&self.scope, &existing).await
    }

    /// Inspects the tables of an external namespace, and returns the namespaces inside it.
    async fn visit(
        &self,
        namespace: &Namespace,
        existing: &mut HashSet<Uuid>,
    ) -> Result<Vec<Namespace>> {
        let store = &self.inspector.store;
        let started_ms = store.now_ms().await?;
        let listed = self.catalog.external_tables_in(namespace).await?;
        let mut tables: Vec<_> = listed
            .into_iter()
            .map(|(name, object)| Inspectee::external(name, object))
            .collect();
        existing.extend(tables.iter().map(|table| table.object.id()));
        let object = Securable::external(self.record(), namespace, None);
        store
            .recall_findings(&object, &self.stamp, &mut tables)
            .await?;
        self.inspect_all(tables, started_ms).await?;
        self.catalog.namespaces_in(Some(namespace)).await
    }

    /// Inspects tables and stores the findings. Returns how many it has stored.
    async fn inspect_all(&self, tables: Vec<Inspectee>, started_ms: i64) -> Result<usize> {
        let (sender, receiver) = mpsc::channel(TABLES_PER_TRANSACTION);
        let read = async move {
            let sender = &sender;
            let each = move |table| async move {
                if !self.has_given_up()
                    && !sender.is_closed()
                    && let Some(inspected) = self.inspect(table, started_ms).await
                {
                    // The receiver goes only after an error, which it returns.
                    let _ = sender.send(inspected).await;
                }
            };
            let all = stream::iter(tables).for_each_concurrent(TABLES_AT_ONCE, each);
            all.await;
        };
        let ((), stored) = join(read, self.store_all(receiver)).await;
        if self.has_given_up() {
            return Err(ErrorKind::Unavailable.with("Its storage or its upstream does not answer"));
        }
        stored
    }

    fn has_given_up(&self) -> bool {
        self.outages_in_a_row.load(Ordering::Relaxed) >= MAX_OUTAGES
    }

    async fn store_all(&self, mut receiver: mpsc::Receiver<Inspected>) -> Result<usize> {
        let store = &self.inspector.store;
        let mut stored = 0;
        while let Some(first) = receiver.recv().await {
            sleep(TIME_TO_COLLECT).await;
            let others = std::iter::from_fn(|| receiver.try_recv().ok());
            let batch: Vec<_> = [first].into_iter().chain(others).collect();
            match store.save_findings(&self.scope, &self.stamp, &batch).await {
                Ok(()) => stored += batch.len(),
                Err(error) if is_outage(&error) => return Err(error),
                // A drop has got in the way, and the other tables stay pending.
                Err(_) => {}
            }
        }
        Ok(stored)
    }

    /// Returns `None` if there is nothing new to store.
    async fn inspect(&self, mut table: Inspectee, started_ms: i64) -> Option<Inspected> {
        let may_overlap = self.was_last_table_small.load(Ordering::Relaxed);
        let _permit = tokio::select! {
            biased;
            own = self.own_read.acquire() => own,
            shared = self.inspector.reads.acquire(), if may_overlap => shared,
        };
        let too_slow = |_| ErrorKind::BadGateway.with("Reading its manifests takes too long");
        let examine = self.crowd.run(|| Box::pin(self.examine(&table)));
        let outcome = timeout(TIME_FOR_ONE_TABLE, examine).await;
        let outcome = outcome.map_err(too_slow).flatten();
        if outcome.as_ref().is_err_and(is_outage) {
            // An upstream lists its tables in the same order each time, so those that never answer
            // must not end every walk.
            let is_news = !self.record().is_external() || table.findings.problem.is_none();
            self.outages_in_a_row
                .fetch_add(is_news.into(), Ordering::Relaxed);
            self.was_last_table_small.store(false, Ordering::Relaxed);
        } else {
            self.outages_in_a_row.store(0, Ordering::Relaxed);
        }
        let (severity, again_after) = match outcome {
            Ok(examined) => {
                let examined = examined?;
                table.findings = examined.findings;
                (examined.severity, examined.again_after)
            }
            Err(error) if error.kind.is_missing_name() => return None,
            Err(error) => {
                let again_after = self.time_to_retry(&error);
                table.findings.problem = Some(error.message);
                (SEVERITY_OF_PROBLEM, again_after)
            }
        };
        Some(Inspected {
            table,
            started_ms,
            severity,
            again_after,
        })
    }

    /// Returns `None` if the old findings still hold.
    async fn examine(&self, table: &Inspectee) -> Result<Option<Examined>> {
        let mut findings = Findings::default();
        if self.record().is_external() {
            let backend = self.catalog.backend_to_read(None).await?;
            let (file, _folders) = backend.folders(&table.name).await?;
            let is_same_file = table.findings.metadata_file.as_ref() == Some(&file);
            if is_same_file && !table.is_pending && table.findings.problem.is_none() {
                self.note_size(&table.findings);
                return Ok(None);
            }
            findings.metadata_file = Some(file);
        }
        let last_report = table.findings.health.iter();
        let last_advice = last_report.flat_map(|report| &report.health.advice);
        let cleared: Vec<_> = last_advice.map(|advice| advice.operation).collect();

        let adviser = self
            .inspector
            .adviser(self.record(), &table.name, &table.object)?;
        let surveyed = adviser.survey().await?;
        let holds_for = self.time_until_older(&surveyed.document)?;
        let assessment = adviser.assess(surveyed, &cleared).await?;
        findings.health = Some(assessment.report);
        self.note_size(&findings);
        let again_after = if assessment.severity > 0 {
            holds_for.min(self.inspector.setup.time_to_look_again())
        } else {
            holds_for
        };
        Ok(Some(Examined {
            findings,
            severity: assessment.severity,
            again_after,
        }))
    }

    fn note_size(&self, findings: &Findings) {
        let bytes = findings
            .health
            .as_ref()
            .map(|report| report.health.metadata_bytes);
        let is_small = bytes.is_some_and(|bytes| bytes <= MAX_BYTES_OF_SMALL_TABLE);
        self.was_last_table_small.store(is_small, Ordering::Relaxed);
    }

    /// Returns when to look whether more of an unchanged table's snapshots have passed their
    /// retention.
    fn time_until_older(&self, document: &Document) -> Result<Duration> {
        let table = document.table()?;
        if table.snapshot_count() <= 1 {
            return Ok(Duration::MAX);
        }
        let regular = self.inspector.setup.time_to_look_again();
        let age_ms = table.longest_snapshot_age_ms(None).unwrap_or(0);
        let all_old_ms = table.last_updated_ms().saturating_add(age_ms);
        let until_all_old = u64::try_from(all_old_ms.saturating_sub(now_ms()));
        Ok(until_all_old.map_or(regular, |ms| regular.min(Duration::from_millis(ms))))
    }

    fn time_to_retry(&self, error: &Error) -> Duration {
        let setup = &self.inspector.setup;
        if is_outage(error) {
            setup.round()
        } else {
            setup.interval
        }
    }
}
