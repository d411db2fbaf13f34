//! Starts the maintenance jobs that policies ask for.
//!
//! The scheduler walks through each catalog that has policies attached. It starts a job on a table
//! if the interval has passed since the last job of that kind, and the table or the policy has
//! changed since then. To tell, it stores a [`PolicyRun`] with each job, whose *stamp* is made of
//! the policy's id and version and the table's metadata file.
//!
//! An expiry or an orphan removal spares what is too young. So it runs once more on an unchanged
//! table, when enough time has passed for that to be old enough.
//!
//! Every replica that takes policy work runs a scheduler. The database ensures that only one of
//! them starts each job.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use nunatak_api_spec::management::{MaintenanceOperation, MaintenanceRequest};
use nunatak_catalog::{ErrorKind, Kind, Namespace, PageRequest, Result, Snapshots, TableName};
use nunatak_metadata::table::TableMetadata;
use nunatak_store::{
    Attachment, CatalogRecord, Maintained, Maintenance, PolicyRun, Requester, Securable, Store,
    millis,
};
use uuid::Uuid;

use super::job_catalog::JobCatalog;
use super::maintenance::ORPHAN_WINDOW_MS;
use crate::catalogs::Backends;
use crate::policy::request_of;

/// How many rounds the scheduler makes in one interval. An external catalog has to be asked about
/// each table, so it is visited in only one of them.
const ROUNDS: u32 = 12;
/// Removing orphans lists every file, so it waits this many intervals.
const INTERVALS_FOR_ORPHANS: u32 = 24;
/// How often to check whether the number of open jobs has fallen below the limit.
const WAIT_FOR_SLOT: Duration = Duration::from_millis(200);

/// Applies the policies of every catalog.
pub struct Scheduler {
    pub store: Store,
    pub backends: Arc<Backends>,
    /// The least time between two jobs of one kind on one table.
    pub interval: Duration,
    /// No job is started while this many maintenance jobs are open, on all replicas together.
    pub limit: usize,
}

/// The policies that apply to an object, by policy type. Of each type, the one that is attached
/// nearest to the object applies.
type Applicable<'a> = BTreeMap<&'a str, &'a Attachment>;

/// One round over one catalog.
struct Round<'a> {
    scheduler: &'a Scheduler,
    catalog: JobCatalog,
    attachments: Vec<Attachment>,
    /// For each object that has policies attached, their indices in `attachments`.
    by_object: BTreeMap<Uuid, Vec<usize>>,
}

/// A table that may need a job.
struct Candidate {
    name: TableName,
    object: Securable,
    /// The table's metadata file. It is `None` in an external catalog, which has to be asked for
    /// it.
    metadata_file: Option<String>,
}

/// The last job that a policy started, by table id and name of the operation.
type PolicyRuns = HashMap<(Uuid, String), PolicyRun>;

/// A job that a policy asks for, and whose interval has passed.
struct DueJob<'a> {
    attachment: &'a Attachment,
    request: MaintenanceRequest,
    last_run: Option<&'a PolicyRun>,
}

/// The age below which a job spares a snapshot or a file. After this long, all that the job has
/// spared is old enough. Returns `None` for a job that spares nothing for its age.
fn min_age_ms(request: &MaintenanceRequest, table: &TableMetadata) -> Option<i64> {
    let asked = request
        .older_than_ms
        .map(|age| age.try_into().unwrap_or(i64::MAX));
    let age = match request.operation {
        MaintenanceOperation::ExpireSnapshots => table.longest_snapshot_age_ms(asked).ok(),
        MaintenanceOperation::RemoveOrphans => asked.or(ORPHAN_WINDOW_MS.try_into().ok()),
        MaintenanceOperation::Compact | MaintenanceOperation::RewriteManifests => None,
    };
    age.filter(|age| *age > 0)
}

impl Scheduler {
    /// Makes rounds until this future is dropped.
    pub async fn run(self) {
        for round in (0..ROUNDS).cycle() {
            tokio::time::sleep(self.interval / ROUNDS).await;
            // The store has logged any error, and the next round will try again.
            for catalog in self.store.catalogs().await.unwrap_or_default() {
                let name = catalog.name.clone();
                if (round == 0 || !catalog.is_external())
                    && catalog.check_allows_maintenance().is_ok()
                    && let Err(error) = self.apply_policies(catalog).await
                {
                    tracing::warn!(catalog = %name, %error, "cannot apply the catalog's policies");
                }
            }
        }
    }

    /// Visits each namespace of the catalog that a policy reaches.
    async fn apply_policies(&self, catalog: CatalogRecord) -> Result<()> {
        let attachments = self.store.attachments_in(catalog.id).await?;
        if attachments.is_empty() {
            return Ok(());
        }
        let mut by_object = BTreeMap::<_, Vec<_>>::new();
        for (index, attachment) in attachments.iter().enumerate() {
            by_object.entry(attachment.object).or_default().push(index);
        }
        // The scheduler only reads the catalog, so it needs no job id or principal for the audit
        // trail.
        let catalog = JobCatalog::new(
            self.store.clone(),
            self.backends.open(catalog),
            Uuid::nil(),
            String::new(),
        );
        let round = Round {
            scheduler: self,
            catalog,
            attachments,
            by_object,
        };
        let mut pending = round.namespaces_in(None).await?;
        while let Some(namespace) = pending.pop() {
            match round.visit(&namespace).await {
                Ok(children) => pending.extend(children),
                Err(error) if error.kind.is_missing_name() => {}
                Err(error) => {
                    tracing::warn!(
                        catalog = round.catalog.name(),
                        %namespace,
                        %error,
                        "cannot apply a namespace's policies"
                    );
                }
            }
        }
        Ok(())
    }
}

impl Round<'_> {
    fn applicable(&self, object: &Securable) -> Applicable<'_> {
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
        let listing = self
            .catalog
            .backend_to_read(parent)
            .await?
            .directory()
            .list_namespaces(parent, &PageRequest::default())
            .await?;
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
        // Some upstreams answer with their top level, whatever the parent.
        let parent_depth = parent.map_or(0, |parent| parent.levels().count());
        let is_below = |namespace: &Namespace| namespace.levels().count() > parent_depth;
        Ok(listing
            .items
            .into_iter()
            .filter(|namespace| is_below(namespace) && is_reached(key(namespace)))
            .collect())
    }

    /// Starts the jobs that the namespace's tables need. Returns the child namespaces to visit.
    async fn visit(&self, namespace: &Namespace) -> Result<Vec<Namespace>> {
        let store = &self.scheduler.store;
        let Some((namespace_id, tables)) = self.tables_in(namespace).await? else {
            return Ok(Vec::new());
        };
        let runs = store.policy_runs_in(namespace_id).await?;
        let now_ms = store.now_ms().await?;
        for table in tables {
            let Err(error) = self.consider(&table, &runs, now_ms).await else {
                continue;
            };
            let is_gone = error.kind.is_missing_name();
            let has_job = matches!(
                error.kind,
                ErrorKind::AlreadyExists | ErrorKind::CommitFailed
            );
            if !is_gone && !has_job {
                tracing::warn!(
                    catalog = self.catalog.name(),
                    table = %table.name,
                    %error,
                    "cannot apply a table's policies"
                );
            }
        }
        self.namespaces_in(Some(namespace)).await
    }

    /// Returns the namespace's id and its Iceberg tables, or `None` if a managed catalog no longer
    /// has the namespace.
    async fn tables_in(&self, namespace: &Namespace) -> Result<Option<(Uuid, Vec<Candidate>)>> {
        let catalog = &self.catalog.open.record;
        let mut tables = Vec::new();
        if catalog.is_external() {
            let names = self
                .catalog
                .backend_to_read(None)
                .await?
                .directory()
                .list(Kind::Table, namespace, &PageRequest::default())
                .await?;
            for name in names.items {
                let object = Securable::external(catalog, namespace, Some((Kind::Table, &name)));
                tables.push(Candidate {
                    name: namespace.table(name),
                    object,
                    metadata_file: None,
                });
            }
            let namespace_id = Securable::external(catalog, namespace, None).id();
            return Ok(Some((namespace_id, tables)));
        }
        let Some(row) = self.catalog.look_up_namespace(namespace).await? else {
            return Ok(None);
        };
        for (name, id, file) in self.scheduler.store.table_pointers_in(row.id).await? {
            let object = Securable {
                namespaces: row.lineage().skip(1).collect(),
                tabular: Some(id),
                ..Securable::catalog(catalog.id)
            };
            tables.push(Candidate {
                name: namespace.table(name),
                object,
                metadata_file: Some(file),
            });
        }
        Ok(Some((row.id, tables)))
    }

    /// Returns the jobs that the table's policies ask for and whose interval has passed. The one
    /// that has not run for the longest comes first.
    fn due_jobs<'a>(
        &'a self,
        table: &Securable,
        runs: &'a PolicyRuns,
        now_ms: i64,
    ) -> Vec<DueJob<'a>> {
        let mut due = Vec::new();
        for attachment in self.applicable(table).into_values() {
            let policy = &attachment.policy;
            let Ok(Some(request)) = request_of(&policy.policy_type, &policy.content) else {
                continue;
            };
            let last_run = runs.get(&(table.id(), request.operation.as_str().to_owned()));
            let intervals = if request.operation == MaintenanceOperation::RemoveOrphans {
                INTERVALS_FOR_ORPHANS
            } else {
                1
            };
            let wait_ms = millis(self.scheduler.interval.saturating_mul(intervals));
            if last_run.is_none_or(|run| now_ms - run.started_ms >= wait_ms) {
                due.push(DueJob {
                    attachment,
                    request,
                    last_run,
                });
            }
        }
        due.sort_by_key(|job| {
            (
                job.last_run.map(|run| run.started_ms),
                job.request.operation,
            )
        });
        due
    }

    /// Starts the first of the table's due jobs that has something new to work on, if any has.
    async fn consider(&self, table: &Candidate, runs: &PolicyRuns, now_ms: i64) -> Result<()> {
        let due = self.due_jobs(&table.object, runs, now_ms);
        if due.is_empty() {
            return Ok(());
        }
        let file = match &table.metadata_file {
            Some(file) => file.clone(),
            None => {
                let backend = self.catalog.backend_to_read(None).await?;
                let (file, _folders) = backend.folders(&table.name).await?;
                file
            }
        };
        for job in due {
            let attachment = job.attachment;
            let stamp = format!(
                "{} {} {file}",
                attachment.policy_id, attachment.policy.version
            );
            let has_changed = job.last_run.is_none_or(|run| run.stamp != stamp);
            // An `again_ms` of 0 means that the last run asked for no follow-up.
            let is_follow_up_due = job
                .last_run
                .is_some_and(|run| (1..=now_ms).contains(&run.again_ms));
            if has_changed || is_follow_up_due {
                return self.start(table, job, stamp, has_changed).await;
            }
        }
        Ok(())
    }

    /// Waits until there is room for another job, and then starts this one, unless its policy no
    /// longer applies or another table has taken the name.
    async fn start(
        &self,
        candidate: &Candidate,
        job: DueJob<'_>,
        stamp: String,
        has_changed: bool,
    ) -> Result<()> {
        let Scheduler { store, limit, .. } = self.scheduler;
        let name = &candidate.name;
        let table = &candidate.object;
        let attachment = job.attachment;
        while store.open_maintenance_jobs().await? >= *limit as u64 {
            tokio::time::sleep(WAIT_FOR_SLOT).await;
        }
        // The wait can be long, and the policy may have been detached or switched off meanwhile.
        let is_same = |current: &Attachment| {
            current.policy_id == attachment.policy_id
                && current.policy.content == attachment.policy.content
        };
        if !store.applicable_policies(table).await?.iter().any(is_same) {
            return Ok(());
        }
        let resolved = self.catalog.look_up_table(name).await?;
        if let Some(row) = &resolved.row
            && row.id != table.id()
        {
            return Ok(());
        }
        let open = &self.catalog.open;
        let loaded = open
            .backend(store.clone(), resolved.pins(name), None)?
            .load(Kind::Table, name, Snapshots::All)
            .await?;
        let document = open.cache.parsed_table(&loaded).await?;
        let table_uuid = document.uuid().map(str::to_owned);
        let started_ms = store.now_ms().await?;
        // A follow-up asks for no further one, or an idle table would get jobs for ever.
        let again_ms = match min_age_ms(&job.request, document.table()?) {
            Some(age_ms) if has_changed => started_ms.saturating_add(age_ms),
            _ => 0,
        };
        let requester = Requester::Policy {
            attachment,
            run: PolicyRun {
                stamp,
                started_ms,
                again_ms,
            },
            last_ms: job.last_run.map_or(0, |run| run.started_ms),
            limit: *limit,
        };
        let task = Maintained {
            table_uuid,
            ..Maintained::new(table.catalog, name)
        };
        Maintenance::new(store, table)
            .start(task, &job.request, requester)
            .await?;
        Ok(())
    }
}
