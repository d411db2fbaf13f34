//! Group commit: the commits that wait for one table share one metadata file and one swap.
//!
//! The commit that gets the turn is the *leader*. It takes along those that are waiting, and runs the
//! commit loop once for them all. Each is checked against the version that those before it have
//! left, so the result is that of separate commits in the order of their arrival.
//!
//! No member is answered before the swap has ended. Even a refusal may rest on an earlier member's
//! change, which is not a fact until then.

use std::sync::Arc;

use nunatak_api_spec::iceberg::CommitTableRequest;
use tokio::time::Instant;

use super::commit::count_conflict;
use super::member::{Effect, Group, Member, Outcome};
use super::plan::Change;
use super::queue::{Queue, Seat};
use super::{PointerCatalog, Turn};
use crate::{Error, ErrorKind, Loaded, Result, TableName, slot};

impl PointerCatalog {
    /// Commits to one table, in a group if others are doing so too.
    pub(super) async fn commit_with_others(
        &self,
        name: &TableName,
        request: &CommitTableRequest,
    ) -> Result<Loaded> {
        let alone = Change::CommitTable(request);
        let queue = self.locks.queue(name);
        let free_turn = if queue.is_hot() {
            None
        } else {
            queue.free_turn()
        };
        let turn = match free_turn {
            Some(turn) => turn,
            None => match Box::pin(self.join_group(&queue, name, request)).await? {
                Some(loaded) => return Ok(loaded),
                None => self.locks.take_turn([name]).await?,
            },
        };
        self.commit_one_in(&turn, name, alone).await
    }

    /// Returns `None` if the commit has not been made, and needs a turn of its own.
    async fn join_group(
        &self,
        queue: &Arc<Queue>,
        name: &TableName,
        request: &CommitTableRequest,
    ) -> Result<Option<Loaded>> {
        let ticket = self.pointers.ticket(name);
        let Some(member) = ticket.and_then(|ticket| Member::new(request, ticket, &self.locks))
        else {
            return Ok(None);
        };
        let member = Arc::new(member);
        let place = self.locks.take_place(queue, name, Instant::now())?;
        place.wait_for(self.read_ahead(queue, request)).await?;
        loop {
            let outcome = match queue.board(&member, &place).await? {
                Seat::Leader(turn) => {
                    slot::reoccupy().await?;
                    self.lead(&turn, queue, name, Arc::clone(&member)).await
                }
                Seat::Taken(outcome) => outcome.await.map_err(|_| {
                    Error::unknown_outcome("the request that was making it has been stopped")
                })?,
            };
            match outcome {
                Outcome::Decided(result) => return result.map(Some),
                Outcome::Alone => return Ok(None),
                Outcome::Again => {}
            }
        }
    }

    /// Commits a group, sends the other members their outcomes, and returns the leader's.
    async fn lead(
        &self,
        turn: &Turn,
        queue: &Queue,
        name: &TableName,
        leader: Arc<Member>,
    ) -> Outcome {
        queue.gather().await;
        let (others, replies): (Vec<_>, Vec<_>) = queue.take_along(&leader).into_iter().unzip();
        if others.is_empty() {
            let alone = Change::CommitTable(&leader.request);
            return Outcome::Decided(self.commit_one_in(turn, name, alone).await);
        }
        let group = Group::new([leader].into_iter().chain(others).collect());
        let started = Instant::now();
        let change = Change::CommitGroup(&group);
        let result = self.commit_one_in(turn, name, change).await;
        queue.note_group(started.elapsed());
        metrics::counter!("nunatak_commit_groups_total").increment(1);
        metrics::counter!("nunatak_commits_in_groups_total").increment(group.members.len() as u64);

        let mut outcomes = outcomes_of(&group, &result).into_iter();
        let own = outcomes.next();
        for (reply, outcome) in replies.into_iter().zip(outcomes) {
            // Sending fails only if the member has stopped waiting, and has told its client so.
            let _ = reply.send(outcome);
        }
        own.unwrap_or(Outcome::Again)
    }
}

/// Whether an error of a whole group may be the fault of one member, as when the metadata has grown
/// too large or an upstream refuses a column's type. With such an error, nothing has changed.
fn may_be_one_members_fault(error: &Error) -> bool {
    use ErrorKind::{BadGateway, BadRequest, Forbidden, InvalidMetadata, TooLarge, Unsupported};
    matches!(
        error.kind,
        BadGateway | BadRequest | Forbidden | InvalidMetadata | TooLarge | Unsupported
    )
}

/// Works out each member's outcome from the `result` of the commit loop.
fn outcomes_of(group: &Group, result: &Result<Loaded>) -> Vec<Outcome> {
    let verdicts = std::mem::take(&mut *group.verdicts());
    if verdicts.is_empty() {
        let same_for_all = |_| Outcome::Decided(result.clone());
        return group.members.iter().map(same_for_all).collect();
    }
    let mut follows_a_change = false;
    let outcome_of = |verdict: Result<Effect>| {
        let is_change = matches!(verdict, Ok(Effect::Changed));
        follows_a_change |= is_change;
        match (verdict, result) {
            (_, Err(error)) if is_change && may_be_one_members_fault(error) => Outcome::Alone,
            (_, Err(_)) if follows_a_change && !is_change => Outcome::Again,
            (Err(refusal), _) => {
                if refusal.kind == ErrorKind::CommitFailed {
                    count_conflict("requirement");
                }
                Outcome::Decided(Err(refusal))
            }
            (Ok(_), Err(_)) if !is_change => Outcome::Alone,
            (Ok(_), result) => Outcome::Decided(result.clone()),
        }
    };
    let mut outcomes: Vec<_> = verdicts.into_iter().map(outcome_of).collect();
    outcomes.resize_with(group.members.len(), || Outcome::Again);
    outcomes
}
