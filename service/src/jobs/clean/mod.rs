//! Keeps the cleaned tables: makes them, follows their sources, and deletes what nobody needs.
//!
//! A load orders a job for the table that it wants. [`follow`] orders the others, so that a cleaned
//! table keeps up between loads. Each job looks at all that its table may need, whatever the reason
//! for which it was ordered.

mod tidy;

use std::sync::Arc;
use std::time::Duration;

use nunatak_catalog::custody::CleanedFolder;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_manifests::{Cleaner, CopyState, Policy, Rule};
use nunatak_store::{
    Clean, CleanedTable, Review, Shown, Store, StoredRestriction, Verdict, millis,
};

use super::maintenance::{Table, Version};
use super::{Lease, Worker, check_not_crashing, is_outage};
use crate::features;

const LOOK_FOR_COMMITS_EVERY: Duration = Duration::from_secs(1);
/// A cleaned table is looked at this often even if no commit is seen. That tries a failed refresh
/// again, and finds the commits that an external catalog has had.
const REVIEW_EVERY: Duration = Duration::from_mins(10);

/// Orders the jobs that are due, until this future is dropped.
pub async fn follow(store: Store) {
    loop {
        if let Err(error) = store.order_due_cleaning().await {
            tracing::debug!(%error, "the next look for cleaned tables will try again");
        }
        tokio::time::sleep(LOOK_FOR_COMMITS_EVERY).await;
    }
}

/// Whether some caller could be subject to exactly these rules.
fn can_be_in_use(rules: &[Rule], restrictions: &[StoredRestriction]) -> bool {
    let keeps_all_rules = |role: Option<&String>| {
        let applies =
            |each: &&StoredRestriction| role.is_none_or(|role| !each.except.contains(role));
        let applying = || restrictions.iter().filter(applies);
        rules
            .iter()
            .all(|rule| applying().any(|each| each.rule == *rule))
    };
    let can_be_lifted =
        |other: &StoredRestriction| other.except.iter().any(|role| keeps_all_rules(Some(role)));
    let mut others = restrictions
        .iter()
        .filter(|each| !rules.contains(&each.rule));
    keeps_all_rules(None) && others.all(can_be_lifted)
}

/// One job's work on one cleaned table.
struct Run<'a> {
    worker: &'a Worker,
    lease: &'a Lease<'a>,
    copy: CleanedTable,
    folder: CleanedFolder,
}

pub(super) async fn run(worker: &Worker, task: &Clean, lease: &Lease<'_>) -> Result<Verdict> {
    let store = &worker.store;
    let Some((copy, rules)) = lease.persist(|| store.begin_review(lease.job)).await? else {
        return Ok(Verdict::CalledOff);
    };
    let open = store.catalog(copy.catalog).await?;
    let open = open.map(|record| worker.backends.open(record));
    let custodian = match (&open, &task.storage) {
        (Some(open), _) => Some(open.custodian()?),
        (None, Some(storage)) => Some(worker.backends.custodian(copy.catalog, false, storage)?),
        (None, None) => None,
    };
    let folder =
        custodian.and_then(|custodian| custodian.cleaned_folder(copy.id, &copy.folder).ok());
    let Some(folder) = folder else {
        tracing::warn!(folder = %copy.folder, "a cleaned table is out of its catalog's reach, and its files stay");
        lease.persist(|| store.delete_cleaned(lease.job)).await?;
        return Ok(Verdict::CalledOff);
    };
    lease.watch(folder.storage());
    let source = store.source_of(&copy).await?;
    let mut run = Run {
        worker,
        lease,
        copy,
        folder,
    };
    let (Some(open), Some(source)) = (open, source) else {
        return run.delete().await;
    };
    let catalog = Arc::clone(&open.record);
    let until_unused = catalog
        .keeps_unused_cleaned()
        .checked_sub(run.copy.unused_for);
    let is_wanted = !run.copy.is_retired && can_be_in_use(&rules, &source.restrictions);
    let Some(until_unused) = until_unused.filter(|_| is_wanted) else {
        return run.delete().await;
    };

    let version = match Table::to_inspect(store, open, &source.name)?.load().await {
        Err(error) if error.kind.is_missing_name() && catalog.is_external() => {
            return run.delete().await;
        }
        version => version?,
    };
    let seen_file = version.metadata.path.clone();
    let keep_replaced = catalog.keeps_replaced_cleaned();
    let shown = run.copy.shown.as_ref();
    let mut problem = None;
    if shown.is_none_or(|shown| shown.source_file != seen_file) {
        let has_state = run.copy.state_file.is_some();
        match run.refresh(version, &rules).await {
            Ok(()) => {}
            Err(error) if is_outage(&error) => return Err(error),
            // Files of the copy itself may have gone, and the next load starts a new one.
            Err(error) if error.kind == ErrorKind::NotFound && has_state => {
                return run.delete().await;
            }
            Err(error) => {
                tracing::warn!(table = %source.name, %error, "cannot refresh a cleaned table");
                problem = Some(error.message);
            }
        }
        let due_ms = run.copy.now_ms + millis(keep_replaced);
        run.copy.tidy_ms.get_or_insert(due_ms);
    }
    run.tidy_if_due(keep_replaced).await?;

    let until_tidy = run.copy.tidy_ms.map_or(Duration::MAX, |due_ms| {
        Duration::from_millis((due_ms - run.copy.now_ms).max(0).unsigned_abs())
    });
    let review = Review {
        next_look: REVIEW_EVERY.min(until_unused).min(until_tidy),
        tidy_ms: run.copy.tidy_ms,
        seen_file: &seen_file,
        problem: problem.as_deref(),
    };
    lease
        .persist(|| store.end_review(lease.job, &review))
        .await?;
    Ok(match problem {
        None => Verdict::Succeeded,
        Some(_) => Verdict::Failed,
    })
}

impl Run<'_> {
    async fn read_state(&self) -> Result<CopyState> {
        match &self.copy.state_file {
            Some(file) => CopyState::read(self.folder.storage(), file).await,
            None => Ok(CopyState::default()),
        }
    }

    async fn save(&mut self, state: &CopyState, shown: Option<&Shown>) -> Result<()> {
        let file = state
            .write(self.folder.storage(), self.folder.location())
            .await?;
        let save = || self.worker.store.save_cleaned(self.lease.job, &file, shown);
        self.lease.persist(save).await?;
        self.copy.state_file = Some(file);
        Ok(())
    }

    /// Brings the cleaned table up to this version of the source, however many commits follow it
    /// meanwhile. Otherwise a busy source could keep a refresh from ever ending.
    async fn refresh(&mut self, version: Version, rules: &[Rule]) -> Result<()> {
        check_not_crashing(self.lease.job)?;
        features::COMPACTION.require()?;
        let source = Arc::clone(version.document());
        let table = source.table()?;
        let cleaner = Cleaner::new(
            (self.copy.id, &self.copy.salt),
            (Arc::clone(&source), version.manifests),
            Policy::bind(rules, table)?,
            self.folder.clone(),
            // A long compaction in the same catalog is not to use up the share of those who wait.
            self.worker
                .workspace
                .for_catalog(&format!("{} cleaned", self.copy.catalog)),
        );
        let mut state = self.read_state().await?;
        loop {
            let step = cleaner.step(state).await?;
            state = step.state;
            let Some(cleaned) = step.version else {
                self.save(&state, None).await?;
                let note = || self.worker.store.note_progress(self.lease.job);
                self.lease.persist(note).await?;
                continue;
            };
            self.copy.now_ms = self.worker.store.now_ms().await?;
            state.publish(&cleaned, self.copy.now_ms);
            let shown = Shown {
                metadata_file: cleaned.file,
                metadata_hash: cleaned.hash.0,
                source_file: version.metadata.path,
                source_updated_ms: table.last_updated_ms(),
                source_snapshot_id: table.current_snapshot_id(),
            };
            return self.save(&state, Some(&shown)).await;
        }
    }
}
