//! Starts the jobs that policies ask for, on the tables that have changed.
//!
//! Every replica runs this. The database sees to it that only one of them starts each job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use nunatak_api_spec::management::{MaintenanceOperation, MaintenanceRequest};
use nunatak_catalog::{
    ErrorKind, Kind, Name, Namespace, PageRequest, Result, Snapshots, TableName,
};
use nunatak_metadata::table::TableMetadata;
use uuid::Uuid;

use super::job_catalog::JobCatalog;
use super::maintenance::ORPHAN_WINDOW_MS;
use crate::catalogs::Backends;
use crate::policy::request_of;
use nunatak_store::{
    Attachment, CatalogRecord, Maintained, Maintenance, PolicyRun, Requester, Securable, Store,
    millis,
};

/// In one interval. An external catalog has to be asked for each table, so it gets only one of them.
const ROUNDS: u32 = 12;
/// Removing orphans lists every file, so it waits this many intervals.
const INTERVALS_FOR_ORPHANS: u32 = 24;
const WAIT_FOR_SLOT: Duration = Duration::from_millis(200);

pub struct Scheduler {
    pub store: Store,
    pub backends: Arc<Backends>,
    /// The least time between two jobs of one kind on one table.
    pub interval: Duration,
    /// No job is started while so many are open.
    pub limit: usize,
}

/// Of each type, the nearest.
type Applicable<'a> = BTreeMap<&'a str, &'a Attachment>;

/// One round over one catalog.
struct Round<'a> {
    scheduler: &'a Scheduler,
    side: JobCatalog,
    attachments: Vec<Attachment>,
    by_object: BTreeMap<Uuid, Vec<usize>>,
}

/// How long it takes until what a job spares as too young is old enough.
fn ripening_ms(request: &MaintenanceRequest, table: &TableMetadata) -> Option<i64> {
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
    /// Works until its task is dropped.
    pub async fn run(self) {
        for round in (0..ROUNDS).cycle() {
            tokio::time::sleep(self.interval / ROUNDS).await;
            // The store has logged any error, and the next round will try again.
            for catalog in self.store.catalogs().await.unwrap_or_default() {
                let name = catalog.name.clone();
                if (round == 0 || !catalog.is_external())
                    && catalog.check_allows_maintenance().is_ok()
                    && let Err(error) = self.go_through(catalog).await
                {
                    tracing::warn!(catalog = %name, %error, "cannot apply the catalog's policies");
                }
            }
        }
    }

    async fn go_through(&self, catalog: CatalogRecord) -> Result<()> {
        let attachments = self.store.attachments_in(catalog.id).await?;
        if attachments.is_empty() {
            return Ok(());
        }
        let mut by_object = BTreeMap::<_, Vec<_>>::new();
        attachments
            .iter()
            .enumerate()
            .for_each(|(place, attachment)| {
                by_object.entry(attachment.object).or_default().push(place)
            });
        let side = JobCatalog::new(
            self.store.clone(),
            self.backends.open(catalog),
            Uuid::nil(),
            String::new(),
        );
        let round = Round {
            scheduler: self,
            side,
            attachments,
            by_object,
        };
        let mut pending = round.namespaces_in(None).await?;
        while let Some(namespace) = pending.pop() {
            match round.visit(&namespace).await {
                Ok(children) => pending.extend(children),
                Err(error) if error.kind.is_missing_name() => {}
                Err(error) => {
                    tracing::warn!(catalog = round.side.name(), %namespace, %error, "cannot apply a namespace's policies")
                }
            }
        }
        Ok(())
    }
}

impl Round<'_> {
    fn applicable(&self, object: &Securable) -> Applicable<'_> {
        let places = object
            .lineage()
            .filter_map(|id| self.by_object.get(&id))
            .flatten();
        places
            .map(|place| &self.attachments[*place])
            .map(|attachment| (attachment.policy.policy_type.as_str(), attachment))
            .collect()
    }

    /// Those that any policy could reach into.
    async fn namespaces_in(&self, parent: Option<&Namespace>) -> Result<Vec<Namespace>> {
        let listing = self
            .side
            .reading(parent)
            .await?
            .directory()
            .list_namespaces(parent, &PageRequest::default())
            .await?;
        let key = |namespace: &Namespace| {
            self.side.open.record.key(namespace.path()) + &Namespace::SEPARATOR.to_string()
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
        let is_below = |namespace: &Namespace| {
            namespace.levels().count() > parent.map_or(0, |parent| parent.levels().count())
        };
        Ok(listing
            .items
            .into_iter()
            .filter(|namespace| is_below(namespace) && is_reached(key(namespace)))
            .collect())
    }

    /// Returns the namespaces inside it.
    async fn visit(&self, namespace: &Namespace) -> Result<Vec<Namespace>> {
        let store = &self.scheduler.store;
        let catalog = &self.side.open.record;
        let mut tables: Vec<(Name, Securable, Option<String>)> = Vec::new();
        let id = if catalog.is_external() {
            let names = self
                .side
                .reading(None)
                .await?
                .directory()
                .list(Kind::Table, namespace, &PageRequest::default())
                .await?;
            for name in names.items {
                tables.push((
                    name.clone(),
                    Securable::external(catalog, namespace, Some((Kind::Table, &name))),
                    None,
                ));
            }
            Securable::external(catalog, namespace, None).id()
        } else {
            let Some(row) = self.side.look_up_namespace(namespace).await? else {
                return Ok(Vec::new());
            };
            for (name, id, file) in store.table_pointers_in(row.id).await? {
                let namespaces = row.lineage().skip(1).collect();
                tables.push((
                    name,
                    Securable {
                        namespaces,
                        tabular: Some(id),
                        ..Securable::catalog(catalog.id)
                    },
                    Some(file),
                ));
            }
            row.id
        };
        let runs = store.policy_runs_in(id).await?;
        let now_ms = store.now_ms().await?;
        for (name, object, file) in tables {
            let name = namespace.table(name);
            let last = |operation: MaintenanceOperation| {
                runs.get(&(object.id(), operation.as_str().to_owned()))
            };
            match self.consider(&name, &object, file, last, now_ms).await {
                // It has gone, or has a job already.
                Err(error)
                    if error.kind.is_missing_name()
                        || matches!(
                            error.kind,
                            ErrorKind::AlreadyExists | ErrorKind::CommitFailed
                        ) => {}
                Err(error) => {
                    tracing::warn!(catalog = self.side.name(), table = %name, %error, "cannot apply a table's policies")
                }
                Ok(()) => {}
            }
        }
        self.namespaces_in(Some(namespace)).await
    }

    /// The jobs that the table's policies ask for and whose interval has passed, the longest overdue first.
    fn rested<'r>(
        &self,
        table: &Securable,
        last: impl Fn(MaintenanceOperation) -> Option<&'r PolicyRun>,
        now_ms: i64,
    ) -> Vec<(&Attachment, MaintenanceRequest, Option<&'r PolicyRun>)> {
        let asked = self
            .applicable(table)
            .into_values()
            .filter_map(|attachment| {
                let request =
                    request_of(&attachment.policy.policy_type, &attachment.policy.content)
                        .ok()??;
                let run = last(request.operation);
                let intervals = if request.operation == MaintenanceOperation::RemoveOrphans {
                    INTERVALS_FOR_ORPHANS
                } else {
                    1
                };
                let rest = millis(self.scheduler.interval.saturating_mul(intervals));
                run.is_none_or(|run| now_ms - run.started_ms >= rest)
                    .then_some((attachment, request, run))
            });
        let mut rested: Vec<_> = asked.collect();
        rested.sort_by_key(|(_, request, run)| (run.map(|run| run.started_ms), request.operation));
        rested
    }

    /// Starts at most one job. `file` is the table's metadata file, if that is known without asking.
    async fn consider<'r>(
        &self,
        name: &TableName,
        table: &Securable,
        file: Option<String>,
        last: impl Fn(MaintenanceOperation) -> Option<&'r PolicyRun>,
        now_ms: i64,
    ) -> Result<()> {
        let Scheduler { store, limit, .. } = self.scheduler;
        let rested = self.rested(table, last, now_ms);
        let file = match file {
            _ if rested.is_empty() => return Ok(()),
            Some(file) => file,
            None => self.side.reading(None).await?.folders(name).await?.0,
        };
        for (attachment, request, last) in rested {
            let stamp = format!(
                "{} {} {file}",
                attachment.policy_id, attachment.policy.version
            );
            let has_changed = last.is_none_or(|run| run.stamp != stamp);
            if !has_changed && last.is_some_and(|run| !(1..=now_ms).contains(&run.again_ms)) {
                continue;
            }
            while store.open_maintenance_jobs().await? >= *limit as u64 {
                tokio::time::sleep(WAIT_FOR_SLOT).await;
            }
            // The wait can be long, and the policy may have been detached or switched off meanwhile.
            let is_same = |now: &Attachment| {
                (now.policy_id, &now.policy.content)
                    == (attachment.policy_id, &attachment.policy.content)
            };
            if !store.applicable_policies(table).await?.iter().any(is_same) {
                return Ok(());
            }
            let resolved = self.side.look_up_table(name).await?;
            if resolved
                .row
                .as_ref()
                .is_some_and(|row| row.id != table.id())
            {
                return Ok(());
            }
            let loaded = self
                .side
                .open
                .backend(store.clone(), resolved.pins(name), None)?
                .load(Kind::Table, name, Snapshots::All)
                .await?;
            let document = self.side.open.cache.parsed_table(&loaded).await?;
            let table_uuid = document.uuid().map(str::to_owned);
            let started_ms = store.now_ms().await?;
            let again_ms = ripening_ms(&request, document.table()?)
                .filter(|_| has_changed)
                .map_or(0, |age| started_ms.saturating_add(age));
            let run = PolicyRun {
                stamp,
                started_ms,
                again_ms,
            };
            let requester = Requester::Policy {
                attachment,
                run,
                last_ms: last.map_or(0, |run| run.started_ms),
                limit: *limit,
            };
            let task = Maintained {
                table_uuid,
                ..Maintained::new(table.catalog, name)
            };
            return Maintenance { store, table }
                .start(task, &request, requester)
                .await
                .map(drop);
        }
        Ok(())
    }
}
