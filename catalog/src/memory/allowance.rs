//! Lets work take memory from a [`Budget`] as it finds out how much it needs.
//!
//! Nobody knows how far a compressed file expands before reading it. So such work makes a
//! [`Charge`] to its [`Allowance`] just before each allocation. A charge never waits, because two
//! pieces of work that each hold memory would then wait for each other. If the budget has no room,
//! the work fails and lets go of all that it holds. Its [`Share`] then waits for twice as much, and
//! the work starts again.

use std::io::Read;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::working::{LONGEST_WAIT, count_refusal};
use super::{Budget, Reservation};
use crate::{Error, ErrorKind, Result};

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(25);
/// Large work leaves an eighth of its budget to small work, but no more than this.
const MAX_SPARE_BYTES: usize = 32 << 20;
// Memory is taken in steps, so that most charges touch neither the budget nor a lock.
const ALLOWANCE_STEP: usize = 256 << 10;
const CHARGE_STEP: usize = 16 << 10;

/// One piece of work's claim on a budget. Once this is dropped every further charge fails, which
/// stops any thread that still works for a caller who has gone.
#[derive(Debug)]
pub struct Share(Allowance);

/// The memory of one attempt at a piece of work. Clones share it.
#[derive(Debug, Clone)]
pub struct Allowance(Arc<Account>);

#[derive(Debug)]
struct Account {
    terms: Terms,
    is_repeat: bool,
    state: Mutex<State>,
}

#[derive(Debug, Clone)]
struct Terms {
    budget: Budget,
    /// The subject of the errors' sentences, such as "Planning the scan".
    what: &'static str,
    /// The most that the work may hold.
    ceiling: usize,
    /// How much of the budget has to stay free for others.
    spare: usize,
    /// How long to wait for memory, if not for ever.
    longest_wait: Option<Duration>,
}

#[derive(Debug, Default)]
struct State {
    reservations: Vec<Reservation>,
    reserved: usize,
    charged: usize,
    /// What the attempt has waited for. It keeps that much until it ends.
    floor: usize,
    /// The most that the work has asked for in vain.
    wanted: usize,
    /// Whether another attempt would need more than the ceiling too.
    is_hopeless: bool,
    is_closed: bool,
}

/// Bytes of an [`Allowance`], which go back to it when this is dropped.
#[derive(Debug)]
#[must_use = "the bytes are released when the charge is dropped"]
pub struct Charge {
    allowance: Allowance,
    bytes: usize,
    /// `bytes`, rounded up.
    taken: usize,
}

/// A value, with the charge for its memory.
#[derive(Debug)]
pub struct Held<T> {
    pub value: T,
    pub charge: Charge,
}

impl Share {
    /// For work that a client waits for. A quarter of the budget stays out of its reach, because
    /// the request holds its body and its table's metadata as well. `what` is the subject of the
    /// errors' sentences, such as "Planning the scan".
    pub fn for_request(budget: &Budget, what: &'static str) -> Self {
        Self::first(Terms {
            ceiling: budget.capacity() / 4 * 3,
            // As much as the working memory keeps for small needs. More would shut out a request
            // whose own body has taken all the rest.
            spare: budget.capacity() / 16,
            longest_wait: Some(LONGEST_WAIT),
            ..Terms::leaving_spare(budget, what)
        })
    }

    /// For a job that may run for long, and so has to leave room for purges.
    pub fn for_long_job(budget: &Budget, what: &'static str) -> Self {
        Self::first(Terms::leaving_spare(budget, what))
    }

    /// For a job that may use the room which the long ones leave.
    pub fn for_urgent_job(budget: &Budget, what: &'static str) -> Self {
        Self::first(Terms {
            ceiling: budget.capacity(),
            spare: 0,
            ..Terms::leaving_spare(budget, what)
        })
    }

    fn first(terms: Terms) -> Self {
        Self(Allowance::new(terms, None))
    }

    /// The allowance of the present attempt.
    pub fn allowance(&self) -> &Allowance {
        &self.0
    }

    /// Runs `work`, and runs it again with more memory each time that it fails for lack of it.
    pub async fn run<T, F>(mut self, mut work: impl FnMut(Allowance) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            match work(self.0.clone()).await {
                Err(_) if self.has_run_out() => {}
                outcome => return outcome,
            }
            self.wait_for_more().await?;
        }
    }

    /// Whether a charge of the present attempt has been refused.
    pub fn has_run_out(&self) -> bool {
        self.0.state().wanted > 0
    }

    /// Ends an attempt that has run out, and waits for enough memory to start the next. Fails with
    /// [`ErrorKind::TooLarge`] if no amount that the work may have is enough, and with
    /// [`ErrorKind::Unavailable`] if a request has waited for too long.
    pub async fn wait_for_more(&mut self) -> Result<()> {
        self.0.close();
        let terms = self.0.0.terms.clone();
        if self.0.state().is_hopeless {
            return Err(terms.too_large());
        }
        let bytes = self.0.state().wanted.saturating_mul(2).min(terms.ceiling);
        let reservation = terms.wait_for(bytes).await?;
        self.0 = Allowance::new(terms, Some(reservation));
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Terms {
    fn leaving_spare(budget: &Budget, what: &'static str) -> Self {
        let spare = (budget.capacity() / 8).min(MAX_SPARE_BYTES);
        Self {
            budget: budget.clone(),
            what,
            ceiling: budget.capacity() - spare,
            spare,
            longest_wait: None,
        }
    }

    fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let mut reservation = self.budget.try_reserve(bytes.checked_add(self.spare)?)?;
        reservation.shrink_to(bytes);
        Some(reservation)
    }

    /// Waiters form no queue, since one that wants much would hold up all that want little.
    async fn wait_for(&self, bytes: usize) -> Result<Reservation> {
        let started = Instant::now();
        while self
            .longest_wait
            .is_none_or(|longest| started.elapsed() < longest)
        {
            if let Some(reservation) = self.try_reserve(bytes) {
                return Ok(reservation);
            }
            sleep(LOOK_AGAIN_AFTER).await;
        }
        count_refusal();
        Err(self.busy())
    }

    fn too_large(&self) -> Error {
        ErrorKind::TooLarge.with(format!(
            "{} needs more than the {} MB of memory that the server has for it; raise \
             NUNATAK_MEMORY_LIMIT",
            self.what,
            self.ceiling >> 20
        ))
    }

    fn busy(&self) -> Error {
        ErrorKind::Unavailable.with(format!(
            "{} needs memory that other work is using; try again, or raise NUNATAK_MEMORY_LIMIT",
            self.what
        ))
    }
}

impl Allowance {
    /// An allowance that refuses nothing, for callers that have no budget.
    pub fn unlimited() -> Self {
        let terms = Terms::leaving_spare(&Budget::new(usize::MAX), "The work");
        Self::new(terms, None)
    }

    fn new(terms: Terms, awaited: Option<Reservation>) -> Self {
        let reserved = awaited.as_ref().map_or(0, Reservation::bytes);
        Self(Arc::new(Account {
            terms,
            is_repeat: awaited.is_some(),
            state: Mutex::new(State {
                reservations: awaited.into_iter().collect(),
                reserved,
                floor: reserved,
                ..State::default()
            }),
        }))
    }

    /// The most that the work may hold, by which it can size its buffers.
    pub fn ceiling(&self) -> usize {
        self.0.terms.ceiling
    }

    /// Whether an earlier attempt has run out of memory. If this one exceeds the ceiling the work
    /// is refused, so it should do without reading ahead.
    pub fn is_repeat(&self) -> bool {
        self.0.is_repeat
    }

    /// Takes `bytes`, or fails at once.
    pub fn charge(&self, bytes: usize) -> Result<Charge> {
        self.take(bytes, bytes)?;
        Ok(Charge {
            allowance: self.clone(),
            bytes,
            taken: bytes,
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes `more` bytes for a charge that then has `total`.
    fn take(&self, more: usize, total: usize) -> Result<()> {
        let terms = &self.0.terms;
        let mut state = self.state();
        if state.is_closed {
            return Err(ErrorKind::Unavailable.with(format!("{} has been given up", terms.what)));
        }
        let charged = state.charged.saturating_add(more);
        if charged > terms.ceiling {
            state.wanted = state.wanted.max(charged);
            state.is_hopeless |= self.0.is_repeat || total > terms.ceiling;
            return Err(terms.too_large());
        }
        if charged > state.reserved {
            let target = charged.saturating_add(ALLOWANCE_STEP).min(terms.ceiling);
            let Some(reservation) = terms.try_reserve(target - state.reserved) else {
                state.wanted = state.wanted.max(target);
                return Err(terms.busy());
            };
            state.reservations.push(reservation);
            state.reserved = target;
        }
        state.charged = charged;
        Ok(())
    }

    fn give_back(&self, bytes: usize) {
        let mut state = self.state();
        state.charged -= bytes;
        let kept = if state.is_closed {
            state.charged
        } else {
            state.floor.max(state.charged + ALLOWANCE_STEP)
        };
        while state.reserved > kept
            && let Some(mut last) = state.reservations.pop()
        {
            let released = last.bytes().min(state.reserved - kept);
            state.reserved -= released;
            last.shrink_to(last.bytes() - released);
            if last.bytes() > 0 {
                state.reservations.push(last);
            }
        }
    }

    fn close(&self) {
        self.state().is_closed = true;
        self.give_back(0);
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds `more` bytes, or fails at once.
    pub fn grow(&mut self, more: usize) -> Result<()> {
        self.resize(self.bytes.saturating_add(more))
    }

    /// Makes the charge larger or smaller. Only the former can fail.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        let rounded = bytes.saturating_add(CHARGE_STEP);
        if bytes > self.taken {
            self.allowance.take(rounded - self.taken, rounded)?;
            self.taken = rounded;
        } else if rounded < self.taken {
            self.allowance.give_back(self.taken - rounded);
            self.taken = rounded;
        }
        self.bytes = bytes;
        Ok(())
    }

    /// Gives back all but exactly `bytes`, for a charge that will not grow again.
    pub fn shrink_to(&mut self, bytes: usize) {
        self.bytes = self.bytes.min(bytes);
        self.allowance.give_back(self.taken - self.bytes);
        self.taken = self.bytes;
    }

    /// Reads a decompressor to its end, and pays for the buffer as it grows. It stops once there
    /// are more than `limit` bytes. The outer error is for lack of memory, and the inner one is the
    /// reader's.
    pub fn read_to_end(
        &mut self,
        mut reader: impl Read,
        limit: usize,
    ) -> Result<std::io::Result<Vec<u8>>> {
        let mut buffer = Vec::new();
        while buffer.len() <= limit {
            let room = (buffer.len() / 2).max(4 << 10);
            // While a buffer grows, its old and its new place can both be in use.
            self.grow(2 * room)?;
            buffer.reserve_exact(room);
            match reader.by_ref().take(room as u64).read_to_end(&mut buffer) {
                Ok(read) if read < room => break,
                Ok(_) => {}
                Err(error) => return Ok(Err(error)),
            }
        }
        Ok(Ok(buffer))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.allowance.give_back(self.taken);
    }
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::FutureExt;

    use super::*;

    const MB: usize = 1 << 20;

    #[tokio::test]
    async fn work_that_runs_out_lets_go_and_starts_again_when_there_is_room() {
        let budget = Budget::new(64 * MB);
        let other = budget.try_reserve(40 * MB).unwrap();
        let attempts = &Cell::new(0);
        let work = Share::for_long_job(&budget, "It").run(|allowance| async move {
            attempts.set(attempts.get() + 1);
            let _first = allowance.charge(10 * MB)?;
            allowance.charge(10 * MB)
        });
        let mut work = std::pin::pin!(work);
        assert!(work.as_mut().now_or_never().is_none());
        assert!(budget.try_reserve(24 * MB).is_some());

        drop(other);
        let result = work.await.unwrap();
        assert_eq!(attempts.get(), 2);
        // What the work has returned stays charged, and nothing else does.
        assert!(budget.try_reserve(54 * MB).is_some());
        assert!(budget.try_reserve(54 * MB + 1).is_none());
        drop(result);
        assert!(budget.try_reserve(64 * MB).is_some());
    }

    #[test]
    fn long_jobs_together_leave_an_eighth_to_an_urgent_one() {
        let budget = Budget::new(64 * MB);
        let jobs = [(); 2].map(|()| Share::for_long_job(&budget, "It"));
        let _first = jobs[0].allowance().charge(50 * MB).unwrap();
        let refusal = jobs[1].allowance().charge(7 * MB).unwrap_err();
        assert_eq!(refusal.kind, ErrorKind::Unavailable);
        let purge = Share::for_urgent_job(&budget, "It");
        assert!(purge.allowance().charge(13 * MB).is_ok());
    }

    #[tokio::test]
    async fn a_long_job_that_waits_for_much_does_not_hold_up_an_urgent_one() {
        let budget = Budget::new(64 * MB);
        let _compaction = budget.try_reserve(50 * MB).unwrap();
        let other_purge = budget.try_reserve(12 * MB).unwrap();
        let needing = |bytes| move |allowance: Allowance| async move { allowance.charge(bytes) };
        let mut expiry = Box::pin(Share::for_long_job(&budget, "It").run(needing(30 * MB)));
        let mut purge = Box::pin(Share::for_urgent_job(&budget, "It").run(needing(4 * MB)));
        assert!((&mut expiry).now_or_never().is_none());
        assert!((&mut purge).now_or_never().is_none());
        drop(other_purge);
        let outcome = tokio::time::timeout(Duration::from_secs(60), purge).await;
        assert_eq!(outcome.unwrap().unwrap().bytes(), 4 * MB);
    }

    #[test]
    fn a_thread_cannot_go_on_for_a_caller_who_has_gone() {
        let share = Share::for_request(&Budget::new(64 * MB), "It");
        let allowance = share.allowance().clone();
        assert!(allowance.charge(0).is_ok());
        drop(share);
        assert!(allowance.charge(0).is_err());
    }

    #[tokio::test]
    async fn a_request_waits_only_so_long() {
        let budget = Budget::new(64 * MB);
        let _other = budget.try_reserve(60 * MB).unwrap();
        let share = Share::first(Terms {
            longest_wait: Some(LOOK_AGAIN_AFTER),
            ..Terms::leaving_spare(&budget, "It")
        });
        let outcome = share.run(|allowance| async move { allowance.charge(MB) });
        let refusal = outcome.await.unwrap_err();
        assert_eq!(refusal.kind, ErrorKind::Unavailable);
        assert!(refusal.message.contains("memory"));
    }
}
