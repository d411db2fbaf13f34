//! Maintenance of one table. This deletes data: when in doubt, it keeps the file and says why.

mod expire;
mod hand_off;
mod journal;
mod orphans;
mod rewrite;
mod table;

use journal::Journal;
use nunatak_api_spec::management::{MaintenanceOperation, MaintenanceState};
use nunatak_catalog::{ErrorKind, Result};
pub(super) use orphans::DEFAULT_WINDOW_MS as ORPHAN_WINDOW_MS;
use table::Table;

use super::{Lease, Worker, check_attempts_left, is_outage};
use nunatak_store::Maintained;

/// With growing pauses, some eight minutes.
const ATTEMPTS: i64 = 9;

pub(super) async fn run(worker: &Worker, maintained: &Maintained, lease: &Lease<'_>) -> Result<()> {
    let Some((job, intent)) = worker.store.open_maintenance(lease.job.id).await? else {
        return Ok(());
    };
    let mut journal = Journal::new(lease, job);
    let work = async {
        check_attempts_left(lease.job, ATTEMPTS)?;
        let table = Table::open(worker, maintained, lease.job, &journal.job).await?;
        if let Some(location) = &maintained.delta_location {
            return hand_off::delta(worker, &table, &mut journal, location).await;
        }
        match journal.job.request.operation {
            MaintenanceOperation::Compact => rewrite::compact(worker, &table, &mut journal).await,
            MaintenanceOperation::RewriteManifests => {
                rewrite::merge_manifests(&table, &mut journal).await
            }
            MaintenanceOperation::ExpireSnapshots => {
                expire::run(&table, &mut journal, intent).await
            }
            MaintenanceOperation::RemoveOrphans => orphans::run(&table, &mut journal).await,
        }
    };
    let outcome = work.await;
    let retry = outcome
        .clone()
        .err()
        .filter(|error| is_outage(error) || error.kind == ErrorKind::CommitFailed);
    if retry.is_some() && lease.job.attempt >= ATTEMPTS && journal.job.policy.is_some() {
        worker
            .store
            .repeat_policy_run(lease.job.id, journal.job.request.operation)
            .await?;
    }
    let retry = retry.filter(|_| lease.job.attempt < ATTEMPTS);
    let state = match (&outcome, &retry) {
        (Ok(()), _) => MaintenanceState::Finished,
        (_, Some(_)) => MaintenanceState::Running,
        (_, None) => MaintenanceState::Failed,
    };
    journal.conclude(state, outcome.err()).await?;
    retry.map_or(Ok(()), Err)
}
