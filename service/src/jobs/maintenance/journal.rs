//! A running job's record. Every deletion goes through it, so none escapes a dry run, a cancellation or the count.

use std::time::{Duration, Instant};

use nunatak_api_spec::management::{MaintenanceJob, MaintenanceState};
use nunatak_catalog::custody::Custody;
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_storage::Location;

use crate::jobs::Lease;
use nunatak_store::Intent;

const BATCH: usize = 1000;
const SAMPLE: usize = 100;
const MAX_NOTES: usize = 20;
const TELL_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Journal<'a> {
    lease: &'a Lease<'a>,
    pub job: MaintenanceJob,
    saved: Instant,
}

impl<'a> Journal<'a> {
    pub fn new(lease: &'a Lease<'a>, mut job: MaintenanceJob) -> Self {
        // What an earlier attempt deleted stays deleted, but what a dry run counted is counted again.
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

    /// Fails if the job has been cancelled or taken over, so that the work stops.
    pub async fn save(&mut self, intent: Option<&Intent>) -> Result<()> {
        self.lease.renew().await?;
        self.saved = Instant::now();
        if self
            .lease
            .store
            .note_maintenance(self.lease.job.id, &self.job, intent)
            .await?
        {
            Ok(())
        } else {
            Err(ErrorKind::NotFound.with("The job has been cancelled"))
        }
    }

    pub async fn tell(&mut self, progress: String) -> Result<()> {
        self.job.progress = progress;
        if self.saved.elapsed() < TELL_EVERY {
            Ok(())
        } else {
            self.save(None).await
        }
    }

    /// Waits for long work, which a cancellation cuts short.
    pub async fn during<T>(
        &mut self,
        progress: String,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.tell(progress).await?;
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(TELL_EVERY * 2, &mut work).await {
                Ok(outcome) => return outcome,
                Err(_) => self.save(None).await?,
            }
        }
    }

    pub fn note(&mut self, note: String) {
        let notes = &mut self.job.changes.notes;
        match notes.len() {
            ..MAX_NOTES => notes.push(note),
            MAX_NOTES => notes.push("More was left alone than is listed here".into()),
            _ => {}
        }
    }

    pub async fn delete(&mut self, custody: &Custody, files: &[Location]) -> Result<()> {
        for batch in files.chunks(BATCH) {
            if !self.job.request.dry_run {
                self.save(None).await?;
                custody.delete(batch).await?;
            }
            let changes = &mut self.job.changes;
            changes.deleted_files += batch.len() as u64;
            changes.sample.extend(
                batch
                    .iter()
                    .take(SAMPLE - changes.sample.len())
                    .map(Location::to_string),
            );
        }
        Ok(())
    }

    pub async fn conclude(mut self, state: MaintenanceState, error: Option<Error>) -> Result<()> {
        (self.job.state, self.job.error) = (state, error.map(|error| error.message));
        if state == MaintenanceState::Finished {
            self.job.progress = "Done".into();
        }
        self.lease.renew().await?;
        self.lease
            .store
            .note_maintenance(self.lease.job.id, &self.job, None)
            .await
            .map(drop)
    }
}
