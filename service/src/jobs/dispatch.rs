//! Decides which of the due jobs a worker takes next.
//!
//! Each queue has its own slots, so no job waits for one of another kind. A free slot goes to the
//! catalog that has the fewest jobs running in that queue, and among those to the one whose turn
//! was longest ago. A catalog with nothing running in a queue may start one job even if the slots
//! are full, so it does not depend on the speed of other catalogs' storage.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use nunatak_catalog::Result;
use nunatak_store::{DueJob, Job, Lane, Queue, Store};
use tokio::task::{self, JoinSet};
use tokio::time::Instant;
use tracing::Instrument;
use uuid::Uuid;

use super::Worker;
use super::attempt::MAX_CRASHES;
use super::lease::LEASE;

const SLOTS_PER_QUEUE: usize = 4;
/// The most jobs that run in one queue, counting those that have started beyond its slots.
const MAX_JOBS_PER_QUEUE: usize = 16;
/// How often a worker looks for jobs that other replicas have added, or that have fallen due.
const POLL: Duration = Duration::from_secs(1);
/// How many of a lane's due jobs are looked at for one that may be taken.
const CANDIDATES: i64 = 32;
/// After an outage of the database, other workers get this long to renew their lapsed leases.
const TIME_TO_RENEW: Duration = Duration::from_secs(5);

/// A job that this worker is running.
struct Running {
    id: Uuid,
    lane: Lane,
    crashes: i64,
}

pub(super) struct Dispatcher {
    worker: Worker,
    /// This handle reports an outage at once, where the jobs' handle waits it out.
    store: Store,
    tasks: JoinSet<()>,
    running: HashMap<task::Id, Running>,
    /// How many jobs are due in each lane that this worker serves.
    waiting: HashMap<Lane, u64>,
    last_turns: HashMap<Lane, Instant>,
    last_outage: Option<Instant>,
}

/// Whether the job's next crash would be its last.
fn is_on_last_chance(crashes: i64) -> bool {
    crashes == MAX_CRASHES - 1
}

impl Dispatcher {
    pub fn new(worker: Worker) -> Self {
        Self {
            store: worker.store.clone(),
            worker: Worker {
                store: worker.store.patient(),
                ..worker
            },
            tasks: JoinSet::new(),
            running: HashMap::new(),
            waiting: HashMap::new(),
            last_turns: HashMap::new(),
            last_outage: None,
        }
    }

    pub async fn run(mut self) {
        let mut next_poll = Instant::now();
        loop {
            let should_poll = tokio::select! {
                Some(ended) = self.tasks.join_next_with_id() => {
                    let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
                    self.running.remove(&id);
                    false
                }
                () = self.store.job_added() => true,
                () = tokio::time::sleep_until(next_poll) => true,
            };
            let round = async {
                if should_poll {
                    self.poll().await?;
                }
                self.fill_slots().await
            };
            // The store has logged any error, and the next poll will try again.
            if round.await.is_err() {
                self.last_outage = Some(Instant::now());
            }
            if should_poll {
                next_poll = Instant::now() + POLL;
            }
            self.publish_metrics();
        }
    }

    async fn poll(&mut self) -> Result<()> {
        let started = Instant::now();
        let lanes = self.store.due_lanes().await?;
        // A database that has hung, and then answers, has held up the renewals too.
        if started.elapsed() > TIME_TO_RENEW {
            self.last_outage = Some(Instant::now());
        }
        self.waiting = lanes
            .into_iter()
            .filter(|(lane, _)| lane.queue.is_among(&self.worker.kinds))
            .collect();
        self.last_turns
            .retain(|lane, _| self.waiting.contains_key(lane));
        Ok(())
    }

    async fn fill_slots(&mut self) -> Result<()> {
        let mut exhausted = HashSet::new();
        while let Some(lane) = self.next_lane(&exhausted) {
            match self.take_from(lane).await? {
                Some(job) => self.start(lane, job),
                None => {
                    exhausted.insert(lane);
                }
            }
        }
        Ok(())
    }

    fn running_in(&self, is_counted: impl Fn(Lane) -> bool) -> usize {
        self.running
            .values()
            .filter(|job| is_counted(job.lane))
            .count()
    }

    /// Returns the lane whose turn it is, among those that have a due job and room for it.
    fn next_lane(&self, exhausted: &HashSet<Lane>) -> Option<Lane> {
        let rank = |(&lane, &due): (&Lane, &u64)| {
            let in_lane = self.running_in(|other| other == lane);
            let in_queue = self.running_in(|other| other.queue == lane.queue);
            let limit = if in_lane == 0 {
                MAX_JOBS_PER_QUEUE
            } else {
                SLOTS_PER_QUEUE
            };
            let is_ready = due > 0 && in_queue < limit && !exhausted.contains(&lane);
            is_ready.then(|| (lane, (lane.queue, in_lane, self.last_turns.get(&lane))))
        };
        let first = self
            .waiting
            .iter()
            .filter_map(rank)
            .min_by_key(|(_, rank)| *rank);
        first.map(|(lane, _)| lane)
    }

    async fn take_from(&self, lane: Lane) -> Result<Option<Job>> {
        for due in self.store.due_jobs(lane, CANDIDATES).await? {
            if self.may_take(&due)
                && let Some(job) = self.store.take_job(&due, LEASE).await?
            {
                return Ok(Some(job));
            }
        }
        Ok(None)
    }

    fn may_take(&self, due: &DueJob) -> bool {
        // A job that has outlived its lease in an outage is due, although it is still running.
        let is_running_here = self.running.values().any(|job| job.id == due.id);
        let may_be_running_elsewhere = due.has_lapsed
            && self
                .last_outage
                .is_some_and(|outage| outage.elapsed() < TIME_TO_RENEW);
        // A crash counts against every job that was running. Those on their last chance run one at
        // a time, so that the job which causes the crashes takes no other with it.
        let must_run_apart = is_on_last_chance(due.crashes)
            && self
                .running
                .values()
                .any(|job| is_on_last_chance(job.crashes));
        !is_running_here && !may_be_running_elsewhere && !must_run_apart
    }

    fn start(&mut self, lane: Lane, job: Job) {
        let running = Running {
            id: job.id,
            lane,
            crashes: job.crashes,
        };
        let worker = self.worker.clone();
        let span = tracing::trace_span!("job", id = %job.id, queue = lane.queue.as_str());
        let task = self.tasks.spawn(async move {
            // If the outcome cannot be stored, the lease runs out and the job is taken again.
            let _ = worker.attempt(&job).instrument(span).await;
        });
        self.running.insert(task.id(), running);
        self.last_turns.insert(lane, Instant::now());
        if let Some(due) = self.waiting.get_mut(&lane) {
            *due = due.saturating_sub(1);
        }
    }

    fn publish_metrics(&self) {
        for queue in Queue::ALL {
            let running = self.running_in(|lane| lane.queue == queue);
            metrics::gauge!("nunatak_jobs_running", "queue" => queue.as_str()).set(running as f64);
        }
    }
}
