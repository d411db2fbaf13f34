//! Runs one maintenance operation on one table.
//!
//! - [`rewrite`] compacts data files or merges manifests. It commits a snapshot with the same rows,
//!   and deletes none of the table's existing files.
//! - [`expire`] removes old snapshots, and deletes the files that only they used.
//! - [`orphans`] deletes old files that the table's metadata does not lead to.
//! - [`hand_off`] gives Spark what the server cannot do: the compaction of some files, and all
//!   maintenance of Delta tables.
//!
//! This code deletes users' data while writers go on committing. When in doubt, it keeps the file
//! and says why. Every operation works through two objects that enforce this:
//!
//! - The [`Table`] loads the table's latest version and makes the *custody check*, which asks
//!   whether the files are this table's alone and whether the catalog's pointer is up to date. To
//!   delete or to commit takes the `Custody` that the check returns. An operation renews it
//!   whenever it loads a newer version to act on.
//! - The [`Journal`] holds the job's record, which users see. The table's files are deleted only
//!   through it, and before each batch it checks for a dry run, a cancellation and a lost lease.
//!
//! Cancelling a job only marks its record. The worker finds out when the journal next saves, and
//! the operation then stops with an error.
//!
//! A job that fails because of an outage, or because other writers keep committing first, gets up
//! to [`ATTEMPTS`] attempts. Any other error ends it as failed. [`ending`] makes a failure known,
//! and [`advice`] tells beforehand which jobs will work.

mod advice;
mod ending;
mod expire;
mod hand_off;
mod journal;
mod needed;
mod orphans;
mod rewrite;
mod table;

use std::time::Duration;

use nunatak_api_spec::management::{MaintenanceOperation, MaintenanceState};
use nunatak_catalog::Result;
use nunatak_store::{Ending, Maintained, Verdict};

use super::{Lease, Worker, check_not_crashing};
use ending::Failure;
use journal::Journal;
pub(super) use table::{Table, Version};

pub use advice::{Adviser, Surveyed};
pub use ending::retry_hindered;
pub(super) use orphans::DEFAULT_WINDOW_MS as ORPHAN_WINDOW_MS;
pub use table::move_main;

/// With the growing delays between them, this many attempts take about eight minutes.
const ATTEMPTS: i64 = 9;
/// How long a policy leaves a table alone after its job has kept crashing the server.
const PAUSE_AFTER_CRASHES: Duration = Duration::from_hours(24);

/// Makes one attempt at a maintenance job, and stores its outcome. Returns an error if the job is
/// to be retried.
pub(super) async fn run(
    worker: &Worker,
    maintained: &Maintained,
    lease: &Lease<'_>,
) -> Result<Verdict> {
    // There is no open record if the job has ended, was cancelled, or has gone with its table.
    let Some((job, intent)) = worker.store.open_maintenance(lease.job.id).await? else {
        return Ok(Verdict::CalledOff);
    };
    let operation = job.request.operation;
    let mut journal = Journal::new(lease, job);
    if let Err(error) = check_not_crashing(lease.job) {
        if journal.job.policy.is_some() {
            let postpone = || {
                worker
                    .store
                    .postpone_policy_run(lease.job.id, operation, PAUSE_AFTER_CRASHES)
            };
            lease.persist(postpone).await?;
        }
        return ending::fail(worker, maintained, journal, Failure::Crashes(error)).await;
    }
    let work = async {
        let table = Table::open(worker, maintained, lease.job, &journal.job).await?;
        lease.watch(table.custodian.storage());
        if let Some(location) = &maintained.delta_location {
            return hand_off::delta(worker, &table, &mut journal, location).await;
        }
        match journal.job.request.operation {
            MaintenanceOperation::Compact => rewrite::compact(worker, &table, &mut journal).await,
            MaintenanceOperation::RewriteManifests => {
                rewrite::merge_manifests(worker, &table, &mut journal).await
            }
            MaintenanceOperation::ExpireSnapshots => {
                expire::run(worker, &table, &mut journal, intent).await
            }
            MaintenanceOperation::RemoveOrphans => orphans::run(worker, &table, &mut journal).await,
        }
    };
    let outcome = work.await;
    let is_transient = outcome.as_ref().is_err_and(ending::is_transient);
    let is_last_attempt = lease.job.failures + 1 >= ATTEMPTS;
    if is_transient && is_last_attempt && journal.job.policy.is_some() {
        // Without this, the policy would start no other job until the table changed.
        lease
            .persist(|| worker.store.repeat_policy_run(lease.job.id, operation))
            .await?;
    }
    match outcome {
        Ok(()) => ending::finish(worker, journal).await,
        Err(error) if is_transient && !is_last_attempt => {
            journal
                .conclude(MaintenanceState::Running, Some(&error), &Ending::default())
                .await?;
            Err(error)
        }
        Err(error) => ending::fail(worker, maintained, journal, Failure::Error(error)).await,
    }
}
