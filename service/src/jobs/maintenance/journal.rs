//! Keeps the record of a running maintenance job: its progress, its counts and its notes.
//!
//! Every deletion of a table's file goes through the journal, so none escapes a dry run, a
//! cancellation or the count.

use std::time::{Duration, Instant};

use nunatak_api_spec::management::{MaintenanceJob, MaintenanceState};
use nunatak_catalog::custody::Custody;
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_storage::Location;
use nunatak_store::Intent;

use crate::jobs::Lease;

/// How many files are deleted between two checks for a cancellation.
const BATCH: usize = 1000;
/// How many of the deleted files the record names.
const MAX_SAMPLE_FILES: usize = 100;
const MAX_NOTES: usize = 20;
/// Progress is saved at most this often.
const SAVE_EVERY: Duration = Duration::from_millis(500);

/// The record of a job, as one attempt updates it.
pub(super) struct Journal<'a> {
    lease: &'a Lease<'a>,
    pub job: MaintenanceJob,
    saved: Instant,
}

impl<'a> Journal<'a> {
    pub fn new(lease: &'a Lease<'a>, mut job: MaintenanceJob) -> Self {
        // The counts of an earlier attempt are kept, because what it deleted stays deleted. But a
        // dry run finds the same files again, and must not count them twice.
        if job.request.dry_run {
            job.changes = Default::default();
        }
        job.changes.notes.clear();
        Self {
            lease,
            job,
            saved: Instant::now(),
        }
    }

    /// Renews the lease and stores the record, with `intent` if one is given. Fails if the job has
    /// been cancelled or another worker has taken it, so that the work stops.
    pub async fn save(&mut self, intent: Option<&Intent>) -> Result<()> {
        self.lease.renew().await?;
        self.saved = Instant::now();
        let lease = self.lease;
        let note = || {
            lease
                .store
                .note_maintenance(lease.job.id, &self.job, intent)
        };
        let is_open = lease.persist(note).await?;
        if !is_open {
            return Err(ErrorKind::NotFound.with("The job has been cancelled"));
        }
        Ok(())
    }

    /// Sets the progress that users see, and saves the record unless it was saved just now.
    pub async fn report_progress(&mut self, progress: String) -> Result<()> {
        self.job.progress = progress;
        if self.saved.elapsed() < SAVE_EVERY {
            Ok(())
        } else {
            self.save(None).await
        }
    }

    /// Runs a long piece of work, and keeps saving the record meanwhile. If a save fails, as it
    /// does after a cancellation, `work` is dropped wherever it is.
    pub async fn run_cancellable<T>(
        &mut self,
        progress: String,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.report_progress(progress).await?;
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(SAVE_EVERY * 2, &mut work).await {
                Ok(outcome) => return outcome,
                Err(_) => self.save(None).await?,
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

    /// Stores the outcome of this attempt. A job that has been cancelled stays cancelled, and only
    /// its counts are updated.
    pub async fn conclude(mut self, state: MaintenanceState, error: Option<Error>) -> Result<()> {
        self.job.state = state;
        self.job.error = error.map(|error| error.message);
        if state == MaintenanceState::Finished {
            self.job.progress = "Done".into();
        }
        self.lease.renew().await?;
        let lease = self.lease;
        let note = || lease.store.note_maintenance(lease.job.id, &self.job, None);
        lease.persist(note).await?;
        Ok(())
    }
}
