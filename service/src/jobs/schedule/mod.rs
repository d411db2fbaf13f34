//! Starts the maintenance jobs that policies ask for.
//!
//! A job starts on a table if the interval has passed since the last job of that kind, and the
//! table or the policy has changed since then. To tell, the scheduler stores a `PolicyRun` with each
//! job, whose *stamp* is made of the policy's id and version and the table's metadata file.
//!
//! An expiry or an orphan removal spares what is too young. So it runs once more on an unchanged
//! table, when enough time has passed for that to be old enough.
//!
//! The scheduler makes a *pass* over a catalog's tables for compaction, and another for the other
//! policies. Each pass is a task of its own, so neither a dead store nor a wait for a slot holds up
//! any other pass. [`pass`] finds the tables, [`decide`] chooses each table's jobs, and [`slots`]
//! shares out `NUNATAK_MAINTENANCE_JOBS`.
//!
//! Every replica that takes policy work runs a scheduler. The database ensures that only one of
//! them starts each job.

mod decide;
mod pass;
mod slots;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use nunatak_catalog::Result;
use nunatak_store::{Attachment, CatalogRecord, Lane, Queue, Store};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};

use crate::catalogs::Backends;
use crate::policy::request_of;
use pass::Pass;
use slots::Slots;

/// How many rounds the scheduler makes in one interval. An external catalog has to be asked about
/// each table, so it is visited in only one of them.
pub(super) const ROUNDS: u32 = 12;
/// How many tables all passes together read at once, beyond the few that each may read regardless.
const SHARED_READS: usize = 128;

/// Applies the policies of every catalog.
pub struct Scheduler {
    pub store: Store,
    pub backends: Arc<Backends>,
    /// The least time between two jobs of one kind on one table.
    pub interval: Duration,
    /// No job is started while this many maintenance jobs hold a slot, on all replicas together.
    pub limit: usize,
}

/// What the passes of one process share.
struct Shared {
    scheduler: Scheduler,
    slots: Slots,
    reads: Semaphore,
}

impl Scheduler {
    /// Makes rounds until this future is dropped.
    pub async fn run(self) {
        let shared = Arc::new(Shared {
            slots: Slots::new(self.store.clone(), self.limit),
            reads: Semaphore::new(SHARED_READS),
            scheduler: self,
        });
        let mut tasks = JoinSet::new();
        let mut passes = HashMap::<Lane, AbortHandle>::new();
        loop {
            tokio::time::sleep(shared.scheduler.interval / ROUNDS).await;
            while tasks.try_join_next().is_some() {}
            passes.retain(|_, pass| !pass.is_finished());
            // The store has logged any error, and the next round will try again.
            let catalogs = shared.scheduler.catalogs_with_policies().await;
            for (catalog, attachments) in catalogs.unwrap_or_default() {
                for queue in attachments.iter().filter_map(queue_of) {
                    let lane = Lane {
                        queue,
                        catalog: catalog.id,
                    };
                    passes.entry(lane).or_insert_with(|| {
                        tasks.spawn(make_pass(
                            Arc::clone(&shared),
                            lane,
                            catalog.clone(),
                            attachments.clone(),
                        ))
                    });
                }
            }
        }
    }

    async fn catalogs_with_policies(&self) -> Result<Vec<(CatalogRecord, Vec<Attachment>)>> {
        let mut found = Vec::new();
        for catalog in self.store.catalogs().await? {
            if catalog.check_allows_maintenance().is_ok() {
                let attachments = self.store.attachments_in(catalog.id).await;
                found.push((catalog, attachments.unwrap_or_default()));
            }
        }
        Ok(found)
    }
}

/// Returns the queue of the jobs that a policy asks for, or `None` if it is switched off.
fn queue_of(Attachment { policy, .. }: &Attachment) -> Option<Queue> {
    let request = request_of(&policy.policy_type, &policy.content).ok()??;
    Some(Queue::of(request.operation))
}

/// Makes one pass, and ends when the lane may have its next.
async fn make_pass(
    shared: Arc<Shared>,
    lane: Lane,
    catalog: CatalogRecord,
    attachments: Vec<Attachment>,
) {
    let is_external = catalog.is_external();
    Pass::new(&shared, lane, catalog, attachments).run().await;
    if is_external {
        tokio::time::sleep(shared.scheduler.interval).await;
    }
}
