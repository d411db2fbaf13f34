//! Makes the changes to one table take turns within this process.
//!
//! Correctness does not depend on the turns, because the swap decides every race. They spare
//! writers from writing files that would lose, so that only other replicas can make a commit retry.
//!
//! Turns are given in the order of arrival. A commit that waits may also *board*: whoever gets the
//! next turn then takes it along, as a member of one group. See `group.rs`.

mod room;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use nunatak_storage::Location;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard, oneshot};
use tokio::time::Instant;

pub(super) use self::room::Place;
pub use self::room::WaitingRoom;
use super::member::{Member, Outcome};
use super::{Document, Freshness, Merging};
use crate::{Result, TableName, slot};

/// The most commits in one group. Each adds statements to the swap's transaction.
const MAX_GROUP: usize = 128;
/// A group waits for more members for as long as they keep coming at this rate.
const GATHERING_STEP: Duration = Duration::from_millis(2);
/// For this long after a lost race, each turn that had to wait reserves its swap before its first attempt.
const CONTESTED_FOR: Duration = Duration::from_secs(2);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What all the commits to one version of a catalog share: their queues, the limits on waiting, and
/// the way to merge appends.
#[derive(Default)]
pub struct TableLocks {
    queues: Arc<Queues>,
    room: Arc<WaitingRoom>,
    pub(super) merging: Option<Merging>,
}

// A panic leaves the queues in order, and a merger keeps nothing of one commit for the next.
impl UnwindSafe for TableLocks {}
impl RefUnwindSafe for TableLocks {}

/// A queue for each table of one catalog that is being changed.
#[derive(Default)]
pub struct Queues(Mutex<HashMap<TableName, Arc<Queue>>>);

impl fmt::Debug for TableLocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableLocks").finish_non_exhaustive()
    }
}

/// The turns of one table.
#[derive(Default)]
pub(super) struct Queue {
    turn: Arc<AsyncMutex<()>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many changes have a [`Place`] here.
    places: usize,
    boarding: VecDeque<Boarder>,
    /// When the last group of several ended, and how long it took.
    last_group: Option<(Instant, Duration)>,
    lost_race: Option<Instant>,
    /// The latest version that a commit has seen, and the table's folders.
    head: Option<(Weak<Document>, Vec<Location>)>,
}

/// A commit that waits for a group to take it.
struct Boarder {
    member: Arc<Member>,
    /// Sending takes the member. It fails if the member has left, so exactly one of the two happens.
    seat: oneshot::Sender<oneshot::Receiver<Outcome>>,
}

/// How the wait of a boarding commit has ended.
pub(super) enum Seat {
    /// It has the turn, and is to commit a group.
    Leader(Turn),
    /// Another commit has taken it along.
    Taken(oneshot::Receiver<Outcome>),
}

/// The turn of one or more tables. While it lasts, no other change to them begins in this process.
#[derive(Default)]
pub struct Turn {
    held: Vec<(Arc<Queue>, OwnedMutexGuard<()>)>,
    /// Whether another change may have run since the request arrived.
    has_waited: bool,
    /// Whether the store has been asked to keep the next swap for this turn.
    pub(super) is_reserved: bool,
}

impl Turn {
    /// How fresh a read of the tables' pointers has to be.
    pub(super) fn freshness(&self) -> Freshness {
        if self.has_waited || self.is_reserved {
            Freshness::Latest
        } else {
            Freshness::SinceRequest
        }
    }

    /// Whether one of the tables is busy both here and on another replica.
    pub(super) fn is_contested(&self) -> bool {
        let mut queues = self.held.iter();
        self.has_waited && queues.any(|(queue, _)| lock(&queue.state).is_contested())
    }

    pub(super) fn note_lost_race(&self) {
        for (queue, _) in &self.held {
            lock(&queue.state).lost_race = Some(Instant::now());
        }
    }
}

impl TableLocks {
    /// All versions of a catalog should share their `queues`, since a job goes on with the version that
    /// it began with. All the catalogs of a server should share one `room`.
    pub fn new(queues: Arc<Queues>, room: Arc<WaitingRoom>, merging: Option<Merging>) -> Self {
        Self {
            queues,
            room,
            merging,
        }
    }

    /// Waits for the turn of all these tables. Fails if a queue is full, if the wait gets too long,
    /// or if the client goes away.
    pub(super) async fn take_turn<'a>(
        &self,
        names: impl IntoIterator<Item = &'a TableName>,
    ) -> Result<Turn> {
        // The turns are taken in name order, so that two transactions cannot deadlock.
        let names: BTreeSet<_> = names.into_iter().collect();
        let arrival = Instant::now();
        let mut all = Turn::default();
        for name in names {
            let queue = self.queue(name);
            let turn = match queue.free_turn() {
                Some(turn) => turn,
                None => {
                    let place = self.take_place(&queue, name, arrival)?;
                    place.wait_for(queue.next_turn()).await?
                }
            };
            all.has_waited |= turn.has_waited;
            all.held.extend(turn.held);
        }
        slot::reoccupy().await?;
        Ok(all)
    }

    pub(super) fn take_place<'a>(
        &'a self,
        queue: &'a Queue,
        name: &'a TableName,
        arrival: Instant,
    ) -> Result<Place<'a>> {
        self.room.admit(queue, name, arrival)
    }

    pub(super) fn queue(&self, name: &TableName) -> Arc<Queue> {
        let mut queues = lock(&self.queues.0);
        if let Some(queue) = queues.get(name) {
            return Arc::clone(queue);
        }
        // Unused queues are removed only when the map would otherwise grow, which keeps the average
        // cost of a call constant.
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| Arc::strong_count(queue) > 1 || queue.is_hot());
            let kept = queues.len();
            queues.reserve(kept);
        }
        Arc::clone(queues.entry(name.clone()).or_default())
    }
}

impl State {
    fn is_contested(&self) -> bool {
        self.lost_race
            .is_some_and(|lost| lost.elapsed() < CONTESTED_FOR)
    }

    /// Returns how long the last group took, if it has only just ended.
    fn recent_group(&self) -> Option<Duration> {
        let (ended, took) = self.last_group?;
        (ended.elapsed() < took).then_some(took)
    }
}

impl Queue {
    fn turn_with(self: &Arc<Self>, guard: OwnedMutexGuard<()>, has_waited: bool) -> Turn {
        Turn {
            held: vec![(Arc::clone(self), guard)],
            has_waited,
            is_reserved: false,
        }
    }

    /// Returns the turn if nobody has it or waits for it.
    pub fn free_turn(self: &Arc<Self>) -> Option<Turn> {
        let guard = Arc::clone(&self.turn).try_lock_owned().ok()?;
        Some(self.turn_with(guard, false))
    }

    /// Waits for the turn, with no limit.
    pub async fn next_turn(self: &Arc<Self>) -> Turn {
        let guard = Arc::clone(&self.turn).lock_owned().await;
        self.turn_with(guard, true)
    }

    /// Whether a group has only just ended, so that its writers are likely to be back.
    pub fn is_hot(&self) -> bool {
        lock(&self.state).recent_group().is_some()
    }

    /// Waits until the commit has the turn or a group has taken it. If this fails, no group has.
    pub async fn board(self: &Arc<Self>, member: &Arc<Member>, place: &Place<'_>) -> Result<Seat> {
        let (seat, mut call) = oneshot::channel();
        {
            let boarding = &mut lock(&self.state).boarding;
            boarding.retain(|boarder| !boarder.seat.is_closed());
            let member = Arc::clone(member);
            boarding.push_back(Boarder { member, seat });
        }
        let first_seat = async {
            tokio::select! {
                biased;
                Ok(outcome) = &mut call => Seat::Taken(outcome),
                turn = self.next_turn() => Seat::Leader(turn),
            }
        };
        let seat = place.wait_for(first_seat).await;
        // A group may have taken the commit at the last moment.
        call.close();
        call.try_recv().map(Seat::Taken).or(seat)
    }

    /// Gives the writers of the last group a moment to come back. Without it, writers that commit
    /// without a pause would fall into two groups that take turns, at half the rate.
    pub async fn gather(&self) {
        let Some(took) = lock(&self.state).recent_group() else {
            return;
        };
        let end = Instant::now() + took / 3;
        let mut seen = None;
        while Instant::now() + GATHERING_STEP < end {
            let count = lock(&self.state).boarding.len();
            if seen.replace(count) == Some(count) || count >= MAX_GROUP {
                return;
            }
            tokio::time::sleep(GATHERING_STEP).await;
        }
    }

    /// Takes the commits that can share the swap of `leader`, in the order of their arrival. Each has
    /// to be sent its outcome.
    pub fn take_along(&self, leader: &Member) -> Vec<(Arc<Member>, oneshot::Sender<Outcome>)> {
        let boarding = &mut lock(&self.state).boarding;
        let mut taken = Vec::new();
        for boarder in std::mem::take(boarding) {
            if taken.len() + 1 == MAX_GROUP || !boarder.member.goes_with(leader) {
                boarding.push_back(boarder);
                continue;
            }
            let (reply, outcome) = oneshot::channel();
            if boarder.seat.send(outcome).is_ok() {
                taken.push((boarder.member, reply));
            }
        }
        taken
    }

    pub fn note_group(&self, took: Duration) {
        lock(&self.state).last_group = Some((Instant::now(), took));
    }

    pub fn note_head(&self, document: &Arc<Document>, folders: &[Location]) {
        lock(&self.state).head = Some((Arc::downgrade(document), folders.to_vec()));
    }

    /// Returns a recent version of the table, and its folders. It is only good for a guess.
    pub fn recent_head(&self) -> Option<(Arc<Document>, Vec<Location>)> {
        let state = lock(&self.state);
        let (document, folders) = state.head.as_ref()?;
        Some((document.upgrade()?, folders.clone()))
    }
}
