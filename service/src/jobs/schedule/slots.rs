//! Shares out the slots for policies' jobs, so that the catalogs which want one take turns.

use std::time::Duration;

use nunatak_catalog::Result;
use nunatak_store::{Lane, Queue, Store, Vacancy};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::timeout;

/// How often the first in line looks for a slot that another replica has freed.
const POLL_IN_LINE: Duration = Duration::from_millis(200);
/// Any number of catalogs can be waiting for their own jobs, so they look less often.
const POLL_OUT_OF_LINE: Duration = Duration::from_secs(1);

pub(super) struct Slots {
    store: Store,
    limit: usize,
    /// These locks are granted in the order in which they were asked for.
    compaction_line: Mutex<()>,
    housekeeping_line: Mutex<()>,
}

impl Slots {
    pub fn new(store: Store, limit: usize) -> Self {
        Self {
            store,
            limit,
            compaction_line: Mutex::new(()),
            housekeeping_line: Mutex::new(()),
        }
    }

    /// Waits until it is the lane's turn and a slot is free. The turn lasts while the guard does.
    pub async fn wait_for_turn(&self, lane: Lane) -> Result<MutexGuard<'_, ()>> {
        let line = if lane.queue == Queue::Compaction {
            &self.compaction_line
        } else {
            &self.housekeeping_line
        };
        let mut turn = line.lock().await;
        loop {
            let freed = self.store.slot_freed();
            // A freed slot and a time-out are equally good reasons to look again.
            match self.store.vacancy(lane, self.limit).await? {
                Vacancy::Free => return Ok(turn),
                Vacancy::TakenByOthers => {
                    let _ = timeout(POLL_IN_LINE, freed).await;
                }
                // The catalogs further back may find room, so this one must not keep them waiting.
                Vacancy::TakenByOwn => {
                    drop(turn);
                    let _ = timeout(POLL_OUT_OF_LINE, freed).await;
                    turn = line.lock().await;
                }
            }
        }
    }
}
