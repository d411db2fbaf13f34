//! Keeps the record of a running maintenance job: its progress, its counts and its notes.
//!
//! Every deletion of a table's file goes through the journal, so none escapes a dry run, a
//! cancellation or the count.
//!
//! The record is saved in two ways. [`Journal::save`] comes before whatever cannot be undone, and
//! waits until the database has confirmed it. Progress is saved on the side, and the work goes on
//! if that fails.

use std::pin::pin;
use std::time::Duration;

use nunatak_api_spec::management::{MaintenanceRecord, MaintenanceState, Skipped};
use nunatak_catalog::custody::Custody;
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_storage::Location;
use nunatak_store::{Ending, Intent};
use tokio::time::{Instant, timeout, timeout_at};

use crate::jobs::Lease;

/// How many files are deleted between two checks for a cancellation.
const BATCH: usize = 1000;
/// How many of the deleted files the record names.
const MAX_SAMPLE_FILES: usize = 100;
const MAX_NOTES: usize = 20;
/// Progress is saved at most this often.
const SAVE_EVERY: Duration = Duration::from_millis(500);
/// The longest that the work waits for a save of its progress.
const LONGEST_STALL: Duration = Duration::from_secs(1);
/// After such a wait, the work has this long to itself.
const PAUSE_AFTER_STALL: Duration = Duration::from_secs(10);

/// The record of a job, as one attempt updates it.
pub(super) struct Journal<'a> {
    lease: &'a Lease<'a>,
    pub job: MaintenanceRecord,
    /// The first note about work that the next job would have to skip too.
    pub lasting_skip: Option<String>,
    /// When progress is to be saved next.
    next_save: Instant,
}

/// Waits a little for a save of progress, and returns when the next one is due.
async fn finish_or_give_up(save: impl Future<Output = Result<()>>) -> Result<Instant> {
    let pause = match timeout(LONGEST_STALL, save).await {
        Ok(saved) => saved.map(|()| SAVE_EVERY)?,
        Err(_) => PAUSE_AFTER_STALL,
    };
    Ok(Instant::now() + pause)
}

fn check_open(is_open: bool) -> Result<()> {
    if !is_open {
        return Err(ErrorKind::NotFound.with("The job has been cancelled"));
    }
    Ok(())
}

impl<'a> Journal<'a> {
    pub fn new(lease: &'a Lease<'a>, job: MaintenanceRecord) -> Self {
        let mut journal = Self {
            lease,
            job,
            lasting_skip: None,
            next_save: Instant::now() + SAVE_EVERY,
        };
        journal.forget_findings();
        journal
    }

    /// Readies the record for a new start of the work, which finds the same things again. The counts
    /// are kept, because what was deleted stays deleted. But a dry run must not count files twice.
    pub fn forget_findings(&mut self) {
        if self.job.request.dry_run {
            self.job.changes = Default::default();
        }
        self.job.changes.notes.clear();
        self.job.skipped.clear();
        self.lasting_skip = None;
    }

    /// Renews the lease and stores the record, with `intent` if one is given. Fails if the job has
    /// been cancelled or another worker has taken it, so that the work stops.
    pub async fn save(&mut self, intent: Option<&Intent>) -> Result<()> {
        self.lease.renew().await?;
        self.next_save = Instant::now() + SAVE_EVERY;
        let lease = self.lease;
        let note = || lease.store.note_maintenance(lease.job, &self.job, intent);
        check_open(lease.persist(note).await?)
    }

    /// Tries once to store the record. Fails only if the job has been cancelled or another worker
    /// has taken it. The store logs any other error, and a later save makes up for this one.
    async fn save_progress(&self) -> Result<()> {
        match self.lease.renew().await {
            Ok(()) => {}
            Err(error) if error.kind == ErrorKind::CommitFailed => return Err(error),
            Err(_) => return Ok(()),
        }
        let store = self.lease.store;
        let is_open = store
            .note_maintenance(self.lease.job, &self.job, None)
            .await;
        is_open.map_or(Ok(()), check_open)
    }

    /// Sets the progress that users see, and saves the record unless it was saved just now. Fails
    /// if the save shows that the work has to stop.
    pub async fn report_progress(&mut self, progress: String) -> Result<()> {
        self.job.progress = progress;
        if Instant::now() < self.next_save {
            return Ok(());
        }
        self.next_save = finish_or_give_up(self.save_progress()).await?;
        Ok(())
    }

    /// Runs a long piece of work, and keeps saving the record meanwhile. If a save shows that the
    /// work has to stop, as after a cancellation, `work` is dropped wherever it is.
    pub async fn run_cancellable<T>(
        &mut self,
        progress: String,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.run_reporting(|| progress.clone(), work).await
    }

    /// Works like [`Self::run_cancellable`], and asks `progress` anew for each save.
    pub async fn run_reporting<T>(
        &mut self,
        progress: impl Fn() -> String,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut work = pin!(work);
        loop {
            self.job.progress = progress();
            // A save that is due comes first, so that a series of short pieces is saved too.
            if Instant::now() < self.next_save {
                if let Ok(outcome) = timeout_at(self.next_save, &mut work).await {
                    return outcome;
                }
                continue;
            }
            let mut save = Box::pin(self.save_progress());
            tokio::select! {
                biased;
                saved = &mut save => {
                    drop(save);
                    saved?;
                    self.next_save = Instant::now() + SAVE_EVERY;
                }
                outcome = &mut work => {
                    self.next_save = finish_or_give_up(save).await?;
                    return outcome;
                }
            }
        }
    }

    /// Adds a note for the user, usually about something that the job has left alone. Beyond
    /// [`MAX_NOTES`], one last note says that there were more.
    pub fn note(&mut self, note: String) {
        let notes = &mut self.job.changes.notes;
        match notes.len() {
            ..MAX_NOTES => notes.push(note),
            MAX_NOTES => notes.push("More was left alone than is listed here".into()),
            _ => {}
        }
    }

    /// Adds a note about work that the job should have done and could not. Every list of jobs then
    /// shows that the job has skipped something.
    pub fn skip(&mut self, note: String, files: Option<u64>) {
        self.lasting_skip.get_or_insert_with(|| note.clone());
        self.postpone(note, files);
    }

    /// Works like [`Self::skip`], for work that the next job may well do.
    pub fn postpone(&mut self, note: String, files: Option<u64>) {
        if self.job.skipped.len() < MAX_NOTES {
            self.job.skipped.push(Skipped::new(note.clone(), files));
        }
        self.note(note);
    }

    /// Deletes files and counts them. A dry run only counts them.
    pub async fn delete(&mut self, custody: &Custody, files: &[Location]) -> Result<()> {
        for batch in files.chunks(BATCH) {
            if !self.job.request.dry_run {
                self.save(None).await?;
                custody.delete(batch).await?;
            }
            let changes = &mut self.job.changes;
            changes.deleted_files += batch.len() as u64;
            let room = MAX_SAMPLE_FILES - changes.sample.len();
            changes
                .sample
                .extend(batch.iter().take(room).map(Location::to_string));
        }
        Ok(())
    }

    /// Stores the outcome of this attempt. Returns false if the job has been cancelled. It then
    /// stays cancelled, and only its counts are updated.
    pub async fn conclude(
        mut self,
        state: MaintenanceState,
        error: Option<&Error>,
        ending: &Ending,
    ) -> Result<bool> {
        self.job.state = state;
        self.job.error = error.map(|error| error.message.clone());
        if state == MaintenanceState::Finished {
            self.job.progress = "Done".into();
        }
        self.lease.renew().await?;
        let lease = self.lease;
        let conclude = || {
            lease
                .store
                .conclude_maintenance(lease.job, &self.job, ending)
        };
        lease.persist(conclude).await
    }
}
