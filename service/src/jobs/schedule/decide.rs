//! Chooses the jobs that one table needs, and starts them.
//!
//! A job is *idle* if it is plain from here that it would do nothing: the table has no snapshot,
//! and for an orphan removal, no file but its metadata. An idle job is recorded as finished, and
//! takes neither a slot nor a worker.

use std::collections::{HashMap, HashSet};

use futures_util::{TryStreamExt, future};
use nunatak_api_spec::management::{CompactionOptions, MaintenanceOperation, MaintenanceRequest};
use nunatak_catalog::{Document, ErrorKind, Kind, Result, Snapshots, cpu};
use nunatak_metadata::table::TableMetadata;
use nunatak_storage::Location;
use nunatak_store::{
    Attachment, IdleJob, Maintained, Maintenance, PolicyRun, Queue, Requester, Securable, millis,
};
use tokio::sync::mpsc;
use uuid::Uuid;

use super::pass::{Candidate, Pass};
use crate::jobs::is_outage;
use crate::jobs::maintenance::ORPHAN_WINDOW_MS;
use crate::policy::request_of;

/// Removing orphans lists every file, so it waits this many intervals.
const INTERVALS_FOR_ORPHANS: u32 = 24;
/// About the length of a snapshot in a metadata file.
const SNAPSHOT_JSON_BYTES: usize = 1000;

/// The last job that a policy started, by table id and name of the operation.
type PolicyRuns = HashMap<(Uuid, String), PolicyRun>;

/// A job that a policy asks for, and whose interval has passed.
pub(super) struct DueJob<'a> {
    attachment: &'a Attachment,
    request: MaintenanceRequest,
    last_run: Option<PolicyRun>,
    is_follow_up_due: bool,
}

/// A due job that has something new to work on, with what the table's metadata says about it.
struct WantedJob<'t, 'a> {
    due: &'t DueJob<'a>,
    stamp: String,
    table_uuid: Option<String>,
    /// How long after this job a follow-up is due, if one is.
    follow_up_after_ms: Option<i64>,
    /// When an expiry stops keeping snapshots for streaming writers. It runs once more then.
    streaming_until_ms: Option<i64>,
    is_idle: bool,
}

impl DueJob<'_> {
    pub fn queue(&self) -> Queue {
        Queue::of(self.request.operation)
    }

    /// When the last such job started, or 0 if there was none.
    fn last_ms(&self) -> i64 {
        self.last_run.as_ref().map_or(0, |run| run.started_ms)
    }

    fn stamp(&self, metadata_file: &str) -> String {
        let Attachment {
            policy_id, policy, ..
        } = self.attachment;
        format!("{policy_id} {} {metadata_file}", policy.version)
    }

    fn has_changed(&self, metadata_file: &str) -> bool {
        let stamp = self.stamp(metadata_file);
        self.last_run.as_ref().is_none_or(|run| run.stamp != stamp)
    }

    /// Whether the job's policy is among those that apply now, and is unchanged.
    fn is_asked_for_by(&self, applicable: &[Attachment]) -> bool {
        applicable.iter().any(|current| {
            current.policy_id == self.attachment.policy_id
                && current.policy.content == self.attachment.policy.content
        })
    }
}

impl WantedJob<'_, '_> {
    fn run_at(&self, started_ms: i64) -> PolicyRun {
        let again_ms = self
            .follow_up_after_ms
            .map(|age| started_ms.saturating_add(age))
            .or(self.streaming_until_ms.filter(|until| *until > started_ms));
        PolicyRun {
            stamp: self.stamp.clone(),
            started_ms,
            again_ms: again_ms.unwrap_or(0),
        }
    }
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

/// Returns `None` for a job that keeps nothing for streaming writers. If the table's age for them is
/// malformed, the job will say so.
fn streaming_until_ms(request: &MaintenanceRequest, table: &TableMetadata) -> Option<i64> {
    if request.operation != MaintenanceOperation::ExpireSnapshots {
        return None;
    }
    let bytes = table.snapshot_count() * SNAPSHOT_JSON_BYTES;
    cpu::run(bytes, || table.streaming_kept_until_ms().ok()?)
}

impl Pass<'_> {
    /// Returns the jobs that the table's policies ask for and whose interval has passed. The one
    /// that has not run for the longest comes first.
    pub fn due_jobs<'a>(
        &'a self,
        table: &Securable,
        runs: &PolicyRuns,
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
            let wait_ms = millis(self.shared.scheduler.interval.saturating_mul(intervals));
            if last_run.is_none_or(|run| now_ms - run.started_ms >= wait_ms) {
                due.push(DueJob {
                    attachment,
                    request,
                    last_run: last_run.cloned(),
                    // An `again_ms` of 0 means that the last run asked for no follow-up.
                    is_follow_up_due: last_run
                        .is_some_and(|run| (1..=now_ms).contains(&run.again_ms)),
                });
            }
        }
        due.sort_by_key(|job| (job.last_ms(), job.request.operation));
        due
    }

    /// Sends the table's idle jobs to `idle_jobs`, and starts the first of the others.
    pub async fn consider<'a>(
        &self,
        table: &Candidate<'a>,
        idle_jobs: &mpsc::Sender<IdleJob<'a>>,
    ) -> Result<()> {
        let wanted = self.wanted_jobs(table).await?;
        let (idle, busy): (Vec<_>, Vec<_>) = wanted.into_iter().partition(|job| job.is_idle);
        if !idle.is_empty() {
            let applicable = self.store().applicable_policies(&table.object).await?;
            let now_ms = self.store().now_ms().await?;
            for job in idle {
                if job.due.queue() == self.lane.queue && job.due.is_asked_for_by(&applicable) {
                    let idle = IdleJob {
                        table: table.object.clone(),
                        request: job.due.request.clone(),
                        attachment: job.due.attachment,
                        run: job.run_at(now_ms),
                        last_ms: job.due.last_ms(),
                    };
                    // The receiver lasts as long as the pass.
                    let _ = idle_jobs.send(idle).await;
                }
            }
        }
        // A table has one job at a time, so the pass leaves it to the other queue if that one's job
        // has waited longer. But housekeeping does not wait for a compaction that may get no slot
        // for hours, provided that the compaction has another chance in the next round.
        let goes_first =
            self.lane.queue == Queue::Housekeeping && !self.catalog.open.record.is_external();
        let is_own = |job: &WantedJob<'_, '_>| job.due.queue() == self.lane.queue;
        match busy.into_iter().find(|job| !goes_first || is_own(job)) {
            Some(job) if is_own(&job) => self.start(table, job).await,
            _ => Ok(()),
        }
    }

    /// Returns those of the table's due jobs that have something new to work on. Returns none if
    /// none of them is in the pass's queue, or if another table has taken the name.
    async fn wanted_jobs<'t, 'a>(
        &self,
        table: &'t Candidate<'a>,
    ) -> Result<Vec<WantedJob<'t, 'a>>> {
        let name = &table.name;
        let _permit = self.permit_to_read().await;
        let file = match &table.metadata_file {
            Some(file) => file.clone(),
            None => {
                let backend = self.catalog.backend_to_read(None).await?;
                let (file, _folders) = backend.folders(name).await?;
                file
            }
        };
        let is_wanted = |job: &&DueJob<'_>| job.has_changed(&file) || job.is_follow_up_due;
        let due: Vec<_> = table.due.iter().filter(is_wanted).collect();
        if due.iter().all(|job| job.queue() != self.lane.queue) {
            return Ok(Vec::new());
        }
        let resolved = self.catalog.look_up_table(name).await?;
        if resolved
            .row
            .as_ref()
            .is_some_and(|row| row.id != table.object.id())
        {
            return Ok(Vec::new());
        }
        let open = &self.catalog.open;
        let loaded = open
            .backend(self.store().clone(), resolved.pins(name), None)?
            .load(Kind::Table, name, Snapshots::All)
            .await?;
        let document = open.cache.parsed_table(&loaded).await?;
        let is_empty = document.table()?.snapshot_count() == 0;
        let mut wanted = Vec::new();
        for job in due {
            let needs_listing = job.request.operation == MaintenanceOperation::RemoveOrphans
                && job.queue() == self.lane.queue;
            let is_idle =
                is_empty && (!needs_listing || self.has_only_metadata(&document, &file).await?);
            // A follow-up asks for no further one, or an unchanged table would get jobs for ever.
            let follow_up_after_ms =
                min_age_ms(&job.request, document.table()?).filter(|_| job.has_changed(&file));
            wanted.push(WantedJob {
                due: job,
                stamp: job.stamp(&file),
                table_uuid: document.uuid().map(str::to_owned),
                follow_up_after_ms,
                streaming_until_ms: streaming_until_ms(&job.request, document.table()?),
                is_idle,
            });
        }
        self.end_run_of_outages();
        Ok(wanted)
    }

    /// Whether the table's location holds nothing but `file` and the metadata files in its log. If
    /// the location cannot be listed, the answer is no, and the job will say why.
    async fn has_only_metadata(&self, document: &Document, file: &str) -> Result<bool> {
        let search = async {
            let storage = self.catalog.open.storage()?;
            let real = |path: &str| storage.resolve(&Location::parse(path)?);
            let metadata_files = document.previous_files().chain([file]);
            let known: HashSet<_> = metadata_files.filter_map(|path| real(path).ok()).collect();
            let files = storage.dated_files(&real(document.location())?)?;
            Ok(files
                .try_all(|found| future::ready(known.contains(&found.file)))
                .await?)
        };
        match search.await {
            Err(error) if !is_outage(&error) => Ok(false),
            outcome => outcome,
        }
    }

    /// Waits for a slot, and then starts the job, unless its policy no longer applies.
    async fn start(&self, candidate: &Candidate<'_>, job: WantedJob<'_, '_>) -> Result<()> {
        let store = self.store();
        let table = &candidate.object;
        let _place = self.place_in_line.lock().await;
        loop {
            let _turn = self.shared.slots.wait_for_turn(self.lane).await?;
            // The wait can be long, and the policy may have been detached or switched off
            // meanwhile.
            if !job
                .due
                .is_asked_for_by(&store.applicable_policies(table).await?)
            {
                return Ok(());
            }
            let resolved = self.catalog.look_up_table(&candidate.name).await?;
            let is_renamed = resolved.row.is_none_or(|row| row.id != table.id());
            if is_renamed && !self.catalog.open.record.is_external() {
                return Ok(());
            }
            let requester = Requester::Policy {
                attachment: job.due.attachment,
                run: job.run_at(store.now_ms().await?),
                last_ms: job.due.last_ms(),
                limit: self.shared.scheduler.limit,
            };
            let task = Maintained {
                table_uuid: job.table_uuid.clone(),
                ..Maintained::new(table.catalog, &candidate.name)
            };
            let maintenance = Maintenance::new(store, table);
            let options = CompactionOptions::default();
            let started = maintenance.start(task, &job.due.request, options, requester);
            match started.await {
                Ok(_) => return Ok(()),
                // Another replica, or the other queue, has taken the slot.
                Err(error) if error.kind == ErrorKind::TooManyRequests => {}
                Err(error) => return Err(error),
            }
        }
    }
}
