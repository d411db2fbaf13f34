//! The one commit loop: read the pointers, plan, write the files, swap.
//!
//! No row is locked while a file is written. A file is deleted again only when it is
//! certain that no pointer names it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use nunatak_storage::Location;

use super::naming::CommitId;
use super::plan::{Change, Plan};
use super::withdraw::{mark_refused, withdraw, withdraw_later};
use super::{Entry, Fingerprint, Freshness, PointerCatalog, SwapOutcome};
use crate::custody::{Content, Deed, Denial, Subject};
use crate::lineage::{MetadataFile, note_move};
use crate::{Error, ErrorKind, Loaded, Result, TableName};

pub(super) const MAX_ATTEMPTS: u32 = 12;
const MAX_PAUSE_MS: u64 = 250;
/// A recovery adopts a file only if it is still there this long after it was first seen. So it leaves alone the commits
/// that are under way, unless they are slow, and a slow one looks whether its file has been adopted.
pub const TIME_FOR_A_COMMIT: Duration = Duration::from_secs(2);

type Changes<'a> = [(&'a TableName, Change<'a>)];

impl PointerCatalog {
    /// Makes all the changes or none, and returns each one's resulting metadata.
    pub(super) async fn commit(&self, changes: &Changes<'_>) -> Result<Vec<Loaded>> {
        let names: Vec<&TableName> = changes.iter().map(|(name, _)| *name).collect();
        check_distinct(&names)?;
        let turn = self.locks.lock(names.iter().copied()).await;
        let mut entries = self.entries(&names, turn.freshness()).await?;

        for attempt in 0..MAX_ATTEMPTS {
            let failure = match self.plan_all(changes, &entries).await {
                Ok(plans) if self.carry_out(&plans).await? => {
                    return Ok(self.conclude(plans).await);
                }
                Ok(_) => {
                    count_conflict("race");
                    None
                }
                // A file that is gone, or a location that is taken, may be the work of a commit that
                // got in after the pointers were read.
                Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Forbidden) => {
                    Some(error)
                }
                Err(error) => {
                    if error.kind == ErrorKind::CommitFailed {
                        count_conflict("requirement");
                    }
                    return Err(error);
                }
            };
            back_off(attempt).await;
            if failure.is_none() {
                self.pointers.reserve(&names).await;
            }
            let before =
                std::mem::replace(&mut entries, self.entries(&names, Freshness::Latest).await?);
            if let Some(error) = failure.filter(|_| before == entries) {
                return Err(error);
            }
        }
        Err(too_contended())
    }

    async fn entries(
        &self,
        names: &[&TableName],
        freshness: Freshness,
    ) -> Result<Vec<Option<Entry>>> {
        try_join_all(
            names
                .iter()
                .map(|name| self.pointers.entry(name, freshness)),
        )
        .await
    }

    async fn plan_all<'a>(
        &self,
        changes: &Changes<'a>,
        entries: &[Option<Entry>],
    ) -> Result<Vec<Plan<'a>>> {
        let mut plans: Vec<Plan<'a>> = Vec::with_capacity(changes.len());
        for ((name, change), entry) in changes.iter().zip(entries) {
            let plan = self.plan(name, *change, entry.as_ref()).await?;
            for claim in &plan.claims.owned {
                if let Some(other) = plans
                    .iter()
                    .find(|other| other.claims.owned.iter().any(|held| held.overlaps(claim)))
                {
                    let message = format!(
                        "Location {claim} of {name} overlaps a location of {}",
                        other.name
                    );
                    return Err(ErrorKind::Forbidden.with(message));
                }
            }
            plans.push(plan);
        }
        let file_count = plans.iter().filter(|plan| plan.unwritten.is_some()).count();
        if file_count > 1 {
            let id = CommitId::draft(file_count);
            plans.iter_mut().try_for_each(|plan| plan.rename_file(id))?;
        }
        Ok(plans)
    }

    /// Writes the files and swaps. Returns false after a lost race.
    async fn carry_out(&self, plans: &[Plan<'_>]) -> Result<bool> {
        self.pointers.check_not_repeated().await?;
        // Several pointers were not read at one instant, so their requirements still need the swap.
        if plans.len() <= 1 && plans.iter().all(Plan::changes_nothing) {
            return Ok(true);
        }
        let drafts: Vec<_> = plans
            .iter()
            .filter_map(|plan| plan.unwritten.clone())
            .collect();
        let started = Instant::now();
        if let Err(error) = self.write_files(plans).await {
            // A write that has timed out may have happened, and storage may not be back for a while.
            if self.storage.discard(&drafts).await.is_err() {
                withdraw_later(Arc::clone(&self.storage), drafts);
            }
            return Err(error);
        }
        let refusal = match self
            .pointers
            .swap(&plans.iter().map(Plan::swap).collect::<Vec<_>>())
            .await
        {
            Ok(SwapOutcome::Committed) => return Ok(true),
            Ok(SwapOutcome::Unknown(_)) if self.has_landed(plans).await.unwrap_or(false) => {
                return Ok(true);
            }
            Ok(SwapOutcome::Unknown(cause)) => return Err(Error::unknown_outcome(cause)),
            Ok(SwapOutcome::Conflict) => Ok(false),
            Err(error) => Err(error),
        };
        // Another catalog may retry a swap by itself, and then report a conflict with its own success.
        let is_elsewhere = plans
            .iter()
            .any(|plan| matches!(plan.new.fingerprint, Fingerprint::Stamp(_)));
        if is_elsewhere
            && refusal.is_ok()
            && self
                .has_landed(plans)
                .await
                .map_err(Error::unknown_outcome)?
        {
            return Ok(true);
        }
        let may_be_adopted =
            !is_elsewhere && !drafts.is_empty() && started.elapsed() > TIME_FOR_A_COMMIT / 2;
        let is_adopted = if may_be_adopted {
            self.has_landed(plans).await
        } else {
            Ok(false)
        };
        let withdrawn = match is_adopted {
            Ok(true) => return Ok(true),
            Ok(false) => withdraw(&self.storage, &drafts).await,
            Err(_) => mark_refused(&self.storage, &drafts).await,
        };
        if let Err(error) = withdrawn {
            withdraw_later(Arc::clone(&self.storage), drafts);
            if !is_elsewhere {
                return Err(Error::unknown_outcome(format_args!(
                    "its metadata file cannot be taken back: {error}"
                )));
            }
        }
        refusal
    }

    async fn write_files(&self, plans: &[Plan<'_>]) -> Result<()> {
        let writes = plans.iter().map(|plan| async move {
            let Some(file) = &plan.unwritten else {
                return Ok(());
            };
            Ok(self
                .storage
                .create(file.file(), plan.swap().content()?)
                .await?)
        });
        // Every write runs to its end, so that none lands after the clean-up of a failed one.
        join_all(writes).await.into_iter().collect()
    }

    /// Looks for proof that a swap took effect. Finding none proves nothing, because
    /// the swap may still be on its way.
    async fn has_landed(&self, plans: &[Plan<'_>]) -> Result<bool> {
        // Swaps are atomic, so one table speaks for all.
        let Some(plan) = plans.iter().find(|plan| !plan.changes_nothing()) else {
            return Ok(false);
        };
        let Some(Entry { kind, pointer, .. }) =
            self.pointers.entry(plan.name, Freshness::Latest).await?
        else {
            return Ok(false);
        };
        // A registered file may have been in the log all along; only one that we wrote is proof.
        if pointer == plan.new || plan.unwritten.is_none() {
            return Ok(pointer == plan.new);
        }
        let latest = self.cache.document(&self.storage, kind, &pointer).await?;
        Ok(latest.previous_files().any(|file| file == plan.new.file))
    }

    async fn conclude(&self, plans: Vec<Plan<'_>>) -> Vec<Loaded> {
        let mut loaded = Vec::with_capacity(plans.len());
        for plan in plans {
            if !plan.changes_nothing() {
                plan.expected
                    .iter()
                    .for_each(|replaced| self.cache.forget(replaced));
                self.cache
                    .remember(&plan.new, plan.json.clone(), plan.document.clone());
                // The commit stands, so a failure here does not change the answer.
                if let Err(error) = self.tidy_up(&plan).await {
                    tracing::warn!(table = %plan.name, %error, "cannot tidy up after a commit");
                }
            }
            loaded.push(plan.into_loaded());
        }
        loaded
    }

    async fn tidy_up(&self, plan: &Plan<'_>) -> Result<()> {
        let (Some(expected), Some(previous)) = (&plan.expected, &plan.previous) else {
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

fn count_conflict(cause: &'static str) {
    metrics::counter!("nunatak_commit_conflicts_total", "cause" => cause).increment(1);
}

fn check_distinct(names: &[&TableName]) -> Result<()> {
    let mut seen = HashSet::new();
    match names.iter().find(|name| !seen.insert(**name)) {
        Some(name) => {
            Err(ErrorKind::BadRequest
                .with(format!("Table {name} appears twice in the transaction")))
        }
        None => Ok(()),
    }
}

/// A random pause that grows with each attempt, so that racing replicas fall out of step.
pub(super) async fn back_off(attempt: u32) {
    if attempt > 0 {
        let longest = 2u64.saturating_pow(attempt + 1).min(MAX_PAUSE_MS);
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..=longest))).await;
    }
}

pub(super) fn too_contended() -> Error {
    ErrorKind::CommitFailed.with(format!(
        "Cannot commit: other writers got in first {MAX_ATTEMPTS} times; try again"
    ))
}
