//! The one commit loop, which every create, update and registration goes through.
//!
//! Each attempt has four steps:
//!
//! 1. Read the current pointers.
//! 2. Plan: check the requirements, apply the updates in memory, and check any new locations.
//! 3. Write the new metadata files. No row is locked meanwhile.
//! 4. Swap the pointers, provided that they are still those of step 1.
//!
//! The swap ends in one of three ways:
//!
//! | Outcome | Then |
//! |---|---|
//! | Committed | The new metadata is cached and returned. |
//! | Conflict | The new files are deleted, and the next attempt builds on the winner. |
//! | Unknown | The pointer is read back. Without proof of success, the commit fails as unknown. |
//!
//! Two rules decide what happens to a new file. It is deleted only when it is certain that no
//! pointer names it, so it stays after an unknown outcome. And the file of a refused commit must
//! not stay unmarked, because a recovery would take it for a commit that the database has lost.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_storage::{Draft, Location};

use super::naming::CommitId;
use super::plan::{Change, Plan};
use super::withdraw::{mark_refused, withdraw, withdraw_later};
use super::{Entry, Fingerprint, Freshness, PointerCatalog, SwapOutcome, Turn};
use crate::custody::{Content, Deed, Denial, Subject};
use crate::lineage::{MetadataFile, note_move};
use crate::{Error, ErrorKind, Loaded, Result, TableName};

/// How many times a change is tried before the client is told of a conflict.
pub(super) const MAX_ATTEMPTS: u32 = 12;
const MAX_PAUSE_MS: u64 = 250;
/// How many of a transaction's tables are read, or tidied up, at once.
const TABLES_AT_ONCE: usize = 64;
/// How long a recovery waits before it adopts a metadata file, which means making it current.
///
/// The file must still be there after the wait, so a commit in progress has time to finish or to
/// delete it. A commit that was refused after a good part of this time checks whether its file has
/// been adopted before it deletes the file.
pub const TIME_FOR_A_COMMIT: Duration = Duration::from_secs(2);

type Changes<'a> = [(&'a TableName, Change<'a>)];

/// How an attempt ended, if not with an error.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    Committed,
    /// Another writer moved a pointer first, and nothing has changed.
    LostRace,
}

impl PointerCatalog {
    /// Makes all the changes or none, and returns the resulting metadata of each.
    pub(super) async fn commit(&self, changes: &Changes<'_>) -> Result<Vec<Loaded>> {
        let names: Vec<&TableName> = changes.iter().map(|(name, _)| *name).collect();
        check_distinct(&names)?;
        let turn = self.locks.take_turn(names).await?;
        self.commit_in(&turn, changes).await
    }

    /// Runs the commit loop for a single change.
    pub(super) async fn commit_one(&self, name: &TableName, change: Change<'_>) -> Result<Loaded> {
        let turn = self.locks.take_turn([name]).await?;
        self.commit_one_in(&turn, name, change).await
    }

    pub(super) async fn commit_one_in(
        &self,
        turn: &Turn,
        name: &TableName,
        change: Change<'_>,
    ) -> Result<Loaded> {
        let loaded = self.commit_in(turn, &[(name, change)]).await?.pop();
        loaded.ok_or_else(|| ErrorKind::Internal.with("The commit returned no metadata"))
    }

    /// `turn` has to be that of all the tables.
    async fn commit_in(&self, turn: &Turn, changes: &Changes<'_>) -> Result<Vec<Loaded>> {
        let plans = self.attempt_until_decided(turn, changes).await;
        if let Some(referee) = self.pointers.referee() {
            referee.release();
        }
        Ok(self.finish(plans?).await)
    }

    /// The loop itself. It returns the plans that have been carried out.
    async fn attempt_until_decided<'a>(
        &self,
        turn: &Turn,
        changes: &Changes<'a>,
    ) -> Result<Vec<Plan<'a>>> {
        let names: Vec<&TableName> = changes.iter().map(|(name, _)| *name).collect();
        let mut freshness = turn.freshness();
        // Replicas that are all busy with one table would otherwise each waste a first attempt.
        if turn.is_contested() && !turn.is_reserved {
            self.pointers.reserve(&names).await;
            freshness = Freshness::Latest;
        }
        let mut entries = self.entries(&names, freshness).await?;

        for attempt in 0..MAX_ATTEMPTS {
            match self.plan_all(changes, &entries).await {
                Ok(plans) => {
                    if self.write_and_swap(&plans).await? == Attempt::Committed {
                        return Ok(plans);
                    }
                    // The plans hold whole metadata files, so they are freed before the wait.
                    drop(plans);
                    count_conflict("race");
                    turn.note_lost_race();
                    back_off(attempt).await;
                    self.pointers.reserve(&names).await;
                    entries = self.entries(&names, Freshness::Latest).await?;
                }
                // A missing file or a taken location may be the work of a commit that got in after
                // the pointers were read. The error stands only if no entry has changed since.
                Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Forbidden) => {
                    back_off(attempt).await;
                    let latest = self.entries(&names, Freshness::Latest).await?;
                    if latest == entries {
                        return Err(error);
                    }
                    entries = latest;
                }
                Err(error) => {
                    if error.kind == ErrorKind::CommitFailed {
                        count_conflict("requirement");
                    }
                    return Err(error);
                }
            }
        }
        Err(too_contended())
    }

    async fn entries(
        &self,
        names: &[&TableName],
        freshness: Freshness,
    ) -> Result<Vec<Option<Entry>>> {
        let reads = names
            .iter()
            .map(|name| self.pointers.entry(name, freshness));
        try_join_all(reads).await
    }

    /// Plans every change of a transaction, each against its own entry.
    async fn plan_all<'a>(
        &self,
        changes: &Changes<'a>,
        entries: &[Option<Entry>],
    ) -> Result<Vec<Plan<'a>>> {
        let mut plans: Vec<Plan<'a>> = Vec::with_capacity(changes.len());
        let mut pending = Vec::with_capacity(changes.len());
        for ((name, change), entry) in changes.iter().zip(entries) {
            pending.push(Box::pin(self.plan(name, *change, entry.as_ref())));
        }
        // The results come in order, so the error is that of the first change that fails.
        let mut planned = stream::iter(pending).buffered(TABLES_AT_ONCE);
        while let Some(plan) = planned.next().await {
            let plan = plan?;
            check_claims_apart(&plan, &plans)?;
            plans.push(plan);
        }
        // The files of a transaction share one id, so that a recovery can adopt all or none.
        let file_count = plans.iter().filter(|plan| plan.draft.is_some()).count();
        if file_count > 1 {
            let id = CommitId::draft(file_count);
            for plan in &mut plans {
                plan.rename_file(id)?;
            }
        }
        Ok(plans)
    }

    /// Writes the new metadata files and swaps the pointers.
    async fn write_and_swap(&self, plans: &[Plan<'_>]) -> Result<Attempt> {
        let tickets = plans.first().and_then(|plan| plan.tickets.as_deref());
        // The members of a group have been checked one by one, as it was planned.
        if tickets.is_none() {
            self.pointers.check_not_repeated().await?;
        }
        // A single change that has no effect needs no swap. Several still do: their pointers were
        // not read at one instant, so only the swap shows that all requirements held together.
        if plans.len() <= 1 && plans.iter().all(Plan::changes_nothing) && !self.pointers.is_mirror()
        {
            return Ok(Attempt::Committed);
        }
        if let Some(referee) = self.pointers.referee() {
            let names: Vec<_> = plans.iter().map(|plan| plan.name).collect();
            if referee.is_reserved_for_another(&names).await {
                return Ok(Attempt::LostRace);
            }
        }
        let drafts: Vec<_> = plans.iter().filter_map(|plan| plan.draft.clone()).collect();
        // A recovery may adopt a metadata file as soon as it exists, so all that it names comes first.
        if let Err(error) = self.write_merged_files(plans).await {
            self.discard_merged_files(plans).await;
            return Err(error);
        }
        let started = Instant::now();
        if let Err(error) = self.write_files(plans).await {
            // A write that timed out may have happened all the same, so its file is deleted too.
            // If storage is still down, a background task marks the files once it is back.
            // It may even land after that, so the files that it names have to stay.
            if self.storage.discard(&drafts).await.is_err() {
                withdraw_later(Arc::clone(&self.storage), drafts);
            }
            return Err(error);
        }

        let swaps: Vec<_> = plans.iter().map(Plan::swap).collect();
        let outcome = match tickets {
            Some(tickets) => self.pointers.swap_for(tickets, &swaps).await,
            None => self.pointers.swap(&swaps).await,
        };
        let refusal = match outcome {
            Ok(SwapOutcome::Committed) => return Ok(Attempt::Committed),
            Ok(SwapOutcome::Unknown(cause)) => {
                return match self.has_landed(plans).await {
                    Ok(true) => Ok(Attempt::Committed),
                    // The swap may have happened or may yet, so the files have to stay.
                    Ok(false) | Err(_) => Err(Error::unknown_outcome(cause)),
                };
            }
            Ok(SwapOutcome::Conflict) => Ok(Attempt::LostRace),
            Err(error) => Err(error),
        };
        self.settle_refusal(plans, drafts, started, refusal).await
    }

    /// Takes back the files of a swap that the store has refused, and returns `refusal`, which is a
    /// lost race or the store's error. In two cases the commit may have taken effect in spite of
    /// the refusal, and those are checked first.
    async fn settle_refusal(
        &self,
        plans: &[Plan<'_>],
        drafts: Vec<Draft>,
        started: Instant,
        refusal: Result<Attempt>,
    ) -> Result<Attempt> {
        // Only the pointers of an external catalog carry a stamp in place of a content hash.
        let is_external = plans
            .iter()
            .any(|plan| matches!(plan.new.fingerprint, Fingerprint::Stamp(_)));
        let has_merges = plans.iter().any(|plan| !plan.merged.files.is_empty());

        // An external catalog may retry a swap by itself, and then report a conflict with its own
        // first try, which succeeded.
        let is_conflict = refusal.is_ok();
        if is_conflict && (is_external || (has_merges && drafts.is_empty())) {
            let has_landed = self
                .has_landed(plans)
                .await
                .map_err(Error::unknown_outcome)?;
            if has_landed {
                return Ok(Attempt::Committed);
            }
        }

        // In a managed catalog, a recovery may have adopted the files of a slow commit.
        let may_be_adopted =
            !is_external && !drafts.is_empty() && started.elapsed() > TIME_FOR_A_COMMIT / 2;
        let is_adopted = if may_be_adopted {
            self.has_landed(plans).await
        } else {
            Ok(false)
        };
        let withdrawn = match is_adopted {
            Ok(true) => return Ok(Attempt::Committed),
            Ok(false) => {
                let withdrawn = withdraw(&self.storage, &drafts).await;
                if withdrawn.is_ok() {
                    self.discard_merged_files(plans).await;
                }
                withdrawn
            }
            // A pointer may name the files, so they can be marked but not deleted.
            Err(_) => mark_refused(&self.storage, &drafts).await,
        };
        if let Err(error) = withdrawn {
            withdraw_later(Arc::clone(&self.storage), drafts);
            // Until the files are marked, a recovery could still adopt them, so the client must not
            // be told that nothing changed. A recovery never moves an external catalog's pointers.
            if !is_external {
                return Err(Error::unknown_outcome(format_args!(
                    "its metadata file cannot be taken back: {error}"
                )));
            }
        }
        refusal
    }

    async fn write_merged_files(&self, plans: &[Plan<'_>]) -> Result<()> {
        let files = plans.iter().flat_map(|plan| &plan.merged.files);
        let writes: Vec<_> = files
            .map(|(draft, bytes)| self.storage.create(draft.file(), bytes.clone()))
            .collect();
        let outcomes = join_all(writes).await;
        Ok(outcomes.into_iter().try_for_each(|outcome| outcome)?)
    }

    /// Deletes the manifests and lists of merges that no metadata file names. One that stays is only
    /// an orphan.
    async fn discard_merged_files(&self, plans: &[Plan<'_>]) {
        let files = plans.iter().flat_map(|plan| &plan.merged.files);
        let drafts: Vec<_> = files.map(|(draft, _)| draft.clone()).collect();
        if !drafts.is_empty()
            && let Err(error) = self.storage.discard(&drafts).await
        {
            tracing::warn!(%error, "cannot delete the manifest lists of a refused commit");
        }
    }

    async fn write_files(&self, plans: &[Plan<'_>]) -> Result<()> {
        let writes = plans.iter().map(|plan| async move {
            let Some(draft) = &plan.draft else {
                return Ok(());
            };
            let content = plan.swap().content()?;
            Ok(self.storage.create(draft.file(), content).await?)
        });
        // Every write runs to its end, even if another fails. One that was cancelled could still
        // create its file after the clean-up.
        join_all(writes).await.into_iter().collect()
    }

    /// Looks for proof that a swap took effect: the table's pointer names the new file, or a later
    /// version lists it in its metadata log or has one of its merged snapshots. Finding no proof does
    /// not show that the swap failed, because it may still be on its way.
    async fn has_landed(&self, plans: &[Plan<'_>]) -> Result<bool> {
        // A swap is atomic, so it is enough to look at one of the tables that it changes.
        let Some(plan) = plans.iter().find(|plan| !plan.changes_nothing()) else {
            return Ok(false);
        };
        let Some(Entry { kind, pointer, .. }) =
            self.pointers.entry(plan.name, Freshness::Latest).await?
        else {
            return Ok(false);
        };
        if pointer == plan.new {
            return Ok(true);
        }
        // The log is proof only for a file that this commit wrote under a new name. A file that is
        // being registered may have been in the log all along.
        if plan.draft.is_none() && plan.merged.snapshots.is_empty() {
            return Ok(false);
        }
        let latest = self.cache.document(&self.storage, kind, &pointer).await?;
        let is_logged = || latest.previous_files().any(|file| file == plan.new.file);
        let is_present = |merged: &Snapshot| {
            let table = latest.table().ok();
            let stored = table.and_then(|table| table.lineage(merged.snapshot_id).next());
            stored.is_some_and(|stored| stored.manifest_list == merged.manifest_list)
        };
        Ok((plan.draft.is_some() && is_logged()) || plan.merged.snapshots.iter().any(is_present))
    }

    /// Updates the cache and tidies up after a successful swap, and returns the new metadata.
    async fn finish(&self, plans: Vec<Plan<'_>>) -> Vec<Loaded> {
        let mut tidying = Vec::new();
        for plan in &plans {
            if plan.changes_nothing() {
                continue;
            }
            if let Some(replaced) = &plan.expected {
                self.cache.forget(replaced);
            }
            self.cache
                .remember(&plan.new, plan.json.clone(), plan.document.clone());
            if !plan.folders_for_merges.is_empty() {
                let queue = self.locks.queue(plan.name);
                queue.note_head(&plan.document, &plan.folders_for_merges);
            }
            tidying.push(Box::pin(async move {
                // The commit has taken effect, so a failure here must not change the reply.
                if let Err(error) = self.tidy_up(plan).await {
                    tracing::warn!(table = %plan.name, %error, "cannot tidy up after a commit");
                }
            }));
        }
        stream::iter(tidying)
            .buffer_unordered(TABLES_AT_ONCE)
            .collect::<()>()
            .await;
        plans.into_iter().map(Plan::into_loaded).collect()
    }

    /// Leaves a note if the metadata has moved to another folder, and deletes the metadata files
    /// that have dropped out of the log, if the table asks for that and the custody check agrees.
    async fn tidy_up(&self, plan: &Plan<'_>) -> Result<()> {
        let Some(expected) = &plan.expected else {
            return Ok(());
        };
        let Some(previous) = &plan.previous else {
            return Ok(());
        };
        let head = MetadataFile {
            path: plan.new.file.clone(),
            document: Arc::clone(&plan.document),
        };
        note_move(&self.storage, &expected.file, &head).await?;
        if plan.expired_files.is_empty() {
            return Ok(());
        }
        let folders: Vec<_> = previous
            .locations()
            .filter_map(|folder| Location::parse(folder).ok())
            .collect();
        let previous = MetadataFile {
            path: expected.file.clone(),
            document: Arc::clone(previous),
        };
        let subject = Subject {
            is_shared: self.pointers.shares_files(plan.name),
            ..Subject::in_request(plan.name, &folders, Content::Iceberg(&previous))
        };
        match self.custodian().check(Deed::TrimLog, &subject).await {
            Ok(custody) => {
                let files: Vec<_> = plan
                    .expired_files
                    .iter()
                    .filter_map(|file| custody.locate(file))
                    .collect();
                custody.delete(&files).await
            }
            Err(Denial::Kept(_)) => Ok(()),
            Err(Denial::Failed(error)) => Err(error),
        }
    }
}

pub(super) fn count_conflict(cause: &'static str) {
    metrics::counter!("nunatak_commit_conflicts_total", "cause" => cause).increment(1);
}

/// Two plans for one table would start from the same pointer. A client's transaction never fails here,
/// because its commits are gathered by table beforehand.
fn check_distinct(names: &[&TableName]) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        if !seen.insert(*name) {
            let message = format!("Table {name} appears twice in the transaction");
            return Err(ErrorKind::BadRequest.with(message));
        }
    }
    Ok(())
}

/// Fails if `plan` claims a location that overlaps a claim of an earlier plan in its transaction.
/// Planning checks each claim only against those that the store already holds.
fn check_claims_apart(plan: &Plan<'_>, earlier: &[Plan<'_>]) -> Result<()> {
    for claim in &plan.claims.owned {
        for other in earlier {
            if other.claims.owned.iter().any(|held| held.overlaps(claim)) {
                let message = format!(
                    "Location {claim} of {} overlaps a location of {}",
                    plan.name, other.name
                );
                return Err(ErrorKind::Forbidden.with(message));
            }
        }
    }
    Ok(())
}

/// Pauses for a random time whose limit grows with each attempt, so that racing replicas fall out
/// of step. Attempt 0 does not pause.
pub(super) async fn back_off(attempt: u32) {
    if attempt > 0 {
        let longest = 2u64.saturating_pow(attempt + 1).min(MAX_PAUSE_MS);
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..=longest))).await;
    }
}

/// The error for a change that has lost every one of its attempts.
pub(super) fn too_contended() -> Error {
    ErrorKind::CommitFailed.with(format!(
        "Cannot commit: other writers got in first {MAX_ATTEMPTS} times; try again"
    ))
}
